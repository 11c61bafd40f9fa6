"""`Alarms`: the training sets on which the "auto" weight doubts a model that is true.

They are rare, but the rarer they are the more each costs, so they hold some 5% of the risk and most
of its variance. Nearly all of that comes from labels that fit a θ of their own far better than the
true one, which takes no unlabeled row and no search to see.
"""

import numpy as np

from ..learners.evidence import log_losses
from ..models.rows import Rows
from ..numerics.arrays import Array
from .control import Control
from .landscape import Landscape
from .sources import Source

_MAX_ROWS = 2**13  # in the candidates for one set, which then cost about as much as its fits
_RAREST = 1 / 80  # past this share of the sets, a default run would need thousands more


class Alarms:
    """If they can be `sought`, each labeled set is picked from `candidates`, and weighted back.

    Attributes
    ----------
    rate : float
        The share of the simulated sets that raise one.
    """

    def __init__(self, landscape: Landscape, source: Source, *, seek: bool) -> None:
        (n, m, *_), rows = landscape.sizes, len(source.cells.x) if source.counted else source.size
        self.rate = float(0.1 * n / m)  # as measured
        self.candidates = max(1, min(int(m / n), _MAX_ROWS // rows))
        raised = max(self.rate, self.rate / (1 / self.candidates + 3 * self.rate ** (2 / 3)))
        self.sought = seek and raised > _RAREST
        if self.sought and self.candidates > 1:
            labels = n * (np.arange(len(landscape.sizes)) == 0)
            self._control = Control(Landscape(landscape.belief, landscape.curve, labels), [source])
            self.rate = raised
        else:
            self.candidates = 1

    @staticmethod
    def threaten(landscape: Landscape) -> bool:
        return (
            landscape.belief.weight == "auto" and landscape.belief.true and all(landscape.sizes[:2])
        )

    def allowance(self, count: int) -> float:
        """The relative error from meeting too few in `count` sets: one more, of the worst sort."""
        return min(0.25 / (self.rate * count), 0.04)

    def pick(self, labeled: Rows, rng: np.random.Generator) -> tuple[Rows, Array]:
        """One set from each run of `candidates`, and its weight."""
        control, count = self._control, len(labeled.counts)
        landscape, model = control.landscape, control.landscape.belief.model
        u = landscape.center + control.shifts((labeled,)) @ control.root.T
        true, own = (
            np.vecdot(log_losses(model, landscape.space.constrain(points), labeled), labeled.counts)
            for points in (np.broadcast_to(landscape.center, u.shape), u)
        )
        # Any odds leave the mean as it is. These, whose mean is 3, about minimize the variance.
        odds = ((1 + np.argsort(np.argsort(own - true))) / count) ** (-2 / 3)
        odds = odds.reshape(-1, self.candidates)
        picks = rng.multinomial(1, odds / odds.sum(1, keepdims=True)).argmax(1)
        picks += self.candidates * np.arange(len(odds))
        return labeled.take(picks), odds.mean(1) / odds.flat[picks]
