"""What iperf3's client prints, as JSON or as text. The headline is what arrived, not what was sent."""

import re
from typing import Any

from sealbench.model.trial import Scalar
from sealbench.tools.base import Reading, Run
from sealbench.tools.embedded_json import json_objects, number, section
from sealbench.tools.figures import COUNT, NUMBER, UnreadableError
from sealbench.tools.reports import ScenarioReport, named, sections

_TOTAL = re.compile(
    rf"^ *\[ *(\d+|SUM)\] +{NUMBER}-({NUMBER}) +sec +{NUMBER} \w?Bytes +({NUMBER}) ([KMGT]?)(bits|Bytes)/sec"
    r"(.{0,80}?)(sender|receiver)",
    re.MULTILINE,
)
_DATAGRAMS = re.compile(rf"({NUMBER}) ms +({COUNT})/ *({COUNT})")
_BOTH_WAYS = "a run in both directions at once is not read: run each by itself"


def read_iperf3(text: str) -> list[Run]:
    reports = [each for each in json_objects(text, "intervals") if "start" in each]
    reports += [_as_json(part) for part in sections(text, r"^ *Connecting to host \S+, port \d+")]
    return [(_read(report),) for report in reports]


def _read(document: dict[str, Any]) -> Reading:
    settings, end = section(section(document, "start"), "test_start"), section(document, "end")
    protocol = "udp" if settings.get("protocol") == "UDP" else "tcp"
    keys = {"streams": "num_streams", "message_size": "blksize"}
    parameters: dict[str, Scalar] = {
        name: settings[key] for name, key in keys.items() if type(settings.get(key)) is int
    }
    base = f"{protocol}-{'send' if settings.get('reverse') else 'receive'}"
    report = ScenarioReport("iperf3", named(base, parameters.items()), parameters)
    if type(pace := settings.get("target_bitrate")) is int and pace:
        report.scenario += f"/bitrate={pace}"
    if "error" in document:
        report.problems.append(f"iperf3 failed: {str(document['error'])[:200]}")
        return report.reading()
    if settings.get("bidir"):
        raise UnreadableError(_BOTH_WAYS)
    (_datagrams if protocol == "udp" else _stream)(end, report)
    intended = settings.get("duration")
    if isinstance(intended, int) and (report.seconds or 0) < 0.9 * intended:
        report.problems.append(f"the run ended after {report.seconds:.3g} s of {intended} s")
    return report.reading()


def _stream(end: dict[str, Any], report: ScenarioReport) -> None:
    report.seconds = number(end, "sum_received", "end")
    report.add_rate("bandwidth", number(end, "sum_received", "bits_per_second") / 8, "B/s")
    report.add("bandwidth_sent", number(end, "sum_sent", "bits_per_second") / 8, "B/s", None)
    if "retransmits" in end["sum_sent"]:
        report.add("retransmits", number(end, "sum_sent", "retransmits"), "", None)


def _datagrams(end: dict[str, Any], report: ScenarioReport) -> None:
    """Older versions give one sum, whose rate is the sender's and whose losses are the receiver's."""
    sender, receiver = ("sum_sent", "sum_received") if "sum_received" in end else ("sum", "sum")
    report.seconds = number(end, receiver, "end")
    sent, received = (number(end, side, "bits_per_second") / 8 for side in (sender, receiver))
    # The receiver counts only up to the last datagram that arrived.
    packets = max(number(end, side, "packets") for side in (sender, receiver))
    arrived = number(end, receiver, "packets") - max(0.0, number(end, receiver, "lost_packets"))
    loss = 1 - arrived / packets if packets else 1.0
    if sender == receiver:
        received = sent * (1 - loss)
        report.notes.append("this iperf3 gives no received rate: it is the sent rate less the share lost")
    report.add_rate("bandwidth", received, "B/s")
    report.add("bandwidth_sent", sent, "B/s", None)
    report.add("loss", loss, "", None)
    report.add("jitter", number(end, receiver, "jitter_ms") / 1e3, "s", "lower")


def _as_json(text: str) -> dict[str, Any]:
    """The closing lines of the text report, in the shape of the JSON one. [SUM] comes last, and wins."""
    if error := re.search(r"iperf3: (?:error|interrupt) - (.*)", text):
        return {"error": error[1]}
    if "[TX-C]" in text:
        raise UnreadableError(_BOTH_WAYS)
    end, streams, udp = {}, set(), False
    for stream, seconds, rate, prefix, unit, rest, side in _TOTAL.findall(text):
        power = " KMGT".index(prefix or " ")
        total = {
            "end": float(seconds),
            "bits_per_second": float(rate) * (1000**power if unit == "bits" else 8 * 1024**power),
        }
        if datagrams := _DATAGRAMS.search(rest):
            udp = True
            total |= zip(
                ("jitter_ms", "lost_packets", "packets"), map(float, datagrams.groups()), strict=True
            )
        elif re.fullmatch(COUNT, rest.strip()):
            total["retransmits"] = int(rest)
        end["sum_sent" if side == "sender" else "sum_received"] = total
        streams.add(stream)
    count = len(streams - {"SUM"})
    if len(end) < 2 or (count > 1 and not re.search(r"\[SUM\].*receiver", text)):
        raise UnreadableError("it lacks the closing lines of its sender and its receiver")
    settings = {"protocol": "UDP" if udp else "TCP", "num_streams": count, "reverse": "Reverse mode" in text}
    return {"start": {"test_start": settings}, "end": end}
