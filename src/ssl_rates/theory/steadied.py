"""A control variate for a learner's log-likelihood on random nodes.

Where the truth's law covers the learner's, their ratio has the mean 1 at any θ. If the two are
near, the nodes' error in that mean is nearly their error in the log-likelihood.
"""

import numpy as np

from ..learners.objective import Objective
from ..models.rows import Rows
from ..numerics.arrays import Array, blocks
from .belief import Belief


class Ratio:
    """The learner's density over the truth's, less 1, on `rows` of one kind as it reads them."""

    def __init__(self, belief: Belief, kind: int, rows: Rows) -> None:
        truth, self.rows = belief.population.truths[kind], rows
        self.space, self.view = belief.prior.space, belief.extended.views[kind]
        self.own = truth.model.log_joint(truth.thetas, rows.x, belief.unread(kind, rows.y))

    def __call__(self, u: Array) -> Array:
        """As (points, rows)."""
        parts = (u[part] for part in blocks(len(u), self.own.size, size=2**18))
        x, y = self.rows.x, self.rows.y
        log_q = np.vstack([self.view.log_joint(self.space.constrain(p), x, y) for p in parts])
        return np.asarray(np.expm1(log_q - self.own))


def is_near(belief: Belief, kind: int, u: Array) -> bool:
    """Whether the chi-square divergence from the truth of the learner's law at `u` is under 1/4.

    It comes from the learner's own draws, so it is infinite if they leave the truth's support.
    """
    if belief.true:
        return True
    theta, rng = belief.prior.space.constrain(u[None]).one(0), np.random.default_rng(0)
    draws = belief.extended.views[kind].generate(theta, 2**14, rng)
    return bool(Ratio(belief, kind, Rows.of(*draws))(u[None]).mean() < 1 / 4)


class Steadied:
    """The objective `f` less that error, for the kinds that are near the truth at `u`.

    A model that contains the truth then gets no floor from the nodes.
    """

    def __init__(self, belief: Belief, f: Objective, u: Array) -> None:
        held = [k for k, rows in enumerate(f.data) if rows.counts.size and is_near(belief, k, u)]
        self.f, self.ratios = f, [Ratio(belief, kind, f.data[kind]) for kind in held]

    def __call__(self, u: Array, sets: Array | None = None) -> Array:
        points = u.reshape(-1, u.shape[-1])
        values = self.f(points)
        for ratio in self.ratios:
            for part in blocks(len(points), ratio.own.size, size=2**21):
                values[part] -= ratio(points[part]) @ ratio.rows.counts[0]
        return np.asarray(np.fmax(values, -np.inf).reshape(u.shape[:-1]))
