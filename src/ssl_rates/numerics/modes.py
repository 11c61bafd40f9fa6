"""Peaks of log densities that are known only by their values, with the shape of each.

There is one density for each of a batch of sets, and all their peaks are climbed at once.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .arrays import Array

_STRIDES = np.array([1.0, 0.4, 0.1, 0.01, 1e-4, 2.5, 10.0, 100.0])
_SMALL = 6  # up to this dimension, a Hessian costs little more than a gradient


class LogDensity(Protocol):
    def __call__(self, u: Array, sets: Array | None = None) -> Array:
        """The values at ``u[i]``, which is (points, dimension), under the density ``sets[i]``.

        If there is only one density, u may have any leading axes. No mass is −∞.
        """


@dataclass(frozen=True)
class Peaks:
    """Near peak i, the density ``sets[i]`` is about normal with covariance root · rootᵀ."""

    sets: Array
    center: Array
    root: Array
    height: Array
    converged: Array

    @classmethod
    def at(
        cls, f: LogDensity, center: Array, root: Array | None = None, sets: Array | None = None
    ) -> Peaks:
        """Points from which to climb, with a guess at their shape."""
        count, size = center.shape
        sets = np.zeros(count, int) if sets is None else sets
        root = np.broadcast_to(0.1 * np.eye(size) if root is None else root, (count, size, size))
        return cls(sets, center, root, f(center[:, None], sets)[:, 0], np.zeros(count, bool))

    def _arrays(self) -> list[Array]:
        return [self.sets, self.center, self.root, self.height, self.converged]

    def __len__(self) -> int:
        return len(self.sets)

    def __getitem__(self, index: Any) -> Peaks:
        return Peaks(*(array[index] for array in self._arrays()))

    def __add__(self, other: Peaks) -> Peaks:
        """All the peaks of both, in order of their sets."""
        both = Peaks(*map(np.concatenate, zip(self._arrays(), other._arrays(), strict=True)))
        return both[np.argsort(both.sets, kind="stable")]

    @property
    def deviations(self) -> Array:
        """The standard deviation of each coordinate."""
        return np.asarray(np.linalg.norm(self.root, axis=-1))

    @cached_property
    def log_volume(self) -> Array:
        return np.asarray(np.linalg.slogdet(self.root)[1])

    @property
    def log_mass(self) -> Array:
        """Laplace's estimate, up to a constant."""
        return np.asarray(self.height + self.log_volume)

    @cached_property
    def _whitener(self) -> Array:
        return np.asarray(np.linalg.inv(self.root).mT)

    def distance2(self, u: Array, which: Any = slice(None)) -> Array:
        """Squared distances in deviations, as (peaks, points). Each peak may have its own u."""
        white = (u - self.center[which][:, None]) @ self._whitener[which]
        return np.asarray(np.vecdot(white, white))

    def top(self, values: Array) -> Array:
        """For each peak, the greatest of `values` among the peaks of its set."""
        best = np.full(self.sets.max(initial=0) + 1, -np.inf)
        np.maximum.at(best, self.sets, values)
        return np.asarray(best[self.sets])

    def distinct(self) -> Peaks:
        """Without repeats; by set, and in each the highest first."""
        peaks = self[np.lexsort((-self.height, self.sets))]
        kept = peaks.height > -np.inf
        for gap in range(1, np.bincount(peaks.sets).max(initial=0)):
            higher = np.flatnonzero(peaks.sets[:-gap] == peaks.sets[gap:])
            kept[higher + gap] &= (
                peaks.distance2(peaks.center[higher + gap, None], higher)[:, 0] > 2
            )
        return peaks[kept]

    def log_share(self, which: Array, u: Array) -> Array:
        """A smooth partition of unity: the part of the space at ``u[i]`` that is ``which[i]``'s."""
        first, end = (np.searchsorted(self.sets, self.sets[which], s) for s in ("left", "right"))
        shares, shared = np.zeros(u.shape[:-1]), np.flatnonzero(end - first > 1)

        def claim(peak: Array, rows: Array) -> Array:
            return np.asarray(-self.distance2(u[rows], peak) / 8 - self.log_volume[peak, None])

        own = np.zeros_like(shares)
        own[shared] = claim(which[shared], shared)
        for k in range((end - first).max(initial=1) - 1):
            rows = np.flatnonzero(end - first > k + 1)
            other = first[rows] + k + (first[rows] + k >= which[rows])
            shares[rows] = np.logaddexp(shares[rows], claim(other, rows) - own[rows])
        return -shares


def climb(f: LogDensity, starts: Peaks, *, guessed: bool = False, shaped: bool = True) -> Peaks:
    """Climb from anywhere, by Newton's method on differences.

    Each climber carries its own frame, which settles on the local standard deviations, so that
    neither the scale of a coordinate nor the sharpness of a peak matters. Differences span half
    a standard deviation, which also smooths over kinks. If the frames are well `guessed`, the
    climb starts without Hessians; unless the peaks must be `shaped`, it takes only diagonals.
    """
    sets, centers, roots, heights, converged = (array.copy() for array in starts._arrays())
    count, size = centers.shape
    stalls, converged[:] = np.zeros(count, int), False
    active = np.flatnonzero(np.isfinite(heights))
    last_move, last_gradient = np.zeros((2, count, size))
    full = not guessed
    for turn in range(60 if size <= _SMALL else 200):
        if not len(active):
            break
        full = full or size <= _SMALL
        here = Peaks(sets, centers, roots, heights, converged)[active]
        whole = full and (shaped or size <= 4 * _SMALL)
        gradient, hessian = derivatives(f if whole else _tangent(f), here, 0.5, full=whole)
        steady, kick = np.zeros(len(active), bool), np.zeros_like(gradient)
        if full:
            values, vectors = np.linalg.eigh(-hessian)
            steady = (values[:, 0] > 0.2) & (values[:, -1] < 5)
            kick[values[:, 0] < -0.01, 0] = 0.3  # off a saddle
            # Late changes are damped, or the frame would swing for ever on a flat top.
            scale = np.clip(np.abs(values), 1e-4, 1e6) ** (-0.5 if turn % 20 < 10 else -0.2)
            change = vectors * scale[:, None]
            frame, gradient = here.root @ change, (gradient[:, None] @ change)[:, 0]
        else:
            frame, gradient = _bfgs(here.root, last_move[active], last_gradient[active], gradient)
        roots[active], last_gradient[active] = frame, gradient
        move = gradient + np.copysign(kick, gradient)
        stride, centers[active], heights[active] = _stride(f, replace(here, root=frame), move)
        last_move[active] = stride[:, None] * move

        level = heights[active] - here.height < 0.02 + 1e-14 * np.abs(here.height)
        stalls[active] = (stalls[active] + full) * level
        # A guessed frame that leads to the peak in two moves has proved itself, with no Hessian.
        proved = guessed and not full and turn <= 2
        converged[active] = level & (steady | (stalls[active] > 12) | proved)
        full = bool(level.all()) or (not guessed and turn < 2) or turn % 20 == 19
        active = active[~converged[active]]
    return Peaks(sets, centers, roots, heights, converged)


def polish(
    f: LogDensity, peaks: Peaks, tolerance: float = 1e-6, turns: int = 50, *, guessed: bool = False
) -> Peaks:
    """Climb from near the peaks by quasi-Newton moves, down to one of `tolerance` deviations.

    Frames that are well `guessed` are kept in preference to the scales of a tangent.
    """
    sets, centers, roots, heights, converged = (array.copy() for array in peaks._arrays())
    active, converged[:] = np.flatnonzero(np.isfinite(heights)), False
    local, step = _tangent(f), np.clip(tolerance, 1e-3, 1.0)
    here = Peaks(sets, centers, roots, heights, converged)[active]
    gradient, diagonal = derivatives(local, here, step, full=False)
    scale = np.clip(-np.einsum("sii->si", diagonal), 0.1, 1e6) ** -0.5
    scale = scale if local is f or not guessed else np.ones_like(scale)
    frame, move = here.root * scale[:, None], gradient * scale
    last = np.zeros_like(centers)
    for turn in range(turns):
        roots[active], promised = frame, np.vecdot(move, move) / 2
        done = promised < tolerance**2 / 2 + 1e-15 * np.abs(heights[active])
        converged[active], last[active[done]] = done, np.matvec(frame, move)[done]
        active, frame, move, promised = (a[~done] for a in (active, frame, move, promised))
        if not len(active):
            break
        # A whole stride is nearly always right, so one call gives its height and the next slope.
        here = Peaks(sets[active], centers[active], frame, heights[active], converged[active])
        there = replace(here, center=here.center + np.matvec(frame, move))
        stride, (height, gradient, _) = np.ones(len(active)), _probe(local, there, step)
        if (off := ~(np.abs(height - here.height - promised) <= promised / 2)).any():
            stride[off], there.center[off], height[off] = _stride(f, here[off], move[off])
            gradient[off] = _probe(local, there[off], step)[1]
        centers[active], heights[active] = there.center, height
        going = height - here.height > 1e-15 * np.abs(here.height)
        converged[active] = ~going & (promised < 1)  # as at a kink, or a wall
        # A tangent bends more than its density, and the first move shows by how much.
        rescale, made = not (turn or guessed or local is f), stride[:, None] * move
        active, *state = (a[going] for a in (active, frame, made, move, gradient))
        frame, move = _bfgs(*state, rescale=rescale)
    if len(own := np.flatnonzero(last.any(1))):
        height = f((centers + last)[own, None], sets[own])[:, 0]
        gained = height >= heights[own] - 1e-15 * np.abs(heights[own])  # or rounding hides it
        centers[own[gained]] += last[own[gained]]
        heights[own[gained]] = height[gained]
    return Peaks(sets, centers, roots, heights, converged)


def _stride(f: LogDensity, peaks: Peaks, move: Array) -> tuple[Array, Array, Array]:
    """The best stride along each move, or 0 if none gains; and the centers and heights."""
    strides = np.r_[0, _STRIDES]
    trials = peaks.center[:, None] + strides[:, None] * np.matvec(peaks.root, move)[:, None]
    found = np.column_stack([peaks.height, f(trials[:, 1:], peaks.sets)])
    # Where rounding hides the gain, the gradient still knows the way.
    best = (found - 1e-15 * np.abs(peaks.height[:, None]) * (strides == 0)).argmax(1)
    at = np.arange(len(best)), best
    return strides[best], trials[at], found[at]


def canonical(f: LogDensity, peaks: Peaks) -> Peaks:
    """The same peaks in a form that depends on neither the path to them nor the units."""
    peaks = replace(polish(f, peaks), root=peaks.root)
    values, vectors = np.linalg.eigh(-derivatives(f, peaks, 0.02)[1])
    smooth = ((values[:, 0] > 0.1) & (values[:, -1] < 10))[:, None, None]
    root = np.where(smooth, peaks.root @ vectors / np.sqrt(values[:, None]), peaks.root)
    return replace(peaks, root=triangular(root))


def triangular(root: Array) -> Array:
    """The Cholesky factor of root · rootᵀ, without forming that product."""
    upper = np.asarray(np.linalg.qr(root.mT, "r"))
    return np.asarray(upper.mT * np.sign(np.einsum("...ii->...i", upper))[..., None, :])


def _tangent(f: LogDensity) -> LogDensity:
    """A cheaper density, if `f` offers one, with its value and gradient at each first point."""
    return getattr(f, "tangent", None) or f


def derivatives(f: LogDensity, at: Peaks, step: float, *, full: bool = True) -> tuple[Array, Array]:
    """The gradient and the Hessian in each peak's frame; the diagonal only, unless `full`."""
    return _probe(f, at, step, full=full)[1:]


def _probe(
    f: LogDensity, at: Peaks, step: float, *, full: bool = False
) -> tuple[Array, Array, Array]:
    """The heights at the centers, and their `derivatives`. Those in `at` need only be rough."""
    count, size = at.center.shape
    steps = np.maximum(step, 3e-7 * np.sqrt(np.abs(at.height)))[:, None]  # stay above the rounding
    i, j = np.triu_indices(size if full else 0, 1)
    moves = steps[..., None] * at.root.mT
    moves = np.concatenate([moves, moves[:, i] + moves[:, j]], 1) if full else moves
    points, length = np.empty((count, 1 + 2 * moves.shape[1], size)), moves.shape[1]
    points[:, 0] = at.center
    np.add(points[:, :1], moves, out=points[:, 1 : 1 + length])
    np.subtract(points[:, :1], moves, out=points[:, 1 + length :])
    values = f(points, at.sets) if count else np.empty(points.shape[:2])
    rise = (values[:, 1:] - values[:, :1]).reshape(count, 2, length)
    rise = np.clip(rise, -1e150, 1e150)
    bend = rise.sum(1) / steps**2
    # An axis that overshoots a cliff says nothing of the others, nor of its own slope.
    sound = np.abs(bend[:, :size]) < 1e6
    gradient = np.where(sound, (rise[:, 0, :size] - rise[:, 1, :size]) / (2 * steps), 0.0)
    hessian = np.zeros((count, size, size))
    if full:
        cross = (bend[:, size:] - bend[:, i] - bend[:, j]) / 2
        usable = sound[:, i] & sound[:, j] & (np.abs(cross) < 1e6)
        hessian[:, i, j] = hessian[:, j, i] = np.where(usable, cross, 0.0)
    hessian[:, np.arange(size), np.arange(size)] = np.where(sound, bend[:, :size], -1e4)
    return values[:, 0], gradient, hessian


def _bfgs(
    root: Array, move: Array, before: Array, gradient: Array, *, rescale: bool = False
) -> tuple[Array, Array]:
    """The frame after a `move` from the gradient `before`, by BFGS; and the new gradient in it."""
    fall = before - gradient
    inner, length = np.vecdot(move, fall)[:, None], np.vecdot(move, move)[:, None]
    usable = (inner > 1e-3 * length) & (length > 0)
    scale = np.sqrt(np.where(usable & rescale, length / inner, 1.0))  # of all other directions
    pull = np.where(usable, move / np.sqrt(inner * length) - scale * fall / inner, 0.0)
    along = np.vecdot(gradient, move)[:, None]
    frame = (root @ move[..., None]) * pull[:, None]
    frame += root * scale[..., None] if rescale else root
    return frame, scale * gradient + along * pull
