"""How finely the training sets are drawn: as raw rows or as counts, and on which cells."""

from dataclasses import replace

import numpy as np

from ..fisher.information import error_over
from ..numerics.quadrature import balanced, thin
from ..theory.steadied import Ratio, is_near
from .control import Control
from .fits import Batched
from .landscape import Landscape
from .sources import FEW, Source

_MAX_THINNED = 12  # parameters: the moments to match are as many as their square
_TESTS = 16


def resolve(
    landscapes: list[Landscape],
    steered: list[Landscape],
    rtol: float,
    *,
    counts: bool,
    tabulated: bool,
) -> tuple[list[Source], list[Control], float]:
    """Each kind's source, a control for each of the `steered`, and the relative error of the cells.

    Sources may use `counts`. If their cells are `tabulated` once for all sets, more cost little.
    """
    sources = _sources(landscapes, counts=counts, tabulated=tabulated)
    sources, controls, error = _refined(steered, sources, 1e-6 if tabulated else rtol / 20)
    fewer = [thinned(source, landscapes, rtol / 10) for source in sources]
    if any(new is not old for new, old in zip(fewer, sources, strict=True)):
        controls = [Control(landscape, fewer) for landscape in steered]
    return fewer, controls, error


def _sources(landscapes: list[Landscape], *, counts: bool, tabulated: bool) -> list[Source]:
    """Use `counts` once they are fewer than the rows, or at once if they are `tabulated`."""
    first, sizes = landscapes[0], landscapes[0].sizes
    population, few, least = first.population, FEW, max(one.level for one in landscapes)
    if population.model.discrete.all():  # then counts are exact at any size
        few = 0
    elif tabulated and population.model.classes and FEW / 2 <= sizes[0] <= FEW and not first.spiky:
        few = FEW // 2 - 1  # there is no variance to estimate

    def cells(kind: int) -> float:
        exact = population.truth.rule(0).exact
        (mass,) = population.rule_cells(kind, max(least, int(exact))).counts
        if exact and not few:  # only the values that some set of a batch holds cost anything
            return float(np.minimum(Batched.chunk * sizes[kind] * mass, 1).sum())
        # Random nodes must be the more numerous, the more parameters their scores have to match.
        return len(mass) * (1 if exact else max(2, first.space.size / 16))

    counted = [
        bool(counts and size > few and (tabulated or size > cells(k)))
        for k, size in enumerate(sizes)
    ]
    # The tails of a few dozen rows feel the gaps between nodes, so start those a level up.
    level = int((sizes[counted] < 50).any())
    if counted[1] and any(landscape.belief.weight == "auto" for landscape in landscapes):
        # Its test of the features can tell a coarser rule from the law that it stands for.
        level = next((k for k in range(1, 5) if len(population.truth.rule(k).x) >= 60), 5)
    level = max(level, least)
    return [Source(population, k, int(size), level, counted[k]) for k, size in enumerate(sizes)]


def _refined(
    landscapes: list[Landscape], sources: list[Source], tolerance: float
) -> tuple[list[Source], list[Control], float]:
    """Refine the sources' rule until the first-order risk under it stops moving."""
    population, counted = sources[0].population, any(source.counted for source in sources)
    sources = [normalized(source, landscapes, tolerance) for source in sources]
    controls = [Control(landscape, sources) for landscape in landscapes]
    error = max((error_over(population.information, c.rank) for c in controls), default=0.0)
    while counted or not all(landscape.belief.true for landscape in landscapes):
        finer = [replace(source, level=source.level + 1, fewer=None) for source in sources]
        finer = [normalized(source, landscapes, tolerance) for source in finer]
        others = [Control(landscape, finer) for landscape in landscapes]
        error = max(old.distance(new) for old, new in zip(controls, others, strict=True))
        # On random nodes the curvature errs as much as the scores' spread, and counts twice.
        error *= 1 if population.truth.rule(0).exact or not counted else 3
        misfit = max(control.misfit(sources) for control in controls)
        settled, error = error <= tolerance and misfit < 0.003, error + misfit
        nodes = len(population.truth.rule(finer[0].level).x)
        if settled or finer[0].level > 4 or nodes > min(4e4, 2e6 / len(population.frame)):
            break
        sources, controls = finer, others
    # An error in log p(x) that varies with θ pulls on the posterior m times over.
    noise, m = population.truth.label_error, sources[1].size
    error += noise + (not population.model.has_marginal) * m * (3 * noise) ** 2
    return sources, controls, error


def normalized(source: Source, landscapes: list[Landscape], tolerance: float) -> Source:
    """The source with masses under which nearby likelihood ratios have their true mean of 1.

    An error in that mean counts `size` times in the log-likelihood. Along a direction that the
    kind hardly sees, it would outweigh the true curvature.
    """
    if not source.counted or source.population.model.n_features == 1:
        return source
    cells, (mass,), kind, columns = source.cells, source.cells.counts, source.kind, []
    for landscape in landscapes:
        belief, center, size = landscape.belief, landscape.center, landscape.space.size
        if not (landscape.counts[kind] and is_near(belief, kind, center)):
            continue
        # The ratios at pairs of opposite points span the low derivatives in θ.
        count = max(size + _TESTS, min(size**2 + _TESTS, 2**20 // len(mass), len(mass) // 32))
        steps = np.random.default_rng(0).normal(size=(count, size)) @ landscape.main.root[0].T
        ratio = Ratio(belief, kind, belief.read(kind, cells))
        if not source.size * np.abs(ratio(center + steps[:4]) @ mass).mean() < tolerance:
            columns.append(ratio(center + np.vstack([steps, -steps])))
    if not columns:
        return source
    ratios = np.vstack(columns).T
    mean, spread = mass @ ratios, np.sqrt(mass @ np.square(ratios))
    # Any other point has no law, or a ratio whose mean lies beyond the cells.
    sound = (spread < 1) & (np.abs(mean) < 5 * spread / np.sqrt(len(mass)))
    if not sound.any():
        return source
    square = np.linalg.qr(np.sqrt(mass)[:, None] * (ratios := ratios[:, sound]), "r")
    _, sizes, axes = np.linalg.svd(square, full_matrices=False)
    # Keep the principal axes down to the last whose error is felt, and is more than rounding.
    felt = (source.size * np.abs(axes @ mean[sound]) > tolerance / 10) & (sizes > 1e-13)
    kept = axes[: np.flatnonzero(felt).max(initial=0) + 1]
    return replace(source, fewer=(np.arange(len(mass)), balanced(mass, ratios @ kept.T)))


def thinned(source: Source, landscapes: list[Landscape], tolerance: float) -> Source:
    """The source on fewer cells, if its log-likelihoods then move by less than `tolerance`.

    The fits of large training sets stay within a few deviations of their limit. There a likelihood
    depends on a few moments of the cells alone, and a sample can be weighted to have those exactly.
    """
    size = max(landscape.space.size for landscape in landscapes)
    count = 256 + 24 * len(landscapes) * size**2
    if not source.counted or size > _MAX_THINNED or len(source.cells.x) < 3 * count:
        return source
    # A test of the features would tell the cells apart, and at an outpost the moments say nothing.
    if any(one.belief.weight == "auto" or len(one.outposts) for one in landscapes):
        return source
    cells, (mass,), rng = source.cells, source.cells.counts, np.random.default_rng(0)
    moments, tests = [], []
    for landscape in landscapes:
        own, (i, j) = np.eye(landscape.space.size), np.triu_indices(landscape.space.size)
        z = np.vstack([own, own[i] + own[j], 1.5 * rng.normal(size=(_TESTS, len(own)))])
        steps, far = z @ landscape.main.root[0].T, landscape.peaks().center[1:]
        points = np.vstack([landscape.center + steps, landscape.center - steps, far])
        ratio = landscape.log_ratio(
            source.kind, landscape.space.constrain(points), cells.x, cells.y
        )
        ahead, behind, rivals = np.split(ratio, [len(z), 2 * len(z)], 1)
        odd, even = ahead - behind, ahead + behind
        moments += [odd[:, :-_TESTS], even[:, :-_TESTS], odd[:, i] * odd[:, j], rivals]
        tests.append(ahead[:, -_TESTS:])
    statistics, test = np.hstack(moments), np.hstack(tests)
    statistics -= mass @ statistics
    # Cells that weigh much in some moment are the likelier to be kept.
    reach = 1 + np.nanmean(np.square(statistics) / (mass @ np.square(statistics)), 1)
    if not np.isfinite(reach).all():
        return source
    index, share = thin(mass * reach, count)
    share /= reach[index]
    share = balanced(share / share.sum(), statistics[index])
    error = source.size * np.abs(share @ test[index] - mass @ test).mean()
    return replace(source, fewer=(index, share)) if error < tolerance else source
