"""Learners of every sort, behind the one call that the simulation makes of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..learners.predictive import Predictive
from ..learners.search import MAX_PERMUTED, Hints
from ..models.rows import Data
from ..numerics.arrays import Array
from ..theory.testers import Tester
from .landscape import Landscape
from .pool import PointPool

# The bias that a sampled posterior leaves, from the variance of its log total and of its risk.
# These cover what many more draws show on the models of test_sampled_posteriors.
_BY_TOTALS, _BY_RISKS = 20.0, 0.1


class Risks(NamedTuple):
    """A learner's excess risk, or redundancy, on each training set of a batch.

    `doubt` is what a finer computation would add. `faults` and `warnings` hold sentences by set.
    """

    values: Array
    doubt: Array | float = 0.0
    faults: Mapping[int, str] = {}
    warnings: Mapping[int, str] = {}
    seconds: float = 0.0


class Fitter:
    """Fits a learner to a batch of training sets, and tests its rules."""

    landscape: Landscape
    seconds: float
    """A rough cost of one training set. It is a formula, so that a seed fixes the result."""
    chunk: int
    """The most training sets to take at once."""
    error: float = 0.0
    """The relative error of the test."""
    variance: float = 0.0
    """The relative variance of one set's result, once a pilot has shown it."""
    plug_in = True
    """Whether a training set can leave it with no rule, or one of infinite risk."""
    always_checks = True
    """Whether every batch reports its doubt, and not only one that is asked to `check`."""

    def risks(
        self, data: Data, shift: Array | float, rng: np.random.Generator, *, check: bool
    ) -> Risks:
        """`shift` is a guess at how far each set moves the landscape's main peak."""
        raise NotImplementedError

    def finer(self) -> Fitter | None:
        """A more accurate one, if there is one that is affordable."""
        return None


class Batched(Fitter):
    """One of the package's own learners. With no `tests` it gives the redundancy."""

    chunk = 256

    def __init__(
        self, landscape: Landscape, tests: PointPool | Tester | None, rows: int, effort: int = 1
    ) -> None:
        self.landscape, self.tests, self._rows, self._effort = landscape, tests, rows, effort
        belief, pool = landscape.belief, tests if isinstance(tests, PointPool) else None
        self.error = pool.error if pool else 0.0
        # A sample of test points would put its noise in a floor, so it measures only the rest.
        self._floor = 0.0
        if pool and not belief.true:
            floor, gap = landscape.floor
            self._floor = floor * (belief.model.n_features > 1 or belief.model.classes is None)
            share = landscape.fluctuation if self._floor else landscape.scale
            self.error = (self.error * share + gap) / landscape.scale
        self.plug_in, self.seconds = not belief.bayes, 1e-4 + 1e-7 * effort * rows
        # Exchanges of two classes are too few where labels are scarce and classes many.
        lost = len(belief.model.labels) > MAX_PERMUTED and landscape.rival_risk > 1e-3
        self._hints = Hints()
        if not (lost or belief.fits_itself):
            self._hints = Hints(landscape.peaks(), landscape.outposts)

    def finer(self) -> Batched | None:
        if self.plug_in or self._effort >= 64:
            return None
        return Batched(self.landscape, self.tests, self._rows, 2 * self._effort)

    def _points(self, data: Data) -> int:
        """A rule that is dear to evaluate gets fewer test points. Few of them find a 0-1 error.

        By Neyman's allocation they grow as the root of a fit's cost over its variance. The `noise`
        is the relative variance that the fewest points were measured to leave.
        """
        belief = self.landscape.belief
        fewest, noise = (1, 0.012) if belief.population.loss.smooth else (4, 0.06)
        raw = sum(rows.x.shape[1] for rows in data if rows.x.ndim == 3)
        more = max(raw / 64 * noise / max(self.variance, noise), 1) ** 0.5
        points = min(int((96 if belief.bayes else 384) * fewest * more), 1536)
        return points // (1 if belief.model.classes else 6)

    def risks(
        self, data: Data, shift: Array | float, rng: np.random.Generator, *, check: bool
    ) -> Risks:
        belief, count = self.landscape.belief, len(data[0].counts)
        f = belief.objective(tuple(rows.occupied() for rows in data), prior=belief.bayes)
        # With many labels a posterior is near normal, and more draws cost less than annealing.
        anneal = self._effort > (4 if self.landscape.sizes[0] > 50 else 1)
        hints = self._hints._replace(shift=shift, effort=self._effort, anneal=anneal)
        f = f.quickened() if belief.bayes and self.tests else f  # a redundancy needs the constant
        rules, faults, warnings = belief.learner.learn_all(f, hints, rng)
        if (tester := self.tests) is None:
            truth = belief.extended.log_likelihood(belief.truth.take(np.zeros(count, int)), f.data)
            values = truth - rules.log_total() + (belief.prior.log_normalizer or 0.0)
        else:
            if isinstance(tester, PointPool):
                tester = tester.draw(count, self._points(data), rng)
            quick = replace(rules, model=f.quick or rules.model)  # a term in x alone cancels
            values = belief.risk(quick, tester, ties=self.landscape.ties and belief.bayes)
            if self._floor:
                limit = belief.extended.base(self.landscape.origin).take(np.zeros(count, int))
                values += self._floor - belief.risk(Predictive.plug_in(belief.model, limit), tester)
        if len(values) == 1:
            return Risks(values[0], 0.0, faults, warnings, f.seconds)
        # Noise in the weights inflates the risk in proportion to 1 / draws, so the two parts show
        # by how much, and that is taken off. What is left is of second order in that noise.
        (pooled, first, second), totals = values, rules.log_total()
        in_totals = np.fmin(np.square((totals[1] - totals[2]) / 2), 1).mean()
        size = np.abs(pooled).mean() or 1.0
        in_risks = np.square((first - second) / 2).mean() / size
        stake = size if belief.true and self.tests else self.landscape.fluctuation
        # Each set bears its own share, since a rare one of high risk will be given little weight.
        share = np.abs(pooled) / size
        doubt = share * max(_BY_TOTALS * in_totals**2 * stake, _BY_RISKS * in_risks)
        return Risks(2 * pooled - (first + second) / 2, doubt, seconds=f.seconds)
