"""Quadrature for the law of x, built from nothing but a model's density and sampler."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numpy as np

from ..models.family import Family, Nodes
from ..models.parameters import Interval
from ..models.space import Thetas
from ..numerics.arrays import Array
from ..numerics.quadrature import adapt, grid, march, normal_rule, panel_rule, stretch
from .clouds import trimmed

_MAX_CELLS = 2**17


def line_nodes(
    model: Family,
    thetas: Thetas,
    groups: list[Array],
    integrands: Callable[[Array], Array],
    noise: float,
    level: int,
) -> Nodes:
    """One continuous feature: adaptive panels on each stretch between the model's breaks.

    `groups` holds draws from each class, which say where to look. `integrands` maps x to the
    functions that the rule must integrate, which are known to within `noise`.
    """
    floor = np.clip(10 * noise, 1e-11, 1e-3)
    tolerance = max(1e-7 * 1e-3**level, floor)
    parts = []
    for low, high in pairwise(model.breaks(thetas.one(0)).tolist()):
        # In the unconstrained coordinate v, a density that is singular at an end is smooth.
        span = Interval(low, high, depth=700.0)
        inside = [span.inverse(g[(low < g) & (g < high)]) for g in groups]
        spread = [np.quantile(v, [0.16, 0.5, 0.84]) for v in inside if len(v) > 4]
        left, centers, right = np.array(spread or [np.array([-1.0, 0.0, 1.0])]).T
        edges = march(centers, np.maximum(right - left, 1e-300) / 2, 2.5, 0.0, 1e16)
        if span.finite_ends:  # stay where the map from v does not saturate
            edges = np.unique(np.clip(edges, -690 if low == 0 else -200, 200))

        def rule(edges: Array, span: Interval = span) -> tuple[Array, Array]:
            v, weight = panel_rule(edges[:-1], edges[1:])
            x = span.forward(v).reshape(-1, 1)
            log_density = model.log_marginal(thetas, x).reshape(v.shape) + span.log_slope(v)
            return x, np.nan_to_num(weight * np.exp(log_density), posinf=0.0)

        def f(v: Array, span: Interval = span) -> Array:
            return np.asarray(integrands(span.forward(v)[:, None]) * np.exp(span.log_slope(v)))

        # A tail with next to no mass still counts if the scores grow along it. Each level looks
        # further out, so that an integral which has not settled shows.
        mass = rule(edges)[1].sum(1)
        kept, seen = mass > 1e-13, np.flatnonzero(mass > 1e-15 * 1e-3**level)
        if kept.any():
            v, weight = panel_rule(edges[seen], edges[seen + 1], 2)
            shares = (f(v.ravel()).reshape(-1, *v.shape) * weight).sum(2)
            shares /= shares.sum(1, keepdims=True) + 1e-300
            kept[seen] |= (shares > 0.1 * tolerance).any(0)
            held = np.flatnonzero(kept)
            # Where the cut through a tail loses the second digit, there is no use in the rest.
            cut = (shares * (mass[seen] < 1e-13))[:, [0, -1]].max()
            edges = adapt(f, edges[held[0] : held[-1] + 2], cut / 10 if cut > 0.01 else tolerance)
            for _ in range(level - (floor < 1e-8)):  # past the tolerance that noise allows, halve
                edges = np.sort(np.r_[edges, (edges[1:] + edges[:-1]) / 2])
            parts.append(rule(edges))
    x, mass = zip(*parts or [(np.zeros((1, 1)), np.zeros(1))], strict=True)
    return Nodes(np.vstack(x), np.concatenate(mass, axis=None))


def lattice_nodes(model: Family, thetas: Thetas, x: Array) -> Nodes | None:
    """Whole-valued features: every cell in a box about the draws `x`, unless there are too many."""
    low, high = x.min(0), x.max(0)
    nodes, found = None, -1.0
    while prod((high - low + 1).tolist()) <= _MAX_CELLS:
        cells = grid([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
        nodes = Nodes(cells, np.exp(model.log_marginal(thetas, cells)[0]))
        found, before = float(nodes.mass.sum()), found
        if abs(found - 1) < 1e-14 or found - before < 1e-14:
            return nodes
        pad = np.ceil((high - low + 1) / 2)
        low, high = np.where(low < 0, low - pad, np.maximum(low - pad, 0)), high + pad
    return nodes if abs(found - 1) < 1e-9 else None


def grid_knee(model: Family, thetas: Thetas, groups: list[Array]) -> float:
    """The mildest stretch whose outermost nodes hold no mass. A wrong model feels the tails."""
    for knee in (4.0, 2.0, 1.0):
        radius = np.linalg.norm(normal_rule(groups[0].shape[1], 2 * (knee < 2))[0], axis=1)
        outer = np.tile(radius > radius.max() - 0.8, len(groups))
        if grid_nodes(model, thetas, groups, knee, 0).mass @ outer < 1e-9:
            return knee
    return 0.6


def grid_nodes(
    model: Family, thetas: Thetas, groups: list[Array], knee: float, level: int
) -> Nodes:
    """Two or three continuous features: a stretched normal rule in the frame of each class."""
    pooled = np.vstack(groups)
    features = pooled.shape[1]
    x, log_mass = [], []
    for k, group in enumerate(groups):
        group = group if len(group) > 2 * features else pooled
        group = group if knee > 1 else trimmed(group)
        root = np.linalg.cholesky(np.cov(group.T))
        z, log_volume = stretch(*normal_rule(features, level + 2 * (knee < 2), k), knee)
        x.append(group.mean(0) + z @ root.T)
        if model.classes is None:
            log_density = model.log_marginal(thetas, x[-1])[0]
        else:
            log_density = model.log_joint(thetas, x[-1], np.full(len(z), k))[0]
        log_mass.append(log_density + log_volume + np.log(np.diag(root)).sum())
    return Nodes(np.vstack(x), np.exp(np.concatenate(log_mass)))
