"""Many bracketed roots at once."""

from collections.abc import Callable

import numpy as np

from .arrays import Array


def find_roots(
    f: Callable[[Array, Array], Array], low: Array, high: Array, f_low: Array, f_high: Array
) -> Array:
    """Find where ``f(index, t)`` changes sign in each bracket, by Anderson–Björck's method.

    Unlike SciPy's elementwise solver it reuses the known end values, takes infinite ones, and
    judges a root against its distance from the nearer end, which may be 1e-6 of the bracket.
    """
    a, b, fa, fb = (np.array(v, dtype=float) for v in (low, high, f_low, f_high))
    floor = 1e-14 * (high - low) + 4e-16 * np.abs(high)
    root, active = b.copy(), np.arange(len(a))
    for turn in range(80):
        share = fb / (fb - fa)
        # Bisect where the secant is useless, and now and then in case f is a step.
        bisect = ~np.isfinite(fa - fb) | ~np.isfinite(share) | (turn > 8 and turn % 3 > 0)
        c = b + (a - b) * np.where(bisect, 0.5, share)
        nearer = np.minimum(c - low[active], high[active] - c)
        moving = np.abs(c - root[active]) > 1e-8 * nearer + floor[active]
        root[active] = c
        active, a, b, c, fa, fb = (v[moving] for v in (active, a, b, c, fa, fb))
        if not len(active):
            break
        fc = f(active, c)
        same = np.signbit(fc) == np.signbit(fb)
        shrink = 1 - fc / fb
        a, fa = np.where(same, a, b), np.where(same, fa * np.where(shrink > 0, shrink, 0.5), fb)
        b, fb = c, fc
    return root
