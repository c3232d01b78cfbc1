"""Tables for a terminal and for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import ClassVar

from cycnn.graph import Shape
from cycnn.text import printable

# <code> keeps a notebook from typesetting what lies between dollar signs.
_CELL = '<{tag} style="text-align:{side}"><code style="all:unset">{text}</code></{tag}>'


class Table:
    """A result that displays as a table. Its cells are only ever text."""

    #: Each column's title, and "<" or ">" for its alignment.
    columns: ClassVar[dict[str, str]]

    def cells(self) -> list[Sequence[str]]:
        """The rows under the titles. The last holds the totals."""
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rule = ["-" * width for width in widths]
        forms = [f"{side}{n}" for side, n in zip(self.columns.values(), widths, strict=True)]
        return "\n".join(
            "  ".join(map(format, row, forms)).rstrip()
            for row in (rows[0], rule, *rows[1:-1], rule, rows[-1])
        )

    def _repr_html_(self) -> str:
        sides = ["left" if side == "<" else "right" for side in self.columns.values()]

        def line(row: Sequence[str], tag: str) -> str:
            cells = (
                _CELL.format(tag=tag, side=side, text=escape(cell))
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        titles, *rows, totals = self._rows()
        body = "".join(line(row, "td") for row in rows)
        return (
            f"<table><thead>{line(titles, 'th')}</thead><tbody>{body}</tbody>"
            f"<tfoot>{line(totals, 'th')}</tfoot></table>"
        )

    def _rows(self) -> list[list[str]]:
        return [list(map(printable, row)) for row in (self.columns, *self.cells())]


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"
