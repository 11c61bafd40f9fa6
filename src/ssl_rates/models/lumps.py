"""Shortcuts for a model whose likelihood sees a class's rows only through their first moments.

Normal classes are the common case. A class's labeled rows then count as one or two *lumps* with
the same moments. By Fisher's identity an unlabeled row has the gradient of its labeled copies,
weighted by p_θ(k | x). So a gradient costs one pass over the rows, and not two for each parameter.
"""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, log_sum_exp, quiet
from .family import Family
from .rows import Rows
from .space import Thetas


class Form(NamedTuple):
    """How a model's log density depends on x.

    Attributes
    ----------
    lumps : int
        1 if a change of θ adds an affine function, 2 if it may add each feature's square; else 0.
    linear : bool
        Whether the log odds of the classes are affine.
    """

    lumps: int
    linear: bool

    @classmethod
    @quiet
    def of(cls, model: Family) -> "Form":
        """Tried at random θ, on triples of draws of which some are moved far into the tails."""
        if model.classes is None or model.discrete.any():
            return cls(0, False)
        rng, space, probe = np.random.default_rng(0), model.space, model.probes().one(0)
        thetas = space.constrain(space.unconstrain(probe) + rng.normal(size=(8, space.size)))
        x = model.generate(probe, 96, rng)[0].reshape(3, 32, -1)
        # Only upward, since a range often ends at 0.
        x[0, 16:] += np.maximum(x[0] - x[1], 0)[16:] * 2.0 ** np.arange(16)[:, None]
        mean, spread = x.mean(0), x.std(0)
        table = model.log_table(thetas, np.vstack([*x, mean, mean - spread, mean + spread]))
        table = np.array(np.split(table, 6, 2))
        noise, whole = 1e-11 * np.abs(table[:3]).max((0, 1, 2)), table[:3].mean(0)

        def agree(lumps: Array, axis: int) -> bool:
            return bool((np.abs(np.diff(lumps.mean(0) - whole, axis=axis)) < noise).all())

        return cls(1 if agree(table[3:4], 1) else 2 * agree(table[4:], 1), agree(table[3:4], 0))


class Secants(Family):
    """A linear `model` of one lump, less a term in x alone, so that a row costs one product.

    Each class's log density is replaced by the plane through its values at a few points among x.
    """

    def __init__(self, model: Family, x: Array) -> None:
        self.model, self.classes = model, model.classes
        rows = x.reshape(-1, x.shape[-1])[:: 1 + x[..., 0].size // 256]
        self._center = rows.mean(0)
        self._steps = np.where(np.ptp(rows, 0) > 0, rows.max(0) - self._center, 1.0)

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        if self not in thetas.memo:
            moves = np.vstack([0 * self._steps, np.diag(self._steps)])
            values = self.model.log_table(thetas, self._center + moves).swapaxes(0, 1)
            rise = values[..., 1:] - values[..., :1]
            slopes = np.where(np.isfinite(rise), rise, 0.0) / self._steps
            thetas.memo[self] = values[..., 0] - slopes @ self._center, slopes
        levels, slopes = thetas.memo[self]
        table = slopes.reshape(*x.shape[:-2], -1, x.shape[-1]) @ x.mT
        return np.asarray(table.reshape(*levels.shape, -1) + levels[..., None]).swapaxes(0, 1)


def lumped(model: Family, thetas: Thetas | None, rows: Rows, lumps: int) -> Rows:
    """So many labeled rows for each class, with the gradient of `rows` at each set's θ.

    Labeled rows need no θ.
    """
    classes, first = np.arange(len(model.labels)), rows.x[..., :1, :]
    if thetas is None:
        shares = np.atleast_2d(rows.y)[:, None] == classes[:, None]
    else:
        table = model.log_table(thetas, rows.x)
        shares = np.exp(np.fmax(table - log_sum_exp(table), -np.inf)).swapaxes(0, 1)
    weights = np.multiply(shares, rows.counts[:, None], dtype=float)
    counts = weights.sum(2)
    weights /= np.maximum(counts, 1e-300)[..., None]
    x = np.where(counts[..., None] > 0, weights @ rows.x, first)
    if lumps == 2:
        gaps = rows.x - first
        spread = np.sqrt(np.maximum(weights @ np.square(gaps, out=gaps) - (x - first) ** 2, 0))
        x = np.concatenate([x - spread, x + spread], 1)
    counts = np.tile(counts / lumps, lumps)
    return Rows(x, np.broadcast_to(np.tile(classes, lumps), counts.shape), counts)
