"""Spend on an integral until its error is small, or the next step would cost too much.

Costs are rough seconds worked out from sizes, never from a clock, so results are repeatable.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .arrays import Array

_GROUPS = 8
_AIMS = (1e-4, 0.2), (4e-3, 2.0), (0.015, 20.0)  # an error, and the seconds that it is worth


def refine(
    compute: Callable[[int], tuple[Array, float]], distance: Callable[[Array, Array], float]
) -> tuple[Array, float]:
    """Raise the level until two in a row agree to 1e-9 or the next would cost too much.

    `compute` returns a value and its cost. The result is the last value and its distance from the
    one before, which errs on the high side.
    """
    value, _ = compute(0)
    for level in range(1, 9):
        before, (value, cost) = value, compute(level)
        error = distance(value, before)
        if error < 1e-9 or cost > (0.4 if error > 1e-6 else 0.02):
            break
    return value, max(error, 1e-12)


class Settled(NamedTuple):
    """A value, the largest error in its summary, and the `bias` and `noise` of each entry there."""

    value: Array
    error: float
    bias: Array | float = 0.0
    noise: Array | float = 0.0


def average(
    compute: Callable[[int, int], tuple[Array, float]],
    summary: Callable[[Array], Array],
    patience: float = 1.0,
) -> Settled:
    """Average ``compute(level, seed)`` over seeds, on nodes that double in number at each level.

    It stops once the error in `summary` meets each of `_AIMS` that it can afford, with their
    seconds times `patience`.
    """
    totals: list[Array | float] = [0.0] * _GROUPS
    size, seed, spent, wanted = 0, 0, 0.0, 1.0
    while wanted >= max(1, size):
        level = min(int(np.log2(wanted)), 4)
        for _ in range(int(wanted) >> level):
            for group in range(_GROUPS):
                value, cost = compute(level, seed := seed + 1)
                totals[group], spent = totals[group] + 2**level * value, spent + cost
            size += 2**level
        mean = np.asarray(sum(totals) / (_GROUPS * size))
        # Each group's deviation, scaled down, is a sample of the noise in the mean.
        noisy = (mean + (total / size - mean) / np.sqrt(_GROUPS - 1) for total in totals)
        changes = np.array([summary(value) for value in noisy]) - summary(mean)
        # Noise spreads eigenvalues: by its square if they are far apart, and by itself if they tie.
        # Doubling its variance then shows all of the bias, or √2 − 1 of it; 1.7 lies between.
        bias, noise = changes.mean(0), changes.std(0)
        error = float(np.max(np.abs(bias) + 4 * noise))
        growth = max(
            min(1.5 * (error / aim) ** 2, patience * seconds / spent) for aim, seconds in _AIMS
        )
        wanted = size * (min(growth, 32) - 1)
    return Settled(mean, max(error, 1e-12), 1.7 * bias, noise)


def settle(
    on_grid: Callable[[int], tuple[Array, float]] | None,
    at_random: Callable[[int, int], tuple[Array, float]] | None,
    summary: Callable[[Array], Array],
    patience: float = 1.0,
) -> Settled:
    """`refine` on a grid; or `average`, if there is none or it falls short."""
    found = []
    if on_grid:
        value, error = refine(on_grid, lambda a, b: float(np.abs(summary(a) - summary(b)).max()))
        found.append(Settled(value, error))
    if at_random and not (found and found[0].error < 1e-3):
        found.append(average(at_random, summary, patience))
    return found[-1] if found[0].error > found[-1].error or np.isnan(found[0].error) else found[0]
