"""Quadrature rules with positive weights, so that each is also a distribution to draw from."""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy
from scipy.linalg import block_diag
from scipy.special import eval_legendre, ndtri, roots_hermitenorm, roots_jacobi, roots_legendre

from .arrays import Array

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
    # Each panel is checked against Lobatto's rule on its halves. That rule has nodes at the ends,
    # so it sees a kink that hides beside an edge from Gauss's.
    gauss, gauss_weight = legendre(_ORDER)
    ends = np.r_[0.0, (roots_jacobi(_ORDER - 2, 1, 1)[0] + 1) / 2, 1.0]
    end_weight = 1 / (_ORDER * (_ORDER - 1) * eval_legendre(_ORDER - 1, 2 * ends - 1) ** 2)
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
    return np.sort(edges)


def grid(axes: list[Array]) -> Array:
    """Every combination of one value from each axis, one to a row."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def normal_rule(dimension: int, level: int, seed: int = 0) -> tuple[Array, Array]:
    """Nodes (count, dimension) and weights for the standard normal; each level is finer.

    Up to `MAX_GRID_DIMENSION` this is the trapezoid rule, which beats Gauss–Hermite on class
    probabilities, whose poles lie near the real axis. Past it, it is a scrambled Sobol' set.
    """
    if dimension > MAX_GRID_DIMENSION:
        sobol = scipy.stats.qmc.Sobol(dimension, rng=np.random.default_rng([seed, level]))
        half = ndtri(sobol.random_base2(11 + level) + 2.0**-31)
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


def stretch(z: Array, weight: Array, knee: float) -> tuple[Array, Array]:
    """Turn a `normal_rule` into nodes and log volumes for a density that may have heavy tails."""
    log_normal = -0.5 * (z**2 + np.log(2 * np.pi))
    log_volume = np.log(weight) + (np.log(np.cosh(z / knee)) - log_normal).sum(1)
    return knee * np.sinh(z / knee), log_volume


def thin(mass: Array, count: int) -> tuple[Array, Array]:
    """The indices and masses of at most `count` nodes that stand in for all, evenly spaced."""
    if len(mass) <= count:
        return np.arange(len(mass)), mass
    share = mass.sum() / count
    picks = np.searchsorted(np.cumsum(mass), (np.arange(count) + 0.5) * share)
    index, times = np.unique(picks, return_counts=True)
    return index, times * share
