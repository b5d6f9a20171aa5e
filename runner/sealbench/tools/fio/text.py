"""The text of fio 3, in the shape of its JSON. Its figures have three or four digits."""

import re
from collections.abc import Iterator
from typing import Any

from sealbench.tools.figures import NUMBER, UnreadableError
from sealbench.tools.reports import sections

_NANOSECONDS = {"nsec": 1, "usec": 1e3, "msec": 1e6}
_MULTIPLES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_DESCRIPTION = r"^(?:<\S+> )?(.{1,200}): \(g=(\d+)\): rw=(\w+), bs=(.*), ioengine=(\S+), iodepth=(\d+)"
_HEADING = r"^(.{1,200}): \(groupid=(\d+), jobs=(\d{1,9})\): err= *(\d{1,9})(?:.*?pid=(\d+))?"
_STARTING = r"^ *Starting \d+ (?:process|thread)"
_SIZE = r"(\d{1,15}(?:\.\d+)?)(\w?)i?B"
# The bandwidth is given in a binary and a decimal unit, in the order that kb_base chooses.
_RATES = re.compile(
    rf"(\w+) *: IOPS=({NUMBER})([kM]?), BW=(?:\S+iB/s \()?({NUMBER})([kMGT]?)B/s.{{0,40}}/(\d{{1,15}})msec\)"
)


def text_reports(text: str) -> list[dict[str, Any]]:
    """The last report of each run. --status-interval prints earlier ones, of the same processes."""
    runs: list[dict[str, Any]] = []
    described: dict[tuple[str, str], dict[str, str]] = {}
    restarted = closed = True
    for part in sections(text, rf"{_DESCRIPTION}|{_HEADING}|^ *fio-\d|^ *Run status group"):
        if description := re.match(_DESCRIPTION, part):
            name, group, pattern, sizes, engine, depth = description.groups()
            options = {
                "rw": pattern,
                "bs": _block_sizes(sizes, pattern),
                "ioengine": engine,
                "iodepth": depth,
            }
            described[name.strip(), group] = options
            restarted = True
        elif heading := re.match(_HEADING, part):
            job = _job(heading, part, described)
            again = runs and any(_identity(each) == _identity(job) for each in runs[-1]["jobs"])
            if restarted or (closed and not again):
                runs.append({"jobs": []})
            elif again:
                runs[-1] = {"jobs": [], "interim": runs[-1].get("interim", 0) + 1}
            runs[-1]["jobs"].append(job)
            restarted = closed = False
        else:
            restarted, closed = restarted or "fio-" in part[:20], True
    if runs and not closed and "interim" in runs[-1]:
        raise UnreadableError(
            "it is cut short among the reports of --status-interval: import the whole output"
        )
    return runs


def unreported_failures(text: str) -> Iterator[str]:
    """A job that fails before its first request gets no report, and neither does a run that is killed."""
    for part in sections(text, _STARTING):
        reported = {heading[5] for heading in re.finditer(_HEADING, part, re.M)}
        errors = re.findall(r"^fio: pid=(\d+), err=.*error=(.*)", part, re.M)
        if causes := [cause for pid, cause in errors if pid not in reported]:
            yield f"a job failed: {causes[0][:200]}"
        elif not reported and '"fio version"' not in part:
            yield "fio started, and printed no report"


def _identity(job: dict[str, Any]) -> tuple[object, ...]:
    return job["jobname"], job["groupid"], job["pid"] or id(job)


def _block_sizes(text: str, pattern: str) -> str:
    """`(R) 4096B-4096B, (W) 16.0KiB-16.0KiB, ...` as the option is usually written."""
    sides = "R" if "read" in pattern else "W" if "write" in pattern else "T" if "trim" in pattern else "RW"
    ranges = [re.findall(_SIZE, found) for found in re.findall(rf"\([{sides}]\) (\S+)", text)]
    written = ("-".join(dict.fromkeys(_size(*each) for each in ends)) for ends in ranges)
    return ",".join(dict.fromkeys(written))


def _size(amount: str, prefix: str) -> str:
    size, power = float(amount), "bkmg".find(prefix.lower() or "b")
    while size and size % 1024 == 0 and power < 3:
        size, power = size / 1024, power + 1
    return f"{size:g}" + " kmg"[power].strip()


def _job(
    heading: re.Match[str], text: str, described: dict[tuple[str, str], dict[str, str]]
) -> dict[str, Any]:
    name, group, copies, error, pid = heading.groups()
    options = described.get((name.strip(), group), {}) | ({"numjobs": copies} if int(copies) > 1 else {})
    job: dict[str, Any] = {"jobname": name.strip(), "groupid": group, "error": int(error), "pid": pid}
    job["job options"] = options
    if depth := re.search(rf"IO depths +: 1=({NUMBER})%", text):
        job["iodepth_level"] = {"1": float(depth[1])}
    lost = re.search(r"issued rwts?: .* (?:short|dropped)=[0,]*[1-9]", text)
    for part in sections(text, r"^ *(?:read|write|trim|mixed) *: "):
        rates = _RATES.search(part)
        if not rates:
            raise UnreadableError("it is damaged, or from before fio 3: run fio with --output-format=json")
        bandwidth = float(rates[4]) * _MULTIPLES[rates[5]]
        side = job[rates[1]] = {
            "iops": float(rates[2]) * _MULTIPLES[rates[3]],
            "bw_bytes": bandwidth,
            "io_bytes": bandwidth * int(rates[6]) / 1e3,
            "runtime": int(rates[6]),
            "short_ios": bool(lost),
            "lat_ns": {},
        }
        for key, unit, mean in re.findall(rf"\b(c?lat) \(([num]sec)\): min=.{{1,60}}avg= *({NUMBER}),", part):
            side.setdefault(f"{key}_ns", {}).setdefault("mean", float(mean) * _NANOSECONDS[unit])
        table = re.search(r"clat percentiles \(([num]sec)\):((?:\s+\|.*)+)", part)
        if table and "clat_ns" in side:
            side["clat_ns"]["percentile"] = {
                f"{float(rank):f}": int(value) * _NANOSECONDS[table[1]]
                for rank, value in re.findall(r"(\d{1,3}\.\d\d)th=\[ *(\d{1,15})\]", table[2])
            }
    return job
