"""What iperf3 prints, as JSON or as text. The headline is what arrived, not what was sent."""

import re
from collections.abc import Iterator
from typing import Any

from sealbench.model.trial import UNSTEADY, Scalar
from sealbench.tools.base import Reading, Run
from sealbench.tools.checks import unsteady
from sealbench.tools.embedded_json import number, objects_and_text, section
from sealbench.tools.figures import UnreadableError, rate_range
from sealbench.tools.iperf3.text import ERROR, text_reports
from sealbench.tools.pasted import CommandSyntax, Pasted
from sealbench.tools.reports import ScenarioReport, named

# The name of a setting -> its key in the JSON.
_SETTINGS = {
    "streams": "num_streams",
    "message_size": "blksize",
    "bitrate": "target_bitrate",
    "window": "sock_bufsize",
    "mss": "tcp_mss",
    "tos": "tos",
    "fq_rate": "fqrate",
}
COMMAND = CommandSyntax(
    "iperf3",
    switches="s server D daemon 1 one-off u udp R reverse bidir V verbose J json json-stream d debug 4 6 "
    "N no-delay Z zerocopy get-server-output forceflush timestamps udp-counters-64bit repeating-payload",
    ignored="c client s server D daemon 1 one-off p port cport B bind bind-dev 4 6 f format i interval "
    "V verbose J json json-stream logfile forceflush timestamps T title extra-data d debug A affinity "
    "t time n bytes k blockcount O omit u udp R reverse bidir P parallel get-server-output "
    "connect-timeout rcv-timeout udp-counters-64bit username rsa-public-key-path",
    names={"l": "message_size", "length": "message_size", "b": "bitrate", "bandwidth": "bitrate"}
    | {"w": "window", "M": "mss", "set-mss": "mss", "S": "tos", "C": "congestion"}
    | {"N": "no_delay", "Z": "zerocopy"},
)


def read_iperf3(text: str) -> list[Run]:
    runs: list[Run] = []
    for pasted in COMMAND.split(text):
        # Listed first, because later text completes a document.
        documents = list(_documents(pasted.text))
        runs += [_run(document, pasted, len(documents)) for document in documents]
    return runs


def _documents(text: str) -> Iterator[dict[str, Any]]:
    """Each run in the shape of the JSON report."""
    if '"intervals"' not in text and '"test_start"' not in text and '"event":"error"' not in text:
        yield from text_reports(text)
        return
    last: dict[str, Any] = {}
    for part in objects_and_text(text):
        if isinstance(part, str):
            reports = text_reports(part)
            # What goes to standard error is printed beside the JSON, which may say the same.
            yield from (each for each in reports if each.keys() != {"error"} or "error" not in last)
            if not reports and (error := ERROR.search(part)):
                last.setdefault("error", error[1])
        elif "intervals" in part and "start" in part:
            yield (last := part)
        elif part.get("event") == "start" or (part.get("event") == "error" and not last):
            yield (last := {part["event"]: part.get("data")})
        elif part.get("event") == "interval":
            last.setdefault("intervals", []).append(part.get("data"))
        elif part.get("event") in ("end", "error"):
            last.setdefault(part["event"], part.get("data"))


def _run(document: dict[str, Any], pasted: Pasted, runs: int) -> Run:
    start, end = section(document, "start"), section(document, "end")
    settings = start | section(start, "test_start")
    shown = {name: settings[key] for name, key in _SETTINGS.items() if type(settings.get(key)) is int}
    given = {name: _amount(name, value) for name, value in pasted.settings(runs, shown).items()}
    load = {"message_size": document.get("apparent_size", 0)} | given | shown
    load = {name: load[name] for name in (*_SETTINGS, *sorted(load)) if load.get(name)}
    sides = {"send" if settings.get("reverse") else "receive": end}
    if "sum_received_bidir_reverse" in end:
        load["bidir"] = "true"
        back = {key.removesuffix("_bidir_reverse"): end[key] for key in end if key.endswith("_bidir_reverse")}
        sides = {"receive": end, "send": back}
    elif "error" not in document and _mixes_directions(settings, end):
        raise UnreadableError("this version sums only one direction of --bidir: import its text instead")
    protocol = "udp" if settings.get("protocol") == "UDP" else "tcp"
    return tuple(
        _read(document, totals, ScenarioReport("iperf3", named(f"{protocol}-{side}", load.items()), load))
        for side, totals in sides.items()
    )


def _mixes_directions(settings: dict[str, Any], end: dict[str, Any]) -> bool:
    streams, count = end.get("streams"), settings.get("num_streams")
    doubled = isinstance(streams, list) and isinstance(count, int) and len(streams) == 2 * count > 0
    return doubled or bool(settings.get("bidir"))


def _amount(name: str, value: Scalar) -> Scalar:
    """A command's `20M` as the JSON gives it: rates are decimal, and sizes binary."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([kmgt])", str(value))
    step: int = 1000 if "rate" in name else 1024
    return round(float(match[1]) * step ** (1 + "kmgt".index(match[2]))) if match else value


def _read(document: dict[str, Any], end: dict[str, Any], report: ScenarioReport) -> Reading:
    if "error" in document:
        report.problems.append(f"iperf3 failed: {str(document['error'])[:200]}")
        return report.reading()
    if not end:
        raise UnreadableError("the report is cut short: it has no totals")
    (_datagrams if report.scenario.startswith("udp") else _stream)(end, report)
    intervals = document.get("intervals")
    sums = (
        [section(each, "sum") for each in intervals if isinstance(each, dict)]
        if isinstance(intervals, list)
        else []
    )
    rates = [number(each, "bits_per_second") for each in sums if each and not each.get("omitted")]
    if note := unsteady(rate_range(rates[:-1])):
        report.flags.append(UNSTEADY)
        report.notes.append(note)
    intended = section(section(document, "start"), "test_start").get("duration")
    if isinstance(intended, int) and (report.seconds or 0) < 0.9 * intended:
        report.problems.append(f"the run ended after {report.seconds:.3g} s of {intended} s")
    return report.reading()


def _stream(end: dict[str, Any], report: ScenarioReport) -> None:
    report.seconds = number(end, "sum_received", "end")
    report.add_rate("bandwidth", number(end, "sum_received", "bits_per_second") / 8, "B/s")
    # A server does not learn what was sent.
    if section(end, "sum_sent").get("bits_per_second"):
        report.add("bandwidth_sent", number(end, "sum_sent", "bits_per_second") / 8, "B/s", None)
        if "retransmits" in end["sum_sent"]:
            report.add("retransmits", number(end, "sum_sent", "retransmits"), "", None)


def _datagrams(end: dict[str, Any], report: ScenarioReport) -> None:
    """Older versions give one sum, whose rate is the sender's and whose losses are the receiver's."""
    receiver = "sum_received" if "sum_received" in end else "sum"
    sender = "sum_sent" if section(end, "sum_sent").get("bits_per_second") else receiver
    report.seconds = number(end, receiver, "end")
    sent, received = (number(end, side, "bits_per_second") / 8 for side in (sender, receiver))
    # The receiver counts only up to the last datagram that arrived.
    packets = max(number(end, side, "packets") for side in (sender, receiver))
    arrived = number(end, receiver, "packets") - max(0.0, number(end, receiver, "lost_packets"))
    loss = 1 - arrived / packets if packets else 1.0
    if receiver == "sum":
        received = sent * (1 - loss)
        report.notes.append("this iperf3 gives no received rate: it is the sent rate less the share lost")
    report.add_rate("bandwidth", received, "B/s")
    if sender != "sum_received":
        report.add("bandwidth_sent", sent, "B/s", None)
    report.add("loss", loss, "", None)
    report.add("jitter", number(end, receiver, "jitter_ms") / 1e3, "s", "lower")
