"""What a load tool reports about one run, in the same terms for every tool."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from sealbench.model.trial import Better, Measurement, Sample, Scalar, Unit

# Matches what C's printf makes of any double, so that a NaN is read and then refused.
NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d{1,30})?|nan|inf)"
COUNT = r"\d{1,18}"
# Asked of the tools that print only the percentiles that they are asked for.
RANKS = (1, 10, 20, 30, 40, 50, 60, 70, 75, 80, 90, 95, 97.5, 99, 99.5, 99.9, 99.99)
PERCENTILE_METRICS = {50.0: "latency_p50", 95.0: "latency_p95", 99.0: "latency_p99", 99.9: "latency_p999"}
USUALLY_BETTER: dict[str, Better] = {"s": "lower", "1/s": "higher", "B/s": "higher"}
# Above TCP's first retransmission.
SHORTEST_STALL_SECONDS = 1.5


class UnreadableError(ValueError):
    """The text is not a complete report of this tool."""


def slug(text: str) -> str:
    """Text as part of a scenario's name. Different long texts stay different."""
    name = re.sub(r"[^\w.]+", "-", text).strip("-")
    return name if len(name) <= 40 else f"{name[:32]}-{zlib.crc32(text.encode(errors='replace')):08x}"


def rate_range(rates: Sequence[float]) -> tuple[float, float] | None:
    """Of a run's intervals, without the slowest tenth and the fastest twentieth."""
    ordered = sorted(rate for rate in rates if 0 <= rate < math.inf)
    return (ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 20]) if len(ordered) > 1 else None


@dataclass
class Figures:
    """Base units throughout. None is a figure that the tool did not give; NaN, one that it garbled."""

    throughput: float
    ran: bool = field(default=True, kw_only=True)
    # What the output says about the run: a name for its scenario, and its settings.
    name: str = ""
    parameters: dict[str, Scalar] = field(default_factory=dict)
    requests: int | None = None
    seconds: float | None = None
    intended_seconds: float | None = None
    offered: float | None = None
    bandwidth: float | None = None
    hit_rate: float | None = None
    # Whether every key is known to have been stored first.
    filled: bool = False
    latency_mean: float | None = None
    latency_max: float | None = None
    # Seconds by percentile, from 0 to 100.
    percentiles: dict[float, float] = field(default_factory=dict)
    # Set where some latencies reached the most that the tool records.
    latency_cap: float | None = None
    corrected: bool = False
    # Counts by cause, such as "socket read errors". None where the tool counts none.
    errors: dict[str, int] | None = None
    timeouts: int = 0
    # How long nothing at all was answered, where the tool shows that apart from its latencies.
    silence: float = 0.0
    # For connections that were still waiting at the run's end: how long others had been served meanwhile.
    ignored_for: list[float] = field(default_factory=list)
    # The rates of a slow and of a fast part of the run, where the tool shows its course.
    rate_range: tuple[float, float] | None = None
    # Otherwise, the standard deviation of its rates over their mean.
    rate_variation: float = 0.0
    # The requests that an imported closed loop had in flight, as far as its text shows.
    in_flight: int | None = None
    # The longest silence that slow machines explain.
    longest_pause: float = SHORTEST_STALL_SECONDS
    # Whether the longest latency is known to come from a queue that all requests wait in.
    queued: bool = False
    # Those that a user's own tool defines.
    own: list[Sample] = field(default_factory=list)
    # Findings that are particular to one tool.
    problems: list[str] = field(default_factory=list)
    overload: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def failed(cls, cause: str) -> "Figures":
        """A run that printed only why it could not run."""
        return cls(math.nan, problems=[cause[:300]], ran=False)

    def name_after(self, base: str, **defaults: Scalar) -> None:
        """Name the scenario by its settings, so that different loads are never averaged together."""
        settings = (
            f"/{key}={str(value).lower()}"
            for key, value in self.parameters.items()
            if value != defaults.get(key) and key not in ("path", "threads")
        )
        self.name = base + "".join(settings)

    def drop_capped_latencies(self) -> None:
        """The true ones are longer, by how much nobody knows."""
        cap = self.latency_cap or math.inf
        self.latency_mean = self.latency_max = None
        self.percentiles = {rank: value for rank, value in self.percentiles.items() if value < cap}
        self.notes.append(f"latencies of {cap:g} s or more are left out: the tool records none longer")

    def values(self) -> list[tuple[str, Unit, float, Better | None]]:
        """Every figure given, the headline first."""
        errors = None if self.errors is None else sum(self.errors.values()) + self.timeouts
        candidates: list[tuple[str, Unit, float | None, Better | None]] = [
            ("throughput", "1/s", self.throughput, "higher"),
            ("latency_mean", "s", self.latency_mean, "lower"),
            *((name, "s", self.percentiles.get(rank), "lower") for rank, name in PERCENTILE_METRICS.items()),
            ("latency_max", "s", self.latency_max, "lower"),
            ("bandwidth", "B/s", self.bandwidth, "higher"),
            ("errors", "", errors, "lower"),
            ("requests", "", self.requests, None),
            ("hit_rate", "", self.hit_rate, None),
        ]
        return [(name, unit, value, better) for name, unit, value, better in candidates if value is not None]

    def measurement(self, tool: str) -> Measurement:
        has_latency = self.latency_mean is not None or bool(self.percentiles)
        has_latency |= any(each.role == "latency" for each in self.own)
        return Measurement(
            scenario=self.name,
            tool=tool,
            parameters=self.parameters,
            samples=tuple(
                Sample(metric=metric, unit=unit, value=value, better=better)
                for metric, unit, value, better in self.values()
                if math.isfinite(value)
            )
            + tuple(self.own),
            own_figures=tuple(each.metric for each in self.own),
            flags=tuple(self.flags),
            notes=tuple(self.notes),
            latency_corrected=self.corrected if has_latency else None,
            latency_percentiles=tuple(
                (rank, value)
                for rank, value in sorted(self.percentiles.items())
                if 0 <= rank <= 100 and math.isfinite(value)
            ),
        )
