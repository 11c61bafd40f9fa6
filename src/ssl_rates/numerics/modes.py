"""Peaks of a log density known only by its values, with the shape of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np

from .arrays import Array, log_sum_exp

LogDensity: TypeAlias = Callable[[Array], Array]
"""Maps points (count, dimension) to values (count,), with −∞ where there is no mass."""

_STRIDES = np.array([1.0, 0.4, 0.1, 0.01, 1e-4, 2.5, 10.0, 100.0])
_SMALL = 6  # up to this dimension, a Hessian costs little more than a gradient


@dataclass(frozen=True)
class Mode:
    """A peak, near which the density is about normal with covariance ``root @ root.T``."""

    center: Array
    root: Array
    height: float
    converged: bool = True

    @property
    def deviations(self) -> Array:
        """The standard deviation of each coordinate."""
        return np.asarray(np.linalg.norm(self.root, axis=1))

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @property
    def log_mass(self) -> float:
        """Laplace's estimate, up to a constant."""
        return self.height + self.log_volume

    def distance2(self, u: Array) -> Array:
        """Squared distances from the center, in standard deviations."""
        return np.asarray(np.square(np.linalg.solve(self.root, (u - self.center).T)).sum(0))


def log_share(modes: list[Mode], which: int, u: Array) -> Array:
    """A smooth partition of unity: the part of the space at u that one mode answers for."""
    if len(modes) == 1:
        return np.zeros(len(u))
    claims = np.array([-mode.distance2(u) / 8 - mode.log_volume for mode in modes])
    claims -= claims.max(0)
    return np.asarray(claims[which] - log_sum_exp(claims))


def distinct(modes: list[Mode]) -> list[Mode]:
    """The modes with repeats removed, highest first."""
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda mode: -mode.height):
        if mode.height > -np.inf and all(k.distance2(mode.center[None])[0] > 2 for k in kept):
            kept.append(mode)
    return kept


def climb(f: LogDensity, starts: Array, root: Array | None = None) -> list[Mode]:
    """Climb from every row of `starts` at once, by Newton's method on differences.

    Each climber carries its own frame, which settles on the local standard deviations, so that
    neither the scale of a coordinate nor the sharpness of a peak matters. Differences span half
    a standard deviation, which also smooths over kinks. `root` is a guess at the frame.
    """
    count, size = starts.shape
    centers, heights = starts.astype(float), f(starts)
    roots = np.tile(0.1 * np.eye(size) if root is None else root, (count, 1, 1))
    converged, stalls = np.zeros(count, bool), np.zeros(count, int)
    active = np.flatnonzero(np.isfinite(heights))
    last_move, last_gradient = np.zeros((2, count, size))
    full = root is None
    for turn in range(60 if size <= _SMALL else 200):
        if not len(active):
            break
        full = full or size <= _SMALL
        center, height, frame = centers[active], heights[active], roots[active]
        gradient, hessian = _derivatives(f, center, height, frame, full)
        steady, kick = np.zeros(len(active), bool), np.zeros_like(center)
        if full:
            values, vectors = np.linalg.eigh(-hessian)
            steady = (values[:, 0] > 0.2) & (values[:, -1] < 5)
            kick[values[:, 0] < -0.01, 0] = 0.3  # off a saddle
            # Late changes are damped, or the frame would swing for ever on a flat top.
            scale = np.clip(np.abs(values), 1e-4, 1e6) ** (-0.5 if turn % 20 < 10 else -0.2)
            change = vectors * scale[:, None]
        else:
            change = _bfgs(last_move[active], last_gradient[active] - gradient)
        roots[active] = frame = frame @ change
        gradient = np.einsum("sij,si->sj", change, gradient)
        move = gradient + np.copysign(kick, gradient)

        trials = center[:, None] + _STRIDES[:, None] * (frame @ move[..., None]).mT
        found = f(trials.reshape(-1, size)).reshape(len(active), -1)
        best = found.argmax(1)
        gain = found.max(1) - height
        better = gain > 0
        centers[active[better]] = trials[better, best[better]]
        heights[active[better]] = found.max(1)[better]
        last_move[active], last_gradient[active] = (
            move * (_STRIDES[best] * better)[:, None],
            gradient,
        )

        level = gain < 0.02 + 1e-14 * np.abs(height)
        stalls[active] = (stalls[active] + full) * level
        # A guessed frame that leads to the peak in two moves has proved itself, with no Hessian.
        proved = not full and root is not None and turn <= 2
        converged[active] = level & (steady | (stalls[active] > 12) | proved)
        full = bool(level.all()) or (root is None and turn < 2) or turn % 20 == 19
        active = active[~converged[active]]
    return [
        Mode(*parts)
        for parts in zip(centers, roots, heights.tolist(), converged.tolist(), strict=True)
    ]


def polish(f: LogDensity, mode: Mode) -> Mode:
    """Move a mode from near its peak to within about 1e-6 standard deviations of it."""
    center, height, frame = mode.center[None], np.array([mode.height]), mode.root[None]
    move, before = np.zeros((2, 1, len(mode.center)))
    for _ in range(50):
        gradient, _ = _derivatives(f, center, height, frame, False, 1e-3)
        change = _bfgs(move, before - gradient)
        frame, before = frame @ change, (gradient[:, None] @ change)[:, 0]
        trials = center + _STRIDES[:, None] * (before @ frame[0].T)
        found = f(trials)
        if (gain := found.max() - height[0]) > 0:
            center, height = trials[found.argmax()][None], found.max(keepdims=True)
            move = before * _STRIDES[found.argmax()]
        if gain < 1e-12 + 1e-15 * abs(height[0]):
            return Mode(center[0], mode.root, float(height[0]), mode.converged)
    return Mode(center[0], mode.root, float(height[0]), False)


def settle(f: LogDensity, mode: Mode) -> Mode:
    """The same mode in a form that depends on neither the path to it nor the coordinates' units."""
    mode = polish(f, mode)
    values, vectors = np.linalg.eigh(curvature(f, mode.center, mode.root, 0.02))
    smooth = values[0] > 0.1 and values[-1] < 10
    return replace(
        mode, root=triangular(mode.root @ vectors / np.sqrt(values) if smooth else mode.root)
    )


def triangular(root: Array) -> Array:
    """The Cholesky factor of ``root @ root.T``, without forming that product."""
    upper = np.linalg.qr(root.T)[1]
    return np.asarray(upper.T * np.sign(np.diag(upper)))


def curvature(f: LogDensity, center: Array, root: Array, step: float) -> Array:
    """Minus the Hessian at `center` in the frame `root`, by differences of size `step`."""
    return np.asarray(-_derivatives(f, center[None], f(center[None]), root[None], True, step)[1][0])


@cache
def _stencil(size: int, full: bool) -> Array:
    eye, (i, j) = np.eye(size), np.triu_indices(size, 1)
    half = np.vstack([eye, eye[i] + eye[j]]) if full else eye
    return np.vstack([half, -half])


def _derivatives(
    f: LogDensity, center: Array, height: Array, frame: Array, full: bool, step: float = 0.5
) -> tuple[Array, Array]:
    """Each climber's gradient and Hessian in its own frame; the diagonal only, unless `full`."""
    count, size = center.shape
    steps = np.maximum(step, 3e-7 * np.sqrt(np.abs(height)))[:, None]  # stay above the rounding
    points = center[:, None] + steps[..., None] * (_stencil(size, full) @ frame.mT)
    rise = f(points.reshape(-1, size)).reshape(count, 2, -1) - height[:, None, None]
    rise = np.clip(rise, -1e150, 1e150)
    bend = rise.sum(1) / steps**2
    # An axis that overshoots a cliff says nothing of the others, nor of its own slope.
    sound = np.abs(bend[:, :size]) < 1e6
    gradient = (rise[:, 0, :size] - rise[:, 1, :size]) / (2 * steps)
    gradient = np.where(sound, gradient, 0.0)
    hessian = np.zeros((count, size, size))
    if full:
        i, j = np.triu_indices(size, 1)
        cross = (bend[:, size:] - bend[:, i] - bend[:, j]) / 2
        usable = sound[:, i] & sound[:, j] & (np.abs(cross) < 1e6)
        hessian[:, i, j] = hessian[:, j, i] = np.where(usable, cross, 0.0)
    hessian[:, np.arange(size), np.arange(size)] = np.where(sound, bend[:, :size], -1e4)
    return gradient, hessian


def _bfgs(move: Array, fall: Array) -> Array:
    """The BFGS change of frame, after a `move` that lowered the gradient by `fall`."""
    inner, length = (move * fall).sum(1)[:, None], np.square(move).sum(1)[:, None]
    usable = (inner > 1e-3 * length) & (length > 0)
    pull = np.where(usable, move / np.sqrt(inner * length) - fall / inner, 0.0)
    return np.asarray(np.eye(move.shape[1]) + move[:, :, None] * pull[:, None, :])
