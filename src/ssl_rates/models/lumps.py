"""Shortcuts for a model whose likelihood sees a class's rows only through their first moments.

Normal classes are the common case. A class's labeled rows then count as one or two *lumps* with
the same moments.
"""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, quiet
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
    def of(cls, model: Family) -> Form:
        """Tried at random θ, on triples of draws of which some are moved far into the tails."""
        if model.classes is None:
            return cls(0, False)
        rng, space, probe = np.random.default_rng(0), model.space, model.probes().one(0)
        thetas = space.constrain(space.unconstrain(probe) + rng.normal(size=(8, space.size)))
        drawn = model.generate(probe, 96, rng)[0]
        x, reach = drawn.reshape(3, 32, -1).copy(), 2.0 ** np.arange(16)[:, None]
        x[0, 16:] += np.maximum(x[0] - x[1], 0)[16:] * reach  # upward, as a range may end at 0
        try:
            table = model.log_table(thetas, rows := x.reshape(96, -1))
        except IndexError:  # the features are categories
            return cls(0, False)

        def same(first: Array, second: Array, axis: int) -> bool:
            noise = 1e-11 * np.abs(table).reshape(-1, first.shape[2]).max(0)
            impossible = np.isneginf(first).all((0, 1)) & model.discrete.any()
            close = np.abs(np.diff(first - second, axis=axis)) < noise
            return bool((close | impossible).all())

        if model.discrete.any():  # a mean has no mass, so only planes can stand in
            planes = Secants(model, drawn).log_table(thetas, rows)
            linear = same(table, planes, 0)
            return cls(int(linear and same(table, planes, 1)), linear)
        mean, spread, whole = x.mean(0), x.std(0), np.mean(np.split(table, 3, 2), 0)
        places = np.r_[mean, mean - spread, mean + spread]
        one, low, high = np.split(model.log_table(thetas, places), 3, 2)
        lumps = 1 if same(whole, one, 1) else 2 * same(whole, (low + high) / 2, 1)
        return cls(lumps, same(whole, one, 0))


class Secants(Family):
    """A linear `model` of one lump, less a term in x alone, so that a row costs one product.

    Each class's log density is replaced by the plane through corners of the rows' box.
    """

    def __init__(self, model: Family, *parts: Array) -> None:
        self.model, self.classes = model, model.classes
        rows = [x.reshape(-1, x.shape[-1]) for x in parts]
        if not model.discrete.any():  # then a few rows show every feature's range
            rows = [x[:: 1 + len(x) // 256] for x in rows]
        self._corner, spans = (f(np.vstack(rows), 0) for f in (np.min, np.ptp))
        self._steps = np.where(spans > 0, spans, 1.0)

    def log_table(self, thetas: Thetas, x: Array) -> Array:
        if self not in thetas.memo:
            moves = np.vstack([0 * self._steps, np.diag(self._steps)])
            values = self.model.log_table(thetas, self._corner + moves).swapaxes(0, 1)
            rise = values[..., 1:] - values[..., :1]
            slopes = np.where(np.isfinite(rise), rise, 0.0) / self._steps
            thetas.memo[self] = values[..., 0] - slopes @ self._corner, slopes
        levels, slopes = thetas.memo[self]
        table = slopes.reshape(*x.shape[:-2], -1, x.shape[-1]) @ x.mT
        return np.asarray(table.reshape(*levels.shape, -1) + levels[..., None]).swapaxes(0, 1)


def lumped(rows: Rows, shares: Array, lumps: int) -> Rows:
    """So many labeled rows for each class, with the moments of its `shares` of the `rows`."""
    classes, first, counts = np.arange(shares.shape[1]), rows.x[..., :1, :], shares.sum(2)
    weights = shares / np.maximum(counts, 1e-300)[..., None]
    x = np.where(counts[..., None] > 0, weights @ rows.x, first)
    if lumps == 2:
        gaps = rows.x - first
        spread = np.sqrt(np.maximum(weights @ np.square(gaps, out=gaps) - (x - first) ** 2, 0))
        x = np.concatenate([x - spread, x + spread], 1)
    counts = np.tile(counts / lumps, lumps)
    return Rows(x, np.broadcast_to(np.tile(classes, lumps), counts.shape), counts)
