"""The spread of training sets, and the columns that leave a normal likelihood unbounded."""

from collections.abc import Sequence

import numpy as np

from ..models.rows import Rows
from ..numerics.arrays import Array, inverse_root, times
from .normal import moments

DEPENDENT = 1e-12
"""The share of a variance below which rounding cannot tell it from 0."""


class Spread:
    """Each set's `center`, its `covariance` as blocks, and the `frame` that whitens it.

    `parts` holds the `moments` of each kind of row. A constant column has a variance of exactly 0.
    """

    def __init__(self, *kinds: Rows, diagonal: bool = False) -> None:
        p = kinds[0].x.shape[-1]
        self.shape = (p, 1) if diagonal else (1, p)
        self.parts = [moments(rows.x, rows.counts, self.shape) for rows in kinds]
        count, mean, first, second = map(np.array, zip(*self.parts, strict=True))
        total = count.sum(0)
        origin = mean[count.argmax(0), np.arange(len(total))]
        self.center = origin + ((count / total)[..., None] * (mean - origin)).sum(0)
        gap = (mean - self.center).reshape(first.shape)
        cross = (first + count[..., None, None, None] / 2 * gap) * gap.mT
        self.covariance = (second + cross + cross.mT).sum(0) / total[:, None, None, None]
        self.frame = inverse_root(self.covariance)
        self.rows = np.sum([np.count_nonzero(rows.counts, axis=1) for rows in kinds], 0)

    def whiten(self, x: Array, sets: Array | slice = slice(None)) -> Array:
        """Rows, shared or by set, in the frame of each of `sets`, as (sets, blocks, q, rows)."""
        z = np.subtract(x.mT, self.center[sets, :, None], order="C")
        frame = np.ascontiguousarray(self.frame[sets])
        return times(frame, z.reshape(len(z), *self.shape, x.shape[-2]))

    @property
    def sound(self) -> Array:
        """For each set, whether each column varies, given those before it in its block."""
        left = self.frame.diagonal(0, 2, 3) ** -2 / self.covariance.diagonal(0, 2, 3)
        return np.asarray(left > DEPENDENT).reshape(len(left), -1)

    def faults(self, columns: Sequence[str] = (), where: str = "") -> dict[int, str]:
        """For each set in which a column is constant or a linear function of others, say which."""
        sound, names = self.sound, columns or [str(j) for j in range(self.center.shape[1])]
        suspects = np.flatnonzero(~sound.all(1)).tolist()
        return {s: f for s in suspects if (f := self._fault(s, sound[s].argmin(), names, where))}

    def _fault(self, s: int, column: int, names: Sequence[str], where: str) -> str | None:
        rows, variance = self.rows[s], self.covariance[s].diagonal(0, 1, 2).ravel()
        if rows < 2:
            return f"too few rows: the location and scale of a feature need 2, and there are {rows}"
        if not np.isfinite(variance).all():
            name = names[np.isfinite(variance).argmin()]
            return f"column {name} is too large to square; rescale it"
        if not variance.all():
            return (
                f"column {names[variance.argmin()]} is constant{where}, so a normal likelihood "
                "is unbounded; drop the column"
            )
        unit = self.covariance[s, 0] / np.sqrt(variance) / np.sqrt(variance)[:, None]
        copies = np.argwhere(np.tril(1 - unit**2 < DEPENDENT, -1))
        if len(copies) and rows >= 4:
            column, others = int(copies[0, 0]), copies[0, 1:].tolist()
        elif column < rows - 2:
            slopes = np.abs(np.linalg.solve(unit[:column, :column], unit[:column, column]))
            others = np.flatnonzero(slopes > 1e-5 * slopes.max()).tolist()
        else:  # among as many columns as there are rows, dependence is no fault of the columns
            return None
        return (
            f"column {names[column]} copies or is a linear function of column(s) "
            f"{', '.join(names[j] for j in others)}{where}, so a normal likelihood is unbounded; "
            "drop one of them"
        )


def refuse(faults: dict[int, str]) -> None:
    """Raise the first of the `faults`, if there is one."""
    for fault in faults.values():
        raise ValueError(fault)
