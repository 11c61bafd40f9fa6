"""Integration over a real label, for models that give only the joint density.

Three rules are tried, cheapest first: a parabola, which is exact for a label that is normal given
x; a trapezoid rule about one smooth peak; and panels that are bisected until they resolve whatever
is there. The first two serve only a model that has passed against the third, and check each use.
"""

from functools import cached_property, partial

import numpy as np
from numpy.polynomial import chebyshev

from ..numerics.arrays import Array, blocks, log_sum_exp, quiet
from ..numerics.quadrature import bisected_rule, sinh_rule
from .parameters import Interval
from .space import Thetas
lazy from .family import Family

_SMOOTH_LEVELS = 4  # past these, bisection takes fewer nodes than the trapezoid rule
FINEST = 8


class LabelIntegral:
    """∫ p_θ(x, y) dy, in the unconstrained coordinate u of y."""

    @quiet
    def __init__(self, model: Family) -> None:
        self.model, self.support = model, Interval(*model.label_support)
        self._normal, self._level = True, 0
        self._anywhere: Thetas | None = None
        self.calibrate(model.probes())

    def calibrate(self, thetas: Thetas) -> None:
        """Give up the cheap rules that fail at these θ."""
        x, y = self.model.generate(thetas.one(0), 32, np.random.default_rng(0))
        if (y == np.round(y)).all():
            raise ValueError(
                "the labels are whole numbers, but a model with no `classes` needs a label with a "
                "density; list the possible labels in `classes`"
            )
        slices = _Slices(self, thetas, x)
        best = log_sum_exp(slices.bisected(FINEST)[1])

        def agrees(value: Array) -> bool:
            return np.allclose(value, best, rtol=0, atol=1e-8)

        if thetas.count > 1 and agrees(best[0]):  # as in a regression, θ leaves the law of x alone
            self._anywhere = thetas.take(slice(1))
        self._normal &= agrees(slices.parabola())
        while self._level < _SMOOTH_LEVELS and not agrees(slices.trapezoid(self._level)[2]):
            self._level += 1

    def rule(self, thetas: Thetas, x: Array, level: int) -> tuple[Array, Array]:
        """Labels y and log masses, each (nodes, thetas, rows), whose masses sum to p_θ(x)."""
        slices, smooth = _Slices(self, thetas, x), self._level < _SMOOTH_LEVELS and level < FINEST
        if smooth:
            u, log_mass, total = slices.trapezoid(self._level + level)
        if not smooth or np.isnan(total).any():
            u, log_mass = slices.bisected(level)
        return self.support.forward(u), log_mass

    def log_marginal(self, thetas: Thetas, x: Array) -> Array:
        """log p_θ(x). In one feature it is smooth, so that many rows can be read off a few."""
        if self._anywhere:
            values = self._direct(self._anywhere, x.reshape(-1, x.shape[-1]))
            sets = values.reshape(len(x) if x.ndim == 3 else 1, -1)
            return sets.repeat(thetas.count // len(sets), 0)
        low, high = (x.min(), x.max()) if x.size else (0, 0)
        if x.shape[-1] == 1 and thetas.count > 16 and low < high and not self.model.discrete[0]:
            unit = (2 * x[..., 0] - low - high) / (high - low)
            sample = np.linspace(0, x.size - 1, min(x.size, 256)).astype(int)
            one = thetas.take(np.array([thetas.count // 2]))
            for count in (k for k in (5, 17, 65) if 2 * k <= x.shape[-2]):
                # A trial at one θ saves time, and sees a spike that lies between the nodes.
                if self._series(one, low, high, count, unit.flat[sample]) is not None:
                    series = self._series(thetas, low, high, count, np.zeros(0))
                    if series is not None:
                        basis = chebyshev.chebvander(np.atleast_2d(unit), count - 1).mT
                        values = series.reshape(len(basis), -1, count) @ basis
                        return np.asarray(np.fmax(values, -np.inf).reshape(thetas.count, -1))
        return self._direct(thetas, x)

    def _series(
        self, thetas: Thetas, low: float, high: float, count: int, tests: Array
    ) -> Array | None:
        """Chebyshev coefficients of log p_θ(x), if they have died away and pass at `tests`."""
        unit = np.r_[chebyshev.chebpts2(count), tests]
        values = self._direct(thetas, (low + (high - low) * (1 + unit[:, None]) / 2))
        basis = chebyshev.chebvander(unit, count - 1)
        series = values[:, :count] @ np.linalg.inv(basis[:count]).T
        error = np.abs(np.hstack([series[:, -2:], series @ basis[count:].T - values[:, count:]]))
        good = error.max(1) < 1e-9 + 1e-13 * np.abs(values).max(1)
        return series if (good | np.isneginf(values).all(1)).all() else None

    def _direct(self, thetas: Thetas, x: Array, tier: int = 0) -> Array:
        """log p_θ(x) by the first rule open to the model, and by the next where it fails."""
        tier = max(tier, 0 if self._normal else 1 if self._level < _SMOOTH_LEVELS else 2)
        out, width = np.empty((thetas.count, x.shape[-2])), (2, 16, 64)[tier]
        for run in blocks(thetas.count, out.shape[1] * width) if x.ndim == 2 else [slice(None)]:
            some = thetas.take(run)
            for part in blocks(out.shape[1], some.count * width):
                slices = _Slices(self, some, x[..., part, :])
                if tier == 2:
                    out[run, part] = log_sum_exp(slices.bisected(0)[1])
                else:
                    out[run, part] = slices.trapezoid(self._level)[2] if tier else slices.parabola()
        if tier < 2 and (failed := np.isnan(out)).any():
            which = np.flatnonzero(failed.any(1) | (x.ndim > 2))
            rows = np.flatnonzero(failed.any(0))
            out[np.ix_(which, rows)] = self._direct(thetas.take(which), x[..., rows, :], tier + 1)
        return out


class _Slices:
    """The log density in u at each pair of a θ and a row."""

    def __init__(self, integral: LabelIntegral, thetas: Thetas, x: Array) -> None:
        self.model, self.support, self.thetas, self.x = integral.model, integral.support, thetas, x
        self.shape = thetas.count, x.shape[-2]
        try:
            _, y = self.model.generate(thetas.one(thetas.count // 2), 33, np.random.default_rng(0))
        except ValueError:  # that θ gives no law
            y = np.full(33, np.nan)
        low, self.center, high = np.sort(self.support.inverse(y))[[5, 16, 27]]
        self.scale = (high - low) / 2
        if not 0 < self.scale < np.inf:
            self.center, self.scale = 0.0, 1.0

    def __call__(self, u: Array, rows: Array | slice = slice(None)) -> Array:
        """The values at u, which is (nodes, thetas or 1, rows or 1)."""
        x = self.x[..., rows, :]
        y = np.broadcast_to(self.support.forward(u), (*u.shape[:2], x.shape[-2])).swapaxes(0, 1)
        y = y.reshape(len(y), -1) if len(y) > 1 else y.ravel()
        values = self.model.log_joint(self.thetas, np.tile(x, (len(u), 1)), y)
        values = values.reshape(self.shape[0], len(u), -1).swapaxes(0, 1)
        if not self.support.finite_ends:
            return values
        return np.where(np.abs(u) < 200, values + self.support.log_slope(u), -np.inf)

    def parabola(self) -> Array:
        """The log integral where four values lie on a parabola to within rounding; else NaN."""
        a, b, c, d = self(self.center + self.scale * np.array([-3, -1, 1, 3.0])[:, None, None])
        bend, slope = (b + c - a - d) / 8, (c - b) / 2
        value = (b + c + bend + slope**2 / bend + np.log(2 * np.pi * self.scale**2 / bend)) / 2
        # An error in the bend grows with the square of the distance to the peak.
        error = (np.abs(d - a - 6 * slope) + 4e-16 * np.abs(b)) * (1 + (slope / bend) ** 2)
        good = (error < 1e-9 * (1 + np.abs(value))) | np.isneginf(np.maximum(b, c))
        return np.asarray(np.where(good, np.fmax(value, -np.inf), np.nan))

    @cached_property
    def _peak(self) -> tuple[Array, Array]:
        """The place and width of a peak, by walking a three-point stencil uphill."""
        center, scale = np.full(self.shape, self.center), np.full(self.shape, self.scale)
        for _ in range(40):
            left, mid, right = self(center + scale * np.array([-1, 0, 1])[:, None, None])
            bend, slope = 2 * mid - left - right, (right - left) / 2
            concave = np.isfinite(bend) & (bend > 0)
            step = np.where(concave, slope / bend, np.sign(np.nan_to_num(slope)))
            # Trust a parabola within a few stencil widths, and widen the stencil to travel further.
            factor = np.where(concave, np.clip(bend**-0.5, 1 / 16, 4), 2.0)
            factor = np.where(np.abs(step) > 4, 4.0, factor)
            factor = np.where(np.isfinite(mid) & np.isinf(bend), 0.25, factor)
            settled = concave & (np.abs(step) < 0.3) & (np.abs(np.log(factor)) < 0.3)
            center, scale = center + scale * np.clip(step, -4, 4), scale * factor
            if (settled | ~(mid > -1e8)).all():
                break
        return center, scale

    def trapezoid(self, level: int) -> tuple[Array, Array, Array]:
        """Nodes u, log masses and their total, which is NaN unless the rule has converged."""
        center, scale = self._peak
        z, weight = sinh_rule(0.55 * 0.7**level, 7.7, max(3.0 / (1 + level / 2), 1.2))
        values = self(u := center + scale * z[:, None, None])
        slopes = np.diff(values, axis=0) / np.diff(z)[:, None, None]
        # Unless the density is log-concave, there may be another peak.
        convex = (np.diff(slopes, axis=0) > 0.01 + 1e-9 * np.abs(values[1:-1])).any(0)
        log_mass = np.fmax(values + np.log(scale * weight[:, None, None]), -np.inf)
        share = np.exp(log_mass - (total := log_sum_exp(log_mass)))
        # Halving the spacing squares the error. A row that is far out needs fewer digits.
        error = np.square(2 * share[::2].sum(0) - 1) + 100 * (share[0] + share[-1])
        failed = convex | (error > 1e-6 * np.maximum(1, total**2 / 100))
        return u, log_mass, np.where(failed, np.nan, total)

    def bisected(self, level: int) -> tuple[Array, Array]:
        def log_f(columns: Array, z: Array, rows: Array | slice) -> Array:
            return self(self.center + self.scale * z, columns[rows])

        count, every, tolerance = self.shape[0], np.arange(self.shape[1]), 0.1 ** min(5 + level, 8)
        parts = [
            bisected_rule(partial(log_f, every[i]), (count, len(every[i])), tolerance)
            for i in blocks(len(every), 64 * count)
        ]
        z = np.zeros((max(len(nodes) for nodes, _ in parts), *self.shape))
        log_mass = np.full(z.shape, -np.inf)
        for i, (nodes, values) in zip(blocks(len(every), 64 * count), parts, strict=True):
            z[: len(nodes), :, i], log_mass[: len(nodes), :, i] = nodes, values + np.log(self.scale)
        return self.center + self.scale * z, log_mass
