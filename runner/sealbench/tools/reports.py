"""What the readers of benchmarks' reports share, where the report is not about requests."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sealbench.model.trial import Better, Measurement, Sample, Scalar, Unit
from sealbench.tools.base import Reading, Run
from sealbench.tools.figures import UnreadableError


@dataclass
class ScenarioReport:
    """One scenario's figures, the headline first, and what is wrong with them."""

    tool: str
    scenario: str
    parameters: dict[str, Scalar] = field(default_factory=dict)
    seconds: float | None = None
    problems: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _samples: dict[str, Sample] = field(default_factory=dict)

    def add(self, metric: str, value: float, unit: Unit, better: Better | None) -> None:
        if 0 <= value < math.inf:
            self._samples.setdefault(metric, Sample(metric=metric, unit=unit, value=value, better=better))
        else:
            self.problems.append(f"{metric} is not a usable number: {value}")

    def add_rate(self, metric: str, value: float, unit: Unit) -> None:
        """A rate of zero is a run that did nothing."""
        self.add(metric, value, unit, "higher")
        if value == 0:
            self.problems.append(f"{metric} is zero")

    def reading(self) -> Reading:
        measurement = Measurement(
            scenario=self.scenario,
            tool=self.tool,
            parameters=self.parameters,
            samples=tuple(self._samples.values()),
            flags=tuple(self.flags),
            notes=tuple(self.notes),
        )
        return Reading(measurement, tuple(self.problems), seconds=self.seconds)


def failed_run(tool: str, scenario: str, cause: str) -> Run:
    return (ScenarioReport(tool, scenario, problems=[cause]).reading(),)


def sections(text: str, heading: str) -> list[str]:
    """The text from each match of `heading` to the next."""
    starts = [match.start() for match in re.finditer(heading, text, re.MULTILINE)]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]


def named(base: str, settings: Iterable[tuple[str, object]]) -> str:
    """A scenario named by its settings, so that different runs are never averaged together."""
    return base + "".join(f"/{key}={value}" for key, value in settings)


def only_reading(text: str, tool: str, read: Callable[[str], list[Run]]) -> Reading:
    """What a run that sealbench started gave, which must be one scenario. Never raises."""
    try:
        readings = [reading for run in read(text) for reading in run]
        if len(readings) == 1:
            return readings[0]
        cause = f"it printed {len(readings)} reports, not one" if readings else "it printed no report"
    except UnreadableError as error:
        cause = str(error)
    return Reading(Measurement(scenario="", tool=tool), (f"{tool} gave no figures: {cause}",))
