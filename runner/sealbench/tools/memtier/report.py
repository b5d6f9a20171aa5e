"""What memtier_benchmark prints, or writes as JSON, from version 1.2 to 2.3."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sealbench.model.trial import Scalar
from sealbench.tools.base import Run
from sealbench.tools.checks import assess
from sealbench.tools.embedded_json import count, json_objects, number, section
from sealbench.tools.figures import COUNT, NUMBER, Figures, UnreadableError

MISTIMED = "mistimed"

_TITLE = re.compile(r"ALL STATS|RUN #\d+ RESULTS|(?:BEST|WORST) RUN RESULTS|AGGREGATED AVERAGE RESULTS.*")
_COLUMN = re.compile(r"(?:Avg\. |p[\d.]+ )?Latency|\S+")
_FAILURE = re.compile(r"handle error response.*|Connection error.*|connection dropped.*|Interrupted by user")
_DEFAULTS: dict[str, Scalar] = {"connections": 200, "pipeline": 1, "value_size": 32, "ratio": "1:10"}


def read_memtier(text: str) -> list[Run]:
    found = [figures for report in json_objects(text, "run information") for figures in _from_json(report)]
    # A terminal that shows both holds each run twice.
    rates = {figures.throughput for figures in found}
    for printed in read_tables(text):
        if printed.throughput not in rates:
            found.append(printed)
        for figures in found:
            if figures is not printed and figures.throughput == printed.throughput:
                figures.problems += printed.problems
    return [(assess(figures, "memtier_benchmark"),) for figures in found]


def offered_rate(per_connection: int) -> int:
    """What one connection sends under --rate-limiting: whole batches, at most 50 a second."""
    batch = math.ceil(per_connection / 50)
    return per_connection // batch * batch


def read_tables(text: str) -> list[Figures]:
    """The runs in printed output, with or without what went to standard error."""
    if not re.search(r"^[ \t]*Type\s+Ops/sec", text, re.M):
        return []
    runs = []
    for preamble, tables in _invocations(text):
        for title in _chosen(tables):
            figures = _from_table(tables[title])
            _read_preamble(preamble, figures, alone=title == "ALL STATS")
            runs.append(figures)
    return runs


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
    cells = next((line.split()[1:] for line in lines if line.startswith("Totals")), [])
    if len(cells) != len(columns) or not all(re.fullmatch(f"{NUMBER}|---", cell) for cell in cells):
        raise UnreadableError("the table is damaged or cut short: its Totals line does not fit its columns")
    totals = {column: float(cell) for column, cell in zip(columns, cells, strict=True) if cell != "---"}
    figures = _from_totals(totals)
    for column, milliseconds in totals.items():
        if rank := re.fullmatch(r"p(\d{1,3}(?:\.\d+)?) Latency", column):
            figures.percentiles[float(rank[1])] = milliseconds / 1e3
    ends = (re.fullmatch(rf"[A-Z]\S* +({NUMBER}) +100\.0+", line) for line in lines)
    figures.latency_max = max((float(end[1]) / 1e3 for end in ends if end), default=None)
    _drop_empty_histogram(figures)
    return figures


def _from_totals(totals: dict[str, Any]) -> Figures:
    figures = Figures(number(totals, "Ops/sec"))
    for key in ("Latency", "Avg. Latency", "Average Latency"):
        if key in totals:
            figures.latency_mean = number(totals, key) / 1e3
    if "KB/sec" in totals:
        figures.bandwidth = number(totals, "KB/sec") * 1024
    if "Hits/sec" in totals:
        hits, misses = number(totals, "Hits/sec"), number(totals, "Misses/sec")
        # Both are 0 without reads, and for commands whose replies the tool does not look into.
        figures.hit_rate = hits / (hits + misses) if hits + misses else None
    return figures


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
    if alone and progress and 0 < figures.throughput < math.inf:
        _check_against_progress(figures, *map(int, progress[-1]))
    if failure := _FAILURE.search(text):
        figures.problems.append(f"memtier_benchmark reported errors: {failure[0][:200]}")
    figures.name_after("memtier", **_DEFAULTS)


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
        figures = _from_totals(totals)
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
        if runtime := section(stats, "Runtime"):
            figures.seconds = number(runtime, "Total duration") / 1e3 or None
            if str(runtime.get("Interrupted")).lower() == "true":
                figures.problems.append("the run was interrupted")
        _read_configuration(section(report, "configuration"), figures)
        yield figures


def _read_configuration(settings: dict[str, Any], figures: Figures) -> None:
    if settings:
        connections = count(settings, "clients") * count(settings, "threads")
        figures.intended_seconds = number(settings, "test_time") or None
        figures.parameters = {
            "connections": connections,
            "pipeline": count(settings, "pipeline"),
            "value_size": count(settings, "data_size"),
            "ratio": re.sub(r"[^\d:]", "", str(settings.get("ratio"))),
        }
        if (
            figures.seconds
            and figures.intended_seconds
            and abs(figures.seconds - figures.intended_seconds) > 0.5
        ):
            figures.flags.append(MISTIMED)
            figures.notes.append(
                "memtier_benchmark's duration is not its --test-time, so its rates are in doubt"
            )
        if settings.get("rate_limit"):
            figures.offered = float(connections) * offered_rate(count(settings, "rate_limit"))
            figures.parameters["rate"] = connections * count(settings, "rate_limit")
    figures.name_after("memtier", **_DEFAULTS)
