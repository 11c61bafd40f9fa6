"""`Labels`: a column of labels, with its unlabeled rows found and its ambiguities refused."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.arrays import Array
from .containers import Column, Table, read_beside, tightened

_MARKERS = {"?", "-", "na", "n/a", "nan", "none", "null", "unknown", "unlabeled", "-1"}
# The same, as other programs and people spell them.
_MARKERS |= {"<na>", "#n/a", "n.a.", "\\n", "unlabelled", "missing", ".", "--", "??"}
_PLAIN = str.maketrans("−–—", "---", "\u200b\ufeff")  # dashes, and spaces of no width


@dataclass(frozen=True)
class Labels:
    """The `distinct` labels, and each row's place among them, or −1 if it has none."""

    table: Table
    distinct: Array
    codes: Array
    categories: Sequence[Any] = ()

    @property
    def known(self) -> Array:
        return self.codes >= 0

    def objects(self) -> Array:
        """Each row's label, or None."""
        return np.asarray(np.append(self.distinct.astype(object), np.array([None]))[self.codes])

    def sorted(self) -> list[Any]:
        """The labels that occur, in order."""
        found = [v.item() if isinstance(v, np.generic) else v for v in self.distinct.tolist()]
        try:
            return sorted(found)
        except TypeError:
            if len(set(map(type, found))) == 1:  # such as the members of an Enum
                return sorted(found, key=repr)
            raise ValueError(
                f"{self.table.name} mixes labels of different kinds, {sorted(found, key=repr)[:8]}"
                "; use one kind, and name any that marks an unlabeled row in unlabeled="
            ) from None

    def classes(self, unlabeled: Any) -> list[Any]:
        """The classes of a training set that comes without a model, sorted: two or more."""
        self.refuse_ambiguous(unlabeled)
        found = self.sorted()
        if not found:
            raise ValueError("y must hold labels of two or more classes, but it holds no class")
        if len(found) == 1:
            raise one_class_only(found[0], unlabeled)
        return found

    def encode(self, classes: Array | None) -> Array:
        """The known labels as places among `classes`, or as real numbers if there are none."""
        if classes is None:
            values = Column(self.distinct, np.zeros(len(self.distinct), bool)).floats()
            bad, wanted = ~np.isfinite(values), "finite numbers"
        else:
            place = {label: k for k, label in enumerate(classes.tolist())}
            values = np.array([place.get(label, -1) for label in self.distinct.tolist()], int)
            bad, wanted = values < 0, f"the classes {classes.tolist()}"
        if bad.any():
            row = np.isin(self.codes, np.flatnonzero(bad)).argmax()
            name, label = self.table.name, self.distinct.tolist()[self.codes[row]]
            raise ValueError(
                f"{name} must hold {wanted}, but {self.table.row(row)} of {name} holds the label "
                f"{label!r}; if that marks an unlabeled row, pass unlabeled={label!r}"
            )
        return np.asarray(values[self.codes[self.known]])

    def refuse_ambiguous(self, unlabeled: Any = None, declared: Iterable[Any] = ()) -> None:
        """Refuse classes that may be a marker, or another's spelling, unless they are `declared`.

        A collection in `unlabeled` is the whole list of markers, so that the rest are classes.
        """
        name, found, declared = self.table.name, self.distinct.tolist(), set(declared)
        spelt: dict[str, Any] = {}
        beside = {0, 1} <= set(found) or {1, 2} <= set(found)
        for label in found:
            text = isinstance(label, str | bytes)
            suspect = _key(label) in _MARKERS if text else beside and label == -1
            if suspect and label not in declared and not _is_collection(unlabeled):
                others = _markers(unlabeled)
                raise ValueError(
                    f"{name} holds the label {label!r}, which may be a class or mark an unlabeled "
                    f"row; pass unlabeled={(*others, label) if others else label!r} if it is a "
                    f"marker, or unlabeled={others!r} if it is a class"
                )
            twin = spelt.setdefault(_key(label), label) if text else label
            if twin != label and not {twin, label} <= declared:
                raise ValueError(
                    f"{name} holds the labels {twin!r} and {label!r}, which differ only in case "
                    "or spaces; spell them alike if they are one class, or rename one"
                )


def read_labels(y: Any, x: Table, unlabeled: Any = None, name: str = "y") -> Labels:
    """Read a label for each row of `x`. None, NaN, a null, a blank and `unlabeled` are no label."""
    table = read_beside(name, np.full(len(x), np.nan) if y is None else y, x)
    values, missing, categories = table.column(0)
    distinct, places = _factorize(name, values)
    markers = set(_markers(unlabeled))
    numbers = [marker for marker in markers if isinstance(marker, int | float | np.number)]
    texts = {"", *map(_key, markers)}

    def marks(label: Any) -> bool:
        return _key(label) in texts if isinstance(label, str | bytes) else label in markers

    if distinct.dtype.kind in "iuf":  # real labels may be as many as the rows
        kept = ~np.any([distinct == number for number in (np.nan, *numbers)], 0)
    else:
        kept = ~np.fromiter(map(marks, distinct.tolist()), bool, len(distinct))
    codes = np.full(len(x), -1)
    codes[~missing] = np.where(kept, kept.cumsum() - 1, -1)[places]
    categories = [label for label in categories if not marks(label)]
    return Labels(table, tightened(distinct[kept]), codes, categories)


def check_markers(unlabeled: Any, classes: Sequence[Any]) -> None:
    """Refuse a marker that is one of the model's own classes."""
    for marker in _markers(unlabeled):
        if marker in set(classes):
            raise ValueError(
                f"unlabeled={marker!r} marks rows without a label, but {marker!r} is a class of "
                "the model; pass unlabeled=() and mark such rows with None or NaN"
            )


def one_class_only(label: Any, unlabeled: Any, others: Sequence[Any] = ()) -> ValueError:
    """The refusal of labels that all name one class."""
    marked = f". If unlabeled={unlabeled!r} hides a class, pass unlabeled=()"
    marked *= bool(_markers(unlabeled))
    return ValueError(
        f"y holds labels of one class only, {label!r}, and no labeled row of "
        f"{others or 'any other'}; label rows of two or more classes or, if only positives ever "
        f"get a label, describe them with NoisyLabels(confusion, labels=(None, 1)){marked}"
    )


def _factorize(name: str, values: Array) -> tuple[Array, Array]:
    """The distinct values, and each value's place among them."""
    if values.dtype.kind in "biuf":
        return np.unique(values, return_inverse=True)
    cells = values.tolist()  # hashing is quicker than sorting text, and takes mixed types
    try:
        place = {label: k for k, label in enumerate(dict.fromkeys(cells))}
    except TypeError as error:
        raise ValueError(f"{name} must hold one label for each row: {error}") from None
    return np.fromiter(place, object), np.fromiter(map(place.__getitem__, cells), int)


def _is_collection(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes)


def _markers(unlabeled: Any) -> tuple[Any, ...]:
    if _is_collection(unlabeled):
        return tuple(unlabeled)
    return () if unlabeled is None else (unlabeled,)


def _key(label: Any) -> str:
    """A label's text, without case or spaces."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return "".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).split()).casefold()
