"""Training sets, drawn so that those which matter most are common, and weighted back."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..models.data import Data
from ..models.space import Thetas
from ..numerics.arrays import Array, log_sum_exp
from .rivals import log_moment
from .sources import Draw, Source, Total


@dataclass(frozen=True)
class Tilts:
    """Laws ∝ p_θ0^(1 − power) p_θ^power, each drawn from with the chance `share`.

    `powers` is (2, tilts): one row for the labeled half and one for the unlabeled.
    """

    thetas: Thetas
    powers: Array
    shares: Array


@dataclass(frozen=True)
class Sample:
    """Training sets, with their importance weights and their total scores."""

    halves: list[Draw]
    weight: Array
    score: Array


class Sampler:
    """Draws from a mixture of the true law and some `Tilts` of it."""

    def __init__(self, sources: list[Source], tilts: Tilts | None, *, scored: bool = True) -> None:
        self.sources, self._shares = sources, np.ones(1)
        self._dimension = len(sources[0].vectors) if scored else 0
        self._scores = [Total(s, s.scores, self._dimension) for s in sources if scored]
        self._masses: list[list[Array | None]] = [[None] for _ in sources]
        self._ratios: list[tuple[Total, Array]] = []
        if tilts is not None:
            self._shares = np.r_[1 - tilts.shares.sum(), tilts.shares]
            self._offsets = np.log(tilts.shares)
            for source, powers, masses in zip(sources, tilts.powers, self._masses, strict=True):
                ratio = partial(source.log_ratio, tilts.thetas)
                exponent = ratio(source.x, source.y) * powers
                self._ratios.append((Total(source, ratio, len(powers)), powers))
                self._offsets -= source.size * log_moment(source.mass, exponent)
                tilted = source.mass * np.exp(exponent.T)
                masses += [p / p.sum() if t else None for p, t in zip(tilted, powers, strict=True)]

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        sizes = rng.multinomial(count, self._shares)
        halves = [s.draw(sizes, p, rng) for s, p in zip(self.sources, self._masses, strict=True)]
        score, weight = np.zeros((count, self._dimension)), np.ones(count)
        for total, half in zip(self._scores, halves, strict=False):
            score += total(half)
        if self._ratios:
            pairs = zip(self._ratios, halves, strict=True)
            tilted = self._offsets + sum(total(half) * powers for (total, powers), half in pairs)
            weight = 1 / (self._shares[0] + np.exp(log_sum_exp(tilted, 1)))
        return Sample(halves, weight, score)

    def data(self, sample: Sample, index: int) -> Data:
        """One of the training sets."""
        labeled, (x, _, weight) = (
            source.rows(half, index)
            for source, half in zip(self.sources, sample.halves, strict=True)
        )
        return Data(*labeled, x, weight)
