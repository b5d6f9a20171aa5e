"""Tables as spreadsheets and people save them: any delimiter, titles, empty rows, decimal commas."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from sealbench.tools.figures import UnreadableError

# The labels of rows that people add in a spreadsheet.
SUMMARY_ROWS = ("total", "sum", "average")
_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 100
_GROUPING = str.maketrans("\u2212", "-", " \u00a0\u202f\u2009'\u2019")


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:\{thousands}\d{{2,3}})*\{thousands}\d{{3}})"
    return re.compile(rf"[-+]?(?:{whole}(?:\{decimal}\d*)?|\{decimal}\d+)(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    text: str
    delimiter: str
    header_line: int
    # As written.
    titles: tuple[str, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return _names(self.titles)

    def rows(self) -> Iterator[TableRow]:
        """The rows below the header, without empty ones, rules, comments and repeats of the header."""
        for line, cells in _records(self.text, self.delimiter, self.header_line):
            filled = [cell for cell in cells if cell.strip("-:=` ")]
            if not filled or _names(cells) == self.columns or (cells[0].startswith("#") and len(filled) < 3):
                continue
            if any(cells[len(self.columns) :]):
                raise UnreadableError(
                    f"line {line} has more cells than the header: "
                    f"put quotes around a value that holds '{self.delimiter}'"
                )
            yield TableRow(
                line, dict.fromkeys(self.columns, "") | dict(zip(self.columns, cells, strict=False))
            )

    def numbers(self, rows: Sequence[TableRow], columns: Sequence[str]) -> list[list[float]]:
        """Those columns of each row, all read with the one decimal mark that the table shows."""
        cells = [(row.line, row.cells[column].translate(_GROUPING)) for row in rows for column in columns]
        mark = self._decimal_mark(cells)
        thousands = "," if mark == "." else "."
        values = [float(cell.replace(thousands, "").replace(mark, ".")) for _, cell in cells]
        return [values[start : start + len(columns)] for start in range(0, len(values), len(columns))]

    def _decimal_mark(self, cells: list[tuple[int, str]]) -> str:
        shown: dict[str, str] = {}
        doubtful = ""
        for line, cell in cells:
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
            place = f"'{cell[:40]}' in line {line}"
            if not marks:
                raise UnreadableError(f"{place} is not a number" if cell else f"line {line} has no value")
            if len(marks) == 1:
                shown.setdefault(marks[0], place)
            # Semicolons come from the countries that write a thousand as 1.000.
            elif "," in cell or ("." in cell and self.delimiter == ";"):
                doubtful = doubtful or place
        if len(shown) == 2:
            raise UnreadableError(f"{shown['.']} and {shown[',']} use different decimal marks: use one")
        if doubtful and not shown:
            raise UnreadableError(
                f"{doubtful} may hold a decimal mark or a thousands separator: "
                "add a 0 after its decimals, or remove the separator"
            )
        return next(iter(shown), ".")


def find_table(text: str, wanted: Sequence[str], least: int | None = None) -> Table | None:
    """The table whose header names the `wanted` columns, or at `least` so many of them."""
    for number, line in enumerate(islice(io.StringIO(text), _MOST_LINES_ABOVE_HEADER), start=1):
        if sum(name in line.casefold() for name in wanted) < (least or len(wanted)):
            continue
        for delimiter in _DELIMITERS:
            titles = next((tuple(cells) for _, cells in _records(line, delimiter, 0, strict=False)), ())
            if len(set(wanted) & set(_names(titles))) >= (least or len(wanted)):
                return Table(text, delimiter, number, titles)
    return None


def _names(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(cell.casefold().lstrip("# ") for cell in cells)


def _records(text: str, delimiter: str, skip: int, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    lines = (line.rstrip(" \n") + "\n" for line in islice(io.StringIO(text), skip, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if strict and any(cell.count("\n") and cell.endswith("\n") for cell in cells):
                raise csv.Error("a quote is never closed")
            yield skip + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        if strict:
            raise UnreadableError(f"line {skip + reader.line_num} is not a row of a table: {error}") from None
