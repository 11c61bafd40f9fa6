"""The learner under assessment, behind one face: the stack, or a user's own.

A candidate is called with the numbers of the rows to learn from, with and without labels, and of
those to predict, all as in `Pilot.sample`. It returns what `Stack.predict` does. `fitted` gives the
learner for the whole pilot, and `most` is the number of unlabeled rows past which it uses none.
"""

import copy
import warnings
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..data.containers import tightened
from ..numerics.arrays import Array, quiet
from ..numerics.checks import arguments
from .learner import StackedLearner, check_pilot
from .pilot import POOL, Pilot, Task, select
from .stack import Stack

UNIFORM = 1e-3
"""The share of the uniform law that keeps an outside learner's log loss finite."""


class Stacked:
    """`StackedLearner`, on cells that are read once."""

    most = POOL

    def __init__(self, pilot: Pilot, semi_supervised: bool | None) -> None:
        check_pilot(pilot)
        self.sample, self.semi_supervised = pilot.sample, semi_supervised is not False

    @quiet
    def __call__(self, labeled: Array, unlabeled: Array, asked: Array, seed: int) -> Array:
        stack = Stack(self.sample.take(labeled, unlabeled), np.random.default_rng(seed))
        return stack.predict(self.sample.cells[asked])

    def fitted(self, pilot: Pilot, seed: int) -> Any:
        if not self.semi_supervised:
            labeled = np.arange(len(pilot.labeled))
            pilot = replace(pilot, sample=self.sample.take(labeled, labeled[:0]))
        return StackedLearner(rng=seed).fit_pilot(pilot, np.random.default_rng(seed))


class Outside:
    """Fresh copies of a user's learner, which get the rows in the container that they came in."""

    most = np.inf

    def __init__(
        self, learner: Any, pilot: Pilot, semi_supervised: bool | None, flat: bool
    ) -> None:
        last = learner
        while hasattr(last, "steps"):
            last = last.steps[-1][1]
        self.learner, self.name, self.flat = learner, type(last).__name__, flat
        options = arguments(learner.fit)
        self.options = {name: p.default is p.empty for name, p in options.items()}  # if required
        packages = [kind.__module__ for kind in type(last).__mro__]
        self.ours = any(name.startswith("ssl_rates.") for name in packages)
        takes = self.ours or any(name.startswith("sklearn.semi_supervised") for name in packages)
        takes |= "x_unlabeled" in self.options
        self.semi_supervised = takes if semi_supervised is None else semi_supervised
        self.y, self.names = pilot.sample.y, pilot.classes
        # scikit-learn marks an unlabeled row by −1, which text and a class −1 cannot stand beside.
        self.marks = self.semi_supervised and "x_unlabeled" not in self.options
        if self.marks and self.names is not None and not self.ours:
            plain = self.names.dtype.kind == "i" and -1 not in self.names
            self.names = self.names if plain else np.arange(len(self.names))
        read = np.r_[pilot.labeled, pilot.unlabeled[:POOL]]
        self.rows = _rows(pilot, read, flat)

    def __call__(self, labeled: Array, unlabeled: Array, asked: Array, seed: int) -> Array:
        with warnings.catch_warnings(action="ignore"):  # the fit to all rows shows them once
            fit, x = self._fit(self.rows, labeled, unlabeled, seed), _take(self.rows, asked)
            if self.names is None:
                return np.asarray(fit.predict(x), float).reshape(len(asked))
            if hasattr(fit, "predict_proba"):
                known = getattr(fit, "classes_", np.unique(self.names[self.y[labeled]]))
                laws = np.asarray(fit.predict_proba(x)) @ (np.c_[known] == self.names)
            else:
                laws = 1.0 * (np.c_[fit.predict(x)] == self.names)
        count = len(self.names)  # a graph that reaches no label gives NaN
        return np.asarray((1 - UNIFORM) * np.nan_to_num(laws, nan=1 / count) + UNIFORM / count)

    def fitted(self, pilot: Pilot, seed: int) -> Any:
        every = np.r_[pilot.labeled, pilot.unlabeled if self.semi_supervised else []].astype(int)
        labeled, unlabeled = np.split(np.arange(len(every)), [len(self.y)])
        return self._fit(_rows(pilot, every, self.flat), labeled, unlabeled, seed)

    def _fit(self, rows: Any, labeled: Array, unlabeled: Array, seed: int) -> Any:
        learner = _fresh(self.learner, seed)
        y = self.y[labeled] if self.names is None else self.names[self.y[labeled]]
        options: dict[str, Any] = {}
        if self.ours and "unlabeled" in self.options:
            options["unlabeled"] = ()
        if self.marks and len(unlabeled):
            marker = np.nan if self.names is None else None if self.ours else -1
            labeled, y = np.r_[labeled, unlabeled], np.r_[y, np.full(len(unlabeled), marker)]
        elif len(unlabeled) or self.options.get("x_unlabeled"):
            options["x_unlabeled"] = _take(rows, unlabeled)
        learner.fit(_take(rows, labeled), y, **options)
        return learner


type Candidate = Stacked | Outside


def task_of(learner: Any) -> Task:
    """The task that a learner is made for, if it says."""
    if isinstance(learner, type) or not (hasattr(learner, "fit") and hasattr(learner, "predict")):
        raise TypeError(
            f"learner must be an object with fit and predict, not {learner!r:.80}; a parametric "
            "model goes in model="
        )
    if isinstance(learner, StackedLearner):
        return learner.task
    kind = hasattr(learner, "__sklearn_tags__") and learner.__sklearn_tags__().estimator_type
    tasks: dict[Any, Task] = {"classifier": "classification", "regressor": "regression"}
    return tasks.get(kind)


def _fresh(learner: Any, seed: int) -> Any:
    """An unfitted copy, with a seed wherever the user has left it open."""
    if hasattr(learner, "__sklearn_clone__"):
        learner = learner.__sklearn_clone__()
        unset = [name for name, value in learner.get_params().items() if value is None]
        return learner.set_params(**{name: seed for name in unset if name.endswith("random_state")})
    learner = copy.deepcopy(learner)
    if getattr(learner, "rng", 0) is None:
        learner.rng = seed
    return learner


def _rows(pilot: Pilot, numbers: Array, flat: bool) -> Any:
    """These rows of the user's tables, in one. It has no axis of columns if `flat`."""
    parts: list[Any] = [
        nw.concat([column.to_frame() for column in table.source], how="horizontal")
        if isinstance(table.source, list)
        else table.source
        for table in select(pilot.tables, numbers)
    ]
    if any(isinstance(part, np.ndarray) for part in parts):
        cells = np.vstack(parts)
        rows: Any = tightened(cells.ravel()).reshape(cells.shape)
    else:
        rows = nw.concat(parts)
    rows = rows[numbers.argsort().argsort()]
    return rows[:, 0] if flat else rows


def _take(rows: Any, numbers: Array) -> Any:
    return nw.to_native(rows[numbers], pass_through=True)
