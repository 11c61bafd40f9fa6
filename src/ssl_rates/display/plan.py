"""The forecast over the purchases that could be made, and the plan among them."""

from collections.abc import Sequence
from textwrap import shorten

import numpy as np
lazy from matplotlib.axes import Axes

from ..numerics.arrays import Array
from .axes import axes, literal


def plot_labels(
    n: Array, risk: Array, chosen: tuple[int, float], title: str, ax: Axes | None = None
) -> Axes:
    """Draw the `risk` after buying n labels, and the `chosen` point on it."""
    ax = axes(ax)
    shown = ~(risk > 5 * chosen[1]) | (chosen[1] <= 0)  # the first few labels are far worse
    ax.plot(n[shown], risk[shown], lw=1.6, label="forecast")
    ax.plot(*chosen, "o", color="k", label=f"plan: n = {chosen[0]:,}, risk {chosen[1]:.3g}")
    ax.set(
        xlim=(0, n[-1]), xlabel="Labeled examples to buy, n", ylabel="Risk", title=literal(title)
    )
    ax.legend(frameon=False)
    return ax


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
    ax: Axes | None = None,
) -> Axes:
    """Draw contours of `risk`, which is (m, n), through `level`; `line` is (2, points)."""
    ax = axes(ax)
    # Quantiles suit any scale of risk, and are rounded to the digits that tell them apart.
    levels = np.quantile(risk[np.isfinite(risk)], [0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.87, 0.95])
    places = 1 - np.floor(np.log10(np.gradient(levels) * 3 + 1e-300)).astype(int)
    levels = np.unique(list(map(round, levels.tolist(), places.tolist(), strict=True)))
    levels = levels[(risk.min() < levels) & (levels < risk.max())]
    if len(levels):
        contours = ax.contour(n, m, risk, levels, colors="0.6", linewidths=0.9)
        paths = [np.asarray(path.vertices) for path in contours.get_paths()]
        spots = _spots(paths, np.array([n[-1], m[-1]]), chosen)
        ax.clabel(contours, fmt="%.6g", fontsize=8, colors="0.3", manual=spots)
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
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)
    return ax


def plot_shares(
    curves: Sequence[tuple[str, float, Array, Array]],
    level: float,
    xlabel: str,
    title: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw each kind's (name, planned share, shares, risks), and the plan's risk `level`."""
    ax = axes(ax)
    ax.axhline(level, color="0.6", lw=0.9, ls=":")
    for i, (name, share, shares, risks) in enumerate(curves):
        label = literal(shorten(name, 80, placeholder=" ..."))
        (line,) = ax.plot(shares, risks, lw=1.6, ls=["-", "--", "-."][i % 3], label=label)
        ax.plot(share, level, "o", color=line.get_color(), ms=7, zorder=4, clip_on=False)
    # The last few labels can be worth a thousandfold in risk, which would flatten all the rest.
    top = np.quantile(np.minimum(np.concatenate([c[3] for c in curves]), 3 * level), 0.8)
    if top > level:
        ax.set_ylim(level - (top - level) / 15, top)
    ax.set(xlim=(-0.02, 1.02), xlabel=f"{xlabel} spent on each kind", title=literal(title))
    ax.set_ylabel("Risk, with the rest spent as planned")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), frameon=False, title="The plan buys")
    return ax


def _spots(contours: Sequence[Array], size: Array, chosen: tuple[float, float]) -> list[Array]:
    """For each contour that has room, a place for its label, clear of the frame and the others."""
    taken = [chosen / size]
    for contour in contours:
        points = contour / size
        apart = np.linalg.norm(points[:, None] - taken, axis=2).min(1)
        room = np.minimum(np.minimum(points, 1 - points).min(1), apart / 2)
        if len(room) and room.max() > 0.03:
            taken.append(points[room.argmax()])
    return [spot * size for spot in taken[1:]]
