"""`Columns`: which columns of a table say something, and each of their cells as a number."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from ..data.containers import Column, Table
from ..numerics.arrays import Array

_LEVELS = 40  # the commonest of a column's categories, which are told apart
CODES = 12  # different numbers in text that can still be codes, as months are
_RUN = 20  # steps in a pattern that chance does not explain
AS_TEXT = "numbers as text"
_NUMBER = re.compile(r"[-+(]?[$€£]?\s?[-+]?\.?\d[\d,.' ]*([eE][-+]?\d+)?\s?[%$€£)]?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_KEY = re.compile(r"(?i:^(index|rownames)$|(^|[\W_])(id|key)$)|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Columns:
    """The `names` of a table's columns, if any, and what a fit makes of each.

    `levels` maps the position of each column in use to its categories, or to None if it holds
    numbers or dates. `left_out` maps the name of each other column to the reason.
    """

    names: list[Any] | None
    width: int
    levels: dict[int, list[str] | None]
    left_out: dict[Any, str]

    @classmethod
    def of(cls, tables: Sequence[Table]) -> Columns:
        """Judge the columns by all rows of `tables`, whose columns are in one order."""
        levels: dict[int, list[str] | None] = {}
        left_out, originals = {}, dict[bytes, Any]()
        for j, name in enumerate(tables[0].names):
            parts = [_read(table, j) for table in tables]
            found, reason = _judge(name, parts, bool(tables[0].column(j).categories))
            if not reason:
                cells = [_cells(name, t.name, parts[i], found) for i, t in enumerate(tables)]
                original = originals.setdefault(_signature(np.concatenate(cells), found), name)
                reason = "" if original == name else f"a copy of {original!r}"
            if reason:
                left_out[name] = reason
            else:
                levels[j] = found
        return cls(tables[0].columns, tables[0].width, levels, left_out)

    def cells(self, table: Table) -> Array:
        """The columns in use as floats: a number or a category's place, or NaN if missing."""
        result = np.empty((len(table), len(self.levels)))
        if len(table):
            table = table.aligned(self.names, self.width)
            for i, (j, levels) in enumerate(self.levels.items()):
                result[:, i] = _cells(table.names[j], table.name, _read(table, j), levels)
        return result


def _read(table: Table, j: int) -> Column:
    """The column as floats if it holds numbers or dates, and else as text. A blank is missing."""
    column = table.column(j)
    values, missing = column.values, column.missing.copy()
    if values.dtype.kind not in "biufmM":
        numbers = column.floats()[~missing]
        values = numbers if len(values) and not np.isnan(numbers).any() else _text(values)
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[ms]").astype(np.int64) / 1e3
        values += 0.5  # of a second, so that times are never taken for a count of rows
    if values.dtype == object:
        lost = values == ""
    else:
        values = values.astype(float)
        lost = np.isnan(values)
        if len(infinite := np.flatnonzero(~missing)[np.isinf(values)]):
            raise ValueError(
                f"{table.row(infinite[0])} of {table.name}, column {table.names[j]!r}, is "
                "infinite; give it a finite value, or NaN if it is missing"
            )
    missing[~missing] = lost
    return Column(values[~lost], missing)


def _text(values: Array) -> Array:
    """Stripped text, or dates if every cell is one."""
    cells = values.tolist()
    text = [v.isoformat() if isinstance(v, date) else str(v).strip() for v in cells]
    if any(text) and all(_DATE.match(v) for v in text if v):
        try:
            return np.array([v[:19].rstrip("Z") for v in text], "M8[s]")
        except ValueError:
            pass
    return np.array(text, object)


def _words(values: Array) -> list[Any]:
    """Cells as text, for a column of categories of which some part holds only numbers."""
    return [f"{v:.15g}" if isinstance(v, float) else v for v in values.tolist()]


def _judge(name: Any, parts: list[Column], declared: bool) -> tuple[list[str] | None, str]:
    """A column's categories, if it has any, and the reason to leave it out, if there is one."""
    filled = [part.values for part in parts if len(part.values)]
    if not filled:
        return None, "empty"
    values, gaps = np.concatenate(filled), any(part.missing.any() for part in parts)
    counts = Counter(_words(values)) if values.dtype == object else Counter()
    distinct = len(counts) or len(np.unique(values))
    if distinct == 1 and not gaps:
        return None, "constant"
    if distinct > _LEVELS and _KEY.search(str(name)) and (counts or not (values % 1).any()):
        return None, "an identifier"
    if values.dtype != object:
        return None, "an identifier" * _counts_rows(max(filled, key=len))
    numeric = [text for text in counts if _NUMBER.fullmatch(text)]
    if len(numeric) > max(CODES, len(counts) / 2) and not declared:
        digits = all(text.isdigit() for text in counts)
        if digits and _counts_rows(max(filled, key=len).astype(float)):
            return None, "an identifier"
        odd = sorted(counts.keys() - numeric) or numeric
        return None, f"{AS_TEXT}, such as {odd[0]!r}"
    common = sorted(counts, key=lambda text: (-counts[text], text))[:_LEVELS]
    if len(counts) > max(_RUN, 0.8 * len(values)) or counts[common[0]] == 1:
        return None, "an identifier, or free text"
    return [text for text in common if counts[text] > 1], ""


def _counts_rows(values: Array) -> bool:
    """Whether whole numbers rise evenly from row to row, or lie side by side and yet never meet.

    Among measurements, ties would be about half as common as neighbors that differ by 1. Sorted
    ones are not even: a normal sample's correlation with its ranks is 0.977.
    """
    if (values % 1).any():
        return False
    distinct, first = np.unique(values, return_index=True)
    ties, neighbors = len(values) - len(distinct), (np.diff(distinct) == 1).sum()
    rising = (np.diff(first) > 0).all() and len(distinct) > max(_RUN, ties)
    even = rising and np.corrcoef(distinct, np.arange(len(distinct)))[0, 1] > 0.99
    return bool(even or neighbors > _RUN + 10 * ties)


def _cells(name: Any, where: str, column: Column, levels: list[str] | None) -> Array:
    """One column of `Columns.cells`. Categories that are rare or new share the place −1."""
    values, result = column.values, np.full(len(column.missing), np.nan)
    if levels is not None:
        place = {level: k for k, level in enumerate(levels)}
        values = np.array([place.get(text, -1) for text in _words(values)])
    elif values.dtype == object and len(values):
        odd = next((text for text in values if not _NUMBER.fullmatch(text)), values[0])
        raise ValueError(
            f"column {name!r} holds numbers, but in {where} it has the text {odd!r}; convert "
            "it to numbers, with NaN where one is missing"
        )
    result[~column.missing] = values
    return result


def _signature(cells: Array, levels: list[str] | None) -> bytes:
    """What a column shares with its copies in other units, or under other names."""
    if levels is not None:
        _, first, codes = np.unique(cells, return_index=True, return_inverse=True)
        return first[codes].tobytes()
    shifted = cells - cells[~np.isnan(cells)][0]
    unit = shifted[np.nanargmax(np.abs(shifted))] or 1.0
    return np.asarray(np.nan_to_num(shifted / unit, nan=2).round(8) + 0.0).tobytes()
