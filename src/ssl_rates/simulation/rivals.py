"""Rivals: values of θ far from the truth that some training sets favor.

Unlabeled rows cannot tell apart two θ with the same law of x, and labels do so only at an
exponential rate. The rare data sets that get it wrong can then carry nearly all of the risk.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..learners.search import Objective, knows_relabelings, relabeled, scan
from ..learners.summary import summarize
from ..numerics.arrays import Array
from ..numerics.modes import Mode, climb, distinct
from .sources import Source

_POWERS = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True)
class Rival:
    """A point u, with Chernoff's bound on the chance that a data set favors it.

    Such data sets look like draws from p_θ0^(1 − power) p_u^power, with a power for each half.
    `mode` is None if the expected posterior has no peak there.
    """

    u: Array
    mode: Mode | None
    log_chance: float
    powers: tuple[float, float]


def log_moment(mass: Array, exponent: Array) -> Array:
    """log Σ mass · exp(exponent) along the first axis, accurate when it is near 0."""
    near = np.log1p(mass @ np.expm1(exponent))
    return np.asarray(np.where(near > -1, near, np.log(mass @ np.exp(exponent))))


def find_rivals(f: Objective, main: Mode, sources: list[Source], floor: float) -> list[Rival]:
    """The rivals whose log chance is above `floor`, given the expected log posterior `f`."""
    if f.model.unimodal:
        return []

    def rival(u: Array, mode: Mode | None) -> Rival:
        thetas, bounds = f.space.constrain(u[None]), np.zeros((2, len(_POWERS)))
        for source, bound in zip(sources, bounds, strict=True):
            if source.size:
                ratio = source.log_ratio(thetas, source.x, source.y)
                bound += source.size * log_moment(source.mass, ratio * _POWERS)
        best = bounds.sum(0).argmin()
        # Unlabeled rows that cannot tell the two apart keep their true law.
        powers = _POWERS[best], _POWERS[best] * (bounds[1, best] < -0.01)
        return Rival(u, mode, float(np.fmin(bounds[:, best].sum(), 0.0)), powers)

    rough = replace(f, data=summarize(f.data))
    starts = np.empty((0, f.space.size))
    if f.model.classes is not None:
        starts = relabeled(rough, main.center)
    if knows_relabelings(f.model):  # then the bound is good as it stands, and saves a climb
        starts = starts[[rival(u, None).log_chance > floor for u in starts]]
    renamings = len(starts)
    if f.space.size <= 6:
        starts = np.vstack([starts, scan(rough, np.random.default_rng(0), 6)])
    ends = climb(f, starts) if len(starts) else []

    def apart(u: Array) -> bool:
        return bool(main.distance2(u[None])[0] > 2)

    peaks = distinct([mode for mode in ends if mode.converged and apart(mode.center)])
    rivals = [rival(mode.center, mode) for mode in peaks]
    # With few unlabeled rows a renaming is no peak on average, but a rare data set makes it one.
    for u, end in zip(starts[:renamings], ends, strict=False):
        if apart(u) and not (end.converged and apart(end.center)):
            rivals.append(rival(u, None))
    return [r for r in rivals if r.log_chance > floor]
