"""Simulated risks against sample size."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..numerics.arrays import Array
from .axes import axes, literal, scale_from_zero

_SIZE_LABELS = {"n": "Labeled examples, n", "m": "Unlabeled examples, m"}


def learning_curves(
    table: dict[str, list[Any]],
    kinds: list[str],
    theories: dict[str, Callable[..., Array]],
    efficient: Callable[..., Array],
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw a `RiskEstimate`'s columns: along the size that varies most, a curve for each other.

    `theories` holds each learner's own, and `efficient` is the true model's.
    """
    ax = axes(ax)
    column = {name: np.array(values) for name, values in table.items()}
    distinct = {name: len(np.unique(column[name])) for name in kinds}
    along = max(kinds, key=distinct.__getitem__)
    others = [name for name in kinds if name != along]
    # A size that moves together with that one traces no curve of its own.
    split = [
        k for k in others if len(set(zip(table[along], table[k], strict=True))) > distinct[along]
    ]
    split = ["learner"] * ("learner" in table) + split
    keys = list(zip(*(table[name] for name in split), strict=True)) or [()] * len(table["n"])
    handles: list[Any] = []
    labels, drawn, styles = [], set(), dict[tuple[str, str], set[Any]]()

    def line(x: Array, y: Array, color: Any, style: str, label: str) -> None:
        ax.plot(x, _finite(y), style, color=color, lw=1.2, marker="_" if len(x) == 1 else "", ms=24)
        styles.setdefault((style, label), set()).add(color)

    # Open markers of several shapes tell apart series that coincide, or are printed in gray.
    for key, marker in zip(dict.fromkeys(keys), cycle("os^Dv<>p"), strict=False):
        rows = np.flatnonzero([k == key for k in keys])
        rows = rows[np.argsort(column[along][rows])]
        x, y = column[along][rows], _finite(column["estimate"][rows])
        spread = _finite(np.abs([column["low"][rows] - y, column["high"][rows] - y]))
        parts = [
            literal(v) if name == "learner" else f"{name} = {v:,}"
            for name, v in zip(split, key, strict=True)
        ]
        handles.append(ax.errorbar(x, y, spread, fmt=marker, mfc="none", ms=5, capsize=2, zorder=3))
        missing = int(np.isnan(y).sum())
        labels.append(
            (", ".join(parts) or "simulation") + f" ({missing} not finite)" * (missing > 0)
        )
        color, dense = handles[-1][0].get_color(), {k: _between(column[k][rows]) for k in kinds}
        own, theory = column["asymptotic"][rows], theories[key[0] if "learner" in table else ""]
        fine = dense[along]
        if np.isfinite(own).any():
            line(fine, theory(*dense.values()), color, "-", "first-order theory")
        if "efficient" in table and not np.array_equal(own, column["efficient"][rows]):
            floor = theory(*dense.values(), floor=True)
            if (seen := floor > own.min() / 100).any():
                line(fine, np.where(seen, floor, np.nan), color, ":", "floor of a wrong model")
            if np.isnan(own).any() and (curve := key["learner" in table :]) not in drawn:
                drawn.add(curve)
                line(fine, efficient(*dense.values()), "0.3", "-.", "the true model's theory")
        if "bound" in table:
            line(x, column["bound"][rows], color, "--", "information / β")
    for (style, label), colors in styles.items():
        handles.append(
            ax.plot([], [], style, color=colors.pop() if len(colors) == 1 else "0.3", lw=1.2)[0]
        )
        labels.append(label)

    sizes = column[along]
    if sizes.min() > 0:
        ax.set_xscale("log")
        if sizes.max() < 100 * sizes.min():  # too short a range for powers of ten alone
            ticks = np.unique(sizes)[:: 1 + distinct[along] // 9]
            ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    elif sizes.max() > 0:  # the curve begins to fall where this size nears the others
        every = np.array([column[name] for name in kinds])
        scale_from_zero(ax, every[every > 0].min(), sizes.max())
    ax.set_xticks([], minor=True)
    if title != "Redundancy" and (column["estimate"] > 0).any():
        ax.set_yscale("log")
    fixed = ", ".join(f"{name} = {table[name][0]:,}" for name in others if distinct[name] == 1)
    name = _SIZE_LABELS.get(along, f"Examples of {along}")
    ax.set(xlabel=literal(name + f" ({fixed})" * bool(fixed)), ylabel=literal(title))
    ax.legend(handles, labels, frameon=False)
    return ax


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _between(sizes: Array) -> Array:
    """The sizes with points filled in between, evenly in log(size), or next to 0 in log(1 + size).

    They stay few enough for a wrong model's theory to be exact at each, since it can jump.
    """
    count = max(1, 63 // max(1, len(sizes) - 1))
    low, high, share = sizes[:-1, None], sizes[1:, None], np.arange(count) / count
    shift = (low == 0) | (high == 0)
    steps = (low + shift) ** (1 - share) * (high + shift) ** share - shift
    return np.asarray(np.r_[steps.ravel(), sizes[-1]])
