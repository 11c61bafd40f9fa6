"""A control variate for a learner's expected log-likelihood on random nodes."""

import numpy as np

from ..learners.objective import Objective
from ..numerics.arrays import Array, blocks
from ..numerics.modes import Peaks
from .belief import Belief


class Steadied:
    """The objective `f`, less the nodes' error in the learner's total mass.

    That mass is 1 at any θ. Where the learner's law is near the truth's, the two errors cancel, so
    a model that contains the truth gets no floor from the nodes. Far from the truth the correction
    is noise, so a kind takes it only if its chi-square divergence at `peak` is under 1/4.
    """

    def __init__(self, belief: Belief, f: Objective, peak: Peaks) -> None:
        self.f, self.kinds = f, []
        for kind, (truth, rows) in enumerate(zip(belief.population.truths, f.data, strict=True)):
            if rows.counts.size:
                own = truth.model.log_joint(truth.thetas, rows.x, belief.unread(kind, rows.y))
                spread = np.square(self._excess(kind, own, peak.center)) @ rows.counts[0]
                self.kinds += [(kind, own)] * bool(spread[0] < rows.sizes[0] / 4)

    def _excess(self, kind: int, own: Array, u: Array) -> Array:
        """The learner's density over the truth's `own`, less 1, as (thetas, cells)."""
        rows, view = self.f.data[kind], self.f.extended.views[kind]
        return np.asarray(np.expm1(view.log_joint(self.f.space.constrain(u), rows.x, rows.y) - own))

    def __call__(self, u: Array, sets: Array | None = None) -> Array:
        points = u.reshape(-1, u.shape[-1])
        values = self.f(points)
        for kind, own in self.kinds:
            for part in blocks(len(points), own.size, size=2**21):
                values[part] -= self._excess(kind, own, points[part]) @ self.f.data[kind].counts[0]
        return np.asarray(np.fmax(values, -np.inf).reshape(u.shape[:-1]))
