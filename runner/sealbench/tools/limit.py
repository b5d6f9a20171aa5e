"""A latency limit, such as `p99 <= 5ms`."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from sealbench.model.quantities import parse_seconds
from sealbench.model.trial import Measurement

# The most runs that a search under a limit takes.
SEARCH_RUNS = 8

_RANKS = {f"p{rank:g}": rank for rank in (50, 90, 95, 99, 99.9, 99.99)}


@dataclass(frozen=True)
class Limit:
    statistic: str
    seconds: float

    @classmethod
    def parse(cls, text: object) -> "Limit":
        match = re.fullmatch(r"\s*(p[\d.]+|mean|max)\s*(?:<=?|≤)\s*(\S.*)", str(text).lower())
        if not match:
            raise ValueError(f'{text!r} is not a latency limit: write it like "p99 <= 5ms"')
        return cls(match[1], parse_seconds(match[2]))

    @property
    def metric(self) -> str:
        return "latency_" + self.statistic.replace(".", "")

    def latency(self, measurement: Measurement) -> float | None:
        """The figure that the limit is about. Between two known percentiles, the higher one."""
        if rank := _RANKS.get(self.statistic):
            return next((value for known, value in measurement.latency_percentiles if known >= rank), None)
        return next((sample.value for sample in measurement.samples if sample.metric == self.metric), None)


def _searchable(text: str) -> str:
    """A search needs a statistic that every tool gives, and a time above zero with its unit."""
    limit, names = Limit.parse(text), ["mean", *_RANKS, "max"]
    if limit.statistic not in names or not limit.seconds or not text.rstrip()[-1].isalpha():
        raise ValueError(f'{text!r} is not a limit: write it like "p99 <= 5ms", with {", ".join(names)}')
    return text


LimitText = Annotated[str, AfterValidator(_searchable)]
