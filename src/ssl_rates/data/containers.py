"""`Table`: one face for lists and arrays, and, through Narwhals, pandas, polars and Arrow."""

import operator
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow
from narwhals.exceptions import DuplicateError
lazy from scipy.sparse import issparse

from ..numerics.arrays import Array

_NUMERAL = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?\s*")
_BY_CHANCE = 1e-6  # how often independent rows may be taken for copies


class Column(NamedTuple):
    """The cells that hold a value, a mask of those that do not, and any declared categories."""

    values: Array
    missing: Array
    categories: Sequence[Any] = ()

    def floats(self) -> Array:
        """Every cell as a float, with NaN for whatever is not a real number."""
        result, values = np.full(len(self.missing), np.nan), self.values
        if values.dtype.kind in "biuf":
            result[~self.missing] = values
        elif values.dtype == object:
            real = Real | Decimal | np.bool_
            result[~self.missing] = [v if isinstance(v, real) else np.nan for v in values]
        return result


@dataclass(frozen=True)
class Table:
    """Cells of any type, as the user passed them in the argument `name`.

    `index` names the rows: it is a pandas index, or else an array of their positions.
    """

    name: str
    source: Array | list[nw.Series[Any]]
    columns: list[Any] | None
    index: Any

    def __len__(self) -> int:
        return len(self.index)

    @property
    def width(self) -> int:
        return len(self.source) if isinstance(self.source, list) else int(self.source.shape[1])

    @property
    def names(self) -> list[Any]:
        """The columns' names, or else their positions."""
        return self.columns or list(range(self.width))

    @property
    def indexed(self) -> bool:
        return not isinstance(self.index, np.ndarray)

    def row(self, position: Any) -> str:
        """A row, as an error should name it."""
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def take(self, mask: Array) -> Table:
        """The rows in `mask`, which keep their names."""
        if mask.all():
            return self
        kept, source = np.flatnonzero(mask), self.source
        if isinstance(source, list):
            source = [self._read(j, lambda series: series[kept]) for j in range(self.width)]
        else:
            source = source[kept]
        return replace(self, source=source, index=self.index[kept])

    def aligned(self, columns: Sequence[Any] | None, width: int) -> Table:
        """The table with `width` columns, in the order of `columns` if both have names."""
        if self.columns and columns and self.columns != list(columns):
            if set(self.columns) != set(columns):
                raise ValueError(
                    f"{self.name} has the columns {self.columns}, but the fit has {list(columns)}; "
                    "select or rename them to match"
                )
            source = [self.source[self.columns.index(column)] for column in columns]
            return replace(self, source=source, columns=list(columns))
        if len(self) and self.width != width:
            raise ValueError(
                f"{self.name} must have one row for each example and {width} feature column(s), in "
                f"rows of equal length, but it has {len(self)} row(s) of {self.width}"
            )
        return self

    def column(self, j: int) -> Column:
        column: Column = self._read(
            j, _from_series if isinstance(self.source, list) else _from_array
        )
        values = column.values
        if values.dtype == object and int in set(map(type, values)):
            for i, value in zip(np.flatnonzero(~column.missing), values, strict=True):
                if type(value) is int and abs(value) > sys.float_info.max:
                    raise ValueError(
                        f"{self.row(i)} of {self.name}, column {self.names[j]!r}, is a whole "
                        "number too large for a float; rescale it, or drop the row"
                    )
        return column

    def _read(self, j: int, read: Callable[[Any], Any]) -> Any:
        cells = self.source[j] if isinstance(self.source, list) else self.source[:, j]
        try:
            return read(cells)
        except Exception as error:  # each library refuses a rare type with an error of its choice
            raise TypeError(
                f"column {self.names[j]!r} of {self.name} has a type that cannot be read "
                f"({error!s:.120}); cast it so that each cell is one number, text or date"
            ) from error

    def numbers(self) -> Array:
        """The cells as float64 rows. Any that is not a finite number is refused."""
        if isinstance(self.source, np.ndarray) and self.source.dtype.kind in "biuf":
            rows = np.ma.filled(self.source.astype(float, copy=False), np.nan)
        else:
            rows = np.empty((len(self), self.width))
            for j in range(self.width):
                rows[:, j] = self.column(j).floats()
        if not np.isfinite(rows).all():
            j = int(np.argwhere(~np.isfinite(rows))[0, 1])
            # One stray word turns a whole column into text, and that word is the one to show.
            column, bad = self.column(j), np.flatnonzero(~np.isfinite(rows[:, j]))
            held = zip(np.flatnonzero(~column.missing), column.values, strict=True)
            words = (i for i, v in held if isinstance(v, str) and not _NUMERAL.fullmatch(v))
            i = next(words, bad[0])
            cell = self.take(np.arange(len(self)) == i).column(j).values.tolist()
            raise ValueError(
                f"{self.name} must hold finite numbers, but {self.row(i)}, column "
                f"{self.names[j]!r} is {repr(cell[0]) if cell else 'missing (NaN or null)':.80}; "
                "drop the row, or fill or encode the value"
            )
        return np.asarray(rows)


def read_table(name: str, value: Any) -> Table:
    """Read a table, or a single column, from any container. None has no rows."""
    if isinstance(value, Table):
        return value
    if issparse(value):
        raise TypeError(f"{name} is sparse; pass {name}.toarray()")
    try:
        frame = nw.from_native(_boxed(value), allow_series=True, pass_through=True)
    except DuplicateError as error:
        raise ValueError(f"the columns of {name} need names of their own. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy table; collect its rows first")
    if isinstance(frame, nw.DataFrame | nw.Series):
        own = frame.to_native() is value  # an index that boxing made up is not the user's
        index = nw.maybe_get_index(frame) if own else None
        index = np.arange(len(frame)) if index is None else index
        if isinstance(frame, nw.Series):
            return Table(name, [_sliceable(frame)], None, index)
        source = [_sliceable(frame.get_column(column)) for column in frame.columns]
        return Table(name, source, frame.columns, index)
    if np.iterable(value) and not (isinstance(value, Sequence) or hasattr(value, "__array__")):
        raise TypeError(f"{name} must be a list, an array or a table, not {type(value).__name__}")
    # Left to itself, NumPy would turn a list's NaN into text, or its whole numbers into floats.
    value = [] if value is None else value
    cells = np.array(value, object) if isinstance(value, list | tuple) else value
    cells = cells if np.ma.isMaskedArray(cells) else np.asarray(cells)
    if cells.ndim > 2:
        raise ValueError(f"{name} must have rows and columns, but its shape is {cells.shape}")
    cells = cells if cells.ndim == 2 else cells.reshape(-1, 1)
    return Table(name, cells, None, np.arange(len(cells)))


def _boxed(value: Any) -> Any:
    """The bare arrays of pandas and Arrow, in the containers that Narwhals knows."""
    pd, pa = get_pandas(), get_pyarrow()
    if pd and isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(value)
    if pa and isinstance(value, pa.Array):
        return pa.chunked_array([value])
    return pa.table(value) if pa and isinstance(value, pa.RecordBatch) else value


def _sliceable(series: nw.Series[Any]) -> nw.Series[Any]:
    """Arrow cannot pick rows of views or of run-end codes, only of the same cells laid out flat."""
    if not series.implementation.is_pyarrow():
        return series
    pa, native = get_pyarrow(), series.to_native()
    if pa.types.is_run_end_encoded(native.type):
        flat = pa.chunked_array([native.to_pylist()], native.type.value_type)
        series = nw.from_native(flat, series_only=True).alias(series.name)
    return series.cast(nw.String) if series.dtype == nw.String else series


def _from_series(series: nw.Series[Any]) -> Column:
    # Nulls go first: they turn whole numbers into floats, and Arrow's dictionaries fill them in.
    missing = series.is_null().to_numpy()
    if series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such
        values = np.fromiter(series.to_list(), object)[~missing]
    else:
        values = (series[np.flatnonzero(~missing)] if missing.any() else series).to_numpy()
    column, missing = _from_array(values), missing.copy()
    missing[~missing] = column.missing
    if isinstance(series.dtype, nw.Enum):
        return Column(column.values, missing, series.dtype.categories)
    # A polars categorical declares nothing: its categories are shared by the whole process.
    # Nor does an Arrow dictionary inside pandas, which has no `cat`.
    declares = series.dtype == nw.Categorical and not series.implementation.is_polars()
    declares &= series.implementation.is_pyarrow() or hasattr(series.to_native(), "cat")
    return Column(column.values, missing, series.cat.get_categories().to_list() if declares else ())


def _from_array(cells: Array) -> Column:
    cells, missing = np.asarray(cells), np.ma.getmaskarray(cells)
    # NumPy's text of any length can hold None, and its finest times turn into whole numbers.
    cells = cells.astype({"T": "O", "M": "M8[us]"}.get(cells.dtype.kind, cells.dtype), copy=False)
    if cells.dtype == object:
        if pd := get_pandas():  # its NA is neither equal nor unequal to anything
            missing = missing | np.fromiter(map(operator.is_, cells, repeat(pd.NA)), bool)
        missing = missing | np.fromiter(map(operator.is_, cells, repeat(None)), bool)
    present, missing = cells[~missing], missing.copy()
    missing[~missing] = present != present
    return Column(tightened(cells[~missing]), missing)


def tightened(values: Array) -> Array:
    """Objects that are all plain numbers, in a numeric array; other values as they are."""
    if values.dtype != object:
        return values
    plain = int | float | np.integer | np.floating | np.bool_
    numeric = all(issubclass(kind, plain) for kind in set(map(type, values)))
    return np.array(values.tolist()) if numeric else values


def read_beside(name: str, value: Any, x: Table) -> Table:
    """Read one value for each row of `x`, and refuse rows that may be matched wrongly."""
    table = read_table(name, value)
    if (len(table), table.width) != (len(x), 1):
        raise ValueError(
            f"{x.name} has {len(x)} rows, but {name} has shape {(len(table), table.width)}; "
            "give one value for each row"
        )
    if x.indexed and table.indexed and not x.index.equals(table.index):
        same = set(x.index) == set(table.index)
        raise ValueError(
            f"{x.name} and {name} have "
            f"{'the same index in different orders' if same else 'different indexes'}; pass "
            f"{name}.reindex({x.name}.index) to match rows by index, or {name}.to_numpy() to "
            "match them by position"
        )
    return table if table.indexed else replace(table, index=x.index)


def read_weights(sample_weight: Any, x: Table, pool: Table) -> tuple[Array, Array]:
    """How many times each row of `x` counts, and each row of the pool."""
    if sample_weight is None:
        return np.ones(len(x)), np.ones(len(pool))
    table = read_table("sample_weight", sample_weight)
    if table.width != 1 or len(table) not in (len(x), len(x) + len(pool)):
        raise ValueError(
            f"sample_weight has shape {(len(table), table.width)}; give one weight for each of the "
            f"{len(x)} rows of x, and then, if you wish, for the {len(pool)} of x_unlabeled"
        )
    weight, first = table.numbers()[:, 0], np.arange(len(table)) < len(x)
    if (weight < 0).any():
        raise ValueError(
            f"sample_weight counts rows, so it cannot be negative, but {table.row(weight.argmin())}"
            f" is {weight.min():g}"
        )
    read_beside(table.name, table.take(first), x)
    if not first.all():
        read_beside(table.name, table.take(~first), pool)
    own, rest = weight[first], np.ones(len(pool)) if first.all() else weight[~first]
    if len(weight) and not (own.any() or rest.any()):
        raise ValueError("sample_weight is zero for every row; give some row a positive weight")
    return own, rest


def repeated_rows(x: Table, rows: Array, pool: Table, pool_rows: Array) -> Array:
    """A mask of the pool's rows that are rows of `x` again.

    Rows of discrete features agree here and there by chance. So one of two things must hold, and
    be too much for chance: the tables agree at every index in common, or one holds the other.
    """
    none, n = np.zeros(len(pool), bool), len(x)
    # Equal rows have equal first cells, and that is quicker to rule out.
    if not (n and len(pool) and np.isin(pool_rows[:, 0], rows[:, 0]).any()):
        return none
    whole = np.ascontiguousarray(np.vstack([rows, pool_rows]) + 0.0)  # −0.0 + 0.0 is 0.0
    ids = np.unique(whole.view(f"V{whole[0].nbytes}")[:, 0], return_inverse=True)[1]
    mine, theirs = (np.bincount(part, minlength=ids.max() + 1) for part in (ids[:n], ids[n:]))

    if x.indexed and pool.indexed and x.index.is_unique:
        twin = x.index.get_indexer(pool.index)
    else:
        twin = np.where(np.arange(len(pool)) < n, np.arange(len(pool)), -1)
    same = (twin >= 0) & (ids[twin] == ids[n:])
    chance = np.prod(theirs[ids[n:][same]] / len(pool))
    if np.isin(twin[twin >= 0], twin[same]).all() and chance < _BY_CHANCE:
        return np.asarray(same)

    small, large = (mine, theirs) if n < len(pool) else (theirs, mine)
    unseen = (large == 1).sum() / (large.sum() + 1)  # Good and Turing's chance of a new row
    if (small > large).any() or (1 - unseen) ** np.count_nonzero(small) >= _BY_CHANCE:
        return none
    order = np.argsort(ids[n:], kind="stable")
    copy_number = np.argsort(order) - (theirs.cumsum() - theirs)[ids[n:]]
    return np.asarray(copy_number < mine[ids[n:]])
