"""Training sets, drawn so that those which matter most are common, and weighted back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..models.data import Data
from ..models.space import Space, Thetas
from ..numerics.arrays import Array, log_sum_exp
from .rivals import log_moment
from .sources import Draw, Source, Total


class Tilt(NamedTuple):
    """The law ∝ p_θ0^(1 − power) p_θ^power, where θ is at `u`, drawn from with chance `share`.

    There is a power for the labeled half and one for the unlabeled. If `starved` is a class,
    its labeled rows are also made rare by the log factor `scarcity`.
    """

    share: float
    u: Array
    powers: tuple[float, float]
    starved: int = -1
    scarcity: float = 0.0


def exponents(source: Source, space: Space, tilts: list[Tilt]) -> Callable[[Array, Array], Array]:
    """The function that gives each row's unnormalized log ratio under each tilt."""
    _, u, powers, starved, scarcity = map(np.array, zip(*tilts, strict=True))
    own = powers[:, 1 - source.labeled], starved, scarcity * source.labeled
    return partial(_exponents, source, space.constrain(u), *own)


def _exponents(
    source: Source,
    thetas: Thetas,
    power: Array,
    starved: Array,
    scarcity: Array,
    x: Array,
    y: Array,
) -> Array:
    return np.asarray(source.log_ratio(thetas, x, y) * power + scarcity * (y[:, None] == starved))


@dataclass(frozen=True)
class Sample:
    """Training sets, with their importance weights and their total scores."""

    halves: list[Draw]
    weight: Array
    score: Array


class Sampler:
    """Draws from a mixture of the true law and some tilts of it, whose u lie in `space`."""

    def __init__(
        self, sources: list[Source], space: Space, tilts: list[Tilt], *, scored: bool = True
    ) -> None:
        shares = np.array([tilt.share for tilt in tilts])
        self.sources, self._shares = sources, np.r_[1 - shares.sum(), shares]
        self._dimension = space.size if scored else 0
        self._scores = [Total(s, s.scores, self._dimension) for s in sources if scored]
        self._masses: list[list[Array | None]] = [[None] for _ in sources]
        self._offsets, self._ratios = np.log(shares), []
        for source, masses in zip(sources, self._masses, strict=True) if tilts else ():
            function = exponents(source, space, tilts)
            exponent = function(source.x, source.y)
            self._ratios.append(Total(source, function, len(tilts)))
            self._offsets -= source.size * log_moment(source.mass, exponent)
            tilted = softmax(np.log(source.mass) + exponent.T, 1)
            masses += [p if e.any() else None for p, e in zip(tilted, exponent.T, strict=True)]

    def draw(self, count: int, rng: np.random.Generator) -> Sample:
        sizes = rng.multinomial(count, self._shares)
        halves = [s.draw(sizes, p, rng) for s, p in zip(self.sources, self._masses, strict=True)]
        score, weight = np.zeros((count, self._dimension)), np.ones(count)
        for total, half in zip(self._scores, halves, strict=False):
            score += total(half)
        if self._ratios:
            pairs = zip(self._ratios, halves, strict=True)
            tilted = self._offsets + sum(total(half) for total, half in pairs)
            weight = 1 / (self._shares[0] + np.exp(log_sum_exp(tilted, 1)))
        return Sample(halves, weight, score)

    def data(self, sample: Sample, index: int) -> Data:
        """One of the training sets."""
        labeled, (x, _, weight) = (
            source.rows(half, index)
            for source, half in zip(self.sources, sample.halves, strict=True)
        )
        return Data(*labeled, x, weight)
