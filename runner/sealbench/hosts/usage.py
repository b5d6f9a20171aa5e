"""What processes have used, as the host's /proc shows it."""

import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sealbench.hosts.base import Shell

# USER_HZ, which Linux fixes on x86-64.
TICKS_PER_SECOND = 100


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    peak_bytes: int

    @property
    def is_known(self) -> bool:
        """False if the processes were gone when they were read: one that runs always holds some memory."""
        return self.peak_bytes > 0


@dataclass(frozen=True)
class Task:
    pid: int
    parent: int
    name: str
    # Its own, and that of the children it has reaped.
    cpu_seconds: float
    # It ignores SIGCHLD, so that the time of its children is added to nobody's when they end.
    forgets_children: bool = False
    # Of its `cpu_seconds`.
    kernel_seconds: float = 0.0
    reaped_seconds: float = 0.0


def read_tasks(shell: Shell, pattern: str = "/proc/[0-9]*/stat") -> list[Task]:
    """The processes or threads whose stat files match a shell pattern."""
    # A process may end between the listing and the reading, so the status means nothing.
    return parse_tasks(shell.run(["sh", "-c", "cat $1", "sh", pattern]).text)


def parse_tasks(text: str) -> list[Task]:
    tasks = []
    for pid, name, rest in re.findall(r"^(\d+) \((.*)\) (\S(?: -?\d+){30})", text, re.MULTILINE):
        fields = rest.split()
        seconds, ignored = sum(map(int, fields[11:15])) / TICKS_PER_SECOND, int(fields[30])
        forgets, kernel = bool(ignored >> (signal.SIGCHLD - 1) & 1), int(fields[12]) + int(fields[14])
        reaped = sum(map(int, fields[13:15])) / TICKS_PER_SECOND
        tasks.append(
            Task(int(pid), int(fields[1]), name, seconds, forgets, kernel / TICKS_PER_SECOND, reaped)
        )
    return tasks


@dataclass(frozen=True)
class Scheduled:
    """Seconds for which a thread has run, and for which it has waited for a CPU."""

    running: float
    waiting: float

    @property
    def runnable(self) -> float:
        return self.running + self.waiting

    def since(self, earlier: "Scheduled") -> "Scheduled":
        return Scheduled(self.running - earlier.running, self.waiting - earlier.waiting)


def read_scheduled(shell: Shell, threads: Sequence[int]) -> dict[int, Scheduled]:
    """Empty if one of them has ended, or the kernel keeps no such times. One with KVM does."""
    files = (f"/proc/{thread}/task/{thread}/schedstat" for thread in threads)
    done = shell.run(["cat", "/dev/null", *files])
    times = (Scheduled(*(int(each) / 1e9 for each in line.split()[:2])) for line in done.text.splitlines())
    return dict(zip(threads, times, strict=True)) if done.ok else {}


def process_tree(shell: Shell, pid: int) -> list[Task]:
    """A process and all below it, parents first."""
    tasks = read_tasks(shell)
    tree = [task for task in tasks if task.pid == pid]
    for member in tree:
        tree += [task for task in tasks if task.parent == member.pid]
    return tree


def usage_of(shell: Shell, tasks: Sequence[Task], combine: Callable[[list[int]], int] = sum) -> Usage:
    status = shell.run(["cat", "/dev/null", *(f"/proc/{task.pid}/status" for task in tasks)]).text
    peaks = re.findall(r"^VmHWM:\s+(\d+) kB", status, re.MULTILINE)
    return Usage(sum(task.cpu_seconds for task in tasks), 1024 * combine([0, *map(int, peaks)]))
