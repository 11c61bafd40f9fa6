"""The three regimes of Theorem 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from .axes import axes, literal


def regime_curves(regimes: list[Mapping[str, Any]], quantity: str, ax: Axes | None) -> Axes:
    """Draw each regime's simulated risks as points, and the theory's as a line."""
    ax = axes(ax)
    for regime in regimes:
        base, _, power = regime["name"].partition("^")
        name = f"${base}^{{{power}}}$" if power else f"${base}$"
        theory = f"{regime['theory']:.4g}".replace("inf", "∞")
        label = (
            f"{name}:  $K_{regime['constant'][1]}$ = {regime['measured']:.4g}  (theory {theory})"
        )
        points = ax.errorbar(
            regime["n"], regime["risk"], 2 * regime["standard_error"], fmt="o", ms=5, label=label
        )
        ax.plot(regime["n"], regime["first_order"], color=points[0].get_color(), lw=1.2)
    ax.set(xscale="log", xlabel="Labeled examples, n", ylabel=literal(quantity.capitalize()))
    if all(np.all(regime["first_order"] > 0) for regime in regimes):
        ax.set_yscale("log")
    ax.legend(title="Points: simulation.  Lines: theory.", frameon=False, alignment="left")
    return ax
