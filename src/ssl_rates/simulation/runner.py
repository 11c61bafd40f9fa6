"""Runs a study over its sizes: picks the engine for each, and reports what went wrong."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..numerics.arrays import Array, Seed, plain, quiet
from ..numerics.checks import number, size, size_pair, warn
from ..numerics.parallel import Map, Workers, mapper, progress_bar
from .contenders import Contender, WarmBayes
from .engine import Engine
from .estimate import Estimate, Goal, estimate
from .experiment import Experiment
from .refit import Refit
from .result import RiskEstimate
from .shared_nodes import SharedNodes
from .study import Study

MAX_SIZE = 10**12
MAX_RAW = 2 * 10**6
"""The most numbers in a training set that is drawn row by row."""
MAX_POINTS = 10**4


@dataclass(frozen=True)
class Options:
    """The options that every simulation takes, checked."""

    rtol: float | None
    replicates: int | None
    direct: bool
    seed: int
    map: Map
    progress: bool | None

    @classmethod
    def read(
        cls,
        rtol: Any,
        replicates: Any,
        method: str,
        rng: Seed,
        workers: Workers,
        progress: bool | None,
    ) -> "Options":
        if method not in ("fast", "direct"):
            raise ValueError(f"method must be 'fast' or 'direct', not {method!r:.80}")
        if replicates is not None and (replicates := size("replicates", replicates, 2)) > 10**9:
            raise ValueError(f"replicates is {replicates:,}, past the limit of 1e9")
        if rtol is not None or replicates is None:
            rtol = 0.01 if rtol is None else number("rtol", rtol, 0, 1)
        seed = int(np.random.default_rng(rng).integers(2**62))
        return cls(rtol, replicates, method == "direct", seed, mapper(workers), progress)


def check_sizes(n: Any, m: Any) -> tuple[Array, Array]:
    n, m = size_pair(n, m)
    if not 0 < n.size <= MAX_POINTS:
        raise ValueError(f"n and m give {n.size:,} sizes; a simulation takes 1 to {MAX_POINTS:,}")
    if (largest := np.maximum(n, m).max()) > MAX_SIZE:
        raise ValueError(
            f"a size of {largest:g} is past the limit of 1e12 for simulation, where rounding "
            "takes over; use asymptotic_risk"
        )
    return n, m


@quiet
def _point(
    study: Study, contenders: list[Contender], direct: bool, goal: Goal, sizes: tuple[int, int]
) -> tuple[Estimate, float]:
    """Return the estimate at one n and m, and a rough size for the rivals' part in it."""
    n, m = sizes
    goal = replace(goal, seed=(*goal.seed, *divmod(n, 2**32), *divmod(m, 2**32)))
    bayes = [isinstance(c, WarmBayes) for c in contenders]

    def refit() -> Engine:
        # Learners get the same rows whoever they are, for as long as rows are affordable.
        raw = len(study.population.rule(1).x) if bayes == [True] else 1e5
        raw = raw if all(c.takes_counts for c in contenders) else np.inf
        experiment = Experiment(study, n, m, raw=raw, tolerance=goal.rtol / 20)
        if any(bayes):
            experiment.check_proper()
        return Refit(experiment, contenders, plain=direct)

    shared = None
    if bayes == [True] and SharedNodes.suits(study):
        experiment = Experiment(study, n, m, raw=0, tolerance=1e-6)
        experiment.check_proper()
        shared = SharedNodes.build(experiment)
    engine = shared or refit()
    rounding = 1e-13 + 2e-16 * (n + m)
    result = estimate(engine, goal, rounding, refit if shared else None)
    return result, engine.experiment.rival_risk


def simulate(
    study: Study,
    contenders: list[Contender],
    names: tuple[Any, ...],
    n: Array,
    m: Array,
    asymptotic: Array,
    options: Options,
) -> RiskEstimate:
    """Run `contenders`, called `names` if they are compared, at every n and m."""
    if not np.isfinite(study.prior.log_density(study.u[None], study.population.thetas)).all():
        raise ValueError("the prior has no density at theta, so the mixture could never learn it")
    numbers = (n + m).max() * study.population.model.n_features
    if numbers > MAX_RAW and not all(c.takes_counts for c in contenders):
        raise ValueError(
            f"method='direct' and outside learners need raw rows, and (n + m) × features = "
            f"{numbers:g} is past their limit of {MAX_RAW:,}; the package's own learners reach 1e12"
        )
    pairs = list(zip(n.astype(int).ravel().tolist(), m.astype(int).ravel().tolist(), strict=True))
    points = list(dict.fromkeys(pairs))
    goal = Goal(options.rtol or 0.01, options.replicates, (options.seed,))
    found = {}
    with progress_bar(options.progress, len(points), "simulating") as advance:
        # Many sizes are shared out whole; a few are each split up. The streams are the same.
        many = len(points) >= 8 and options.map is not map
        goal = goal if many else replace(goal, map=options.map, advance=advance)
        work = partial(_point, study, contenders, options.direct, goal)
        for point, outcome in zip(
            points, (options.map if many else map)(work, points), strict=True
        ):
            found[point] = outcome
            advance(many)

    rows = [_judge(pair, *found[pair], names, options) for pair in pairs]
    shape = (len(contenders), *n.shape) if names else n.shape

    def gather(values: Any) -> Any:
        return plain(np.transpose(values).reshape(shape))

    *fields, problems, remarks = zip(*rows, strict=True)
    problem_notes, remark_notes = (
        list(dict.fromkeys(sum(notes, []))) for notes in (problems, remarks)
    )
    mean, error, numerical, converged, replicates, failures = map(gather, fields)
    if np.all(failures >= replicates):
        raise ValueError(f"the learner failed on every training set. {problem_notes[0]}")
    if problem_notes:
        warn(" ".join(problem_notes[:3]) + " See .notes for more." * (len(problem_notes) > 3))
    n, m, asymptotic = (
        plain(np.broadcast_to(a, shape).copy()) for a in (n.astype(int), m.astype(int), asymptotic)
    )
    notes = (*problem_notes, *remark_notes)
    return RiskEstimate(
        study.quantity,
        n,
        m,
        mean,
        error,
        numerical,
        asymptotic,
        converged,
        replicates,
        failures,
        notes,
        names,
    )


def _judge(
    sizes: tuple[int, int],
    result: Estimate,
    rival_risk: float,
    names: tuple[Any, ...],
    options: Options,
) -> tuple[Array, Array, Array, Array, Array, Array, list[str], list[str]]:
    """One size's fields for each learner, then notes: the problems, and mere remarks."""
    mean, count = result.mean, len(result.mean)
    error = np.where(
        np.isfinite(mean), np.hypot(result.sampling_error, result.numerical_error), np.inf
    )
    at = f"n={sizes[0]:,}, m={sizes[1]:,}"
    problems, remarks, converged, failures = [], [], np.zeros(count, bool), np.zeros(count, int)
    for k in range(count):
        where = f"{names[k]}: at {at}" if names else f"At {at}"
        messages = [
            (bad, text, times) for (j, bad, text), times in result.messages.items() if j == k
        ]
        failed, warned = (
            [(t, c) for bad, t, c in messages if bad is kind] for kind in (True, False)
        )
        failures[k] = sum(times for _, times in failed)
        allowed = max((options.rtol or 0.02) * abs(mean[k]), result.negligible)
        if failed:
            problem = (
                f"the fit failed on {failures[k]:,} of {result.replicates:,} training sets, so "
                f"there is no estimate ({failed[0][0]})"
            )
        elif not np.isfinite(mean[k]):
            problem = (
                "the risk is infinite: on some training sets a possible label gets probability 0"
            )
        elif result.numerical_error[k] > 0.87 * allowed:
            problem = (
                f"the integrals are good only to {result.numerical_error[k] / abs(mean[k]):.2g} of "
                "the estimate; more labeled rows or a narrower prior would help"
            )
        elif options.rtol and error[k] > allowed:
            problem = (
                f"the relative error is {error[k] / abs(mean[k]):.2g}, short of rtol={options.rtol:g}; "
                f"pass a larger rtol, or more than {result.replicates:,} replicates"
            )
        elif options.direct and error[k] < rival_risk < 1 / result.replicates:
            problem = (
                "direct sampling is unlikely to have met the rare training sets that name the "
                "clusters wrongly, and they matter here; use method='fast'"
            )
        else:
            problem, converged[k] = "", True
        problems += [f"{where}, {problem}."] * bool(problem)
        if warned:
            times = sum(times for _, times in warned)
            remarks.append(
                f"{where}, {times:,} of {result.replicates:,} fits warned: {warned[0][0]}"
            )
    if rival_risk > 0.1 * np.abs(mean).min() and sizes[1] > sizes[0]:
        remarks.append(
            f"At {at}, much of the risk comes from doubt over which cluster is which class; "
            "only more labels reduce that."
        )
    return (
        mean,
        error,
        result.numerical_error,
        converged,
        np.full(count, result.replicates),
        failures,
        problems,
        remarks,
    )
