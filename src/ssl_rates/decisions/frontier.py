"""The search over whole purchases, for any risk that never rises with more data.

Counts are floats, which stay whole past the range of int64. Only the frontier matters: for each
count of the dearer kind, the most of the other that the budget buys, or the least that meets the
target. Branch and bound along it needs no convexity.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..numerics.arrays import Array

Risk: TypeAlias = Callable[[Any, Any], Array]

MAX_COUNT = 1e30
_FAN = 16
_BEAM = 512  # stretches kept in a round; that is all of them, up to about a million of each kind


@dataclass(frozen=True)
class Market:
    """Two kinds of example: the `risk` after buying some of each, their prices and their caps."""

    risk: Risk
    prices: tuple[float, float]
    caps: tuple[float, float]

    def cost(self, a: Any, b: Any) -> Any:
        return a * self.prices[0] + b * self.prices[1]

    def swapped(self) -> "Market":
        return Market(lambda b, a: self.risk(a, b), self.prices[::-1], self.caps[::-1])

    def affordable(self, a: Any, budget: float) -> Array:
        """The most of the second kind that `budget` leaves room for, as `cost` rounds it."""
        left = np.asarray(budget - a * self.prices[0])
        if not self.prices[1]:
            return np.full(left.shape, self.caps[1])
        b = np.clip(np.floor(left / self.prices[1]) + 1, 0, self.caps[1])
        step = np.maximum(1, np.spacing(b))
        while (over := (self.cost(a, b) > budget) & (b > 0)).any():
            b, step = np.maximum(b - step * over, 0), np.where(step > 1, 2 * step, step)
        return np.asarray(b)

    def needed(self, a: Any, target: float, low: Any = 0.0, high: Any = None) -> Array:
        """The least of the second kind in [low, high] that meets `target`; else `high`."""
        a, low, high = np.broadcast_arrays(a, low, self.caps[1] if high is None else high)
        shape = a.shape
        a, low, high = a.ravel(), low.ravel() - 1.0, high.astype(float).ravel()
        # A few counts are cut many ways at once, since a call costs more than its arithmetic.
        shares = np.linspace(0, 1, max(1, 128 // len(a)) + 2)[1:-1]
        while len(live := np.flatnonzero(high - low > np.maximum(1, 2 * np.spacing(high)))):
            start, end = low[live, None], high[live, None]
            cuts = np.clip(_between(start, end, shares), start + 1, end - 1)
            met = self.risk(a[live, None], cuts) <= target
            high[live] = np.where(met, cuts, end).min(1)
            low[live] = np.where(~met & (cuts < high[live, None]), cuts, start).max(1)
        return np.reshape(np.abs(high), shape)  # rounding can leave −0

    def best(self, budget: float) -> tuple[float, float]:
        """The least risk within `budget`, with nothing bought that does not lower it."""
        if self.prices[0] < self.prices[1]:
            return self.swapped().best(budget)[::-1]

        def visit(a: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
            b = self.affordable(a, budget)
            return b, self.risk(a, b), self.risk(a[:, 1:], b[:, :-1])

        a, b = _search(visit, 0.0, float(self.swapped().affordable(0.0, budget)), self.caps[1])
        risk = float(self.risk(a, b))
        if b and self.risk(a, b - 1) <= risk:
            b = float(self.needed(a, risk, high=b))
        if a and self.risk(a - 1, b) <= risk:
            a = float(self.swapped().needed(b, risk, high=a))
        return a, b

    def cheapest(self, target: float) -> tuple[float, float]:
        """The least cost that meets `target`, which the caps must allow."""
        if self.prices[0] < self.prices[1]:
            return self.swapped().cheapest(target)[::-1]

        def visit(a: Array, low: Array, high: Array) -> tuple[Array, Array, Array]:
            b = self.needed(a, target, low, high)
            return b, self.cost(a, b), self.cost(a[:, :-1], b[:, 1:])

        fewest, most = self.swapped().needed(np.array([self.caps[1], 0.0]), target)
        return _search(visit, fewest, most, self.caps[1])


def _between(low: Array, high: Array, shares: Array) -> Array:
    """Whole numbers at `shares` of the way from low to high, on a log scale if that is far."""
    geometric = (low + 2) * ((high + 2) / (low + 2)) ** shares - 2
    even = low + (high - low) * shares
    return np.asarray(np.round(np.where(high > 64 * (low + 2), geometric, even)))


def _search(
    visit: Callable[[Array, Array, Array], tuple[Array, Array, Array]],
    first: float,
    last: float,
    cap: float,
) -> tuple[float, float]:
    """Return the point of the frontier with the least score, between two counts.

    `visit` takes rows of rising counts, with limits on each row's partners. It returns the
    partners, the scores, and a lower bound on the score between each two neighbors.
    """
    start, end, low, high = np.array([first, last, 0.0, cap]).reshape(4, 1, 1)
    best = (np.inf, np.inf, 0.0)
    while len(start):
        fan = int(min(max(_FAN, 128 // len(start)), max(1, (end - start).max())))
        a = np.clip(_between(start, end, np.linspace(0, 1, fan + 1)), start, end)
        a[:, :1], a[:, -1:] = start, end
        b, score, bound = visit(a, low, high)
        i = score.argmin()
        best = min(best, (score.flat[i], a.flat[i], b.flat[i]))
        wide = np.diff(a) > np.maximum(1, 4 * np.spacing(a[:, 1:]))
        held = wide & (bound < best[0] * (1 - 1e-9))
        order = np.argsort(np.minimum(score[:, :-1], score[:, 1:])[held], kind="stable")
        keep = np.sort(order[: _BEAM if best[1] < 1e7 else _FAN])
        start, end, low, high = (
            side[held][keep, None] for side in (a[:, :-1], a[:, 1:], b[:, 1:], b[:, :-1])
        )
    return float(best[1]), float(best[2])
