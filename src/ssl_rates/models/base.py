"""`Model`: a parametric family p_θ(x, y), and all that the rest of the package knows of it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..numerics.arrays import Array, Seed, blocks, log_sum_exp, quiet
from ..numerics.checks import size as whole
from .data import Data
from .discriminant import Discriminant
from .parameters import Interval
from .real_labels import integrate_label, sufficient_level
from .space import Space, Theta, Thetas

MAX_CLASSES, MAX_FEATURES = 200, 1000


class Nodes(NamedTuple):
    """A quadrature rule for the law of x. It is `exact` unless its nodes are random."""

    x: Array
    mass: Array
    exact: bool = True


class Model:
    """A family of joint distributions of features x and a label y.

    To write one, set `bounds`, set `classes` if labels are finite, and define `logpdf` and
    `draw`. A model never holds the true θ, so no learner can see it.

    Attributes
    ----------
    bounds : mapping
        Each parameter's name and its open interval ``(low, high)``; either end may be infinite.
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

        For speed, each parameter arrives as a column of many values if the code broadcasts.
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
        theta, size = self.space.parse(theta), whole("size", size, 0, 10**8 // self.n_features)
        x, y = self.generate(theta, size, np.random.default_rng(rng))
        return self.shown(x), self.decode(y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # What follows is the array interface that the package computes with. Here x is always
    # (rows, features), a finite label is its class's index, and θ comes in batches.

    trusted = False
    """Whether the density is known to be right, so that it need not be checked."""
    unimodal = False
    """Whether the expected log-likelihood is known to have a single peak."""
    anonymous = False
    """Whether the classes are mere positions, which take their names from the data."""

    @cached_property
    def space(self) -> Space:
        return Space(getattr(self, "bounds", {}))

    @cached_property
    def labels(self) -> Array:
        """The classes as an array."""
        return label_array(self.classes or ())

    @cached_property
    def discrete(self) -> Array:
        """For each feature, whether it takes whole values only."""
        x, _ = self.generate(self.probes().one(0), 64, np.random.default_rng(0))
        return np.asarray((x == np.round(x)).all(0))

    @property
    def n_features(self) -> int:
        return len(self.discrete)

    def probes(self) -> Thetas:
        """Three unremarkable values of θ, at which to learn how the user's code behaves."""
        return self.space.constrain(np.random.default_rng(0).uniform(0, 0.5, (3, self.space.size)))

    def shown(self, x: Array) -> Array:
        """Features as users hold them: a single feature has no axis of its own."""
        return x[:, 0] if x.shape[1] == 1 else x

    def decode(self, y: Array) -> Array:
        return y if self.classes is None else self.labels[y]

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """`draw`, in the array interface."""
        x, y = map(np.asarray, self.draw(theta, size, rng))
        if x.ndim not in (1, 2) or len(x) != size or y.shape != (size,):
            raise ValueError(
                f"draw(theta, size={size}, rng) must return x and y with {size} rows each, "
                f"but their shapes are {x.shape} and {y.shape}"
            )
        x = (x[:, None] if x.ndim == 1 else x).astype(float)
        if self.classes is None:
            return x, y.astype(float)
        match = y[:, None] == self.labels
        if not match.any(1).all():
            stray = y[~match.any(1)].tolist()[0]
            raise ValueError(f"draw returned the label {stray!r}, not in classes {self.classes}")
        return x, match.argmax(1)

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        """log p_θ(x, y), as (thetas, rows). A real y may differ by θ, along a first axis."""
        return self._call(self.logpdf, self._broadcasts, thetas, x, self.decode(y))

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        """log p_θ(x, k) for every class k, as (classes, thetas, rows)."""
        every = range(len(self.labels))
        return np.stack([self.log_joint(thetas, x, np.full(len(x), k)) for k in every])

    def label_rule(self, thetas: Thetas, x: Array, level: int = 0) -> tuple[Array, Array]:
        """Labels y and log masses, each (nodes, thetas, rows), whose masses sum to p_θ(x).

        The nodes are the classes, or a quadrature rule for a real label that `level` refines.
        """
        if self.classes is None:
            level = min(level + self._label_level, 11)
            return integrate_label(self, thetas, x, Interval(*self.label_support), level)
        table = self.log_table(thetas, x)
        return np.broadcast_to(np.arange(len(table))[:, None, None], table.shape), table

    @cached_property
    def _label_level(self) -> int:
        return sufficient_level(self, self.probes(), Interval(*self.label_support))

    @property
    def has_marginal(self) -> bool:
        """Whether the user gave `marginal_logpdf`."""
        return type(self).marginal_logpdf is not Model.marginal_logpdf

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        """log p_θ(x), as (thetas, rows)."""
        if self.has_marginal:
            return self._call(self.marginal_logpdf, self._marginal_broadcasts, thetas, x)
        parts = blocks(len(x), thetas.count * (len(self.labels) or 8 + 10 * self._label_level))
        return np.hstack([log_sum_exp(self.label_rule(thetas, x[part])[1]) for part in parts])

    def log_likelihood(self, thetas: Thetas, data: Data) -> Array:
        """The log-likelihood of weighted rows, for each θ."""
        total, width = np.zeros(thetas.count), thetas.count * max(1, len(self.labels))
        for part in blocks(len(data.x), width) if len(data.x) else ():
            total += self.log_joint(thetas, data.x[part], data.y[part]) @ data.weight[part]
        for part in blocks(len(data.x_unlabeled), width) if len(data.x_unlabeled) else ():
            total += self.log_marginal(thetas, data.x_unlabeled[part]) @ data.weight_unlabeled[part]
        return np.where(np.isnan(total), -np.inf, total)

    def default_log_prior(self, name: str, u: Array) -> Array:
        """One parameter's factor in the default prior: a log density in u, given all of u."""
        return self.space.parameters[name].default_log_prior(u[:, self.space.slices[name]])

    def breaks(self, theta: Theta) -> Array:
        """For one feature: the ends of its range, and any points between where a class ends."""
        return np.array(self.support, dtype=float)

    # Closed forms that a family may know. None leaves the work to the numerical default, and a
    # test holds each override against that default.

    def scores(self, theta: Theta, x: Array, y: Array) -> Array | None:
        """∇ log p_θ(x, y) in the free entries, as (rows, parameters)."""
        return None

    def nodes(self, theta: Theta, level: int) -> Nodes | None:
        """A rule for the law of x, finer at each level."""
        return None

    def hessian_nodes(self, theta: Theta, level: int) -> Nodes | None:
        """A smaller rule that need only integrate the Hessians of the losses."""
        return None

    def information(self, theta: Theta) -> tuple[Array, Array] | None:
        """I_XY and I_X in the free entries, good to about 1e-12."""
        return None

    def discriminant(self, theta: Theta) -> Discriminant | None:
        """The classes in a few coordinates, if they are normal with log odds linear in x."""
        return None

    def standardize(self, theta: Theta) -> tuple[Theta, Array, Array] | None:
        """A better conditioned θ that poses the same problem, and the Jacobians to it and back."""
        return None

    def joint_information(self, thetas: Thetas) -> Array | None:
        """I_XY for each θ, which is all that the Jeffreys prior needs."""
        return None

    def maximize(self, data: Data, start: Theta | None = None) -> tuple[Theta, bool] | None:
        """The local maximum of the likelihood reached from `start`, and whether it converged.

        With no `start`, the family picks one from the data.
        """
        return None

    def relabel(self, theta: Theta, order: Sequence[int]) -> Theta | None:
        """The θ with the same law of x whose class k is class ``order[k]`` of `theta`."""
        return None

    def check_data(self, data: Data, columns: Sequence[str]) -> None:
        """Refuse, by column name, data that leaves the family's likelihood unbounded."""

    # The user's code gets all of a batch at once if that gives the same answers as a loop.

    @cached_property
    def _broadcasts(self) -> bool:
        x, y = self.generate(self.probes().one(0), 7, np.random.default_rng(0))
        y = self.decode(y) if self.classes else np.stack([y, y[::-1], np.roll(y, 1)])
        return self._agrees(self.logpdf, x, y)

    @cached_property
    def _marginal_broadcasts(self) -> bool:
        x, _ = self.generate(self.probes().one(0), 7, np.random.default_rng(0))
        return self._agrees(self.marginal_logpdf, x)

    def _agrees(self, function: Callable[..., Array], x: Array, *y: Array) -> bool:
        looped = self._call(function, False, self.probes(), x, *y)
        return same_result(lambda: self._call(function, True, self.probes(), x, *y), looped)

    def _call(
        self, function: Callable[..., Array], at_once: bool, thetas: Thetas, x: Array, *y: Array
    ) -> Array:
        shape = (thetas.count, len(x))
        values: Any
        if at_once:
            values = function({k: v[:, None] for k, v in thetas.items()}, self.shown(x), *y)
        else:
            values = [
                function(thetas.one(g), self.shown(x), *(v[g] if v.ndim > 1 else v for v in y))
                for g in range(thetas.count)
            ]
            if np.shape(values) != shape:
                raise ValueError(
                    f"{function.__name__} must return one number for each of the {len(x)} rows, "
                    f"not an array of shape {np.shape(values[0])}"
                )
        # NaN is what a formula gives outside its support.
        return np.asarray(np.fmax(np.broadcast_to(values, shape), -np.inf, dtype=float))


class Family(Model):
    """A built-in model, written straight in the array interface.

    A subclass gives `generate`, `discrete`, and either `log_table` or `log_joint`.
    """

    trusted = True

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        return np.asarray(self.log_table(thetas, x)[y, :, np.arange(len(x))].T)

    @quiet
    def logpdf(self, theta: Theta, x: Array, y: Array) -> Array:
        x, y = np.asarray(x, dtype=float).reshape(-1, self.n_features), np.ravel(y)
        thetas = Thetas.of(self.space.parse(theta))
        if self.classes is None:
            return np.asarray(self.log_joint(thetas, x, y)[0])
        match = y == self.labels[:, None]
        return np.asarray(np.where(match, self.log_table(thetas, x)[:, 0], -np.inf).max(0))

    def draw(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.sample(theta, size, rng=rng)


def same_result(attempt: Callable[[], Array], expected: Array) -> bool:
    """Whether a user's code, given arrays for parameters, runs and gives what a loop gave."""
    try:
        return np.allclose(attempt(), expected, rtol=1e-10, atol=1e-10)
    except Exception:  # code written for scalars can fail on arrays in any way
        return False


def label_array(labels: Sequence[Any]) -> Array:
    """Labels as a flat array that gives each back unchanged, whatever their types."""
    kinds = {type(label) for label in labels}
    if len(kinds) == 1 and np.ndim(labels[0]) == 0:
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))
