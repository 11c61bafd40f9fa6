"""Eq. (4)'s minimization for a user's loss: over a number, or over a probability vector."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..models.written import same_result
from ..numerics.arrays import Array, blocks
from ..numerics.descent import DERIVATIVES, OFFSETS, descend

_REACH, _SPACING = 16.0, 1 / 32  # of the table of decisions by log odds


class Choice:
    """The decisions open to a loss. Laws come as flat columns: q and y are (labels, cells).

    `classes` holds the user's labels, or is None for a real label.
    """

    def __init__(self, function: Callable[[Any, Any], Any], classes: list[Any] | None) -> None:
        self.function, self.classes = function, classes

    def samples(self) -> Array:
        """A few unremarkable decisions, as columns."""
        raise NotImplementedError

    def losses(self, w: Array, y: Array) -> Array:
        """ℓ(w, y) with the labels in front, for decisions w of shape (entries, ...)."""
        raise NotImplementedError

    def best(self, q: Array, y: Array) -> Array:
        """The decisions, (entries, cells), with the least expected loss under each q."""
        raise NotImplementedError

    def curvature(self, p: Array, y: Array, scores: Array) -> Array:
        """See `Loss.curvature`."""
        raise NotImplementedError

    def risk(self, q: Array, w: Array, y: Array) -> Array:
        return expect(q, self.losses(w, y))


def expect(q: Array, values: Array) -> Array:
    """Σ q · values over the first axis, where a label with no mass counts for nothing."""
    total = np.einsum("k...,k...->...", q, values)
    if not np.isfinite(total).all():
        total = np.where(q > 0, q * values, 0.0).sum(0)
    return np.asarray(total)


class NumberChoice(Choice):
    """A decision that is one number in [low, high]."""

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        classes: list[Any] | None,
        bounds: tuple[float, float],
        labels: Array,
    ) -> None:
        """`labels` holds seven typical values of a real label."""
        super().__init__(function, classes)
        self.low, self.high = bounds
        w = self.samples()
        self.broadcasts = False
        looped = self.losses(w, labels[:, None])
        self.broadcasts = True
        self.broadcasts = same_result(looped, self.losses, w, labels[:, None])

    def grid(self) -> Array:
        """Decisions of every size, ascending."""
        if np.isfinite(self.high - self.low):
            return np.linspace(self.low, self.high, 129)
        out = np.r_[0, np.geomspace(1e-9, 1e12, 211)]
        anchor = self.low if self.low > -np.inf else self.high if self.high < np.inf else 0.0
        return np.unique(np.clip(anchor + np.r_[-out, out], self.low, self.high))

    def samples(self) -> Array:
        low = self.low if self.low > -np.inf else min(self.high, 1.0) - 2
        high = self.high if self.high < np.inf else low + 2
        return np.asarray(low + (high - low) * np.array([[0.21, 0.43, 0.58, 0.86]]))

    def losses(self, w: Array, y: Array) -> Array:
        function = self.function if self.broadcasts else np.vectorize(self.function, [float])
        if self.classes is None:
            shape = np.broadcast_shapes(w.shape, y.shape)
            return np.broadcast_to(np.asarray(function(w, y), dtype=float), shape)
        table = np.empty((len(self.classes), *w.shape[1:]))
        for row, label in zip(table, self.classes, strict=True):
            if self.broadcasts:
                row[...] = self.function(w[0], label)
            else:
                row.flat = [self.function(v, label) for v in w.flat]
        return table

    def best(self, q: Array, y: Array) -> Array:
        if len(self.classes or ()) != 2 or (q.shape[1] < 512 and "_table" not in vars(self)):
            return self.solve(q, y)[0][None]
        # With two classes, the decision is one function of the log odds.
        position = (np.log(q[1] / q[0]) + _REACH) / _SPACING
        cell = np.clip(np.nan_to_num(position), 2, len(self._table[0]) + 1).astype(int)
        position -= cell
        cell -= 2
        w = self._table[0][cell]
        for row in self._table[1:]:
            w *= position
            w += row[cell]
        missed = np.flatnonzero(~((position >= 0) & (position <= 1) & np.isfinite(w)))
        if len(missed):
            w[missed] = self.solve(q[:, missed], y[:, missed])[0]
        return np.asarray(np.clip(w, self.low, self.high)[None])

    @cached_property
    def _table(self) -> Array:
        """Quintics through the decisions at even log odds; NaN where one would be inexact."""
        odds = np.exp(np.arange(-_REACH, _REACH + _SPACING / 2, _SPACING))
        q = np.array([1 / (1 + odds), odds / (1 + odds)])
        windows = np.lib.stride_tricks.sliding_window_view(self.solve(q, q)[0], 7)
        table = np.linalg.solve(np.vander(np.arange(-2.0, 4.0)), (windows.T - windows[:, 2])[:6])
        table[-1] += windows[:, 2]
        smooth = np.abs(np.diff(windows, 6)[:, 0]) < 1e-8 * self._spread
        return np.where(smooth, table, np.nan)

    @cached_property
    def _favorites(self) -> Array:
        """Roughly the best decision when each class in turn is the likeliest."""
        grid, count = self.grid(), len(self.classes or ())
        risks = (0.5 * np.eye(count) + 0.5 / count) @ self.losses(grid[None], grid[:0])
        return np.asarray(grid[np.where(np.isnan(risks), np.inf, risks).argmin(1)])

    @cached_property
    def _spread(self) -> float:
        return float(np.ptp(self._favorites) or np.abs(self._favorites[0]) / 4 or 1.0)

    def solve(self, q: Array, y: Array) -> tuple[Array, Array]:
        """The best decisions, and steps for derivatives there."""
        parts = []
        for part in blocks(q.shape[1], len(q), size=2**15):
            mass, labels = q[:, None, part], y[:, None, part]
            if self.classes is None:
                start = expect(mass, labels)[0]
                unit = np.sqrt(expect(mass, (labels - start) ** 2)[0]) + 1e-9 * np.abs(start)
            else:
                start, unit = self._favorites @ mass[:, 0], np.array(self._spread)

            def risk(w: Array, i: Array | slice, q: Array = mass, y: Array = labels) -> Array:
                return self.risk(q[..., i], w[None], y[..., i])

            low, high = np.array(self.low), np.array(self.high)
            parts.append(descend(risk, np.clip(start, low, high), low, high, unit + 1e-300))
        w, h = np.hstack(parts)
        return w, h

    def curvature(self, p: Array, y: Array, scores: Array) -> Array:
        # The decision moves by −Σ ∇p ℓ′ / Σ p ℓ″, unless a bound holds it.
        w, h = self.solve(p, y)
        center = np.clip(w, self.low + 2 * h, self.high - 2 * h)
        values = self.losses((center + h * OFFSETS)[None], y[:, None])
        d1, d2, d3, d4 = np.einsum("ds,ksb->dkb", DERIVATIVES, values - values[:, 2:3])
        s = (w - center) / h
        slope = d1 + s * (d2 + s * (d3 / 2 + s * d4 / 6))
        bend = expect(p, d2 + s * (d3 + s * d4 / 2))
        free = (self.low < w) & (w < self.high) & (bend > 0)
        pull = np.where(free & (p > 0), p * slope / np.sqrt(bend), 0.0)
        return np.asarray(np.einsum("kb,kbd->bd", pull, scores)[None])


class VectorChoice(Choice):
    """A decision that is a probability vector over the classes."""

    classes: list[Any]

    def __init__(self, function: Callable[[Any, Any], Any], classes: list[Any]) -> None:
        super().__init__(function, classes)
        w = self.samples()
        self.axis: int | None = None  # where the function takes the classes of a batch
        looped = self.losses(w, w)
        for self.axis in (0, -1, None):
            if same_result(looped, self.losses, w, w):
                break

    def samples(self) -> Array:
        count = len(self.classes)
        return np.random.default_rng(0).dirichlet(np.full(count, 4.0), count + 3).T

    def losses(self, w: Array, y: Array) -> Array:
        flat = w.reshape(len(w), -1)
        table = np.empty(flat.shape)
        for row, label in zip(table, self.classes, strict=True):
            if self.axis is None:
                row[:] = [self.function(v, label) for v in flat.T]
            else:
                row[:] = self.function(flat if self.axis == 0 else flat.T, label)
        return table.reshape(w.shape)

    @cached_property
    def proper(self) -> bool:
        """Whether the best decision is the law itself, as it is for most such losses."""
        count, rng = len(self.classes), np.random.default_rng(0)
        q = np.exp(rng.uniform(-1, 0, (count, 24)) * np.geomspace(0.5, 12, 24))
        q /= q.sum(0)
        step = 2.0**-9 * q * (1 / count < rng.dirichlet(np.ones(count), 24).T)
        step -= q * step.sum(0)
        values = self.risk(q[:, None], q[:, None] + step[:, None] * OFFSETS, q)
        slope, bend = DERIVATIVES[:2] @ (values - values[2])
        noise = 1e-14 * np.abs(self.losses(q, q)).max()
        return bool((np.abs(slope) <= 1e-6 * bend + noise).all())

    def best(self, q: Array, y: Array) -> Array:
        if self.proper:
            return np.asarray(np.maximum(q, 1e-300))
        if len(q) > 2:
            raise ValueError(
                "with more than two classes, a loss on probability vectors must be proper: the "
                "best w under a law must be that law. Rewrite it in terms of the law that w implies"
            )

        def risk(share: Array, index: Array | slice) -> Array:
            return self.risk(q[:, None, index], np.array([share, 1 - share]), q)

        share, _ = descend(risk, 0.05 + 0.9 * q[0], np.zeros(1), np.ones(1), np.ones(1))
        return np.array([share, 1 - share])

    def curvature(self, p: Array, y: Array, scores: Array) -> Array:
        # The Hessian in log p is −p_k ∂ℓ(best(p), k) / ∂ log p_l.
        count, step = len(p), 2.0**-8
        tilt = np.exp(step * OFFSETS[:, :, None] * np.eye(count)[:, None, :, None])
        q = (p[:, None, None] * tilt).reshape(count, -1)
        values = self.losses(self.best(q / q.sum(0), y), y).reshape(count, 5, count, -1)
        hessian = np.einsum("s,kslb,kb->bkl", -DERIVATIVES[0] / step, values - values[:, 2:3], p)
        hessian[~np.isfinite(hessian)] = 0.0
        sizes, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
        return np.asarray(
            np.einsum("bkj,kbd->jbd", vectors * np.sqrt(sizes.clip(0))[:, None], scores)
        )
