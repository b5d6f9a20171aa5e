"""How the client grows, given what a run showed. Nothing here starts anything."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sealbench.testbed.client_size import ClientSize
from sealbench.tools.base import ToolParameters
from sealbench.trial.load.bottleneck import Sides

# The share of a CPU from which a thread gets help. Well below the share at which a trial is client-bound,
# since a server that has warmed up is faster than in the pilot.
CROWDED = 0.6
_FIRST_VCPUS = 4


@dataclass(frozen=True)
class Room:
    """What the client may take."""

    # The physical cores that the targets and their I/O threads leave.
    spare: int
    # The queues to begin with, each with a core for its thread. A client that is no VM has none.
    queues: int
    can_add_queues: bool
    # Where the plan, or the emulator's one thread, has decided.
    vcpus: int | None = None
    # Copies of the target, each with a load tool of its own.
    guests: int = 1

    @property
    def first_vcpus(self) -> int:
        return self.vcpus or max(1, self.queues, min(_FIRST_VCPUS * self.guests, self.spare - self.queues))

    @property
    def cores(self) -> int:
        """The client does not grow into the last spare core, which takes the interrupts and the runner."""
        return max(self.first_vcpus + self.queues, self.spare - 1)

    @property
    def can_grow(self) -> bool:
        return self.most_workers(self.queues) > 1 or self.most_queues(1) > self.queues

    def most_workers(self, queues: int) -> int:
        """For one copy of the target."""
        return max(1, (self.vcpus or self.cores - queues) // self.guests)

    def most_queues(self, workers: int) -> int:
        """Linux uses no more queues than it has vCPUs."""
        if not self.can_add_queues:
            return self.queues
        if self.vcpus:
            return min(self.vcpus, self.cores - self.vcpus)
        return min(self.cores // 2, self.cores - workers * self.guests)

    def fitted(self, size: ClientSize) -> ClientSize:
        """With a vCPU for each worker and each queue. Cores that queues do not need stay vCPUs."""
        wanted = max(size.most_workers * self.guests, self.first_vcpus + self.queues - size.queues)
        vcpus = self.vcpus or max(size.queues, min(wanted, self.cores - size.queues))
        return replace(size, vcpus=vcpus)


@dataclass(frozen=True)
class Load:
    name: str
    # As the scenario gives them.
    parameters: ToolParameters

    def workers_on(self, cpus: int) -> int:
        return self.parameters.on_cpus(cpus).workers


def first_size(room: Room, loads: list[Load]) -> ClientSize:
    most = room.most_workers(room.queues)
    cpus = {load.name: min(load.parameters.workers, most) for load in loads}
    return room.fitted(ClientSize(vcpus=1, queues=room.queues, cpus=cpus))


def grow(size: ClientSize, room: Room, load: Load, run: Callable[[ClientSize], Sides | None]) -> ClientSize:
    """Until no part of the client is crowded, or none that is can grow. `run` gives None where it fails."""
    while (sides := run(size)) and (larger := _larger(size, room, load, sides)):
        size = room.fitted(larger)
    return size


def _larger(size: ClientSize, room: Room, load: Load, sides: Sides) -> ClientSize | None:
    """Doubles the busiest crowded part that has room."""
    options = [(sides.tool_share, _more_workers(size, room, load)), (sides.link, _more_queues(size, room))]
    for share, larger in sorted(options, key=lambda option: -option[0]):
        if share >= CROWDED and larger:
            return larger
    return None


def _more_workers(size: ClientSize, room: Room, load: Load) -> ClientSize | None:
    """Some tools need a number of threads that divides the connections, so the next can be far off."""
    now, most = size.cpus[load.name], room.most_workers(size.queues)
    counts = (min(most, load.workers_on(offered)) for offered in range(min(2 * now, most), most + 1))
    cpus = next((count for count in counts if count > now), None)
    return replace(size, cpus={**size.cpus, load.name: cpus}) if cpus else None


def _more_queues(size: ClientSize, room: Room) -> ClientSize | None:
    queues = min(2 * size.queues, room.most_queues(size.most_workers))
    return replace(size, queues=queues) if queues > size.queues else None
