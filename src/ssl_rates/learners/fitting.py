"""Maximum likelihood on a batch of training sets, for any model and any kinds of example."""

from dataclasses import replace

import numpy as np

from ..models.parameters import Interval
from ..models.rows import Fits
from ..models.space import Thetas
from ..numerics.arrays import Array
from ..numerics.modes import Peaks, climb, polish
from .objective import Objective
from .search import Hints, find_modes, follow

_NO_ROWS = (
    "there are no rows to fit: give labeled rows, or unlabeled ones and an unlabeled_weight "
    "above 0; BayesMixture can predict from its prior alone"
)
_AT_BOUND = 8.0  # in u
_CLOSE = 0.01  # deviations an axis. The move that is this short is still made, and leaves far less.


def maximum(f: Objective, rng: np.random.Generator, near: Thetas | Hints | None = None) -> Fits:
    """Maximize the likelihood of each set, whose counts hold any weights.

    Without a method of the family's own, the search is global, unless it is told where to look:
    uphill from one θ for each set, or by a simulation's hints.
    """
    extended, every = f.extended, np.arange(f.count)
    if not f.rows:
        return Fits(
            extended.views[0].probes().take(0 * every),
            every < 0,
            dict.fromkeys(range(f.count), _NO_ROWS),
        )
    start = near if isinstance(near, Thetas) else None
    if not extended.kinds and (fits := extended.model.maximize(f.data[0], f.data[1], start)):
        return fits
    whole, f, close = f, f.quickened(), _CLOSE * f.space.size**0.5
    if isinstance(near, Hints) and near.peaks is not None:
        peaks = follow(f, near, close)
    elif start is not None:
        peaks = polish(f, Peaks.at(f, f.locate(start), None, every), close, 12)
        lost = climb(f, peaks[~peaks.converged], shaped=False)
        peaks = peaks[peaks.converged] + polish(f, lost, _CLOSE)
    else:
        each = [replace(find_modes(f.one(k), rng)[:1], sets=every[[k]]) for k in range(f.count)]
        peaks = polish(f, sum(each[1:], each[0]))
        # A stride can overshoot toward a bound, where the map from u is too flat to lead back.
        far = (np.abs(peaks.center) > _AT_BOUND) & ~f.space.unbounded
        inside, some = np.where(far, 2 * np.sign(peaks.center), peaks.center), far.any(1)
        again = polish(f, climb(f, Peaks.at(f, inside[some], None, every[some]), shaped=False))
        peaks = _highest(peaks + again[again.height > peaks.height[some] + 1e-6])
        # Without whole Hessians a long climb can shrink its frame, and then stop short.
        fresh = polish(f, replace(peaks, root=np.eye(f.space.size) * peaks.deviations[:, None]))
        peaks = replace(fresh, converged=fresh.converged | peaks.converged)
    peaks, u, converged = _highest(peaks), np.zeros((f.count, f.space.size)), every < 0
    u[peaks.sets], converged[peaks.sets] = peaks.center, peaks.converged
    faults = dict.fromkeys(np.setdiff1d(every, peaks.sets).tolist(), "the data has no likelihood")
    return Fits(_onto_bounds(whole, u), converged, faults)


def _highest(peaks: Peaks) -> Peaks:
    peaks = peaks[np.lexsort((-peaks.height, peaks.sets))]
    return peaks[np.unique(peaks.sets, return_index=True)[1]]


def _onto_bounds(f: Objective, u: Array) -> Thetas:
    """θ at each row of u, with each scalar whose maximum lies on its bound put there exactly.

    A climb ends a hair from the bound, and would turn an infinite loss into a few nats.
    """
    thetas = f.space.constrain(u)
    for name, kind in f.space.parameters.items():
        if isinstance(kind, Interval) and kind.finite_ends and not kind.shape:
            own = u[:, f.space.slices[name].start]
            bound = np.where(own > 0, kind.high, kind.low)
            if (near := (np.abs(own) > _AT_BOUND) & np.isfinite(bound)).any():
                edge = Thetas(thetas | {name: np.where(near, bound, thetas[name])})
                there, here = (f.extended.log_likelihood(t, f.data) for t in (edge, thetas))
                kept = np.where((here - 1e-9 <= there) & (there < np.inf), edge[name], thetas[name])
                thetas = Thetas(thetas | {name: kept})
    return thetas
