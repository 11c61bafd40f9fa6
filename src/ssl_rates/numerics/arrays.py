"""Array types and the few array idioms that the whole package shares."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Seed = Any
"""Whatever `numpy.random.default_rng` takes, or a `RandomState`."""

BLOCK = 2**17
"""Numbers in one temporary array: 1 MB, so that it stays in cache."""

# glibc hands freed blocks back to the system, to fault them in again, until it has seen a larger
# one freed. Showing it one here doubles the speed of a fresh process, such as a worker.
np.empty(30_000_000, np.uint8)

_SMALL = 4  # a batch of matrices up to this size is fastest with the batch innermost in memory


def quiet[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Silence NumPy's floating-point warnings: log 0 = −∞ is an ordinary value here."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return wrapper


def blocks(length: int, width: int = 1, *, size: int = BLOCK) -> Iterator[slice]:
    """Cut ``range(length)`` into slices of about `size` numbers, at `width` numbers an item."""
    step = max(1, size // max(1, width))
    return (slice(start, start + step) for start in range(0, max(1, length), step))


def log_sum_exp(a: Array, axis: int = 0) -> Array:
    """``scipy.special.logsumexp`` without its overhead, which would dominate the simulation."""
    if a.shape[axis] == 2 and a.ndim > 1:  # the larger term is 1, which saves an exponential
        first, second = np.moveaxis(a, axis, 0)
        top, rest = np.maximum(first, second), np.minimum(first, second)
        np.exp(np.fmax(np.subtract(rest, top, out=rest), -40.0, out=rest), out=rest)
        return np.asarray(np.add(np.log(np.add(rest, 1, out=rest), out=rest), top, out=rest))
    top = a.max(axis, keepdims=True)
    top[~np.isfinite(top)] = 0.0
    shifted = a - top
    total: Array = np.log(np.exp(shifted, out=shifted).sum(axis)) + top.squeeze(axis)
    return total


def laid_out(values: Array) -> Array:
    """A batch of vectors or matrices, in the order of memory that is fastest for their size."""
    return np.asarray(values, order="F" if values.shape[-1] <= _SMALL else "C")


def times(matrix: Array, columns: Array) -> Array:
    """``matrix @ columns``, without the cost of a call to BLAS for each of many small blocks."""
    if matrix.shape[-1] == 1:
        return np.asarray(matrix * columns)
    if max(*matrix.shape[-2:], columns.shape[-1]) <= _SMALL and matrix.size > 256:
        return np.asarray(np.einsum("...ij,...jk->...ik", matrix, columns, order="F"))
    return np.asarray(matrix @ columns)


@quiet
def inverse_root(covariance: Array) -> Array:
    """L⁻¹, where L Lᵀ = covariance. A matrix that is not positive definite gets NaN or ∞.

    LAPACK has a cost for each matrix and raises for the whole batch. So where there are many, or
    one is at fault, they are split in halves, of which the second is a Schur complement.
    """
    q, half = covariance.shape[-1], covariance.shape[-1] // 2
    if q == 1:
        return np.asarray(1 / np.sqrt(covariance))
    if covariance.size <= 32 * q * q:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(np.linalg.cholesky(covariance).mT).mT
    covariance = laid_out(covariance)
    root = np.zeros_like(covariance, float)
    first = root[..., :half, :half] = inverse_root(covariance[..., :half, :half])
    below = times(covariance[..., half:, :half], first.mT)
    rest = covariance[..., half:, half:] - times(below, below.mT)
    second = root[..., half:, half:] = inverse_root(rest)
    root[..., half:, :half] = -times(second, times(below, first))
    return root


def plain(a: Array) -> Any:
    """Scalars in, scalars out: unwrap an array with no axes."""
    return a.item() if a.ndim == 0 else a
