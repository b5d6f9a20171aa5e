"""What the runtimes whose target is a host process have in common."""

from collections.abc import Sequence
from contextlib import ExitStack

from sealbench.hosts import Process
from sealbench.hosts.cgroup import new_cgroup
from sealbench.hosts.cores import pinned_to
from sealbench.hosts.usage import Task, Usage, process_tree, usage_of
from sealbench.model.trial import CGROUP, CGROUP_WITHOUT_PEAK, PROC
from sealbench.runtimes.base import IMAGE, Placement
from sealbench.runtimes.instance import Instance
from sealbench.runtimes.launcher import exit_on, job_exit_fault

# `launch` itself, and the first process of the namespace that it makes.
_LAUNCHER_PROCESSES = 2


def spawn_on_bridge(
    argv: Sequence[str], place: Placement, stop: ExitStack, *, with_io_core: bool = False
) -> Process:
    """`argv` is from `launch_argv`. `with_io_core` adds the core that a guest's QEMU would get."""
    cpus = place.cores.work + (place.cores.io if with_io_core else ())
    namespace = stop.enter_context(place.network.veth(place.port))
    prefix = [*namespace.enter, *pinned_to(cpus), "env", f"--chdir={place.folder}"]
    if cgroup := stop.enter_context(new_cgroup(place.host)):
        # A file's pages are charged to whoever reads them first, which must not be the first trial.
        place.host.script('tar -cf - -C "$1" . | cat >/dev/null', f"{place.folder}/{IMAGE}", timeout=600)
        argv = [argv[0], f"--cgroup={cgroup.folder}", *argv[1:]]
    process = stop.enter_context(place.host.spawn([*prefix, *argv]))
    process.cgroup = cgroup
    return process


class ProcessInstance(Instance):
    """A program under `launch`."""

    # A cgroup's peak includes the page cache, and nothing tells how much of it that was.
    writes_to_disk = False

    def tasks(self) -> list[Task]:
        return process_tree(self.host, self.process.pid)[_LAUNCHER_PROCESSES:]

    def ending(self) -> str | None:
        status = self.process.status
        if ended := exit_on(self.console):
            return str(ended)
        return None if status is None else f"the launcher exited with {status}"

    def diagnose(self) -> str | None:
        return self._out_of_memory() if self.ending() else None

    @property
    def accounting(self) -> str:
        if not (cgroup := self.process.cgroup):
            return PROC
        return CGROUP if cgroup.has_peak and not self.writes_to_disk else CGROUP_WITHOUT_PEAK

    def usage(self) -> Usage:
        ended, has_peak = exit_on(self.console), self.accounting == CGROUP
        used = ended.usage if ended else usage_of(self.host, self.tasks(), max if has_peak else sum)
        if not self.process.cgroup:
            return used
        counts = self.process.cgroup.counts()
        together = counts["peak"] - counts["active_file"] - counts["inactive_file"] if has_peak else 0
        # That leaves out mapped files, which the largest process's own peak includes.
        return Usage(counts["usage_usec"] / 1e6, max(together, used.peak_bytes))

    def finish_job(self) -> str | None:
        fault = job_exit_fault(self.host, self.console)
        return self._out_of_memory() or fault

    def _out_of_memory(self) -> str | None:
        killed = self.process.cgroup and self.process.cgroup.counts()["oom_kill"]
        return "the program ran out of memory: raise `memory` in the plan" if killed else None
