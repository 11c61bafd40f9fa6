"""The unlabeled weight of least expected risk: what "auto" and `assess` share.

Under a wrong model, labeled and unlabeled rows pull toward different classifiers (Cozman, Cohen
and Cirelo, 2003). Three tests give the chance P that the model is wrong, and a weight costs

    (1 − P) × its loss if the full fit is the truth  +  P × (its loss on the labels + optimism),

in log loss, summed over as many rows as are labeled.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaincc, huber, log_softmax, ndtr, softmax

from ..models.family import Family
from ..models.rows import Fits, Rows
from ..models.space import Thetas
from ..numerics.arrays import Array, blocks, log_sum_exp, quiet
from .smooth_test import DEGREE, p_value, power_sums

type Fit = Callable[[Rows, Rows, Thetas | None], Fits]
"""Maximum likelihood on labeled and unlabeled rows, uphill from each set's θ if one is given."""

_SHARE = 1 / 8  # λ in the prior: the rule's one choice, between false alarms and missed ones

# These set how finely the rule is computed. They draw no line.
_STAND_IN, *_RUNGS = 1 / 16, 1 / 4, 1, 4  # about what all unlabeled rows weigh over all labeled
_FOLDS, _DRAWS, _ROWS_PER_LABEL = 5, 2048, 200


@quiet
def choose_weights(
    model: Family, labeled: Rows, unlabeled: Rows, fit: Fit, rng: np.random.Generator
) -> tuple[Array, Fits]:
    """The unlabeled weight for each training set, and the fit at it."""
    pilots = Pilots.of(model, labeled, unlabeled, fit, rng)
    weights, fits, doubtful = np.ones(len(pilots.least)), pilots.full, np.flatnonzero(~pilots.clear)
    width = _FOLDS * (labeled.take(slice(1)).x.size + unlabeled.take(slice(1)).x.size)
    for part in blocks(len(doubtful), width, size=2**22) if len(doubtful) else ():
        some = pilots.take(doubtful[part]).folded(rng)
        if not len(sets := doubtful[part][~some.clear]):
            continue
        evidence = some.take(np.flatnonzero(~some.clear)).weigh(rng)
        for rung in np.unique(evidence.choice):
            chosen = np.flatnonzero(evidence.choice == rung)
            weights[sets[chosen]] = evidence.weights[rung, chosen]
            fits = fits.put(sets[chosen], evidence.fits[rung].take(chosen))
    return weights, fits


class Evidence(NamedTuple):
    """The `fits` at rising `weights`, and the `choice` among them. Arrays end in the axis of sets.

    `held` counts the labeled rows of each fold, with a set's folds in a run, and `refits` are made
    without them. `if_wrong` is each weight's loss less that of the first, if the model is wrong.
    """

    weights: Array
    fits: list[Fits]
    choice: Array
    p_values: Array
    if_wrong: Array
    held: Rows
    refits: list[Fits]


class Folds(NamedTuple):
    """The labeled rows `held` out, the refits at the two `ends`, and the optimism between those."""

    held: Rows
    ends: list[Fits]
    optimism: Array

    def take(self, sets: Array) -> Folds:
        own = (_FOLDS * sets[:, None] + np.arange(_FOLDS)).ravel()
        return Folds(self.held.take(own), [end.take(own) for end in self.ends], self.optimism[sets])


@dataclass(frozen=True)
class Pilots:
    """Training sets, fitted to labels `alone` (at the weight `least`) and at `full` weight.

    `change` is the rise in the labels' loss from the one to the other. `tests` holds the p-values
    of the full fit's confidence, of one population, and of the model's law for the features.
    """

    model: Family
    fit: Fit
    labeled: Rows
    unlabeled: Rows
    least: Array
    alone: Fits
    full: Fits
    change: Array
    tests: Array
    folds: Folds | None = None

    @classmethod
    def of(
        cls, model: Family, labeled: Rows, unlabeled: Rows, fit: Fit, rng: np.random.Generator
    ) -> Self:
        least, alone = _alone(fit, labeled, unlabeled, None)
        full = fit(labeled, unlabeled, None)
        before, after = (log_losses(model, fits.thetas, labeled) for fits in (alone, full))
        change = np.vecdot(after - before, labeled.counts)
        # Twice as many draws as examples leave a test most of its power, but are worth their cost
        # only as far as the labels hint at harm.
        wanted = np.minimum(2 * (labeled.sizes + unlabeled.sizes) / _DRAWS, change**2).clip(1, 16)
        sizes, tests = _DRAWS * 2 ** np.round(np.log2(wanted)).astype(int), np.ones((2, len(least)))
        for size in np.unique(sizes):
            same = np.flatnonzero(sizes == size)
            for part in blocks(len(same), model.n_features * (size + unlabeled.x.shape[-2])):
                thetas = full.thetas.take(sets := same[part])
                kinds = (
                    labeled.take(sets),
                    unlabeled.take(sets),
                    model.generate_each(thetas, size, rng),
                )
                first, second, drawn = power_sums([_features(model, thetas, k) for k in kinds])
                tests[:, sets] = p_value(first, second, 2), p_value(first + second, drawn, DEGREE)
        tests = np.vstack([_confidence(model, full.thetas, labeled), tests])
        return cls(model, fit, labeled, unlabeled, least, alone, full, change, tests)

    def take(self, sets: Array) -> Pilots:
        labeled, unlabeled = self.labeled.take(sets), self.unlabeled.take(sets).occupied()
        labeled, folds = (
            (labeled, self.folds.take(sets)) if self.folds else (labeled.occupied(), None)
        )
        ends = self.least[sets], self.alone.take(sets), self.full.take(sets)
        tests = self.change[sets], self.tests[:, sets]
        return Pilots(self.model, self.fit, labeled, unlabeled, *ends, *tests, folds)

    def doubt(self, p_values: Array) -> Array:
        """The chance that the model is wrong. With no fit at full weight, it is.

        A wrong model upsets any of the 7 nonempty sets of tests, each as likely. The prior odds
        are n / (n + λm): even at first, and then falling just as a true model's risk does in a
        direction of share λ, so that false alarms never come to outweigh that risk.
        """
        n, m = self.labeled.sizes, self.unlabeled.sizes
        odds = n / (n + _SHARE * m) * ((1 + bayes_factor(p_values)).prod(0) - 1) / 7
        odds[list(self.full.faults)] = np.inf
        return np.asarray(1 - 1 / (1 + odds))

    @property
    def p_values(self) -> Array:
        """First that of the `change`, which is a log likelihood ratio and so about half a χ².

        Its degrees of freedom are the optimism that full weight removes, and one for its error.
        Until there are `folds` to show it, that counts as none, which can only raise the doubt.
        A full fit that is too sure of itself shows the same fault, and the two tests seldom differ
        by chance, so the lesser p-value stands for both.
        """
        optimism = self.folds.optimism if self.folds else 0.0
        agreement = gammaincc((np.maximum(optimism, 0) + 1) / 2, np.maximum(self.change, 0))
        return np.vstack([np.minimum(agreement, self.tests[0]), self.tests[1:]])

    @property
    def faint(self) -> Array:
        """The sets whose classes overlap so much that full weight would follow noise in x.

        If every class is free, x shows their gap only in its third moments. So where x explains
        the share ρ of the label's variance, m unlabeled rows tell about as much as mρ³ labels.
        Unlabeled rows that are few have too little say for that to matter.
        """
        if not self.model.anonymous:
            return np.zeros(len(self.least), bool)
        n, counts = self.labeled.sizes, self.labeled.counts
        q = np.nan_to_num(softmax(self.model.log_table(self.alone.thetas, self.labeled.x), 0))
        chance = np.square(np.vecdot(q, counts) / n).sum(0)
        skill = np.vecdot(q * q, counts).sum(0) / n
        m, explained = self.unlabeled.sizes, (skill - chance) / (1 - chance)
        return np.asarray((m * explained**3 < n / 2) & (m > _RUNGS[-1] * n))

    @property
    def clear(self) -> Array:
        """The sets that keep full weight, since the model is likelier right than wrong."""
        nothing_to_weigh = self.labeled.sizes * self.unlabeled.sizes == 0
        return np.asarray((self.doubt(self.p_values) < 0.5) & ~self.faint | nothing_to_weigh)

    def folded(self, rng: np.random.Generator) -> Pilots:
        """With `folds`: the fits at both ends are made again without each."""
        held = self.labeled.take(self._owner)
        held = replace(held, counts=_deal(self.model, self.labeled, rng))
        kept, pool = self._kept(held)
        alone = _alone(self.fit, kept, pool, self.alone.thetas.take(self._owner))[1]
        ends = [alone, self.fit(kept, pool, self.full.thetas.take(self._owner))]
        optimism = self._scored([self.alone, self.full], ends, held)[1]
        return replace(self, folds=Folds(held, ends, optimism[0] - optimism[1]))

    @property
    def _owner(self) -> Array:
        return np.arange(len(self.least)).repeat(_FOLDS)

    def _kept(self, held: Rows, weights: Array | None = None) -> tuple[Rows, Rows]:
        """The rows that each fold's fit sees, at each set's unlabeled weight."""
        pool = _thinned(self.unlabeled, _ROWS_PER_LABEL * self.labeled.sizes)
        kept = replace(held, counts=self.labeled.counts[self._owner] - held.counts)
        return kept, (pool if weights is None else pool.scaled(weights)).take(self._owner)

    def _scored(self, fits: list[Fits], refits: list[Fits], held: Rows) -> tuple[Array, Array]:
        """Each fit's loss on its own labeled rows, and the optimism in that."""
        seen = np.array([log_losses(self.model, fit.thetas, self.labeled) for fit in fits])
        unseen = np.array([log_losses(self.model, fit.thetas, held) for fit in refits])
        optimism = _optimism(unseen - seen[:, self._owner], held.counts)
        return np.vecdot(seen - seen[0], self.labeled.counts), optimism

    def weigh(self, rng: np.random.Generator) -> Evidence:
        """Fit at the weights between, whole and by folds, and choose."""
        if self.folds is None:
            return self.folded(rng).weigh(rng)
        model, labeled, (held, (first, last), _) = self.model, self.labeled, self.folds
        between = [_weight(rung, labeled, self.unlabeled) for rung in _RUNGS]
        weights = np.array([self.least, *between, np.ones_like(self.least)])
        fits = [self.fit(labeled, self.unlabeled.scaled(weight), None) for weight in between]
        refits = [
            self.fit(*self._kept(held, weight), whole.thetas.take(self._owner))
            for weight, whole in zip(between, fits, strict=True)
        ]
        fits, refits = [self.alone, *fits, self.full], [first, *refits, last]
        p_values = self.p_values
        change, optimism = self._scored(fits, refits, held)
        if_wrong = change + optimism - optimism[0]

        # A divergence is the mean log ratio, and to second order half its mean square. Huber's
        # function is the one where it is large and the other where small, with far less noise.
        drawn = model.generate_each(self.full.thetas, _DRAWS, rng)
        losses = np.array([log_losses(model, fit.thetas, drawn) for fit in fits])
        if_right, doubt = huber(1, losses - losses[-1]).mean(2), self.doubt(p_values)
        risk = (1 - doubt) * labeled.sizes * if_right + doubt * if_wrong
        risk[-1, self.faint] = np.finfo(float).max  # a last resort
        for rung, fit in enumerate(fits):
            risk[rung, list(fit.faults)] = np.inf
        choice = np.where(self.clear, len(fits) - 1, risk.argmin(0))
        return Evidence(weights, fits, choice, p_values, if_wrong, held, refits)


def bayes_factor(p: Array) -> Array:
    """The mean over κ in (0, 1) of κ p^(κ − 1), which is a density for p if its test is upset."""
    surprise = np.clip(-np.log(p), 1e-4, 200)
    return np.asarray((np.expm1(surprise) - surprise) / surprise**2)


def log_losses(model: Family, thetas: Thetas, rows: Rows) -> Array:
    """−log p_θ(y | x) as (sets, rows). An impossible label costs what the least float would."""
    losses = model.log_marginal(thetas, rows.x) - model.log_joint(thetas, rows.x, rows.y)
    return np.asarray(np.fmin(losses, 745.0))


def _confidence(model: Family, thetas: Thetas, rows: Rows) -> Array:
    """The p-value of the likelihood ratio for scaling down the log odds, as wrong labels would."""
    if model.classes is None:
        return np.ones(thetas.count)
    table = np.fmax(log_softmax(model.log_table(thetas, rows.x), 0), -745.0)
    own = np.take_along_axis(table, np.broadcast_to(rows.y, table.shape[1:])[None], 0)[0]
    scales = 1 - np.r_[0, np.geomspace(0.04, 0.9, 7)]
    heights = np.array([np.vecdot(s * own - log_sum_exp(s * table), rows.counts) for s in scales])
    return np.asarray(ndtr(-np.sqrt(2 * (heights.max(0) - heights[0]))))


def _features(model: Family, thetas: Thetas, rows: Rows) -> tuple[Array, Array]:
    """The features, with the fitted log density to speak for their dependence; and the counts."""
    density = model.log_marginal(thetas, rows.x)
    values = np.empty((thetas.count, 1 + rows.x.shape[-1], rows.x.shape[-2]))
    values[:, 0], values[:, 1:] = np.where(np.isfinite(density), density, 0.0), rows.x.mT
    return values, rows.counts


def _weight(rung: float, labeled: Rows, unlabeled: Rows) -> Array:
    return np.asarray(rung * labeled.sizes / (rung * labeled.sizes + unlabeled.sizes))


def _alone(fit: Fit, labeled: Rows, unlabeled: Rows, near: Thetas | None) -> tuple[Array, Fits]:
    """A weight of 0 and the fit at it. Where labels alone have none, a slight weight stands in."""
    weights, fits = np.zeros(len(labeled.counts)), fit(labeled, unlabeled.scaled(0.0), near)
    if fits.faults:
        sets = np.array(sorted(fits.faults))
        weights[sets] = np.nan_to_num(_weight(_STAND_IN, labeled, unlabeled)[sets])
        pool = unlabeled.take(sets).scaled(weights[sets])
        fits = fits.put(sets, fit(labeled.take(sets), pool, None))
    return weights, fits


def _deal(model: Family, labeled: Rows, rng: np.random.Generator) -> Array:
    """The counts in each fold of each set. A class that falls in one fold is never held out.

    The deal is random, since folds balanced by class would hide the error in the classes' shares.
    """
    whole = np.ceil(labeled.counts).astype(np.int64)
    shares = rng.multinomial(whole, [1 / _FOLDS] * _FOLDS).mT / np.maximum(whole, 1)[:, None]
    for k in range(len(model.labels) or 1):
        member = (labeled.y[..., None, :] == k) | (model.classes is None)
        alone = (shares * member).any(2).sum(1) == 1
        shares *= ~(member & alone[:, None, None])
    return np.asarray(shares * labeled.counts[:, None]).reshape(-1, whole.shape[1])


def _optimism(gaps: Array, counts: Array) -> Array:
    """For each weight and set, the sum of the `gaps` between held-out and training losses.

    A row's gap is its leverage, which is at most 1, unless a fold's fit broke down for want of it.
    As many such rows as there are folds may be accidents, so the largest gaps count as the next.
    Past 3 nats, a row is simply misjudged, and by how much is noise that would decide the sum.
    """
    counts = counts.reshape(-1, _FOLDS * counts.shape[1])
    gaps = np.where(counts > 0, gaps.reshape(len(gaps), *counts.shape), 0.0)
    limit = np.sort(gaps)[..., -_FOLDS, None].clip(1, 3)
    # Half of a gap is the held-out row's excess, which is larger for a fit to fewer rows.
    return np.asarray(np.vecdot(gaps.clip(-limit, limit), counts) * 2 / (1 + 1 / (1 - 1 / _FOLDS)))


def _thinned(rows: Rows, limit: Array) -> Rows:
    """For each set that has over `limit` rows, that many evenly spaced ones in their place."""
    share = (rows.sizes / limit)[:, None]
    counts = share * np.diff(np.round(rows.counts.cumsum(1) / share), prepend=0)
    many = np.count_nonzero(rows.counts, axis=1) > limit
    return replace(rows, counts=np.where(many[:, None], counts, rows.counts)).occupied()
