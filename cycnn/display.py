"""Tables and figures, for a terminal and for a notebook."""

import io
from collections.abc import Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING, ClassVar

from cycnn.errors import CycnnError
from cycnn.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Table:
    """A result that displays as a table. Its cells are only ever text."""

    #: Each column's title, and "<" or ">" for its alignment.
    _columns: ClassVar[dict[str, str]]

    def _cells(self) -> list[Sequence[str]]:
        """The rows under the titles. The last sums up the others."""
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = [list(map(printable, row)) for row in (self._columns, *self._cells())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rule = ["-" * width for width in widths]
        forms = [f"{side}{n}" for side, n in zip(self._columns.values(), widths, strict=True)]
        return "\n".join(
            "  ".join(map(format, row, forms)).rstrip()
            for row in (rows[0], rule, *rows[1:-1], rule, rows[-1])
        )

    def _repr_html_(self) -> str:
        sides = ["left" if side == "<" else "right" for side in self._columns.values()]

        def line(row: Sequence[str], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{html_text(cell)}</{tag}>'
                for cell, side in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        *rows, last = self._cells()
        return (
            f"<table><thead>{line([*self._columns], 'th')}</thead>"
            f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody>"
            f"<tfoot>{line(last, 'th')}</tfoot></table>"
        )


def html_text(text: str) -> str:
    """HTML that shows exactly this text."""
    # <code> keeps a notebook from typesetting what lies between dollar signs.
    return f'<code style="all:unset">{escape(printable(text))}</code>'


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def new_figure(width: float, height: float) -> "Figure":
    """A figure that a notebook shows once, and that pyplot does not keep alive."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise CycnnError("plots need Matplotlib: pip install matplotlib") from None
    figure = Figure((width, height), layout="constrained")
    # Until pyplot has run, a notebook does not know how to show a figure.
    vars(figure)["_repr_png_"] = partial(render, figure, "png")
    return figure


def render(figure: "Figure", file_format: str) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format=file_format)
    return drawn.getvalue()
