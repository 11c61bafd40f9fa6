"""The search over whole purchases of any kinds, for any risk: it may even rise with more data.

A purchase is a row of counts, as floats, which stay whole past the range of int64. A grid finds
the best region. Money then moves between each two kinds, or to and from the purse, in steps of
every size. Last, all purchases nearby are tried, since small change decides among those.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..numerics.arrays import Array
from ..numerics.quadrature import grid
from ..numerics.roots import find_roots

MAX_COUNT = 1e30
_POINTS = 512  # in a grid, which for two kinds holds every purchase of up to so many labels
_CUTS = 64  # tried at once, since a call of the risk costs more than its arithmetic
_TIE = 1e-12  # risks or costs that differ by less than this share are the same


@dataclass(frozen=True)
class Market:
    """The `risk` after each row of purchases, with each kind's price and the most to be had."""

    risk: Callable[[Array], Array]
    prices: Array
    caps: Array

    def cost(self, counts: Array) -> Any:
        return sum(counts[..., k] * price for k, price in enumerate(self.prices))

    def only(self, kinds: Array) -> Market:
        """The same market, with nothing on offer outside a mask of `kinds`."""
        return replace(self, caps=self.caps * kinds)

    def fill(self, counts: Array, kind: int, budget: float) -> Array:
        """Each row with the most of one `kind` that `budget` has room for, as `cost` rounds it."""
        counts, price = counts.copy(), self.prices[kind]
        counts[:, kind] = 0.0
        room = np.floor((budget - self.cost(counts)) / price) + 1 if price else np.inf
        counts[:, kind] = np.clip(room, 0, self.caps[kind])
        share = 0.25  # two single steps undo the rounding of the room; longer ones follow
        while (over := (self.cost(counts) > budget) & (counts[:, kind] > 0)).any():
            step = np.maximum(1, np.spacing(counts[:, kind])) * max(share, 1)
            counts[:, kind], share = np.maximum(counts[:, kind] - step * over, 0), 4 * share
        return counts

    def best(self, budget: float, start: Array | None = None) -> Array:
        """The least risk within `budget`, with nothing bought that does not lower it."""
        nothing, kinds = np.zeros((1, len(self.caps))), range(len(self.caps))
        most = np.array([self.fill(nothing, k, budget)[0, k] for k in kinds])
        offered = np.flatnonzero(most).tolist()
        cheapest = min(offered, key=lambda k: self.prices[k] or np.inf, default=0)
        side = max(2, round(_POINTS ** (1 / max(1, len(offered) - 1))))

        def spent(counts: Array, kind: int) -> Array:
            """The rows, once one `kind` has taken the money left, and the cheapest the change."""
            filled = self.fill(np.clip(counts, 0, most), kind, budget)
            return np.vstack([filled, self.fill(filled, cheapest, budget)])

        def lattice(axes: list[Array]) -> Iterable[Array]:
            for kind in offered:
                own = [np.unique(axes[k].clip(0, most[k] * (k != kind))) for k in kinds]
                yield spent(grid(own), kind)

        steps = np.vstack([np.outer(_ladder(most[k]), np.eye(len(most))[k]) for k in kinds])
        trail: list[Array] = []

        def transfers(here: Array) -> Iterable[Array]:
            # Going on as the last moves went shortens the zigzag along a valley.
            onward = [np.outer(_ladder(64), here - before) for before in trail[-len(most) :]]
            yield (moved := np.clip(here + np.vstack([steps, -steps, *onward]), 0, most))
            yield from (spent(moved, kind) for kind in offered)

        def nearby(here: Array) -> Iterable[Array]:
            first = np.maximum(np.minimum(here - side // 2, most + 1 - side), 0)
            return lattice([count + np.arange(side) for count in first])

        def least(parts: Iterable[Array]) -> tuple[float, Array]:
            rows = np.vstack([nothing, *parts])
            rows = rows[self.cost(rows) <= budget]
            rows = rows[np.lexsort([*rows.T, self.cost(rows)])]
            rows = rows[np.r_[True, np.diff(rows, axis=0).any(1)]]
            risks = np.fmin(self.risk(rows), np.inf)
            return float(risks.min()), rows[risks.argmin()]

        starts = [*lattice([_spread(count, side) for count in most])]
        counts = np.where(np.arange(len(most)) == cheapest, 1, most + 1)
        if counts.prod() <= _POINTS * max(1, len(offered) - 1) ** 4:  # few enough to try them all
            starts.append(spent(grid([np.arange(count) for count in counts]), cheapest))
        risk, here = least([*starts, *([] if start is None else transfers(start))])
        while True:
            for moves in transfers, nearby:
                if (found := least(moves(here)))[0] < risk - _TIE * abs(found[0]):
                    trail.append(here)
                    risk, here = found
                    break
            else:
                return self._trimmed(here, risk)

    def _trimmed(self, counts: Array, risk: float) -> Array:
        """`counts` without the examples that are not needed to reach `risk`, the dearest first."""
        for kind in np.argsort(-self.prices, kind="stable"):
            unit = np.eye(len(counts))[kind] * (counts[kind] > 0)
            none, fewer = self.risk(np.array([counts * (1 - unit), counts - unit]))
            if none <= risk + _TIE * abs(risk):
                counts = counts * (1 - unit)
            elif fewer <= risk:
                counts = self.needed(counts * (1 - unit), counts, risk)
        return counts

    def needed(self, start: Array, end: Array, target: float) -> Array:
        """The first whole purchase on the way from `start` that meets `target`; else `end`."""
        low, high, found = -1.0, float((end - start).max()), end
        direction = (end - start) / max(high, 1.0)
        while high - low > max(1, 2 * np.spacing(high)):
            cuts = low + 1 + _spread(high - low - 2, _CUTS)
            rows = np.minimum(start + np.ceil(cuts[:, None] * direction), end)
            first = int(np.r_[self.risk(rows) <= target, True].argmax())
            if first < len(cuts):
                high, found = cuts[first], rows[first]
            low = cuts[first - 1] if first else low
        return found

    def cheapest(self, target: float) -> Array:
        """The least cost that meets `target`, or the least risk if nothing does."""
        nothing, budget = 0 * self.caps, 1e3 * self.prices.max()
        if self.risk(nothing) <= target:
            return nothing
        while self.risk(better := self.best(budget)) > target:
            if budget >= self.cost(self.caps):
                return better
            budget *= 1e4
        while True:  # until no smaller budget will do
            counts = self.needed(better * (self.prices == 0), better, target)
            counts = self._trimmed(counts, target - _TIE * abs(target))
            if not (cost := self.cost(counts)):
                return counts
            if self.risk(better := self.best(cost * (1 - 1e3 * _TIE), counts)) > target:
                return counts

    def worth(self, counts: Array, kind: int) -> float:
        """The price of a `kind` above which `counts`, the best purchase without it, stays best."""
        price, risk = self._saved(counts, kind), float(self.risk(counts))
        money, own = self.cost(counts), np.arange(len(counts)) == kind
        caps = np.where(own & (self.caps == 0), MAX_COUNT, self.caps)
        # A kind may be worth more in another mix, as when it takes over the labels' whole task.
        while price and money:
            market = Market(self.risk, np.where(own, 1.002 * price, self.prices), caps)
            if not (other := market.best(money))[kind] or self.risk(other) >= risk:
                break
            other = market.needed(other * (market.prices == 0), other, risk)
            price = (money - self.cost(other * ~own)) / max(other[kind], 1)
        return float(price)

    def _saved(self, counts: Array, kind: int) -> float:
        """The most that an example of a `kind` saves, if all else shrinks alike at equal risk."""
        spare = counts * (counts < self.caps) * (self.prices > 0)
        if not spare.any():
            spare = np.eye(len(counts))[0] * max(counts[0], 1)
            counts = np.maximum(counts, spare)
        risk, unit = self.risk(counts), np.eye(len(counts))[kind]

        def rise(share: Array, amount: Array) -> Array:
            rows = counts - share[..., None] * spare + amount[..., None] * unit
            return np.asarray(self.risk(rows) - risk)

        # In smaller amounts a kind's effect could be lost in the curve's own numerical error.
        amounts = np.ceil(spare.sum() * np.geomspace(1e-3, 1e3, 13))
        kept, spared = rise(np.array([[0.0], [1.0]]), amounts)
        shares = 1.0 * (kept < -_TIE * abs(risk))
        some = np.flatnonzero(shares * (spared > 0))
        low, high = np.zeros(len(some)), np.ones(len(some))
        shares[some] = find_roots(
            lambda i, t: rise(t, amounts[some[i]]), low, high, kept[some], spared[some]
        )
        return float((shares / amounts).max() * self.cost(spare))


def _ladder(most: float) -> Array:
    """1, 2, 4 and so on, to past `most`."""
    return np.asarray(2.0 ** np.arange(np.ceil(np.log2(most + 1)) + 1))


def _spread(most: float, count: int) -> Array:
    """About `count` whole numbers from 0 to `most`: half evenly spaced, and half on a log scale."""
    if most < count:
        return np.arange(most + 1)
    shares = np.linspace(0, 1, count // 2 + 1)
    return np.unique(np.round(np.r_[most * shares, (most + 1) ** shares[:-1] - 1]))
