"""What `vegeta report` prints, as JSON or as text."""

import math
import re
from itertools import accumulate
from typing import Any

from sealbench.tools.base import Run
from sealbench.tools.checks import assess
from sealbench.tools.embedded_json import count, json_objects, number, section
from sealbench.tools.figures import COUNT, NUMBER, Figures, UnreadableError
from sealbench.tools.reports import sections

_NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}
_TIMEOUT = re.compile(r"timeout|deadline exceeded", re.I)


def read_vegeta(text: str) -> list[Run]:
    return [(assess(figures, "vegeta"),) for figures in read_reports(text)]


def read_reports(text: str) -> list[Figures]:
    reports = [report for report in json_objects(text, "status_codes") if "bytes_in" in report]
    reports += map(_as_json, sections(text, r"Requests +\[total, rate"))
    return [report_figures(report) for report in reports]


def report_figures(report: dict[str, Any]) -> Figures:
    requests = count(report, "requests")
    attack, wait = number(report, "duration") / 1e9, number(report, "wait") / 1e9
    codes = {code: count(report, "status_codes", code) for code in section(report, "status_codes")}
    # vegeta itself counts a redirect as a success.
    good = sum(replies for code, replies in codes.items() if code.startswith("2"))
    sent = number(report, "rate")
    # A backlog that drains after the attack lowers the rate served; one last reply does not.
    served_share = attack / (attack + wait) if wait > attack / 100 > 0 else 1.0
    figures = Figures(
        throughput=sent * served_share * good / requests if requests else 0.0,
        requests=requests,
        seconds=attack + wait,
        offered=sent if good == requests else None,
        latency_mean=number(report, "latencies", "mean") / 1e9,
        latency_max=number(report, "latencies", "max") / 1e9,
        corrected=True,
    )
    if good and figures.seconds:
        received = number(report, "bytes_in", "total")
        figures.reply_bytes, figures.bandwidth = received / good, received / figures.seconds
    _read_failures(report, codes, figures)
    _read_percentiles(report, figures)
    if attack > 0 and math.isfinite(pace := (requests - 1) / attack):
        figures.parameters["rate"] = round(float(f"{pace:.3g}"))
    figures.name_after("vegeta")
    return figures


def _read_failures(report: dict[str, Any], codes: dict[str, int], figures: Figures) -> None:
    figures.errors = {
        f"error replies (non-2xx: {code[:9]})": replies
        for code, replies in codes.items()
        if not code.startswith(("2", "0"))
    }
    listed = report.get("errors")
    causes = (
        [str(cause) for cause in listed if not str(cause)[:3].isdigit()] if isinstance(listed, list) else []
    )
    if other := next(
        (cause for cause in causes if not _TIMEOUT.search(cause)), None if causes else "unknown"
    ):
        figures.errors[f"connection errors ({other.rpartition(': ')[2][:80]})"] = codes.get("0", 0)
    else:
        figures.timeouts = codes.get("0", 0)


def _read_percentiles(report: dict[str, Any], figures: Figures) -> None:
    latencies = section(report, "latencies")
    for key in latencies:
        if re.fullmatch(r"\d\dth", key):
            figures.percentiles[float(key[:2])] = number(latencies, key) / 1e9
    stated = dict(figures.percentiles)
    # Each bucket is named by its lower edge.
    edges = sorted(filter(re.compile(COUNT).fullmatch, section(report, "buckets")), key=int)
    totals = accumulate(count(report, "buckets", edge) for edge in edges)
    for upper, total in zip(edges[1:], totals, strict=False):
        rank, value = round(100 * total / (figures.requests or 1), 4), int(upper) / 1e9
        # The stated percentiles are estimates, and a distribution must not fall.
        agrees = all((rank < known) == (value < seconds) for known, seconds in stated.items())
        if 0 < rank < 100 and agrees:
            figures.percentiles.setdefault(rank, value)
    if figures.latency_max is not None:
        figures.percentiles[100.0] = figures.latency_max


def _as_json(text: str) -> dict[str, Any]:
    """The text report in the shape of the JSON one. Its columns differ by version, and are labelled."""
    lines: dict[str, dict[str, str]] = {}
    for title, labels, cells in re.findall(r"^ *([A-Z][A-Za-z ]{1,12}?) +\[([\w, :]+)\] *(.*)", text, re.M):
        lines.setdefault(title, dict(zip(labels.split(", "), cells.strip().split(", "), strict=False)))
    try:
        return {
            "requests": int(lines["Requests"]["total"]),
            "rate": float(lines["Requests"]["rate"]),
            "duration": go_nanoseconds(lines["Duration"]["attack"]),
            "wait": go_nanoseconds(lines["Duration"]["wait"]),
            "latencies": {
                f"{label}th" if label.isdigit() else label: go_nanoseconds(cell)
                for label, cell in lines["Latencies"].items()
            },
            "bytes_in": {"total": int(lines["Bytes In"]["total"])},
            "status_codes": {
                code: int(replies)
                for code, replies in re.findall(r"(\d+):(\d+)", lines["Status Codes"]["code:count"])
            },
            "errors": re.findall(r'^ *[A-Z][a-z]+ "?http.*', text.partition("Error Set:")[2], re.M),
        }
    except (KeyError, ValueError) as error:
        raise UnreadableError(f"the report is damaged or cut short at {error}") from None


def go_nanoseconds(text: str) -> float:
    """Go writes `1m30.5s` and `288.5µs`; a wrong code page makes any letters of the µ."""
    plain = re.sub(r"[^\x00-\x7f]+|\?+", "u", text)
    part = rf"({NUMBER})(ns|us|ms|s|m|h)"
    if not re.fullmatch(f"(?:{part}){{1,3}}", plain):
        raise ValueError(f"'{text[:40]}'")
    return sum(float(value) * _NANOSECONDS[unit] for value, unit in re.findall(part, plain))
