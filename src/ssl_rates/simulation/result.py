"""`RiskEstimate`: a simulated risk or redundancy, at one size or many."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..numerics.arrays import plain, quiet
from ..numerics.checks import number
from ..numerics.tables import Table, columns
from ..plots.curves import learning_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConfidenceInterval(NamedTuple):
    low: Any
    high: Any


@dataclass(frozen=True, repr=False, eq=False)
class RiskEstimate(Table):
    """The result of `excess_risk` or `redundancy`.

    Every field has the broadcast shape of n and m, or is a scalar if they are. If several
    learners were compared, they lie along a new first axis, and ``result[name]`` picks one.

    Attributes
    ----------
    estimate
        Infinite if the risk is, and NaN if a fit failed on some training set.
    standard_error
        Sampling and numerical error together.
    numerical_error
        The part of that which comes from quadrature and rounding.
    asymptotic
        The first-order risk, or the expansion of Lemma 4.
    converged
        Whether the accuracy asked for was reached. If not, `notes` says why.
    replicates, failures
        The training sets simulated, and those on which the fit failed.
    bound, bound_error
        If asked for: the bound of Lemma 1 or 2, information / β, and its standard error.
    """

    quantity: str
    n: Any
    m: Any
    estimate: Any
    standard_error: Any
    numerical_error: Any
    asymptotic: Any
    converged: Any
    replicates: Any
    failures: Any
    notes: tuple[str, ...] = ()
    learners: tuple[Any, ...] = ()
    bound: Any = None
    bound_error: Any = None

    @quiet
    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """Return the interval, with `.low` and `.high`, from Student's t."""
        level = number("confidence_level", confidence_level, 0, 1)
        half = stdtrit(np.maximum(self.replicates, 2) - 1, (1 + level) / 2) * self.standard_error
        half = np.where(np.isfinite(self.estimate), half, 0.0)
        return ConfidenceInterval(*(plain(np.asarray(self.estimate + s * half)) for s in (-1, 1)))

    @property
    @quiet
    def first_order_holds(self) -> Any:
        """Whether `asymptotic` describes the estimate, to within 10% and its error."""
        gap = np.abs(np.subtract(self.estimate, self.asymptotic))
        allowed = 0.1 * np.abs(self.asymptotic) + 2 * self.standard_error
        return plain(np.asarray(np.isfinite(gap) & (gap <= allowed)))

    def __getitem__(self, learner: Any) -> "RiskEstimate":
        if learner not in self.learners:
            raise KeyError(f"{learner!r} is not among the learners {list(self.learners)}")
        index = self.learners.index(learner)
        arrays = {
            k: plain(np.asarray(v[index]))
            for k, v in vars(self).items()
            if isinstance(v, np.ndarray)
        }
        notes = tuple(note for note in self.notes if note.startswith(f"{learner}: at"))
        return RiskEstimate(self.quantity, **arrays, notes=notes)

    def to_dict(self) -> dict[str, list[Any]]:
        names = ["n", "m", "estimate", "standard_error", "asymptotic"]
        names += ["bound"] * (self.bound is not None) + ["converged"]
        table = {name: getattr(self, name) for name in names}
        if self.learners:
            shape = (-1,) + (1,) * (self.n.ndim - 1)
            table = {"learner": np.reshape(list(map(str, self.learners)), shape), **table}
        return columns(**table)

    def _title(self) -> str:
        return self.quantity[0].upper() + self.quantity[1:]

    def _notes(self) -> list[str]:
        off = ~np.ravel(self.first_order_holds) & np.isfinite(np.ravel(self.estimate))
        note = "First order does not describe this: the estimate is over 10% from `asymptotic`"
        where = f" in {off.sum()} of the {off.size} rows." if off.size > 1 else "."
        return [
            *self.notes[:6],
            *["..."] * (len(self.notes) > 6),
            *[note + where] * bool(off.any()),
        ]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the estimates and their 95% intervals against size, beside the theory."""
        low, high = (np.ravel(end).tolist() for end in self.confidence_interval())
        return learning_curves({**self.to_dict(), "low": low, "high": high}, self._title(), ax)
