"""What the runtimes whose target is a host process have in common."""

from collections.abc import Sequence
from contextlib import ExitStack

from sealbench.hosts import Process
from sealbench.hosts.cores import pinned_to
from sealbench.hosts.usage import Task, Usage, process_tree, usage_of
from sealbench.runtimes.base import Placement
from sealbench.runtimes.instance import Instance
from sealbench.runtimes.launcher import exit_on, job_exit_fault

# `launch` itself, and the first process of the namespace that it makes.
_LAUNCHER_PROCESSES = 2


def spawn_on_bridge(
    argv: Sequence[str], place: Placement, stop: ExitStack, *, with_io_core: bool = False
) -> Process:
    """`with_io_core` adds the core that a guest's QEMU would get for its own threads."""
    cpus = place.cores.work + (place.cores.io if with_io_core else ())
    namespace = stop.enter_context(place.network.veth(place.port))
    prefix = [*namespace.enter, *pinned_to(cpus), "env", f"--chdir={place.folder}"]
    return stop.enter_context(place.host.spawn([*prefix, *argv]))


class ProcessInstance(Instance):
    """A program under `launch`."""

    def tasks(self) -> list[Task]:
        return process_tree(self.host, self.process.pid)[_LAUNCHER_PROCESSES:]

    def ending(self) -> str | None:
        status = self.process.status
        if ended := exit_on(self.console):
            return str(ended)
        return None if status is None else f"the launcher exited with {status}"

    def usage(self) -> Usage:
        ended = exit_on(self.console)
        return ended.usage if ended else usage_of(self.host, self.tasks())

    def finish_job(self) -> str | None:
        return job_exit_fault(self.host, self.console)
