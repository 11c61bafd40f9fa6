"""The forecast over all purchases, with the budget line and the plan."""

from typing import TYPE_CHECKING

import numpy as np

from ..numerics.arrays import Array
from .axes import axes, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_plan(
    n: Array,
    m: Array,
    risk: Array,
    line: Array,
    chosen: tuple[float, float],
    *,
    level: float,
    cap: float,
    line_label: str,
    title: str,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw contours of `risk`, which is (m, n), through `level`; `line` is (2, points)."""
    ax = axes(ax)
    low, high = np.quantile(risk, [0.02, 0.97])
    # Contours crowd near the plan's own, where the choice is made.
    factors = np.array([1.1, 1.3, 2, 4, 10, 100, 1e4])
    levels = np.unique([float(f"{v:.2g}") for v in level * np.r_[1 / factors, factors]])
    levels = levels[(low < levels) & (levels < high)]
    if len(levels):
        contours = ax.contour(n, m, risk, levels, colors="0.6", linewidths=0.9)
        ax.clabel(contours, fmt="%.2g", fontsize=8, colors="0.3")
    if risk.min() < level < risk.max():
        ax.contour(n, m, risk, [level], colors="C0", linewidths=1.6)
        ax.plot([], [], color="C0", lw=1.6, label=f"risk {level:.3g}")
    ax.plot(*line, color="C1", lw=1.6, label=line_label)
    if cap < m[-1]:
        ax.axhline(cap, color="0.3", ls=":", lw=1.2, label="max_unlabeled")
    label = f"plan: n = {chosen[0]:,.15g}, m = {chosen[1]:,.15g}"
    ax.plot(*chosen, "o", color="k", ms=6, zorder=4, clip_on=False, label=label)
    ax.set(
        xlim=(0, n[-1]),
        ylim=(0, m[-1]),
        xlabel="Labeled examples to buy, n",
        ylabel="Unlabeled examples to buy, m",
        title=literal(title),
    )
    ax.legend(loc="upper right", framealpha=0.95, edgecolor="none")
    return ax
