"""The text of iperf3's client or server, in the shape of its JSON."""

import math
import re
from typing import Any

from sealbench.tools.figures import COUNT, NUMBER, UnreadableError
from sealbench.tools.reports import sections

# Ctrl-C is how a server is ended.
ERROR = re.compile(r"iperf3: (?:error|interrupt) - (?!the server has terminated\s*\Z)(.*)")
# Lines may begin with a time or a title.
_START = r"Connecting to host \S+, port \d+|Accepted connection from \S+, port \d+"
_NO_START = r"iperf3: error - (?:unable to connect|the server is busy)"
_ROW = (
    rf"\[ *(?P<stream>\d+|SUM)\](?:\[(?P<role>[TR]X-[CS])\])? +{NUMBER}-(?P<seconds>{NUMBER}) +sec"
    rf" +(?P<amount>{NUMBER}) (?P<multiple>[KMGT]?)Bytes +(?P<rate>{NUMBER}) (?P<prefix>[KMGT]?)"
    r"(?P<unit>bits|Bytes)/sec"
)
_TOTAL = re.compile(_ROW + r"(?P<rest>.{0,80}?)(?P<side>sender|receiver)")
_INTERVAL = re.compile(_ROW + r"(?P<rest>)(?!.*(?:sender|receiver|omitted))")
_DATAGRAMS = re.compile(rf"({NUMBER}) ms +({COUNT})/ *({COUNT})")
_CONNECTED = re.compile(r"\[ *(\d+)\] local \S+ port")
_PORTS = re.compile(r"local \S+ port (\d+) connected to \S+ port (\d+)")
# Powers of two, and what fills an Ethernet or a jumbo frame.
_COMMON_SIZES = (*(1 << power for power in range(4, 16)), 1448, 1460, 1472, 1470, 8948, 8960, 8972, 65507)


def text_reports(text: str) -> list[dict[str, Any]]:
    """A run that both of its ends show is read once, from the client."""
    # --get-server-output puts the server's text inside the client's.
    text = re.sub(r"Server output:(?:(?!Connecting to host).)*", "", text, flags=re.S)
    parts = sections(text, f"{_START}|{_NO_START}|Server listening on|iperf Done")
    clients = {ports for part in parts if part.startswith("Connecting") for ports in _PORTS.findall(part)}
    return [
        _report(part)
        for part in parts
        if not part.startswith(("Server", "iperf Done"))
        and not (part.startswith("Accepted") and clients & {ports[::-1] for ports in _PORTS.findall(part)})
    ]


def _report(text: str) -> dict[str, Any]:
    if error := ERROR.search(text):
        return {"error": error[1]}
    rows = list(_TOTAL.finditer(text))
    if rows and set(_CONNECTED.findall(text)) - {row["stream"] for row in rows}:
        raise UnreadableError("it lacks the closing lines of some of its streams")
    streams = len({row["stream"] for row in rows} - {"SUM"}) // (2 if any(row["role"] for row in rows) else 1)
    rows = [row for row in rows if (row["stream"] == "SUM") == (streams > 1)]
    end: dict[str, dict[str, float]] = {}
    for row in rows:
        back = "_bidir_reverse" if row["role"] in ("RX-C", "TX-S") else ""
        key = ("sum_sent" if row["side"] == "sender" else "sum_received") + back
        if end.setdefault(key, total := _total(row)) != total:
            raise UnreadableError("the lines of two reports are mixed up")
    on_server = text.startswith("Accepted")
    if on_server and any(key.replace("sent", "received") not in end for key in end):
        raise UnreadableError("a server that sends does not learn what arrived: import the client's text")
    if len(end) < (1 if on_server else 4 if "[TX-C]" in text else 2):
        raise UnreadableError("it lacks the closing lines of its sender and its receiver")
    udp = "packets" in end["sum_received"] if "sum_received" in end else False
    settings = {
        "protocol": "UDP" if udp else "TCP",
        "num_streams": streams,
        "reverse": "Reverse mode" in text,
    }
    if stated := re.search(
        rf"streams, ({COUNT}) byte blocks, omitting \d+ seconds(?:, ({COUNT}) second)?", text
    ):
        settings |= {"blksize": int(stated[1]), "duration": stated[2] and int(stated[2])}
    lines = [row for row in _INTERVAL.finditer(text) if (row["stream"] == "SUM") == (streams > 1)]
    intervals = [{"sum": _total(row)} for row in lines if row["role"] not in ("RX-C", "TX-S")]
    return {
        "start": {"test_start": settings},
        "intervals": intervals,
        "end": end,
        "apparent_size": _datagram_size(rows),
    }


def _total(row: re.Match[str]) -> dict[str, float]:
    power = " KMGT".index(row["prefix"] or " ")
    total = {
        "end": float(row["seconds"]),
        "bits_per_second": float(row["rate"]) * (1000**power if row["unit"] == "bits" else 8 * 1024**power),
    }
    if datagrams := _DATAGRAMS.search(row["rest"]):
        total |= zip(("jitter_ms", "lost_packets", "packets"), map(float, datagrams.groups()), strict=True)
    elif re.fullmatch(COUNT, row["rest"].strip()):
        total["retransmits"] = int(row["rest"])
    return total


def _datagram_size(rows: list[re.Match[str]]) -> int:
    """The likeliest size that agrees with the rounded bytes and rates. 0 for a stream."""
    ranges = [
        each for row in sorted(rows, key=lambda row: row["side"] != "sender") for each in _size_ranges(row)
    ]
    if not ranges:
        return 0
    low, high = ranges[0]
    for least, most in ranges:
        if math.ceil(max(low, least)) <= min(high, most):
            low, high = max(low, least), min(high, most)
    middle = (low + high) / 2
    rounded = (round(middle / step) * step for step in (1000, 100, 10))
    return next((size for size in (*_COMMON_SIZES, *rounded) if low <= size <= high), round(middle))


def _size_ranges(row: re.Match[str]) -> list[tuple[float, float]]:
    total = _total(row)
    count = total.get("packets", 0) - (total.get("lost_packets", 0) if row["side"] == "receiver" else 0)
    amount = float(row["amount"]) * 1024 ** " KMGT".index(row["multiple"] or " ")
    if not (count > 0 and 0 < amount < math.inf and 0 < total["bits_per_second"] * total["end"] < math.inf):
        return []
    estimates = (
        (amount, _rounding(row["amount"])),
        (total["bits_per_second"] / 8 * total["end"], _rounding(row["rate"]) + _rounding(row["seconds"])),
    )
    return [(size / count * (1 - error), size / count * (1 + error)) for size, error in estimates]


def _rounding(printed: str) -> float:
    """The share by which a printed number may be out."""
    return 0.5 * math.pow(10, -len(printed.partition(".")[2])) / abs(float(printed))
