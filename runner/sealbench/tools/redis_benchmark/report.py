"""What redis-benchmark prints: in full, with -q, or as CSV, from version 2 to 8."""

import math
import re
from bisect import bisect
from collections.abc import Iterator
from itertools import groupby, pairwise

from sealbench.model.trial import Scalar
from sealbench.tools.base import Reading, Run
from sealbench.tools.checks import assess
from sealbench.tools.delimited import SUMMARY_ROWS, Table, find_table
from sealbench.tools.figures import COUNT, NUMBER, Figures, UnreadableError, rate_range, slug
from sealbench.tools.pasted import CommandSyntax, Pasted

LATENCY_CAP_SECONDS = 3.0
_DEFAULTS: dict[str, Scalar] = {"connections": 50, "value_size": 3, "pipeline": 1, "keep_alive": 1}
COMMAND = CommandSyntax(
    "(?:redis|valkey)-benchmark",
    switches="q l I e x 3 csv tls insecure cluster enable-tracking",
    ignored="h p u a user n t q l e csv threads precision dbnum seed insecure sni cacert cacertdir cert key",
    names={"c": "connections", "d": "value_size", "P": "pipeline", "r": "keys", "k": "keep_alive"}
    | {"s": "socket", "3": "resp3"},
)
_LATENCY_COLUMNS = tuple(f"{name}_latency_ms" for name in ("avg", "min", "p50", "p95", "p99", "max"))
_HEADERS = ('"test","rps"', ",".join(f'"{name}"' for name in ("test", "rps", *_LATENCY_COLUMNS)))
_NO_CONNECTION = re.compile(r"Could not connect to (?:Redis|Valkey|server) at.*")
_ERROR = re.compile(r"Error from server.*|\bError: .*|All clients disconnected.*|replied with error.*")
# Before 6.2 the tool times error replies like any other. Only its request for the server's CONFIG shows them.
_REFUSAL = re.compile(r"ERROR: (NOAUTH|WRONGPASS|DENIED|LOADING|BUSY|MISCONF|MASTERDOWN|CLUSTERDOWN)\b.*")
_TEST = r"(?:PING_\w+|M?SET|GET|INCR|[LR]P(?:USH|OP)|[SXZ]ADD|HSET|SPOP|ZPOPMIN|LRANGE_\d+)(?: \([\w ]+\))?"
_BARE_ROW = re.compile(rf'^ *"?{_TEST}"? *[,;\t] *"?\d', re.M)
_TITLE = re.compile(r"====== (.+) ======")
_RATE = r"(?:\d{1,30}\.\d\d|-?nan|inf)"
_QUIET = re.compile(rf"(.+?): ({_RATE}) requests per second(?:, p50=({NUMBER}) msec)?")
# Quotes in a test's name are not escaped, so a row is matched from its right end.
_ROW = re.compile(rf'"([^"].*?)"(,"{_RATE}"(?:,"{NUMBER}"){{6}}|,"{_RATE}")')
# With fewer than three decimals, a figure was cut.
_SUMMARY = re.compile(r"^avg +min +p50 +p95 +p99 +max\n+((?:-?(?:\d{1,30}\.\d{3}|nan|inf)\s+){6})", re.M)
_LONGEST_LINE = 20_000
_PROGRESS_SECONDS = 0.25


def read_redis_benchmark(text: str) -> list[Run]:
    """A test that comes again begins the next run, and so does a command."""
    runs: list[Run] = []
    for pasted in COMMAND.split(text):
        own: list[dict[str, Figures]] = []
        for figures in read_tests(pasted.text, pasted):
            if not own or figures.name in own[-1] or not figures.ran or "" in own[-1]:
                own.append({})
            own[-1][figures.name] = figures
        runs += [tuple(_reading(figures, pasted, len(own)) for figures in run.values()) for run in own]
    return runs


def _reading(figures: Figures, pasted: Pasted, runs: int) -> Reading:
    known = pasted.settings(runs, figures.parameters) | figures.parameters
    figures.parameters = {key: known[key] for key in (*_DEFAULTS, *sorted(known)) if key in known}
    load = [figures.parameters.get(key, default) for key, default in (("connections", 0), ("pipeline", 1))]
    figures.in_flight = math.prod(each for each in load if isinstance(each, int))
    figures.name_after(figures.name or "redis-benchmark", **_DEFAULTS)
    return assess(figures, "redis-benchmark")


def read_tests(text: str, pasted: Pasted | None = None) -> list[Figures]:
    """Every test in the text, in order."""
    # Progress is rewritten in place with carriage returns.
    lines = [line.strip() for line in text.splitlines() if len(line) < _LONGEST_LINE]
    command = pasted.given if pasted else frozenset[str]()
    tests = dict(_tests(lines, vouched=bool(command)))
    table = find_table(text, ("test", "rps"))
    if table and (not tests or any(_is_altered_row(line) for line in lines)):
        tests = _resaved_rows(table) or tests
    elif any(_BARE_ROW.match(line) and number not in tests for number, line in enumerate(lines)):
        raise UnreadableError(
            "it has rows such as GET and SET, and nothing shows what their numbers are. If they are requests "
            "a second, make the header 'test,rps'. Otherwise give the columns metric, value and unit"
        )
    if table and not tests and not any(map(_ERROR.search, lines)):
        raise UnreadableError("it has a header and no rows, as after a misspelt -t or an error reply")
    for (start, _), (end, figures) in pairwise([(0, Figures(0)), *tests.items()]):
        figures.rate_range = rate_range(_progress("\n".join(lines[start:end])))
        if (figures.latency_max or 0) >= LATENCY_CAP_SECONDS:
            figures.latency_cap = LATENCY_CAP_SECONDS
    return _with_errors(tests, lines, command, is_own=bool(tests or table or command))


def _progress(text: str) -> list[float]:
    """The rates that the tool prints four times a second. The first is that of no time at all."""
    pattern = rf"rps=({NUMBER}) \(overall: (?!0\.0\)|-?nan|inf)"
    return [float(rate) for rate in re.findall(pattern, text)]


def longest_silence(text: str) -> float:
    rates = re.findall(rf"rps=({NUMBER}) \(overall", text)
    idle = (len(list(same)) for is_zero, same in groupby(rates, lambda rate: float(rate) == 0) if is_zero)
    return _PROGRESS_SECONDS * max(idle, default=0)


def _with_errors(
    tests: dict[int, Figures], lines: list[str], command: frozenset[str], is_own: bool
) -> list[Figures]:
    """Adds what a pasted terminal shows of standard error to the tests, which are given by line."""
    places = list(tests)
    failed: dict[int, tuple[int, Figures]] = {}
    for number, line in enumerate(lines):
        after = bisect(places, number)
        if error := _NO_CONNECTION.search(line):
            # A run says it once for the CONFIG and once more for its clients.
            failed.setdefault(after, (number, Figures.failed(f"the run failed: {error[0]}")))
        elif (error := _REFUSAL.search(line)) and not (error[1] == "NOAUTH" and "a" in command):
            for place in places[after : after + 1]:
                tests[place].problems.append(f"the rates are those of error replies: {error[0][:200]}")
        elif is_own and (error := _ERROR.search(line)):
            # Standard output is buffered where it is redirected, so the error may come before its own run.
            cause = f"redis-benchmark ended with an error: {error[0][:200]}"
            for place in places[max(0, after - 1) : after + 1]:
                tests[place].problems[:] = tests[place].problems or [cause]
            if not tests:
                failed.setdefault(0, (number, Figures.failed(cause)))
    return [figures for _, figures in sorted((tests | dict(failed.values())).items())]


def _tests(lines: list[str], vouched: bool) -> Iterator[tuple[int, Figures]]:
    """Each with its line. Unless its command is shown, a bare line must name one of the tool's own tests."""
    title, start, foreign = "", 0, False
    for number, line in enumerate([*lines, "====== end ======"]):
        heading = _TITLE.search(line) if line.endswith("======") else None
        row = None if heading else _row(line, vouched)
        if not row:
            vouched = vouched or line in _HEADERS
            foreign = line not in _HEADERS and bool(re.fullmatch(r'"?[^",]*"?(?:,(?! )"?[^",]*"?)+', line))
        short = None if heading or (row and foreign) else row or _quiet(line, vouched)
        if not heading and not short:
            continue
        # Other programs frame their titles in the same way.
        if title and "requests completed in" in (block := "\n".join(lines[start:number])):
            yield start, _full(title, block)
        elif title and re.fullmatch(_TEST, title) and vouched:
            raise UnreadableError(f"the report of {title} is cut short")
        title, start = heading[1] if heading else "", number
        if short:
            yield number, short


def _scenario(title: str) -> str:
    """`LRANGE_100 (first 100 elements)` is `lrange_100`; the LPUSH that prepares it stays apart."""
    if "needed to benchmark" in title:
        return "lpush_for_lrange"
    name = slug(re.sub(r" \((first \d+ elements|\d+ keys)\)$", "", title).lower())
    # Renamed in 6.2.
    return "ping_mbulk" if name == "ping_bulk" else name


def _is_altered_row(line: str) -> bool:
    return bool(_BARE_ROW.match(line) or line.startswith('"')) and not _row(line) and line not in _HEADERS


def _resaved_rows(table: Table) -> dict[int, Figures]:
    """The CSV after a spreadsheet has had it: other delimiters and decimal marks, fewer quotes."""
    rows = [row for row in table.rows() if row.cells["test"].lower() not in SUMMARY_ROWS]
    rows = [row for row in rows if not _ERROR.search(row.cells["test"])]
    if unnamed := [row.line for row in rows if not row.cells["test"]]:
        raise UnreadableError(f"line {unnamed[0]} names no test")
    columns = ["rps", *(_LATENCY_COLUMNS if set(_LATENCY_COLUMNS) <= set(table.columns) else ())]
    return {
        row.line - 1: _from_cells(row.cells["test"], values)
        for row, values in zip(rows, table.numbers(rows, columns), strict=True)
    }


def _row(line: str, vouched: bool = True) -> Figures | None:
    match = _ROW.fullmatch(line)
    if not match or '","' in match[1].partition(" ")[0] or match[1].lower() in SUMMARY_ROWS:
        return None
    if not vouched and not re.fullmatch(_TEST, match[1]):
        return None
    return _from_cells(match[1], [float(cell) for cell in re.findall(NUMBER, match[2])])


def _from_cells(title: str, values: list[float]) -> Figures:
    figures = Figures(values[0], _scenario(title))
    if values[1:]:
        _add_summary(figures, values[1:])
    return figures


def _quiet(line: str, vouched: bool) -> Figures | None:
    match = _QUIET.match(line) if "requests per second" in line else None
    if (
        not match
        or match[1] == "throughput summary"
        or not (vouched or match[3] or re.fullmatch(_TEST, match[1]))
    ):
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
    if re.search(r"^keep alive: 0", block, re.M):
        figures.parameters["keep_alive"] = 0
    if re.search(r"^cluster mode: yes", block, re.M):
        figures.parameters["cluster"] = "true"
    # Before 6.2 there are only whole-millisecond buckets, too coarse to give percentiles.
    distribution = block.partition("Latency by percentile distribution:")[2].partition("Cumulative dist")[0]
    for rank, value in re.findall(rf"^({NUMBER})% <= ({NUMBER}) milliseconds", distribution, re.M):
        figures.percentiles[float(rank)] = float(value) / 1e3
    if summary := _SUMMARY.search(block + "\n"):
        _add_summary(figures, [float(cell) for cell in summary[1].split()])
    return figures


def _add_summary(figures: Figures, milliseconds: list[float]) -> None:
    mean, _, p50, p95, p99, longest = (value / 1e3 for value in milliseconds)
    figures.latency_mean, figures.latency_max = mean, longest
    figures.percentiles |= {50.0: p50, 95.0: p95, 99.0: p99}
