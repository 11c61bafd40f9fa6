"""Whether E exp(λ T) is finite for some λ > 0, judged along rays into the tails.

A ray is walked by a coordinate s, in which the distance from its start grows as exp(s), or the
distance to the support's edge shrinks as exp(−s). Minus the log density of s is a point's *depth*:
the ray's mass beyond it is about exp(−depth), whether the tail is light, heavy or cut off. So the
mean is finite if T / depth stays bounded as the depth grows, and infinite if it does not.
"""

import math
from collections.abc import Callable

import numpy as np

from ..data.truth import Truth
from ..numerics.arrays import Array

TYPICAL = 2048
"""The draws that stand for the bulk. A ray counts if it goes half as deep again as they do."""

# Three windows, each 4 times deeper, of four points each, since T may wave.
_WINDOWS = np.outer([1 / 16, 1 / 4, 1], [0.7, 0.8, 0.9, 1]).ravel()
_DEEPEST = 1e5  # rounding in log p is then still far below a second difference in θ
_REACH = math.log(1e60)  # in s: a fourth power of the distance is still a float
_DIGITS = math.log(1e12)  # in s: floats still tell whole numbers apart, or a point from an edge


def _bisect(inside: Callable[[Array], Array], low: Array, high: Array, turns: int) -> Array:
    for _ in range(turns):
        middle = (low + high) / 2
        held = inside(middle)
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    return low


class Rays:
    """Points (x, y) and their depths, on rays from typical draws along and between the axes."""

    def __init__(self, truth: Truth) -> None:
        model, (x, y) = truth.model, truth.pilot
        real, z = model.classes is None, np.column_stack([x, y])
        whole = np.r_[model.discrete, not real]
        axes = np.eye(z.shape[1])[: x.shape[1] + real]
        slants = np.random.default_rng(0).normal(size=(24 * (len(axes) > 1), len(axes))) @ axes
        ways = np.vstack([axes, -axes, slants * (~whole | whole.all())])
        spread = np.abs(np.diff(z[:256], axis=0)).mean(0)
        starts = np.arange(3) if real else np.unique(y, return_index=True)[1]
        origin = np.repeat(z[starts], len(ways), 0)[:, None]
        way = np.tile(ways * np.where(spread > 0, spread, 1), (len(starts), 1))[:, None]

        def rows(t: Array) -> tuple[Array, Array]:
            z = (origin + t[..., None] * way).reshape(-1, len(whole))
            z = np.where(whole, np.round(z), z)
            return z[:, :-1], z[:, -1].astype(y.dtype)

        def log_p(t: Array) -> Array:
            return model.log_joint(truth.thetas, *rows(t)).reshape(t.shape)

        lattice = ~way[..., ~whole].any(-1)
        far = np.where(lattice, _DIGITS, _REACH)
        last = _bisect(lambda s: np.isfinite(log_p(np.exp(s))), 0 * far - _DIGITS, far, 58)
        top, brink = log_p(0 * far), log_p(np.exp(last))
        # A density that ends near the least float, give or take a factor, has only underflowed.
        underflow = np.abs(brink - np.log(np.finfo(float).smallest_subnormal)) < _DIGITS
        edge = (last < far - 1e-6) & ~underflow

        def place(s: Array) -> Array:
            return np.asarray(
                np.where(edge, -np.exp(last) * np.expm1(-s), np.exp(s) - np.exp(-_DIGITS))
            )

        def depth(s: Array) -> Array:
            return np.asarray(top - log_p(place(s)) + np.where(edge, s, -np.maximum(s, 0)))

        low, high = np.where(edge, 0, -_DIGITS), np.where(edge, _DIGITS, last)
        # The last tenth is left out, where the log of a tiny float is coarse.
        target = np.minimum(0.9 * depth(high), _DEEPEST) * _WINDOWS
        s = _bisect(lambda s: depth(s) < target, low + 0 * target, high + 0 * target, 30)
        kept = ~(lattice & edge)[:, 0]  # a finite sum needs no test
        self.depth = depth(s)[kept]
        self.x, self.y = (a[kept.repeat(len(_WINDOWS))] for a in rows(place(s)))

    def judge(self, statistic: Array, typical: Array) -> bool | None:
        """The verdict on statistics (count, points), given their values on typical draws."""
        values = np.maximum(statistic, 0).reshape(len(statistic), -1, 3, 4)
        depth = np.maximum(self.depth, 1e-3).reshape(-1, 3, 4)
        first, second, third = np.moveaxis((values / depth).max(-1), -1, 0)
        furthest, deep = values[..., 2, :].max(-1), depth[:, 2, -1] > 1.5 * np.log(TYPICAL)
        # If T is depth to the power 1 + γ, each window's ratio is 4^γ times the one before.
        growing = (third > 4**0.4 * second) & (second > 4**0.4 * first) & (first > 0)
        if (growing & deep & (furthest > np.abs(typical).max(1)[:, None])).any():
            return False
        # The ratio is level, or rises by ever less, as depth^(−1/4) falls or faster. A ratio that
        # rises as log(depth) does neither. A T under 1e-6 is the noise of a difference.
        bounded = (third <= 1.02 * second) | (third - second < 4**-0.25 * (second - first))
        return True if ((bounded | (furthest <= 1e-6)) & np.isfinite(third) & deep).all() else None
