"""The log-likelihood near one θ for each set, in a few passes over the rows.

By Fisher's identity an unlabeled row has the gradient of its labeled copies, weighted by
p_θ(k | x). So only labeled rows need a shortcut: `lumped` rows, or a family's `factors`.
"""

import numpy as np

from ..numerics.arrays import Array, blocks, log_sum_exp
from .family import Family, weighted_sum
from .lumps import Secants, lumped
from .rows import Data, Rows
from .space import Thetas


def tangent_sum(model: Family, thetas: Thetas, data: Data, lumps: int) -> Array:
    """Right in value and gradient at the first θ of each set, and curved as labeled rows are."""
    picks = np.arange(thetas.count).reshape(len(data[0].counts), -1)
    centers, height, parts = thetas.take(picks[:, 0]), np.zeros(len(picks)), []
    for kind, rows in enumerate(data):
        if rows.counts.size and kind:
            table = model.log_table(centers, rows.x)
            height += weighted_sum(density := log_sum_exp(table), rows.counts)
            shares = np.exp(np.fmax(table - density, -np.inf)).swapaxes(0, 1)
            parts.append((rows, shares * rows.counts[:, None]))
        elif rows.counts.size:
            height += model.log_sum(centers, rows, labeled=True)
            parts.append((rows, rows.by_class(len(model.labels))))
    if lumps:
        few = [lumped(*part, lumps) for part in parts]
        rows = Rows(*(np.concatenate([vars(one)[k] for one in few], 1) for k in vars(few[0])))
        # Planes cost a row for each feature, but a lump of discrete rows has no other density.
        own = (
            model.model if isinstance(model, Secants) and not model.model.discrete.any() else model
        )
        total = own.log_sum(thetas, rows, labeled=True).reshape(picks.shape)
    else:
        total = np.sum([_by_factors(model, thetas, picks, *part) for part in parts], 0)
    return np.ravel(total - total[:, :1] + height[:, None])


def _by_factors(model: Family, thetas: Thetas, picks: Array, rows: Rows, shares: Array) -> Array:
    total, (length, features) = np.zeros(picks.shape), rows.x.shape[-2:]
    for group in blocks(len(picks), (length + picks.shape[1]) * features, size=2**16):
        for part in blocks(length, features):
            x = rows.take(group).part(part).x
            for k in range(shares.shape[1]):
                changes, slopes = model.factors(thetas, picks[group], x, k)
                weight = shares[group, k, None, part]
                rise = weight @ slopes - changes / 2 * (weight @ np.square(slopes, out=slopes))
                total[group] += np.vecdot(changes, rise)
    return total
