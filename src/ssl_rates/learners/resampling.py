"""Folds, subsamples and Monte Carlo tests, on rows whose weights are counts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..models.data import Data
from ..numerics.arrays import Array


def subsample(weight: Array, limit: int) -> Array:
    """The indices of `limit` evenly spaced examples, or of all of them if there are fewer."""
    ends = np.cumsum(weight)
    count = min(limit, round(ends[-1]))
    return np.asarray(np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count)))


def thinned(data: Data, limit: int) -> Data:
    """The data with at most `limit` unlabeled rows, which carry the weight of them all."""
    if len(data.x_unlabeled) <= limit:
        return data
    rows = data.x_unlabeled[subsample(data.weight_unlabeled, limit)]
    return replace(data, x_unlabeled=rows, weight_unlabeled=np.full(limit, data.m / limit))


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


def two_sample_p(rows: Array, first: int, rng: np.random.Generator) -> float:
    """A permutation test that the `first` of the rows and the rest have one law in every column.

    This is Neyman's smooth test, of degree 4, in the column that differs most. Each column is
    first squeezed into (−1, 1), so that no single row decides.
    """
    z = np.array(rows.T, order="C")
    z -= z.mean(1, keepdims=True)
    spread = z.std(1, keepdims=True)
    z /= np.where(spread > 0, np.hypot(z, 2 * spread), 1.0)
    powers = np.stack([z, square := z * z, square * z, square * square], 1)
    powers -= powers.mean(2, keepdims=True)
    values, vectors = np.linalg.eigh(powers @ powers.mT)
    values = np.where(values > 1e-9 * len(z.T), values, np.inf)  # a column with few values
    basis = (vectors.mT @ powers / np.sqrt(values)[..., None]).reshape(-1, len(z.T))

    def distance(member: Array) -> float:
        return float(np.square(basis @ member).reshape(-1, 4).sum(1).max())

    member = (np.arange(len(z.T)) < first).astype(float)
    observed = distance(member) * (1 - 1e-9)  # a tie counts as extreme
    return monte_carlo_p((distance(rng.permutation(member)) >= observed for _ in range(199)), 5)
