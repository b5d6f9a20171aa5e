"""wrk: closed-loop HTTP load."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import model_validator

from sealbench.hosts import Completed
from sealbench.model.quantities import Count
from sealbench.tools.base import Endpoint, Format, Invocation
from sealbench.tools.figures import COUNT, Figures
from sealbench.tools.http_load import HttpParameters, HttpTool, waits_for_absent_body
from sealbench.tools.load import START_SECONDS, TimedTool
from sealbench.tools.replies import Framing
from sealbench.tools.wrk.report import COMMAND, read_report, read_wrk

# One reply in one of the intervals over which wrk takes a rate.
_SLOWEST_RATE = 10


class WrkParameters(HttpParameters):
    pipeline: Count = 1

    @model_validator(mode="after")
    def _can_be_counted(self) -> Self:
        return self.refuse_head()


class Wrk(HttpTool[WrkParameters], TimedTool[WrkParameters]):
    name = "wrk"
    parameters = WrkParameters

    def pacer(self, given: Mapping[str, Any], keys: Collection[str]) -> tuple[str, dict[str, Any]]:
        if given.get("pipeline", 1) != 1:
            raise ValueError("no tool pipelines HTTP requests at a fixed rate")
        return "vegeta", {key: value for key, value in given.items() if key != "pipeline"}

    def obstacle(self, framing: Framing) -> str | None:
        if framing.ends_by_closing:
            return (
                "the reply has no Content-Length and ends when the server closes, which is correct HTTP, "
                "but wrk takes each for an error and connects twice: use vegeta or wrk2, or have the server "
                "send Content-Length"
            )
        return waits_for_absent_body(self.name, framing)

    def load(self, endpoint: Endpoint, parameters: WrkParameters, seconds: float) -> Invocation:
        argv = (
            "/usr/bin/wrk",
            *("--threads", str(parameters.even_threads)),
            *("--connections", str(parameters.connections)),
            *("--duration", f"{math.ceil(seconds)}s"),
            *("--timeout", f"{parameters.request_timeout(endpoint)}s"),
            *("--script", "/usr/share/wrk/report.lua"),
            "--latency",
            parameters.url(endpoint),
            str(parameters.pipeline),
        )
        return Invocation(argv, timeout=seconds + 2 * START_SECONDS, stdin=parameters.for_lua(endpoint))

    def read(self, done: Completed, parameters: WrkParameters) -> Figures:
        figures = read_report(done.text)
        figures.intended_seconds = parameters.duration
        # Printed by clients/wrk/report.lua.
        for rank, microseconds in re.findall(rf"^percentile (\d+\.\d+) ({COUNT})$", done.text, re.M):
            figures.percentiles[float(rank)] = int(microseconds) / 1e6
        if rates := re.search(rf"^rates ({COUNT}) ({COUNT})$", done.text, re.M):
            figures.rate_range = (max(int(rates[1]), _SLOWEST_RATE), int(rates[2]))
        # Printed by clients/wrk/tap.c.
        silences = re.findall(rf"^@silent ({COUNT})$", done.text, re.M)
        figures.ignored_for = [int(milliseconds) / 1e3 for milliseconds in silences]
        return figures


TOOL = Wrk()
FORMAT = Format(read_wrk, "http", "network", COMMAND)
