"""`RiskEstimate`: a simulated risk or redundancy, at one size or many."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
lazy from matplotlib.axes import Axes

from ..display.curves import learning_curves
from ..display.tables import Table, columns, kind_names
from ..numerics.arrays import plain, quiet
from ..numerics.checks import number


class ConfidenceInterval(NamedTuple):
    """The two ends, each in the shape of its estimate."""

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
        The learner's own first-order risk, or the expansion of Lemma 4. It is NaN for a learner
        that has no theory.
    efficient
        The first-order risk of the true model's own learners, which any other may be held against.
    converged
        Whether the accuracy asked for was reached. If not, `notes` says why.
    replicates, failures
        The training sets simulated, and those on which the fit failed.
    failure_chance
        The chance of a training set with no fit, or none of finite risk. If it is under 10⁻⁴,
        `estimate` describes the other sets.
    bound, bound_error
        If asked for: the bound of Lemma 1 or 2, information / β, and its standard error.
    """

    quantity: str
    n: Any
    m: Any
    extra: dict[Any, Any]
    estimate: Any
    standard_error: Any
    numerical_error: Any
    asymptotic: Any
    efficient: Any
    converged: Any
    replicates: Any
    failures: Any
    failure_chance: Any
    _theories: tuple[Callable[..., Any], ...]
    _efficient: Callable[..., Any]
    notes: tuple[str, ...] = ()
    learners: tuple[Any, ...] = ()
    bound: Any = None
    bound_error: Any = None

    @quiet
    def theory(self, n: Any, m: Any = 0, extra: Mapping[Any, Any] | None = None) -> Any:
        """Return `asymptotic` at other sizes. A kind that `extra` leaves out has none."""
        sizes = n, m, *((extra or {}).get(kind, 0) for kind in self.extra)
        values = np.array([theory(*sizes) for theory in self._theories])
        return values if self.learners else plain(np.asarray(values[0]))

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

    def __getitem__(self, learner: Any) -> RiskEstimate:
        if learner not in self.learners:
            raise KeyError(f"{learner!r} is not among the learners {list(self.learners)}")
        index = self.learners.index(learner)
        arrays = {
            k: plain(np.asarray(v[index]))
            for k, v in vars(self).items()
            if isinstance(v, np.ndarray)
        }
        notes = tuple(note for note in self.notes if note.startswith(f"{learner}: at"))
        extra = {kind: plain(np.asarray(size[index])) for kind, size in self.extra.items()}
        own = self._theories[index : index + 1]
        return replace(self, **arrays, extra=extra, notes=notes, learners=(), _theories=own)

    @property
    def _sizes(self) -> dict[str, Any]:
        """The size of each kind, under a name of its own."""
        names = kind_names(self.extra)
        return {"n": self.n, "m": self.m} | dict(zip(names, self.extra.values(), strict=True))

    def to_dict(self) -> dict[str, list[Any]]:
        names = ["estimate", "standard_error", "asymptotic"]
        names += ["efficient"] * (not np.array_equal(self.asymptotic, self.efficient))
        names += ["bound"] * (self.bound is not None) + ["converged"]
        table = self._sizes | {name: getattr(self, name) for name in names}
        if self.learners:
            shape = (-1,) + (1,) * (self.n.ndim - 1)
            table = {"learner": np.reshape(list(map(str, self.learners)), shape), **table}
        return columns(**table)

    def _title(self) -> str:
        return self.quantity[0].upper() + self.quantity[1:]

    def _notes(self) -> list[str]:
        compared = np.isfinite(self.estimate + self.asymptotic)
        off = np.reshape(compared & ~np.asarray(self.first_order_holds), (len(self._theories), -1))
        sizes = np.reshape(list(self._sizes.values()), (len(self._sizes), -1)).T[off.ravel()]
        places = list(dict.fromkeys(f"({', '.join(f'{k:,}' for k in row)})" for row in sizes))
        more = f" and {len(places) - 4} more" * (len(places) > 4)
        who = ", ".join(
            str(name) for name, own in zip(self.learners, off, strict=False) if own.any()
        )
        note = (
            f"First order is over 10% off{f' for {who}' * bool(who)} at "
            f"({', '.join(self._sizes)}) = {', '.join(places[:4])}{more}."
        )
        return [*self.notes[:6], *["..."] * (len(self.notes) > 6), *[note] * bool(places)]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the estimates and their 95% intervals against size, beside the theory."""
        low, high = (np.ravel(end).tolist() for end in self.confidence_interval())
        table = {**self.to_dict(), "low": low, "high": high}
        own = dict(zip(map(str, self.learners or [""]), map(quiet, self._theories), strict=True))
        return learning_curves(
            table, list(self._sizes), own, quiet(self._efficient), self._title(), ax
        )
