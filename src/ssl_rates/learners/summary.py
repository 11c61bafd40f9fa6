"""Small stand-ins for a large training set."""

import numpy as np
from scipy.special import expit

from ..models.data import Data
from ..numerics.arrays import Array
from ..numerics.quadrature import thin

_ROWS = 4000


def summarize(data: Data, *, fine: bool = False) -> Data:
    """Return a few thousand weighted rows with about the same likelihood, or `data` if it is small.

    One feature is condensed, which with `fine` is accurate to rounding for a smooth density.
    Several features are thinned, which is good only for a search.
    """
    if max(len(data.x), len(data.x_unlabeled)) <= _ROWS * (4 if fine else 1):
        return data
    spacing = 0.008 if fine else 0.1

    def reduce(x: Array, weight: Array) -> tuple[Array, Array]:
        if len(x) <= _ROWS // 4:
            return x, weight
        if x.shape[1] == 1:
            return _condense(x[:, 0], weight, spacing)
        index, weight = thin(weight, _ROWS // 2)
        return x[index], weight

    if data.y.dtype.kind == "f" or not len(data.y):
        rows, weight = np.column_stack([data.x, data.y]), data.weight
        rows, weight = (rows, weight) if fine else reduce(rows, weight)
        labeled = rows[:, :-1], rows[:, -1].astype(data.y.dtype), weight
    else:
        classes = np.unique(data.y)
        xs, weights = zip(
            *(reduce(data.x[data.y == k], data.weight[data.y == k]) for k in classes), strict=True
        )
        labeled = np.vstack(xs), np.repeat(classes, list(map(len, xs))), np.concatenate(weights)
    return Data(*labeled, *reduce(data.x_unlabeled, data.weight_unlabeled))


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
