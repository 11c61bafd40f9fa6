"""`Request`: what a user asks of a plan, and what is on offer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kinds.kind import Kind
from ..numerics.arrays import Array
from ..numerics.checks import number, size
from .frontier import MAX_COUNT, Market

FREE = 10**9  # what is taken of a kind that has neither a price nor a cap
_MAX_NEEDED = 1e15


@dataclass(frozen=True)
class Request:
    """Prices, caps and what is owned, for labeled and unlabeled examples and then the `kinds`.

    Each of the `prices` includes one of the `fees`, which is for a true label that comes with the
    example. One of `budget` and `target` is None. `target_name` is the option that gave the target.
    """

    kinds: tuple[Kind, ...]
    prices: Array
    fees: Array
    caps: Array
    owned: Array
    budget: float | None
    target: float | None
    target_name: str

    @classmethod
    def of(
        cls,
        *,
        label_cost: float,
        unlabeled_cost: float | None = None,
        budget: float | None = None,
        target: float | None = None,
        n: int = 0,
        m: int = 0,
        max_unlabeled: int | None = None,
        extra_cost: Mapping[Kind, float] | None = None,
        extra: Mapping[Kind, int] | None = None,
        max_extra: Mapping[Kind, int] | None = None,
        label_share: Callable[[Kind], float] = lambda kind: 0.0,
        target_name: str = "target",
    ) -> Request:
        """Read the options of `plan`. Under another `target_name`, a target may have any sign."""
        if (budget is None) == (target is None):
            raise ValueError(
                f"give exactly one of budget, the most to spend, and {target_name}, the risk to "
                f"reach; here budget={budget!r:.40} and {target_name}={target!r:.40}"
            )
        costs, owned = _by_kind("extra_cost", extra_cost), _by_kind("extra", extra)
        limits, kinds = _by_kind("max_extra", max_extra), tuple(costs | owned)
        if stray := [kind for kind in limits if kind not in costs]:
            raise ValueError(f"max_extra has a limit for {stray[0]!r}, but extra_cost has no price")
        if unlabeled_cost is None:
            if max_unlabeled:
                raise ValueError("max_unlabeled needs unlabeled_cost, which is 0 if they are free")
            unlabeled_cost, max_unlabeled = 0.0, 0
        most = MAX_COUNT if target is None else _MAX_NEEDED

        label_cost = number("label_cost", label_cost, 0)

        def offer(price: float, fee: float, name: str, limit: Any) -> tuple[float, float, float]:
            if limit is None or (np.ndim(limit) == 0 and limit == np.inf):
                return price + fee, fee, most if price + fee else FREE
            return price + fee, fee, min(most, size(name, limit))

        price = number("unlabeled_cost", unlabeled_cost, 0, closed=True)
        offers = [(label_cost, 0.0, most), offer(price, 0.0, "max_unlabeled", max_unlabeled)]
        sizes = [size("n", n), size("m", m)]
        for kind in kinds:
            price = number(f"extra_cost[{kind!r}]", costs.get(kind, 0), 0, closed=True)
            limit = limits.get(kind) if kind in costs else 0
            offers.append(
                offer(price, label_cost * label_share(kind), f"max_extra[{kind!r}]", limit)
            )
            sizes.append(size(f"extra[{kind!r}]", owned.get(kind, 0)))
        prices, fees, caps = np.array(offers, dtype=float).T
        floor = 0 if target_name == "target" else -np.inf
        return cls(
            kinds,
            prices,
            fees,
            caps,
            np.array(sizes, dtype=float),
            None if budget is None else number("budget", budget, 0, closed=True),
            None if target is None else number(target_name, target, floor),
            target_name,
        )

    def market(self, risk: Callable[..., Any]) -> Market:
        """The purchases on top of what is owned, for a `risk` of the total sizes."""
        return Market(
            lambda counts: np.asarray(risk(*np.moveaxis(counts + self.owned, -1, 0))),
            self.prices,
            self.caps,
        )

    def best(self, market: Market) -> Array:
        """The purchase that does best by the budget or the target, which it may yet miss."""
        if self.target is None:
            return market.best(self.budget or 0.0)
        return market.cheapest(self.target)


def _by_kind(name: str, given: Mapping[Kind, Any] | None) -> dict[Kind, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name} must map each kind to a number, not {given!r:.80}")
    return dict(given or {})
