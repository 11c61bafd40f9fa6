"""What the two engines have in common: replicates, and their running totals."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array
from .experiment import Experiment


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
        The cost of the posteriors' integrals, by a formula, where it was counted.
    """

    values: Array
    weight: Array
    controls: Array
    doubt: Array
    messages: list[Message] = field(default_factory=list)
    seconds: float = 0.0

    @classmethod
    def join(cls, parts: list["Replicates"]) -> "Replicates":
        arrays = ([p.values, p.weight, p.controls, p.doubt] for p in parts)
        values, weight, controls, doubt = map(np.concatenate, zip(*arrays, strict=True))
        messages = [message for part in parts for message in part.messages]
        return cls(values, weight, controls, doubt, messages, sum(part.seconds for part in parts))

    @property
    def regressors(self) -> Array:
        """The weighted controls, and the weight itself less its mean of 1."""
        return np.column_stack([self.weight - 1, self.weight[:, None] * self.controls])

    def residuals(self, coefficients: Array) -> Array:
        """Terms with the same mean as the risk and, for good `coefficients`, less spread."""
        return np.asarray(self.weight[:, None] * self.values - self.regressors @ coefficients)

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
        return np.asarray(np.linalg.lstsq(design / scale, target, rcond=1e-9)[0] / scale[:, None])


class Engine:
    """Turns random numbers into `Replicates`."""

    experiment: Experiment
    pilot: int
    """The number of replicates that calibrate a run."""
    least: int
    """The fewest replicates whose standard error can be trusted."""
    chunk: int
    """The number of replicates to compute at once."""
    seconds: float
    """A rough cost of one replicate. It is a formula, so that a seed fixes the result."""
    error: float
    """The relative error that comes from the rules behind the data and the control variate."""
    always_checks: bool
    """Whether every replicate reports its doubt, and not only the pilot's."""

    def run(self, count: int, rng: np.random.Generator, *, check: bool) -> Replicates:
        raise NotImplementedError

    def finer(self) -> "Engine | None":
        """A more accurate engine, if one is affordable."""
        raise NotImplementedError
