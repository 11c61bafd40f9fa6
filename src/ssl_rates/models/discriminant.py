"""Exact theory for normal classes whose odds depend on a few linear coordinates only.

There the scores of two classes differ by an affine function of x. So the information that is
lost with the label, and the Hessian of any loss, are quadratic in all other coordinates, and
quadrature is needed only along those few, however many features there are.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import ndtr
lazy from scipy.linalg import null_space

from ..numerics.arrays import Array, blocks, log_sum_exp
from ..numerics.quadrature import MAX_GRID_DIMENSION, normal_rule


def discriminant_frame(slopes: Array) -> tuple[Array, int]:
    """An orthonormal basis, in rows, whose first `rank` span the rows of `slopes`; and `rank`."""
    _, values, basis = np.linalg.svd(slopes)
    return basis, max(1, int((values > 1e-13 * values[0]).sum()))


def level_for(step: float, dimension: int) -> int:
    """The least level at which `normal_rule` has its nodes at most `step` apart."""
    return max(0, int(np.ceil(max(2, dimension) * np.log2(0.6 / step))))


def reduced_rule(basis: Array, rank: int, level: int) -> tuple[Array, Array]:
    """A standard normal rule: fine along the first `rank` rows of `basis`, of degree 3 across."""
    z, weight = normal_rule(rank, level)
    along, rest = z @ basis[:rank], basis[rank:]
    if not len(rest):
        return along, weight
    across = np.sqrt(len(rest)) * np.vstack([rest, -rest])
    nodes = (along[:, None] + across).reshape(-1, len(basis))
    return nodes, np.repeat(weight / len(across), len(across))


class Discriminant:
    """Normal classes with covariance 1, in the `rank` coordinates z that their means span.

    A matrix Σ_kl E[C_kl(z) s_k s_lᵀ] of the scores s follows from the moments E[C_kl(z) φ φᵀ]
    of φ = (1, z), provided that the rows and columns of C sum to 0.

    Parameters
    ----------
    weights, means : (classes,) and (classes, features)
    scores : callable
        Takes rows in this frame and a class, and returns the scores in the model's parameters.
    place : callable
        Takes rows in this frame to the model's features.
    """

    def __init__(
        self,
        weights: Array,
        means: Array,
        scores: Callable[[Array, int], Array],
        place: Callable[[Array], Array],
    ) -> None:
        self.weights, self.means, self.scores, self.place = weights, means, scores, place
        self.basis, self.rank = discriminant_frame(means - means[0])
        self.centers = means @ self.basis[: self.rank].T
        self.constants = np.log(weights) - 0.5 * np.square(self.centers).sum(1)

    def level(self, digits: float) -> int:
        """The level of `normal_rule` that gives so many digits.

        For classes Δ apart, the odds have poles π / Δ off the real axis, at density e^(−Δ²/8).
        Five of the digits are relative to the nearest pair's doubt, however small that is.
        """
        gaps = np.linalg.norm(self.centers - self.centers[:, None], axis=2)
        exponent = np.maximum(
            digits * np.log(10), 12 + gaps[np.triu_indices(len(gaps), 1)].min() ** 2 / 8
        )
        steepest = (np.minimum(gaps, 20) * (exponent - gaps**2 / 8)).max()
        return level_for(2 * np.pi**2 / max(steepest, 1.0), self.rank)

    @cached_property
    def gridded(self) -> bool:
        """Whether a grid about each pair of classes takes seconds; else the nodes are random."""
        count = len(self.weights)
        nodes = (24 * 2 ** (self.level(8) / max(2, self.rank))) ** self.rank
        return (
            self.rank <= MAX_GRID_DIMENSION and count**2 / 2 * nodes * (2e-7 + 2e-8 * count**2) < 3
        )

    def joint_information(self) -> Array:
        """I_XY, if the scores themselves are affine in x."""
        affine = self._affine.copy()
        affine[:, 0] += np.einsum("kr,krd->kd", self.centers, affine[:, 1 : 1 + self.rank])
        rows = (affine * np.sqrt(self.weights)[:, None, None]).reshape(-1, affine.shape[2])
        return np.asarray(rows.T @ rows)

    def missing_information(self, level: int, seed: int = 0) -> tuple[Array, float]:
        """I_XY − I_X, and its cost in rough seconds."""

        def doubt(log_p: Array) -> Array:
            p = np.exp(log_p)
            matrix, every = p[:, None] * -p, np.arange(len(p))
            matrix[every, every] = 0.0
            matrix[every, every] = -matrix.sum(0)  # p (1 − p), with no cancellation
            return np.asarray(matrix)

        return self.integrate(doubt, level, seed)

    def integrate(
        self, curvature: Callable[[Array], Array], level: int, seed: int = 0
    ) -> tuple[Array, float]:
        """The matrix for C = ``curvature(log p(k | z))``, as (K, K, nodes); and its cost.

        C is bounded by the overlap Σ √(p_k p_l), which as a density in z is a mixture of unit
        normals halfway between the classes. The nodes come from that.
        """
        count, width = len(self.weights), 1 + self.rank
        first, second = np.triu_indices(count, 1)
        middles = (self.centers[first] + self.centers[second]) / 2
        shares = np.exp((self.constants[first] + self.constants[second] + (middles**2).sum(1)) / 2)
        moments = np.zeros((count**2, width**2))
        nodes, mass = normal_rule(
            max(self.rank, (MAX_GRID_DIMENSION + 1) * (not self.gridded)), level, seed
        )
        nodes = nodes[:, : self.rank]
        if not self.gridded:  # the pairs take runs of the random nodes
            offset = np.random.default_rng(seed).random()
            pair = np.searchsorted(
                np.cumsum(shares), (np.cumsum(mass) - offset * mass) * shares.sum()
            )
            rules = [(middles[pair.clip(max=len(shares) - 1)], shares.sum())]
        else:
            rules = [
                (m, s) for m, s in zip(middles, shares, strict=True) if s > 1e-15 * shares.max()
            ]
        for middle, share in rules:
            z = nodes + middle
            for part in blocks(len(mass), count**2 + width**2):
                terms = np.vstack([np.ones(len(z[part])), z[part].T])
                table = self.centers @ terms[1:] + self.constants[:, None]
                log_p = table - log_sum_exp(table)
                weight = share * mass[part] / np.maximum(overlap(np.exp(log_p / 2)), 1e-300)
                products = (terms[:, None] * (terms * weight)).reshape(width**2, -1)
                moments += curvature(log_p).reshape(count**2, -1) @ products.T
        cost = len(rules) * len(mass) * (2e-7 + 2e-8 * count**2) + self._lift_cost
        return self._lift(moments.reshape(count, count, width, width)), cost

    def boundary(self, level: int, seed: int = 0) -> tuple[Array, float]:
        """The Hessian of the 0-1 loss, a sum over flat faces; and its cost."""
        count, sides = len(self.weights), max(self.rank - 2, 0)
        nodes, mass = np.zeros((1, 0)), np.ones(1)
        if sides:  # the integrand has kinks, so the rule must be fine
            nodes, mass = normal_rule(
                sides, {1: 14 + 2 * level, 2: 4 + level}.get(sides, level), seed
            )
        moments = np.zeros((count, count, 1 + self.rank, 1 + self.rank))
        for first, second in combinations(range(count), 2):
            sign = np.eye(count)[first] - np.eye(count)[second]
            face = self._face(first, second, nodes, mass)
            moments += np.multiply.outer(np.outer(sign, sign), face)
        return self._lift(moments), len(mass) * count**2 * 3e-7 + self._lift_cost

    def _face(self, first: int, second: int, nodes: Array, mass: Array) -> Array:
        """∫ p(z, first) φ φᵀ / Δ where the two tie for the lead, exact on a line at each node."""
        slopes, leads = self.centers[first] - self.centers, self.constants[first] - self.constants
        if not (gap := np.linalg.norm(slopes[second])):
            return np.zeros((1 + self.rank,) * 2)
        normal = slopes[second] / gap
        distance = normal @ self.centers[first] + leads[second] / gap
        # A direction of no special kind, so that no edge of the face runs along the lines.
        plane = null_space(normal[None])
        plane = plane @ np.linalg.qr(np.random.default_rng(0).normal(size=(self.rank - 1,) * 2))[0]
        along = plane[:, 0] if self.rank > 1 else np.zeros(1)
        z = self.centers[first] - distance * normal + nodes @ plane[:, 1:].T
        others = np.delete(np.arange(len(leads)), [first, second])
        rates = slopes[others] @ along + 0.0
        ends = np.nan_to_num(-(z @ slopes[others].T + leads[others]) / rates, posinf=40, neginf=-40)
        low = ends[:, rates >= 0].max(1, initial=-40.0)
        high = np.maximum(low, ends[:, rates < 0].min(1, initial=40.0))
        m0 = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
        m1 = _density(low) - _density(high)
        m2 = m0 + low * _density(low) - high * _density(high)
        terms, step = np.column_stack([np.ones(len(z)), z]), np.r_[0.0, along]
        mixed = np.outer((mass * m1) @ terms, step)
        total = (terms.T * (mass * m0)) @ terms + mixed + mixed.T + mass @ m2 * np.outer(step, step)
        return np.asarray(total * self.weights[first] * _density(distance) / gap)

    @cached_property
    def _affine(self) -> Array:
        """Each class's scores at 0 and their slopes along `basis`, as (K, 1 + features, size)."""
        corners = np.vstack([np.zeros(len(self.basis)), self.basis])
        affine = np.array([self.scores(corners, k) for k in range(len(self.weights))])
        affine[:, 1:] -= affine[:, :1]
        return affine

    @property
    def _lift_cost(self) -> float:
        return float(self._affine.size * self._affine.shape[2] * 5e-11)

    def _lift(self, moments: Array) -> Array:
        """The matrix in the model's parameters, from the moments as (K, K, 1 + rank, 1 + rank)."""
        affine = self._affine - self._affine[0]
        along, across = affine[:, : 1 + self.rank], affine[:, 1 + self.rank :]
        mixed = np.tensordot(moments, along, ((1, 3), (0, 1)))
        mixed = np.hstack([mixed, np.tensordot(moments[..., 0, 0], across, 1)])
        return np.tensordot(affine, mixed, ((0, 1), (0, 1)))


def overlap(roots: Array) -> Array:
    """Σ roots[k] roots[l] over the pairs k < l, with no cancellation."""
    return np.asarray((roots[1:] * np.cumsum(roots[:-1], 0)).sum(0))


def _density(t: Array) -> Array:
    return np.asarray(np.exp(-0.5 * t**2) / np.sqrt(2 * np.pi))
