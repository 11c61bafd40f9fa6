"""What to report of an estimate: its fields, and in words whatever went wrong."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .estimate import Means
from .experiment import Experiment


class Entry(NamedTuple):
    """One learner at one size. A `problem` means that the result has not converged."""

    estimate: float
    standard_error: float
    numerical_error: float
    replicates: int
    failures: int
    problem: str
    remark: str


def entry(
    result: Means,
    learner: int,
    experiment: Experiment,
    rtol: float | None,
    *,
    direct: bool,
    bayes: bool,
) -> Entry:
    mean, numerical, count = (
        result.mean[learner],
        result.numerical_error[learner],
        result.replicates,
    )
    error = np.hypot(result.sampling_error[learner], numerical) if np.isfinite(mean) else np.inf
    own = [(note, times) for note, times in result.messages.items() if note.learner == learner]
    failed = {note.text: times for note, times in own if note.failed}
    warned = {note.text: times for note, times in own if not note.failed}
    allowed = max((rtol or 0.02) * abs(mean), experiment.negligible)
    rivals = experiment.rival_risk if experiment.study.loss else 0.0

    problem = remark = ""
    if failed:
        problem = (
            f"the fit failed on {sum(failed.values()):,} of {count:,} training sets, so there is "
            f"no estimate ({next(iter(failed))})"
        )
    elif not np.isfinite(mean):
        problem = "the risk is infinite: on some training sets a possible label gets probability 0"
    elif numerical > 0.87 * max(allowed, error * bool(rtol)):
        problem = (
            f"the integrals are good only to {numerical / abs(mean):.2g} of the estimate; "
            "a larger rtol, more labeled rows or a narrower prior would help"
        )
    elif rtol and error > allowed:
        problem = (
            f"the relative error is {error / abs(mean):.2g}, short of rtol={rtol:g}; pass a "
            f"larger rtol, or more than {count:,} replicates"
        )
    elif direct and error < rivals < 1 / count:
        problem = (
            "direct sampling is unlikely to have met the rare training sets that name the "
            "clusters wrongly, and they matter here; use method='fast'"
        )
    if warned:
        remark = f"{sum(warned.values()):,} of {count:,} fits warned ({next(iter(warned))})"
    elif rivals > 0.1 * abs(mean) and experiment.m > experiment.n:
        remark = "much of the risk comes from doubt over which cluster is which class"
    elif experiment.plateau and bayes:
        remark = "a class with no labeled row falls back on a very wide prior, which is costly"
    elif not experiment.study.first_order.weights.any() and mean > experiment.negligible:
        remark = "first order gives 0, since a small error in theta changes no decision"
    elif not rtol and error > 0.2 * abs(mean) > experiment.negligible:
        remark = "so few replicates give only a rough estimate, and a rough error"
    return Entry(mean, error, numerical, count, sum(failed.values()), problem, remark)


def given_no_label(entry: Entry, risk: float, chance: float) -> Entry:
    """Amend an entry for the `risk` when a class has no label, which has this `chance`."""
    if np.isfinite(risk) or not np.isfinite(entry.estimate):
        return entry
    case = f"when a class has no label (a chance of {chance:.1g})"
    if risk == np.inf and chance > 1e-4:
        problem = (
            f"the risk is infinite, since it is so {case}; otherwise it is {entry.estimate:.3g}"
        )
        return entry._replace(estimate=np.inf, standard_error=np.inf, problem=problem)
    trouble = "the fit fails" if np.isnan(risk) else "the risk is infinite"
    return entry._replace(remark=f"the estimate leaves out that {trouble} {case}")


def notes(rows: Iterable[tuple[str, tuple[int, int], str]]) -> list[str]:
    """A sentence for each distinct text, from rows of an opening, the sizes and the text."""
    places: dict[tuple[str, str], list[str]] = {}
    for opening, (n, m), text in rows:
        if text:
            places.setdefault((opening, text), []).append(f"n={n:,}, m={m:,}")
    return [
        f"{opening} {first}{f' (and at {len(rest)} more)' if rest else ''}, {text}."
        for (opening, text), (first, *rest) in places.items()
    ]
