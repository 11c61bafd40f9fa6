"""`NaiveBayes`: categorical features that are independent within each class."""

from collections.abc import Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
lazy from scipy import stats

from ..models.family import MAX_CLASSES, Nodes
from ..models.parameters import Simplex
from ..models.rows import Fits, Rows
from ..models.space import Theta, Thetas, block_diagonal
from ..numerics.arrays import Array, blocks
from ..numerics.checks import size as whole
from ..numerics.checks import sizes
from ..numerics.quadrature import grid
from .categories import Categories
from .em import Problem
from .tiled import Tiled
from .two_classes import missing_of_tables

_MAX_CELLS = 2**17
_EMPTY_CELL = 0.5  # rows
_IMPOSSIBLE = -1e300


class NaiveBayes(Tiled):
    """Given the class, feature j is an independent draw from 0 to ``n_categories[j] - 1``.

    The parameters are `weights` and `probabilities`, where ``probabilities[j][k][c]`` is
    P(x_j = c | class k): one (classes, categories) array for each feature. Results hold these
    as one array, padded with zeros where the counts differ.

    In a maximum likelihood fit, a category that no labeled row of a class shows counts as half
    a row of it, since a probability of 0 would make the log loss infinite.

    Parameters
    ----------
    n_classes : int
    n_categories : sequence of int
        One count for each feature.

    Examples
    --------
    >>> theta = {"weights": [0.5, 0.5], "probabilities": [[[0.9, 0.1], [0.2, 0.8]]] * 3}
    >>> round(sr.k2(sr.fisher_information(sr.NaiveBayes(2, [2, 2, 2]), theta)), 3)
    2.104
    """

    def __init__(self, n_classes: int, n_categories: Any) -> None:
        counts = np.atleast_1d(sizes("n_categories", n_categories, 2))
        if counts.ndim > 1 or not counts.size:
            raise ValueError(
                f"n_categories must hold one count for each feature, not {n_categories!r:.80}"
            )
        whole("the total of n_categories", counts.sum(), 2, 10**5)
        self.n_classes = whole("n_classes", n_classes, 2, MAX_CLASSES)
        self.n_categories = tuple(int(count) for count in counts)
        self.classes, self.width = tuple(range(self.n_classes)), 1 + sum(self.n_categories)
        self._tables = Categories(
            (len(counts), self.n_classes, max(self.n_categories)), self.n_categories
        )
        self.bounds = {"weights": Simplex((self.n_classes,)), "probabilities": self._tables}

    def __repr__(self) -> str:
        return f"NaiveBayes({self.n_classes}, {list(self.n_categories)})"

    @cached_property
    def discrete(self) -> Array:
        return np.ones(len(self.n_categories), bool)

    def generate(self, theta: Theta, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self._invert(theta, rng.random((1 + self.n_features, size)))

    def _invert(self, theta: Theta, uniform: Array) -> tuple[Array, Array]:
        """The rows at the uniform numbers (1 + features, rows)."""
        y = np.searchsorted(np.cumsum(theta["weights"][:-1]), uniform[0], side="right")
        x = np.empty((len(y), self.n_features))
        for k in range(self.n_classes):
            rows = np.flatnonzero(y == k)
            for j, count in enumerate(self.n_categories):
                edges = np.cumsum(theta["probabilities"][j, k, : count - 1])
                x[rows, j] = np.searchsorted(edges, uniform[1 + j, rows], side="right")
        return x, y

    @cached_property
    def starts(self) -> Array:
        """Where each feature's categories start among the `indicators`, and where they end."""
        return np.cumsum([1, *self.n_categories])

    def indicators(self, x: Array) -> Array:
        """A constant, then one for each category of each feature, as (sets, cells, rows)."""
        x = x if x.ndim == 3 else x[None]
        out = np.zeros((len(x), self.width, x.shape[1]))
        out[:, 0] = 1.0
        cells = np.where(self.outside(x)[..., None], 0, x).astype(int) + self.starts[:-1]
        np.put_along_axis(out, cells.mT, 1.0, 1)
        return out

    def flatten(self, theta: Theta) -> Array:
        """The probabilities that go with the `indicators`, as (..., classes, cells)."""
        cells = theta["probabilities"].swapaxes(-2, -3)[..., self._tables.ahead[:, 0] >= 0]
        return np.concatenate([theta["weights"][..., None], cells], -1)

    def _natural(self, thetas: Thetas) -> Array:
        """The logs of `flatten` as (classes, thetas, cells): finite, so that 0 × log 0 is 0."""
        if self not in thetas.memo:
            natural = np.fmax(np.log(self.flatten(thetas)), _IMPOSSIBLE)
            thetas.memo[self] = np.ascontiguousarray(natural.swapaxes(0, 1))
        return np.asarray(thetas.memo[self])

    def outside(self, x: Array) -> Array:
        """A mask of the rows that hold a value which is no category."""
        return np.asarray(~((x >= 0) & (x < self.n_categories) & (x == np.floor(x))).all(-1))

    def fill(self, thetas: Thetas, own: slice, x: Array, out: Array) -> None:
        natural = self._natural(thetas)[:, own].reshape(*out.shape[:3], -1)
        for part in blocks(x.shape[1], len(x) * self.width):
            np.matmul(natural, self.indicators(x[:, part]), out=out[..., part])
        if (outside := self.outside(x)).any():
            np.copyto(out, -np.inf, where=outside[:, None])

    def tallied(self, rows: Rows) -> Rows:
        """Unlabeled rows as counts on the grid of categories, if that makes them fewer."""
        size, (sets, length) = prod(self.n_categories), rows.counts.shape
        if size >= length or self.outside(rows.x).any():
            return rows
        index = np.ravel_multi_index(tuple(rows.x.astype(int).T), self.n_categories).T
        index = index + size * np.arange(sets)[:, None]
        counts = np.bincount(index.ravel(), rows.counts.ravel(), sets * size)
        return Rows(self._grid, np.zeros(size, int), counts.reshape(sets, size))

    @cached_property
    def _grid(self) -> Array:
        return grid([np.arange(float(count)) for count in self.n_categories])

    def labeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        natural = self._natural(thetas).reshape(self.n_classes, len(rows.counts), -1, self.width)
        sums = sum(
            part.by_class(self.n_classes) @ self.indicators(part.x).mT
            for part in map(rows.part, blocks(rows.counts.shape[1], len(rows.counts) * self.width))
        )
        total = (natural @ np.swapaxes(sums, 0, 1)[..., None]).sum(0)
        total[(rows.counts * self.outside(rows.x)).any(1)] = -np.inf
        return np.asarray(total).ravel()

    def unlabeled_sum(self, thetas: Thetas, rows: Rows) -> Array:
        return super().unlabeled_sum(thetas, self.tallied(rows))

    def scores(self, theta: Theta, x: Array, y: Array) -> Array:
        out, start = np.zeros((len(x), self.space.size)), self.n_classes - 1
        out[:, :start] = self.bounds["weights"].log_slopes(theta["weights"])[y]
        every = np.arange(len(x))
        for j, count in enumerate(self.n_categories):
            category, own = x[:, j].astype(int), start + y * (count - 1)
            slope, last = 1 / theta["probabilities"][j, y, category], category == count - 1
            out[every[~last], (own + category)[~last]] = slope[~last]
            out[every[last, None], own[last, None] + np.arange(count - 1)] = -slope[last, None]
            start += self.n_classes * (count - 1)
        return out

    def nodes(self, theta: Theta, level: int) -> Nodes:
        if prod(self.n_categories) <= _MAX_CELLS:
            return Nodes(self._grid, np.exp(self.log_marginal(Thetas.of(theta), self._grid)[0]))
        sobol = stats.qmc.Sobol(1 + self.n_features, rng=np.random.default_rng(level))
        x, _ = self._invert(theta, sobol.random_base2(13 + level).T)
        return Nodes(x, np.full(len(x), 1 / len(x)), exact=False)

    def joint_information(self, thetas: Thetas) -> Array:
        weights, tables = thetas["weights"], thetas["probabilities"]
        parts = (
            weights[..., None, None] * Simplex((count,)).information(tables[:, j, :, :count])
            for j, count in enumerate(self.n_categories)
        )
        return block_diagonal(self.bounds["weights"].information(weights), *parts)

    def information(self, theta: Theta) -> tuple[Array, Array] | None:
        if self.n_classes > 2 or prod(self.n_categories) <= _MAX_CELLS:
            return None
        joint, gap = self.joint_information(Thetas.of(theta))[0], partial(self.score_gap, theta)
        return joint, joint - missing_of_tables(self.flatten(theta), self.starts, gap)

    def fit(self, labeled: Rows, unlabeled: Rows, start: Thetas | None) -> Fits:
        problem = _Problem(self, labeled, self.tallied(unlabeled))
        statistics, converged = problem.maximize(np.log(self.flatten(start)) if start else None)
        shares = np.exp(problem.estimate(statistics))
        tables = np.zeros((len(shares), *self._tables.shape))
        tables.swapaxes(1, 2)[..., self._tables.ahead[:, 0] >= 0] = shares[..., 1:]
        return Fits(Thetas(weights=shares[..., 0], probabilities=tables), converged, problem.faults)

    def relabel(self, thetas: Thetas, order: Sequence[int]) -> Thetas:
        weights, tables = thetas["weights"], thetas["probabilities"]
        return Thetas(weights=weights[:, list(order)], probabilities=tables[:, :, list(order)])


class _Problem(Problem):
    """The statistics are each class's sums of the model's `indicators`."""

    def __init__(self, model: NaiveBayes, labeled: Rows, unlabeled: Rows) -> None:
        self.model = model
        super().__init__(labeled, unlabeled, model.n_classes, model.width)
        for rows in (labeled, unlabeled):
            for s in np.flatnonzero((rows.counts * model.outside(rows.x)).any(1)).tolist():
                self.faults[s] = f"a row holds a value that is no category of {model!r:.80}"
        # A category that no class shows is shared by the classes' sizes, so it favors none.
        row, empty = 1 / self.total[:, None, None], self.labeled[..., 1:] == 0
        sizes = self.labeled[..., :1] + 0.01 * row
        shares = np.where(empty.all(1, keepdims=True), sizes / sizes.mean(1, keepdims=True), 1.0)
        self.labeled[..., 1:] += _EMPTY_CELL * row * empty * shares

    def terms(self, rows: Rows) -> Array:
        return self.model.indicators(rows.x)

    def estimate(self, statistics: Array) -> Array:
        totals = np.add.reduceat(statistics, [0, *self.model.starts[:-1]], 2)
        totals[..., 0] = totals[..., 0].sum(1, keepdims=True)
        logs = np.log(totals).repeat([1, *self.model.n_categories], 2)
        return np.asarray(np.log(statistics) - logs)

    def starts(self, sets: Array, rng: np.random.Generator) -> Array:
        labeled = self.labeled[sets]
        noise = (labeled[..., :1] == 0) * rng.exponential(size=labeled.shape[1:])
        return self.estimate(labeled + (0.5 + 3 * noise) / self.total[sets, None, None])
