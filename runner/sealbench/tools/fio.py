"""What fio prints, as JSON or as text. A run holds a scenario for each job and direction."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sealbench.model.quantities import KIB
from sealbench.tools.base import Format, Reading, Run
from sealbench.tools.embedded_json import json_objects, number, section
from sealbench.tools.figures import NUMBER, PERCENTILE_METRICS, UnreadableError, slug
from sealbench.tools.reports import ScenarioReport, named, sections

_DIRECTIONS = ("read", "write", "trim")
_SYNCHRONOUS = ("sync", "psync", "vsync", "pvsync", "pvsync2", "mmap")
_NANOSECONDS = {"nsec": 1, "usec": 1e3, "msec": 1e6}
_MULTIPLES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_JOB_HEADING = r"^(.{1,200}): \(groupid=(\d+), jobs=\d+\): err= *(\d{1,9})"
_RATES = re.compile(
    rf"(\w+) *: IOPS=({NUMBER})([kM]?), BW=\S+ \(({NUMBER})([kMGT]?)B/s\)\(\S+/(\d{{1,15}})msec\)"
)


def read_fio(text: str) -> list[Run]:
    documents = list(json_objects(text, "fio version"))
    if not documents and re.search(_JOB_HEADING, text, re.MULTILINE):
        parts = sections(text, r"^fio-\d") or [text]
        documents = [{"jobs": [_as_json(job) for job in sections(part, _JOB_HEADING)]} for part in parts]
    return [_run(document) for document in documents]


def _run(document: dict[str, Any]) -> Run:
    jobs = document.get("jobs")
    if not isinstance(jobs, list) or not jobs or not all(isinstance(job, dict) for job in jobs):
        raise UnreadableError("it lists no job")
    copies: dict[tuple[str, str], list[ScenarioReport]] = {}
    for job in jobs:
        for report in _job(job, section(document, "global options")):
            copies.setdefault((report.scenario, str(job.get("groupid"))), []).append(report)
    name, groups = Counter(name for name, _ in copies).most_common(1)[0]
    if groups > 1:
        raise UnreadableError(f"{groups} groups have a job named {name}: name them apart")
    return tuple(_together(reports) for reports in copies.values())


def _together(copies: list[ScenarioReport]) -> Reading:
    """Without group_reporting, each of `numjobs` copies reports its own part of the load."""
    readings = [report.reading() for report in copies]
    if len(copies) == 1:
        return readings[0]
    total = ScenarioReport("fio", copies[0].scenario, flags=copies[0].flags, notes=copies[0].notes)
    total.problems += dict.fromkeys(problem for each in readings for problem in each.problems)
    total.add_rate("throughput", sum(each.value("throughput") or 0 for each in readings), "1/s")
    total.add_rate("bandwidth", sum(each.value("bandwidth") or 0 for each in readings), "B/s")
    total.notes.append(f"the sum of {len(copies)} jobs: for their latencies, run fio with --group_reporting")
    return total.reading()


def _job(job: dict[str, Any], shared: dict[str, Any]) -> Iterator[ScenarioReport]:
    options = shared | section(job, "job options")
    name = slug(str(job.get("jobname", ""))) or "job"
    settings = [
        (key, slug(str(options[key]))) for key in ("rw", "bs", "iodepth", "numjobs") if key in options
    ]
    active = [each for each in _DIRECTIONS if section(job, each).get("io_bytes")]
    error = number(job, "error")
    if error or not active:
        cause = f"the job failed with error {error:g}" if error else "the job did no I/O"
        yield ScenarioReport("fio", named(name, settings), problems=[cause])
        return
    for direction in active:
        report = ScenarioReport("fio", named(f"{name}-{direction}" if len(active) > 1 else name, settings))
        _figures(job[direction], report)
        _check(job[direction], options, report)
        yield report


def _figures(side: dict[str, Any], report: ScenarioReport) -> None:
    """Before version 3, times are in microseconds and the bandwidth is in KiB/s."""
    report.add_rate("throughput", number(side, "iops"), "1/s")
    report.add_rate(
        "bandwidth", number(side, "bw_bytes") if "bw_bytes" in side else number(side, "bw") * KIB, "B/s"
    )
    suffix, per_second = ("_ns", 1e9) if "lat_ns" in side else ("", 1e6)
    # Latencies that were switched off are given as zero.
    for metric, key in (("latency_mean", "lat"), ("completion_latency_mean", "clat")):
        if mean := section(side, key + suffix) and number(side, key + suffix, "mean"):
            report.add(metric, mean / per_second, "s", "lower")
    percentiles = section(section(side, f"clat{suffix}"), "percentile")
    for rank, metric in PERCENTILE_METRICS.items():
        if percentiles.get(key := f"{rank:f}"):
            report.add(f"completion_{metric}", number(percentiles, key) / per_second, "s", "lower")


def _check(side: dict[str, Any], options: dict[str, Any], report: ScenarioReport) -> None:
    if side.get("short_ios") or side.get("drop_ios"):
        report.problems.append("some requests were cut short or dropped")
    seconds, intended = (
        number(side, "runtime") / 1e3,
        re.fullmatch(r"(\d{1,9})s?", str(options.get("runtime"))),
    )
    if "time_based" in options and intended and seconds < 0.9 * int(intended[1]):
        report.problems.append(f"the job ended after {seconds:.3g} s of {intended[1]} s")
    if options.get("ioengine") in _SYNCHRONOUS and options.get("iodepth", "1") != "1":
        report.flags.append("depth-ignored")
        report.notes.append(
            f"the engine {options['ioengine']} has one request in flight, whatever iodepth says"
        )
    if options and options.get("direct") != "1" and options.get("buffered") != "0":
        report.flags.append("page-cache")
        report.notes.append("without direct=1, the page cache may have answered in the disk's place")


def _as_json(text: str) -> dict[str, Any]:
    """A job of the text report in the shape of the JSON one. Its figures have three or four digits."""
    name, group, error = re.findall(_JOB_HEADING, text, re.MULTILINE)[0]
    job: dict[str, Any] = {"jobname": name.strip(), "groupid": group, "error": int(error)}
    for part in sections(text, r"^ *(?:read|write|trim) *: "):
        rates = _RATES.search(part)
        if not rates:
            raise UnreadableError("text from before fio 3 is not read: run it with --output-format=json")
        bandwidth = float(rates[4]) * _MULTIPLES[rates[5]]
        side = job[rates[1]] = {
            "iops": float(rates[2]) * _MULTIPLES[rates[3]],
            "bw_bytes": bandwidth,
            "io_bytes": bandwidth * int(rates[6]) / 1e3,
            "runtime": int(rates[6]),
            "lat_ns": {},
        }
        for key, unit, mean in re.findall(rf"\b(c?lat) \(([num]sec)\): min=.{{1,60}}avg= *({NUMBER})", part):
            side[f"{key}_ns"] = {"mean": float(mean) * _NANOSECONDS[unit]}
        table = re.search(r"clat percentiles \(([num]sec)\):((?:\s+\|.*)+)", part)
        if table and "clat_ns" in side:
            side["clat_ns"]["percentile"] = {
                f"{float(rank):f}": int(value) * _NANOSECONDS[table[1]]
                for rank, value in re.findall(r"(\d{1,3}\.\d\d)th=\[ *(\d{1,15})\]", table[2])
            }
    return job


FORMAT = Format(read_fio, "fio", "storage")
