"""`Views`: the rows of a table as points in several spaces, all found without labels."""

import numpy as np
lazy from scipy.sparse import csr_array

from ..numerics.arrays import Array, blocks
from .normals import Normals

LANDMARKS = 500
"""The most labeled rows that kernels are centered on. Every labeled row is still fitted."""
_AXES = 25  # a full covariance on more would take most of a fit's time
_NEIGHBORS = 10  # about log(rows), the fewest that keep a cluster's graph connected
_STEPS = 15  # of a walk, which so spreads over some hundred rows and seldom leaves its cluster


class Views:
    """Maps from `Columns.cells`, fitted to rows of which the first `n` are labeled.

    Attributes
    ----------
    own : dict
        The views of those rows. "values" has standardized numbers and "ranks" their ranks, both
        with categories one-hot. Each has its leading "axes". The "walk" and the "clusters" place a
        row among the others, so they are the views that gain most from unlabeled rows.
    """

    def __init__(self, cells: Array, text: list[bool], n: int, rng: np.random.Generator) -> None:
        self.columns = [
            _Category(column)
            if is_text or len(np.unique(column[~np.isnan(column)])) < 3
            else _Number(column)
            for column, is_text in zip(cells.T, text, strict=True)
        ]
        plain = self._plain(cells)
        self.center = {name: z.mean(0) for name, z in plain.items()}
        self.axes = {name: _axes(z - self.center[name], rng) for name, z in plain.items()}
        self.own = self._linear(plain)
        self.walk = Walk(self.own["values"], n, rng)
        self.mixtures = Normals.clustered(self.own["values axes"], rng)
        self.own |= self._relative({name: z[:n] for name, z in self.own.items()}, self.walk.own)

    def __call__(self, cells: Array) -> dict[str, Array]:
        """The views of new rows."""
        views = self._linear(self._plain(cells))
        return views | self._relative(views, self.walk(views["values"]))

    def _plain(self, cells: Array) -> dict[str, Array]:
        columns = zip(self.columns, np.ascontiguousarray(cells.T), strict=True)
        values, ranks = zip(*(encode(column) for encode, column in columns), strict=True)
        # Single precision takes out the rounding that a change of units leaves.
        pair = {"values": values, "ranks": ranks}
        return {name: np.vstack(z).T.astype(np.float32).astype(float) for name, z in pair.items()}

    def _linear(self, plain: dict[str, Array]) -> dict[str, Array]:
        views = {name: z - self.center[name] for name, z in plain.items()}
        return views | {f"{name} axes": z @ self.axes[name] for name, z in views.items()}

    def _relative(self, views: dict[str, Array], walk: Array) -> dict[str, Array]:
        axes = views["values axes"]
        shares = [mixture.shares(axes, max(1, axes.shape[1] / 8)) for mixture in self.mixtures]
        return {"walk": walk, "clusters": np.hstack(shares)}


class _Number:
    """A column as standardized values and as ranks. A missing cell is 0, and flagged."""

    def __init__(self, column: Array) -> None:
        known = column[~np.isnan(column)]
        self.values, counts = np.unique(known, return_counts=True)
        self.ranks = ((counts.cumsum() - counts / 2) / len(known) - 0.5) * 12**0.5
        self.mean, self.deviation, self.gaps = known.mean(), known.std(), len(known) < len(column)

    def __call__(self, column: Array) -> Array:
        views, missing = np.empty((2, 1 + self.gaps, len(column))), np.isnan(column)
        views[0, 0] = ((column - self.mean) / self.deviation).clip(-5, 5)
        views[1, 0] = np.interp(column, self.values, self.ranks)
        views[:, 0, missing], views[:, 1:] = 0, missing
        return views


class _Category:
    """A column one-hot, twice. Rows that differ in it lie 2 standard deviations apart."""

    def __init__(self, column: Array) -> None:
        self.levels = np.unique(column)[:, None]

    def __call__(self, column: Array) -> Array:
        hot = (column == self.levels) | (np.isnan(column) & np.isnan(self.levels))
        return np.array([1.0 * hot[:1] - hot[1:] if len(hot) == 2 else 2**0.5 * hot] * 2)


class Walk:
    """Where a short random walk between near neighbors ends, if that is on a labeled row."""

    def __init__(self, z: Array, n: int, rng: np.random.Generator) -> None:
        # Single precision is twice as fast. The jitter is above its rounding, so that no rows tie.
        self.z, jitter = z.astype(np.float32), 1 + 1e-5 * rng.random(len(z), np.float32)
        self.norms = np.square(self.z).sum(1) * jitter
        links = self._links(z, own=True)
        step = links + links.T
        step = csr_array(step.multiply(1 / step.sum(1)[:, None]), dtype=np.float32)
        self.ends = np.eye(len(z), min(n, LANDMARKS), dtype=np.float32)
        for _ in range(_STEPS):
            self.ends = 0.8 * (step @ self.ends) + 0.2 * self.ends
        self.own = self._ends(links[:n])

    def __call__(self, z: Array) -> Array:
        return self._ends(self._links(z))

    def _ends(self, links: csr_array) -> Array:
        ends = links @ self.ends
        return np.asarray(np.sqrt(ends / (ends.sum(1, keepdims=True) + 1e-12)))

    def _links(self, z: Array, *, own: bool = False) -> csr_array:
        k = min(_NEIGHBORS, len(self.z) - 1)
        near, gaps = np.empty((len(z), k), int), np.empty((len(z), k))
        for part in blocks(len(z), len(self.z) + k * z.shape[1], size=2**19):
            table = (-2 * z[part]).astype(np.float32) @ self.z.T
            table += self.norms
            if own:
                np.fill_diagonal(table[:, part], np.inf)
            near[part] = table.argpartition(k - 1, 1)[:, :k]
            gaps[part] = np.square(z[part, None] - self.z[near[part]]).sum(2) + 1e-6
        weights = np.exp(-4 * gaps / gaps.max(1, keepdims=True))
        starts = np.arange(0, near.size + 1, k)
        return csr_array((weights.ravel(), near.ravel(), starts), (len(z), len(self.z)))


def _axes(z: Array, rng: np.random.Generator) -> Array:
    """The leading principal axes, by subspace iteration, scaled to give a mean variance of 1."""
    basis = rng.normal(size=(z.shape[1], min(2 * _AXES, *z.shape)))
    for _ in range(3):
        basis = np.linalg.qr(z.T @ (z @ basis))[0]
    projected = z @ basis
    variances, turns = np.linalg.eigh(projected.T @ projected / len(z))
    kept = np.flatnonzero(variances >= 1e-8 * variances[-1])[-_AXES:]
    return np.asarray(basis @ turns[:, kept] / (np.sqrt(variances[kept].mean()) or 1.0))
