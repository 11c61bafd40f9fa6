"""What every figure shares."""

import numpy as np
lazy from matplotlib.axes import Axes

from ..numerics.extras import require


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or new axes in the package's plain style."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(
            figsize=(6.8, 4.4), layout="constrained"
        )
        assert ax is not None
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def scale_from_zero(ax: Axes, least: float, most: float) -> None:
    """Make the x-axis logarithmic from `least` to `most`, and bend it smoothly to take in 0."""
    first = 10 ** np.floor(np.log10(least))
    decades = np.log10(most / first)
    ax.set_xscale("asinh", linear_width=first / 5)  # which puts 0 one decade before the first
    ax.set_xticks([0, *first * 10 ** np.arange(0, decades + 1e-9, 1 + decades // 8)])
    ax.set_xticks([], minor=True)


def literal(text: object) -> str:
    """A user's name for something, escaped so that Matplotlib shows it as it is."""
    return str(text).replace("$", r"\$")
