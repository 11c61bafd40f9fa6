"""I_XY − I_X for two classes, by one integral over a line however many features there are.

With p₀ and p₁ the joint densities and Δ the difference of their scores, it is the integral of
Δ Δᵀ p₀ p₁ / (p₀ + p₁). The Fourier transform of the hyperbolic secant gives

    p₀ p₁ / (p₀ + p₁) = ∫ p₀^(½ + it) p₁^(½ − it) / (2 cosh πt) dt,

and in an exponential family that product is a member with complex parameters, whose moments are
known. Δ is linear in the family's terms, so their second moments are all that is needed.
"""

from collections.abc import Callable

import numpy as np

from ..numerics.arrays import Array, inverse_root
from .normal import log_det

# The trapezoid rule errs by exp(−π / step) and its tail by exp(−πt), both under 1e-15. Each t
# stands for −t too, so real parts are taken.
_STEP = 0.09
_IT = 1j * _STEP * np.arange(128)
_WEIGHT = _STEP / np.cos(np.pi * _IT).real * np.where(_IT == 0, 0.5, 1.0)


def missing_of_normals(
    weights: Array, means: Array, covariances: Array, delta: Callable[[Array], Array]
) -> Array:
    """Means are (2, blocks, q), covariances are (2, blocks, q, q), and `delta` is Δ at rows x."""
    root, (count, q) = inverse_root(covariances), means.shape[1:]
    precision = root.mT @ root
    # At x = center + back z, √(p₀ p₁) is standard normal, and the log odds have no cross terms.
    frame = inverse_root(precision.mean(0))
    bend, turn = np.linalg.eigh(frame @ (precision[0] - precision[1]) @ frame.mT)
    back = frame.mT @ turn
    center = back @ back.mT @ (precision @ means[..., None]).mean(0)
    offset = root @ (means[..., None] - center)
    log_p = np.log(weights) + log_det(root) - np.square(offset).sum((1, 2, 3)) / 2
    slope = (back.mT @ np.subtract(*(root.mT @ offset))).ravel()

    variance = 1 / (1 + _IT[:, None] * bend.ravel())
    mean = _IT[:, None] * slope * variance
    log_mass = (np.log(variance) + mean**2 / variance).sum(1) / 2 + log_det(frame)
    mass = _WEIGHT * np.exp(log_mass + log_p.mean() + _IT * (log_p[0] - log_p[1]))

    # The terms are products of two entries of (1, z), and Isserlis's theorem gives their moments.
    mean, variance = np.insert(mean, 0, 1, 1), np.insert(variance, 0, 0, 1)
    i, j = np.tril_indices(1 + count * q)
    i, j = (index[(j == 0) | ((i - 1) // q == (j - 1) // q)] for index in (i, j))
    first = mean[:, i] * mean[:, j] + (i == j) * variance[:, i]
    gram = np.diag(mass @ (variance[:, i] * variance[:, j]) * (1 + (i == j)))
    gram += (first.T * mass) @ first
    shared, other = np.r_[i, j], np.r_[j, i]
    a, b = np.nonzero((shared[:, None] == shared) & (shared > 0))
    products = mass @ (variance[:, shared[a]] * mean[:, other[a]] * mean[:, other[b]])
    np.add.at(gram, (a % len(i), b % len(i)), products)

    z = np.random.default_rng(0).normal(size=(2 * len(i), count, q, 1))
    x, z = (center + back @ z).reshape(len(z), -1), np.insert(z.reshape(len(z), -1), 0, 1, 1)
    slopes = np.linalg.lstsq(z[:, i] * z[:, j], delta(x))[0]  # an exact fit, as Δ is quadratic
    return np.asarray(slopes.T @ gram.real @ slopes)


def missing_of_tables(shares: Array, starts: Array, delta: Callable[[Array], Array]) -> Array:
    """The same for `NaiveBayes`, given its `flatten` and its `starts`."""
    edges, logs = np.r_[0, starts], np.log(shares)
    feature = np.arange(len(starts)).repeat(np.diff(edges))  # the weights count as the first
    tilted = np.exp(logs.mean(0) + _IT[:, None] * (logs[0] - logs[1]))
    totals = np.add.reduceat(tilted, edges[:-1], 1)
    mass, first = _WEIGHT * totals.prod(1), tilted / totals[:, feature]
    gram = np.where(feature[:, None] == feature, np.diag(mass @ first), (first.T * mass) @ first)
    # Δ is its value where every feature is 0, plus what each feature's own category changes.
    x = np.eye(len(starts))[feature, 1:] * (np.arange(len(feature)) - edges[feature])[:, None]
    slopes = delta(x)
    slopes[1:] -= slopes[0]
    return np.asarray(slopes.T @ gram.real @ slopes)
