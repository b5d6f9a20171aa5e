"""The size of a sweep's client, which is the same for all its targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sealbench.tools.base import ToolParameters


@dataclass(frozen=True)
class ClientSize:
    vcpus: int = 1
    # Pairs of network queues of a client VM.
    queues: int = 1
    # The CPUs over which each scenario's tool spreads its load, by `Cell.load_name`.
    cpus: Mapping[str, int] = field(default_factory=dict)

    @property
    def most_workers(self) -> int:
        return max(self.cpus.values(), default=1)

    def parameters(self, load: str, given: ToolParameters) -> ToolParameters:
        # The node of a cluster that chose the size may have been unable to run this workload.
        return given.on_cpus(self.cpus.get(load, given.workers))
