"""The contract of a counter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar

from sealbench.model.trial import Sample


class AbsentError(Exception):
    """Why a counter is unavailable."""


@dataclass
class Tally:
    # Totals over the window. Each is also given for one request.
    totals: list[Sample] = field(default_factory=list)
    peaks: list[Sample] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    # What it was read from, for the trial's raw folder.
    raw: str = ""


def counts(values: Mapping[str, float]) -> list[Sample]:
    # A faster target does more in a run of fixed length, so a total has no direction.
    return [Sample(metric=metric, unit="", value=value) for metric, value in values.items()]


class Counter(ABC):
    """Any step may raise AbsentError or HostError. The later ones are then left out."""

    # Those that are recorded as absent when it fails.
    metrics: tuple[str, ...]
    # Whether its figures are wrong when `start` and `stop` come late.
    needs_prompt_ends: ClassVar[bool] = True

    def prepare(self, cleanup: ExitStack) -> None:  # noqa: B027
        """Slow work that need not wait for the window."""

    def start(self) -> None:  # noqa: B027
        """The window opens."""

    def stop(self) -> None:  # noqa: B027
        """Must be quick: slow work belongs in `tally`."""

    @abstractmethod
    def tally(self) -> Tally: ...


class Absent(Counter):
    """Records why a runtime never has these metrics."""

    needs_prompt_ends = False

    def __init__(self, metrics: tuple[str, ...], reason: str) -> None:
        self.metrics, self._reason = metrics, reason

    def tally(self) -> Tally:
        raise AbsentError(self._reason)
