"""Many one-dimensional minima at once, from function values alone."""

from collections.abc import Callable

import numpy as np

from .arrays import Array

OFFSETS = np.arange(-2.0, 3.0)[:, None]
DERIVATIVES = np.array(
    [[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1], [-6, 12, 0, -12, 6], [12, -48, 72, -48, 12]]
) / np.array(12.0)
"""Takes values at `OFFSETS` to the first four derivatives at the center, per step."""

_STEP = 2.0**-9  # of the function's own scale: truncation and rounding are then both near 1e-12


def descend(
    f: Callable[[Array, Array | slice], Array], start: Array, low: Array, high: Array, unit: Array
) -> tuple[Array, Array]:
    """Minimize functions that each have one minimum in [low, high], to about 1e-10 of `unit`.

    ``f(w, index)`` evaluates the functions that `index` picks at points w of shape (5, picked).
    It may be infinite on a bound, and is never called past one. Returns the minima, and steps
    that suit numerical derivatives there.

    This is Newton's method on a five-point stencil, kept inside a bracket. It ends when the
    minimum of the quartic through the five values lies among them, so a good start costs one call.
    """
    w, low, high, unit = (
        np.array(a, dtype=float) for a in np.broadcast_arrays(start, low, high, unit)
    )
    unit = np.minimum(unit, high - low)
    found, steps = np.empty((2, len(w)))
    index, left, right = np.arange(len(w)), low, high
    fineness, stride = np.full(len(w), _STEP), np.full(len(w), np.inf)
    singular, scale = np.zeros(len(w), bool), unit
    for turn in range(200):
        # A power of two is added without rounding.
        h = np.ldexp(0.5, np.frexp(np.maximum(fineness * scale, 1e-15 * np.abs(w)))[1])
        center = np.minimum(np.maximum(w, low + 2 * h), high - 2 * h)
        values = f(center + h * OFFSETS, index if turn else slice(None))
        d1, d2, d3, d4 = DERIVATIVES @ (values - values[2])
        noise = 4e-15 * np.abs(values[2])
        finite = np.isfinite(d4)
        rough = np.abs(d3) + 8 * np.abs(d4) > 2.0**-7 * np.abs(d2) + 16 * noise
        rough &= fineness > 2.0**-25

        s = np.where(d2 > noise, -d1 / d2, np.copysign(np.inf, -d1))
        near = np.clip(s, -2, 2)
        for _ in range(2):
            slope = d1 + near * (d2 + near * (d3 / 2 + near * (d4 / 6)))
            near = near - slope / (d2 + near * (d3 + near * (d4 / 2)))
        guess = center + h * np.where(np.abs(s) <= 3, near, s)
        flat = (np.abs(d1) <= noise) & (d2 <= noise)
        guess = np.where(flat | ~finite, w, np.minimum(np.maximum(guess, low), high))
        done = finite & (flat | (~rough & (np.abs(guess - center) <= 2.5 * h)))
        found[index], steps[index] = guess, h
        if turn:  # as close to a pole as floats allow
            done |= scale < 1e-12 * np.maximum(np.abs(w), 1e-3 * unit)
        if done.all():
            break

        state = (index, w, low, high, unit, left, right, fineness, stride, singular)
        index, w, low, high, unit, left, right, fineness, stride, singular = (
            a[~done] for a in state
        )
        center, h, d1, guess, finite, rough = (
            a[~done] for a in (center, h, d1, guess, finite, rough)
        )
        left = np.where(finite & (d1 < 0), np.maximum(left, center - 2 * h), left)
        right = np.where(finite & (d1 > 0), np.minimum(right, center + 2 * h), right)
        # Near a pole, the scale of the function is the distance to it.
        pole = ~singular & (~finite | (rough & (np.minimum(w - low, high - w) < unit / 4)))
        fineness = np.where(rough & ~pole & (np.abs(guess - w) < 64 * h), fineness / 4, fineness)
        singular = singular | pole
        guess = np.where(finite, _safe(w, guess, stride, (left, right), (low, high), unit, h), w)
        margin = 1e-13 * np.maximum(np.abs(guess), 1e-3 * unit)
        guess = np.where(singular, np.clip(guess, low + margin, high - margin), guess)
        w, stride = guess, np.where(finite, np.abs(guess - w), np.inf)
        scale = np.where(singular, np.minimum(unit, np.minimum(w - low, high - w)), unit)
    return found, steps


def _safe(
    w: Array,
    guess: Array,
    stride: Array,
    bracket: tuple[Array, Array],
    bounds: tuple[Array, Array],
    unit: Array,
    h: Array,
) -> Array:
    """Newton's `guess` if it stays in the bracket and closes in; else a bisection or a leap."""
    up, move = guess > w, np.abs(guess - w)
    end, bound = (np.where(up, pair[1], pair[0]) for pair in (bracket, bounds))
    room = np.abs(end - w)
    leap = np.where(np.isfinite(stride), 3 * stride, unit)
    # A bound may be a pole, so it is approached by steps and never jumped onto.
    fallback = np.where(end == bound, np.minimum(leap, room * (31 / 32)), room / 2)
    fallback = np.where((end == bound) & (move >= room) & (room < np.inf), room * 31 / 32, fallback)
    good = (move < room) & ((move < 0.6 * stride) | (move < 64 * h))
    good &= move < np.maximum(1e3 * unit, 1e3 * np.abs(w))
    return np.asarray(np.where(good, guess, w + np.where(up, fallback, -fallback)))
