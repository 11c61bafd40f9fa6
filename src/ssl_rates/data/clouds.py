"""Random nodes for several features, placed where the integrals of the theory have their mass.

Scores are integrated over each class. What the label adds, and the Hessian of any loss, lie where
two classes are in doubt, which plain draws may never reach. That doubt is bounded by the geometric
mean of the two densities, so nodes are drawn from an approximation of it too: a *bridge*.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from ..models.family import Family, Nodes
from ..models.space import Thetas
from ..numerics.arrays import Array, blocks, inverse_root, log_sum_exp
from ..numerics.quadrature import sobol

_MAX_BRIDGES = 64
_SHARES = ndtr(np.linspace(-5, 5, 61))


class Cloud:
    """A law with independent coordinates, each tabulated from a slice of `log_f`.

    The slices meet halfway between the `ends`, which are the centers of one class or of two.
    The coordinates t give x = t @ frame. If `frame` makes the `bend` of log_f diagonal, the cloud
    is exact for a normal law, and for any law with independent features, `whole` or not.
    """

    def __init__(
        self, log_f: Callable[[Array], Array], ends: Array, scale: Array, bend: Array, whole: Array
    ) -> None:
        self.whole, self.frame = whole, None
        center = np.where(whole, np.round(ends.mean(0)), ends.mean(0))
        unit = bend * np.outer(scale, scale)[np.ix_(~whole, ~whole)]
        linked = np.isfinite(unit).all() and np.abs(np.triu(unit, 1)).max(initial=0) > 1e-6
        # For features in a plane, the least eigenvalue is rounding, of either sign.
        if linked and (bends := np.linalg.eigvalsh(unit))[0] > 1e-13 * bends[-1]:
            root = np.linalg.inv(np.linalg.cholesky(unit)) * scale[~whole]
            # Between heavy tails a bridge is a long ridge, so one axis runs from end to end.
            span = np.linalg.solve(root.T, (ends[-1] - ends[0])[~whole])
            self.frame = np.eye(len(whole))
            self.frame[np.ix_(~whole, ~whole)] = np.linalg.qr(span[:, None], "complete")[0].T @ root
            center, scale = np.linalg.solve(self.frame.T, center), np.where(whole, scale, 1.0)
        coarse = center[:, None] + scale[:, None] * np.sinh(np.linspace(-20, 20, 41))
        # A range that ends often does so at 0, and its density may be infinite there.
        coarse = np.hstack([coarse, np.outer(center, np.r_[0, 8.0 ** -np.arange(1, 12)])])
        points = values = [np.zeros(0)] * len(whole)
        fresh = list(coarse)
        for _ in range(3):  # each pass adds points at the quantiles of the last
            trials = zip(fresh, points, whole, strict=True)
            fresh = [np.setdiff1d(np.round(t) if w else t, old) for t, old, w in trials]
            more = zip(fresh, self._slices(log_f, center, fresh), points, values, strict=True)
            joined = (np.hstack([both[:2], both[2:]]) for both in more)
            points, values = map(list, zip(*(a[:, a[0].argsort()] for a in joined), strict=True))
            self.tables = list(map(_tabulate, points, values, whole, strict=True))
            fresh = [np.interp(_SHARES, cdf, edges) for edges, cdf, _ in self.tables]

    def _slices(
        self, log_f: Callable[[Array], Array], center: Array, t: list[Array]
    ) -> list[Array]:
        """log_f with each coordinate in turn moved to its own points t."""
        counts = [len(own) for own in t]
        axis, flat = np.repeat(np.arange(len(t)), counts), np.concatenate(t)
        values = np.empty(len(flat))
        for part in blocks(len(flat), len(t)) if len(flat) else ():
            moved = axis[part, None] == np.arange(len(t))
            values[part] = log_f(self._features(np.where(moved, flat[part, None], center)))
        return np.split(values, np.cumsum(counts)[:-1])

    def _features(self, t: Array) -> Array:
        return t if self.frame is None else t @ self.frame

    def place(self, uniform: Array) -> tuple[Array, Array]:
        """The rows that stand at these points of the unit cube, and their log densities."""
        t, total = uniform.T.copy(), np.full(len(uniform), -self._log_volume)
        for column, (edges, cdf, log_height) in zip(t, self.tables, strict=True):
            place = np.interp(column, cdf, np.arange(len(cdf)))
            cell = np.minimum(place.astype(int), len(cdf) - 2)
            column[:] = edges[cell] + (place - cell) * np.diff(edges)[cell]
            total += log_height[cell + 1]
        t[self.whole] = np.round(t[self.whole])
        return self._features(t.T), total

    @property
    def _log_volume(self) -> float:
        return 0.0 if self.frame is None else float(np.linalg.slogdet(self.frame)[1])

    def log_density(self, x: Array) -> Array:
        t = np.ascontiguousarray(x.T) if self.frame is None else np.linalg.solve(self.frame.T, x.T)
        total = np.full(len(x), -self._log_volume)
        for column, (edges, _, log_height) in zip(t, self.tables, strict=True):
            total += log_height[np.searchsorted(edges, column)]
        return total


class NormalCloud(NamedTuple):
    """The normal law of x = center + t @ frame, for a standard t. `whiten` undoes the frame."""

    center: Array
    frame: Array
    whiten: Array

    @classmethod
    def of(cls, log_f: Callable[[Array], Array], x: Array, bend: Array) -> NormalCloud | None:
        """The law whose log density is `log_f` but for a constant, at rows x and far past them."""
        if bend.shape != (x.shape[1],) * 2 or not np.isfinite(frame := inverse_root(bend)).all():
            return None
        near, whiten = np.median(x, 0), bend @ frame.T
        slope = np.subtract(*np.split(log_f(near + np.vstack([frame, -frame])), 2)) / 2
        cloud = cls(near + slope @ frame, frame, whiten)
        x = near + (x - near) * np.geomspace(1, 100, len(x))[:, None]
        gap = log_f(x) - (own := cloud.log_density(x))
        return cloud if (np.abs(gap - gap[0]) < 1e-6 * (1 + np.abs(own - own[0]))).all() else None

    def place(self, uniform: Array) -> tuple[Array, Array]:
        t = ndtri(uniform.clip(1e-16, 1 - 1e-16))
        return self.center + t @ self.frame, self._log_density(t)

    def log_density(self, x: Array) -> Array:
        return self._log_density((x - self.center) @ self.whiten)

    def _log_density(self, t: Array) -> Array:
        log_volume = np.log(np.diag(self.frame) * np.sqrt(2 * np.pi)).sum()  # it is triangular
        return np.asarray(-np.vecdot(t, t) / 2 - log_volume)


def _tabulate(points: Array, log_f: Array, whole: bool) -> tuple[Array, Array, Array]:
    """A histogram through the values: its edges, their cumulative mass, and its log heights."""
    log_f = np.where(np.isfinite(log_f), log_f, -1e300)
    fine = np.interp(np.arange(0, len(points) - 0.9, 0.125), np.arange(len(points)), points)
    height = np.exp(log_f - log_f.max())
    fine = np.round(fine) if whole else fine
    edges = np.union1d(fine - whole / 2, fine + whole / 2)
    height = np.interp((edges[1:] + edges[:-1]) / 2, points, height)
    cdf = np.r_[0.0, np.cumsum(height * np.diff(edges))]
    return edges, cdf / cdf[-1], np.log(np.r_[0.0, height / cdf[-1], 0.0])


def trimmed(x: Array) -> Array:
    """The rows without the farthest tenth, so that a heavy tail does not set the scale."""
    low, center, high = np.quantile(x, [0.16, 0.5, 0.84], 0)
    distance = np.abs((x - center) / (high - low + 1e-300)).max(1)
    return np.asarray(x[distance <= np.quantile(distance, 0.9)])


class Clouds:
    """The clouds of a model at one θ, given draws (x, y) from it."""

    def __init__(self, model: Family, thetas: Thetas, x: Array, y: Array) -> None:
        self.model, self.thetas, self.x = model, thetas, x
        self.y = y if model.classes else np.zeros(len(x), int)
        self.count = len(model.labels) or 1
        self._shares = np.bincount(self.y, minlength=self.count) / len(x)
        self._groups = groups = [
            own if len(own := x[self.y == k]) > 4 else x for k in range(self.count)
        ]
        quantiles = [np.quantile(g[:1024], [0.16, 0.5, 0.84], 0, method="nearest") for g in groups]
        low, self.centers, high = np.swapaxes(quantiles, 0, 1)
        self.scales = np.where(high > low, (high - low) / 2, 1.0)
        self._steps = np.minimum(high - self.centers, self.scales)
        # A whole value that is common, with none ever drawn past it, ends its range. A formula
        # for 0 and 1 need not say that 2 has no mass.
        ends = np.array([x.min(0), x.max(0)])
        common = model.discrete & ((x == ends[:, None]).sum(1) >= 500)
        self._range = np.where(common, ends, [[-np.inf], [np.inf]]) if common.any() else None

    def log_joint(self, k: int, x: Array) -> Array:
        if self.model.classes is None:
            return np.asarray(self.model.log_marginal(self.thetas, x)[0])
        values = self.model.log_joint(self.thetas, x, np.full(len(x), k))[0]
        if self._range is None:
            return np.asarray(values)
        return np.asarray(np.where((x == x.clip(*self._range)).all(1), values, -np.inf))

    def _bend(self, k: int) -> Array:
        """Minus the second differences of class k's log density, in the continuous features."""
        free, size = np.flatnonzero(~self.model.discrete), self.x.shape[1]
        moves = np.vstack([np.zeros(size), (self._steps[k] / 2 * np.eye(size))[free]])
        first, second = np.triu_indices(len(moves))
        values = np.empty((len(moves),) * 2)
        for part in blocks(len(first), size):
            i, j = first[part], second[part]
            values[i, j] = values[j, i] = self.log_joint(k, self.centers[k] + moves[i] + moves[j])
        change = values[1:, :1] + values[:1, 1:] - values[1:, 1:] - values[0, 0]
        apart = np.abs(np.triu(change, 1)).max(initial=0) < 1e-9
        if apart or (np.isfinite(change).all() and np.linalg.eigvalsh(change)[0] > 0):
            return np.asarray(4 * change / np.outer(*[self._steps[k, free]] * 2))
        # Features that are linked, but by no peak, get the bend of a normal law like theirs.
        rows = trimmed(self._groups[k][:4096, free]) / (unit := self.scales[k, free])
        return np.asarray(np.linalg.pinv(np.cov(rows.T), hermitian=True) / np.outer(unit, unit))

    @cached_property
    def bends(self) -> Array:
        return np.array([self._bend(k) for k in range(self.count)])

    def _cloud(self, classes: list[int], powers: Array) -> Cloud | NormalCloud:
        """The cloud of a weighted geometric mean of some classes."""

        def log_f(x: Array) -> Array:
            return np.asarray(powers @ [self.log_joint(k, x) for k in classes])

        bend = np.tensordot(powers, self.bends[classes], 1)
        return NormalCloud.of(log_f, self._groups[classes[0]][:128], bend) or Cloud(
            log_f, self.centers[classes], self.scales[classes].min(0), bend, self.model.discrete
        )

    @cached_property
    def of_classes(self) -> list[Cloud | NormalCloud]:
        return [self._cloud([k], np.ones(1)) for k in range(self.count)]

    def _log_ratio(self, k: int, x: Array) -> Array:
        """log p(x, k) / q(x), for the cloud q of class k."""
        return np.asarray(
            np.fmax(self.log_joint(k, x) - self.of_classes[k].log_density(x), -np.inf)
        )

    def _by_class(self, uniform: Array) -> Nodes:
        each = uniform.reshape(self.count, -1, uniform.shape[1])
        pairs = zip(self.of_classes, each, strict=True)
        x, log_q = zip(*(cloud.place(own) for cloud, own in pairs), strict=True)
        log_p = [self.log_joint(k, rows) for k, rows in enumerate(x)]
        log_mass = np.fmax(np.subtract(log_p, log_q), -np.inf)
        return Nodes(np.vstack(x), np.exp(log_mass).ravel() / each.shape[1], exact=False)

    @cached_property
    def _trial(self) -> Array:
        """Each class's importance ratios at some nodes, whose means sum to 1."""
        uniform = sobol(self.x.shape[1], 1024 * self.count, np.random.default_rng(0))
        return np.asarray(1024 * self._by_class(uniform).mass.reshape(self.count, -1))

    @cached_property
    def fit(self) -> bool:
        """Whether the classes' clouds hold all of the mass, with ratios that hardly vary."""
        mean, spread = self._trial.mean(1), self._trial.std(1)
        return bool(abs(mean.sum() - 1) < 1e-4 + spread.sum() / 8 and (spread <= mean / 2).all())

    def total_mass(self) -> tuple[float, float]:
        """The integral of the density and its relative standard error, by bridge sampling.

        With r = p / q it is E_q[r / (1 + r)] / E_p[1 / (1 + r)]. Both terms are bounded, so no
        tail that the clouds miss can mislead. Where they miss nearly all, nothing is known.
        """
        shares, x, y = self._shares, self.x, self.y
        unit = np.median(self._trial, 1).sum() or 1.0
        ours = expit(np.log(self._trial / unit / shares[:, None]))
        rows = ((k, x[:4096][y[:4096] == k]) for k in np.unique(y[:4096]))
        theirs = np.hstack(
            [expit(np.log(unit * shares[k]) - self._log_ratio(k, r)) for k, r in rows]
        )
        above, below = np.nansum(shares * ours.mean(1)), theirs.mean()
        variance = np.nansum(shares**2 * ours.var(1)) / 1024 / above**2
        error = np.sqrt(variance + theirs.var() / len(theirs) / below**2)
        return float(unit * above / below), float(error if min(above, below) > 0.05 else np.inf)

    @cached_property
    def bridges(self) -> list[tuple[Cloud | NormalCloud, float]]:
        """Bridges between the nearest classes with their shares, if doubt is rare among draws."""
        if self.count == 1:
            return []
        table = self.model.log_table(self.thetas, self.x[:4096])[:, 0]
        roots = np.exp((table - log_sum_exp(table)) / 2)
        if np.square(roots.max(0)).mean() < 0.95:
            return []
        nearness = roots @ roots.T
        pairs = sorted(combinations(range(self.count), 2), key=lambda pair: -nearness[pair])
        found = [self._bridge(list(pair)) for pair in pairs[:_MAX_BRIDGES]]
        total = sum(mass for _, mass in found)
        return [(cloud, mass / total) for cloud, mass in found if mass > 1e-4 * total]

    def _bridge(self, pair: list[int]) -> tuple[Cloud | NormalCloud, float]:
        """The mean of least mass, which is Chernoff's and straddles the boundary; and that mass."""
        cloud, powers = self._cloud(pair, np.full(2, 0.5)), np.linspace([0.2, 0.8], [0.8, 0.2], 7)
        x, log_q = cloud.place(sobol(self.x.shape[1], 256, np.random.default_rng(0)))
        log_mass = powers @ [self.log_joint(k, x) for k in pair] - log_q
        mass = np.exp(np.fmax(log_mass, -np.inf)).mean(1)
        if mass.min() < 0.8 * mass[3]:
            cloud = self._cloud(pair, powers[mass.argmin()])
        return cloud, float(mass.min())

    @property
    def cost(self) -> float:
        """Rough seconds to make one node."""
        each = 1e-8 if self.model.trusted else 3e-8
        return 2e-7 + len(self.x.T) * (2e-8 * len(self.bridges) + each * (2 + self.count))

    def bulk(self, count: int, rng: np.random.Generator) -> Nodes:
        """About `count` nodes for the law of x, shared evenly between the classes."""
        each = 2 ** max(4, round(np.log2(count / self.count)))
        if self.fit:
            uniform, log_volume = sobol(self.x.shape[1], each * self.count, rng), 0.0
            # Squared scores grow in the tails. Nodes that reach further make the weighted ones
            # vanish at the faces of the cube, where they would slow Sobol's convergence.
            if (free := np.flatnonzero(~self.model.discrete)).size <= 16:
                z, width = ndtri(uniform[:, free]), 1 + 0.7 / np.sqrt(max(len(free), 2))
                uniform[:, free] = ndtr(width * z)
                log_volume = (np.log(width) - (width**2 - 1) * z**2 / 2).sum(1)
            x, mass, _ = self._by_class(uniform)
            return Nodes(x, mass * np.exp(log_volume), exact=False)
        size = int(min(8 * count, count / (self.count * self._shares.min() + 1e-9)))
        x, y = self.model.generate(self.thetas.one(0), size, rng)
        y = y if self.model.classes else np.zeros(size, int)
        kept = np.hstack([np.flatnonzero(y == k)[:each] for k in range(self.count)])
        mass = np.bincount(y)[y[kept]] / np.bincount(y[kept])[y[kept]] / size
        return Nodes(x[kept], mass, exact=False)

    def nodes(self, count: int, bridged: int, rng: np.random.Generator) -> Nodes:
        """The `bulk`, and about `bridged` more nodes on any bridges."""
        bulk = self.bulk(count, rng)
        if not self.bridges:
            return bulk
        sizes = [2 ** max(0, round(np.log2(bridged * share))) for _, share in self.bridges]
        uniform, clouds = sobol(self.x.shape[1], max(sizes), rng), [c for c, _ in self.bridges]
        pairs = list(zip(clouds, sizes, strict=True))
        x = np.vstack([bulk.x, *(cloud.place(uniform[:size])[0] for cloud, size in pairs)])
        # A node stands for p over the density of all the nodes, whichever law it came from.
        log_p = self.model.log_marginal(self.thetas, x)[0]
        crowding = count + sum(size * np.exp(c.log_density(x) - log_p) for c, size in pairs)
        mass = np.r_[count * bulk.mass, np.ones(sum(sizes))] / crowding
        return Nodes(x, np.nan_to_num(mass), exact=False)
