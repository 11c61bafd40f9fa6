"""The outcomes of simulated training sets, and running totals of them in constant memory."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array

RARE = 1e-4
"""If the chance that no fit exists is under this, a risk is given on condition that one does."""


class Message(NamedTuple):
    """A learner's failure or warning on one training set."""

    learner: int
    failed: bool
    text: str


@dataclass(frozen=True)
class Replicates:
    """The outcome of some simulated training sets.

    Attributes
    ----------
    values : (replicates, learners)
        The excess risk or the redundancy; NaN where a fit failed.
    weight : (replicates,)
        Importance weights.
    controls : (replicates, controls)
        Quantities whose true mean is zero.
    doubt : (replicates, learners)
        What a finer computation would add to `values`, where that was tried.
    seconds : float
        The cost of the fits, by a formula, where it was counted.
    """

    values: Array
    weight: Array
    controls: Array
    doubt: Array
    messages: Counter[Message]
    seconds: float

    @classmethod
    def join(cls, parts: list[Replicates]) -> Replicates:
        arrays = ([p.values, p.weight, p.controls, p.doubt] for p in parts)
        values, weight, controls, doubt = map(np.concatenate, zip(*arrays, strict=True))
        messages = sum((part.messages for part in parts), Counter[Message]())
        return cls(values, weight, controls, doubt, messages, sum(part.seconds for part in parts))

    @property
    def regressors(self) -> Array:
        """The weighted controls, and the weight itself less its mean of 1."""
        return np.column_stack([self.weight - 1, self.weight[:, None] * self.controls])

    def residuals(self, coefficients: Array) -> Array:
        """Terms with the same mean as the risk and, for good `coefficients`, less spread.

        A failed fit counts as no risk. A tilt can make such sets common, and yet of no weight.
        """
        values = np.where(np.isnan(self.values), 0.0, self.values)
        return np.asarray(self.weight[:, None] * values - self.regressors @ coefficients)

    def coefficients(self) -> Array:
        """The least-squares coefficients, as (regressors, learners)."""
        design = self.regressors - (mean := self.regressors.mean(0))
        scale, spread = np.abs(self.regressors).max(0), design.std(0)
        # A regressor far from its known mean of zero has not shown its range in so few draws.
        usable = (spread > 1e-9 * scale) & (np.abs(mean) < 5 * spread / np.sqrt(len(design)))
        # A few discrete rows give few distinct values. To fit them all would leave no residual,
        # and so no error bar for the values not yet seen.
        levels = np.array([len(np.unique(column)) for column in self.values.T.astype(np.float32)])
        scale[~usable | (np.cumsum(usable) > levels.max() // 3)] = np.inf
        target = np.nan_to_num(self.weight[:, None] * self.values, posinf=0.0, neginf=0.0)
        # Scores by differences are good to 1e-6. Where two learners' controls agree as closely,
        # their gap is that error, whose mean is not zero.
        return np.asarray(np.linalg.lstsq(design / scale, target, rcond=1e-4)[0] / scale[:, None])


@dataclass(frozen=True)
class Sums:
    """For each learner: powers 0 to 4 of the residuals about `origin`, summed.

    `doubt` sums the weighted doubt, and `failed` the weight of the sets that gave no fit.
    """

    origin: Array
    powers: Array
    doubt: Array
    failed: Array
    messages: Counter[Message]

    @classmethod
    def of(cls, batch: Replicates, coefficients: Array, origin: Array) -> Sums:
        failed = np.isnan(batch.values)
        r = batch.residuals(coefficients) - origin
        square = r * r
        powers = np.array([p.sum(0) for p in (np.ones_like(r), r, square, square * r, square**2)])
        return cls(
            origin, powers, batch.weight @ batch.doubt, batch.weight @ failed, batch.messages
        )

    def __add__(self, other: Sums) -> Sums:
        totals = (vars(self)[name] + vars(other)[name] for name in list(vars(self))[1:])
        return Sums(self.origin, *totals)

    @property
    def count(self) -> int:
        return int(self.powers[0, 0])

    @property
    def mean(self) -> Array:
        """NaN where fits fail too often for the risk to be given on condition that they do not."""
        mean = self.origin + self.powers[1] / self.count
        return np.asarray(np.where(self.failed < RARE * self.count, mean, np.nan))

    @property
    def variance(self) -> Array:
        squares = self.powers[2] - self.powers[1] ** 2 / self.count
        return np.asarray(np.maximum(squares, 0) / (self.count - 1) + 0 * self.mean)

    def need(self, target: Array, least: int) -> float:
        """The replicates that reach the `target` error, with a margin for this variance's noise.

        It is 0 if no learner has a finite mean, since more replicates would not change that.
        """
        skew, kurtosis = self.powers[3:] / self.count / self.variance ** np.array([[1.5], [2]])
        # The bias from extending a run falls with its length, so a long one needs less margin.
        bare = self.variance / target**2
        margin = 1.1 + np.minimum(
            1.5 * np.sqrt(kurtosis / self.count), np.minimum(least / bare, 0.7)
        )
        # A skewed mean needs more terms before its normal interval holds (Cochran's rule).
        for_skew = np.minimum(30 * skew**2, 8 * least)
        needs = np.nan_to_num([margin * bare, for_skew], posinf=1e30)
        return float(np.max(np.where(np.isfinite(self.mean), np.maximum(needs, least), 0)))
