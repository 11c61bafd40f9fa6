"""The risk of giving the clusters the wrong names, which first order leaves out.

Against one rival θ, the log posterior odds L are a sum of independent terms, and the risk is
E R(L), with R the regret of the posterior on those two points. Both factors have a Laplace
transform along s = 1/2 + it, so the expectation is one short sum over t, at any sizes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
lazy from scipy.optimize import least_squares

from ..data.truth import Rule, Truth
from ..learners.bayes_mixture import BayesMixture
from ..learners.search import knows_relabelings, swaps
from ..losses.base import Loss
from ..models.space import Theta, Thetas
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.quadrature import thin
from ..simulation.landscape import Landscape
from ..theory.belief import Belief
from ..theory.identification import twins
from ..theory.population import Population

_PERIOD = 128.0  # of L; under the tilt its spread is far less, wherever the risk matters
_T = 2 * np.pi / _PERIOD * np.arange(128)
_ODDS = np.arange(-24, 24, 0.125) + 0.0625
_KNOTS = np.sinh(np.linspace(-3.9, 3.9, 40))
_BINS, _DRAWS, _TEST_CELLS = 192, 8192, 2**14
_FEW = 0.1, 200.0  # labeled and unlabeled rows that make each rival a peak, and rule few out


@dataclass(frozen=True)
class Naming:
    """One rival, as transforms on the grid of t.

    `kinds` holds log E exp(s · log-likelihood ratio) for one example of each kind, and `regret`
    the transform of R.
    """

    kinds: Array
    regret: Array

    def risk(self, sizes: Array) -> Array:
        """For rows of sizes."""
        risk = np.exp(sizes @ self.kinds[:, 0].real)  # Chernoff's bound
        live = np.flatnonzero(risk)
        _, first, same = np.unique(sizes[live] @ self.kinds[:, 1], True, True)
        exponent = sizes[live[first]] @ (self.kinds - self.kinds[:, :1])
        share = (np.exp(exponent) @ self.regret).real
        risk[live] *= np.maximum(share, 1e-3 * self.regret[0].real)[same]
        return np.asarray(risk)


def find_namings(population: Population, belief: Belief) -> list[Naming]:
    """A term for each other peak that the learner's likelihood can have, but for true labels.

    Exchanges of two classes are enough: data that favors a longer cycle favors one of them.
    """
    truth, kinds, found = population.truth, population.kinds, []
    if belief.model.unimodal and not kinds:
        return []
    rule, others = working_rule(truth), population.truths[2:]
    regret = partial(_regret, rule, population.loss, belief.bayes)
    for rival, odds in _rivals(Population(truth, population.loss)):
        whole = population.truths[0].theta | rival
        if belief.true and not np.isfinite(belief.prior.space.unconstrain(whole)).all():
            continue  # the learner's prior rules it out
        cells = _cells(truth, rule, rival)
        transforms = [_transform(rule, cells), _transform(rule, log_sum_exp(cells) + rule.log_p)]
        for kind, seen in zip(kinds, others, strict=True):
            own = working_rule(seen)
            theta = _hidden(seen, own, whole, population.extended.columns(kind))
            transforms.append(_transform(own, _cells(seen, own, theta)))
        found.append(Naming(np.array(transforms), regret(cells, odds)))
    if not (found or belief.true or belief.model.unimodal):  # the truth's classes need no naming
        for order in swaps(len(truth.model.labels)):
            labeled = np.eye(2 + len(kinds))[:, :1] * _transform(rule, rule.log_p[order])
            found.append(Naming(labeled, regret(rule.log_p[order], 0.0)))
    return found


def working_rule(truth: Truth) -> Rule:
    """A rule that is exact if a small one can be, and else made of fixed draws."""
    if (nodes := truth.model.hessian_nodes(truth.theta, 0)) and len(nodes.x) < 1e5:
        return truth.on(nodes)  # exact for whatever depends on x through the odds alone
    if truth.model.n_features <= 3 or truth.model.discrete.all():
        for level in (1, 0):
            if len((rule := truth.rule(level)).x) <= 2 * _DRAWS:
                return rule
    return truth.drawn(_DRAWS, np.random.default_rng(0))


def _rivals(plain: Population) -> list[tuple[Theta, float]]:
    """Each rival of the true θ, with its log prior odds. The simulation's search finds them."""
    truth, space = plain.truth, plain.model.space
    if truth.model.unimodal or knows_relabelings(truth.model):
        return [(twin, 0.0) for twin in twins(truth).values()]
    belief = Belief(plain, BayesMixture.of(truth.model, None))
    landscape, found = Landscape(belief, plain.curve, np.array(_FEW)), []
    for peak, *_ in landscape.rivals:
        # Without the pull of the prior and the labels, a symmetry gives back the law of x exactly.
        start, seen = space.constrain(peak.center).one(0), plain.truths[1]
        theta = _hidden(seen, working_rule(seen), start, list(range(space.size)))
        near = peak.distance2(space.unconstrain(theta)[None])[0, 0] < 9
        points = np.array([space.unconstrain(t) for t in (truth.theta, theta if near else start)])
        odds = np.diff(belief.prior.log_density(points, space.constrain(points)))[0]
        volumes = (peak.log_volume - landscape.main.log_volume)[0] * peak.converged[0]
        found.append((theta if near else start, float(np.clip(odds + volumes, -12, 12))))
    return found


def _cells(truth: Truth, rule: Rule, rival: Theta) -> Array:
    """The log of the rival's mass on each cell, over the truth's on its node."""
    model, pair = truth.model, Thetas.of(truth.theta, rival)
    if model.classes is None:
        joint = model.log_joint(pair, *rule.cells[:2]).reshape(2, *rule.y.shape)
        return np.asarray(np.fmax(rule.log_p + joint[1] - joint[0], -np.inf))
    table = model.log_table(pair, rule.x)
    return np.asarray(table[:, 1] - log_sum_exp(table[:, 0]))


def _hidden(truth: Truth, rule: Rule, rival: Theta, free: list[int]) -> Theta:
    """The rival, with its `free` entries moved to where its law is nearest to the truth's."""
    space = truth.model.space
    u = space.unconstrain(rival)

    def at(values: Array) -> Theta:
        u[free] = values
        return space.constrain(u[None]).one(0)

    def hellinger(values: Array) -> Array:
        gaps = np.exp(_cells(truth, rule, at(values)) / 2) - np.exp(rule.log_p / 2)
        return np.asarray((gaps * np.sqrt(rule.mass)).ravel())

    return at(least_squares(hellinger, u[free], x_scale="jac", max_nfev=30).x) if free else rival


def _regret(rule: Rule, loss: Loss, bayes: bool, cells: Array, odds: float) -> Array:
    """The transform of R, for a rival with these `_cells` and log prior `odds`."""
    index, mass = thin(rule.mass, max(128, _TEST_CELLS // len(rule.y) ** 2))
    log_p, y = rule.log_p[:, None, index], rule.y[:, None, index]
    knots = _KNOTS if bayes else 100 * np.sign(_KNOTS)  # a maximum commits to one naming
    log_q = np.logaddexp(log_p, cells[:, None, index] + knots[:, None])
    regret = loss.regret(log_p, loss.decide(log_q - log_sum_exp(log_q), y), y) @ mass
    tilted = np.interp(_ODDS, _KNOTS, np.maximum(regret, 0) * np.exp(-_KNOTS / 2))
    transform = np.exp(-1j * np.outer(_T, _ODDS - odds)) @ tilted * np.exp(odds / 2)
    # The trapezoid rule over t of both signs, with a taper for the steps of the 0-1 regret.
    taper = np.where(_T > 0, 2, 1) * np.exp(-5 * (_T / _T[-1]) ** 4)
    return np.asarray(transform * taper * (_ODDS[1] - _ODDS[0]) / _PERIOD)


def _transform(rule: Rule, cells: Array) -> Array:
    """log E exp((1/2 + it) · log-likelihood ratio), for a rival with these `_cells`."""
    ratio = np.clip(np.nan_to_num(cells - rule.log_p), -200, 200).ravel()
    mass = (rule.mass * np.exp(rule.log_p)).ravel()
    tilted = mass * np.exp(ratio / 2)
    # Near 1 the total is better had from Hellinger's distance, which has no cancellation.
    distance = mass @ np.expm1(ratio / 2) ** 2 / 2
    if distance < 1e-11:  # the same law, but for rounding
        return np.zeros(len(_T), complex)
    near = distance < 0.05 and tilted.sum() > 0.9
    least = 1e-300 if rule.exact else 1 / len(rule.x)  # draws can miss a thin overlap
    log_total = np.log1p(-distance) if near else np.log(np.clip(tilted.sum(), least, 0.95))
    held = tilted >= 1e-9 * tilted.max()
    ratio, tilted = ratio[held], tilted[held] / tilted[held].sum()
    bins = ((ratio - ratio.min()) / (np.ptp(ratio) or 1.0) * _BINS).astype(int)
    weight, moment = np.bincount(bins, tilted), np.bincount(bins, tilted * ratio)
    waves = np.expm1(1j * np.outer(_T, moment[weight > 0] / weight[weight > 0]))
    logs = np.log(1 + waves @ weight[weight > 0] + 1e-300)
    return np.asarray(log_total + logs.real + 1j * np.unwrap(logs.imag))  # for sizes not whole
