"""`plan`: the best purchase of labeled and unlabeled examples."""

from typing import Any

import numpy as np

from ..fisher.faults import examine
from ..losses.base import Loss
from ..losses.standard import as_loss
from ..models.base import Model
from ..numerics.arrays import quiet
from ..numerics.checks import number, size
from .calibration import Calibration
from .frontier import MAX_COUNT, Market
from .outlook import Outlook
from .purchase import Plan


@quiet
def plan(
    model: Model,
    theta: Any,
    *,
    label_cost: float,
    unlabeled_cost: float,
    budget: float | None = None,
    target: float | None = None,
    n: int = 0,
    m: int = 0,
    max_unlabeled: int | None = None,
    loss: str | Loss = "log",
) -> Plan:
    """Return the best purchase for a `budget`, or the cheapest that meets a `target` risk."""
    prices = (
        number("label_cost", label_cost, 0),
        number("unlabeled_cost", unlabeled_cost, 0, closed=True),
    )
    if (budget is None) == (target is None):
        raise ValueError("give one of budget and target")
    n, m = size("n", n), size("m", m)
    cap = (
        (MAX_COUNT if prices[1] else 1e9)
        if max_unlabeled is None
        else size("max_unlabeled", max_unlabeled)
    )
    outlook = Outlook.of(examine(model, theta), as_loss(loss, model))
    market = Market(lambda a, b: outlook.risk(a + n, b + m), prices, (MAX_COUNT, float(cap)))
    a, b = (
        market.cheapest(number("target", target, 0))
        if budget is None
        else market.best(number("budget", budget, 0, closed=True))
    )
    risk, cost = float(market.risk(a, b)), market.cost(a, b)
    alone = float(market.swapped().needed(0.0, target or risk))
    price = (
        prices[0] / float(outlook.theory.exchange_rate(max(n + alone, 1), m))
        if outlook.theory.weights.any()
        else 0.0
    )
    return Plan(
        int(a),
        int(b),
        n + int(a),
        m + int(b),
        cost,
        risk,
        alone * prices[0] - cost,
        price,
        True,
        (),
        budget,
        market,
        Calibration(outlook),
    )
