"""First-order theory at a fitted θ, with intervals for the pilot's own sampling error."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..data.truth import Rule, Truth
from ..display.tables import Table, columns
from ..fisher.boundary import Sweep
from ..fisher.hessian import discriminant_hessian, rule_hessian
from ..fisher.information import FisherInformation, matrices
from ..learners.evidence import Fit
from ..losses.base import Loss
from ..losses.standard import LogLoss
from ..models.family import Family
from ..models.rows import Rows
from ..models.space import Theta
from ..numerics.arrays import Array, blocks, plain, quiet
from ..numerics.checks import number
from ..numerics.parallel import Map
from ..simulation.result import ConfidenceInterval
from ..theory.first_order import FirstOrder

_MAX_RATIO = 30  # of m to n in a refit. Fewer rows than the pilot's only widen the intervals.


@dataclass(frozen=True, repr=False, eq=False)
class ModelEstimate(Table):
    """A quantity at sizes `n` and `m`, estimated from a pilot.

    Its error is about normal on the scale (value − floor)^power, where it has `bias` and `spread`.
    """

    name: str
    n: Any
    m: Any
    estimate: Any
    _floor: float
    _power: float
    _bias: Array
    _spread: Array
    _freedom: int

    @quiet
    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """Return `.low` and `.high`, which hold if the model is true."""
        level = number("confidence_level", confidence_level, 0, 1)
        center = np.maximum(self.estimate - self._floor, 1e-3 * self._floor) ** self._power
        reach = stdtrit(self._freedom, (1 + level) / 2) * self._spread
        # A fit that overstates how far apart the classes are also understates its own bias, so
        # a multiple of the bias widens the interval. It fades faster than the spread does.
        shift = -3 * self._bias
        ends = center - reach + np.minimum(shift, 0), center + reach + np.maximum(shift, 0)
        values = self._floor + np.maximum(ends, 0.0) ** (1 / self._power)
        low, high = np.minimum(values.min(0), self.estimate), values.max(0)
        return ConfidenceInterval(plain(np.asarray(low)), plain(np.asarray(high)))

    def to_dict(self) -> dict[str, list[Any]]:
        low, high = self.confidence_interval()
        return columns(n=self.n, m=self.m, estimate=self.estimate, low=low, high=high)

    def _title(self) -> str:
        return f"{self.name}, with a 95% interval, if the model is true"


@dataclass(frozen=True)
class Forecast:
    """The `theory` at the fit, and its `rough` form there and at `refits` of other pilots.

    Those pilots are `scale` times the size of the user's.
    """

    theory: FirstOrder
    rough: FirstOrder
    refits: list[FirstOrder]
    scale: float

    @classmethod
    def of(
        cls,
        truth: Truth,
        labeled: Rows,
        m: float,
        weight: float,
        loss: Loss,
        fit: Fit,
        rng: np.random.Generator,
        run: Map,
    ) -> "Forecast":
        """For the θ of `truth`, fitted to the `labeled` rows and to `m` others at the `weight`."""
        model, theory, n = truth.model, FirstOrder.of(truth, loss), labeled.sizes[0]
        # The errors of a large pilot are those of a smaller one, scaled, if that one is ample.
        counts = np.bincount(labeled.y, labeled.counts[0]) if model.classes else labeled.sizes
        size = round(min(n, max(300, 2 * model.space.size, 30 * n / counts[counts > 0].min())))
        pool = int(np.ceil(size * min(m / n, _MAX_RATIO)))
        weight = min(1.0, weight * max(1.0, m / n / _MAX_RATIO))
        every, thetas = np.zeros(replicates(model), int), []
        for sets in blocks(len(every), (size + pool) * model.n_features, size=2**20):
            near = truth.thetas.take(every[sets])
            rows = model.generate_each(near, size + pool, rng)
            others = rows.part(slice(size, None)).scaled(weight)
            fits = fit(
                rows.part(slice(size)), replace(others, y=np.zeros_like(others.y, int)), near
            )
            thetas += [fits.thetas.one(s) for s in range(near.count) if s not in fits.faults]
        rough, *refits = run(partial(_rough, model, loss), [truth.theta, *thetas])
        return cls(theory, rough or theory, [refit for refit in refits if refit], size / n)

    @quiet
    def spread(self, n: float) -> float:
        """The standard error of the log of the risk with n labels alone."""
        logs = np.log([refit.risk(n, 0) for refit in self.refits])
        return float(np.nan_to_num(logs.std() * self.scale**0.5)) if len(logs) else 0.0

    @quiet
    def _estimate(
        self,
        name: str,
        n: Any,
        m: Any,
        value: Callable[[FirstOrder], Array],
        floor: float,
        power: float,
    ) -> ModelEstimate:
        values = np.array([value(theory) for theory in (self.theory, self.rough, *self.refits)])
        scaled = np.maximum(values - floor, 1e-3 * floor) ** power
        errors = scaled[2:] - scaled[1]
        if len(errors) < 5:  # too few pilots like this one can be fitted
            bias, spread = np.zeros_like(scaled[0]), np.full_like(scaled[0], np.inf)
        else:
            bias, spread = errors.mean(0) * self.scale, errors.std(0, ddof=1) * self.scale**0.5
        spread = np.hypot(spread, power * scaled[0] * self.theory.error)
        freedom = max(1, len(errors) - 1)
        return ModelEstimate(
            name, n, m, plain(np.asarray(values[0])), floor, power, bias, spread, freedom
        )

    def exchange_rate(self, n: Any, m: Any) -> ModelEstimate:
        # Where classes overlap, the rate goes as their distance to the power −6.
        name = "Unlabeled examples per label"
        return self._estimate(name, n, m, lambda t: t.exchange_rate(n, m), 1.0, -1 / 6)

    def risk(self, n: Any, m: Any) -> ModelEstimate:
        return self._estimate("Excess risk", n, m, lambda t: t.risk(n, m), 0.0, 0.5)

    def gain(self, n: Any, m: Any) -> ModelEstimate:
        """The risk that m unlabeled rows take off that of n labels."""
        return self._estimate("Gain", n, m, lambda t: t.risk(n, 0) - t.risk(n, m), 0.0, 0.5)


def replicates(model: Family) -> int:
    """How many pilots are refitted. A large model gets fewer, and so a wider Student interval."""
    return min(40, max(8, 2400 // model.space.size))


@quiet
def _rough(model: Family, loss: Loss, theta: Theta) -> FirstOrder | None:
    """The theory on the coarsest rule, which is enough to see how it changes with θ; or None."""
    with suppress(ValueError):
        theory = _coarsest(Truth(model, theta), loss)
        return theory if theory.weights.any() else None
    return None


def _coarsest(truth: Truth, loss: Loss) -> FirstOrder:
    model, theta = truth.model, truth.theta

    def affordable(rule: Rule) -> Rule:
        if truth.cost(rule) < 0.03:
            return rule
        return truth.drawn(max(1500, 4 * model.space.size), np.random.default_rng(0))

    few, error = len(model.labels) <= 3, 1e-6  # or a closed form may hide a large integral
    odds, joint = model.discriminant(theta), model.joint_information(truth.thetas)
    if odds and joint is not None and not few:
        both, error = (joint[0], joint[0] - odds.missing_information(0)[0]), 0.1
    else:
        known = model.information(theta) if few else None
        both = known or tuple(matrices(truth, affordable(truth.rule(0))))
    information = FisherInformation(*both, error=error)
    if isinstance(loss, LogLoss) or (model.discrete.all() and not loss.smooth):
        return FirstOrder.of(truth, loss, information)
    if odds:
        hessian = discriminant_hessian(odds, loss, 0)[0]
    elif loss.smooth:
        hessian = rule_hessian(truth, loss, affordable(truth.rule(0, for_hessians=True)))
    else:
        hessian = np.sum([part.hessian() for part in Sweep(truth).lines(0)], 0)
    return FirstOrder.of_hessian(information, hessian)
