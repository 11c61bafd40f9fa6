"""`MaximumLikelihood` and `StackedLearner` as scikit-learn estimators.

Importing this module imports scikit-learn, so ``import ssl_rates`` leaves it out.
"""

from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np

from .data.containers import Table, read_beside, read_table, read_weights
from .data.labels import Labels, read_labels
from .families.gaussian_mixture import GaussianMixture
from .learners.maximum_likelihood import MaximumLikelihood
from .models.model import Model
from .numerics.arrays import Array
from .numerics.checks import generator
from .numerics.extras import require
from .tables.learner import StackedLearner
from .tables.pilot import Task

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    assert_all_finite,
    check_array,
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

_FAINT = 1e-8  # a weight too small to move a class's share


class _Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """How the classifiers read labels, of which some may be missing, and are scored on them."""

    unlabeled: Any

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Table, Labels, Array]:
        """The rows of positive weight and their labels, and the weights of all rows."""
        _check_target(y)
        table = read_table("X", X)
        weight, _ = read_weights(sample_weight, table, read_table("x_unlabeled", None))
        y, table = read_beside("y", y, table).take(weight > 0), table.take(weight > 0)
        return table, read_labels(y, table, self.unlabeled), weight

    def _count_classes(self, labels: Labels) -> int:
        found = np.array(labels.classes(self.unlabeled))
        assert_all_finite(found, input_name="y")
        check_classification_targets(found[labels.encode(found)])
        return len(found)

    def predict(self, X: Any) -> Array:
        """Return the likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the labeled rows, so that a search may split all rows."""
        predicted = self.predict(X)
        _, labels, weight = self._read(X, y, sample_weight)
        labels.refuse_ambiguous(self.unlabeled, self.classes_.tolist())
        if not labels.known.any():
            raise ValueError("score needs a labeled row, but y has none; use a stratified split")
        right = predicted[weight > 0].astype(object) == labels.objects()
        return float(np.average(right, weights=weight[weight > 0] * labels.known))


class SemiSupervisedClassifier(_Classifier):
    """A generative classifier that learns from unlabeled rows too, marked by ``y == -1``.

    Parameters
    ----------
    model : Model, optional
        By default, normal classes that share a covariance. That default leaves out a column
        that is constant or a linear function of earlier ones. If fully labeled rows leave the
        covariance singular, it gains one row's worth of each column's variance.
    unlabeled_weight : "auto" or float, optional
        As in `MaximumLikelihood`.
    unlabeled : value or collection, optional
        What marks a row without a label, besides None, NaN, a null or a blank. Pass ``()`` if
        −1 is a class.
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    classes_ : ndarray
        Sorted, whatever their order in the model.
    learner_ : MaximumLikelihood
    unlabeled_weight_ : float
    support_ : ndarray
        A mask of the columns that the learner sees.

    Examples
    --------
    >>> from ssl_rates.sklearn import SemiSupervisedClassifier
    >>> x = [[0.0], [0.4], [3.0], [3.3], [0.1], [2.9]]
    >>> SemiSupervisedClassifier().fit(x, [0, 0, 1, 1, -1, -1]).predict([[0.2], [3.1]])
    array([0, 1])
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        unlabeled_weight: float | Literal["auto"] = "auto",
        unlabeled: Any = -1,
        random_state: Any = None,
    ) -> None:
        self.model, self.unlabeled_weight = model, unlabeled_weight
        self.unlabeled, self.random_state = unlabeled, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from all rows of `X`, each of which counts `sample_weight` times."""
        with suppress(OverflowError):  # our own reading names the cell
            validate_data(self, X, ensure_all_finite=False, ensure_min_samples=2)
        table, labels, weight = self._read(X, y, sample_weight)
        x, y, weight, self._names = table.numbers(), labels.table, weight[weight > 0], table.columns
        model, index, self.support_ = self.model, table.index, np.ones(x.shape[1], bool)
        if model is None:
            count = self._count_classes(labels)
            self.support_, ridge = _columns(x, labels, weight)
            model = GaussianMixture(count, int(self.support_.sum()))
            if len(ridge):
                x, y = np.vstack([x, ridge]), labels.objects()
                y = np.r_[y, y[labels.codes == 0][:1].repeat(len(ridge))]
                weight, index = np.r_[weight, np.full(len(ridge), _FAINT)], np.arange(len(x))
        rows = Table("X", x[:, self.support_], None, index)
        seed = _seed(self.random_state)
        learner = MaximumLikelihood(model, unlabeled_weight=self.unlabeled_weight, rng=seed)
        self.learner_ = learner.fit(rows, y, sample_weight=weight, unlabeled=self.unlabeled)
        self.classes_, self._order = np.unique(learner.classes_, return_index=True)
        self.unlabeled_weight_ = learner.unlabeled_weight_
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`, for each row."""
        check_is_fitted(self, "classes_")
        with suppress(OverflowError):
            validate_data(self, X, ensure_all_finite=False, reset=False)
        table = read_table("X", X).aligned(self._names, len(self.support_))
        return self.learner_.predict_proba(table.numbers()[:, self.support_])[:, self._order]


class _Stacked(BaseEstimator):  # type: ignore[misc]
    """What the two forms of `StackedLearner` share: they take any table, as it comes."""

    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _table(self, X: Any, *, reset: bool = False) -> Table:
        if not reset:
            check_is_fitted(self, "learner_")
        if len(getattr(X, "columns", ())) == 0:  # a table with names keeps each column's own type
            check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=4 * reset or 1)
        validate_data(self, X, skip_check_array=True, reset=reset)
        return read_table("X", X)

    def _learn(self, table: Table, y: Any, task: Task, **options: Any) -> Self:
        learner = StackedLearner(task=task, rng=_seed(self.random_state))
        self.learner_ = learner.fit(table, y, **options)
        self.weights_ = learner.weights_
        return self


class StackedClassifier(_Stacked, _Classifier):
    """`StackedLearner` for classes. ``y == -1`` marks an unlabeled row.

    It has the `unlabeled` and `random_state` of `SemiSupervisedClassifier`, and once fitted,
    `classes_`, the members' `weights_` and the `learner_` itself.

    Examples
    --------
    >>> from ssl_rates.sklearn import StackedClassifier
    >>> x, y = sr.CastelliCover().sample(0.5, 300, rng=0)
    >>> y[30:] = -1
    >>> StackedClassifier(random_state=0).fit(x.reshape(-1, 1), y).predict_proba([[0.5]]).shape
    (1, 2)
    """

    def __init__(self, *, unlabeled: Any = -1, random_state: Any = None) -> None:
        self.unlabeled, self.random_state = unlabeled, random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from all rows of `X`. Those with one value in `groups` are held out together."""
        table = self._table(X, reset=True)
        self._count_classes(self._read(X, y, None)[1])
        self._learn(table, y, "classification", unlabeled=self.unlabeled, groups=groups)
        self.classes_ = self.learner_.classes_
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`, for each row."""
        table = self._table(X)
        return self.learner_.predict_proba(table)


class StackedRegressor(RegressorMixin, _Stacked):  # type: ignore[misc]
    """`StackedLearner` for a real label. NaN in `y` marks an unlabeled row."""

    def __init__(self, *, random_state: Any = None) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from all rows of `X`. Those with one value in `groups` are held out together."""
        _check_target(y)
        return self._learn(self._table(X, reset=True), y, "regression", groups=groups)

    def predict(self, X: Any) -> Array:
        """Return the mean of each row's label."""
        table = self._table(X)
        return self.learner_.predict(table)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the labeled rows, so that a search may split all rows."""
        labels = read_labels(y, table := self._table(X))
        weight = None if sample_weight is None else np.asarray(sample_weight)[labels.known]
        predicted = self.learner_.predict(table.take(labels.known))
        return float(r2_score(labels.encode(None), predicted, sample_weight=weight))


def _check_target(y: Any) -> None:
    """Refuse a missing or misshapen `y` in scikit-learn's own words."""
    column_or_1d(np.asarray(y, dtype=object), warn=True)


def _seed(random_state: Any) -> int:
    """To scikit-learn, None means NumPy's global state."""
    state = check_random_state(None) if random_state is None else random_state
    return int(generator(state).integers(2**62))


def _columns(x: Array, labels: Labels, weight: Array) -> tuple[Array, Array]:
    """A mask of the columns for normal classes, and any rows that their covariance needs.

    If the rows are all labeled and do not vary in every direction within their classes, the
    likelihood has no maximum. Faint rows on both sides of the first class's mean then add each
    column's variance to the scatter, as one more row would, and move nothing else.
    """
    z = x - x[0]
    z -= np.average(z, 0, weight)
    scale = np.sqrt(np.average(z**2, 0, weight))
    if not scale.any():
        raise ValueError("every column of X is constant, so there is nothing to learn from")
    z /= np.where(scale > 0, scale, 1)
    kept = _independent(z)
    if labels.known.all():
        members = [labels.codes == k for k in range(len(labels.distinct))]
        means = np.array([np.average(z[rows], 0, weight[rows]) for rows in members])
        if not _independent((z - means[labels.codes])[:, kept]).all():
            steps = np.diag(scale)[scale > 0] / np.sqrt(2 * _FAINT)
            center = np.average(x[members[0]], 0, weight[members[0]])
            return scale > 0, center + np.vstack([steps, -steps])
    return kept, x[:0]


def _independent(z: Array) -> Array:
    """A mask of the columns, of scale 1, that earlier ones leave 1e-10 or more of unexplained.

    The small diagonal gives a dependent column a direction of its own, so that QR needs no
    pivots, which would not keep the earlier of two copies.
    """
    r = np.linalg.qr(np.vstack([z / np.sqrt(len(z)), 1e-8 * np.eye(z.shape[1])]), mode="r")
    return np.asarray(np.diagonal(r) ** 2 > 1e-10)
