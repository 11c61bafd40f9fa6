"""`Model`: what a user writes to describe a parametric family p_θ(x, y)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..numerics.arrays import Array, Seed, quiet
from ..numerics.checks import size as whole
from .space import Theta
lazy from .written import lift  # the adapter is itself a Model


class Model:
    """A family of joint distributions of features x and a label y.

    To write one, set `bounds`, set `classes` if labels are finite, and define `logpdf` and
    `draw`. A model never holds the true θ, so no learner can see it.

    Attributes
    ----------
    bounds : mapping
        Each parameter's name and its open interval ``(low, high)``; either end may be infinite.
        If the ends are arrays, the parameter is an array of their shape.
    classes : sequence or None
        The labels, or None if y is a real number.
    support, label_support : (low, high)
        The range of a single continuous feature, and of a real label.

    Examples
    --------
    >>> class Shift(sr.Model):
    ...     bounds = {"mu": (-5, 5)}
    ...     classes = (0, 1)
    ...
    ...     def logpdf(self, theta, x, y):
    ...         return np.log(0.5) + stats.norm.logpdf(x, theta["mu"] * y)
    ...
    ...     def draw(self, theta, size, rng):
    ...         y = rng.integers(2, size=size)
    ...         return rng.normal(theta["mu"] * y), y
    >>> sr.fisher_information(Shift(), 2.0).joint.round(6)
    array([[0.5]])
    """

    bounds: Mapping[str, Any]
    classes: Sequence[Any] | None = None
    support: tuple[float, float] = (-np.inf, np.inf)
    label_support: tuple[float, float] = (-np.inf, np.inf)

    def logpdf(self, theta: Theta, x: Array, y: Array) -> Array:
        """Return log p_θ(x, y) for each row; x is (rows,) for one feature, else (rows, features).

        For speed, each parameter arrives with many values on two leading axes, of shape
        (values, 1), if the code broadcasts.
        """
        raise NotImplementedError(f"{type(self).__name__} must define logpdf(theta, x, y)")

    def draw(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `size` independent rows (x, y), using only `rng` for randomness."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(theta, size, rng)")

    def marginal_logpdf(self, theta: Theta, x: Array) -> Array:
        """Return log p_θ(x). Optional: it saves a numerical integral over a real label."""
        raise NotImplementedError

    @quiet
    def sample(self, theta: Any, size: int, *, rng: Seed = None) -> tuple[Array, Array]:
        """Return `size` labeled rows ``(x, y)`` drawn at `theta`."""
        family = lift(self)
        theta, size = family.space.parse(theta), whole("size", size, 0, 10**8 // family.n_features)
        x, y = family.generate(theta, size, np.random.default_rng(rng))
        return family.shown(x), family.decode(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
