"""The block of results that each of the NAS Parallel Benchmarks ends with."""

import re

from sealbench.tools.base import Format, Reading, Run
from sealbench.tools.figures import COUNT, NUMBER, UnreadableError, slug
from sealbench.tools.reports import ScenarioReport, named, sections

_HEADING = r"\b[A-Z]{2}(?:-MZ)? Benchmark Completed"
# The time has two decimals, so below this it is more than 1% out. The rate comes from the exact time.
_SHORTEST_SECONDS = 0.5


def read_npb(text: str) -> list[Run]:
    # The C++ port avoids the keyword.
    blocks = sections(text.replace("class_npb", "Class"), _HEADING)
    if len(re.findall(r"NAS Parallel Benchmarks.{0,40} - +\S+ Benchmark", text)) > len(blocks):
        raise UnreadableError("a benchmark began and printed no results")
    return [(_read(block),) for block in blocks]


def _read(block: str) -> Reading:
    def field(label: str, pattern: str) -> str:
        match = re.search(rf"^ *{label} *= *({pattern}) *\r?$", block, re.MULTILINE)
        if not match:
            raise UnreadableError(f"its results have no readable '{label}'")
        return match[1]

    report = ScenarioReport("npb", "", {"class": field("Class", "[A-Z]")})
    for key in ("processes", "threads"):
        if match := re.search(rf"^ *Total {key} *= *({COUNT})", block, re.MULTILINE):
            report.parameters[key] = int(match[1])
    report.scenario = named(slug(block.split()[0].lower()), report.parameters.items())
    report.add_rate("throughput", float(field("Mop/s total", NUMBER)) * 1e6, "1/s")
    seconds = float(field("Time in seconds", NUMBER))
    if seconds:
        report.add("run_time", seconds, "s", "lower")
    if seconds < _SHORTEST_SECONDS:
        report.notes.append("the time is printed in steps of 0.01 s: compare the throughput")
    if (verdict := field("Verification", r"[A-Z]+(?: [A-Z]+)?")) != "SUCCESSFUL":
        report.problems.append(f"its verification is {verdict}")
    return report.reading()


FORMAT = Format(read_npb, "npb", "cpu")
