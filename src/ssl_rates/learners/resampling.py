"""Folds, subsamples and Monte Carlo tests, on rows whose weights are counts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from ..models.data import Data
from ..numerics.arrays import Array
from ..numerics.quadrature import thin


def subsample(weight: Array, limit: int) -> Array:
    """The indices of `limit` evenly spaced examples, or of all of them if there are fewer."""
    ends = np.cumsum(weight)
    count = min(limit, round(ends[-1]))
    return np.asarray(np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count)))


def thinned(data: Data, limit: int) -> Data:
    """The data with at most `limit` unlabeled rows, which carry the weight of them all."""
    index, weight = thin(data.weight_unlabeled, limit)
    return replace(data, x_unlabeled=data.x_unlabeled[index], weight_unlabeled=weight)


def counted(data: Data, weight: Array) -> Data:
    """The data with each labeled row counted `weight` times."""
    kept = weight > 0
    return replace(data, x=data.x[kept], y=data.y[kept], weight=weight[kept])


def folds(data: Data, count: int, *, classes: bool) -> Iterator[tuple[Data, Data]]:
    """Training and test sets, dealt like cards from the labeled examples in order of label.

    The only example of one of the `classes` is never held out.
    """
    order = np.argsort(data.y, kind="stable")
    ends = np.empty(len(order))
    ends[order] = np.cumsum(data.weight[order])
    spare = np.bincount(data.y, data.weight)[data.y] > 1 if classes else True
    for k in range(count):
        held = ((ends + k) // count - (ends - data.weight + k) // count) * spare
        if held.any():
            yield counted(data, data.weight - held), counted(data.labeled(), held)


def monte_carlo_p(extreme: Iterable[bool], enough: float = np.inf) -> float:
    """The p-value, given whether each null draw is as extreme as the data.

    It stops at `enough` extreme draws, which leaves it exact (Besag and Clifford, 1991).
    """
    found = tried = 0
    for tried, hit in enumerate(extreme, 1):
        found += bool(hit)
        if found >= enough:
            return found / tried
    return (found + 1) / (tried + 1)


def two_sample_p(rows: Array, first: int, degrees: range, rng: np.random.Generator) -> float:
    """A permutation test that the `first` of the rows and the rest have one law in every column.

    This is Neyman's smooth test. It looks both at degrees 1 to 4 in the column that differs most,
    and at `degrees` summed over all columns.
    """
    basis = _polynomials(rows.T, max(4, degrees[-1]))
    basis /= np.sqrt(first * (1 - first / len(rows)) / len(rows))
    columns = basis.shape[1]

    def tail(members: Array) -> Array:
        squares = np.square(basis @ members.T)
        one, every = squares[:4].sum(0).max(0), squares[degrees[0] - 1 : degrees[-1]].sum((0, 1))
        return np.asarray(
            np.minimum(columns * chdtrc(4, one), chdtrc(columns * len(degrees), every))
        )

    member = (np.arange(len(rows)) < first).astype(float)
    observed = tail(member[None]) * (1 + 1e-9)  # a tie counts as extreme
    batches = (rng.permuted(np.tile(member, (count, 1)), axis=1) for count in (9, 20, 50, 120))
    return monte_carlo_p((hit for batch in batches for hit in tail(batch) <= observed), 8)


def _polynomials(columns: Array, degree: int) -> Array:
    """Orthonormal polynomials of each column, as (degrees, columns, rows); 0 once they run out.

    Each column is first squeezed into (−1, 1), so that no single row decides.
    """
    z = np.array(columns - columns.mean(1, keepdims=True), order="C")
    spread = z.std(1, keepdims=True)
    z /= np.where(spread > 0, np.hypot(z, 2 * spread), 1.0)
    basis = [np.full(z.shape, z.shape[1] ** -0.5)]
    for _ in range(degree):
        term = z * basis[-1]
        for earlier in basis[-2:]:
            term -= np.vecdot(term, earlier)[:, None] * earlier
        length = np.linalg.norm(term, axis=1, keepdims=True)
        basis.append(term / np.where(length > 1e-6, length, np.inf))
    return np.array(basis[1:])
