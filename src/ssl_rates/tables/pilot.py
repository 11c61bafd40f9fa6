"""`Pilot`: a table as it comes, read into labeled and unlabeled rows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
lazy from scipy.sparse import coo_array, csgraph

from ..data.containers import Column, Table, read_beside, read_table, repeated_rows
from ..data.labels import Labels, read_labels
from ..models.family import label_array
from ..numerics.arrays import Array
from .columns import CODES, Columns

type Task = Literal["classification", "regression"] | None

POOL = 5000
"""The most unlabeled rows that are read cell by cell, and so the most that the stack uses."""
_LISTED = 30  # names in a sentence


@dataclass(frozen=True)
class Sample:
    """The labeled rows and up to `POOL` unlabeled ones, in an order that the user's does not set.

    Attributes
    ----------
    cells : ndarray
        `Columns.cells` of the labeled rows, and then of the unlabeled ones.
    text : list of bool
        Whether each column holds categories.
    y : ndarray
        Places among the `classes`, or real numbers if the count of those is 0.
    groups : ndarray
        A number for each labeled row, shared by those that must be held out together.
    """

    cells: Array
    text: list[bool]
    y: Array
    classes: int
    groups: Array

    def targets(self) -> Array:
        """The labels one-hot, or a real label as one column."""
        return np.eye(self.classes)[self.y] if self.classes else self.y[:, None]

    def take(self, labeled: Array, unlabeled: Array) -> Sample:
        cells = self.cells[np.r_[labeled, unlabeled[:POOL]]]
        return replace(self, cells=cells, y=self.y[labeled], groups=self.groups[labeled])


@dataclass(frozen=True)
class Pilot:
    """A user's `tables`, x and x_unlabeled, and the `sample` that was read from them.

    `labeled` and `unlabeled` number the rows of each kind, counting through both tables, and
    start with those of the sample. `notes` says which rows were left out.
    """

    tables: tuple[Table, Table]
    labeled: Array
    unlabeled: Array
    columns: Columns
    classes: Array | None
    sample: Sample
    notes: list[str]

    def summary(self, *, as_given: bool = False) -> list[str]:
        """What was read, in sentences. A user's own learner gets the columns `as_given`."""
        y = self.sample.y
        if self.classes is None:
            task = f"regression, on a label from {y.min():,.6g} to {y.max():,.6g}"
        else:
            counts = zip(self.classes.tolist(), np.bincount(y), strict=True)
            task = "classification, into " + ", ".join(f"{k!r} ({c:,} labeled)" for k, c in counts)
        names = self.tables[0].names
        used = [repr(names[j]) for j in (range(len(names)) if as_given else self.columns.levels)]
        left = [f"{name!r} ({why})" for name, why in self.columns.left_out.items()]
        return [
            f"Read {len(y):,} labeled and {len(self.unlabeled):,} unlabeled rows.",
            f"Task: {task}.",
            f"Columns {'passed on' if as_given else 'used'} ({len(used):,}): {_listed(used)}.",
            *[f"Columns left out: {_listed(left)}."] * bool(left and not as_given),
            *self.notes,
        ]


def read_pilot(
    x: Any,
    y: Any,
    x_unlabeled: Any,
    task: Task,
    unlabeled: Any,
    groups: Any,
    rng: np.random.Generator,
) -> Pilot:
    """Read a training set. `y` and `groups` may each name a column of `x`."""
    table, pool = read_table("x", x), read_table("x_unlabeled", x_unlabeled)
    table, pool, y = pulled("y", y, table, pool)
    table, pool, groups = pulled("groups", groups, table, pool)
    pool = pool.aligned(table.columns, table.width) if len(pool) else pool
    labels = read_labels(y, table, unlabeled)
    if (numbers := _from_text(labels, task)) and _is_real(numbers, task):
        labels = numbers
    classes = None if _is_real(labels, task) else label_array(labels.classes(unlabeled))
    values = labels.encode(classes)
    if classes is not None and len(classes) > max(2, len(values) // 2):
        raise ValueError(
            f"y holds {len(classes)} different labels in {len(values)} labeled rows, too many to "
            "be classes; label more rows or, for a real label, pass task='regression'"
        )
    if len(values) < 4 or (values == values[0]).all():
        raise ValueError(
            f"y holds {len(values)} label(s) with {len(labels.distinct)} different value(s); "
            "give 4 labels or more, and not all the same"
        )

    known = np.r_[labels.known, np.zeros(len(pool), bool)]
    own, others = _fingerprints(table), _fingerprints(pool)
    empty = (np.r_[own, others][:, 0] == 0) & ~known
    again = np.r_[np.zeros(len(table), bool), repeated_rows(table, own, pool, others)] & ~empty
    dropped = {"empty row(s)": empty.sum(), "row(s) of x that x_unlabeled holds again": again.sum()}
    notes = [f"Left out {count:,} {what}." for what, count in dropped.items() if count]
    labeled, rest = np.flatnonzero(known), np.flatnonzero(~(known | empty | again))
    rest = rng.permutation(rest) if len(rest) > POOL else rest
    read = np.r_[labeled, np.sort(rest[:POOL])]
    parts = select((table, pool), read)
    columns = Columns.of(parts)
    cells = np.vstack([columns.cells(part) for part in parts])[read.argsort().argsort()]

    # Sorting by the cells' ranks, before the shuffle, takes the order of rows and the units out.
    n, keys = len(labeled), cells if cells.size else np.r_[own, others][read]
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in keys.T])
    order = np.lexsort([np.r_[values, np.zeros(len(read) - n)], *codes])
    first, second = rng.permutation(order[order < n]), rng.permutation(order[order >= n])
    related = [_copies(codes, n)]
    if groups is not None:
        given = read_labels(groups, table, name="groups").codes[labeled]
        related.append(np.where(given < 0, -1 - np.arange(n), given))
    sample = Sample(
        cells[np.r_[first, second]],
        [levels is not None for levels in columns.levels.values()],
        values[first],
        0 if classes is None else len(classes),
        _joined([each[first] for each in related]),
    )
    rest = np.r_[read[second], rest[POOL:]]
    return Pilot((table, pool), read[first], rest, columns, classes, sample, notes)


def select(tables: tuple[Table, Table], numbers: Array) -> list[Table]:
    """The tables that hold any of these rows, each with those rows alone, in its own order."""
    mask = np.zeros(sum(map(len, tables)), bool)
    mask[numbers] = True
    parts = zip(tables, np.split(mask, [len(tables[0])]), strict=True)
    return [table.take(kept) for table, kept in parts if kept.any()]


def folds(y: Array, groups: Array, count: int, rng: np.random.Generator) -> Array:
    """Deal the rows into `count` folds or fewer, whole groups at a time, and evenly by label."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort([rng.random(len(first)), y[first]])
    return np.asarray(order.argsort()[group] % count)


def pulled(name: str, value: Any, x: Table, pool: Table) -> tuple[Table, Table, Any]:
    """If `value` names a column: the two tables without it, and that column of `x`."""
    if value is None or not np.isscalar(value):
        return x, pool, value if value is None else read_beside(name, value, x)
    if value not in (x.columns or ()):
        raise ValueError(f"{name}={value!r} names no column of x, which has {x.columns!r:.300}")

    def chosen(table: Table, keep: bool) -> Table:
        if table.columns is None:
            return table
        kept = [j for j, column in enumerate(table.columns) if (column == value) == keep]
        source = [table.source[j] for j in kept]
        return replace(table, source=source, columns=[table.columns[j] for j in kept])

    return chosen(x, False), chosen(pool, False), replace(chosen(x, True), name=name)


def _from_text(labels: Labels, task: Task) -> Labels | None:
    """Many numbers that came as text, as a CSV reader leaves a column that starts with blanks."""
    with suppress(ValueError, TypeError):
        if task == "regression" or len(labels.distinct) > CODES:
            return replace(labels, distinct=labels.distinct.astype(float))
    return None


def _is_real(labels: Labels, task: Task) -> bool:
    """Whether the labels have fractions, or are many whole numbers that seldom repeat."""
    if task not in (None, "classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', not {task!r:.80}")
    values, counts = labels.distinct, np.bincount(labels.codes[labels.known])
    if task or labels.categories or not len(values):
        return task == "regression"
    numbers = Column(values, np.zeros(len(values), bool)).floats()
    # Over 30 classes are rare, and so is a class with one row: together they point to a count.
    many = len(values) > min(30, max(2, int(counts.sum()) // 2)) and counts.min() == 1
    return bool(np.isfinite(numbers).mean() > 0.5 and (many or (numbers % 1 > 0).any()))


def _fingerprints(table: Table) -> Array:
    """A number for each row, as a column, that equal rows share. It is 0 if no cell is filled."""
    key = np.zeros(len(table), np.uint64)
    for j in range(table.width):
        values, missing, _ = table.column(j)
        if values.dtype.kind in "biufmM":
            bits = (values.astype(float) + 0.0).view(np.uint64) + 1
        else:
            bits = np.fromiter(map(hash, map(str, values)), np.int64).view(np.uint64)
        key[~missing] ^= bits
        key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15  # an odd multiplier loses no bit
    return (key >> 11)[:, None].astype(float)


def _copies(codes: Array, n: int) -> Array:
    """A number for each of the first n rows, shared by equal rows unless chance explains them.

    Where the columns take few values, new rows repeat the old ones as well, so that holding all
    of them out together would overstate the loss.
    """
    shares = [np.bincount(column)[column[:n]] / len(column) for column in codes]
    expected = n * np.prod(shares, 0)
    _, same = np.unique(codes[:, :n], axis=1, return_inverse=True)
    return np.where(expected < 0.01, same.ravel(), -1 - np.arange(n))


def _joined(relations: list[Array]) -> Array:
    """The groups of rows that any chain of the `relations` links."""
    n, heads = len(relations[0]), []
    for relation in relations:
        _, first, place = np.unique(relation, return_index=True, return_inverse=True)
        heads.append(first[place])
    links = np.tile(np.arange(n), len(heads)), np.concatenate(heads)
    count, groups = csgraph.connected_components(coo_array((np.ones(len(links[0])), links), (n, n)))
    if count < 4:  # so that each fit to the other folds has three
        raise ValueError(
            f"the labeled rows form {count} group(s) of copies or related rows, too few to hold "
            "any out; label rows of 4 groups or more"
        )
    return np.asarray(groups)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names[_LISTED:]):,} more" * (
        len(names) > _LISTED
    )
