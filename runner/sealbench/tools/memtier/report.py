"""What memtier_benchmark prints, or writes as JSON, from version 1.2 to 2.3."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sealbench.tools.base import Run
from sealbench.tools.checks import assess
from sealbench.tools.embedded_json import count, json_objects, number, section
from sealbench.tools.figures import COUNT, NUMBER, Figures, UnreadableError, rate_range
from sealbench.tools.memtier.settings import COMMAND, apparent_ratio, configured_load, name_scenario
from sealbench.tools.pasted import setting

MISTIMED = "mistimed"

_TITLE = re.compile(r"ALL STATS|RUN #\d+ RESULTS|(?:BEST|WORST) RUN RESULTS|AGGREGATED AVERAGE RESULTS.*")
_COLUMN = re.compile(r"(?:Avg\. |p[\d.]+ )?Latency|\S+")
_FAILURE = re.compile(r"handle error response.*|Connection error.*|connection dropped.*|Interrupted by user")
_NO_START = re.compile(r"error: failed to prepare thread.*")
_MEAN_BANDWIDTH = re.compile(rf"\(avg: +({NUMBER})([KMG])B/sec\)")
_USUAL_ROWS = ("Sets", "Gets", "Waits", "Totals")
_ROUNDING_MS = 0.001


def read_memtier(text: str) -> list[Run]:
    found = [figures for report in json_objects(text, "run information") for figures in _from_json(report)]
    # A terminal that shows both holds each run twice.
    written = {figures.throughput: figures for figures in found}
    for pasted in COMMAND.split(text):
        tables = read_tables(pasted.text)
        for printed in tables:
            given = pasted.settings(len(tables), shown=("clients", "threads"))
            figures = written.get(printed.throughput, printed)
            figures.parameters = (
                printed.parameters | given | (figures.parameters if figures is not printed else {})
            )
            if figures is printed:
                found.append(printed)
            else:
                figures.problems += printed.problems
        failure = None if tables else _FAILURE.search(pasted.text)
        for figures in written.values() if failure else ():
            _blame(figures, pasted.text)
        causes = _NO_START.findall(pasted.text) or (
            [failure[0]] if failure and pasted.given and not written else []
        )
        found += [Figures.failed(f"the run failed: {cause}") for cause in causes]
    for figures in found:
        name_scenario(figures)
        load = [figures.parameters.get("connections", 0), figures.parameters.get("pipeline", 1)]
        if not figures.offered:
            figures.in_flight = math.prod(each for each in load if isinstance(each, int))
    return [(assess(figures, "memtier_benchmark"),) for figures in found]


def read_tables(text: str) -> list[Figures]:
    """The runs in printed output, with or without what went to standard error."""
    if not re.search(r"^[ \t]*Type\s+Ops/sec", text, re.M):
        return []
    # Versions that gave their table no title summed bytes in 32 bits.
    wraps = "Avg. Latency" not in text and not any(map(_TITLE.fullmatch, map(str.strip, text.splitlines())))
    runs = []
    for preamble, tables in _invocations(text):
        for title in _chosen(tables):
            figures = _from_table(tables[title])
            _read_preamble(preamble, figures, alone=title == "ALL STATS")
            if wraps and (figures.requests is None or not _MEAN_BANDWIDTH.search(preamble)):
                figures.bandwidth = None
                figures.notes.append("the bandwidth is left out: this version's KB/sec wraps at 4 GiB")
            runs.append(figures)
    # Standard error may have been saved after the table.
    _blame(runs[-1], text.rpartition("Totals")[2])
    return runs


def _blame(figures: Figures, text: str) -> None:
    if failure := _FAILURE.search(text):
        figures.problems.append(f"memtier_benchmark reported errors: {failure[0][:200]}")


def _invocations(text: str) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """What precedes the first table of each invocation, and its tables' lines by title."""
    before: list[str] = []
    preamble, title = "", "ALL STATS"
    tables: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in map(str.strip, text.splitlines()):
        if _TITLE.fullmatch(line):
            title = line
        elif re.match(r"Type\s+Ops/sec", line):
            if tables and (title in tables or any(key.startswith(("ALL", "AGGREGATED")) for key in tables)):
                yield preamble, tables
                tables = {}
            if not tables:
                preamble = "\n".join(before)
            lines = tables[title] = [line]
            before, title = [], "ALL STATS"
        else:
            before.append(line)
            lines.append(line)
    yield preamble, tables


def _chosen(titles: Iterable[str]) -> list[str]:
    """Every run, or else their average. BEST and WORST are often neither."""
    for kind in ("ALL STATS", "RUN #", "AGGREGATED"):
        if chosen := [title for title in titles if title.startswith(kind)]:
            return chosen
    raise UnreadableError("the report is cut short: it has neither ALL STATS nor an aggregated average")


def _from_table(lines: list[str]) -> Figures:
    columns = _COLUMN.findall(lines[0])[1:]
    rows = {}
    for name, *cells in filter(None, map(str.split, lines[1:])):
        if cells and len(cells) == len(columns) and _is_whole_row(cells):
            rows[name] = {
                column: float(cell) for column, cell in zip(columns, cells, strict=True) if cell != "---"
            }
        if name == "Totals":
            break
    if (totals := rows.get("Totals")) is None:
        raise UnreadableError("the table is damaged or cut short: its Totals line does not fit its columns")
    figures = _from_rows(rows)
    if "Sets" in rows and "Gets" in rows and "commands" not in figures.parameters:
        figures.parameters |= apparent_ratio(number(rows, "Sets", "Ops/sec"), number(rows, "Gets", "Ops/sec"))
    for column, milliseconds in totals.items():
        if rank := re.fullmatch(r"p(\d{1,3}(?:\.\d+)?) Latency", column):
            figures.percentiles[float(rank[1])] = milliseconds / 1e3
    ends = (re.fullmatch(rf"[A-Z]\S* +({NUMBER}) +100\.0+", line) for line in lines)
    figures.latency_max = max((float(end[1]) / 1e3 for end in ends if end), default=None)
    _drop_empty_histogram(figures)
    return figures


def _is_whole_row(cells: list[str]) -> bool:
    """The first and the last figure have as many decimals, unless the line was cut."""
    first, last = (len(cell.partition(".")[2]) for cell in (cells[0], cells[-1]))
    cut = last < first and cells[-1][-1] in "0123456789."
    return not cut and all(re.fullmatch(f"{NUMBER}|---", cell) for cell in cells)


def _from_rows(rows: dict[str, dict[str, Any]]) -> Figures:
    totals = rows.get("Totals", {})
    figures = Figures(number(totals, "Ops/sec"))
    if (mean := _mean_latency(rows)) is not None:
        figures.latency_mean = mean / 1e3
    if commands := [name for name in rows if name not in _USUAL_ROWS]:
        figures.parameters["commands"] = setting(" ".join(commands))
    if "KB/sec" in totals:
        figures.bandwidth = number(totals, "KB/sec") * 1024
    if "Hits/sec" in totals:
        hits, misses = number(totals, "Hits/sec"), number(totals, "Misses/sec")
        # Both are 0 without reads, and for commands whose replies the tool does not look into.
        figures.hit_rate = hits / (hits + misses) if hits + misses else None
    return figures


def _mean_latency(rows: dict[str, dict[str, Any]]) -> float | None:
    """In milliseconds. Some versions cut the mean of all requests to a whole number, and no other figure."""
    totals = rows["Totals"]
    key = next((key for key in ("Average Latency", "Avg. Latency", "Latency") if key in totals), None)
    if key is None or not (stated := number(totals, key)).is_integer():
        return None if key is None else stated
    if "Accumulated Latency" in totals and count(totals, "Count"):
        exact = number(totals, "Accumulated Latency") / count(totals, "Count")
    else:
        parts = [row for name, row in rows.items() if name != "Totals" and key in row]
        rate = sum(number(row, "Ops/sec") for row in parts)
        exact = sum(number(row, "Ops/sec") * number(row, key) for row in parts) / rate if rate else stated
    return exact if _ROUNDING_MS < exact - stated < 1 else stated


def _drop_empty_histogram(figures: Figures) -> None:
    """The average of several runs may come with the percentiles of an empty histogram."""
    if figures.latency_max == 0:
        figures.latency_max, figures.percentiles = None, {}


def _read_preamble(text: str, figures: Figures, alone: bool) -> None:
    def last(pattern: str) -> int:
        return int(["0", *re.findall(pattern, text, re.M)][-1])

    if connections := last(rf"^({COUNT}) +Threads$") * last(rf"^({COUNT}) +Connections per thread$"):
        figures.parameters["connections"] = connections
    figures.intended_seconds = last(rf"^({COUNT}) +Seconds$") or None
    progress = re.findall(rf"^\[RUN #1 .{{0,60}}: +({COUNT}) ops, +\d+ \(avg: +({COUNT})\)", text, re.M)
    # Only while all its threads run: with a count of requests, some connections finish early.
    lines = re.findall(
        rf"^\[RUN #1 .{{0,30}}\] +({COUNT}) threads.{{0,30}} ops, +({COUNT}) \(avg", text, re.M
    )
    if alone and lines:
        figures.rate_range = rate_range([int(rate) for threads, rate in lines[:-1] if threads == lines[0][0]])
    if alone and progress and 0 < figures.throughput < math.inf:
        _check_against_progress(figures, *map(int, progress[-1]))
        for amount, prefix in _MEAN_BANDWIDTH.findall(text)[-1:]:
            shown = float(amount) * 1024 ** (1 + "KMG".index(prefix))
            if figures.bandwidth is not None and shown > 1.05 * figures.bandwidth + 1024:
                figures.bandwidth = shown
                figures.notes.append(
                    "the table's KB/sec has wrapped, so the bandwidth is that of the progress line"
                )
    _blame(figures, text)


def _check_against_progress(figures: Figures, requests: int, rate: int) -> None:
    """The table's duration can be a second out: it averages whole seconds and their fractions apart."""
    if rate and abs(rate - figures.throughput) > 1 + rate / 100:
        figures.bandwidth = figures.bandwidth and figures.bandwidth * rate / figures.throughput
        figures.throughput = rate
        figures.notes.append("memtier_benchmark mistimed its table, so the rate is that of its progress line")
    figures.requests, figures.seconds = requests, requests / figures.throughput


def _from_json(report: dict[str, Any]) -> Iterator[Figures]:
    for title in _chosen(report):
        stats = section(report, title)
        totals = section(stats, "Totals")
        figures = _from_rows({name: row for name in stats if "Ops/sec" in (row := section(stats, name))})
        if "Count" in totals:
            figures.requests = count(totals, "Count")
        if "Max Latency" in totals:
            figures.latency_max = number(totals, "Max Latency") / 1e3
        if "Connection Errors" in totals:
            figures.errors = {"connection errors": count(totals, "Connection Errors")}
        for key in section(totals, "Percentile Latencies"):
            if re.fullmatch(r"p\d{1,3}(\.\d+)?", key):
                figures.percentiles[float(key[1:])] = number(totals, "Percentile Latencies", key) / 1e3
        _drop_empty_histogram(figures)
        # The last second is only begun.
        seconds = [name for name in section(totals, "Time-Serie") if name.isdigit()][:-1]
        figures.rate_range = rate_range([number(totals, "Time-Serie", name, "Count") for name in seconds])
        if runtime := section(stats, "Runtime"):
            figures.seconds = number(runtime, "Total duration") / 1e3 or None
            if str(runtime.get("Interrupted")).lower() == "true":
                figures.problems.append("the run was interrupted")
        _read_configuration(section(report, "configuration"), figures)
        yield figures


def _read_configuration(settings: dict[str, Any], figures: Figures) -> None:
    if not settings:
        return
    figures.parameters |= configured_load(settings)
    figures.intended_seconds = intended = number(settings, "test_time") or None
    if figures.seconds and intended and abs(figures.seconds - intended) > 0.5:
        figures.flags.append(MISTIMED)
        figures.notes.append("memtier_benchmark's duration is not its --test-time, so its rates are in doubt")
