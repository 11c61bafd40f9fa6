"""From a pilot's trials to its curve: a floor, and an excess that falls as a power of the sizes.

A power law through the held-out losses is too noisy to tell how much loss is left to remove. So
that excess is taken to lie between two measures, which err in different ways:

- half the gap between held-out and training loss, which is the trace of the theory;
- the rise in held-out loss with fewer labels, which must be positive, and is read as a power.

Every quantity here has a last axis of draws. The first draw weighs the rows alike and takes the
median of all that is unknown, and gives the estimate. The others give the intervals.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp
lazy from scipy.sparse import csr_array

from ..numerics.arrays import Array
from .curve import PilotCurve
from .trials import Trials

_DRAWS = 1000
_POWERS = 0.35, 1.0  # from a rough rule in many dimensions to a parametric one
# These two come from public tables: the truth's median ratio to the measures, which miss a bias
# that only more labels remove, and the spread of its log that the noise of the rows leaves over.
_MISSED, _DOUBT = 1.3, 0.25
_START = 10  # labels that a first guess is worth. Without them a curve would be infinite at n = 0
# A row sways the held-out loss twice, as a test and as training. Its variance is then between one
# and two times the plain one, and weights of this gamma shape give one and a half.
_SHAPE = 2 / 3
_REACH = 50.0  # unlabeled rows to a label, at which half of all that they can tell is told


def extrapolate(
    trials: Trials, groups: Array, m: int, most: float, ceiling: float, rng: np.random.Generator
) -> PilotCurve:
    """The curve of a pilot with m unlabeled rows. Its draws reweigh the `groups` of rows.

    No row is counted past the `most` that the learner uses, and no loss is above the `ceiling`.
    """
    n, blocks = len(groups), groups % 500  # merged, so that the weights take little memory
    member = csr_array((np.ones(n), (np.arange(n), blocks)))
    weights, chances = rng.gamma(_SHAPE, size=(member.shape[1], _DRAWS)), rng.random((11, _DRAWS))
    weights[:, 0], chances[:, 0] = 1, 0.5
    weights /= member.sum(0) @ weights
    unit = trials.losses.max()  # so that no square overflows, and a loss of 0 stays 0
    trials = replace(trials, losses=trials.losses / (unit or 1))
    rows = np.array([trials.by_row(trials.test), trials.by_row(trials.train)])
    held, seen = (rows.reshape(-1, n) @ member @ weights).reshape(2, 3, 2, -1) + 1e-300

    excess, alpha = _excess(trials.sizes + _START, held, seen, chances[:4])
    terms = _terms(trials, held, excess, alpha, chances[4:10])
    terms[:3] *= unit
    # The pilot may have missed some of the worst rows: up to three, at the end of the interval.
    terms[0] += trials.worst / n * np.maximum(-np.log(2 * chances[10]), 0)
    return PilotCurve(n, m, *(partial(_loss, each, most, ceiling) for each in (terms[:, 0], terms)))


def _loss(terms: Array, most: float, ceiling: float, n: Array, m: Array) -> Array:
    """The loss, with n^−α (n + m)^−β in its excess. In that term m fades past reach · n."""
    floor, scale, harm, alpha, beta, reach, knee = terms
    per_row = n / np.minimum(m, most)
    excess = scale * (n + _START) ** -alpha * (n + n / (per_row + 1 / reach)) ** -beta
    return np.asarray(np.minimum(floor + excess + harm / (1 + knee * per_row), ceiling))


def _excess(sizes: Array, held: Array, seen: Array, chances: Array) -> tuple[Array, Array]:
    """Each arm's excess at level 0, and the power of n by which it falls."""
    tail, power, trust, doubt = chances
    rises = held[1:] - held[0]
    rise, error = rises[..., :1], rises.std(-1, keepdims=True) + 1e-300
    rise = rise - error * ndtri_exp(np.log(tail) + log_ndtr(rise / error))  # a normal, cut at 0
    alpha = np.interp(power, (0, 1), _POWERS)
    per_excess = (sizes[0] / sizes[1:, None, None]) ** alpha - 1
    # A gap that surely grows faster than that shows a breakdown, as of least squares near n = p.
    gaps = held - seen
    sure = np.maximum(gaps[0, :, :1], 2 * gaps[0].std(1, keepdims=True) + held[0] / sizes[0])
    from_rise = rise.sum(0) / np.maximum(per_excess, gaps[1:, :, :1] / sure - 1).sum(0)
    # The gap is too small where a learner is stiff, and too large where it repeats its labels.
    from_gap = np.clip(gaps[0] / 2, from_rise / 3, from_rise * (1 + 4 * seen[0] / held[0]))
    excess = _MISSED * from_rise**trust * from_gap ** (1 - trust) * np.exp(_DOUBT * ndtri(doubt))
    return np.minimum(excess, held[0]), alpha


def _terms(trials: Trials, held: Array, excess: Array, alpha: Array, chances: Array) -> Array:
    """The terms of `_loss`. The better arm gives the floor, and the rows' effect the other arm."""
    n, scale = trials.train.shape[1], excess * (trials.sizes[0] + _START) ** alpha
    mixing, (luck, reach, knee) = np.log(chances[:3]), ndtri(chances[3:])
    reach, knee = _REACH * np.exp(reach), np.exp(knee)

    # The unlabeled rows' effect, as a ratio of losses, at each level.
    small = held[0].max(0) / n  # one row's share, so that a loss of 0 gives no infinite ratio
    effects = np.log((held[:, 0] + small) / (held[:, 1] + small))
    if trials.hidden:
        size, effect = trials.sizes[2], effects[2] + luck * _luck(trials)
    else:
        # Any mean of the levels will do, once each is within two standard errors of the first.
        apart = effects - effects[0]
        apart, limit = apart[:, :1], 2 * apart.std(1, keepdims=True)
        size, effect = n, np.average(effects - apart + apart.clip(-limit, limit), 0, mixing)

    helped = (effect > 0) & (not trials.hidden)
    excess, scale, now = (np.where(helped, both[1], both[0]) for both in (excess, scale, held[0]))
    floor, there = now - excess, scale * (size + _START) ** -alpha
    change = (floor + there + small) * np.expm1(np.abs(effect))
    per_row = size / trials.pool.max()
    rows = 1 + 1 / (per_row + 1 / reach)
    beta = np.where(effect > 0, np.log1p(change / (there + small)) / np.log(rows), 0)
    harm = np.where(effect < 0, change * (1 + knee * per_row), 0)

    # The curve passes through the better arm at the pilot's own sizes.
    rows = np.where(helped, rows, 1)
    slower = np.minimum(beta / rows, alpha / 2)  # labels are rows too, which β has counted
    scale, alpha = scale * (n + _START) ** -slower * (n * rows) ** beta, alpha - slower
    return np.array([floor, scale, harm, alpha, beta, reach, knee])


def _luck(trials: Trials) -> float:
    """The standard error of the effect that comes from which rows each fit was given."""
    fits = trials.pool > 0
    test, (alone, both) = trials.test[fits], trials.losses[:, fits]
    changes = (alone - both) * test
    own = (changes - test * changes.sum(0) / test.sum(0)).sum(1) / test.sum(1)  # net of the rows'
    return float(own.std() / np.sqrt(len(own)) / (((alone + both) / 2)[test].mean() + 1e-300))
