"""From replicates to an estimate, with an honest error and a stopping rule that adds no bias.

A pilot settles everything that could bias the estimate: the engine's resolution, the control
variates' coefficients and the number of replicates. If the risk is skewed, it is then set aside. A
short run is extended only if it turns out noisier than the pilot's generous forecast, which is
rare. A long one is extended freely, since the bias from that falls faster than its error.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..numerics.arrays import Array, quiet
from ..numerics.parallel import Map, tracked
from .engine import Engine
from .replicates import Message, Replicates, Sums

_TASK_SECONDS, _ROUGH_SECONDS = 0.4, 6.0


@dataclass(frozen=True)
class Goal:
    """When to stop, and where to run. `replicates`, if given, overrides `rtol`."""

    rtol: float
    replicates: int | None
    seed: tuple[int, ...]
    map: Map = map
    advance: Callable[[float], Any] = abs
    seconds: float = 1200.0
    """The most time to take, by the engine's own formula."""

    def target(self, engine: Engine, mean: Array) -> Array:
        """The standard error to reach."""
        return np.asarray(np.maximum(self.rtol * np.abs(mean), engine.negligible))


@dataclass(frozen=True)
class Means:
    """For each learner: the mean, its two errors, and the chance that a fit fails."""

    engine: Engine
    mean: Array
    sampling_error: Array
    numerical_error: Array
    failure_chance: Array
    replicates: int
    messages: Counter[Message]


class _Pilot:
    """What a first `batch` shows of an engine.

    Attributes
    ----------
    need : float
        The replicates for the run proper.
    doubt, excess : ndarray
        For each learner: what a finer engine would change, and that over what can be allowed.
    """

    def __init__(self, engine: Engine, goal: Goal, batch: Replicates) -> None:
        self.engine, self.batch, size = engine, batch, len(batch.weight)
        engine.seconds = max(engine.seconds, batch.seconds / size)
        self.coefficients = batch.coefficients()
        origin = np.nan_to_num(batch.residuals(self.coefficients), posinf=0, neginf=0).mean(0)
        self.sums = Sums.of(batch, self.coefficients, origin)
        self.target = goal.target(engine, origin)
        self.need = goal.replicates or self.sums.need(self.target, engine.least)
        self.most = max(goal.seconds / engine.seconds, engine.least)

        # A doubt that the run proper measures again is part of its error. Any other must be small
        # beside the sampling error, with a margin since the finer engine is not exact either.
        self.measured = np.array([fitter.always_checks for fitter in engine.fitters])
        doubts = batch.weight[:, None] * batch.doubt
        mean, noise = np.abs(doubts.mean(0)), doubts.std(0) / np.sqrt(size)
        self.doubt = np.where(self.measured, mean, 1.5 * np.hypot(mean, noise))
        small = np.sqrt(self.sums.variance / min(self.need, self.most)) / 4 + engine.negligible / 4
        small += np.abs(origin) * max(engine.rounding, 1e-9)
        self.excess = np.nan_to_num(
            self.doubt / np.where(self.measured, self.target / 2, small), posinf=1e30
        )

    def numerical_error(self, sums: Sums) -> Array:
        engine, size = self.engine, np.abs(sums.mean)
        rules = np.hypot(engine.error, [fitter.error for fitter in engine.fitters])
        lost = np.where(size < engine.negligible, 0.8 * size, 0.0)  # it may well be zero
        own = np.where(self.measured, np.abs(sums.doubt / sums.count), self.doubt)
        return np.asarray(own + size * (rules + engine.rounding) + lost)


def estimate(engine: Engine, goal: Goal, fallback: Callable[[], Engine] | None = None) -> Means:
    """Estimate the mean of the engine's values, or of `fallback`'s if it is not accurate enough."""
    pilot = _calibrate(engine, goal)
    engine, first = pilot.engine, pilot.sums
    # The fallback is slower, so it could not reach a tight target either.
    if fallback and (pilot.doubt > np.maximum(pilot.target, 0.005 * np.abs(first.mean)) / 2).any():
        return estimate(fallback(), goal)
    for fitter, variance in zip(engine.fitters, first.variance / first.mean**2, strict=True):
        fitter.variance = float(np.nan_to_num(variance))

    def run(count: float, stage: int, share: float) -> Sums:
        work = partial(_sums, engine, pilot.coefficients, first.origin)
        head, *rest = _run(work, engine, int(np.ceil(count)), goal, stage, share)
        return sum(rest, head)

    need, rough = pilot.need, np.clip(_ROUGH_SECONDS / engine.seconds, engine.least, pilot.most)
    if goal.replicates is None and need > pilot.most:  # out of reach: give a rough answer, quickly
        need = rough
    elif goal.replicates is None:  # a long run is begun short, since a pilot can overstate it
        need = min(need, max(need / 4, 8 * engine.least))
    if need and engine.symmetric and goal.replicates is None:
        # With no skew, a pilot's spread says nothing of its mean. So it can count, by the
        # coefficients of the sets that follow it.
        work, count = partial(_replicates, engine, False), max(int(need) - first.count, first.count)
        rest = Replicates.join(_run(work, engine, count, goal, 2, 0.9))
        sums = Sums.of(rest, pilot.coefficients, first.origin)
        sums += Sums.of(pilot.batch, rest.coefficients(), first.origin)
    else:
        sums = run(need, 2, 0.9) if need else first
    for stage in range(3, 40) if goal.replicates is None else ():
        allowed = goal.target(engine, sums.mean) ** 2
        room = np.maximum(allowed - pilot.numerical_error(sums) ** 2, allowed / 4)
        variance = np.fmax(sums.variance, (sums + first).variance)
        if engine.alarms and engine.alarms.sought:
            variance += sums.count * (engine.alarms.allowance(sums.count) * sums.mean) ** 2
        need = np.nan_to_num(variance / room, posinf=1e30).max()
        need = need if need <= pilot.most else rough
        if need <= sums.count:
            break
        # One outlier can overstate the need many times over, so a run grows by at most half.
        sums += run(min(max(1.05 * need - sums.count, engine.least), sums.count / 2), stage, 0.0)

    # A failure or an infinite risk in the pilot counts, though its values do not.
    mean = sums.mean + np.where(np.isfinite(first.mean), 0.0, first.mean)
    messages = Counter(sums.messages)
    for message in first.messages:
        if message.failed and not any(m.failed and m.learner == message.learner for m in messages):
            messages[message] = 1
    chance = (sums.failed + first.failed) / (sums.count + first.count)
    error = np.sqrt(sums.variance / sums.count)
    return Means(engine, mean, error, pilot.numerical_error(sums), chance, sums.count, messages)


def _calibrate(engine: Engine, goal: Goal) -> _Pilot:
    """Refine the engine until its doubt is small beside the sampling error to come."""

    def batches(count: float, stage: int) -> list[Replicates]:
        return _run(partial(_replicates, engine, True), engine, int(count), goal, stage, 0.05)

    before = np.inf
    while True:
        size = min(engine.pilot, max(goal.replicates or engine.pilot, 16))
        pilot = _Pilot(engine, goal, Replicates.join(batches(size, 0)))
        # Before a long run, a longer pilot repays its cost in better coefficients.
        if pilot.excess.max() <= 1 and 16 * size < pilot.need < 2 * pilot.most:
            more = batches(min(pilot.need / 16, 16 * size), 1)
            pilot = _Pilot(engine, goal, Replicates.join([pilot.batch, *more]))
        worst = pilot.excess.max()
        stuck = worst > before / 2 and (pilot.doubt < 0.01 * pilot.target).all()
        stuck |= engine.seconds * engine.least > goal.seconds / 20  # finer would be too slow
        if worst <= 1 or stuck or not (finer := engine.finer(pilot.excess > 1)):
            return pilot
        engine, before = finer, worst


class _Task(NamedTuple):
    """Replicates `start` to `stop` of the run called `seed`."""

    seed: tuple[int, ...]
    start: int
    stop: int


@quiet
def _replicates(engine: Engine, check: bool, task: _Task) -> Replicates:
    """Each chunk has its own stream, so neither the workers nor the tasks' sizes matter."""
    parts = []
    for start in range(task.start, task.stop, engine.chunk):
        rng = np.random.default_rng((*task.seed, start))
        parts.append(engine.run(min(engine.chunk, task.stop - start), rng, check=check))
    return Replicates.join(parts)


@quiet
def _sums(engine: Engine, coefficients: Array, origin: Array, task: _Task) -> Sums:
    return Sums.of(_replicates(engine, False, task), coefficients, origin)


def _run[T](
    work: Callable[[_Task], T], engine: Engine, count: int, goal: Goal, stage: int, share: float
) -> list[T]:
    """Do `count` replicates in tasks, and advance the progress bar by `share` in all."""
    size = engine.chunk * int(np.ceil(_TASK_SECONDS / engine.seconds / engine.chunk))
    tasks = [_Task((*goal.seed, stage), k, min(k + size, count)) for k in range(0, count, size)]
    spread = goal.map if len(tasks) > 1 else map
    return tracked(spread, goal.advance, share / len(tasks), work, tasks)
