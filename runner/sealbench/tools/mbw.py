"""What mbw prints."""

import math
import re

from sealbench.model.quantities import MIB
from sealbench.model.trial import Scalar
from sealbench.tools.base import Format, Run
from sealbench.tools.figures import COUNT, NUMBER, UnreadableError
from sealbench.tools.reports import ScenarioReport, named

_ROW = re.compile(
    rf"Using ({COUNT}) bytes as blocks|"
    rf"^ *(AVG|{COUNT})\s+Method: (\w+)\s+Elapsed: ({NUMBER})\s+MiB: ({NUMBER})\s+Copy: ({NUMBER}) MiB/s",
    re.MULTILINE,
)
_USUAL_BLOCK = "262144"
_NOTE = "methods are named as mbw labels them: 1.2.2 swaps MEMCPY and DUMB, and MCBLOCK re-reads a block"


def read_mbw(text: str) -> list[Run]:
    """A method that comes again after its average begins the next run."""
    runs: list[ScenarioReport] = []
    unfinished: set[str] = set()
    done: set[str] = set()
    block = _USUAL_BLOCK
    for stated_block, index, method, elapsed, size, rate in _ROW.findall(text):
        if stated_block:
            block = stated_block
            continue
        load: dict[str, Scalar] = {"mebibytes": f"{float(size):g}"}
        load |= {"block": block} if block != _USUAL_BLOCK else {}
        if not runs or method in done or runs[-1].parameters != load:
            runs.append(ScenarioReport("mbw", named("copy", load.items()), load))
            runs[-1].notes.append(_NOTE)
            done.clear()
        if index != "AVG":
            unfinished.add(method)
            continue
        unfinished.discard(method)
        done.add(method)
        runs[-1].add_rate(method.lower(), float(rate) * MIB, "B/s")
        # The time is printed in steps of 10 µs.
        if not float(rate) or not math.isclose(
            float(size) / float(rate), float(elapsed), abs_tol=1e-5, rel_tol=0.01
        ):
            runs[-1].problems.append(f"the rate of {method} does not follow from its size and time")
    if unfinished:
        raise UnreadableError(f"it has no average for {min(unfinished)}: it was cut short, or run with -a")
    return [(report.reading(),) for report in runs]


FORMAT = Format(read_mbw, "mbw", "memory")
