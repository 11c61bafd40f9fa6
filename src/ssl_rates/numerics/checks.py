"""Checks on the numbers that users pass, and the warning for accuracy not reached."""

import inspect
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, Seed


class AccuracyWarning(UserWarning):
    """A computation stopped short of the accuracy asked for."""


def warn(message: str) -> None:
    """Issue an `AccuracyWarning` that points at the user's own line."""
    package, frames = str(Path(__file__).parents[1]), inspect.stack(0)
    depth = next((i for i, f in enumerate(frames) if not f.filename.startswith(package)), 1)
    warnings.warn(message, AccuracyWarning, stacklevel=depth + 1)


def arguments(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """What a user's function takes. Its annotations may name types that were never imported."""
    return inspect.signature(function, annotation_format=Format.STRING).parameters


def generator(rng: Seed) -> np.random.Generator:
    """A generator of our own, seeded from `rng`, so that any kind of seed can spawn streams."""
    try:
        return np.random.default_rng(np.random.default_rng(rng).integers(2**62, size=2))
    except TypeError, ValueError:
        raise ValueError(
            f"rng must be a whole number from 0 up, a NumPy generator or None, not {rng!r:.80}"
        ) from None


def numbers(name: str, value: Any) -> Array:
    """Return `value` as float64, or say that it is not made of real numbers."""
    try:
        if np.iscomplexobj(value) or isinstance(value, str) or value is None:
            raise TypeError
        return np.asarray(value, dtype=float)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"{name} must be made of real numbers, not {value!r:.80}") from None


def number(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, *, closed: bool = False
) -> float:
    """Return one finite number in (low, high), or in [low, high] if `closed`."""
    array = numbers(name, value)
    result = array.item() if array.size == 1 else np.nan
    if not (np.isfinite(result) and (low <= result <= high if closed else low < result < high)):
        left, right = "[]" if closed else "()"
        raise ValueError(
            f"{name} must be a finite number in {left}{low:g}, {high:g}{right}, not {value!r:.80}"
        )
    return float(result)


def interval(name: str, value: Any) -> tuple[float, float]:
    """Return the ends (low, high) of an interval, where None stands for an infinite end."""
    try:
        low, high = value
        low, high = float(-np.inf if low is None else low), float(np.inf if high is None else high)
    except TypeError, ValueError:
        low = high = np.nan
    if not low < high:
        raise ValueError(f"{name} must be (low, high) with low < high, not {value!r:.80}")
    return low, high


def sizes(name: str, value: Any, least: int = 0) -> Array:
    """Return sample sizes as float64, which unlike int64 cannot wrap when multiplied."""
    array = numbers(name, value)
    bad = ~(np.isfinite(array) & (array >= least) & (array == np.floor(array)))
    if bad.any():
        raise ValueError(
            f"{name} must be a whole number, at least {least}, not {float(array[bad][0])!r}"
            + "; round it, as np.round does" * bool(least < array[bad][0] < np.inf)
        )
    return array


def size(name: str, value: Any, least: int = 0, most: float = np.inf) -> int:
    """Return one whole number from `least` to `most`."""
    array = sizes(name, value, least)
    if array.ndim:
        raise ValueError(f"{name} must be one whole number, not an array of shape {array.shape}")
    if array > most:
        raise ValueError(f"{name} is {int(array):,}, past the limit of {int(most):,}")
    return int(array)


def size_pair(n: Any, m: Any, *, unlimited: bool = False) -> tuple[Array, Array]:
    """Return the two sizes, broadcast against each other. If `unlimited`, m may be infinite."""
    n, m = all_sizes(n, m, None, unlimited=unlimited)
    return n, m


def all_sizes(
    n: Any, m: Any, extra: Mapping[Any, Any] | None, *, unlimited: bool = False
) -> list[Array]:
    """Return the size of each kind, broadcast. If `unlimited`, all but n may be infinite."""
    if not isinstance(extra, Mapping | None):
        raise TypeError(f"extra must map each kind to its size, not {extra!r:.80}")
    given = [("m", m), *((f"extra[{kind!r}]", size) for kind, size in (extra or {}).items())]
    arrays = [sizes("n", n)]
    for name, value in given:
        arrays.append(array := numbers(name, value))
        sizes(name, array[array != np.inf] if unlimited else array)
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = [f"{k} of shape {a.shape}" for (k, _), a in zip(given, arrays[1:], strict=True)]
        raise ValueError(
            f"n of shape {arrays[0].shape} and {' and '.join(shapes)} do not broadcast; "
            "for every pair, pass n as a column"
        ) from None
    if (count := prod(shape)) > 10**7:
        raise ValueError(f"n and m give {count:,} sizes, past the limit of 10,000,000")
    return [np.broadcast_to(array, shape).copy() for array in arrays]
