"""Training sets, drawn so that those which matter most are common, and weighted back.

A plain sample misses the rare ones that carry much of the risk, and then reports a small error.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from ..models.rows import Data
from ..models.space import Thetas
from ..numerics.arrays import Array, log_sum_exp
from ..theory.population import Population
from .alarms import Alarms
from .landscape import Landscape, log_moment
from .sources import Source, Total

_RARE = np.log(0.05)  # a starved class that is likelier than this turns up unaided
_SPREAD = 2.2  # standard deviations


class Tilts(NamedTuple):
    """Laws that are the truth times ``exp(exponents(kind, x, y))``, which is (rows, laws).

    Each is drawn from with the chance in `shares`, and `moves` says which kinds any of them alters.
    """

    shares: Array
    moves: Array
    exponents: Callable[[int, Array, Array], Array]


class Sampler:
    """Draws from a mixture of the true law and some tilts of it."""

    def __init__(self, sources: list[Source], tilts: list[Tilts]) -> None:
        self.sources, self._tilts = sources, tilts
        shares = np.concatenate([[], *(group.shares for group in tilts)])
        self._shares, self._offsets = np.r_[1 - shares.sum(), shares], np.log(shares)
        self._masses: list[list[Array | None]] = [[None] * len(self._shares) for _ in sources]
        self._ratios = {}
        for kind, source in enumerate(sources):
            if source.size and any(group.moves[kind] for group in tilts):
                function, cells = partial(self._exponents, kind), source.cells
                exponent = function(cells.x, cells.y)
                self._ratios[kind] = Total(source, function, len(shares), exponent)
                self._offsets -= source.size * log_moment(cells.counts[0], exponent)
                tilted = zip(softmax(np.log(cells.counts) + exponent.T, 1), exponent.T, strict=True)
                self._masses[kind][1:] = [mass if own.any() else None for mass, own in tilted]

    def _exponents(self, kind: int, x: Array, y: Array) -> Array:
        return np.hstack([group.exponents(kind, x, y) for group in self._tilts])

    def draw(
        self, count: int, rng: np.random.Generator, alarms: Alarms | None = None
    ) -> tuple[Data, Array]:
        """Training sets, and their importance weights."""
        sizes, (first, *others) = rng.multinomial(count, self._shares), self.sources
        candidates = alarms.candidates if alarms else 1
        labeled, weight = first.draw(sizes * candidates, self._masses[0], rng), np.ones(count)
        if alarms and candidates > 1:
            labeled, weight = alarms.pick(labeled, rng)
        data = labeled, *(s.draw(sizes, self._masses[s.kind], rng) for s in others)
        if not self._ratios:
            return data, weight
        tilted = self._offsets + sum(total(data[kind]) for kind, total in self._ratios.items())
        return data, weight / (self._shares[0] + np.exp(log_sum_exp(tilted, 1)))


def tilted_sampler(
    landscapes: list[Landscape], sources: list[Source], *, spread: bool, bayes: bool
) -> tuple[Sampler, float]:
    """Return a sampler that seeks out rare rivals and rare classes, and its relative error.

    For the Bayes mixture alone it also seeks training sets that lack a class. With `spread` it
    widens the common ones, which tames the skew of the risk.
    """
    population, first, tilts, stakes = landscapes[0].population, landscapes[0], [], []
    for landscape in landscapes:
        if rare := [rival for rival in landscape.rivals if rival.log_chance < np.log(0.5)]:
            part = (
                np.exp([r.log_chance for r in rare]) / 10 / (landscape.rival_risk + landscape.scale)
            )
            shares = np.maximum(0.6 * part, 0.1 / len(rare)) / len(landscapes)
            u, powers = np.vstack([r.peak.center for r in rare]), np.array([r.powers for r in rare])
            tilts.append(_toward(landscape, shares, u, powers))
            stakes.append(part)
    tilts += _class_tilts(first, starve=bayes)

    sources, error = list(sources), 0.0
    for kind, source in enumerate(sources):
        if source.counted or not source.size or not any(group.moves[kind] for group in tilts):
            continue
        # Tilted rows come from the cells. These must be dense for a few rows, and for a learner
        # that might notice ties.
        if population.model.classes is not None and (kind != 1 or source.size < 100 or not bayes):
            few = 4 if bayes and source.size > 1 else 9
            dense = {1: few, 2: 5}.get(
                population.model.n_features, 3 if population.truth.rule(0).exact else 1
            )
            sources[kind] = replace(source, level=dense)
    # The weights are as good as the cells' estimate of each tilt's normalizer.
    for group, part in zip(tilts, stakes, strict=False) if sources[0].size else ():
        other = replace(sources[0], level=abs(sources[0].level - 1), fewer=None)
        old, new = (
            log_moment(s.cells.counts[0], group.exponents(0, s.cells.x, s.cells.y))
            for s in (sources[0], other)
        )
        error += float(sources[0].size * np.abs(old - new) @ part)

    if spread and any(source.counted for source in sources):
        steps = _SPREAD * np.vstack([first.main.root[0].T, -first.main.root[0].T])
        share = (1 - sum(group.shares.sum() for group in tilts)) / (2 * len(steps))
        powers = np.tile([float(source.counted) for source in sources], (len(steps), 1))
        wider = _toward(first, np.full(len(steps), share), first.center + steps, powers)
        tilts.append(wider._replace(exponents=partial(_bounded, wider.exponents)))
    return Sampler(sources, tilts), error


def _toward(landscape: Landscape, shares: Array, u: Array, powers: Array) -> Tilts:
    """Tilts by the likelihood ratio of each point u, to its `powers` for each kind."""
    thetas, belief = landscape.space.constrain(u), landscape.belief
    powers = powers * belief.model.valid(belief.extended.base(thetas))[:, None]  # or it has no law
    return Tilts(shares, np.asarray(powers.any(0)), partial(_powered, landscape, thetas, powers))


def _powered(
    landscape: Landscape, thetas: Thetas, powers: Array, kind: int, x: Array, y: Array
) -> Array:
    if not powers[:, kind].any():
        return np.zeros((len(x), len(powers)))
    return np.asarray(landscape.log_ratio(kind, thetas, x, y) * powers[:, kind])


def _bounded(exponents: Callable[..., Array], *rows: Any) -> Array:
    """Where the truth's tails are heavier than the learner's, a likelihood ratio has no mean."""
    return np.asarray(np.minimum(exponents(*rows), _SPREAD))


def _class_tilts(landscape: Landscape, *, starve: bool) -> list[Tilts]:
    """Tilts toward a few rows of a class that seldom has any, and toward none of one that has."""
    (n, m, *others), changes = landscape.sizes, []
    for k, share in enumerate(landscape.population.shares.tolist()):

        def odds(size: float, rows: float, share: float = share) -> float:
            """The factor with which `size` rows hold so many `rows` of the class, on average."""
            return rows / (size - rows) * (1 - share) / share

        if share < 0.15 and 0 < n * share < 1:
            changes.append((k, odds(n, min(1.5, n / 2)), 1.0))
        if share < 0.15 and 0 < m * share < 1:
            changes.append((k, 1.0, odds(m, min(1.5, m / 2))))
        if starve and k in landscape.starved and n * np.log1p(-share) < _RARE:
            changes.append((k, odds(n, 0.7), odds(n, 0.7) if m < n else 1.0))
    if not changes:
        return []
    labels, *given = np.transpose(changes)
    factors = np.vstack([given, np.ones((len(others), len(labels)))])
    shares = np.full(len(labels), min(0.15, 0.25 / len(labels)))
    exponents = partial(_reweighted, landscape.population, labels.astype(int), factors)
    return [Tilts(shares, (factors != 1).any(1), exponents)]


def _reweighted(
    population: Population, labels: Array, factors: Array, kind: int, x: Array, y: Array
) -> Array:
    """The exponents that multiply the odds of each of the classes `labels` by its factor."""
    member = y[:, None] == labels
    if kind == 1:
        member = softmax(population.model.log_table(population.truth.thetas, x)[:, 0], 0)[labels].T
    return np.asarray(np.log1p(member * (factors[kind] - 1)))
