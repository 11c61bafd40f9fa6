"""The search for every peak that matters, among them the other ways to name the clusters."""

from dataclasses import replace
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from ..kinds.extended import ExtendedModel
from ..models.family import Family
from ..models.rows import Rows
from ..models.space import Thetas
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.modes import Peaks, climb, polish, triangular
from .objective import Objective
from .summary import summarize

MAX_MODES = 48
MAX_PERMUTED = 4
MAX_SCANNED = 6  # parameters, past which random points seldom land in a new basin
MAX_VACANT = 2000  # past so many unlabeled rows, a class that owns none of them is ruled out
PLATEAU = 30.0  # how many times wider than a peak a region must be to need nodes of its own
_CANDIDATES = 256
_DEPTH = 30.0  # nats


class Hints(NamedTuple):
    """What a simulation knows of its training sets. It only says where to look, and how hard.

    The sets have the `peaks` on average, and each moves the first by about its `shift`. A rare set
    has a peak of its own near one of the `outposts`. The peaks' shapes hold only for a fit to the
    `whole` of the data.
    """

    peaks: Peaks | None = None
    outposts: Array = np.empty(0)
    shift: Array | float = 0.0
    effort: int = 1
    anneal: bool = False
    whole: bool = True

    def first(self, size: int) -> Hints:
        """The hints for a fit of the first parameters alone, to another part of the data."""
        if (peaks := self.peaks) is None:
            return self
        own = replace(peaks, center=peaks.center[:, :size], root=triangular(peaks.root[:, :size]))
        return Hints(own, self.outposts[..., :size], whole=False)


def find_modes(f: Objective, rng: np.random.Generator, depth: float = _DEPTH) -> Peaks:
    """Return the local maxima for one training set, highest first, down to a negligible mass.

    The search starts from the family's own fit, and from the best of many random points. It
    then tries each way of handing the best peak's clusters to the classes.
    """
    model, size = f.extended.model, f.space.size
    rough, shaped = replace(f, data=summarize(f.data)), f.prior is not None
    points = _family_fit(rough)
    if not len(points) or not (is_unimodal(f.extended) or size > MAX_SCANNED):
        scanned = scan(rough, rng, 1 if is_unimodal(f.extended) else 10)
        points = np.vstack([points, scanned[: 10 if size <= MAX_SCANNED else 2]])
    peaks = climb(rough, Peaks.at(rough, points), shaped=shaped).distinct()
    if not len(peaks):
        raise ValueError(
            f"the data has no likelihood under {model!r} at any theta that was tried; "
            "check the support and the bounds"
        )
    if rough.data is not f.data:
        starts = Peaks.at(f, peaks.center[:6], peaks.root[:6])
        peaks = climb(f, starts, guessed=True, shaped=shaped).distinct()
    if model.classes is not None and not is_unimodal(f.extended):
        peaks = _with_relabelings(f, rough, peaks)
    return weighty(f, peaks, depth) if shaped else peaks


def follow(f: Objective, hints: Hints, tolerance: float) -> Peaks:
    """Return each set's peaks, to `tolerance` deviations, from where the `hints` say."""
    count, size, starts = f.count, f.space.size, hints.peaks
    assert starts is not None
    centers = np.tile(starts.center[np.r_[0, : len(starts)]], (count, 1, 1))
    centers[:, 0] += hints.shift
    heights = f(centers, np.arange(count))
    heights[np.arange(count), (heights[:, 0] > heights[:, 1]) * 1] = -np.inf
    # A climb gains about half a chi-square on `size` degrees of freedom.
    sets, which = np.nonzero(heights >= heights.max(1, keepdims=True) - 25 - 2 * size)
    root, at = starts.root[np.maximum(which - 1, 0)], (sets, which)
    peaks = Peaks(sets, centers[at], root, heights[at], sets < 0)
    peaks = polish(f, peaks, tolerance, 12, guessed=hints.whole)
    lost = peaks[~peaks.converged]
    if len(hints.outposts):
        far = f(np.tile(hints.outposts, (count, 1, 1)), np.arange(count))
        sets = np.flatnonzero(far.max(1) > heights.max(1) - 2 * size - 6 * bool(f.prior))
        lost += Peaks.at(f, hints.outposts[far[sets].argmax(1)], starts.root[0], sets)
    if len(lost):
        lost = climb(f, lost, shaped=f.prior is not None)
        peaks = peaks[peaks.converged] + (lost if f.prior else polish(f, lost, tolerance))
    return peaks.distinct()


def is_unimodal(extended: ExtendedModel) -> bool:
    """Whether one peak is all that there can be. Another kind of example can bring its own."""
    return extended.model.unimodal and not extended.kinds


def weighty(f: Objective, peaks: Peaks, depth: float) -> Peaks:
    """Each set's peaks and vacancies, down to `depth` nats below its heaviest.

    A class with no labeled row may own no unlabeled row either. That region is low, and so no
    peak. But it is as wide as the prior, and may hold most of the mass.
    """
    (labeled, unlabeled, *extra), found = f.data, peaks
    first = np.searchsorted(peaks.sets, np.arange(f.count))
    rank = np.arange(len(peaks)) - first[peaks.sets]
    possible = (
        (unlabeled.sizes > 0) & (unlabeled.sizes <= MAX_VACANT) & (not is_unimodal(f.extended))
    )
    possible &= not any(rows.counts.any() for rows in extra)
    for k in range(len(f.extended.model.labels)):
        bare = possible & ~((labeled.y == k) * labeled.counts).any(1)
        if len(starts := peaks[bare[peaks.sets] & (rank < 4)]):
            vacant = replace(f, vacant=k)
            ends = climb(vacant, Peaks.at(vacant, starts.center, None, starts.sets)).distinct()
            best = peaks[first[ends.sets]]
            heavy = ends.log_mass > peaks.top(peaks.log_mass)[first[ends.sets]] - depth
            apart = best.distance2(ends.center[:, None])[:, 0] >= 4
            new = heavy & (apart | (ends.log_volume > best.log_volume + 1))
            found = found + ends[new] + companions(f, ends[new], best[new])
            depth = depth if not new.any() else np.inf  # a companion is light, and yet needed
    return found[found.log_mass >= found.top(found.log_mass) - depth]


def companions(f: Objective, vacancies: Peaks, peaks: Peaks) -> Peaks:
    """For a plateau, the place where the class would own the test point: its nodes step over it."""
    wide = vacancies.deviations > PLATEAU * peaks.deviations
    center = np.where(wide, peaks.center, vacancies.center)
    deviations = np.where(wide, 2 * peaks.deviations, vacancies.deviations)
    root, some = np.eye(wide.shape[1]) * deviations[:, None], wide.any(1)
    return Peaks.at(f, center[some], root[some], vacancies.sets[some])


def _family_fit(f: Objective) -> Array:
    """The family's own fit to the labeled and unlabeled rows, as no rows u or one."""
    fits = f.extended.model.maximize(f.data[0], f.data[1]) if f.data[0].counts.size else None
    if fits is None or fits.faults:
        return np.empty((0, f.space.size))
    return _inside(f, fits.thetas)


def _inside(f: Objective, base: Thetas) -> Array:
    u = f.locate(f.extended.guess(base))
    return np.asarray(u[np.isfinite(u).all(1)])


def candidates(f: Objective, rng: np.random.Generator, count: int) -> Array:
    """Random points all over the space."""
    space, shape = f.space, (count, f.space.size)
    u = rng.logistic(size=shape)
    seen = np.vstack([rows.x for rows in f.data])
    if len(seen):
        # An unbounded parameter is often a location or a scale of the features.
        values = rng.choice(seen.ravel(), shape)
        scales = np.log(
            np.abs(values - rng.choice(seen.ravel(), shape) * rng.integers(2, size=shape))
        )
        ends = np.concatenate(
            [np.full(p.free.sum(), getattr(p, "finite_ends", 2)) for p in space.parameters.values()]
        )
        guess = np.choose(ends, [values, np.where(np.isfinite(scales), scales, u), u])
        u = np.where(rng.random(shape) < 0.7, guess, u)
    u[0] = 0.0
    return u


def scan(f: Objective, rng: np.random.Generator, count: int) -> Array:
    """Random points that beat their neighbors, best first."""
    heights = f(u := candidates(f, rng, _CANDIDATES // (4 if count == 1 else 1)))
    order = np.argsort(-heights)[: len(u) // 2]
    if count == 1:
        return np.asarray(u[order[:1]])
    ranks = u.argsort(0).argsort(0)[order] / len(u)
    gaps = np.square(ranks[:, None] - ranks).sum(-1) + np.where(np.tri(len(order), k=-1), 0, np.inf)
    isolation = gaps.min(1)  # the distance to the nearest better point
    return np.asarray(u[order[np.sort(np.argsort(-isolation)[:count])]])


def _with_relabelings(f: Objective, rough: Objective, peaks: Peaks) -> Peaks:
    """Add the peaks that share a peak's law of x, until no new one is high enough to matter."""
    margin = _DEPTH / 2 if len(f.extended.model.labels) > MAX_PERMUTED else 0.0
    tried = np.zeros(len(peaks), bool)
    while len(peaks) <= MAX_MODES:
        waiting = np.where(tried, -np.inf, peaks.height)
        if waiting.max() < peaks.height.max() - margin:
            break
        tried[waiting.argmax()] = True
        starts = Peaks.at(f, relabeled(rough, peaks.center[waiting.argmax()]))
        if is_symmetric(f.extended):
            starts = starts[starts.height > peaks.height.max() - 2 * _DEPTH - 2 * f.space.size]
        found = climb(f, starts, shaped=f.prior is not None).distinct()
        # A fresh copy of a known peak must not displace it, or the search would never end.
        fresh = found[(peaks.distance2(found.center) > 2).all(0)]
        peaks, tried = peaks + fresh, np.r_[tried, np.zeros(len(fresh), bool)]
    return peaks[np.argsort(-peaks.height)]


def knows_relabelings(model: Family) -> bool:
    return type(model).relabel is not Family.relabel


def is_symmetric(extended: ExtendedModel) -> bool:
    """Whether `relabeled` lands on the other namings exactly, with nothing left to climb."""
    return knows_relabelings(extended.model) and not extended.kinds


def swaps(count: int) -> list[list[int]]:
    """Every order of `count` classes in which just two have changed places."""
    return [
        [{i: j, j: i}.get(k, k) for k in range(count)] for i, j in combinations(range(count), 2)
    ]


def relabeled(f: Objective, u: Array) -> Array:
    """The points that have about the same law of x as `u`, with its classes renamed."""
    model, base = f.extended.model, f.extended.base(f.space.constrain(u[None]))
    count = len(model.labels)
    # Past a few classes, swaps applied again and again reach the other orders.
    every = count <= MAX_PERMUTED
    orders = list(map(list, permutations(range(count))))[1:] if every else swaps(count)
    known = [other for order in orders if (other := model.relabel(base, order)) is not None]
    if known or not f.rows or not orders:
        return np.vstack([u[None][:0], *(_inside(f, other) for other in known)])
    # Label the rows as this peak would, rename the classes, and fit those labels.
    x = np.vstack([rows.x for rows in f.data])
    weight = np.concatenate([rows.counts[0] for rows in f.data])
    table = model.log_table(base, x)[:, 0]
    soft = np.nan_to_num(np.exp(table - log_sum_exp(table))) * weight * (200 / weight.sum())
    counts = soft[orders] * ((soft[orders] > 1e-4 * soft.max()) & np.isfinite(table))
    label = np.arange(count).repeat(len(x))
    rows = Rows(np.tile(x, (count, 1)), label, counts.reshape(len(orders), -1)).occupied()
    renamed = replace(f, data=(rows,))
    start = np.nan_to_num(f.locate(f.extended.guess(base)))
    starts = Peaks.at(renamed, start.repeat(len(orders), 0), None, np.arange(len(orders)))
    return climb(renamed, starts, shaped=False).center
