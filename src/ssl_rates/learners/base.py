"""`Learner`: the fit and predict methods that the package's learners share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..data.inputs import Schema, read_seen, read_training, seen_labels
from ..kinds.extended import ExtendedModel
from ..kinds.kind import Kind
from ..losses.base import Loss
from ..losses.standard import LogLoss
from ..models.family import Family
from ..models.rows import Data
from ..numerics.arrays import Array, blocks, quiet
from .objective import Objective
from .predictive import Predictive
from .search import Hints


class Learnt(NamedTuple):
    """A rule for each training set; and by set, a sentence on each that has none or is in doubt."""

    rules: Predictive
    faults: Mapping[int, str] = {}
    warnings: Mapping[int, str] = {}


class Learner:
    """A subclass gives `learn` and `learn_all`; this class answers in the user's terms."""

    model: Family
    loss: Loss = LogLoss()
    believes: Mapping[Kind, Kind] = {}
    _fitted: tuple[Schema, Predictive] | None = None

    def extend(self, kinds: Sequence[Kind], classes: Sequence[Any] | None) -> ExtendedModel:
        """The model that this learner fits to examples of the `kinds`."""
        if not isinstance(self.believes, Mapping):
            raise TypeError(f"believes must map kinds to kinds, not {self.believes!r:.80}")
        return ExtendedModel(self.model, [self.believes.get(k, k) for k in kinds], classes)

    def learn(self, extended: ExtendedModel, data: Data) -> Predictive:
        """Fit one training set that is known to be valid, and set the fitted attributes."""
        raise NotImplementedError

    def learn_all(self, f: Objective, hints: Hints, rng: np.random.Generator) -> Learnt:
        """Fit each of the training sets of `f`."""
        raise NotImplementedError

    @quiet
    def fit(
        self,
        x: Any,
        y: Any,
        x_unlabeled: Any = None,
        *,
        extra: Mapping[Kind, Any] | None = None,
        sample_weight: Any = None,
        unlabeled: Any = None,
    ) -> Self:
        """Learn from rows `x` with labels `y`, from `x_unlabeled`, and from any other kinds.

        A row of `x` is unlabeled too if its label is missing, blank, or given in `unlabeled`.
        `extra` maps each other kind of example to its ``(x, y)``. `sample_weight` counts each row
        of `x`, or each row of `x` and then of `x_unlabeled`.
        """
        self._fitted = None
        others = seen_labels(extra, unlabeled)
        data, schema = read_training(
            self.model, x, y, x_unlabeled, sample_weight, unlabeled, others.values()
        )
        classes = None if schema.classes is None else schema.classes.tolist()
        extended = self.extend(list(others), classes)
        pairs = zip(extended.views[2:], others.values(), strict=True)
        data += tuple(read_seen(view, *seen, schema) for view, seen in pairs)
        self._check(data, schema)
        self._fitted = schema, self.learn(extended, tuple(rows.merged() for rows in data))
        return self

    def _check(self, data: Data, schema: Schema) -> None:
        if not any(rows.counts.size for rows in data[2:]):
            self.model.check_data(data[0], data[1], schema.column_names)

    @property
    def _state(self) -> tuple[Schema, Predictive]:
        if self._fitted is None:
            raise AttributeError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted

    @property
    def classes_(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`."""
        if (classes := self._state[0].classes) is None:
            raise AttributeError(
                f"the labels of {self.model!r} are real, so it has no classes or class "
                "probabilities; use predict or logpdf"
            )
        return classes

    def _answer(self, x: Array, ask: Callable[[Predictive, Array], Array]) -> Array:
        """Return ``ask(predictive, index)`` for all rows of x, with rows on the first axis."""
        predictive = self._state[1]
        parts = blocks(len(x), predictive.thetas.count * 8, size=2**20)
        return np.concatenate([ask(predictive, np.arange(len(x))[part]) for part in parts])

    @quiet
    def predict_proba(self, x: Any) -> Array:
        """Return Q(y | x), with a row for each row of `x` and a column for each of `classes_`."""
        rows, count = self._state[0].features("x", x), len(self.classes_)
        if not len(rows):
            return np.empty((0, count))
        return self._answer(rows, lambda q, i: np.exp(q.log_proba(rows[i])[:, 0, 0].T))

    @quiet
    def predict(self, x: Any) -> Array:
        """Return the likeliest class, the mean of a real label, or a custom loss's decision."""
        schema = self._state[0]
        rows = schema.features("x", x)
        if not len(rows):
            return np.empty(0) if schema.classes is None else schema.classes[:0]
        return self._answer(
            rows, lambda q, i: self.loss.prediction(*q.law(rows[i]), schema.classes)
        )

    @quiet
    def logpdf(self, x: Any, y: Any) -> Array:
        """Return log Q(y | x) for each row."""
        schema = self._state[0]
        rows = schema.features("x", x)
        labels = schema.labels(y, x)
        if not len(rows):
            return np.empty(0)
        return self._answer(rows, lambda q, i: q.log_density(rows[i], labels[i])[0, 0])
