"""The figures of an assessment: what is forecast, beside what held-out labels show."""

from collections.abc import Mapping, Sequence
from textwrap import fill

lazy from matplotlib.axes import Axes

from ..numerics.arrays import Array
from .axes import axes, literal, scale_from_zero


def plot_assessment(
    rows: Array,
    forecast: Array | None,
    tried: Array,
    change: Array,
    error: Array,
    *,
    n: int,
    baseline: float,
    measure: str,
    title: str,
    caption: str,
    ax: Axes | None = None,
) -> Axes:
    """Draw the change in loss from `n` labels alone against the unlabeled rows.

    `forecast` holds a curve over `rows` and the two ends of its band. `change` and its standard
    `error` were measured at the weighted counts `tried`, of which the first is the `baseline`.
    """
    ax = axes(ax)
    ax.axhline(0, color="0.4", linewidth=1, label=f"labels alone (held-out loss {baseline:.3g})")
    if forecast is not None:
        (line,) = ax.plot(rows, forecast[0], label="forecast if the model is true, 95% band")
        ax.fill_between(rows, *forecast[1:], color=line.get_color(), alpha=0.2, linewidth=0)
    label = "held-out labels, ± 2 standard errors"
    ax.errorbar(tried[1:], change[1:], 2 * error[1:], fmt="o", color="C1", capsize=3, label=label)
    scale_from_zero(ax, n / 10, rows[-1])
    ax.set_xlim(0, rows[-1])
    ax.set_xlabel("unlabeled rows × their weight")
    ax.set_ylabel(f"change in {literal(measure)}")
    lines = fill(caption, 95)
    ax.annotate(lines, (0, 1), (0, 6), "axes fraction", "offset points", fontsize=8.5, va="bottom")
    ax.set_title(literal(title), pad=12 + 10.5 * len(lines.splitlines()))
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_learning_curves(
    n: Array,
    curves: Mapping[str, Sequence[Array]],
    points: Sequence[Array],
    own: int,
    ax: Axes | None,
    **labels: str,
) -> Axes:
    """Draw each of the `curves`, which holds a loss at `n` labels and the two ends of its band.

    The `points` of the first curves hold sizes, held-out losses and their standard errors.
    """
    ax = axes(ax)
    for k, (name, (loss, low, high)) in enumerate(curves.items()):
        ax.plot(n, loss, color=f"C{k}", label=name)
        ax.fill_between(n, low, high, color=f"C{k}", alpha=0.15, linewidth=0)
    for k, (size, loss, error) in enumerate(points):
        ax.errorbar(size * 1.03**k, loss, error, fmt="o", color=f"C{k}", capsize=3)
    ax.plot([], [], "o", color="0.4", label="held out in the pilot, ± 1 standard error")
    ax.axvline(own, color="0.4", linewidth=1, linestyle=":", label=f"now: {own:,} labels")
    ax.set_xscale("log")
    ticks = [round(own * 2.0**k) for k in range(-2, 4)]
    ax.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    ax.minorticks_off()
    ax.set(xlabel="labeled rows", **labels)
    top = max(max(loss[0], high[n >= own][0]) for loss, _, high in curves.values())
    ax.set(xlim=(n[0], n[-1]), ylim=(0, 1.25 * max(top, *(p[1].max() for p in points), 1e-9)))
    ax.legend(frameon=False, loc="upper right")
    return ax
