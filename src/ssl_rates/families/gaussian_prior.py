"""The default prior for normal classes, which is the same in every unit and origin.

Each factor is a hierarchical prior whose top level, a scale or a center, is flat and integrated
out. That leaves a proper law for the shape times a flat measure for one scale or location
statistic, and giving the statistic a `flat_top` density makes the whole integrate to 1.
Arrays have θ on the first axis, then classes, then the blocks of `normal`.
"""

import numpy as np
from scipy.special import gammaln, multigammaln

from ..models.parameters import flat_top
from ..numerics.arrays import Array, inverse_root, laid_out, times
from .normal import log_det, pairs

TAIL = 4.0
"""The degrees of freedom of the Student priors."""
_SEPARATION = 3.0  # the prior scale of a class's mean, in its own standard deviations
_MAX_LOCATION, _MAX_LOG_VARIANCE = 1e100, 1e4


def root_at(u: Array, classes: int, q: int) -> Array:
    """L⁻¹ at the coordinates of a `Covariance`, without forming the covariance."""
    entries, (i, j, _) = np.asfortranarray(u.reshape(len(u), classes, 1, -1)), pairs(q)
    root = np.zeros((*entries.shape[:3], q, q), order="F")
    for row in range(q):
        before = entries[..., (i == row) & (j < row), None]
        root[..., row, :row] = -(before * root[..., :row, :row]).sum(-2)
        root[..., row, row] = np.exp(-entries[..., row * (row + 3) // 2])
    return laid_out(root)


def log_covariance_prior(root: Array) -> Array:
    """Inverse-Wishart(q + 2, diag(s)) for each class, with log s flat; `root` is L⁻¹."""
    count, classes, width, q, _ = root.shape
    nu = q + 2
    pooled = np.log(np.square(root).sum((1, 3))).reshape(count, -1)  # Σ_k diag(Σ_k⁻¹)
    constant = width * (q * gammaln(classes * nu / 2) - classes * multigammaln(nu / 2, q))
    shape = (nu + q + 1) * log_det(root).sum(1) - classes * nu / 2 * pooled.sum(1)
    return np.asarray(constant + shape + flat_top(pooled, _MAX_LOG_VARIANCE))


def log_mean_prior(mean: Array, root: Array) -> Array:
    """N(c, τ² Σ_k) for each class, with c flat and τ² inverse-gamma.

    A fixed τ would inflate the covariance of classes that lie many times τ apart.
    """
    count, classes, width, q = mean.shape
    mean = laid_out(mean)
    middle = mean.mean(1, keepdims=True)
    location = flat_top(middle.reshape(count, -1), _MAX_LOCATION)
    if classes == 1:
        return location
    deviation = (mean - middle)[..., None]
    offset = times(root, deviation)
    square = np.square(offset).sum((1, 2, 3, 4))
    if root.shape[1] == 1:
        log_volume = (classes - 1) * log_det(root)[:, 0] - width * q / 2 * np.log(classes)
    else:
        pooled = inverse_root(times(root.mT, root).sum(1))
        square -= np.square(times(pooled, times(root.mT, offset).sum(1))).sum((1, 2, 3))
        log_volume = log_det(root).sum(1) + log_det(pooled)
    student = log_student(np.maximum(square, 0.0), (classes - 1) * width * q, _SEPARATION)
    return np.asarray(location + log_volume + student)


def log_student(square: Array, dimension: int, scale: float) -> Array:
    """The log density of a spherical Student law at a point whose squared length is `square`."""
    power, width = (TAIL + dimension) / 2, TAIL * scale**2
    constant = gammaln(power) - gammaln(TAIL / 2) - dimension / 2 * np.log(np.pi * width)
    return np.asarray(constant - power * np.log1p(square / width))
