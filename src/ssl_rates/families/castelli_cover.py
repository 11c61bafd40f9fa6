"""The paper's first example: two known densities, mixed in unknown proportion."""

from functools import cached_property
from typing import Any

import numpy as np

from ..models.family import Family, Nodes, dealt
from ..models.laws import Law, draw_mixture
from ..models.rows import Rows
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, quiet
from ..numerics.quadrature import legendre


class CastelliCover(Family):
    """Class 1 has probability θ and density `f1`; class 2 has the rest, and density `f2`.

    Parameters
    ----------
    f1, f2 : SciPy distributions, optional
        Give both or neither. The defaults are 2x and 2(1 − x) on [0, 1].

    Examples
    --------
    >>> info = sr.fisher_information(sr.CastelliCover(), 0.5)
    >>> info.joint.round(6), info.marginal.round(6)
    (array([[4.]]), array([[1.333333]]))
    """

    bounds = {"theta": (0.0, 1.0)}
    classes = (1, 2)
    unimodal = True  # the log-likelihood is concave

    def __init__(self, f1: Any = None, f2: Any = None) -> None:
        if (f1 is None) != (f2 is None):
            raise ValueError("give both f1 and f2, or neither for the densities 2x and 2(1 - x)")
        self.f1, self.f2, self.trusted = f1, f2, f1 is None
        self._laws = [] if f1 is None else [Law(f1, "f1"), Law(f2, "f2")]

    def __repr__(self) -> str:
        return "CastelliCover(f1, f2)" if self._laws else "CastelliCover()"

    @cached_property
    def discrete(self) -> Array:
        return super().discrete if self._laws else np.array([False])

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if self._laws:
            weights = np.array([theta["theta"], 1 - theta["theta"]])
            return draw_mixture(weights, self._laws, size, rng)
        second, x = rng.random(size) >= theta["theta"], np.sqrt(rng.random(size))
        return np.where(second, 1 - x, x)[:, None], second.astype(int)

    def _log_densities(self, x: Array) -> Array:
        """Each class's log density, as (classes, sets, rows)."""
        x = x if x.ndim == 3 else x[None]
        if self._laws:
            flat = [law.log_density(x.reshape(-1, x.shape[2])) for law in self._laws]
            return np.asarray(np.fmax(flat, -np.inf)).reshape(2, *x.shape[:2])
        density = 2 * np.array([x[..., 0], 1 - x[..., 0]])
        return np.asarray(np.log(np.where(density.min(0) >= 0, density, 0.0)))

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        log_density = self._log_densities(x)
        table = _log_weights(thetas, log_density.shape[1])[..., None] + log_density[:, :, None]
        return np.asarray(table).reshape(2, thetas.count, x.shape[-2])

    def log_joint(self, thetas: Thetas, x: Array, y: Array) -> Array:
        first, second = _log_weights(thetas, 1)[:, 0, :, None]
        total = np.where(dealt(y, thetas.count), second, first)
        log_density = (dealt(part, thetas.count) for part in self._log_densities(x)[::-1])
        return np.asarray(np.add(total, np.where(dealt(y, thetas.count), *log_density), out=total))

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        log_density = self._log_densities(x)
        top = np.maximum(log_density.max(0), -1e300)
        weights = np.exp(_log_weights(thetas, len(top))).transpose(1, 2, 0)
        total = weights @ np.exp(log_density - top).swapaxes(0, 1)
        np.add(np.log(total, out=total), top[:, None], out=total)
        return np.asarray(total).reshape(thetas.count, x.shape[-2])

    @quiet
    def log_sum(self, thetas: Thetas, rows: Rows, *, labeled: bool) -> Array:
        """θ meets labeled rows through the sizes of their classes alone."""
        if not labeled:
            return super().log_sum(thetas, rows, labeled=False)
        counts = np.array([rows.counts * (rows.y == k) for k in range(2)])
        fixed = np.where(counts > 0, counts * self._log_densities(rows.x), 0.0).sum((0, 2))
        sizes = counts.sum(2, keepdims=True)
        total = np.where(sizes > 0, sizes * _log_weights(thetas, len(fixed)), 0.0).sum(0)
        return np.ravel(np.fmax(total + fixed[:, None], -np.inf))

    def breaks(self, theta: Theta) -> Array:
        return np.unique([law.support for law in self._laws] or [(0.0, 1.0)])

    def scores(self, theta: Theta, x: Array, y: Array) -> Array:
        return np.array([[1 / theta["theta"]], [-1 / (1 - theta["theta"])]])[y]

    def joint_information(self, thetas: Thetas) -> Array:
        return np.asarray(1 / (thetas["theta"] * (1 - thetas["theta"])))[:, None, None]

    def nodes(self, theta: Theta, level: int) -> Nodes | None:
        # p(x) = 1 + t (2x − 1) has a zero that nears [0, 1] as |t| → 1 and slows Gauss's rule.
        t = 2 * theta["theta"] - 1
        if self._laws or abs(t) > 0.9:
            return None
        x, weight = legendre(int((10 + 16 * t**2) * 1.5**level))
        return Nodes(x[:, None], weight * (1 + t * (2 * x - 1)))

    def information(self, theta: Theta) -> tuple[Array, Array] | None:
        if self._laws:
            return None
        p, t = theta["theta"], 2 * theta["theta"] - 1
        # I_X = 4 (artanh t − t) / t³, by its series where that formula cancels.
        k = np.arange(12)
        series = (t ** (2 * k) / (2 * k + 3)).sum()
        ratio = series if abs(t) < 0.2 else (np.log(p / (1 - p)) / 2 - t) / t**3
        return np.array([[1 / (p * (1 - p))]]), np.array([[4 * ratio]])


def _log_weights(thetas: Thetas, sets: int) -> Array:
    """The classes' log probabilities, as (classes, sets, θ in each set)."""
    return np.array([np.log(thetas["theta"]), np.log1p(-thetas["theta"])]).reshape(2, sets, -1)
