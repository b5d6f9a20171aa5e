"""What redis-benchmark prints: in full, with -q, or as CSV, from version 2 to 8."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from sealbench.model.trial import Scalar
from sealbench.tools.base import Reading, Run
from sealbench.tools.checks import assess
from sealbench.tools.delimited import find_table
from sealbench.tools.figures import COUNT, NUMBER, Figures, UnreadableError, slug

LATENCY_CAP_SECONDS = 3.0
_DEFAULTS: dict[str, Scalar] = {"connections": 50, "value_size": 3, "pipeline": 1}
_OPTIONS = {"c": "connections", "d": "value_size", "P": "pipeline"}
_LATENCY_COLUMNS = tuple(f"{name}_latency_ms" for name in ("avg", "min", "p50", "p95", "p99", "max"))
# Added in a spreadsheet.
_SUMMARY_ROWS = ("total", "sum", "average")
_HEADER = re.compile(r'^[ \t]*"?test"?[,;\t]"?rps', re.M | re.I)
_COMMAND = re.compile(r"(?:redis|valkey)-benchmark +-")
_ERROR = re.compile(r"Error from server.*|Error: .*|Could not connect.*|All clients disconnected.*")
# Without a header, only the name of one of its tests shows a table to be this tool's.
_BARE_ROW = re.compile(
    r'^"?(?:PING_\w+|M?SET|GET|INCR|[LR]P(?:USH|OP)|[SZ]ADD|HSET|SPOP|ZPOPMIN|LRANGE_\d+)(?: \([\w ]+\))?'
    r'"? *([,;\t]) *"?\d',
    re.M,
)
_TITLE = re.compile(r"====== (.+) ======")
_QUIET = re.compile(rf"(.+?): ({NUMBER}) requests per second(?:, p50=({NUMBER}) msec)?")
# Quotes in a test's name are not escaped, so a row is matched from its right end.
_ROW = re.compile(rf'"([^"].*?)"((?:,"{NUMBER}"){{7}}|,"{NUMBER}")')
_LONGEST_LINE = 20_000
_PROGRESS_SECONDS = 0.25


def read_redis_benchmark(text: str) -> list[Run]:
    """A test that comes again begins the next run."""
    runs: list[dict[str, Reading]] = []
    for figures in read_tests(text):
        test = figures.name
        figures.name_after(test, **_DEFAULTS)
        if not runs or test in runs[-1]:
            runs.append({})
        runs[-1][test] = assess(figures, "redis-benchmark")
    return [tuple(run.values()) for run in runs]


def read_tests(text: str) -> list[Figures]:
    """Every test in the text, in order."""
    # Progress is rewritten in place with carriage returns.
    lines = [line.strip() for line in text.splitlines() if len(line) < _LONGEST_LINE]
    tests = [figures for part in _by_command(lines) for figures in _with_context(part)]
    if not tests or any(_is_altered_row(line) for line in lines):
        tests = _resaved_rows(text) or tests
    if not tests and _HEADER.search(text):
        raise UnreadableError("it has a header and no rows, as after a misspelt -t or an error reply")
    for figures in tests:
        if (figures.latency_max or 0) >= LATENCY_CAP_SECONDS:
            figures.latency_cap = LATENCY_CAP_SECONDS
    return tests


def longest_silence(text: str) -> float:
    """From the progress that the tool prints four times a second."""
    rates = re.findall(rf"rps=({NUMBER}) \(overall", text)
    idle = (len(list(same)) for is_zero, same in groupby(rates, lambda rate: float(rate) == 0) if is_zero)
    return _PROGRESS_SECONDS * max(idle, default=0)


def _by_command(lines: list[str]) -> Iterator[list[str]]:
    starts = [0, *(number for number, line in enumerate(lines) if _COMMAND.search(line)), len(lines)]
    return (lines[start:end] for start, end in pairwise(starts) if start < end)


def _with_context(lines: list[str]) -> list[Figures]:
    """A pasted terminal also shows the command's settings and its errors."""
    tests = list(_tests(lines))
    options = re.findall(rf" -([cdP]) ({COUNT})\b", lines[0]) if _COMMAND.search(lines[0]) else []
    for figures in tests:
        known = {_OPTIONS[letter]: int(value) for letter, value in options} | figures.parameters
        figures.parameters = {key: known[key] for key in _DEFAULTS if key in known}
    if tests and (error := next(filter(None, map(_ERROR.search, lines)), None)):
        tests[-1].problems.append(f"redis-benchmark ended with an error: {error[0][:200]}")
    return tests


def _tests(lines: list[str]) -> Iterator[Figures]:
    title, block = "", list[str]()
    for line in lines:
        heading = _TITLE.search(line) if line.endswith("======") else None
        short = None if heading else _row(line) or _quiet(line)
        if not heading and not short:
            block.append(line)
            continue
        # Other programs frame their titles in the same way.
        if title and any("requests completed in" in earlier for earlier in block):
            yield _full(title, "\n".join(block))
        title, block = heading[1] if heading else "", []
        if short:
            yield short
    if title and any("requests completed in" in earlier for earlier in block):
        yield _full(title, "\n".join(block))


def _scenario(title: str) -> str:
    """`LRANGE_100 (first 100 elements)` is `lrange_100`; the LPUSH that prepares it stays apart."""
    if "needed to benchmark" in title:
        return "lpush_for_lrange"
    name = slug(re.sub(r" \((first \d+ elements|\d+ keys)\)$", "", title).lower())
    # Renamed in 6.2.
    return "ping_mbulk" if name == "ping_bulk" else name


def _is_altered_row(line: str) -> bool:
    return bool(_BARE_ROW.match(line) or line.startswith('"')) and not _row(line) and not _HEADER.match(line)


def _resaved_rows(text: str) -> list[Figures]:
    """The CSV after a spreadsheet has had it: other delimiters and decimal marks, fewer quotes."""
    table = find_table(text, ("test", "rps"))
    if table is None and (first := _BARE_ROW.search(text)):
        table = find_table(f"test{first[1]}rps\n{text[first.start() :]}", ("test", "rps"))
    if table is None:
        return []
    rows = [row for row in table.rows() if row.cells["test"].lower() not in _SUMMARY_ROWS]
    if unnamed := [row.line for row in rows if not row.cells["test"]]:
        raise UnreadableError(f"line {unnamed[0]} names no test")
    columns = ["rps", *(_LATENCY_COLUMNS if set(_LATENCY_COLUMNS) <= set(table.columns) else ())]
    return [
        _from_cells(row.cells["test"], values)
        for row, values in zip(rows, table.numbers(rows, columns), strict=True)
    ]


def _row(line: str) -> Figures | None:
    match = _ROW.fullmatch(line)
    if not match or '","' in match[1].partition(" ")[0] or match[1].lower() in _SUMMARY_ROWS:
        return None
    return _from_cells(match[1], [float(cell) for cell in re.findall(NUMBER, match[2])])


def _from_cells(title: str, values: list[float]) -> Figures:
    figures = Figures(values[0], _scenario(title))
    if values[1:]:
        _add_summary(figures, values[1:])
    return figures


def _quiet(line: str) -> Figures | None:
    match = _QUIET.match(line) if "requests per second" in line else None
    if not match or match[1] == "throughput summary":
        return None
    median = {50.0: float(match[3]) / 1e3} if match[3] else {}
    return Figures(float(match[2]), _scenario(match[1]), percentiles=median)


def _full(title: str, block: str) -> Figures:
    rate = re.search(rf"^(?:throughput summary: )?({NUMBER}) requests per second", block, re.M)
    if not rate:
        raise UnreadableError(f"the report of {title[:40]} is cut short: it lacks its requests per second")
    figures = Figures(float(rate[1]), _scenario(title))
    if totals := re.search(rf"^({COUNT}) requests completed in ({NUMBER}) seconds", block, re.M):
        figures.requests, figures.seconds = int(totals[1]), float(totals[2])
    for key, words in (("connections", "parallel clients"), ("value_size", "bytes payload")):
        if setting := re.search(rf"^({COUNT}) {words}", block, re.M):
            figures.parameters[key] = int(setting[1])
    # Before 6.2 there are only whole-millisecond buckets, too coarse to give percentiles.
    distribution = block.partition("Latency by percentile distribution:")[2].partition("Cumulative dist")[0]
    for rank, value in re.findall(rf"^({NUMBER})% <= ({NUMBER}) milliseconds", distribution, re.M):
        figures.percentiles[float(rank)] = float(value) / 1e3
    if summary := re.search(rf"^avg +min +p50 +p95 +p99 +max\n+((?:{NUMBER}\s+){{6}})", block + "\n", re.M):
        _add_summary(figures, [float(cell) for cell in summary[1].split()])
    return figures


def _add_summary(figures: Figures, milliseconds: list[float]) -> None:
    mean, _, p50, p95, p99, longest = (value / 1e3 for value in milliseconds)
    figures.latency_mean, figures.latency_max = mean, longest
    figures.percentiles |= {50.0: p50, 95.0: p95, 99.0: p99}
