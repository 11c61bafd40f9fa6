"""Normal densities for many parameter values at once, accurate in any units.

A covariance is held as diagonal blocks, (..., blocks, q, q): one block if it is full, and one
for each feature if it is diagonal. Means are (..., blocks, q) to match.
"""

from functools import cache, cached_property

import numpy as np

from ..models.rows import Rows
from ..numerics.arrays import Array, blocks, inverse_root, laid_out, times
from .tiled import softplus_sum

_LOG_2PI = float(np.log(2 * np.pi))
_MAX_CANCELLATION = 1e3

type Moments = tuple[Array, Array, Array, Array]


def log_det(triangle: Array) -> Array:
    """The log determinant of triangular blocks."""
    return np.asarray(np.log(triangle.diagonal(0, -2, -1)).sum((-2, -1)))


@cache
def pairs(q: int) -> tuple[Array, Array, Array]:
    """The rows and columns of a lower triangle, and each entry's share in half of a full sum."""
    i, j = np.tril_indices(q)
    return i, j, np.where(i == j, 0.5, 1.0)


def linear_terms(z: Array) -> Array:
    """1 and z: from (sets, features, rows) to (sets, 1 + features, rows)."""
    return np.concatenate([np.ones((len(z), 1, z.shape[2])), z], 1)


def monomials(z: Array) -> Array:
    """1, z and the products within each block: from (..., blocks, q, rows) to (..., F, rows)."""
    *lead, count, q, rows = z.shape
    p = count * q
    out = np.empty((*lead, 1 + p + p * (q + 1) // 2, rows))
    out[..., 0, :] = 1.0
    out[..., 1 : 1 + p, :] = z.reshape(*lead, p, rows)
    products = out[..., 1 + p :, :].reshape(*lead, count, q * (q + 1) // 2, rows)
    for i in range(q):
        part = slice(i * (i + 1) // 2, (i + 1) * (i + 2) // 2)
        np.multiply(z[..., i : i + 1, :], z[..., : i + 1, :], out=products[..., part, :])
    return out


def coefficients(log_peak: Array, root: Array, offset: Array) -> Array:
    """The coefficients on `monomials` of log_peak − ‖root z − offset‖² / 2."""
    i, j, half = pairs(root.shape[-1])
    constant = log_peak - 0.5 * np.square(offset).sum((-3, -2, -1))
    linear = times(root.mT, offset).reshape(*log_peak.shape, -1)
    quadratic = (times(root.mT, root)[..., i, j] * -half).reshape(*root.shape[:-3], -1)
    quadratic = np.broadcast_to(quadratic, (*log_peak.shape, quadratic.shape[-1]))
    return np.concatenate([constant[..., None], linear, quadratic], -1)


def moments(x: Array, counts: Array, shape: tuple[int, int]) -> Moments:
    """For each set: the count, the mean, and the sums of x − mean and of its square by block.

    The first of those sums holds what rounding took from the mean. A constant column gets 0.
    """
    sets, rows = counts.shape
    x, p = np.broadcast_to(x, (sets, *x.shape[-2:])), x.shape[-1]
    count, mean = counts.sum(1), np.zeros((sets, p))
    first, second = np.zeros((sets, *shape, 1)), np.zeros((sets, *shape, shape[1]))
    for group in blocks(sets, rows * p) if rows else ():
        own, weight = x[group], counts[group, None]
        origin = own[np.arange(len(own)), weight[:, 0].argmax(1), :, None]
        parts = list(blocks(rows, p))
        total = sum(np.subtract(own[:, i].mT, origin, order="C") @ weight[..., i].mT for i in parts)
        center = origin + total / np.where(count[group], count[group], 1)[:, None, None]
        mean[group] = center[..., 0]
        for part in parts:
            z = np.subtract(own[:, part].mT, center, order="C").reshape(len(own), *shape, -1)
            weighted = z * weight[:, None, :, part]
            first[group] += weighted.sum(-1, keepdims=True)
            second[group] += weighted @ z.mT
    return count, mean, first, second


class Normals:
    """Weighted normal densities, indexed by (thetas, classes).

    For many θ, the log density is a product of `coefficients` and `monomials`. Both are stated
    in the frame of a typical θ, class by class, so that no large terms cancel. A θ far from
    that frame, like a set of rows with too few θ to repay it, is evaluated directly.
    """

    def __init__(self, log_weight: Array, mean: Array, covariance: Array) -> None:
        """Take (G, K), (G, K, blocks, q) and (G, K or 1, blocks, q, q)."""
        self.shape, self.width = mean.shape[-2:], mean.shape[-2] * mean.shape[-1]
        self.mean, self.covariance = laid_out(mean)[..., None], covariance
        self.root = inverse_root(covariance)
        log_peak = np.asfortranarray(log_weight) + log_det(self.root) - self.width / 2 * _LOG_2PI
        total = log_peak + self.mean.sum((2, 3, 4)) + self.root.sum((2, 3, 4))
        self.sound = np.isfinite(total).all(1)
        self.log_peak = np.where(self.sound[:, None], log_peak, -np.inf)

    @cached_property
    def _expansion(self) -> tuple[Array, Array, Array, Array]:
        """The center and frame of the θ of most central rank, the coefficients, and who is far."""
        some = np.flatnonzero(self.sound) if self.sound.any() else np.zeros(1, int)
        some = some[:: 1 + len(some) // 32]
        marks = np.hstack([self.log_peak[some], self.mean[some].reshape(len(some), -1)])
        ranks = marks.argsort(0).argsort(0)
        typical = some[np.square(ranks - (len(some) - 1) / 2).sum(1).argmin()]
        center, frame = self.mean[typical], self.root[typical]
        root = times(self.root, times(self.covariance[typical], frame.mT))
        offset = times(self.root, self.mean - center)
        size = (np.square(root).sum((2, 3, 4)) + np.square(offset).sum((2, 3, 4))).max(1)
        far = ~(self.sound & (size < _MAX_CANCELLATION * self.width))
        natural = np.ascontiguousarray(coefficients(self.log_peak, root, offset).swapaxes(0, 1))
        natural[:, far] = 0.0
        return center[:, None], np.ascontiguousarray(frame[:, None]), natural, far

    def fill(self, own: slice, x: Array, out: Array) -> None:
        """As `Tiled.fill`: the log of weight times density."""
        classes, sets, each, rows = out.shape
        columns = np.ascontiguousarray(x.mT).reshape(sets, *self.shape, rows)
        far = np.arange(sets * each)
        if each > 3 + self.shape[1] // 2:
            center, frame, natural, beyond = self._expansion
            natural, far = natural[:, own].reshape(classes, sets, each, -1), far[beyond[own]]
            for part in blocks(rows, classes * sets * natural.shape[3], size=2**18):
                z = times(frame, columns[..., part] - center)
                np.matmul(natural, monomials(z), out=out[..., part])
                if not np.abs(z).max(initial=0.0) < 1e100:
                    np.nan_to_num(out, copy=False, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        for part in blocks(len(far), classes * self.width * rows) if len(far) else ():
            (group, place), chosen = np.divmod(far[part], each), own.start + far[part]
            root = np.ascontiguousarray(self.root[chosen])
            here = columns[group, None] if sets > 1 else columns
            z = times(root, np.subtract(here, self.mean[chosen], order="C"))
            value = np.einsum("gkbqr,gkbqr->gkr", z, z)
            value *= -0.5
            value += self.log_peak[chosen, :, None]
            out[:, group, place] = np.fmax(value, -np.inf, out=value).swapaxes(0, 1)

    def log_sum(self, k: int, sums: Moments) -> Array:
        """Σ counts × the log of class k's weight times density, from each set's `moments`."""
        each = len(self.mean) // len(sums[0])
        count, center, first, second = (part.T.repeat(each, -1).T for part in sums)
        root = self.root[:, min(k, self.root.shape[1] - 1)]
        gap = times(root, center.reshape(first.shape) - self.mean[:, k])
        squares = (times(root, second) * root).sum(3, keepdims=True)
        squares += gap * (2 * times(root, first) + count[:, None, None, None] * gap)
        return np.asarray(
            np.where(count > 0, count * self.log_peak[:, k] - 0.5 * squares.sum((1, 2, 3)), 0.0)
        )

    def log_sum_of_pair(self, rows: Rows) -> tuple[Array, Array]:
        """Σ counts × log p(x) for two classes, as log p(x, 0) + log(1 + odds).

        Also returns which sets lose digits that way, since one of their θ lies far from the rows.
        """
        count, center, _, second = sums = moments(rows.x, rows.counts, self.shape)
        sets, each = len(count), len(self.mean) // len(count)
        marks = center.reshape(sets, *self.shape), second.diagonal(0, 2, 3) / count[:, None, None]
        origin, variance = (part.T.repeat(each, -1).T[:, None] for part in marks)
        offset = times(self.root, self.mean - origin[..., None])
        size = np.square(offset[..., 0]) + (np.square(self.root) * variance[..., None, :]).sum(4)
        far = self.sound & (size.sum((2, 3)).max(1) > _MAX_CANCELLATION * self.width)
        natural = coefficients(self.log_peak, self.root, offset)
        if tied := self.root.shape[1] == 1:  # the squares cancel
            natural = natural[..., : 1 + self.width]

        def terms(group: slice, here: Rows) -> Array:
            z = np.subtract(here.x.mT, center[group, :, None], order="C")
            return linear_terms(z) if tied else monomials(z.reshape(len(z), *self.shape, -1))

        total = softplus_sum(natural[:, 1] - natural[:, 0], rows, terms) + self.log_sum(0, sums)
        return np.fmax(total, -np.inf), far.reshape(sets, each).any(1)


def normal_scores(deviation: Array, covariance: Array) -> tuple[Array, Array]:
    """∇ log density in the mean and in the covariance's free entries, each (rows, entries)."""
    root = inverse_root(covariance)
    i, j, half = pairs(root.shape[-1])
    columns = deviation.T.reshape(*root.shape[:2], len(deviation))
    pull = times(root.mT, times(root, columns))
    spread = (pull[:, i] * pull[:, j] - times(root.mT, root)[:, i, j, None]) * half[:, None]
    return np.concatenate(pull).T, np.concatenate(spread).T


def normal_information(covariance: Array) -> tuple[Array, Array]:
    """The information about the mean, and about the covariance's free entries, by block."""
    root = inverse_root(covariance)
    precision, (i, j, half) = times(root.mT, root), pairs(root.shape[-1])
    first, second = precision[..., i, :], precision[..., j, :]
    products = first[..., i] * second[..., j] + first[..., j] * second[..., i]
    return precision, products * np.outer(half, half)


def correlated(covariance: Array) -> bool:
    """Whether features are so correlated that a Fisher matrix in their terms loses digits."""
    scale = np.sqrt(covariance.diagonal())
    values = np.linalg.eigvalsh(covariance / scale / scale[:, None])
    return bool(values[-1] > 30 * values[0])


def congruence(a: Array) -> Array:
    """The map from the free entries of a covariance Σ to those of a Σ aᵀ."""
    i, j, half = pairs(len(a))
    return np.asarray((a[i][:, i] * a[j][:, j] + a[i][:, j] * a[j][:, i]) * half)
