"""`Assessment`: what `assess` found, in words, in a table, in a figure and as a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
lazy from matplotlib.axes import Axes

from ..display.assessment import plot_learning_curves
from ..display.tables import Prose, columns, shown
from ..numerics.arrays import Array
from .curve import Estimate, PilotCurve, totals
from .model_report import Verdict
from .pilot_plan import FAR, measure, plan_on
from .purchase import Plan


class NoModelError(ValueError, AttributeError):
    """What was asked of a report needs a parametric model."""


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(Prose):
    """The result of `assess`. Its table holds what more rows of each kind would bring.

    Every number comes from one learning curve, and so do the verdict and the plan.

    Attributes
    ----------
    learner
        Fitted to the whole pilot.
    """

    learner: Any
    _curve: PilotCurve
    _loss: str
    _read: Sequence[str] = ()
    _remarks: Sequence[str] = ()
    _points: Sequence[Array] = ()  # sizes, losses and errors, for each arm
    _doubt: str = ""  # why the curve cannot show harm, if it cannot
    _trial_m: int = 0  # unlabeled rows to judge, where the pilot has too few of its own

    @property
    def n(self) -> int:
        """The pilot's labeled rows."""
        return self._curve.n

    @property
    def m(self) -> int:
        """The pilot's unlabeled rows."""
        return self._curve.m

    @property
    def baseline(self) -> float:
        """The held-out loss with the pilot's labels alone."""
        return float(self.expected_loss(m=0).estimate)

    def expected_loss(self, n: Any = None, m: Any = None) -> Estimate:
        """Return the loss on new rows at total sizes `n` and `m`, by default the pilot's.

        The sizes broadcast, and `m` may be infinite.
        """
        return self._curve.loss(*totals(self, n, m))

    def gain(self, n: Any = None, m: Any = None) -> Estimate:
        """Return how far the loss falls from the pilot's sizes to these totals."""
        return self._curve.gain(*totals(self, n, m))

    @property
    def exchange_rate(self) -> Estimate:
        """How many more unlabeled rows would do the work of one more label."""
        return self._curve.exchange_rate(self.n, self.m)

    @property
    def _harm(self) -> Estimate:
        """What the unlabeled rows add to the loss."""
        return replace(self._curve, m=self._trial_m or self.m).gain(self.n, 0)

    @property
    def verdict(self) -> Verdict:
        """Whether the unlabeled rows lower the loss or raise it, all over the 95% interval."""
        low, high = self._harm.confidence_interval()
        return "helps" if high < 0 else "hurts" if low > 0 and not self._doubt else "undecided"

    @property
    def reason(self) -> str:
        """The verdict in a sentence."""
        harm, m, verdict = self._harm, self._trial_m or self.m, self.verdict
        rows, name = f"{m:,} unlabeled rows" + " would" * bool(self._trial_m), self._measure
        if verdict == "undecided" and self._doubt:
            return self._doubt
        if verdict == "undecided":
            low, high = (shown(end, "+") for end in harm.confidence_interval())
            return f"{rows} change the {name} by {low} to {high}, which includes no change."
        change = f"from {shown(self.baseline)} to {shown(self.baseline + harm.estimate)}"
        if verdict == "hurts":
            return f"{rows} raise the {name} {change}; this learner does better without them."
        worth = self._curve.worth(self.n, m).ranged(whole=True)
        return f"{rows} lower the {name} {change}. In labels, they are worth {worth}."

    def plan(self, *, label_cost: float, target_loss: float | None = None, **options: Any) -> Plan:
        """Return the best purchase for a `budget`, or the cheapest that reaches `target_loss`.

        The other options are those of `ssl_rates.plan`: `label_cost`, `unlabeled_cost`, `budget`,
        `max_unlabeled`, and `n` and `m`, the rows owned, which are the pilot's by default.
        """
        if stray := options.keys() & {"target", "extra", "extra_cost", "max_extra", "calibrate"}:
            self._needs_model(f"{stray.pop()}=")
        options |= {"label_cost": label_cost, "target_loss": target_loss}
        best = plan_on(self._curve, self._loss, **options)
        if not best.m or self.verdict == "helps":
            return best
        note = "The pilot does not settle whether unlabeled rows help; they are a bet."
        return replace(best, reliable=False, notes=(*best.notes, note))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve with and without unlabeled rows, and the pilot's own points."""
        n, m = np.geomspace(self.n / 4.5, FAR * self.n, 80), self._trial_m or self.m
        arms = {"labels alone": 0} | ({f"with {m:,} unlabeled rows": m} if self._uses(m) else {})
        losses = {name: self._curve.loss(n, rows) for name, rows in arms.items()}
        curves = {name: (e.estimate, *e.confidence_interval()) for name, e in losses.items()}
        labels = {"ylabel": f"{self._measure}, with a 95% band", "title": self._title()}
        return plot_learning_curves(n, curves, self._points, self.n, ax, **labels)

    def _uses(self, m: int) -> bool:
        return any(self._curve.gain(self.n, np.array([0, m])).confidence_interval()[0])

    def _needs_model(self, name: str = "each of forecast, passed and p_values") -> NoReturn:
        raise NoModelError(
            f"{name} needs a parametric model; give assess a model=, or use this report's "
            "expected_loss, and target_loss= in a plan"
        )

    forecast = passed = p_values = property(_needs_model, doc="These need a parametric model.")

    @property
    def _measure(self) -> str:
        return measure(self._loss)

    def to_dict(self) -> dict[str, list[Any]]:
        n, m, more = self.n, self.m, self._trial_m or 3 * self.m
        cases = {"now": (n, m), "2 × labels": (2 * n, m), "4 × labels": (4 * n, m)}
        if self._uses(m + more):
            cases |= {"more unlabeled": (n, m + more), "more of both": (4 * n, m + more)}
        n, m = np.array(list(cases.values())).T
        loss, gain = self.expected_loss(n, m), self.gain(n, m).estimate
        low, high = loss.confidence_interval()
        return columns(case=[*cases], n=n, m=m, loss=loss.estimate, low=low, high=high, gain=gain)

    def _cells(self) -> list[list[str]]:
        header = ["", "labeled", "unlabeled", self._measure, "95% from", "to", "gain"]
        rows = list(self)
        for row in rows:  # a gain that the loss's three digits cannot show is none
            row["gain"] = row["gain"] if abs(row["gain"]) > row["loss"] / 1000 else 0.0
        return [header, *([*map(shown, row.values())] for row in rows)]

    def _title(self) -> str:
        used = self._uses(self._trial_m or self.m)
        return f"Unlabeled rows: {self.verdict}" if used else "What more labels would bring"

    def _preface(self) -> list[str]:
        return list(self._read)

    def _notes(self) -> list[str]:
        rate = self.exchange_rate
        price = f"Unlabeled rows that do the work of one more label: {rate.ranged(whole=True)}."
        none = "More unlabeled rows are not expected to lower the loss."
        return [self.reason, price if rate.estimate < np.inf else none, *self._remarks]
