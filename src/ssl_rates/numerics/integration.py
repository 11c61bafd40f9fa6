"""Integration against a density whose modes are known, with an estimate of the error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, log_sum_exp
from .lattice import MAX_LATTICE_DIMENSION, Lattice
from .modes import LogDensity, Peaks
from .particles import sample

MAX_NUMBERS = 2**23  # in one set of points
_PARTS = 8  # so that the error has seven degrees of freedom


@dataclass(frozen=True)
class Points:
    """Points u with log weights that sum to about ∫ exp f."""

    u: Array
    log_weight: Array

    @property
    def log_total(self) -> float:
        return float(log_sum_exp(self.log_weight[:, None])[0])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """The mean, measured from the first point so that it keeps its digits, and the variance."""
        weight, offset = np.exp(self.log_weight - self.log_weight.max()), self.u - self.u[0]
        mean = weight @ offset / weight.sum()
        return mean, weight @ np.square(offset - mean) / weight.sum()

    def pruned(self) -> Points:
        held = self.log_weight >= self.log_weight.max() - 50
        return Points(self.u[held], self.log_weight[held])

    def distance(self, other: Points) -> float:
        """The larger of the gap in log total and the typical gap in mean and spread."""
        (mean, variance), (other_mean, other_variance) = self._moments, other._moments
        move = self.u[0] - other.u[0] + mean - other_mean
        shift = np.sqrt(np.mean(move**2 / variance + np.log(variance / other_variance) ** 2 / 4))
        gap = np.max([abs(self.log_total - other.log_total), shift])
        return float(np.nan_to_num(gap, nan=np.inf))


@dataclass(frozen=True)
class Integral:
    """The best points, their error as a `Points.distance`, and the rougher ones that showed it.

    There is one rougher set if the points are a lattice, and several parts if they are random.
    """

    points: Points
    error: float
    rough: tuple[Points, ...]

    @property
    def random(self) -> bool:
        return len(self.rough) > 1


def by_lattice(f: LogDensity, modes: Peaks, tolerance: float, budget: float) -> Integral | None:
    """Refine a lattice to `tolerance`, or as far as `budget` nodes allow. None if it is no use."""
    if (size := modes.center.shape[1]) > MAX_LATTICE_DIMENSION:
        return None
    lattice, before, result = Lattice(f, modes), None, None
    rounding = 1e-15 * abs(modes.height[0])
    for level in range(int(tolerance < 1e-6 and size < 3), 24):
        if lattice.count(level) > budget:
            break
        u, log_volume = lattice.nodes(level)
        points = Points(u, f(u) + log_volume).pruned()
        if before is not None:
            result = Integral(points, points.distance(before), (before,))
            if result.error < tolerance + rounding:
                break
        before = points
    return result if result and result.error < 0.02 + rounding else None


def by_sampling(
    f: LogDensity,
    modes: Peaks,
    count: int,
    rng: np.random.Generator,
    guide: LogDensity | None = None,
) -> Integral:
    """Draw independent parts, of `count` points about each mode of the `guide`, or of f."""
    u, log_weight = sample(f, modes, count // (2 * _PARTS), _PARTS, rng, anneal=True, guide=guide)
    return _pooled(
        [Points(np.concatenate(u[:, k]), log_weight[:, k].ravel()) for k in range(_PARTS)]
    )


def merged(old: Integral, new: Integral, share: float, rng: np.random.Generator) -> Integral:
    """Two samples as one, in which `new` has this `share`.

    Past a size, points are kept by their weight. An even chance would double the weight of the old
    ones at every merge, until a few of them were the whole sample.
    """
    parts = [_mixed(pair, [1 - share, share]) for pair in zip(old.rough, new.rough, strict=True)]
    for k, part in enumerate(parts):
        if _PARTS * part.u.size > MAX_NUMBERS:
            least = part.log_total - np.log(MAX_NUMBERS / _PARTS / part.u.shape[1])
            kept = part.log_weight > least - rng.standard_exponential(len(part.u))
            parts[k] = Points(part.u[kept], np.maximum(part.log_weight[kept], least))
    return _pooled(parts)


def _mixed(parts: Sequence[Points], shares: Sequence[float]) -> Points:
    weights = [p.log_weight + np.log(share) for p, share in zip(parts, shares, strict=True)]
    return Points(np.vstack([part.u for part in parts]), np.concatenate(weights))


def _pooled(parts: list[Points]) -> Integral:
    points = _mixed(parts, [1 / _PARTS] * _PARTS).pruned()
    error = np.linalg.norm([part.distance(points) for part in parts]) / np.sqrt(_PARTS**2 - _PARTS)
    return Integral(points, float(error), tuple(parts))
