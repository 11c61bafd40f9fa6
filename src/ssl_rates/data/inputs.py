"""A user's tables become `Data` for a parametric model, or are refused by row and column."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..models.family import Family, label_array
from ..models.rows import Data, Rows
from ..numerics.arrays import Array, blocks
from .containers import Table, read_beside, read_table, read_weights, repeated_rows
from .labels import Labels, check_markers, one_class_only, read_labels


@dataclass(frozen=True)
class Schema:
    """What a fit remembers of its input: the columns' names, if any, and the classes."""

    model: Family
    columns: list[Any] | None
    classes: Array | None
    unlabeled: Any = None

    @property
    def column_names(self) -> list[str]:
        """Each column as an error should name it."""
        return [repr(name) for name in self.columns or range(self.model.n_features)]

    def features(self, name: str, x: Any) -> Array:
        """Read rows of features, and refuse any that the model cannot produce."""
        table, width = read_table(name, x), self.model.n_features
        if not len(table):
            return np.empty((0, width))
        rows = table.aligned(self.columns, width).numbers()
        _check_support(self.model, table, rows)
        return rows

    def labels(self, y: Any, x: Any) -> Array:
        """Read and encode a label for every row of `x`."""
        return all_labels(y, x, self.classes, self.unlabeled)


def all_labels(y: Any, x: Any, classes: Array | None, unlabeled: Any = None) -> Array:
    """Read a label for every row of `x`, as its place among `classes` or as a real number."""
    labels = read_labels(y, read_table("x", x), unlabeled)
    if not labels.known.all():
        row = labels.table.row(labels.known.argmin())
        raise ValueError(f"every row needs a label here, but {row} of y has none; drop it")
    return labels.encode(classes)


def read_training(
    model: Family,
    x: Any,
    y: Any,
    x_unlabeled: Any = None,
    sample_weight: Any = None,
    unlabeled: Any = None,
    others: Iterable[tuple[Table, Array]] = (),
) -> tuple[Data, Schema]:
    """Read a training set. A row whose label is missing joins the unlabeled ones.

    The labels of `others`, from `seen_labels`, may name classes that `y` lacks.
    """
    table, pool = read_table("x", x), read_table("x_unlabeled", x_unlabeled)
    weight, pool_weight = read_weights(sample_weight, table, pool)
    y = None if y is None else read_beside("y", y, table).take(weight > 0)
    table, weight = table.take(weight > 0), weight[weight > 0]
    labels = read_labels(y, table, unlabeled)
    classes = _classes(model, labels, unlabeled, [set(seen) - {None} for _, seen in others])
    schema = Schema(model, table.columns or pool.columns, classes, unlabeled)

    pool, pool_weight = pool.take(pool_weight > 0), pool_weight[pool_weight > 0]
    rows, pool_rows = schema.features("x", table), schema.features("x_unlabeled", pool)
    known, codes = labels.known, labels.encode(classes)
    _check_support(model, table.take(known), rows[known], codes)
    if (again := repeated_rows(table, rows, pool, pool_rows)).any():
        pool_rows, pool_weight = pool_rows[~again], pool_weight[~again]
    if not known.all():
        pool_rows = np.vstack([rows[~known], pool_rows])
        pool_weight = np.r_[weight[~known], pool_weight]
    return (
        Rows.of(rows[known], codes, weight[known]),
        Rows.of(pool_rows, None, pool_weight),
    ), schema


def seen_labels(extra: Any, unlabeled: Any) -> dict[Any, tuple[Table, Array]]:
    """For each other kind, its table of features and each row's label, which may be None."""
    if not isinstance(extra, Mapping | None):
        raise TypeError(f"extra must map each kind to its (x, y), not {extra!r:.80}")
    found = {}
    for kind, given in (extra or {}).items():
        x, y = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
        table, name = read_table(f"x of {kind!r}", x), f"y of {kind!r}"
        pairs = y is not None and np.ndim(y) == 2 and np.shape(y)[1] == 2  # a checked label
        columns = np.asarray(y, object).T if pairs else [y]
        labels = [read_labels(column, table, unlabeled, name).objects() for column in columns]
        found[kind] = table, label_array(list(zip(*labels, strict=True))) if pairs else labels[0]
    return found


def read_seen(view: Family, table: Table, labels: Array, schema: Schema) -> Rows:
    """Read the examples of another kind, of which `view` is the law."""
    x = replace(schema, model=view).features(table.name, table)
    if view.classes is None:
        y = np.array([np.nan if label is None else label for label in labels], float)
    else:
        place = {label: k for k, label in enumerate(view.classes)}
        y = np.array([place.get(label, -1) for label in labels], int)
        if (y < 0).any():
            raise ValueError(
                f"{table.row(y.argmin())} of {table.name} has the label {labels[y.argmin()]!r}, "
                f"but the labels of that kind are {list(view.classes)}"
            )
    _check_support(view, table, x, y)
    return Rows.of(x, y)


def require_labels(data: Data, schema: Schema, *, spare: int = 0) -> None:
    """Refuse labels that a likelihood alone cannot learn from.

    These are labels of one class only, and those that leave out more than `spare` of the classes
    that only labels could name.
    """
    if schema.classes is None:
        return
    seen = np.isin(np.arange(len(schema.classes)), data[0].y)
    bare = schema.classes[~seen].tolist()
    if seen.sum() == 1 and bare:
        raise one_class_only(schema.classes[seen].tolist()[0], schema.unlabeled, bare)
    if schema.model.anonymous and len(bare) > spare:
        raise ValueError(
            f"y has no labeled row of the class(es) {bare}, so the likelihood cannot place "
            "them; label a row of each, or use BayesMixture, whose prior can"
        )


def _classes(model: Family, labels: Labels, unlabeled: Any, others: list[set[Any]]) -> Array | None:
    """The classes in the model's order, spelt as the user spells them."""
    if model.classes is None:
        return None
    classes = model.labels.tolist()
    boolean = labels.distinct.dtype == bool and set(classes) == {0, 1}
    own = model.labels.astype(bool) if boolean else model.labels
    labels.refuse_ambiguous(unlabeled, classes)
    if not model.anonymous:
        check_markers(unlabeled, classes)
        return own
    found = labels.sorted()
    if len(found) < len(classes) == len(labels.categories):
        found = sorted(labels.categories)
    for seen in others:
        if len(found) < len(classes) == len(seen) and seen > set(found):
            found = sorted(seen)
    if len(found) == len(classes):
        return label_array(found)
    if set(found) <= set(classes):
        return own
    advice = (
        "Name any value that marks an unlabeled row in unlabeled="
        if len(found) > len(classes)
        else "If a class has no labeled row, pass y as a categorical that lists every class, or "
        "number the classes from 0"
    )
    if len(found) == 1:
        raise ValueError(f"{one_class_only(found[0], unlabeled)}. {advice}")
    raise ValueError(
        f"{model!r} has {len(classes)} classes, but y holds {len(found)}: {found[:12]}. {advice}"
    )


def _check_support(model: Family, table: Table, x: Array, y: Array | None = None) -> None:
    """Refuse a row that has no density. A density can underflow at one θ, so many are tried."""
    if not len(x):
        return
    u = np.sinh(np.random.default_rng(0).normal(0, 2, (256, model.space.size)))
    u[0] = 0.0

    def outside(index: Array, tried: slice) -> Array:
        thetas = model.space.constrain(u[tried])
        if y is None:
            return np.asarray(index[~(model.log_marginal(thetas, x[index]) > -np.inf).any(0)])
        return np.asarray(index[~(model.log_joint(thetas, x[index], y[index]) > -np.inf).any(0)])

    every = np.arange(len(x))
    for part in blocks(len(x), size=2**14):
        left = every[part]
        for start in (0, *range(1, len(u), 15)):
            if not len(left := outside(left, slice(start, start + 15 if start else 1))):
                break
        else:
            first = left[:1]
            label = "" if y is None else f" with the label {model.decode(y[first]).tolist()[0]!r}"
            raise ValueError(
                f"{table.row(left[0])} of {table.name}, "
                f"{model.shown(x[first])[0].tolist()}{label}, is outside the support of "
                f"{model!r}; drop the row or use another model"
            )
