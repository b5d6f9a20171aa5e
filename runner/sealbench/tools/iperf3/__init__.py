"""iperf3's client: a stream or a flood of datagrams, in either direction."""

import time
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field

from sealbench.hosts import Completed
from sealbench.model.quantities import KIB, MIB, Bytes, Count
from sealbench.tools.base import Endpoint, Format, Invocation, Reading, Runner, ToolParameters
from sealbench.tools.iperf3.report import COMMAND, read_iperf3
from sealbench.tools.load import PILOT_SECONDS, START_SECONDS, CheckedTool, WholeSeconds, wrong_clock

# The server closes its port after each test, and opens it anew.
_REOPEN_SECONDS = 1.0
_USUAL_SIZES = {"tcp": 128 * KIB, "udp": 1460}


class Iperf3Parameters(ToolParameters):
    protocol: Literal["tcp", "udp"] = "tcp"
    # What the target does.
    direction: Literal["receive", "send"] = "receive"
    streams: Annotated[Count, Field(le=128)] = 1
    message_size: Annotated[Bytes, Field(ge=16, le=MIB)] | None = None
    duration: WholeSeconds = 10.0
    warmup: Annotated[int, Field(strict=True, ge=0, le=600)] = 2

    @property
    def only_tcp(self) -> bool:
        return self.protocol == "tcp"

    @property
    def workers(self) -> int:
        return self.streams

    def for_pilot(self) -> Self:
        return self.model_copy(update={"duration": PILOT_SECONDS, "warmup": 0})


class Iperf3(CheckedTool[Iperf3Parameters]):
    name = "iperf3"
    parameters = Iperf3Parameters

    def connections(self, parameters: Iperf3Parameters) -> int:
        return parameters.streams + 1

    def estimate(self, parameters: Iperf3Parameters) -> float:
        return _REOPEN_SECONDS + parameters.warmup + parameters.duration

    def prepare(self, run: Runner, endpoint: Endpoint, parameters: Iperf3Parameters) -> Invocation:
        if parameters.warmup:
            time.sleep(_REOPEN_SECONDS)
            self.rehearse(run, "warm-up", _invocation(endpoint, parameters, parameters.warmup))
        time.sleep(_REOPEN_SECONDS)
        return _invocation(endpoint, parameters, parameters.duration)

    def check_run(self, done: Completed, endpoint: Endpoint, parameters: Iperf3Parameters) -> Reading:
        reading = self.only_reading(done, read_iperf3)
        return replace(reading, problems=(*reading.problems, *wrong_clock(reading.seconds, done, endpoint)))


def _invocation(endpoint: Endpoint, parameters: Iperf3Parameters, seconds: float) -> Invocation:
    argv = (
        *("/usr/bin/iperf3", f"--client={endpoint.address}", f"--port={endpoint.port}"),
        *("--json", "--interval=1", f"--time={seconds:.0f}", f"--parallel={parameters.streams}"),
        f"--length={parameters.message_size or _USUAL_SIZES[parameters.protocol]}",
        *(("--udp", "--bitrate=0") if parameters.protocol == "udp" else ()),
        *(("--reverse",) if parameters.direction == "send" else ()),
    )
    return Invocation(argv, timeout=seconds + 2 * START_SECONDS)


TOOL = Iperf3()
FORMAT = Format(read_iperf3, "iperf3", "network", COMMAND)
