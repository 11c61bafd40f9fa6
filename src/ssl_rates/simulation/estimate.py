"""From replicates to an estimate, with an honest error and a stopping rule that adds no bias.

A pilot settles everything that could bias the estimate: the engine's resolution, the control
variates' coefficients and the number of replicates. It is then set aside. The run proper is
extended only if it turns out noisier than the pilot's generous forecast, which is rare.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..numerics.arrays import Array, quiet
from ..numerics.parallel import Map
from .engine import Engine, Replicates

_T = TypeVar("_T")
_TASK_SECONDS = 0.4
_MAX_SECONDS = 1800.0  # by the engine's own formula


@dataclass(frozen=True)
class Goal:
    """When to stop, and where to run. `replicates`, if given, overrides `rtol`."""

    rtol: float
    replicates: int | None
    seed: tuple[int, ...]
    map: Map = map
    advance: Callable[[float], Any] = abs


@dataclass(frozen=True)
class Estimate:
    """For each learner: the mean, its sampling and numerical errors, and any trouble."""

    mean: Array
    sampling_error: Array
    numerical_error: Array
    replicates: int
    messages: Counter[tuple[int, bool, str]]
    negligible: float


@dataclass(frozen=True)
class _Sums:
    """Powers 0 to 4 of the residuals about the pilot's mean, and the doubt, each summed."""

    powers: Array
    doubt: Array
    messages: Counter[tuple[int, bool, str]]

    @classmethod
    def of(cls, batch: Replicates, coefficients: Array, origin: Array) -> "_Sums":
        r = batch.residuals(coefficients) - origin
        square = r * r
        powers = np.array([p.sum(0) for p in (np.ones_like(r), r, square, square * r, square**2)])
        return cls(powers, batch.weight @ batch.doubt, Counter(batch.messages))

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.powers + other.powers, self.doubt + other.doubt, self.messages + other.messages
        )

    @property
    def count(self) -> int:
        return int(self.powers[0, 0])

    @property
    def shift(self) -> Array:
        return np.asarray(self.powers[1] / self.count)

    @property
    def variance(self) -> Array:
        return np.asarray(
            np.maximum(self.powers[2] - self.count * self.shift**2, 0) / (self.count - 1)
        )

    def need(self, target: Array, least: int) -> float:
        """The replicates that reach the `target` error, with a margin for the noise in this variance."""
        skew, kurtosis = self.powers[3:] / self.count / self.variance ** np.array([[1.5], [2]])
        margin = 1.1 + np.minimum(1.5 * np.sqrt(kurtosis / self.count), 0.7)
        for_rtol = margin * self.variance / target**2
        # A skewed mean needs more terms before its normal interval holds (Cochran's rule).
        for_skew = np.minimum(30 * skew**2, 8 * least)
        needs = np.nan_to_num([for_rtol, for_skew], posinf=1e30)
        return float(np.max(np.where(np.isfinite(self.shift), np.maximum(needs, least), 0)))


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
def _sums(engine: Engine, coefficients: Array, origin: Array, task: _Task) -> _Sums:
    return _Sums.of(_replicates(engine, False, task), coefficients, origin)


def _run(
    work: Callable[[_Task], _T], engine: Engine, count: int, goal: Goal, stage: int, share: float
) -> list[_T]:
    """Do `count` replicates in tasks, and advance the progress bar by `share` in all."""
    size = engine.chunk * int(np.ceil(_TASK_SECONDS / engine.seconds / engine.chunk))
    tasks = [_Task((*goal.seed, stage), k, min(k + size, count)) for k in range(0, count, size)]
    results = []
    for result in (goal.map if len(tasks) > 1 else map)(work, tasks):
        results.append(result)
        goal.advance(share / len(tasks))
    return results


def estimate(
    engine: Engine, goal: Goal, rounding: float, fallback: Callable[[], Engine] | None = None
) -> Estimate:
    """Estimate the mean of the engine's values.

    `rounding` is the relative error of arithmetic at this size. `fallback` gives an engine to
    turn to if this one cannot be made accurate enough.
    """

    def target(mean: Array) -> Array:
        return np.asarray(np.maximum(goal.rtol * np.abs(mean), negligible))

    before, negligible = np.inf, engine.experiment.negligible
    while True:
        size = (
            engine.pilot if goal.replicates is None else min(engine.pilot, max(goal.replicates, 16))
        )
        pilot = Replicates.join(_run(partial(_replicates, engine, True), engine, size, goal, 0, 0))
        coefficients = pilot.coefficients()
        origin = np.nan_to_num(pilot.residuals(coefficients).mean(0), posinf=0.0, neginf=0.0)
        first = _Sums.of(pilot, coefficients, origin)
        need = goal.replicates or first.need(target(origin + first.shift), engine.least)
        doubts = pilot.weight[:, None] * pilot.doubt
        doubt, noise = np.abs(doubts.mean(0)), doubts.std(0) / np.sqrt(size)
        if (
            engine.always_checks
        ):  # the run proper measures the doubt again, so act only if it is plain
            excess = (doubt - noise) / (0.4 * target(origin))
        else:
            doubt = 1.5 * np.hypot(doubt, noise)  # the finer engine is not exact either
            aim = np.sqrt(first.variance / min(need, _MAX_SECONDS / engine.seconds)) / 4
            excess = doubt / (aim + np.abs(origin) * max(rounding, 1e-9) + negligible / 4)
        worst = np.nan_to_num(excess, posinf=1e30).max()
        stuck = worst > before / 2 and (doubt < 0.01 * target(origin)).all()
        if worst <= 1 or stuck:
            break
        if finer := engine.finer():
            engine, before = finer, worst
        elif fallback and (doubt > 0.5 * target(origin)).any():
            return estimate(fallback(), goal, rounding)
        else:
            break

    def run(count: float, stage: int, share: float) -> _Sums:
        summed = partial(_sums, engine, coefficients, origin)
        head, *rest = _run(summed, engine, int(np.ceil(count)), goal, stage, share)
        return sum(rest, head)

    most = max(_MAX_SECONDS / engine.seconds, engine.least)
    if goal.replicates is None and 16 * size < need < 2 * most:  # a longer pilot narrows the margin
        first += run(need / 16, 1, 0.05)
        need = first.need(target(origin + first.shift), engine.least)
    hopeless = goal.replicates is None and need > most
    sums = run(max(most / 400, engine.least) if hopeless else need, 2, 0.95) if need else first
    for stage in range(3, 8) if goal.replicates is None and not hopeless else ():
        allowed = target(origin + sums.shift)
        numerical = _numerical(engine, sums, doubt, origin, rounding)
        room = np.maximum(allowed**2 - numerical**2, allowed**2 / 4)
        need = np.nan_to_num(sums.variance / room, posinf=1e30).max()
        if need <= sums.count or need > most:
            break
        sums += run(1.2 * need - sums.count, stage, 0.0)

    # A failure or an infinite risk in the pilot counts, though its values do not.
    trouble = np.where(np.isfinite(first.shift), 0.0, first.shift)
    return Estimate(
        origin + sums.shift + trouble,
        np.sqrt(sums.variance / sums.count),
        _numerical(engine, sums, doubt, origin, rounding),
        sums.count,
        sums.messages
        if sums is first
        else sums.messages + Counter(k for k in first.messages if k[1] and k not in sums.messages),
        negligible,
    )


def _numerical(engine: Engine, sums: _Sums, doubt: Array, origin: Array, rounding: float) -> Array:
    doubt = np.abs(sums.doubt / sums.count) if engine.always_checks else doubt
    size = np.abs(origin + sums.shift)
    lost = np.where(size < engine.experiment.negligible, 0.8 * size, 0.0)  # it may well be zero
    return np.asarray(doubt + size * (engine.error + rounding) + lost)
