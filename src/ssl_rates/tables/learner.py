"""`StackedLearner`: the stack, for tables as they come."""

from typing import Any, Self

import numpy as np

from ..data.containers import read_table
from ..data.inputs import all_labels
from ..numerics.arrays import Array, Seed, quiet
from ..numerics.checks import generator
from .columns import AS_TEXT
from .pilot import Pilot, Task, read_pilot
from .stack import Numbers, Stack

_MOST_LABELS = 20_000  # the search for neighbors is quadratic in the rows


class StackedLearner:
    """Small likelihood models, with and without the unlabeled rows, weighted by held-out loss.

    It takes numbers, text, booleans, dates and missing cells, and leaves out columns that are
    constant, copies or identifiers. Of many unlabeled rows it uses 5,000, chosen at random.

    Parameters
    ----------
    task : {"classification", "regression"}, optional
        By default, regression if the labels have fractions or are whole numbers that seldom repeat.
    rng : int or Generator, optional

    Attributes
    ----------
    classes_ : ndarray
        Sorted, in the order of the columns of `predict_proba`.
    weights_ : dict
        Each member's share of the weight, from the largest down, without those that have none.
    left_out_ : dict
        The columns that are not used, each with the reason.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=1000)
    >>> x = rng.normal(size=(1000, 10)) * (1 + 2 * y[:, None])  # the classes differ in spread
    >>> learner = sr.StackedLearner(rng=0).fit(x[:40], y[:40], x[40:800])
    >>> bool((learner.predict(x[800:]) == y[800:]).mean() > 0.95)
    True
    """

    def __init__(self, *, task: Task = None, rng: Seed = None) -> None:
        self.task, self.rng = task, rng

    def fit(
        self, x: Any, y: Any, x_unlabeled: Any = None, *, unlabeled: Any = None, groups: Any = None
    ) -> Self:
        """Learn from rows `x` with labels `y`, and from `x_unlabeled`.

        A row of `x` is unlabeled too if its label is missing, blank, or given in `unlabeled`.
        Rows with one value in `groups` are held out together. `y` and `groups` may name columns.
        """
        vars(self).pop("_stack", None)
        rng = generator(self.rng)
        return self.fit_pilot(read_pilot(x, y, x_unlabeled, self.task, unlabeled, groups, rng), rng)

    @quiet
    def fit_pilot(self, pilot: Pilot, rng: np.random.Generator) -> Self:
        """`fit`, for a table that has been read already."""
        check_pilot(pilot)
        self._columns, self._classes = pilot.columns, pilot.classes
        self._stack = stack = Stack(pilot.sample, rng)
        names = stack.names + [f"{name}, on the log scale" for name in stack.names]
        shares = stack.blend.weights / stack.blend.weights.sum()
        self.weights_ = {names[i]: float(shares[i]) for i in np.argsort(-shares) if shares[i]}
        self.left_out_ = pilot.columns.left_out
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "_stack"):
            raise AttributeError("this StackedLearner is not fitted yet; call fit first")

    @quiet
    def _predict(self, x: Any) -> Array:
        self._require_fit()
        return self._stack.predict(self._columns.cells(read_table("x", x)))

    @property
    def classes_(self) -> Array:
        self._require_fit()
        if self._classes is None:
            raise AttributeError(
                "the labels are real, so there are no classes or class probabilities; use predict "
                "or logpdf, or pass task='classification'"
            )
        return self._classes

    def predict_proba(self, x: Any) -> Array:
        """Return the probability of each of `classes_`, for each row."""
        return self._predict(x).reshape(-1, len(self.classes_))

    def predict(self, x: Any) -> Array:
        """Return the likeliest class, or the mean of a real label."""
        found = self._predict(x)
        return found if self._classes is None else np.asarray(self._classes[found.argmax(1)])

    def logpdf(self, x: Any, y: Any) -> Array:
        """Return log Q(y | x) for each row. A real label is normal, with the held-out error."""
        found, labels = self._predict(x), all_labels(y, x, self._classes)
        if isinstance(blend := self._stack.blend, Numbers):
            z = (labels - found) / blend.deviation
            return np.asarray(-(z**2) / 2 - np.log(blend.deviation * np.sqrt(2 * np.pi)))
        return np.asarray(np.log(found[np.arange(len(labels)), labels]))

    def __repr__(self) -> str:
        shown = [
            f"{w:.0%} {name}" for name, w in getattr(self, "weights_", {}).items() if w >= 0.05
        ]
        return f"StackedLearner({'; '.join(shown)})"


def check_pilot(pilot: Pilot) -> None:
    """Refuse a table that a user must mend before the stack can learn from it."""
    for name, reason in pilot.columns.left_out.items():
        if reason.startswith(AS_TEXT):
            raise ValueError(
                f"column {name!r} holds {reason}; convert it to numbers, with NaN where one is "
                "missing, or to a categorical if they are codes"
            )
    if not pilot.columns.levels:
        raise ValueError(f"x has no column to learn from: {pilot.columns.left_out!r:.300}")
    if len(pilot.labeled) > _MOST_LABELS:
        raise ValueError(
            f"StackedLearner's limit is {_MOST_LABELS:,} labeled rows, but y holds "
            f"{len(pilot.labeled):,}; pass a sample of them"
        )
