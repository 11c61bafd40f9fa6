"""Small stand-ins for a large training set."""

import numpy as np
from scipy.special import expit

from ..models.rows import Data, Rows
from ..numerics.arrays import Array
from ..numerics.quadrature import thin

_ROWS = 4000


def summarize(data: Data, *, fine: bool = False) -> Data:
    """Return a few thousand rows of each kind with about the same likelihood, for one set.

    One continuous feature is condensed, which with `fine` is accurate to rounding for a smooth
    density. Others are thinned, which is good only for a search. Small data comes back as it is.
    """
    if max(len(rows.x) for rows in data) <= _ROWS * (4 if fine else 1):
        return data
    return tuple(_summary(rows, fine) for rows in data)


def _summary(rows: Rows, fine: bool) -> Rows:
    (x, y), (counts,), real = (rows.x, rows.y), rows.counts, rows.y.dtype.kind == "f"
    if len(x) <= _ROWS // 4 or (real and fine):
        return rows
    if real:
        index, counts = thin(counts, _ROWS // 2)
        return Rows.of(x[index], y[index], counts)
    parts = []
    for label in np.unique(y):
        own, weight = x[y == label], counts[y == label]
        if x.shape[1] == 1 and len(own) > _ROWS // 4 and (own % 1).any():
            own, weight = _condense(own[:, 0], weight, 0.008 if fine else 0.1)
        else:
            index, weight = thin(weight, _ROWS // 4)
            own = own[index]
        parts.append((own, np.full(len(own), label), weight))
    return Rows.of(*map(np.concatenate, zip(*parts, strict=True)))


def _condense(x: Array, weight: Array, spacing: float) -> tuple[Array, Array]:
    """Replace the values in each narrow bin by the two points that share their first 3 moments."""
    order = np.argsort(x, kind="stable")
    x, weight = x[order], weight[order]
    # Bins are narrow both in rank, which resolves the tails, and in value, which resolves gaps.
    by_rank = len(x) * expit(np.arange(-np.log(len(x)), np.log(len(x)), spacing))
    by_value = np.searchsorted(x, np.linspace(x[0], x[-1], int(10 / spacing)))
    first = np.union1d(by_rank.astype(int), by_value)
    first = first[first < len(x)]
    total = np.add.reduceat(weight, first)
    lengths = np.diff(np.r_[first, len(x)])
    offset = x - np.repeat(x[first], lengths)
    mean = np.add.reduceat(weight * offset, first) / total
    offset -= np.repeat(mean, lengths)
    variance = np.add.reduceat(weight * offset**2, first) / total
    lean = np.nan_to_num(np.add.reduceat(weight * offset**2 * offset, first) / total / variance / 2)
    half = np.sqrt(variance + lean**2)
    upper = np.where(half > 0, 0.5 - lean / half / 2, 0.0)
    nodes = (
        x[first]
        + np.clip(mean + lean + np.outer([-1, 1], half), 0, x[first + lengths - 1] - x[first])
    ).ravel()
    weights = (total * np.array([1 - upper, upper])).ravel()
    return nodes[weights > 0, None], weights[weights > 0]
