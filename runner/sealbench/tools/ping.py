"""ping: round trips of ICMP echoes, as iputils, BusyBox and the BSDs report them."""

import math
import re
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from sealbench.hosts import Completed
from sealbench.model.quantities import Bytes, Count, Seconds
from sealbench.model.trial import Scalar
from sealbench.tools.base import Endpoint, Format, Invocation, Reading, Run, Runner, ToolParameters
from sealbench.tools.checks import SOME_ERRORS
from sealbench.tools.figures import COUNT, NUMBER, UnreadableError
from sealbench.tools.load import START_SECONDS, CheckedTool
from sealbench.tools.pasted import CommandSyntax
from sealbench.tools.reports import ScenarioReport, failed_run, named, sections

_TOLERATED_LOSS = 0.01
_USUAL_SIZE = 56
_TOTALS = re.compile(rf"({COUNT}) packets transmitted, ({COUNT}) (?:packets )?received(.*)")
_TIMES = re.compile(rf"min/avg/max\S* = ({NUMBER})/({NUMBER})/({NUMBER})\S* ms")
_REPLY = re.compile(rf"bytes from .{{1,300}} time=({NUMBER}) ms")
_NO_START = re.compile(
    r"^ *ping: (connect: .*|.*(?:not known|failure in name resolution|bad address.*))$", re.M
)
COMMAND = CommandSyntax(
    "ping",
    switches="4 6 a A b B d D f L n O q r R U v",
    ignored="4 6 a B c D I n O q s v w W",
    names={"i": "interval", "f": "flood", "A": "adaptive", "l": "preload"},
)


def read_ping(text: str) -> list[Run]:
    runs: list[Run] = []
    for pasted in COMMAND.split(text):
        parts = sections(pasted.text, r"^ *PING \S+ ?\(") or sections(
            pasted.text, r"--- \S+ ping statistics ---"
        )
        runs += [(_read(part, pasted.settings(len(parts))),) for part in parts]
        for cause in _NO_START.findall(pasted.text):
            runs.append(failed_run("ping", "echo", f"the run failed: {cause[:200]}"))
    return runs


def _read(text: str, settings: dict[str, Scalar]) -> Reading:
    totals = _TOTALS.search(text)
    if not totals:
        raise UnreadableError("it ends before its statistics")
    sent, received = int(totals[1]), int(totals[2])
    size = re.search(rf"\):? ({COUNT})(?:\(\d+\) bytes of data| data bytes)", text)
    unusual: dict[str, Scalar] = (
        {"message_size": int(size[1])} if size and int(size[1]) != _USUAL_SIZE else {}
    )
    report = ScenarioReport("ping", named("echo", (unusual | settings).items()), unusual | settings)
    if not received:
        report.problems.append(f"none of {sent} echoes was answered")
        return report.reading()
    times = _TIMES.search(text)
    if not times:
        raise UnreadableError("it has no round-trip times")
    report.add("latency_mean", float(times[2]) / 1e3, "s", "lower")
    replies = sorted(float(time) / 1e3 for time in _REPLY.findall(text))
    for rank, least in ((50, 2), (99, 100)):
        if len(replies) == received >= least:
            report.add(f"latency_p{rank}", replies[math.ceil(received * rank / 100) - 1], "s", "lower")
    report.add("latency_min", float(times[1]) / 1e3, "s", "lower")
    report.add("latency_max", float(times[3]) / 1e3, "s", "lower")
    report.add("requests", sent, "", None)
    report.add("errors", sent - received, "", "lower")
    if duplicates := re.search(r"([1-9]\d*) duplicates", totals[3]):
        report.problems.append(f"{duplicates[1]} duplicates are in the times: more than one machine answered")
    if "corrupted" in totals[3] or "wrong data byte" in text:
        report.problems.append("replies came back with other data than was sent")
    lost = f"{sent - received} of {sent} echoes were lost, and the times leave them out"
    if sent - received > _TOLERATED_LOSS * sent:
        report.problems.append(lost)
    elif sent > received:
        report.flags.append(SOME_ERRORS)
        report.notes.append(lost)
    reading = report.reading()
    return replace(reading, measurement=reading.measurement.model_copy(update={"latency_corrected": False}))


class PingParameters(ToolParameters):
    count: Annotated[Count, Field(le=100_000)] = 1000
    # ping allows an ordinary user nothing shorter.
    interval: Annotated[Seconds, Field(ge=0.002)] = 0.01
    # A smaller echo has no room for the time at which it left.
    message_size: Annotated[Bytes, Field(ge=16, le=65507)] = _USUAL_SIZE

    @property
    def only_tcp(self) -> bool:
        return False


class Ping(CheckedTool[PingParameters]):
    name = "ping"
    parameters = PingParameters

    def connections(self, parameters: PingParameters) -> int:
        return 0

    def estimate(self, parameters: PingParameters) -> float:
        return parameters.count * parameters.interval

    def prepare(self, run: Runner, endpoint: Endpoint, parameters: PingParameters) -> Invocation:
        # Until three are answered: the first echo waits for ARP.
        self.rehearse(run, "warm-up", self._invocation(endpoint, parameters, "-c3", "-w10"))
        return self._invocation(endpoint, parameters, f"-c{parameters.count}")

    def check_run(self, done: Completed, endpoint: Endpoint, parameters: PingParameters) -> Reading:
        return self.only_reading(done, read_ping)

    def _invocation(self, endpoint: Endpoint, parameters: PingParameters, *limits: str) -> Invocation:
        pace = (f"-i{parameters.interval:f}", f"-s{parameters.message_size}")
        argv = ("/usr/bin/ping", "-4", "-n", *limits, *pace, endpoint.address)
        # It waits for a reply for up to 10 ms, whatever the interval.
        return Invocation(
            argv, timeout=2 * parameters.count * (parameters.interval + 0.01) + 2 * START_SECONDS
        )


TOOL = Ping()
FORMAT = Format(read_ping, "ping", "network", COMMAND)
