"""First-order theory at a fitted θ, with intervals for the pilot's own sampling error."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ..data.truth import Rule, Truth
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
from ..numerics.parallel import Map
from ..theory.first_order import FirstOrder
from .curve import Estimate

_MAX_RATIO = 30  # of m to n in a refit. Fewer rows than the pilot's only widen the intervals.


class ModelEstimate(Estimate):
    """An `Estimate` from a model's theory, whose interval holds if the model is true."""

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
    ) -> Forecast:
        """For the θ of `truth`, fitted to the `labeled` rows and to `m` others at the `weight`."""
        model, n = truth.model, labeled.sizes[0]
        # The error of the integrals joins that of the pilot, which is far larger.
        theory = FirstOrder.of(Truth(model, truth.theta, patience=0.1), loss)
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
        """For a `value` whose error is about normal on the scale (value − floor)^power."""
        values = np.array([value(theory) for theory in (self.theory, self.rough, *self.refits)])
        scaled = np.maximum(values - floor, 1e-3 * floor) ** power
        errors = scaled[2:] - scaled[1]
        if len(errors) < 5:  # too few pilots like this one can be fitted
            bias, spread = np.zeros_like(scaled[0]), np.full_like(scaled[0], np.inf)
        else:
            bias, spread = errors.mean(0) * self.scale, errors.std(0, ddof=1) * self.scale**0.5
        spread = np.hypot(spread, power * scaled[0] * self.theory.error)
        # A fit that overstates how far apart the classes are also understates its own bias, so
        # a multiple of the bias widens the interval. It fades faster than the spread does.
        centers = scaled[0] + np.array([np.minimum(-3 * bias, 0), np.maximum(-3 * bias, 0)])
        ends = partial(_student_ends, centers, spread, max(1, len(errors) - 1), floor, power)
        return ModelEstimate(name, n, m, plain(np.asarray(values[0])), ends)

    def exchange_rate(self, n: Any, m: Any) -> ModelEstimate:
        # Where classes overlap, the rate goes as their distance to the power −6.
        name = "Unlabeled examples per label"
        return self._estimate(name, n, m, lambda t: t.exchange_rate(n, m), 1.0, -1 / 6)

    def risk(self, n: Any, m: Any) -> ModelEstimate:
        return self._estimate("Excess risk", n, m, lambda t: t.risk(n, m), 0.0, 0.5)

    def gain(self, n: Any, m: Any) -> ModelEstimate:
        """The risk that m unlabeled rows take off that of n labels."""
        return self._estimate("Gain", n, m, lambda t: t.risk(n, 0) - t.risk(n, m), 0.0, 0.5)


def _student_ends(
    centers: Array, spread: Array, freedom: int, floor: float, power: float, tail: float
) -> Array:
    reach = stdtrit(freedom, 1 - tail) * spread
    return np.asarray(
        np.sort(floor + np.maximum(centers + np.array([-reach, reach]), 0) ** (1 / power), 0)
    )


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
