"""`ModelAssessment`: the report on a parametric model, with its forecast, plan and plot."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple
from warnings import catch_warnings

import numpy as np
lazy from matplotlib.axes import Axes

from ..display.assessment import plot_assessment
from ..display.tables import Prose, columns
from ..learners.maximum_likelihood import MaximumLikelihood
from ..losses.base import Loss
from ..numerics.arrays import Array
from ..numerics.checks import AccuracyWarning, size
from ..theory.first_order import FirstOrder
from .curve import Estimate, Losses, PilotCurve, totals
from .forecast import Forecast, ModelEstimate
from .pilot_plan import measure, plan_on
from .planning import plan
from .purchase import Plan

# Of the log of the excess risk, for what first order leaves out: if the model passed, and if not.
_DOUBT = 0.2, 0.7

Verdict = Literal["helps", "hurts", "undecided"]


class Change(NamedTuple):
    """Held-out loss, and its change from labels alone with a standard error, at each weight.

    The loss of labels alone has the standard error `noise`, and is that of fits to `fitted` labels.
    """

    loss: Array
    change: Array
    error: Array
    noise: float
    fitted: float


@dataclass(frozen=True, repr=False, eq=False)
class ModelAssessment(Prose):
    """The result of `assess(model=)`. Its table holds the held-out loss at each unlabeled weight.

    Attributes
    ----------
    verdict : {"helps", "hurts", "undecided"}
        On using unlabeled rows at full weight, with the `reason` in a sentence.
    passed : bool
        Whether three tests, whose `p_values` are given by name, leave the model likelier right
        than wrong.
    n, m : int
        The pilot's labeled and unlabeled rows.
    learner : MaximumLikelihood
        Fitted, with the unlabeled weight that the evidence supports.
    """

    verdict: Verdict
    reason: str
    passed: bool
    p_values: dict[str, float]
    n: int
    m: int
    loss: Loss
    learner: MaximumLikelihood
    _tested: tuple[int, int]
    _weights: list[float]
    _held_out: Change
    _forecast: Forecast | None
    _remarks: list[str]

    @property
    def baseline(self) -> float:
        """The held-out loss with labels alone."""
        return float(self._held_out.loss[0])

    @property
    def _theory(self) -> Forecast:
        if self._forecast is None:
            raise ValueError(" ".join(self._remarks))
        return self._forecast

    @property
    def exchange_rate(self) -> ModelEstimate:
        """How many more unlabeled rows would do the work of one more label."""
        return self._theory.exchange_rate(self.n, self.m)

    def forecast(self, n: Any = None, m: Any = None) -> ModelEstimate:
        """Return the first-order excess risk at total sizes `n` and `m`, by default the pilot's.

        The sizes broadcast, and `m` may be infinite.
        """
        return self._theory.risk(*totals(self, n, m))

    def expected_loss(self, n: Any = None, m: Any = None) -> Estimate:
        """Return the loss on new rows: the held-out loss, moved as the `forecast` moves."""
        return self._curve.loss(*totals(self, n, m))

    def gain(self, n: Any = None, m: Any = None) -> Estimate:
        """Return how far that loss falls from the pilot's sizes to these totals."""
        return self._curve.gain(*totals(self, n, m))

    @cached_property
    def _curve(self) -> PilotCurve:
        held_out, weight = self._held_out, self.learner.unlabeled_weight_
        most, weight = (np.inf, 1.0) if self.passed else (self.m, weight)
        risk = partial(_counted, self._theory.theory, most, weight)
        level, size = np.random.default_rng(0).standard_normal((2, 1000))
        spread = np.hypot(self._theory.spread(held_out.fitted), _DOUBT[not self.passed])
        excess = float(risk(held_out.fitted, 0))

        def losses(baseline: Any, scale: Any) -> Losses:
            if self.learner.model.classes is not None:  # then no loss is below 0
                baseline = np.maximum(baseline, 0)
                scale = np.fmin(scale, baseline / excess) if excess else scale
            return partial(_shifted, risk, baseline - scale * excess, scale)

        draws = losses(self.baseline + held_out.noise * level, np.exp(spread * size))
        return PilotCurve(self.n, self.m, losses(self.baseline, 1.0), draws)

    def plan(self, *, target_loss: float | None = None, **options: Any) -> Plan:
        """Return `ssl_rates.plan` for the fitted model, with the pilot's rows as owned.

        It takes that function's options, or a `target_loss` for `expected_loss` to reach. Unless
        the model passed its tests, it buys no unlabeled rows, and counts those of the pilot only
        at the learner's weight.
        """
        if target_loss is not None:
            if stray := options.keys() & {"target", "extra", "extra_cost", "max_extra", "loss"}:
                raise ValueError(f"target_loss= cannot be given with {stray.pop()}=")
            options |= {} if self.passed else {"max_unlabeled": 0}
            best = plan_on(self._curve, self.loss.name, target_loss=target_loss, **options)
            return replace(best, reliable=best.reliable and self.passed)
        options = {"n": self.n, "m": self.m, "loss": self.loss, **options}
        model, theta = self.learner.model, self.learner.theta_
        if self.passed:
            return plan(model, theta, **options)
        options["m"] = int(size("m", options["m"]) * self.learner.unlabeled_weight_)
        with catch_warnings(action="ignore", category=AccuracyWarning):  # the note says more
            result = plan(model, theta, **{**options, "max_unlabeled": 0})
        note = (
            "The model failed a test on the pilot, so no unlabeled rows are bought on its word, "
            "those owned count at the learner's weight, and the risk is only a guide."
        )
        return replace(result, reliable=False, notes=(note, *result.notes))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the forecast against the unlabeled rows, beside the held-out losses."""
        n, m = self._tested
        rows, curve = np.r_[0, np.geomspace(n / 30, 10 * max(m, 3 * n), 120)], None
        if self._forecast is not None:
            gain = self._forecast.gain(n, rows)
            curve = -np.array([gain.estimate, *gain.confidence_interval()])
        return plot_assessment(
            rows,
            curve,
            m * np.array(self._weights),
            self._held_out.change,
            self._held_out.error,
            n=n,
            baseline=self.baseline,
            measure=measure(self.loss.name),
            title=f"{self._title()} ({n:,} labels)",
            caption=" ".join(self._grounds()),
            ax=ax,
        )

    def to_dict(self) -> dict[str, list[Any]]:
        loss, change, error = np.round(self._held_out[:3], 14) + 0.0
        return columns(
            unlabeled_weight=self._weights, held_out_loss=loss, change=change, standard_error=error
        )

    def _title(self) -> str:
        return f"Unlabeled data at full weight: {self.verdict}"

    def _grounds(self) -> list[str]:
        """The reason, and why it stands if the held-out loss moves the other way."""
        change = self.to_dict()["change"][-1]
        against = {"helps": change > 0, "hurts": change < 0}.get(self.verdict, False)
        remark = (
            f"The held-out loss {'falls' if change < 0 else 'rises'} all the same. It is that of "
            "fits to fewer labels, and a few rows can decide it; the verdict rests on the tests, "
            "and on the log loss with such rows capped."
        )
        return [self.reason, remark] if against else [self.reason]

    def _notes(self) -> list[str]:
        tests = ", ".join(f"{name} {p:.2g}" for name, p in self.p_values.items())
        notes = [
            *self._grounds(),
            f"p-values: {tests}.",
            f"Pilot: {self.n:,} labeled and {self.m:,} unlabeled rows, {measure(self.loss.name)}.",
        ]
        if self.m:
            weight = self.learner.unlabeled_weight_
            notes.append(f"The learner gives unlabeled rows a weight of {weight:.2g}.")
        if self._forecast is not None:
            proviso = "" if self.passed else ", if the model were true"
            rate = self.exchange_rate.ranged()
            notes.append(f"Exchange rate, in unlabeled rows per label: {rate}{proviso}.")
        if not self.passed:
            notes.append("The model failed a test, so plan() buys no unlabeled rows on its word.")
        return notes + self._remarks


def _counted(theory: FirstOrder, most: float, weight: float, n: Any, m: Any) -> Array:
    """The excess risk, with at `most` so many unlabeled rows, each at the `weight`."""
    return theory.risk(n, weight * np.minimum(m, most))


def _shifted(risk: Losses, floor: Any, scale: Any, n: Array, m: Array) -> Array:
    return np.asarray(floor + scale * risk(n, m))
