"""`Trials`: a learner fitted to parts of a pilot's labels, and scored on the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtrc

from ..losses.base import Loss
from ..numerics.arrays import Array
from ..numerics.parallel import Map, progress_bar, tracked
from ..tables.candidates import Candidate
from ..tables.pilot import Sample, folds

type Shares = tuple[tuple[int, int], ...]
"""For each level, the number of folds that a fit learns from, and the number in all."""

_SHARES, _LARGER = ((4, 5), (1, 2), (1, 4)), ((4, 5), (2, 3), (2, 4))
_PROBES = 400  # unlabeled rows that are predicted, to compare them with the labeled ones
_PLENTY = 400  # labeled rows, past which one round of splits is precise enough


@dataclass(frozen=True)
class Trials:
    """Fits to four fifths, a half and a quarter of the labels: the `level` of each is 0, 1 or 2.

    A learner that fails on so few gets two thirds and a half instead.

    Attributes
    ----------
    train, test : (fits, rows)
        Masks of the labeled rows.
    pool : (fits,)
        The unlabeled rows that the fit's second arm has. If 0, that arm is the first again.
    losses : (2, fits, rows)
        Each row's loss, with labels alone and then with the unlabeled rows.
    worst : float
        The loss on a row so rare that the pilot may have none like it.
    hidden : bool
        Whether hidden labels stood in for unlabeled rows, which the pilot has too few of.
    alike : float
        The p-value for labeled and unlabeled rows being from one population.
    """

    level: Array
    train: Array
    test: Array
    pool: Array
    losses: Array
    worst: float
    hidden: bool
    alike: float

    @property
    def sizes(self) -> Array:
        """The mean number of labels in the fits of each level."""
        return np.bincount(self.level, self.train.sum(1)) / np.bincount(self.level)

    def by_row(self, mask: Array) -> Array:
        """Each row's mean loss over the fits that `mask` marks for it, as (levels, arms, rows)."""
        marked = mask & (self.level == np.arange(3)[:, None])[:, None, :, None]
        return np.asarray((self.losses * marked).sum(2) / marked.sum(2))


def run_trials(
    candidate: Candidate,
    sample: Sample,
    loss: Loss,
    rng: np.random.Generator,
    spread: Map,
    progress: bool | None,
    shares: Shares = _SHARES,
) -> Trials:
    """Fit `candidate` to each split, with and without the unlabeled rows, on the same seeds."""
    n, m = len(sample.y), len(sample.cells) - len(sample.y)
    hidden, rounds = candidate.semi_supervised and m < n / 2, 1 + (n <= _PLENTY)
    splits = []
    for level, (used, count) in enumerate(shares):
        for _ in range(rounds if level < 2 else 3 if hidden else 1):
            fold = folds(sample.y, sample.groups, count, rng)
            for turn in (fold + np.arange(count)[:, None]) % count:
                train = turn * used % count < used  # evenly spaced, as each class's rows are
                splits.append((level, train, turn == 1 if hidden else ~train))
    levels, trains, tests = map(np.array, zip(*splits, strict=True))

    asked, seeds = np.arange(n + min(m, _PROBES)), rng.integers(2**31, size=len(splits)).tolist()
    pools = [np.r_[np.flatnonzero(~(a | b)), n : n + m] for a, b in zip(trains, tests, strict=True)]
    paired = np.flatnonzero(candidate.semi_supervised & (levels >= 2 * hidden))
    tasks = [(k, asked[:0]) for k in range(len(splits))] + [(k, pools[k]) for k in paired]
    items = [(np.flatnonzero(trains[k]), pool, asked, seeds[k]) for k, pool in tasks]
    try:
        with progress_bar(progress, len(items), "assess") as advance:
            results = tracked(spread, advance, 1, partial(_attempt, candidate), items)
    except ValueError:  # as when a quarter of the labels lacks a rare class
        if shares == _LARGER:
            raise
        return run_trials(candidate, sample, loss, rng, spread, progress, _LARGER)
    laws = np.array([results[: len(splits)]] * 2)
    laws[1, paired] = np.reshape(results[len(splits) :], laws[1, paired].shape)
    pool = np.zeros(len(splits))
    pool[paired] = [len(pools[k]) for k in paired]

    laws = laws.reshape(2, len(splits), len(asked), -1)
    owner = np.r_[tests[:5].argmax(0), np.arange(len(asked) - n) % 5]
    alike = _alike(sample, laws[0, owner, asked])
    losses = regret(loss, sample.targets(), laws[:, :, :n])
    worst = losses[1, levels == 0].max()
    if sample.classes:  # its surest prediction may yet be wrong, at odds of up to 1 in n
        least = max(laws[1, levels == 0].min(), 1 / n)
        worst = max(worst, regret(loss, np.eye(2)[0], np.array([[least, 1 - least]])).item())
    else:  # a squared error has no bound, and passes the largest seen
        worst *= 2
    return Trials(levels, trains, tests, pool, losses, worst, hidden, alike)


def _attempt(candidate: Callable[..., Array], task: tuple[Array, Array, Array, int]) -> Array:
    try:
        found = candidate(*task)
        if not np.isfinite(found).all():
            raise ValueError("its predictions are not all finite")
    except ValueError as error:
        raise ValueError(
            f"assess fits the learner to parts of the pilot, and it failed on {len(task[0])} "
            f"labeled and {len(task[1])} unlabeled rows: {error}"
        ) from error
    return found


def regret(loss: Loss, truth: Array, laws: Array) -> Array:
    """Along the last axis lie the classes' probabilities, or just the mean of a real label.

    Where `truth` is sure of each row's class, the regret is the loss on that row.
    """
    if laws.shape[-1] == 1:
        return np.asarray(np.square(truth - laws)[..., 0])
    log_p, log_q = (np.moveaxis(np.log(law), -1, 0) for law in np.broadcast_arrays(truth, laws))
    y = np.indices(log_q.shape, sparse=True)[0]
    return loss.regret(log_p, loss.decide(log_q, y), y)


def _alike(sample: Sample, predictions: Array) -> float:
    """χ² tests on the quartiles of each column and of the predictions, with Bonferroni's bound.

    The predictions, which are of rows that the fit never saw, show labels picked class by class.
    """
    n, found = len(sample.y), [1.0]
    for column in (*sample.cells.T, *predictions.T) if len(sample.cells) > n else ():
        edges = np.unique(np.nanquantile(column, [0.25, 0.5, 0.75]))
        place = edges.searchsorted(column) + edges.searchsorted(column, "right")
        place[np.isnan(column)] = 7
        counts = np.array([np.bincount(part, minlength=8) for part in (place[:n], place[n:])])
        expected = np.outer(counts.sum(1), counts.sum(0)) / len(column)
        kept = expected.min(0) >= 5  # the usual least count for the χ² law
        if kept.sum() > 1:
            statistic = (np.square(counts - expected) / expected)[:, kept].sum()
            # Related rows tell no more than one of them would, at worst.
            found.append(chdtrc(kept.sum() - 1, statistic * (sample.groups.max() + 1) / n))
    return float(min(1.0, min(found) * len(found)))
