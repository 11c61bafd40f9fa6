"""The members of the stack. Each is fitted to several sets of the labeled rows at once.

A member's ``scores(views, k)`` are those of its fit to set k, as (variants, rows, targets): one
target for each class, or for each form of a real label.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.spatial.distance import cdist

from ..numerics.arrays import Array
from .normals import Normals, Shape
from .views import LANDMARKS

type Kernel = Callable[[Array, Array, Array], Array]
type Relevance = Callable[[Array, Array], Array]

_RELEVANT = 40  # the most correlated columns, among which `_slopes` chooses


class Discriminant:
    """Normal classes, fitted to the labeled rows and then, by EM, to the unlabeled ones too."""

    def __init__(self, name: str, views: dict[str, Array], y: Array, sets: Array) -> None:
        self.view, shape = _DISCRIMINANTS[name]
        z = views[self.view]
        counts = np.zeros((len(sets), y.shape[1], len(z)))
        counts[..., : len(y)] = sets[:, None] * y.T
        steps = Normals.steps(z, shape, counts, slice(len(y), None))
        self.fits = [next(steps)] + (list(steps)[-1:] if len(z) > len(y) else [])
        self.names = [name, f"{name}, with unlabeled rows"][: len(self.fits)]

    def scores(self, views: dict[str, Array], k: int) -> Array:
        z = views[self.view]
        return np.array([Normals(f.natural[k, None], f.shape).table(z)[0].T for f in self.fits])


class Ridge:
    """The posterior mean of a Gaussian process, spanned by kernels at the first rows.

    The columns have one row of `weights` for all sets, or one for each.
    """

    def __init__(self, name: str, z: Array, y: Array, sets: Array, weights: Array) -> None:
        self.names, self.landmarks = [name], z[:LANDMARKS]
        self.view, _, self.kernel, self.scale, noise = _RIDGES[name]
        weights = weights / ((weights @ z.var(0))[:, None] + 1e-9)
        self.weights = np.broadcast_to(weights, (len(sets), z.shape[1]))
        self.means, self.coefficients = sets @ y / sets.sum(1)[:, None], []
        for k, used in enumerate(sets):
            if k < len(weights):
                table = self._table(z, k)
                system = table.T @ table + noise * table[: len(self.landmarks)]
                system += (1e-11 * system.trace() + 1e-9) * np.eye(len(system))
            held, pull = table[~used], table.T @ (used[:, None] * (y - self.means[k]))
            self.coefficients.append(np.linalg.solve(system - held.T @ held, pull))

    def _table(self, z: Array, k: int) -> Array:
        kept = self.weights[k] > 0
        return self.kernel(z[:, kept], self.landmarks[:, kept], self.scale * self.weights[k, kept])

    def scores(self, views: dict[str, Array], k: int) -> Array:
        table = self._table(views[self.view], k)
        return np.asarray(table @ self.coefficients[k] + self.means[k])[None]


def _linear(a: Array, b: Array, weights: Array) -> Array:
    return np.asarray((a * weights) @ b.T)


def _smooth(a: Array, b: Array, weights: Array) -> Array:
    sums = (a**2 @ weights)[:, None] + b**2 @ weights
    return np.asarray(np.exp(np.minimum(2 * _linear(a, b, weights) - sums, 0)))


def _boxes(a: Array, b: Array, weights: Array) -> Array:
    """The chance that random cuts along the columns leave two rows together, as in a tree."""
    return np.asarray(np.exp(-cdist(a * weights, b * weights, "cityblock")))


def _correlations(z: Array, y: Array) -> Array:
    """Each column's squared correlation with the targets, less half of what chance gives it."""
    z, y = z - z.mean(0), y - y.mean(0)
    explained = np.square(z.T @ y) / (np.square(y).sum(0) + 1e-9)
    shares = explained.mean(1) / (np.square(z).sum(0) + 1e-9)
    return np.asarray(np.maximum(shares - 0.5 / len(z), 0) + 0.1 / len(z))


def _slopes(z: Array, y: Array) -> Array:
    """The mean squared slope along each column of a smooth fit, which is reweighted by them.

    Unlike a correlation, this finds a column that matters only through a curve or an interaction.
    """
    kept = _correlations(z, y).argsort()[-_RELEVANT:]
    result, z, y = np.zeros(z.shape[1]), z[:300, kept], y[:300] - y[:300].mean(0)
    weights, variance = np.ones(len(kept)), z.var(0) + 1e-9
    for turn in range(2):
        weights /= weights @ variance
        table = _smooth(z, z, weights / 4)
        pulls = np.linalg.solve(table + 0.1 * np.eye(len(z)), y).T[..., None]
        slopes = np.square((table @ (pulls * z) - (table @ pulls) * z) * weights).mean((0, 1))
        slopes += 1e-12
        weights = np.sqrt(slopes * weights) if turn else slopes
    result[kept] = weights
    return result


# The view, what weighs its columns, the kernel, the weights' total, and the noise's variance.
# They span the usual ranges and are not searched: the stack's weights do the choosing.
_RIDGES: dict[str, tuple[str, Relevance | None, Kernel, float, float]] = {
    "least squares": ("values", None, _linear, 1, 0.001),
    "linear on ranks": ("ranks", None, _linear, 1, 1),
    "linear on correlated columns": ("values", _correlations, _linear, 1, 1),
    "wide kernel": ("values", None, _smooth, 0.1, 0.02),
    "kernel on ranks": ("ranks", None, _smooth, 0.6, 0.1),
    "narrow kernel": ("values", None, _smooth, 4, 0.2),
    "kernel on chosen columns": ("values", _slopes, _smooth, 0.2, 0.02),
    "tree-like kernel on correlated columns": ("ranks", _correlations, _boxes, 0.5, 0.3),
    "tree-like kernel on chosen columns": ("ranks", _slopes, _boxes, 0.4, 0.03),
    "neighbor graph": ("walk", None, _linear, 1, 0.1),
    "clusters": ("clusters", None, _linear, 1, 0.3),
}
_DISCRIMINANTS: dict[str, tuple[str, Shape]] = {
    "naive Bayes": ("ranks", "diagonal"),
    "linear discriminant": ("values axes", "tied"),
    "linear discriminant on ranks": ("ranks axes", "tied"),
    "quadratic discriminant": ("values axes", "full"),
    "quadratic discriminant on ranks": ("ranks axes", "full"),
}


def fit_members(
    views: dict[str, Array], y: Array, sets: Array, real: bool
) -> list[Ridge | Discriminant]:
    """Fit every member to the targets `y` of the first rows, once for each mask in `sets`."""
    members: list[Ridge | Discriminant] = []
    ranks = views["ranks"][: len(y)]
    found: dict[Relevance, Array] = {
        f: np.array([f(ranks[used], y[used]) for used in sets]) for f in (_correlations, _slopes)
    }
    for name, (view, weigh, *_) in _RIDGES.items():
        z = views[view][: len(y)]
        members.append(Ridge(name, z, y, sets, found[weigh] if weigh else np.ones_like(z[:1])))
    if not real:
        members += [Discriminant(name, views, y, sets) for name in _DISCRIMINANTS]
    return members
