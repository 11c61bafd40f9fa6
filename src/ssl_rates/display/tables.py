"""How results show themselves: as text, as HTML and as plain columns."""

from collections.abc import Iterable, Iterator
from html import escape
from textwrap import wrap
from typing import Any

import numpy as np

_MAX_ROWS = 30


class Table:
    """Base of every result. A subclass gives `to_dict`, a title and any notes.

    Iteration yields the rows as dicts, so ``pandas.DataFrame(result)`` works as it is.
    """

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the result as plain columns of equal length."""
        raise NotImplementedError

    def _title(self) -> str:
        raise NotImplementedError

    def _preface(self) -> list[str]:
        return []

    def _notes(self) -> list[str]:
        return []

    def __iter__(self) -> Iterator[dict[str, Any]]:
        table = self.to_dict()
        return (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))

    def _cells(self) -> list[list[str]]:
        """The header and the rows as text, with the middle of a long table left out."""
        header = list(self.to_dict())
        rows = [[_text(*cell) for cell in row.items()] for row in self]
        if len(rows) > _MAX_ROWS:
            rows = [*rows[: _MAX_ROWS // 2], ["..."] * len(header), *rows[-_MAX_ROWS // 2 :]]
        return [header, *rows]

    def _is_text(self) -> list[bool]:
        return [any(isinstance(v, str) for v in column) for column in self.to_dict().values()]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.ljust if text else str.rjust for text in self._is_text()]
        lines = [
            "  ".join(pad(c, w) for pad, c, w in zip(pads, row, widths, strict=True)).rstrip()
            for row in cells
        ]
        return "\n".join([*self._preface(), self._title(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        sides = ["left" if text else "right" for text in self._is_text()]

        def line(tag: str, row: list[str]) -> str:
            cells = (
                f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header, *rows = self._cells()
        # The two classes stop MathJax from reading a name with dollar signs as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"{''.join(f'<p>{escape(line)}</p>' for line in self._preface())}"
            f"<p><strong>{escape(self._title())}</strong></p>"
            f"<table><thead>{line('th', header)}</thead>"
            f"<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self._notes())}</div>"
        )


class Prose(Table):
    """A result whose notes are long enough to wrap."""

    def __repr__(self) -> str:
        lines = super().__repr__().splitlines()
        return "\n".join(part for line in lines for part in wrap(line, 92, subsequent_indent="  "))


def columns(**arrays: Any) -> dict[str, list[Any]]:
    """Broadcast scalars and arrays together and flatten them into plain columns."""
    flat = (a.ravel().tolist() for a in np.broadcast_arrays(*map(np.asarray, arrays.values())))
    return dict(zip(arrays, flat, strict=True))


def kind_names(kinds: Iterable[object]) -> list[str]:
    """A column's name for each kind of example: its type, numbered if another has that type."""
    names = [type(kind).__name__ for kind in kinds]
    return [f"{name} {k}" if names.count(name) > 1 else name for k, name in enumerate(names, 1)]


def _text(column: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2g}" if column.endswith("error") else f"{value:.5g}"
    return f"{value:,}" if type(value) is int else str(value)


def shown(value: Any, sign: str = "") -> str:
    """Text as it is, a count in full, and other numbers to three digits."""
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    digits = float(f"{value:.3g}")
    return f"{digits:{sign},.0f}" if 100 <= abs(value) < 1e7 else f"{value:{sign}.3g}"
