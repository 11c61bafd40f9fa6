"""The risk of giving the clusters the wrong names, which first order leaves out.

Against one rival θ, the log posterior odds L are a sum of independent terms, and the risk is
E R(L), with R the regret of the posterior on those two points. Both factors have a Laplace
transform along s = 1/2 + it, so the expectation is one short sum over t, at any n and m.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..fisher.population import Population, Rule
from ..learners.priors import Prior
from ..learners.search import Objective, knows_relabelings, relabeled, scan
from ..losses.base import Loss
from ..models.base import Nodes
from ..models.data import Data
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.modes import climb, distinct, polish

_PERIOD = 128.0  # of L; under the tilt its spread is far less, wherever the risk matters
_T = 2 * np.pi / _PERIOD * np.arange(128)
_ODDS = np.arange(-24, 24, 0.125) + 0.0625
_KNOTS = np.sinh(np.linspace(-3.9, 3.9, 40))
_BINS, _DRAWS, _TEST_POINTS = 192, 8192, 1024
_MANY = 1e4  # unlabeled rows, enough to make each rival a peak


@dataclass(frozen=True)
class Naming:
    """One rival, as transforms on the grid of t.

    `labeled` and `unlabeled` hold log E exp(s · log-likelihood ratio) for one row, and `regret`
    the transform of R.
    """

    labeled: Array
    unlabeled: Array
    regret: Array

    def risk(self, n: Array, m: Array) -> Array:
        """For flat arrays of whole sizes."""
        risk = np.exp(n * self.labeled[0].real + m * self.unlabeled[0].real)  # Chernoff's bound
        live = np.flatnonzero(risk)
        sizes = n[live] + 1j * m[live] * self.unlabeled.any()
        sizes, index = np.unique(sizes, return_inverse=True)
        exponent = np.outer(sizes.real, self.labeled) + np.outer(sizes.imag, self.unlabeled)
        share = (np.exp(exponent - exponent[:, :1]) * self.regret).real.sum(1)
        risk[live] *= np.maximum(share, 1e-3 * self.regret[0].real)[index]
        return risk


def find_namings(population: Population, loss: Loss) -> list[Naming]:
    """A term for each other peak that the likelihood of unlabeled rows has."""
    model = population.model
    if model.unimodal:
        return []
    rule = working_rule(population)
    rivals = _swaps(population) if knows_relabelings(model) else _peaks(population, rule)
    return [_naming(population, rule, loss, *rival) for rival in rivals]


def working_rule(population: Population) -> Rule:
    """A rule that is exact if a small one can be, and else made of fixed draws."""
    if population.model.n_features <= 3 or population.model.discrete.all():
        for level in (1, 0):
            if len((rule := population.rule(level)).x) <= 2 * _DRAWS:
                return rule
    x, _ = population.model.generate(population.theta, _DRAWS, np.random.default_rng(0))
    return population.on(Nodes(x, np.ones(len(x)), exact=False))


def thinned(mass: Array, count: int) -> tuple[Array, Array]:
    """The indices and masses of at most `count` nodes that stand in for all."""
    if len(mass) <= count:
        return np.arange(len(mass)), mass
    picks = np.searchsorted(np.cumsum(mass), (np.arange(count) + 0.5) / count * mass.sum())
    index, times = np.unique(picks, return_counts=True)
    return index, times * mass.sum() / count


def _swaps(population: Population) -> list[tuple[Theta, float]]:
    """Every exchange of two classes. A data set that favors a longer cycle favors one of these."""
    model, count = population.model, len(population.model.labels)
    pairs = combinations(range(count), 2)
    orders = ([{i: j, j: i}.get(k, k) for k in range(count)] for i, j in pairs)
    return [(other, 0.0) for order in orders if (other := model.relabel(population.theta, order))]


def _peaks(population: Population, rule: Rule) -> list[tuple[Theta, float]]:
    """The rivals of a model that declares no symmetry, each with its log prior odds."""
    model, prior = population.model, Prior(population.model)
    index, mass = thinned(rule.mass, 512)
    x, y, cell = replace(rule.take(index), mass=mass).cells
    held = cell > 1e-9
    # A hint of labels pins down the directions that unlabeled rows leave flat.
    data = Data(x[held], y[held], cell[held] / 10, rule.x[index], _MANY * mass)
    f, u = Objective(model, data, prior), prior.space.unconstrain(population.theta)
    starts = [u[None]]
    if model.classes is not None:
        starts.append(relabeled(f, u).reshape(-1, len(u)))
    if len(u) <= 6:
        starts.append(scan(f, np.random.default_rng(0), 6))
    main, *ends = climb(f, np.vstack(starts))
    apart = [end for end in ends if end.converged and main.distance2(end.center[None])[0] > 4]
    rivals = []
    for peak in distinct(apart):
        # Without the prior's pull, a true symmetry gives back the law of x exactly.
        bare = Objective(model, Data(x[:0], y[:0], cell[:0], rule.x, 1e8 * rule.mass))
        center = polish(bare, climb(bare, peak.center[None], peak.root / 100)[0]).center
        if main.distance2(center[None])[0] <= 4:
            center = peak.center
        points = np.array([u, center])
        heights = prior.log_density(points, prior.space.constrain(points))
        odds = heights[1] - heights[0] + peak.log_volume - main.log_volume
        rivals.append((f.theta(center), float(np.clip(odds, -12, 12))))
    return rivals


def _naming(population: Population, rule: Rule, loss: Loss, rival: Theta, odds: float) -> Naming:
    model, pair = population.model, Thetas.of(population.theta, rival)
    if model.classes is None:
        joint = model.log_joint(pair, *rule.cells[:2]).reshape(2, *rule.y.shape).swapaxes(0, 1)
        marginal = model.log_marginal(pair, rule.x)
    else:
        marginal = log_sum_exp(joint := model.log_table(pair, rule.x))
    ratio, cell = joint[:, 1] - joint[:, 0], rule.mass * np.exp(rule.log_p)
    unlabeled = _log_transform(marginal[1] - marginal[0], rule.mass)
    if unlabeled[0].real > -1e-11:  # the same law of x, but for rounding
        unlabeled = np.zeros_like(unlabeled)

    index, mass = thinned(rule.mass, _TEST_POINTS)
    log_p, y = rule.log_p[:, None, index], rule.y[:, None, index]
    other = np.fmax(rule.log_p + ratio, -np.inf)
    if model.classes is not None:  # the rival may allow a class where the truth does not
        other = joint[:, 1] - marginal[0]
    log_q = np.logaddexp(log_p, other[:, None, index] + _KNOTS[:, None])
    regret = loss.regret(log_p, loss.decide(log_q - log_sum_exp(log_q), y), y) @ mass
    tilted = np.interp(_ODDS, _KNOTS, np.maximum(regret, 0) * np.exp(-_KNOTS / 2))
    transform = np.exp(-1j * np.outer(_T, _ODDS - odds)) @ tilted * np.exp(odds / 2)
    # The trapezoid rule over t of both signs, with a taper for the steps of the 0-1 regret.
    taper = np.where(_T > 0, 2, 1) * np.exp(-5 * (_T / _T[-1]) ** 4)
    transform *= taper * (_ODDS[1] - _ODDS[0]) / _PERIOD
    return Naming(_log_transform(ratio.ravel(), cell.ravel()), unlabeled, transform)


def _log_transform(ratio: Array, mass: Array) -> Array:
    """log Σ mass · exp((1/2 + it) ratio), for log-likelihood ratios of two laws."""
    ratio = np.clip(np.nan_to_num(ratio), -200, 200)
    tilted = mass * np.exp(ratio / 2)
    # Near 1 the total is better had from Hellinger's distance, which has no cancellation.
    distance = mass @ np.expm1(ratio / 2) ** 2 / 2
    near = distance < 0.05 and tilted.sum() > 0.9
    log_total = np.log1p(-distance) if near else np.log(np.clip(tilted.sum(), 1e-300, 0.95))
    held = tilted >= 1e-9 * tilted.max()
    ratio, tilted = ratio[held], tilted[held] / tilted[held].sum()
    bins = ((ratio - ratio.min()) / (np.ptp(ratio) or 1.0) * _BINS).astype(int)
    weight, moment = np.bincount(bins, tilted), np.bincount(bins, tilted * ratio)
    waves = np.expm1(1j * np.outer(_T, moment[weight > 0] / weight[weight > 0]))
    return np.asarray(log_total + np.log(1 + waves @ weight[weight > 0] + 1e-300))
