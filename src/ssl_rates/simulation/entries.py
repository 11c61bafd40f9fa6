"""What to report of an estimate: its fields, and in words whatever went wrong."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .alarms import Alarms
from .estimate import Means
from .replicates import RARE


class Entry(NamedTuple):
    """One learner at one size. A `problem` means that the result has not converged."""

    estimate: float
    standard_error: float
    numerical_error: float
    replicates: int
    failures: int
    failure_chance: float
    problem: str
    remark: str


UNFINISHED = Entry(np.nan, np.nan, np.nan, 0, 0, np.nan, "the run was interrupted", "")


def entries(result: Means, rtol: float | None, *, direct: bool) -> list[Entry]:
    """An entry for each learner."""
    scarce = enumerate(zip(*result.engine.scarce(), strict=True))
    return [_given_scarce(_entry(result, k, rtol, direct), *chances) for k, chances in scarce]


def _entry(result: Means, learner: int, rtol: float | None, direct: bool) -> Entry:
    mean = result.mean[learner]
    numerical = result.numerical_error[learner]
    count = result.replicates
    error = np.hypot(result.sampling_error[learner], numerical) if np.isfinite(mean) else np.inf
    own = [(note, times) for note, times in result.messages.items() if note.learner == learner]
    failed = {note.text: times for note, times in own if note.failed}
    warned = {note.text: times for note, times in own if not note.failed}
    negligible, landscape = result.engine.negligible, result.engine.fitters[learner].landscape
    allowed, chance = max((rtol or 0.02) * abs(mean), negligible), result.failure_chance[learner]
    rivals, true = landscape.rival_risk if landscape.test else 0.0, landscape.belief.true

    problem = remark = ""
    if failed and np.isnan(mean):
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
    if chance and not np.isnan(mean):
        remark = f"the estimate leaves out that the fit fails with a chance of {chance:.1g}"
    elif warned:
        remark = f"{sum(warned.values()):,} of {count:,} fits warned ({next(iter(warned))})"
    elif rivals > 0.1 * abs(mean) and true and landscape.sizes[1:].sum() > landscape.sizes[0]:
        remark = "much of the risk comes from doubt over which cluster is which class"
    elif landscape.plateau:
        remark = "a class with no labeled row falls back on a very wide prior, which is costly"
    elif landscape.scale <= 1e-300 and mean > negligible:
        remark = "first order gives 0, since a small error in theta changes no decision"
    elif not rtol and error > 0.2 * abs(mean) > negligible:
        remark = "so few replicates give only a rough estimate, and a rough error"
    if result.engine.alarms and Alarms.threaten(landscape):
        share = result.engine.alarms.allowance(count)
        error, numerical = (np.hypot(part, share * mean) for part in (error, numerical))
        if share > 0.01 or error > allowed:
            remark = f"the error allows {share:.1%} for rare false alarms of the 'auto' weight"
    return Entry(mean, error, numerical, count, sum(failed.values()), chance, problem, remark)


def _given_scarce(entry: Entry, fails: float, lost: float) -> Entry:
    """Amend an entry for the chances that a class has too few labels for a fit or a finite risk."""
    entry = entry._replace(failure_chance=max(entry.failure_chance, fails + lost))
    if not (fails + lost and np.isfinite(entry.estimate)):
        return entry
    trouble = "the fit fails" if fails > lost else "the risk is infinite"
    case = f"when a class has no label, or too few (a chance of {fails + lost:.1g})"
    if fails + lost < RARE:
        return entry._replace(remark=f"the estimate leaves out that {trouble} {case}")
    verdict = (
        "there is no estimate, since the fit fails"
        if fails > lost
        else f"{trouble}, since it is so"
    )
    problem = f"{verdict} {case}; otherwise the risk is {entry.estimate:.3g}"
    return entry._replace(
        estimate=np.nan if fails > lost else np.inf, standard_error=np.inf, problem=problem
    )


def notes(rows: Iterable[tuple[str, tuple[int, ...], str]]) -> list[str]:
    """A sentence for each distinct text, from rows of an opening, the sizes and the text."""
    places: dict[tuple[str, str], list[str]] = {}
    for opening, (n, m, *extra), text in rows:
        if text:
            more = f", extra={extra}" * bool(extra)
            places.setdefault((opening, text), []).append(f"n={n:,}, m={m:,}{more}")
    return [
        f"{opening} {first}{f' (and at {len(rest)} more)' if rest else ''}, {text}."
        for (opening, text), (first, *rest) in places.items()
    ]
