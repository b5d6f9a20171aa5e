"""Noticing that a trial's cores ran something other than the trial while it was measured."""

from collections.abc import Sequence
from dataclasses import dataclass

from sealbench.hosts import Host
from sealbench.hosts.activity import Activity
from sealbench.model.trial import OTHER_WORK
from sealbench.runtimes.instance import Findings, Instance
from sealbench.testbed.client import Client
from sealbench.testbed.testbed import Testbed
from sealbench.trial.stack import Stack

# In `details`: the most CPUs that other work took over one measured run.
DETAIL = "other_work"
# Other work counts from the largest of these. The kernel's counts are too coarse for less.
_LEAST_SECONDS = 0.1
_SHARE_OF_ONE_CPU = 0.05
_SHARE_OF_ALL_CPUS = 0.01
# It takes more in a container, which shows neither other processes nor the kernel's threads that work for us.
_UNSEEN_CPUS = 0.3


@dataclass(frozen=True)
class Moment:
    """One host's CPU seconds so far, by whose they are."""

    activity: Activity
    own: float
    others: float
    # False if the kernel may forget the time of own processes when they end.
    is_own_complete: bool


def other_seconds(before: Moment, after: Moment, cpus: set[int], *, is_known_to_run: bool = False) -> float:
    """What `cpus` ran beyond the trial's own work, or 0 for too little to matter.

    Own time can go missing, so as much must also show in other processes, unless one `is_known_to_run`.
    """
    seconds = after.activity.uptime - before.activity.uptime
    unexplained = after.activity.busy_since(before.activity, cpus) - (after.own - before.own)
    is_hidden = not after.activity.kernel and before.is_own_complete and after.is_own_complete
    is_evident = is_known_to_run or (is_hidden and unexplained > _UNSEEN_CPUS * seconds)
    # The total falls when a process ends that nobody here waits for.
    of_others = max(after.others - before.others, after.activity.others_since(before.activity))
    other = unexplained if is_evident else min(unexplained, of_others)
    least = max(_LEAST_SECONDS, _SHARE_OF_ONE_CPU * seconds, _SHARE_OF_ALL_CPUS * len(cpus) * seconds)
    return other if other > least else 0.0


class OtherWorkWatch:
    def __init__(self, stack: Stack, testbed: Testbed, client: Client | None, findings: Findings) -> None:
        self._findings = findings
        self._instances = [each.instance for each in (*stack.services, *stack.members)]
        self._cpus = _measured_cpus(stack, testbed, client)
        self._before: dict[Host, Moment | None] = {}

    def start(self) -> None:
        self._before = {host: self._moment(host) for host in self._cpus}

    def stop(self) -> None:
        for host, before in self._before.items():
            if not before or not (after := self._moment(host)):
                continue
            has_daemon = bool(self._with_daemons(host))
            if other := other_seconds(before, after, self._cpus[host], is_known_to_run=has_daemon):
                cpus = round(other / (after.activity.uptime - before.activity.uptime), 2)
                earlier = self._findings.details.get(DETAIL)
                self._findings.details[DETAIL] = max(cpus, earlier) if isinstance(earlier, float) else cpus
                self._findings.flags.append(OTHER_WORK)

    def _with_daemons(self, host: Host) -> Sequence[Instance]:
        """Those beside whose program setup has left a process on this host."""
        return [
            each
            for each in self._instances
            if each.host is host and each.setup_left_a_process and not each.accelerator
        ]

    def _moment(self, host: Host) -> Moment | None:
        if not (activity := Activity.read(host)):
            return None
        own = activity.own | activity.kernel
        # A daemon descends from the launcher too, and only the runtime can tell the program from it.
        mixed = self._with_daemons(host)
        seconds = activity.cpu_seconds(own - activity.below(each.process.pid for each in mixed))
        return Moment(
            activity,
            own=seconds + sum(each.usage().cpu_seconds for each in mixed),
            others=activity.cpu_seconds(activity.tasks.keys() - own),
            is_own_complete=not any(activity.tasks[pid].forgets_children for pid in activity.own),
        )


def _measured_cpus(stack: Stack, testbed: Testbed, client: Client | None) -> dict[Host, set[int]]:
    """By host. Only QEMU and a proxy use the I/O cores."""
    host = stack.instance.host
    cpus: dict[Host, set[int]] = {host: set()}
    for each in (each for each in (*stack.services, *stack.members) if each.instance.is_pinned):
        uses_io = each.instance.accelerator or each.instance.proxy
        cpus[host].update(each.cores.work + (each.cores.io if uses_io else ()))
    if client:
        if testbed.remote and testbed.remote.same_machine:
            # Under its two names, each side would take the other for other work. It is flagged as shared.
            return {}
        own = client.cores
        cpus.setdefault(client.host, set()).update(own.work + (own.io if client.image else ()))
    used = cpus[host]
    used.update(*(core for core in testbed.topology if used.intersection(core)))
    return cpus
