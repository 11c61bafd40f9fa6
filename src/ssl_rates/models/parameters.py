"""Kinds of parameter, each with a smooth map from unconstrained coordinates u.

A parameter's *free entries* are the numbers that determine it: all weights but the last, or
the lower triangle of a covariance. Fisher matrices are stated in them. Every method takes
leading batch axes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from ..numerics.arrays import Array, laid_out, quiet, times
from ..numerics.checks import interval, numbers

_MAX_LOG = 230.0  # e^230 ≈ 1e100, so squares and products stay finite


class Parameter:
    """An array of real numbers under some constraint."""

    shape: tuple[int, ...]

    @cached_property
    def free(self) -> Array:
        """A mask of the free entries."""
        return np.ones(self.shape, bool)

    def entry_names(self, name: str) -> list[str]:
        """The name of each free entry, such as ``means[0, 1]``."""
        return [f"{name}{i.tolist()}" if self.shape else name for i in np.argwhere(self.free)]

    def read(self, name: str, given: Any) -> Array:
        """A user's value as an array of the right shape."""
        value = numbers(name, given)
        if [k for k in value.shape if k != 1] != [k for k in self.shape if k != 1]:
            raise ValueError(f"{name} must have shape {self.shape}, not {value.shape}")
        return value.reshape(self.shape)

    def fault(self, value: Array) -> str | None:
        """Say what constraint `value` breaks, if any."""
        raise NotImplementedError

    def tidy(self, value: Array) -> Array:
        """A copy of `value` without the rounding that `fault` tolerates."""
        return value.copy()

    def constrain(self, u: Array) -> Array:
        """Map (..., size) to (..., *shape)."""
        raise NotImplementedError

    def unconstrain(self, value: Array) -> Array:
        """Invert `constrain`, for one value."""
        raise NotImplementedError

    def tangent(self, change: Array) -> Array:
        """The change in the whole array, (..., *shape), for a change in the free entries."""
        whole = laid_out(np.zeros(change.shape[:-1] + self.shape, change.dtype))
        whole[..., self.free] = change
        return whole

    def log_jacobian(self, u: Array) -> Array:
        """log |d(free entries) / du|."""
        raise NotImplementedError

    def jacobian(self, u: Array) -> Array:
        """d(free entries) / du at one point, exact to rounding by the complex step."""
        slopes: Array = self.constrain(u + 1e-30j * np.eye(len(u))).imag[:, self.free].T * 1e30
        return slopes

    def default_log_prior(self, u: Array) -> Array:
        """The log density in u of a proper, weak prior."""
        raise NotImplementedError


@dataclass(frozen=True)
class Interval(Parameter):
    """Numbers between two bounds, either of which may be infinite.

    A bound is one number, or a flat array of finite ones with an entry for each of `shape`.
    """

    low: Any = -np.inf
    high: Any = np.inf
    shape: tuple[int, ...] = ()
    depth: float = _MAX_LOG  # how far u follows a value toward the lower bound

    @classmethod
    def given(cls, name: str, ends: Any) -> Interval:
        """Read a user's (low, high), where arrays give the parameter its shape."""
        try:
            low, high = np.broadcast_arrays(*ends)
        except TypeError, ValueError:
            low = high = np.zeros(())
        if not low.ndim or not low.size:
            return cls(*interval(name, ends))
        pairs = np.array([interval(name, pair) for pair in zip(low.flat, high.flat, strict=True)])
        if np.ptp(np.isinf(pairs) * 1, 0).any():
            raise ValueError(f"{name} mixes finite and infinite ends; make that two parameters")
        lows, highs = (float(end[0]) if (end == end[0]).all() else end for end in pairs.T)
        return cls(lows, highs, low.shape)

    @cached_property
    def _finite(self) -> tuple[bool, bool]:
        return bool(np.isfinite(self.low).all()), bool(np.isfinite(self.high).all())

    @property
    def finite_ends(self) -> int:
        return sum(self._finite)

    def fault(self, value: Array) -> str | None:
        inside = ((self.low < value.ravel()) & (value.ravel() < self.high)).all()
        return None if inside else f"lie strictly between {self.low!s:.60} and {self.high!s:.60}"

    def forward(self, u: Array) -> Array:
        """The map from u, entry by entry. Rounding never takes it onto a bound."""
        if self.finite_ends == 0:
            return u
        if self.finite_ends == 2:
            value = self.low + (self.high - self.low) * expit(np.maximum(u, -self.depth))
        elif self._finite[0]:
            value = self.low + np.exp(np.clip(u, -self.depth, _MAX_LOG))
        else:
            value = self.high - np.exp(np.clip(-u, -_MAX_LOG, _MAX_LOG))
        inner = np.nextafter(self.low, self.high), np.nextafter(self.high, self.low)
        return np.asarray(np.minimum(np.maximum(value, inner[0]), inner[1]))

    def inverse(self, value: Array) -> Array:
        """Invert `forward`."""
        if self.finite_ends == 0:
            return value
        above = np.log(value - self.low) if self._finite[0] else 0.0
        return np.asarray(above - (np.log(self.high - value) if self._finite[1] else 0.0))

    def log_slope(self, u: Array) -> Array:
        """The log derivative of `forward`."""
        if self.finite_ends == 2:
            return np.asarray(np.log(self.high - self.low) + log_expit(u) + log_expit(-u))
        return np.asarray(u * (self._finite[0] - self._finite[1]))

    def constrain(self, u: Array) -> Array:
        return self.forward(u).reshape(u.shape[:-1] + self.shape)

    def unconstrain(self, value: Array) -> Array:
        return self.inverse(value.ravel())

    def log_jacobian(self, u: Array) -> Array:
        return np.asarray(self.log_slope(u).sum(-1))

    def jacobian(self, u: Array) -> Array:
        return np.diag(np.exp(self.log_slope(u)))

    def default_log_prior(self, u: Array) -> Array:
        """Uniform if bounded. Else flat in u over so wide a range that units do not matter."""
        if self.finite_ends == 2:
            return np.asarray((log_expit(u) + log_expit(-u)).sum(-1))
        return flat_top(u, self.flat_width)

    @property
    def flat_width(self) -> float:
        """How far from 0 in u the default prior of an unbounded parameter is flat."""
        return 60.0 if self.finite_ends else 1e12


def flat_top(u: Array, width: float) -> Array:
    """The log density of independent entries that are flat within ±width, with smooth edges."""
    normalizer = 2 * width * 0.9417426998497015  # Γ(9/8)
    return np.asarray(-(np.square(np.square(np.square(u / width))) + np.log(normalizer)).sum(-1))


@dataclass(frozen=True)
class Simplex(Parameter):
    """Positive numbers that sum to 1 along the last axis."""

    shape: tuple[int, ...]

    @cached_property
    def ahead(self) -> Array:
        """How many entries of its vector follow each entry. Below 0 it is padding, and is 0."""
        return np.broadcast_to(np.arange(self.shape[-1])[::-1], self.shape)

    @cached_property
    def free(self) -> Array:
        return self.ahead > 0

    def sound(self, values: Array) -> Array:
        """Which of a batch of values meet the constraint."""
        positive = ((values > 0) | (self.ahead < 0)).all(-1)
        valid = positive & (np.abs(values.sum(-1) - 1) <= 1e-6)
        return np.asarray(valid.reshape(len(values), -1).all(1))

    def fault(self, value: Array) -> str | None:
        return None if self.sound(value[None])[0] else "be positive and sum to 1"

    def tidy(self, value: Array) -> Array:
        return np.asarray(value / value.sum(-1, keepdims=True))

    def _breaks(self, u: Array) -> tuple[Array, Array]:
        """The share that each entry takes of what is left to it, and the share that it leaves.

        In these coordinates a Dirichlet law is a product, which suits the posterior's sampler.
        """
        logits = super().tangent(np.clip(u, -_MAX_LOG, _MAX_LOG))
        odds = np.exp(logits) / np.maximum(self.ahead, 1)
        leaves = 1 / (1 + odds)
        return np.where(self.free, odds * leaves, self.ahead == 0), leaves

    def constrain(self, u: Array) -> Array:
        shares, leaves = self._breaks(u)
        shares[..., 1:] *= leaves[..., :-1].cumprod(-1)
        return np.asarray(shares + 1e-300 * (self.ahead >= 0))

    def unconstrain(self, value: Array) -> Array:
        rest = np.roll(value[..., ::-1].cumsum(-1)[..., ::-1], -1, -1)
        return np.asarray(np.log((value * self.ahead)[self.free] / rest[self.free]))

    def tangent(self, change: Array) -> Array:
        whole = super().tangent(change)
        return np.asarray(whole - (self.ahead == 0) * whole.sum(-1, keepdims=True))

    def log_jacobian(self, u: Array) -> Array:
        ahead = self.ahead[self.free]
        logits = u - np.log(ahead)
        return np.asarray(logits.sum(-1) - np.logaddexp(0, logits) @ (ahead + 1))

    def log_slopes(self, value: Array) -> Array:
        """d log(value) / d(free entries) for one vector, as (entries, free entries)."""
        size = self.shape[-1] - 1
        return np.asarray(np.vstack([np.eye(size), -np.ones(size)]) / value[:, None])

    def information(self, value: Array) -> Array:
        """The Fisher information in one draw from each vector."""
        return np.asarray(
            np.eye(self.shape[-1] - 1) / value[..., :-1, None] + 1 / value[..., -1:, None]
        )

    def default_log_prior(self, u: Array) -> Array:
        """Uniform."""
        return np.asarray(self.log_jacobian(u) + np.log(self.ahead[self.free]).sum())


@dataclass(frozen=True)
class Covariance(Parameter):
    """Positive definite matrices on the last two axes, as L Lᵀ with L = diag(e^u) U.

    U is unit lower triangular, so its entries do not depend on the features' units. The family
    that uses this kind supplies the default prior.
    """

    shape: tuple[int, ...]

    @cached_property
    def free(self) -> Array:
        return np.broadcast_to(np.tri(self.shape[-1], dtype=bool), self.shape)

    @quiet
    def sound(self, values: Array) -> Array:
        """Which of a batch of values meet the constraint."""
        scale = np.sqrt(np.abs(np.einsum("...ii->...i", values)))
        unit = np.nan_to_num(values / scale[..., None] / scale[..., None, :], posinf=0, neginf=0)
        valid = np.isclose(unit, unit.mT, atol=1e-6).all((-2, -1))
        valid &= np.linalg.eigvalsh(unit)[..., 0] > 1e-13
        return np.asarray(valid.reshape(len(values), -1).all(1))

    def fault(self, value: Array) -> str | None:
        return None if self.sound(value[None])[0] else "be symmetric and positive definite"

    def tidy(self, value: Array) -> Array:
        return np.asarray(value / 2 + value.mT / 2)

    def tangent(self, change: Array) -> Array:
        lower = super().tangent(change)
        return np.asarray(lower + np.tril(lower, -1).mT)

    def constrain(self, u: Array) -> Array:
        root, diagonal = super().tangent(u), np.arange(self.shape[-1])
        scale = np.exp(root[..., diagonal, diagonal])
        root[..., diagonal, diagonal] = 1.0
        root *= scale[..., None]
        return times(root, root.mT)

    def unconstrain(self, value: Array) -> Array:
        root = np.linalg.cholesky(value)
        scale = np.einsum("...ii->...i", root)[..., None]
        diagonal = np.eye(self.shape[-1], dtype=bool)
        return np.asarray(np.where(diagonal, np.log(scale), root / scale)[self.free])

    def log_jacobian(self, u: Array) -> Array:
        log_scale = u[..., self._diagonal]
        return np.asarray((np.log(2) + (self.shape[-1] + 1) * log_scale).sum(-1))

    @cached_property
    def _diagonal(self) -> Array:
        """A mask of the free entries that lie on a diagonal."""
        return np.asarray(
            np.broadcast_to(np.eye(self.shape[-1], dtype=bool), self.shape)[self.free]
        )
