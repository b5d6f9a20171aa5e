"""What tinymembench prints."""

import re

from sealbench.model.quantities import MIB, format_size
from sealbench.tools.base import Format, Reading, Run
from sealbench.tools.figures import COUNT, NUMBER, UnreadableError, slug
from sealbench.tools.reports import ScenarioReport, sections

PARTIAL = "partial"

_BANDWIDTH_ROW = re.compile(rf"^ *(\w[^:\n]{{0,80}}): +({NUMBER}) MB/s", re.MULTILINE)
_LATENCY_ROW = re.compile(rf"^ *({COUNT}) : +({NUMBER}) ns +/ +({NUMBER}) ns", re.MULTILINE)
_PAGES = {"MADV_NOHUGEPAGE": "", "MADV_HUGEPAGE": "_huge_pages"}
_HEADLINES = ("memcpy", "memset")
# Latencies are what comes on top of a first-level hit: zero or noise for small blocks.
_SMALLEST_BLOCK = MIB


def read_tinymembench(text: str) -> list[Run]:
    return [(_tinymembench(part),) for part in sections(text, r"tinymembench v\d\S* \(simple benchmark")]


def _tinymembench(text: str) -> Reading:
    rows = _BANDWIDTH_ROW.findall(text)
    rates = {
        slug(name.strip().removeprefix("standard ")).lower().replace("-", "_"): float(rate) * 1e6
        for name, rate in rows
        if "framebuffer" not in name
    }
    if not all(re.match(r"[A-Z]|standard ", name) for name, _ in rows):
        raise UnreadableError("its rows are wrapped: save the output in a file, or widen the terminal")
    if not rates:
        raise UnreadableError("it has no row of figures")
    report = ScenarioReport("tinymembench", "all")
    for name in sorted(rates, key=lambda name: name not in _HEADLINES):
        report.add_rate(name, rates[name], "B/s")
    tables = sections(text, "block size : single random read")
    for table in tables:
        pages = next((suffix for mark, suffix in _PAGES.items() if mark in table.partition("\n")[0]), "")
        for size, single, _ in _LATENCY_ROW.findall(table):
            if int(size) >= _SMALLEST_BLOCK:
                metric = f"random_read_{format_size(int(size)).lower()}{pages}"
                report.add(metric, float(single) / 1e9, "s", "lower")
    if not tables:
        report.flags.append(PARTIAL)
        report.notes.append("the run was stopped before its latency tables")
    return report.reading()


FORMAT = Format(read_tinymembench, "tinymembench", "memory")
