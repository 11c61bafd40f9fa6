"""The risk of a learner whose model may be wrong, to first order, at one ratio of the sizes.

The learner tends to the θ* that maximizes its expected log-likelihood. With M minus the Hessian
of that, and V the variance of the score, it varies by C = M⁻¹ V M⁻¹ (White, 1982) and is off by
a bias b of the same order. So its risk is R(θ*) + ∇R · b + ½ Tr(∇²R C).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..data.truth import Truth
from ..fisher.information import gram
from ..learners.predictive import Predictive
from ..models.rows import Rows
from ..numerics.arrays import Array, blocks
from ..numerics.modes import Peaks, derivatives
from .belief import Belief
from .steadied import Steadied
from .testers import Tester

# In units that change a row's log density by about 1. Second differences are then good to 1e-4,
# and span the nodes about a kink.
_STEP = 0.03
RARE = 1e-9  # the chance of an example that no training set would hold
_MAX_WORK = 4e6  # densities for a whole Hessian of the risk, which is a tenth of a second


@dataclass(frozen=True)
class Expansion:
    """`terms` holds the floor and, times the total size, the bias and variance terms.

    `slope` and `hessian` are those of R at θ*, which is `center` in the prior's coordinates.
    `remote` is the share of the scores' variance that comes from `RARE` examples.
    `rounding` is the relative error of the slightest curvature.
    """

    terms: Array
    center: Array
    slope: Array
    hessian: Array
    remote: float = 0.0
    rounding: float = 0.0


def expand(belief: Belief, shares: Array, weights: Array, peak: Peaks, level: int) -> Expansion:
    """Expand about the `peak` of the expected likelihood, where the kinds have these `shares`."""
    space, center = belief.prior.space, peak.center[0]
    cells = {
        k: belief.population.cells(k, level)[0] for k in np.flatnonzero(shares * weights).tolist()
    }

    def scores(kind: int, axes: Array, offset: Array | float = 0.0) -> Array:
        return slopes(belief, kind, center + offset, axes, cells[kind])

    testers = _testers(belief, center, level)

    def risk(u: Array, mixed: int = 1) -> Array:
        return _risk(belief, u, mixed, testers)

    masses = {kind: rows.counts[0] for kind, rows in cells.items()}
    along = {k: scores(k, _STEP * peak.root[0]) / _STEP for k in cells}
    axes, open_axes = _axes(peak.root[0], along, masses, shares * weights, ~space.unbounded)
    floor, *moved = risk(center + np.vstack([0 * center, open_axes.T]))
    size, flat = axes.shape[1], np.zeros((len(center),) * 2)
    if not size or not np.abs(np.subtract(moved, floor)).max(initial=0) < 1e-3:
        return Expansion(np.array([floor, 0, np.inf if moved else 0]), center, flat[0], flat)

    expected = replace(belief.expected(shares * weights, level), prior=None)
    f: Callable[[Array], Array] = expected

    def likelihood(z: Array) -> Array:
        return f(center + z @ axes.T)

    steps = _steps(likelihood, size)

    def limit(difference: Callable[[float], Array]) -> Array:
        return np.asarray(sum(weight * difference(step) for step, weight in steps.items()))

    if len(steps) > 1:  # so slight a curvature feels the nodes' error, and that of the peak
        f = Steadied(belief, expected, center)
        rise, bend = limit(partial(_diagonal, likelihood, size))
        center = center + axes @ (rise / np.maximum(-bend, 1e-3))

    def score(kind: int, step: float) -> Array:
        return scores(kind, step * axes) / step

    inverse = np.linalg.pinv(-limit(lambda step: _derivatives(likelihood, size, step)[1]), 0)
    centered = {k: limit(partial(score, k)) for k in cells}
    for k, mass in masses.items():
        centered[k] -= mass @ centered[k]
    factors = shares * weights**2
    variance = np.sum([factors[k] * gram(centered[k], masses[k]) for k in cells], 0)
    remote = max(tail_share(centered[k], masses[k], RARE) for k in cells)
    spread, pulls = inverse @ variance @ inverse, {k: centered.pop(k) @ inverse for k in cells}
    # On the spread's own axes the trace needs only a diagonal. The rest serves a simulation.
    turn = _principal(spread)[1]
    full = size**2 * sum(tester.y.size for tester in testers) < _MAX_WORK
    slope, hessian = _derivatives(lambda z: risk(center + z @ turn @ axes.T), size, full=full)
    slope, hessian = slope @ turn, turn.T @ hessian @ turn
    if not (belief.population.loss.smooth or belief.population.by_lines):
        slope, hessian = 0 * slope, 0 * hessian  # a small change of θ changes no decision
    # Only the part of the bias along ∇R counts, so third derivatives are needed along M⁻¹ ∇R alone.
    length = np.linalg.norm(toward := inverse @ slope)
    aside = toward / (length or 1.0)
    # The posterior adds its own spread M⁻¹: its skew moves its mean, and it blurs the prediction.
    values, lines = _principal(spread + belief.bayes * inverse)

    def drift(step: float) -> Array:
        def bends(t: float) -> Array:
            return np.asarray(_diagonal(lambda z: likelihood(t * aside + z @ lines), size, step)[1])

        total = values @ (bends(step) - bends(-step)) / (4 * step)
        for k, mass in masses.items():
            for t in step, -step:
                pull = np.vecdot(scores(k, step * axes, t * axes @ aside), pulls[k])
                total += factors[k] * (mass @ pull) / (2 * step * t)
        return np.asarray(total)

    bias, blur = length * limit(drift), 0.0
    if belief.bayes:
        u = center + np.outer([_STEP, -_STEP], axes @ aside)
        bias -= np.diff(belief.prior.log_density(u, space.constrain(u)))[0] * length / (2 * _STEP)
        values, lines = _principal(inverse)
        pairs = center + _STEP * np.stack([lines, -lines], 1).reshape(-1, size) @ axes.T
        blur = values @ (risk(pairs, 2) - floor) / _STEP**2 * slope.any()
    back = (
        np.linalg.pinv(axes / (scale := np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300))
        / scale.T
    )
    if (fine := floor_level(belief, level)) > level:
        floor = plug_in_risk(belief, center, fine)
    terms = np.array([floor, bias, np.vdot(hessian, spread) / 2 + blur])
    rounding = 2e-15 / min(steps) ** 2 * np.abs(inverse).max()
    return Expansion(terms, center, slope @ back, back.T @ hessian @ back, remote, rounding)


def _steps(likelihood: Callable[[Array], Array], size: int) -> dict[float, float]:
    """The steps for differences, with their weights: one, or Richardson's three.

    A straight step leaves the curved ridge on which a plentiful kind is nearly blind, and that can
    outweigh the slight curvature along it. Unlike a kink's, such an error goes as the step squared.
    """
    steps = {_STEP: 1 / 45, _STEP / 2: -20 / 45, _STEP / 4: 64 / 45}
    long, middle, short = (_diagonal(likelihood, size, step)[1] for step in steps)
    worst = np.argmax(change := np.nan_to_num(np.abs(long / short - 1)))
    squared = abs((long - middle)[worst] / (middle - short)[worst] - 4) < 0.2
    return steps if change[worst] > 1e-3 and squared else {_STEP: 1.0}


def tail_share(scores: Array, mass: Array, chance: float) -> float:
    """The most of any score's variance that its largest values, of this chance, hold."""
    shares = []
    for squares in map(np.square, scores.T):
        top = np.flatnonzero(squares >= squares.max(where=mass >= chance, initial=0))
        top = top[np.argsort(-squares[top])]
        shares.append((mass * squares)[top] @ (mass[top].cumsum() < chance) / (mass @ squares))
    return float(np.nan_to_num(shares).max())


def slopes(belief: Belief, kind: int, center: Array, axes: Array, rows: Rows) -> Array:
    """Each row's central difference of log-likelihood along the columns of `axes`."""
    thetas = belief.prior.space.constrain(center + np.vstack([axes.T, -axes.T]))
    change = np.empty((axes.shape[1], len(rows.x)))
    for i in blocks(len(rows.x), thetas.count, size=2**20):
        part = np.subtract(*np.split(belief.log_density(kind, thetas, rows.x[i], rows.y[i]), 2))
        change[:, i] = np.where(np.isfinite(part), part / 2, 0.0)
    return change.T


def _axes(
    root: Array, scores: dict[int, Array], masses: dict[int, Array], counts: Array, bounded: Array
) -> tuple[Array, Array]:
    """Directions along which to take differences, and those that the likelihood leaves open.

    They diagonalize both the curvature, which `root` whitens, and the scores' spread with every
    kind counted alike. So a direction that only a rare kind teaches is an axis of its own.
    The `scores` are large, and are used up.
    """
    _, vectors = np.linalg.eigh(sum(gram(scores[k], masses[k]) for k in scores))
    squares = {k: (scores.pop(k) @ vectors) ** 2 for k in masses}
    second = np.array([masses[k] @ squares[k] for k in masses])
    # A rare class needs short steps, but a heavy tail must not shorten them without end.
    fourth = sum(masses[k] @ np.minimum(squares[k], 1e4 * second.sum(0)) ** 2 for k in masses)
    # The prior sets `root` along an axis that is open or at a bound. A short axis with so little
    # information in it was set by a kink at one node, and is as taught as any.
    short = np.linalg.norm((root @ vectors)[bounded], axis=0) < 1e-3
    taught = limit_counts(counts)[list(masses)] @ second > np.where(short, 1e-8, 1e-2)
    axes, open_axes = root @ vectors[:, taught], root @ vectors[:, ~taught]
    # An open axis is far longer, so a trace of it in another would reach where it is not open.
    axes -= open_axes @ np.linalg.lstsq(open_axes, axes)[0]
    return axes * np.sqrt(second.sum(0) / fourth)[taught], open_axes


def limit_counts(counts: Array) -> Array:
    """The same ratios at sizes that drown a prior, as far as rounding allows."""
    return np.asarray(counts * min(1e5 / counts[counts > 0].min(), 1e13 / counts.max()))


def floor_level(belief: Belief, level: int) -> int:
    """The level at which to take a floor. For that one rule, more random nodes cost little."""
    population = belief.population
    return level if population.by_lines or population.truth.rule(0).exact else max(level, 4)


def plug_in_risk(belief: Belief, center: Array, level: int) -> float:
    """The excess risk of the rule at one point."""
    return float(_risk(belief, center[None], 1, _testers(belief, center, level))[0])


def _testers(belief: Belief, center: Array, level: int) -> list[Tester]:
    if belief.exact_tester:
        return [belief.exact_tester]
    theta = belief.extended.base(belief.prior.space.constrain(center[None])).one(0)
    return belief.population.testers_near(Truth(belief.model, theta), level)


def _risk(belief: Belief, u: Array, mixed: int, testers: list[Tester]) -> Array:
    """The excess risk of the rules that each mix so many of the points u evenly."""
    thetas, risks = belief.extended.base(belief.prior.space.constrain(u)), np.zeros(len(u) // mixed)
    for tester in testers:
        for part in blocks(len(risks), tester.y.size, size=2**20):
            some = thetas.take(slice(mixed * part.start, mixed * part.stop))
            count = some.count // mixed
            rules = Predictive(belief.model, some, np.zeros((count, mixed)), np.arange(count))
            risks[part] += belief.risk(rules, tester)[0]
    return risks


def _flat(function: Callable[[Array], Array], z: Array, sets: Array | None = None) -> Array:
    return function(z.reshape(-1, z.shape[-1])).reshape(z.shape[:-1])


def _derivatives(
    function: Callable[[Array], Array], size: int, step: float = _STEP, *, full: bool = True
) -> tuple[Array, Array]:
    """The gradient and the Hessian at 0; only its diagonal, unless `full`."""
    f = partial(_flat, function)
    at = Peaks.at(f, np.zeros((1, size)), np.eye(size))
    gradient, hessian = derivatives(f, at, step, full=full)
    return gradient[0], hessian[0]


def _diagonal(function: Callable[[Array], Array], size: int, step: float) -> Array:
    """The first and the second derivative along each axis."""
    gradient, hessian = _derivatives(function, size, step, full=False)
    return np.array([gradient, np.diag(hessian)])


def _principal(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values, vectors.T
