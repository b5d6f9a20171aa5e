"""What ran on a host's CPUs between two moments, split into a sweep's own work and the rest."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sealbench.hosts.base import Host
from sealbench.hosts.usage import TICKS_PER_SECOND, Task, parse_tasks

# A process may end between the listing and the reading, so cat's status means nothing.
_READ = 'echo "reader $$"; cat /proc/uptime /proc/stat /proc/[0-9]*/stat'
_KERNEL = "kthreadd"
_LOGIN_SERVERS = ("sshd", "dropbear")


@dataclass(frozen=True)
class Activity:
    """Seconds since the host's boot."""

    uptime: float
    # By CPU: in programs and system calls, and in anything else, such as idling and interrupts.
    working: dict[int, float]
    otherwise: dict[int, float]
    tasks: dict[int, Task]
    # The runner's own process, or on another host those of its SSH connections.
    roots: frozenset[int]

    @classmethod
    def read(cls, host: Host) -> "Activity | None":
        """With one command, since a job is already being timed. None if the host gave no answer."""
        text = host.run(["sh", "-c", _READ]).text
        if not (start := re.match(r"reader (\d+)\n([\d.]+) ", text)):
            return None
        working, otherwise = {}, {}
        for cpu, row in re.findall(r"^cpu(\d+) (.*)", text, re.MULTILINE):
            seconds = [int(ticks) / TICKS_PER_SECOND for ticks in row.split()]
            working[int(cpu)], otherwise[int(cpu)] = sum(seconds[:3]), sum(seconds[3:8])
        tasks = {task.pid: task for task in parse_tasks(text)}
        started = (int(start[1]), *host.spawned)
        roots = {_connection_of(pid, tasks) for pid in started} if host.name else {os.getpid()}
        return cls(float(start[2]), working, otherwise, tasks, frozenset(roots))

    @property
    def own(self) -> set[int]:
        return self.below(self.roots)

    @property
    def kernel(self) -> set[int]:
        """Its threads, which carry a target's packets and writes. Empty in a container, or with hidepid."""
        return self.below(pid for pid, task in self.tasks.items() if (task.parent, task.name) == (0, _KERNEL))

    def below(self, roots: Iterable[int]) -> set[int]:
        """These processes, and all that descend from them."""
        children = defaultdict(list)
        for task in self.tasks.values():
            children[task.parent].append(task.pid)
        found = list(self.tasks.keys() & roots)
        for pid in found:
            found += children.pop(pid, [])
        return set(found)

    def cpu_seconds(self, pids: Iterable[int]) -> float:
        return sum(self.tasks[pid].cpu_seconds for pid in pids)

    def others_since(self, earlier: "Activity") -> float:
        """The work of other processes that are still there, without that of their children."""

        def seconds(task: Task | None) -> float:
            return task.cpu_seconds - task.reaped_seconds if task else 0.0

        others = self.tasks.keys() - self.own - self.kernel
        return sum(max(0.0, seconds(self.tasks[pid]) - seconds(earlier.tasks.get(pid))) for pid in others)

    def busy_since(self, earlier: "Activity", cpus: set[int]) -> float:
        """The kernel samples work at its timer's ticks, with which a paced load can fall in step.

        It measures idling exactly, so the lesser of the two accounts holds.
        """
        seconds = self.uptime - earlier.uptime
        return sum(
            min(
                self.working[cpu] - earlier.working[cpu],
                seconds - self.otherwise[cpu] + earlier.otherwise[cpu],
            )
            for cpu in self.working.keys() & earlier.working.keys() & cpus
        )


def _connection_of(pid: int, tasks: Mapping[int, Task]) -> int:
    """The SSH server's process for the connection that started this one."""
    above, seen = pid, set()
    while (task := tasks.get(above)) and above not in seen:
        if task.name.startswith(_LOGIN_SERVERS):
            return above
        seen.add(above)
        above = task.parent
    return pid
