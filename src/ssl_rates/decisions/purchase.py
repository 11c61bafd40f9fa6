"""`choose`, which plans on any risk curve, and `Plan`: what to buy and what it should bring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..display.plan import plot_labels, plot_plan, plot_shares
from ..display.tables import Prose, kind_names
from ..kinds.kind import Kind
from ..numerics.arrays import Array, plain, quiet
from ..numerics.checks import all_sizes
from ..simulation.result import RiskEstimate
from .frontier import MAX_COUNT, Market
from .request import FREE, Request


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Prose):
    """The result of `plan`.

    Attributes
    ----------
    n, m : int
        The labeled and unlabeled examples to buy.
    extra : dict
        The examples of each other kind to buy.
    total_n, total_m, total_extra
        The same, with those already owned.
    cost : float
    risk : float
        The forecast at the totals: an excess risk, or a held-out loss if there is no model.
    reliable : bool
        Whether the forecast can be trusted. `notes` says why not.
    notes : tuple of str
    """

    n: int
    m: int
    extra: dict[Kind, int]
    total_n: int
    total_m: int
    total_extra: dict[Kind, int]
    cost: float
    risk: float
    reliable: bool
    notes: tuple[str, ...]
    _request: Request
    _curve: Callable[..., Any]
    _loss: str
    _measure: str
    _simulate: Callable[..., RiskEstimate] | None = None

    @property
    def _bought(self) -> Array:
        return np.array([self.n, self.m, *self.extra.values()], dtype=float)

    @cached_property
    @quiet
    def saving(self) -> float:
        """How much more it would cost to reach `risk`, or the target, with labels alone."""
        market, labels = self._request.market(self._curve), np.eye(len(self._bought))[0]
        level = self.risk if self._request.target is None else self._request.target
        alone = market.needed(0 * labels, MAX_COUNT * labels, level)
        return float(market.cost(alone) - self.cost) if market.risk(alone) <= level else np.inf

    @cached_property
    def break_even_price(self) -> float:
        """The price of an unlabeled example above which none is worth more than small change."""
        return self._break_even(1)

    @cached_property
    def break_even_prices(self) -> dict[Kind, float]:
        """The same for each other kind, with the other prices as they are."""
        return {kind: self._break_even(k) for k, kind in enumerate(self.extra, 2)}

    @quiet
    def _break_even(self, kind: int) -> float:
        request, market, rest = self._request, self._request.market(self._curve), self._bought
        if rest[kind]:
            rest = request.best(market.only(np.arange(len(rest)) != kind))
        return max(0.0, market.worth(rest, kind) - float(request.fees[kind]))

    @quiet
    def forecast(self, n: Any, m: Any = 0, *, extra: Mapping[Kind, Any] | None = None) -> Any:
        """Return the risk that the plan expects at these total sizes, which broadcast."""
        n, m, *others = all_sizes(n, m, extra)
        sizes = dict.fromkeys(self.extra, 0 * n) | dict(zip(extra or (), others, strict=True))
        if stray := [kind for kind in sizes if kind not in self.extra]:
            raise ValueError(f"this plan knows nothing of {stray[0]!r}; name it in extra_cost")
        return plain(np.asarray(self._curve(n, m, *sizes.values())))

    def simulate(self, **options: Any) -> RiskEstimate:
        """Return `excess_risk` at the planned totals; it takes that function's options."""
        if self._simulate is None:
            raise ValueError(
                "this plan comes from a pilot's held-out losses, so there is no model to simulate "
                "from; give assess a model= for that"
            )
        extra = {"extra": self.total_extra} if self.extra else {}
        return self._simulate(self.total_n, self.total_m, **extra | options)

    @quiet
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the forecast over the purchases that could be made, and mark the plan.

        Labels alone get a curve, and two kinds get contours and the budget line. With more, each
        kind gets a curve: the risk as it takes a larger share of the money from the others.
        """
        request, market = self._request, self._request.market(self._curve)
        money = self.cost if request.budget is None else request.budget
        spent = f"{'cost' if request.budget is None else 'budget'} {money:,.6g}"
        title = f"Forecast {self._measure}, {self._loss} loss"
        if self.extra:
            curves = self._shares(market, money or request.prices[0])
            return plot_shares(curves, self.risk, f"Share of the {spent}", title, ax)
        (label_cost, price), cap = request.prices, request.caps[1]
        labels = money / label_cost
        if not cap:
            n = np.linspace(0, max(2 * labels, request.owned[0], 4), 200)
            return plot_labels(n, market.risk(np.c_[n, 0 * n]), (self.n, self.risk), title, ax)
        rows = min(money / price, 2 * cap or np.inf) if price else 1.5 * self.m or 10 * labels
        shares = np.linspace(0, 1, 60) ** 2
        n, m = (np.unique(np.round(shares * max(1.15 * end, 4))) for end in (labels, rows))
        line = [[0, labels], [money / price, 0]] if price else [[labels, labels], [0, m[-1]]]
        return plot_plan(
            n,
            m,
            market.risk(np.stack(np.meshgrid(n, m), -1)),
            np.array(line),
            (float(self.n), float(self.m)),
            level=self.risk,
            cap=cap,
            line_label=spent,
            title=title,
            ax=ax,
        )

    def _shares(self, market: Market, money: float) -> list[tuple[str, float, Array, Array]]:
        """For each kind with a price: its name, its share, and the risk at other shares."""
        bought, curves = self._bought, []
        priced = (market.prices > 0) & (market.caps > 0)
        for k in np.flatnonzero(priced):
            others = priced & (np.arange(len(bought)) != k)
            rest = bought * others
            if not rest.any():
                rest = market.only(others | ~priced).best(money) * others
            own = bought[k] * market.prices[k] / money
            most = min(1.0, market.caps[k] * market.prices[k] / money)
            shares = np.unique(np.r_[own, most * np.sin(np.linspace(0, np.pi / 2, 80)) ** 2])
            rows = bought * ~priced + np.outer(1 - shares, rest) * money / (market.cost(rest) or 1)
            rows[:, k] = shares * money / market.prices[k]
            name = ["labeled", "unlabeled", *map(repr, self.extra)][k]
            risks = market.risk(np.minimum(rows, market.caps))
            curves.append((f"{bought[k]:,.15g} {name}", own, shares, risks))
        return curves

    def to_dict(self) -> dict[str, list[Any]]:
        names = ("n", "m", "cost", "risk", "saving", "break_even_price", "reliable")
        others = dict(zip(kind_names(self.extra), self.extra.values(), strict=True))
        row = {name: getattr(self, name) for name in names} | others
        return {name: [value] for name, value in row.items()}

    def _title(self) -> str:
        sizes = f"{self.n:,} labeled and {self.m:,} unlabeled"
        if self.extra:
            sizes = f"{sizes.replace(' and', ',')} and {sum(self.extra.values()):,} other"
        return f"Buy {sizes} examples ({self._loss} loss)"

    def _notes(self) -> list[str]:
        kinds = [
            f"{kind!r} has a break-even price of {self.break_even_prices[kind]:.3g}"
            + f", and there are {total:,} in all" * (total > self.extra[kind])
            + "."
            for kind, total in self.total_extra.items()
        ]
        totals = f"In all, that makes {self.total_n:,} labeled and {self.total_m:,} unlabeled."
        return [*kinds, *[totals] * bool(self._request.owned[:2].any()), *self.notes]


@quiet
def choose(
    risk: Callable[..., Any],
    request: Request,
    *,
    loss: str,
    measure: str = "excess risk",
    bought: Array | None = None,
) -> Plan:
    """Return the best purchase, unless it has been found already as `bought`.

    `risk` takes the total size of each kind, as arrays of one shape that need not be whole. It
    may have any sign, and may rise with more data. `loss` and `measure` say what it is. The plan
    is marked reliable; a caller who knows better replaces that and adds to its notes.
    """
    market, target, kinds = request.market(risk), request.target, request.kinds
    bought = request.best(market) if bought is None else bought
    reached, loss = float(market.risk(bought)), loss.replace("zero_one", "0-1")
    if target is not None and reached > target:
        raise ValueError(
            f"{request.target_name}={target:g} is out of reach: no purchase of up to "
            f"{request.caps[0]:g} examples of each kind gets below {reached:.3g} under "
            f"{loss} loss; raise the target"
        )
    notes = []
    if not bought.any():
        met = "The target is met with no purchase."
        notes.append("Nothing in this budget lowers the risk." if target is None else met)
    elif request.budget is not None and request.budget < request.prices[0]:
        notes.append("The budget is below the price of one label.")
    for k in np.flatnonzero((bought == FREE) & (request.prices == 0)).tolist():
        name, cap = (
            (repr(kinds[k - 2]), "max_extra") if k > 1 else ("Unlabeled data", "max_unlabeled")
        )
        notes.append(f"{name} is free; set {cap} to what can be had.")
    n, m, *extra = counts = [int(count) for count in bought]
    totals = [count + int(owned) for count, owned in zip(counts, request.owned, strict=True)]
    return Plan(
        n=n,
        m=m,
        extra=dict(zip(kinds, extra, strict=True)),
        total_n=totals[0],
        total_m=totals[1],
        total_extra=dict(zip(kinds, totals[2:], strict=True)),
        cost=float(market.cost(bought)),
        risk=reached,
        reliable=True,
        notes=tuple(notes),
        _request=request,
        _curve=risk,
        _loss=loss,
        _measure=measure,
    )
