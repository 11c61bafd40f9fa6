"""`PilotCurve`: a learner's loss at any sizes, as a pilot tells it, and what follows from that."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..display.tables import Table, columns, shown
from ..numerics.arrays import Array, blocks, plain, quiet
from ..numerics.checks import number, size_pair, sizes
from ..simulation.result import ConfidenceInterval

type Losses = Callable[[Array, Array], Array]
"""The loss at total sizes n and m, which broadcast and need not be whole. m may be infinite."""
type Reading = Callable[[Losses, Array, Array], Array]


@dataclass(frozen=True)
class PilotCurve:
    """The `best` estimate of the loss, from a pilot of sizes `n` and `m`, and its uncertainty.

    `draws` stands for many curves that the pilot leaves possible. They lie along the last axis,
    against which the sizes broadcast.
    """

    n: int
    m: int
    best: Losses
    draws: Losses

    def loss(self, n: Any, m: Any) -> Estimate:
        return self._estimate("Expected loss", n, m, _loss)

    def gain(self, n: Any, m: Any) -> Estimate:
        return self._estimate("Gain over the pilot", n, m, partial(_gain, self.n, self.m))

    def exchange_rate(self, n: Any, m: Any) -> Estimate:
        return self._estimate("Unlabeled examples per label", n, m, _exchange_rate)

    def labels_for(self, level: float, m: Any) -> Estimate:
        return self._estimate("Labels that reach the loss", self.n, m, partial(_labels_for, level))

    def worth(self, n: Any, m: Any) -> Estimate:
        return self._estimate("Labels that the unlabeled rows replace", n, m, _worth)

    @quiet
    def _estimate(self, name: str, n: Any, m: Any, read: Reading) -> Estimate:
        labels, rows = np.broadcast_arrays(np.asarray(n, float), np.asarray(m, float))
        best = plain(np.asarray(read(self.best, labels, rows)))
        return Estimate(name, n, m, best, partial(self._quantiles, read, labels, rows))

    def _quantiles(self, read: Reading, n: Array, m: Array, tail: float) -> Array:
        shape, n, m = n.shape, n.reshape(-1, 1), m.reshape(-1, 1)
        draws = (read(self.draws, n[i], m[i]) for i in blocks(len(n), 1000))
        ends = np.hstack([np.quantile(d, [tail, 1 - tail], 1, method="nearest") for d in draws])
        return ends.reshape(2, *shape)


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Table):
    """A quantity at total sizes `n` and `m`, estimated from a pilot."""

    name: str
    n: Any
    m: Any
    estimate: Any
    """The likeliest value."""
    _ends: Callable[[float], Array]  # of the interval that leaves a given chance on each side

    @quiet
    def confidence_interval(self, confidence_level: float = 0.95) -> ConfidenceInterval:
        """Return `.low` and `.high`, which count the pilot's noise and the reach beyond it."""
        low, high = self._ends((1 - number("confidence_level", confidence_level, 0, 1)) / 2)
        low, high = np.minimum(low, self.estimate), np.maximum(high, self.estimate)
        return ConfidenceInterval(plain(np.asarray(low)), plain(np.asarray(high)))

    def ranged(self, *, whole: bool = False) -> str:
        """The estimate at one size with its interval, for a sentence."""
        values = self.estimate, *self.confidence_interval()
        best, low, high = (shown(float(np.round(v)) if whole else v) for v in values)
        return f"{best} (95% interval {low} to {high.replace('inf', 'no limit')})"

    def to_dict(self) -> dict[str, list[Any]]:
        low, high = self.confidence_interval()
        return columns(n=self.n, m=self.m, estimate=self.estimate, low=low, high=high)

    def _title(self) -> str:
        return f"{self.name}, with a 95% interval"


def totals(pilot: Any, n: Any, m: Any) -> tuple[Any, Any]:
    """Read a user's total sizes, of which None stands for the `pilot`'s own."""
    n = sizes("n", pilot.n if n is None else n, 1)
    n, m = size_pair(n, pilot.m if m is None else m, unlimited=True)
    return plain(n), plain(m)


def _loss(losses: Losses, n: Array, m: Array) -> Array:
    return losses(n, m)


def _gain(own_n: int, own_m: int, losses: Losses, n: Array, m: Array) -> Array:
    return np.asarray(losses(np.full_like(n, own_n), np.full_like(m, own_m)) - losses(n, m))


def _exchange_rate(losses: Losses, n: Array, m: Array) -> Array:
    """What one more label takes off the loss, over what one more unlabeled row does, if any."""
    here = losses(n, m)
    label, row = here - losses(n + 1, m), here - losses(n, m + 1)
    return np.asarray(np.where(row > 0, np.maximum(label, 0) / row, np.inf))


def _worth(losses: Losses, n: Array, m: Array) -> Array:
    """The labels to add, in place of the m rows, for the same loss."""
    return np.asarray(_bisected(losses, losses(n, m), n, 0 * n) - n)


def _labels_for(level: float, losses: Losses, n: Array, m: Array) -> Array:
    labels = _bisected(losses, level, n, m)
    return np.asarray(np.where(labels < 1e6 * n, np.ceil(labels), np.inf))


def _bisected(losses: Losses, level: Any, n: Array, m: Array) -> Array:
    """The labels at which the loss is `level`, within a factor e¹⁶ of n."""
    for step in 8 / 2 ** np.arange(30):
        n = n * np.exp(step * np.sign(losses(n, m) - level))
    return n
