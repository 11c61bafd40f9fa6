"""Quadrature rules with positive weights, so that each is also a distribution to draw from."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import eval_legendre, ndtri, roots_hermitenorm, roots_jacobi, roots_legendre
lazy from scipy import stats
lazy from scipy.linalg import block_diag

from .arrays import Array, log_sum_exp

MAX_GRID_DIMENSION = 3
_ORDER = 10
_MAX_PANELS = 400


@cache
def legendre(count: int) -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights for the uniform distribution on [0, 1]."""
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2


@cache
def hermite(count: int) -> tuple[Array, Array]:
    """Gauss–Hermite nodes and weights for the standard normal distribution."""
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum()


@cache
def lobatto(count: int) -> tuple[Array, Array]:
    """Gauss–Lobatto nodes and weights on [0, 1]. With nodes at the ends, no kink hides there."""
    nodes = np.r_[-1.0, roots_jacobi(count - 2, 1, 1)[0], 1.0]
    weights: Any = 1 / (count * (count - 1) * eval_legendre(count - 1, nodes) ** 2)
    return (nodes + 1) / 2, weights


def sinh_rule(spacing: float, reach: float, knee: float) -> tuple[Array, Array]:
    """The trapezoid rule on the real line, with nodes that spread out past `knee`."""
    t = spacing * np.arange(-(count := int(reach / spacing)), count + 1)
    return knee * np.sinh(t / knee), spacing * np.cosh(t / knee)


def panel_rule(low: Array, high: Array, order: int = _ORDER) -> tuple[Array, Array]:
    """Gauss–Legendre nodes and weights on each interval, along a new last axis."""
    nodes, weights = legendre(order)
    width = (high - low)[..., None]
    return low[..., None] + width * nodes, width * weights


def adapt(f: Callable[[Array], Array], edges: Array, tolerance: float) -> Array:
    """Bisect the panels between `edges` until `panel_rule` integrates `f`; return the edges.

    `f` maps points (n,) to several non-negative integrands (count, n). Each is held to
    `tolerance` of its own total.
    """
    # Each panel is checked against Lobatto's rule on its halves.
    (gauss, gauss_weight), (ends, end_weight) = legendre(_ORDER), lobatto(_ORDER)
    nodes = np.r_[gauss, ends / 2, (1 + ends) / 2]
    weights = block_diag(gauss_weight, np.tile(end_weight / 2, 2))
    low, high, settled = edges[:-1], edges[1:], 0.0
    while 0 < len(low) < _MAX_PANELS and len(edges) < 4 * _MAX_PANELS:
        width, middle = high - low, (low + high) / 2
        values = f((low[:, None] + width[:, None] * nodes).ravel()).reshape(
            -1, len(low), len(nodes)
        )
        whole, halves = np.moveaxis(values @ weights.T, -1, 0) * width
        split = (np.abs(halves - whole) > tolerance * (settled + halves.sum(1, keepdims=True))).any(
            0
        )
        split &= width > 1e-13 * (1 + np.abs(middle))
        settled = settled + whole[:, ~split].sum(1, keepdims=True)
        edges = np.r_[edges, middle[split]]
        low, high = np.r_[low[split], middle[split]], np.r_[middle[split], high[split]]
    # Widths change gradually, so that the nodes crowd about a kink on both of its sides.
    while True:
        width = np.diff(edges := np.sort(edges))
        wide = width > 3 * np.minimum(np.r_[width[1:], np.inf], np.r_[np.inf, width[:-1]])
        if not wide.any() or len(edges) > 4 * _MAX_PANELS:
            return edges
        edges = np.r_[edges, (edges[:-1] + width / 2)[wide]]


def bisected_rule(
    log_f: Callable[[Array, Array | slice], Array], shape: tuple[int, int], tolerance: float
) -> tuple[Array, Array]:
    """Nodes and log masses, (nodes, *shape), for many densities on the line, of scale about 1.

    ``log_f(z, columns)`` evaluates some columns of them. Panels in asinh z reach any tail. Each
    density bisects its worst panel until the last Legendre coefficients are under `tolerance`
    of its total; the error is then near the square of that, or a tenth of it at a kink.
    """
    nodes, weights = lobatto(_ORDER + 1)
    last = np.linalg.inv(np.polynomial.legendre.legvander(2 * nodes - 1, _ORDER))[-2:]
    edges = np.array([-37, -12, -5, -2.5, -1.2, 0, 1.2, 2.5, 5, 12, 37])[:, None, None]
    start, limit = len(edges) - 1, 128
    ends, values = np.zeros((2, limit, *shape)), np.empty((len(nodes), limit, *shape))
    total, error, hiding = np.empty((3, limit, *shape))

    def fill(at: Any, low: Array, high: Array, columns: Array | slice, top: Array | float) -> None:
        t = low + (high - low) * nodes[:, None, None, None]
        f = log_f(np.sinh(t).reshape(-1, *t.shape[2:]), columns)
        f = np.fmax(f.reshape(*t.shape[:2], *f.shape[1:]) + np.log(np.cosh(t)), -np.inf)
        peak, log_width = np.maximum(f.max(0), -1e300), np.log(high - low)
        scaled = np.exp(f - peak)
        ends[0][at], ends[1][at], values[:, *at] = low, high, f + log_width
        total[at] = np.log(np.tensordot(weights, scaled, 1)) + peak + log_width
        error[at] = np.log(np.abs(np.tensordot(last, scaled, 1)).sum(0)) + peak + log_width
        # A peak between the nodes adds nothing to their sum. But whether it falls off as a normal
        # density or as a power, it leaves a singularity in the log of their depth below the top.
        top = np.maximum(top, peak.max(0))
        depth = np.log(10 + 1e-3 * np.abs(top) + top - f)
        rough = np.abs(np.tensordot(last, depth, 1)).sum(0)
        hiding[at] = np.where(np.isfinite(rough) & (rough > 0.003), np.log(0.01), -np.inf)

    fill((slice(start),), edges[:-1], edges[1:], slice(None), -np.inf)
    rows, columns = np.arange(shape[0])[:, None], np.arange(shape[1])
    for count in range(start, limit + 1):
        whole = log_sum_exp(total[:count, :, columns])
        slack = np.log(np.maximum(1, whole**2 / 1e4))  # a tiny integral needs fewer digits
        need = np.fmax(error[:count, :, columns] - whole - slack, hiding[:count, :, columns])
        busy = (need.max(0) > np.log(tolerance)).any(0)
        if count == limit or not busy.any():
            break
        columns, worst = columns[busy], need.argmax(0)[:, busy]
        low, high = ends[:, worst, rows, columns]
        cuts, values[:, count] = np.array([low, (low + high) / 2, high]), -np.inf
        at = np.array([worst, np.full_like(worst, count)]), rows, columns
        fill(at, cuts[:2], cuts[1:], columns, whole[:, busy])
    t = ends[0, :count] + (ends[1, :count] - ends[0, :count]) * nodes[:, None, None, None]
    log_mass = values[:, :count] + np.log(weights)[:, None, None, None]
    return np.sinh(t).reshape(-1, *shape), log_mass.reshape(-1, *shape)


def grid(axes: list[Array]) -> Array:
    """Every combination of one value from each axis, one to a row."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def sobol(dimension: int, count: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol' points inside the unit cube. Each run of 2^k of them is evenly spread."""
    engine = stats.qmc.Sobol(dimension, rng=rng)
    return np.asarray(engine.random_base2(int(np.ceil(np.log2(count))))[:count] + 2.0**-31)


def normal_rule(dimension: int, level: int, seed: int = 0) -> tuple[Array, Array]:
    """Nodes (count, dimension) and weights for the standard normal; each level is finer.

    Up to `MAX_GRID_DIMENSION` this is the trapezoid rule, which beats Gauss–Hermite on class
    probabilities, whose poles lie near the real axis. Past it, it is a scrambled Sobol' set.
    """
    if dimension > MAX_GRID_DIMENSION:
        half = ndtri(sobol(dimension, 2 ** (11 + level), np.random.default_rng([seed, level])))
        return np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half))
    step, radius = 0.6 * 2 ** (-level / max(2, dimension)), min(6.3 + level / 2, 9.0)
    count = int(radius / step)
    nodes = grid([step * np.arange(-count, count + 1)] * dimension)
    nodes = nodes[(nodes**2).sum(1) <= radius**2]
    # Turn the grid, so that no decision boundary lines up with it.
    nodes = nodes @ np.linalg.qr(np.random.default_rng(seed).normal(size=(dimension,) * 2))[0]
    weights = np.exp(-0.5 * (nodes**2).sum(1))
    return nodes, weights / weights.sum()


def march(centers: Array, scales: Array, step: float, core: float, reach: float) -> Array:
    """Edges that lie `step` scales apart within `core` scales of a center, then spread out.

    They end about `reach` scales past the outermost centers.
    """
    bumps = list(zip(centers.tolist(), scales.tolist(), strict=True))
    start = float(centers[scales.argmin()])
    edges = [start]
    for sign in (-1, 1):
        at, end = start, max(sign * c + reach * s for c, s in bumps)
        while sign * at < end:
            width = min(max(step * s, 0.7 * (abs(at - c) - core * s)) for c, s in bumps)
            at += sign * max(width, 1e-14 * abs(at))
            edges.append(at)
    return np.sort(edges)


def stretch(z: Array, weight: Array, knee: float = 4.0) -> tuple[Array, Array]:
    """Turn a `normal_rule` into nodes and log volumes for a density that may have heavy tails."""
    log_normal = -0.5 * (z**2 + np.log(2 * np.pi))
    log_volume = np.log(weight) + (np.log(np.cosh(z / knee)) - log_normal).sum(1)
    return knee * np.sinh(z / knee), log_volume


def balanced(mass: Array, statistics: Array) -> Array:
    """The masses nearest to these in entropy under which each column has the mean 0."""
    scale = np.sqrt(mass @ np.square(statistics))
    unit = statistics[:, scale > 0] / scale[scale > 0]
    values, vectors = np.linalg.eigh((unit.T * mass) @ unit)
    white = unit @ (vectors / np.sqrt(np.abs(values)))[:, values > 1e-12]  # the rest is rounding
    for _ in range(12):
        if np.abs(mean := mass @ white).max(initial=0) < 1e-14:
            break
        step = np.linalg.solve((white.T * mass) @ white, mean)
        mass = mass * np.exp(-np.clip(white @ step, -1, 1))
        mass /= mass.sum()
    return mass


def thin(mass: Array, count: int) -> tuple[Array, Array]:
    """The indices and masses of at most `count` nodes that stand in for all, evenly spaced."""
    if len(mass) <= count:
        return np.arange(len(mass)), mass
    share = mass.sum() / count
    picks = np.searchsorted(np.cumsum(mass), (np.arange(count) + 0.5) * share)
    index, times = np.unique(picks, return_counts=True)
    return index, times * share
