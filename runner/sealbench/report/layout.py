"""Paragraphs and tables as plain lines for a terminal. Every text stays text, and is never markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sealbench.report.document import printable

WIDTH = 100
GAP = "  "


def paragraph(text: str, first: str = "", rest: str = "") -> list[str]:
    """`first` begins the first line, and `rest` each of the others."""
    lines = Text(printable(text)).wrap(Console(), WIDTH - max(len(first), len(rest)))
    return [(rest if index else first) + line.plain.rstrip() for index, line in enumerate(lines)]


def table(rows: Iterable[Sequence[str]], numeric: Sequence[bool], widths: Sequence[int] = ()) -> list[str]:
    """Without `widths`, each column is as wide as its longest cell."""
    grid = Table.grid(padding=(0, len(GAP), 0, 0))
    for index, right in enumerate(numeric):
        width = widths[index] if widths else None
        grid.add_column(justify="right" if right else "left", overflow="fold", width=width)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    lines = Console(width=WIDTH, height=1).render_lines(grid)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
