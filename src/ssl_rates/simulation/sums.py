"""Running totals of replicates, so that memory does not grow with their number."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array
from .engine import Message, Replicates


@dataclass(frozen=True)
class Sums:
    """For each learner: powers 0 to 4 of the residuals about `origin`, and the doubt, summed."""

    origin: Array
    powers: Array
    doubt: Array
    messages: Counter[Message]

    @classmethod
    def of(cls, batch: Replicates, coefficients: Array, origin: Array) -> "Sums":
        r = batch.residuals(coefficients) - origin
        square = r * r
        powers = np.array([p.sum(0) for p in (np.ones_like(r), r, square, square * r, square**2)])
        return cls(origin, powers, batch.weight @ batch.doubt, Counter(batch.messages))

    def __add__(self, other: "Sums") -> "Sums":
        messages = self.messages + other.messages
        return Sums(self.origin, self.powers + other.powers, self.doubt + other.doubt, messages)

    @property
    def count(self) -> int:
        return int(self.powers[0, 0])

    @property
    def mean(self) -> Array:
        return np.asarray(self.origin + self.powers[1] / self.count)

    @property
    def variance(self) -> Array:
        squares = self.powers[2] - self.powers[1] ** 2 / self.count
        return np.asarray(np.maximum(squares, 0) / (self.count - 1))

    def need(self, target: Array, least: int) -> float:
        """The replicates that reach the `target` error, with a margin for this variance's noise.

        It is 0 if no learner has a finite mean, since more replicates would not change that.
        """
        skew, kurtosis = self.powers[3:] / self.count / self.variance ** np.array([[1.5], [2]])
        margin = 1.1 + np.minimum(1.5 * np.sqrt(kurtosis / self.count), 0.7)
        # A skewed mean needs more terms before its normal interval holds (Cochran's rule).
        for_skew = np.minimum(30 * skew**2, 8 * least)
        needs = np.nan_to_num([margin * self.variance / target**2, for_skew], posinf=1e30)
        return float(np.max(np.where(np.isfinite(self.mean), np.maximum(needs, least), 0)))
