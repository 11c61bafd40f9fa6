"""`Landscape`: a learner's log posterior on average over the training sets of given sizes.

It only says where to put nodes, where to start searches, and which rare training sets to seek.
Beside its main peak it has *rivals*: values of θ far away that some training sets favor.
Unlabeled rows cannot tell apart two θ with the same law of x, and labels do so only at an
exponential rate. The rare sets that get it wrong can then carry nearly all of the risk.
"""

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..learners.objective import Objective
from ..learners.search import (
    MAX_SCANNED,
    MAX_VACANT,
    PLATEAU,
    candidates,
    is_symmetric,
    is_unimodal,
    relabeled,
    scan,
)
from ..learners.summary import summarize
from ..models.space import Thetas
from ..numerics.arrays import Array, blocks
from ..numerics.modes import Peaks, climb, triangular
from ..numerics.quadrature import thin
from ..theory.belief import Belief
from ..theory.expansion import Expansion, floor_level, plug_in_risk
from ..theory.first_order import Curve
from ..theory.wrong_model import WrongModel

_POWERS = np.linspace(0.05, 0.95, 19)
_MILLIONTH = -14.0  # the log of a share of the risk that no simulation could show


class Rival(NamedTuple):
    """A point, with Chernoff's bound on the chance that a training set favors it.

    Such sets look like draws from the truth times the likelihood ratio to a power, one for each
    kind. The point has `converged` if the landscape has a peak there.
    """

    peak: Peaks
    log_chance: float
    powers: Array


def log_moment(mass: Array, exponent: Array) -> Array:
    """log Σ mass · exp(exponent) along the first axis, accurate when it is near 0."""
    near = np.log1p(mass @ np.expm1(exponent))
    return np.asarray(np.where(near > -1, near, np.log(mass @ np.exp(exponent))))


class Landscape:
    """For a `belief` whose theory is `curve`. If there is no `test` point, it is the redundancy's.

    Attributes
    ----------
    scale, fluctuation : float
        The risk to expect, and the part of it that is no floor.
    """

    def __init__(self, belief: Belief, curve: Curve, sizes: Array, *, test: bool = True) -> None:
        self.belief, self.curve, self.sizes, self.test = belief, curve, sizes, test
        self.population, self.space = belief.population, belief.prior.space
        self.counts = sizes * belief.weights
        self._some = np.maximum(sizes, np.arange(len(sizes)) == 0)
        terms = (
            curve.terms(*self._some) if isinstance(curve, WrongModel) else curve.risk(*self._some)
        )
        self.scale = float(np.clip(np.abs(terms).sum(), 1e-300, 1.0)) if test else 1.0
        self.fluctuation = (
            min(self.scale, float(np.abs(np.atleast_1d(terms)[-2:]).sum())) if test else 1.0
        )

    @property
    def level(self) -> int:
        """The coarsest rule on a line that resolves the learner's density, which may have kinks."""
        curve, line = self.curve, self.population.model.n_features == 1
        return curve.level if isinstance(curve, WrongModel) and line else 0

    @cached_property
    def center(self) -> Array:
        """The u that the learner tends to."""
        if self.belief.true:
            return self.space.unconstrain(self.belief.truth.one(0))
        return self.expansion.center

    @cached_property
    def expansion(self) -> Expansion:
        """For a wrong model, the risk about its limit."""
        assert isinstance(self.curve, WrongModel)
        return self.curve.expansion(self._some)

    @cached_property
    def floor(self) -> tuple[float, float]:
        """For a wrong model, the risk of its limit and the error in that; 0 if it is infinite."""
        assert isinstance(self.curve, WrongModel)
        if self.population.model.n_features == 1:  # where it costs little, the limit moves too
            fine = self.curve.expansion(self._some, level=self.level + 2).terms[0]
        else:
            level = floor_level(self.belief, self.curve.level)
            fine = plug_in_risk(self.belief, self.center, level + 1)
        return (fine, abs(fine - self.expansion.terms[0])) if fine < np.inf else (0.0, 0.0)

    @cached_property
    def origin(self) -> Thetas:
        return self.belief.truth if self.belief.true else self.space.constrain(self.center[None])

    @cached_property
    def to_white(self) -> Array:
        """For a true model, the change in the population's white coordinates along each of u."""
        return np.asarray(np.linalg.solve(self.population.frame, self.space.jacobian(self.center)))

    @cached_property
    def expected(self) -> Objective:
        test_point = self.test * (np.arange(len(self.sizes)) == 1)
        return self.belief.expected(self.counts + test_point, self.level)

    @cached_property
    def guess(self) -> Array:
        """For a true model, the root of the main peak by the Fisher information."""
        # Two more examples of each kind stand for the prior.
        total = np.tensordot(self.counts + 2, self.population.informations, 1)
        scale = np.sqrt(np.where(np.diag(total) > 0, np.diag(total), 1.0))
        values, vectors = np.linalg.eigh(total / scale / scale[:, None])
        white = vectors / np.sqrt(np.maximum(values, 1e-14)) / scale[:, None]
        return np.asarray(np.linalg.solve(self.to_white, white))

    @cached_property
    def main(self) -> Peaks:
        """The peak at the learner's limit.

        Its frame steers the draws. Eigenvectors would turn with the last bit of a sum, and a seed
        would then give other draws on another processor; a triangular frame is unique.
        """
        peak = self._peak()
        return replace(peak, root=triangular(peak.root))

    def _peak(self) -> Peaks:
        true, one = self.belief.true, np.zeros(1)
        if true and getattr(self.belief.learner, "prior", None) is None:
            # With fifty examples' worth in every direction, far from any bound, the default prior
            # moves nothing.
            peak = Peaks(one.astype(int), self.center[None], self.guess[None], one, one == 0)
            examples = np.linalg.norm(self.to_white @ self.guess, axis=1) ** -2
            if examples.min() > 50 and (peak.deviations[0] < 0.3)[~self.space.unbounded].all():
                return peak
        start = Peaks.at(self.expected, self.center[None], self.guess if true else None)
        guessed = true and not self.population.kinds
        return climb(self.expected, start, guessed=guessed, shaped=self.belief.bayes or not true)

    def log_ratio(self, kind: int, thetas: Thetas, x: Array, y: Array) -> Array:
        """Each row's weighted log-likelihood less the origin's, as (rows, thetas).

        A floor keeps 0 · −∞ away.
        """
        ratio = np.empty((len(x), thetas.count))
        for part in blocks(len(x), thetas.count, size=2**18):
            new, old = (
                self.belief.log_density(kind, t, x[part], y[part]) for t in (thetas, self.origin)
            )
            np.fmax(np.subtract(new, old, out=new).T, -1e200, out=ratio[part])
        return ratio if self.belief.weights[kind] == 1 else ratio * self.belief.weights[kind]

    def _bounds(self, u: Array, powers: Array) -> Array:
        """Each kind's term in the log of Chernoff's bound, as (kinds, points, powers)."""
        thetas, bounds = self.space.constrain(u), np.zeros((len(self.sizes), len(u), len(powers)))
        for kind in np.flatnonzero(self.counts).tolist() if len(u) else ():
            cells = self.population.cells(kind, 0)[0]
            index, mass = thin(cells.counts[0], 2**18 // len(u))
            ratio = self.log_ratio(kind, thetas, cells.x[index], cells.y[index])
            bounds[kind].T[:] = [self.sizes[kind] * log_moment(mass, ratio * s) for s in powers]
        return bounds

    def _rival(self, peak: Peaks) -> Rival:
        bounds = self._bounds(peak.center, _POWERS)[:, 0]
        best = bounds.sum(0).argmin()
        # A kind that cannot tell the two apart keeps its true law.
        powers = _POWERS[best] * ((bounds[:, best] < -0.01) | (np.arange(len(bounds)) == 0))
        return Rival(peak, float(np.fmin(bounds[:, best].sum(), 0.0)), powers)

    def _may_misname(self) -> bool:
        """Whether the labels could favor an exchange of two classes, were all else the same."""
        if self.belief.model.classes is None:
            return False
        rule, base = self.population.truth.rule(0), self.belief.extended.base(self.origin)
        table = self.belief.ordered(self.belief.model.log_table(base, rule.x)[:, 0])
        mass, bounds = rule.mass * np.exp(rule.log_p), []
        for pair in map(list, combinations(range(len(table)), 2)):
            ratio = np.nan_to_num(table[pair[::-1]] - table[pair]).reshape(-1, 1)
            change = np.nansum(mass[pair].reshape(-1, 1) * np.expm1(ratio * _POWERS[4::5]), 0)
            bounds.append(self.sizes[0] * np.log(max(1 + change.min(), 1e-15)))
        return not max(bounds, default=-np.inf) < np.log(self.scale) + _MILLIONTH

    @cached_property
    def rivals(self) -> list[Rival]:
        """The rivals that could move the risk by a millionth."""
        extended, floor = self.belief.extended, np.log(self.scale) + _MILLIONTH
        if is_unimodal(extended):
            return []
        renames, scans = self._may_misname(), self.space.size <= MAX_SCANNED
        if not (renames or scans):
            return []
        f, main = self.expected, self.main
        rough = replace(f, data=summarize(f.data))
        points = relabeled(rough, main.center[0]) if renames else main.center[:0]
        renamings = Peaks.at(f, points)
        if is_symmetric(extended):  # then the bound is good as it stands, and saves a climb
            renamings = renamings[
                [self._rival(renamings[[k]]).log_chance > floor for k in range(len(points))]
            ]
        starts = renamings
        if scans:  # on a summary of the cells, where the main peak has a place of its own
            points = np.vstack([main.center, scan(rough, np.random.default_rng(0), 6)])
            ends = climb(rough, Peaks.at(rough, points))
            ends = ends[ends.converged & (ends[:1].distance2(ends.center)[0] > 2)].distinct()
            starts += Peaks.at(f, ends.center, ends.root)
        ends = climb(f, starts, shaped=self.belief.bayes)
        found = ends.converged & (main.distance2(ends.center)[0] > 2)
        # With few unlabeled rows a renaming is no peak on average, but a rare set makes it one.
        bare = renamings[~found[: len(renamings)] & (main.distance2(renamings.center)[0] > 2)]
        peaks = ends[found].distinct() + bare
        rivals = (self._rival(peaks[[k]]) for k in range(len(peaks)))
        return [rival for rival in rivals if rival.log_chance > floor]

    @cached_property
    def outposts(self) -> Array:
        """Random points, far from every peak, that a training set could favor."""
        if is_unimodal(self.belief.extended) or self.space.size > MAX_SCANNED:
            return np.empty(0)
        u = candidates(self.expected, np.random.default_rng(0), 256)
        u = u[self.peaks().distance2(u).min(0) > 25]
        chances = self._bounds(u, _POWERS[4::5]).sum(0).min(1)
        held = np.flatnonzero(chances > np.log(self.scale) + _MILLIONTH / 2)
        return np.asarray(u[held[:: 1 + len(held) // 64]])

    def peaks(self, apart: float = 0.0) -> Peaks:
        """The main peak and the rivals. One that is no peak borrows its shape, if far `apart`."""
        peaks = self.main
        for peak, *_ in self.rivals:
            if peak.converged[0]:
                peaks += peak
            elif self.main.distance2(peak.center)[0, 0] > apart**2:
                peaks += replace(peak, root=self.main.root)
        return peaks

    @property
    def rival_risk(self) -> float:
        """A rough size for the rivals' part of the risk."""
        return float(sum(np.exp(rival.log_chance) for rival in self.rivals) / 10)

    @cached_property
    def starved(self) -> dict[int, tuple[Objective, Peaks, float]]:
        """For each class that may seem to have no rows: `expected` then, its peak, and the odds.

        Under a wide prior such a training set costs tens of nats, which can offset its rarity.
        The odds are the log of its chance over the risk.
        """
        (n, m, *others), found = self.sizes, {}
        if not self.belief.bayes or self.belief.model.unimodal or m > MAX_VACANT or any(others):
            return {}
        chances = n * np.log1p(-self.population.shares) - np.log(self.scale)
        for k in np.flatnonzero(chances > -11).tolist():
            f, own = self.expected, self.belief.ordered(np.arange(len(chances)))[k]
            unlabeled = replace(
                f, data=(f.data[0].part(np.flatnonzero(f.data[0].y != own)), *f.data[1:])
            )
            vacant = replace(unlabeled, vacant=own)
            held, empty = (climb(g, Peaks.at(g, self.main.center)) for g in (unlabeled, vacant))
            # Training sets stray from their average, so a deficit counts for only a part of itself.
            if (odds := chances[k] + min(empty.log_mass[0] - held.log_mass[0], 0) / 2) > -11:
                found[k] = vacant, empty, odds
        return found

    @property
    def spiky(self) -> bool:
        """Whether some θ makes a density so narrow that it would fall between a rule's nodes."""
        cells, rng = self.population.rule_cells(0, 0), np.random.default_rng(0)
        thetas = self.space.constrain(self.center + rng.logistic(size=(64, self.space.size)))
        new, old = (self.belief.log_density(0, t, cells.x, cells.y) for t in (thetas, self.origin))
        return bool(new.max() > old.max() + np.log(4))

    @property
    def ties(self) -> bool:
        """Whether the decision may hang on classes that no label tells apart."""
        return self.sizes[0] == 0 and self.test and not self.population.loss.smooth

    @property
    def plateau(self) -> bool:
        """Whether a starved class falls back on a prior far wider than its usual posterior."""
        wide = (
            peak.deviations > PLATEAU * self.main.deviations for _, peak, _ in self.starved.values()
        )
        return any(mask.any() for mask in wide)
