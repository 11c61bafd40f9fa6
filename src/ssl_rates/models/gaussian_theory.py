"""Quadrature for normal features whose class odds depend on a few linear coordinates only.

There the scores of two classes differ by an affine function of x. So the information that is
lost with the label, and the Hessian of any loss, are quadratic in all other coordinates, which
a rule of degree 3 integrates exactly.
"""

import numpy as np

from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.quadrature import MAX_GRID_DIMENSION, normal_rule


def discriminant_frame(slopes: Array) -> tuple[Array, int]:
    """An orthonormal basis, in rows, whose first `rank` span the rows of `slopes`; and `rank`."""
    _, values, basis = np.linalg.svd(slopes)
    return basis, max(1, int((values > 1e-13 * values[0]).sum()))


def level_for(step: float, dimension: int) -> int:
    """The least level at which `normal_rule` has its nodes at most `step` apart."""
    return max(0, int(np.ceil(max(2, dimension) * np.log2(0.6 / step))))


def step_for(distances: Array, digits: float) -> float:
    """The trapezoid step that resolves classes so many standard deviations apart.

    Their probabilities have poles at π / Δ from the real axis, where the density is e^(−Δ²/8).
    """
    exponent = np.maximum(digits * np.log(10) - distances**2 / 8, 0.0)
    return float(2 * np.pi**2 / max((distances * exponent).max(), 1.0))


def reduced_rule(basis: Array, rank: int, level: int, seed: int = 0) -> tuple[Array, Array]:
    """A standard normal rule: fine along the first `rank` rows of `basis`, of degree 3 across."""
    z, weight = normal_rule(rank, level, seed)
    along, rest = z @ basis[:rank], basis[rank:]
    if not len(rest):
        return along, weight
    across = np.sqrt(len(rest)) * np.vstack([rest, -rest])
    if len(z) * len(across) > 2**17:  # each node takes one opposite pair, in turn
        turn = np.random.default_rng([seed, level]).permutation(len(z)) % len(rest)
        across = np.stack([across[turn], -across[turn]], 1)
    nodes = along[:, None] + across
    return nodes.reshape(-1, len(basis)), np.repeat(weight / nodes.shape[1], nodes.shape[1])


def label_doubt(weights: Array, centers: Array, level: int) -> Array:
    """E[Cov(e_y | z) ⊗ φ φᵀ], as (K, 1 + r, K, 1 + r), where φ = (1, z).

    Class k is normal about ``centers[k]`` with covariance 1, and e_y is its indicator.
    """
    count, rank = centers.shape
    total = np.zeros((count * (1 + rank),) * 2)
    constant = (np.log(weights) - 0.5 * np.square(centers).sum(1))[:, None]
    for k, center in enumerate(centers):
        if k == 0 or rank > MAX_GRID_DIMENSION:
            nodes, mass = normal_rule(rank, level, k)
        for part in blocks(len(mass), len(total)):
            z = (nodes[part] + center).T
            table = centers @ z + constant
            residual = np.exp(table - log_sum_exp(table))
            residual[k] = 0.0
            residual[k] = -residual.sum(0)
            terms = np.vstack([np.ones(z.shape[1]), z]) * np.sqrt(weights[k] * mass[part])
            rows = (residual[:, None] * terms).reshape(len(total), -1)
            total += rows @ rows.T
    return total.reshape(count, 1 + rank, count, 1 + rank)


def missing_information(scores: Array, doubt: Array) -> Array:
    """I_XY − I_X, from `label_doubt` and the scores (K, 1 + p, parameters) at 0 and on each axis."""
    count, width = doubt.shape[:2]
    affine = scores - scores[0]
    affine[:, 1:] -= affine[:, :1]
    along = affine[:, :width].reshape(count * width, -1)
    across = affine[:, width:]
    mixed = np.tensordot(doubt[:, 0, :, 0], across, 1)
    total = along.T @ doubt.reshape(len(along), -1) @ along
    return np.asarray(total + np.tensordot(across, mixed, ((0, 1), (0, 1))))
