"""Lemma 5: the minimax excess log loss, and the prior that attains it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ...data.faults import check_model
from ...display.axes import axes, literal
from ...display.tables import Table, columns
from ...models.model import Model
from ...models.parameters import Interval
from ...numerics.arrays import Array, Seed, quiet
from ...numerics.checks import generator, number, size, warn
from ...numerics.parallel import Workers, mapper, progress_bar
from .exact import exact_bracket
from .game import Cover, Ruler
from .sampled import sampled_bracket


@dataclass(frozen=True, repr=False, eq=False)
class MinimaxRisk(Table):
    """A bracket on the minimax risk.

    Attributes
    ----------
    lower, upper : float
        The Bayes risk of the prior, and the worst risk over θ of its Eq. (4) predictor.
    lower_error, upper_error : float
        Their standard errors, which are 0 if the result is `exact`.
    atoms, weights : ndarray
        The least favorable prior. An atom may lie on a bound.
    """

    n: int
    m: int
    lower: float
    upper: float
    lower_error: float
    upper_error: float
    atoms: Array
    weights: Array
    parameter: str
    exact: bool
    converged: bool

    def to_dict(self) -> dict[str, list[Any]]:
        names = ["n", "m", "lower", "upper"] + ["lower_error", "upper_error"] * (not self.exact)
        return columns(**{name: getattr(self, name) for name in names})

    def _title(self) -> str:
        return "Minimax excess log loss, in nats"

    def _notes(self) -> list[str]:
        how = "Exact sums" if self.exact else "Sampled data sets"
        notes = [f"{how}; the least favorable prior has {len(self.atoms)} atoms."]
        return notes + ["The accuracy asked for was not reached."] * (not self.converged)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the least favorable prior."""
        title = f"Least favorable prior, n = {self.n:,}, m = {self.m:,}"
        ax = axes(ax)
        ax.vlines(self.atoms, 0, self.weights)
        ax.plot(self.atoms, self.weights, "o", markersize=4)
        ax.set(xlabel=literal(self.parameter), ylabel="prior probability", title=title)
        ax.set_ylim(bottom=0)
        return ax


@quiet
def minimax_risk(
    model: Model,
    n: int,
    m: int = 0,
    *,
    rtol: float = 0.01,
    rng: Seed = None,
    workers: Workers = 1,
    progress: bool | None = None,
) -> MinimaxRisk:
    """Bracket the least worst-case excess log loss that any learner can have.

    The model needs finite labels and one bounded parameter. At m = 0 the sums are exact if the
    labeled data sets fall into few enough kinds to list, as for `CastelliCover`. Otherwise data
    sets are sampled, and the bracket is a few percent wide.

    Parameters
    ----------
    n, m : int
        Labeled and unlabeled sizes. The parameter's range may be up to 200 standard errors long.
    rtol : float, optional
        The relative standard error of each bound at which sampling stops.
    rng, workers, progress
        As for `excess_risk`.

    Examples
    --------
    >>> result = sr.minimax_risk(sr.CastelliCover(), n=1)
    >>> round(result.lower, 5), round(result.upper, 5)
    (0.16993, 0.16993)
    """
    model = check_model(model, 1, "minimax_risk")
    n, m, rtol, run = size("n", n), size("m", m), number("rtol", rtol, 0, 1), mapper(workers)
    name, kind = next(iter(model.space.parameters.items()))
    if not isinstance(kind, Interval) or kind.finite_ends < 2:
        raise ValueError(f"minimax_risk needs a bounded parameter; give {name!r} finite `bounds`")
    if model.classes is None:
        raise ValueError(f"minimax_risk needs finite labels, but those of {model!r} are real")
    cover = Cover(model)
    cells = cover.cells(2 if model.n_features == 1 else 1)
    ruler = Ruler(cells, n, m)
    if m == 0 and (found := exact_bracket(cover, ruler, n)):
        lower, upper, atoms, weights = found
        errors, exact, converged = np.zeros(2), True, upper - lower <= rtol * upper + 1e-14
    else:
        with progress_bar(progress, 1.0, "minimax") as advance:
            bounds, errors, atoms, weights = sampled_bracket(
                cells, ruler, (n, m), rtol, generator(rng), run, advance
            )
        lower, upper = bounds.tolist()
        exact, converged = False, bool((errors <= rtol * bounds + 1e-15).all())
    if not converged:
        warn(f"minimax_risk stopped short of rtol={rtol:g}; its bounds hold, within their errors")
    on_bound = [atoms < 1e-9 * ruler.length, atoms > (1 - 1e-9) * ruler.length]
    values = np.select(on_bound, [kind.low, kind.high], kind.forward(ruler.at(atoms)))
    lower_error, upper_error = errors.tolist()
    return MinimaxRisk(
        n, m, lower, upper, lower_error, upper_error, values, weights, name, exact, converged
    )
