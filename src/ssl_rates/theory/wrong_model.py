"""`WrongModel`: a learner's own first-order risk at any sizes, whatever model it believes."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from ..fisher.information import gram
from ..learners.maximum_likelihood import MaximumLikelihood
from ..learners.search import find_modes, relabeled
from ..numerics.arrays import Array, quiet
from ..numerics.modes import LogDensity, Peaks, climb, polish
from .belief import Belief
from .expansion import RARE, Expansion, expand, limit_counts, plug_in_risk, slopes
from .first_order import Curve, FirstOrder, in_blocks
from .steadied import Steadied

MAX_PARAMETERS = 200  # the work goes as their square
_MAX_RATIO = 1e9  # past which rounding hides the smaller kind's part in the likelihood
_MAX_WORK = 1e7  # cells times squared parameters, past which no finer level is tried
_KNEES = np.array([1e-9, 0.1, 0.1])  # past which each term is interpolated on a log scale


class WrongModel:
    """A `Curve`. The terms depend on the ratios of the sizes, and then scale with their total.

    Up to `exact` different ratios in one call are each expanded; more are interpolated, on
    a grid in log ratios whose default `spacing` is good to about 0.1%. Local maxima are sought at
    ratios up to `searched`, and followed from there.
    """

    exact, spacing, searched = 64, 0.5, np.inf

    def __init__(self, belief: Belief) -> None:
        if (size := belief.extended.space.size) > MAX_PARAMETERS:
            raise ValueError(
                f"the learner has {size:,} free parameters, past the limit of {MAX_PARAMETERS} for "
                "a model other than the truth, or an unlabeled weight other than 1"
            )
        self.belief = belief
        self._expansions: dict[tuple[Any, ...], Expansion] = {}
        self._branches: dict[tuple[float, ...], Peaks] = {}

    def coarse(self, spacing: float) -> WrongModel:
        """The same curve for a search over all ratios, from a grid alone."""
        curve = copy(self)
        curve.exact, curve.spacing, curve.searched = 0, spacing, 1e4
        curve._expansions, curve._branches = dict(self._expansions), {}
        return curve

    def _cells(self, level: int) -> int:
        return len(self.belief.population.cells(0, level)[0].x)

    @cached_property
    def _costly(self) -> bool:
        """Whether the nodes are random, and the second level of them is the last within reach."""
        random = not self.belief.population.truth.rule(0).exact
        return random and self._cells(1) * self.belief.extended.space.size**2 > _MAX_WORK

    @cached_property
    def _resolution(self) -> tuple[int, float]:
        """The level of the rules at which the risk has stopped moving, and how much it moves."""
        belief, ones = self.belief, np.ones(len(self.belief.weights))
        # The limit at another ratio may need finer nodes. On a line it costs little to look.
        ratios = [ones, np.r_[1, 300, ones[2:]]][: 1 + (belief.model.n_features == 1)]

        def terms(level: int) -> Array:
            """The risk at a hundred examples, and the other floor."""
            found = [self._expand(sizes / sizes.sum(), ones, level).terms for sizes in ratios]
            found[1:] = [np.array([floor, 0, 0]) for floor, *_ in found[1:]]
            return np.asarray(np.multiply(found, [1, 0.01, 0.01]))

        # The rule suits the truth, and may be far too coarse for the learner's density. Two levels
        # that share most of their nodes would agree, and show nothing.
        coarse, error, old = 0, 0.0, terms(0)
        for level in range(1, 9 if len(ratios) > 1 else 5):
            if self._cells(level) < 1.4 * self._cells(coarse):
                continue
            gap = np.where((new := terms(level)) == old, 0.0, np.abs(new - old)).sum(1)
            size = np.abs(new[0, np.isfinite(new[0])]).sum() + new[-1, 0] * (len(new) > 1)
            error = float(np.fmin(gap.max() / (size + 1e-300), 1.0))
            if error < 1e-4:
                break
            coarse, old = level, new
            if error < 3e-4 or self._cells(level) * belief.extended.space.size**2 > _MAX_WORK:
                break
        return coarse, error

    @cached_property
    def plug_in(self) -> WrongModel:
        """The curve of maximum likelihood with the same beliefs."""
        belief = self.belief
        learner = MaximumLikelihood(belief.model, believes=belief.learner.believes)
        return WrongModel(Belief(belief.population, learner)) if belief.bayes else self

    @property
    def level(self) -> int:
        return 1 if self._costly else self._resolution[0]

    @property
    def error(self) -> float:
        return self._resolution[1]

    @property
    def diverges(self) -> bool:
        """Whether a score has no variance, or one that no training set would come near to."""
        ones, rule = np.ones(len(self.belief.weights)), self.belief.population.truth.rule(0)
        if not rule.exact and rule.mass.min() > RARE:  # no node is rare enough to show it
            return False
        return self._expand(ones / len(ones), ones, 0).remote > 0.2

    def error_at(self, *sizes: Array) -> float:
        """The relative error at the largest of these sizes, where nodes and rounding tell most."""
        rows = np.reshape(sizes, (len(sizes), -1)).T
        if not len(rows):
            return self.error
        largest = _capped(rows[[np.minimum(rows, 1e15).sum(1).argmax()]])[0]
        even = (_capped(largest[None], 1e6) == largest).all()  # then rounding is under 1e-4
        if even and self.belief.population.truth.rule(0).exact:
            return self.error
        scale = [1, *[1 / largest.sum()] * 2]
        ours, other = (self.expansion(largest, level=k) for k in (None, abs(self.level - 1)))
        # A lone size is its own check, if the errors of its terms are not let cancel.
        alone, gaps = self._costly and len(rows) == 1, (ours.terms - other.terms) * scale
        gap = np.abs(gaps).sum() if alone else abs(gaps.sum())
        gap += ours.rounding * ours.terms[2] * scale[2]
        error = float(np.nan_to_num(abs(gap / (ours.terms @ scale))))
        return error if alone else max(self.error, error)

    def expansion(
        self, sizes: Array, weight: float | None = None, level: int | None = None
    ) -> Expansion:
        """At one size of each kind, and the learner's own unlabeled weight or another."""
        weights, sizes = self.belief.weights.copy(), _capped(sizes[None])[0]
        weights[1] = weights[1] if weight is None else weight
        return self._expand(
            sizes / (sizes.sum() or 1.0), weights, self.level if level is None else level
        )

    def _expand(self, shares: Array, weights: Array, level: int) -> Expansion:
        if (key := (*np.log(shares).round(10), weights[1], level)) not in self._expansions:
            if (shares * weights).any():
                found = expand(
                    self.belief, shares, weights, self._peak(shares * weights, level), level
                )
            else:
                flat = np.zeros((self.belief.extended.space.size,) * 2)
                found = Expansion(np.array([0, 0, np.inf]), flat[0], flat[0], flat)
            self._expansions[key] = found
        return self._expansions[key]

    def _peak(self, counts: Array, level: int) -> Peaks:
        """θ*. A trace of the prior keeps it finite, and gives it a shape in every direction."""
        belief, rng = self.belief, np.random.default_rng(0)
        f = belief.expected(shape := limit_counts(counts), level)
        own = belief.fits_itself and belief.model.maximize(f.data[0], f.data[1])
        if own and not own.faults:  # a family's own fit is local, and its limit is where it leads
            starts = Peaks.at(f, u := f.locate(own.thetas), _guessed_root(belief, shape, u, level))
        else:
            # Nearby ratios share their local maxima, though not the order of these.
            near = np.maximum(shape / shape.max(), (shape > 0) / self.searched)
            if (key := tuple(np.round(np.log(near) / (2 * self.spacing)))) not in self._branches:
                rough = belief.expected(near * (most := 30 / near[near > 0].min()), 0)
                found = find_modes(rough, rng, np.inf)[:6]
                self._branches[key] = replace(found, root=found.root * most**0.5)
            found = self._branches[key]
            starts = Peaks.at(f, found.center, found.root / shape.max() ** 0.5)
        peak = climb(f, starts).distinct()[:1]
        if not len(peak):
            raise ValueError(
                f"the learner's {belief.model!r} gives no likelihood to some of the truth's "
                "examples, so it has no limit; widen its support, or change what it believes"
            )
        if not counts[0] and belief.model.classes is not None:
            # With no label, other namings may fit as well. As for a true model, take the best.
            namings = peak + climb(f, Peaks.at(f, relabeled(f, peak.center[0])))
            heights = replace(f, prior=None)(namings.center)
            namings = namings[heights > heights.max() - 1]
            peak = namings[[np.argmin([plug_in_risk(belief, u, 0) for u in namings.center])]]
        bare = f if belief.prior.narrowed else replace(f, prior=None)
        g: LogDensity = bare
        random = not belief.population.truth.rule(0).exact
        if random and (steady := Steadied(belief, f, peak.center[0])).ratios:
            # Along a ridge the nodes' error may have led far.
            peak = climb(steady, Peaks.at(steady, peak.center, peak.root), guessed=True)
            g = Steadied(belief, bare, peak.center[0])
        return replace(polish(g, Peaks.at(g, peak.center, peak.root)), root=peak.root)

    @quiet
    def terms(self, *sizes: Any) -> Array:
        """The floor, the bias term and the variance term, on a last axis."""
        return in_blocks(
            partial(self._terms, few=np.broadcast(*sizes).size <= 10**4), sizes, 4 ** len(sizes)
        )

    def _terms(self, sizes: Array, *, few: bool) -> Array:
        terms = self._within(capped := _capped(sizes), few=few)
        if (far := (capped < sizes).any(1)).any():
            # Past the cap each term is a + b / size, and its value at half the cap parts the two.
            half = self._within(_capped(sizes[far], _MAX_RATIO / 2), few=few)
            stays = np.clip(np.nan_to_num(2 - half / terms[far], nan=1), 0, 1)[:, 1:]
            terms[far, 1:] *= stays + (1 - stays) * (capped.sum(1) / sizes.sum(1))[far, None]
        return terms

    def _within(self, sizes: Array, *, few: bool) -> Array:
        total = np.maximum(sizes.sum(1, keepdims=True), 1e-300)
        ratios = np.log(sizes / np.where(sizes > 0, sizes, np.inf).min(1, keepdims=True))
        if few and len(np.unique(ratios.round(10), axis=0)) <= self.exact:
            terms, doubtful = np.empty((len(sizes), 3)), np.ones(len(sizes), bool)
        else:
            terms, doubtful = self._interpolated(sizes)
        for k in np.flatnonzero(doubtful & few & (self.exact > 0)):
            terms[k] = self.expansion(sizes[k]).terms
        return np.column_stack([terms[:, 0], terms[:, 1:] / total])

    def _interpolated(self, sizes: Array) -> tuple[Array, Array]:
        """By Lagrange's cubics in the log of each size over the first one that is not 0.

        The mask marks rows whose cubics span a jump of θ*, which third differences show.
        """
        first, held = (sizes > 0).argmax(1), sizes > 0
        t = np.log(sizes / sizes[np.arange(len(sizes)), first, None]) / self.spacing
        free = held & (np.arange(sizes.shape[1]) > first[:, None])
        low, part = np.divmod(np.where(free, t, 0.0), 1)
        nodes = np.arange(-1, 3)
        basis = [np.prod([(part - j) / (i - j) for j in nodes if j != i], 0) for i in nodes]
        terms, total = np.zeros((len(sizes), 3)), sizes.sum(1)
        logs = np.full([4] * (sizes.shape[1] - 1) + [len(sizes)], np.nan)  # of the corners' risk
        for corner in product([1], *[range(4)] * (sizes.shape[1] - 1)):
            factor = np.prod([basis[i][:, k] for k, i in enumerate(corner)], 0)
            used = np.flatnonzero(factor)
            points = np.exp(self.spacing * (low[used] + nodes[list(corner)])) * held[used]
            points, index = np.unique(points, axis=0, return_inverse=True)
            values = np.reshape([self.expansion(point).terms for point in points], (-1, 3))
            terms[used] += factor[used, None] * np.arcsinh(values / _KNEES)[index]
            logs[corner[1:]][used] = np.log(values[index, 0] + values[index, 2] / total[used])
        thirds = [np.diff(logs, 3, k).reshape(-1, len(sizes)) for k in range(logs.ndim - 1)]
        jumps = (np.abs(np.vstack(thirds)) > 0.1).any(0)
        terms = np.asarray(np.sinh(terms) * _KNEES)
        terms = np.fmax(np.nan_to_num(terms, nan=np.inf, posinf=np.inf), [0, -np.inf, -np.inf])
        return terms, jumps

    def risk(self, *sizes: Any) -> Array:
        return np.asarray(self.terms(*sizes).sum(-1))

    @quiet
    def slopes(self, *sizes: Any) -> Array:
        """By differences, which at a size of 0 are one-sided."""
        here = np.stack(np.broadcast_arrays(*sizes), -1).astype(float)[..., None, :]
        least = np.where(here > 0, here, np.inf).min(-1, keepdims=True)
        steps = np.where(np.eye(len(sizes)), np.where(here > 0, here / 100, least / 1e4), 0.0)
        steps[np.isinf(steps)] = 0.0
        ends = np.array([here + steps, np.maximum(here - steps, 0)])
        high, low = self.risk(*np.moveaxis(ends, -1, 0))
        return np.asarray(np.nan_to_num((high - low) / (ends[0] - ends[1]).sum(-1)))


def own_curve(belief: Belief) -> Curve:
    """A learner's theory, which for a true model at full weight is the population's."""
    if belief.true and belief.weights[1] == 1:
        return belief.population.curve
    if belief.true and isinstance(curve := belief.population.curve, FirstOrder):
        return replace(curve, discount=belief.weights[1])
    return WrongModel(belief)


def _guessed_root(belief: Belief, counts: Array, u: Array, level: int) -> Array:
    """The shape of the peak at u if the model were true, which spares the climb a Hessian."""
    total = (unit := np.eye(u.size)).copy()
    for kind in np.flatnonzero(counts).tolist():
        cells = belief.population.cells(kind, level)[0]
        scores = slopes(belief, kind, u[0], 1e-4 * unit, cells) / 1e-4
        total += counts[kind] * gram(scores, cells.counts[0])
    values, vectors = np.linalg.eigh(total)
    return np.asarray(vectors / np.sqrt(np.maximum(values, 1)))


def _capped(sizes: Array, ratio: float = _MAX_RATIO) -> Array:
    least = sizes.min(1, keepdims=True, where=sizes > 0, initial=1e100)
    return np.asarray(np.minimum(sizes, ratio * least))
