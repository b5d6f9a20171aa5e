"""A target that a runtime's file has started."""

import math
import re
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from ipaddress import IPv4Address

from sealbench.hosts import Process
from sealbench.hosts.usage import Task, Usage
from sealbench.model.counters import IN_PROGRAM, IN_PROGRAM_AND_LIBRARY_OS
from sealbench.model.errors import HostError
from sealbench.model.trial import EMULATED, SHARED_CORES
from sealbench.runtimes.counter import Counter
from sealbench.runtimes.declared.address import parse_address
from sealbench.runtimes.declared.evidence import Source, evidence_of, is_own_address, problems_of_twin
from sealbench.runtimes.declared.keeper import NOTHING_LEFT, START_ENDED, stage_program
from sealbench.runtimes.declared.meter import Meter
from sealbench.runtimes.declared.spec import AddressSpec
from sealbench.runtimes.instance import Findings, Instance
from sealbench.runtimes.launcher import exit_on, job_exit_fault
from sealbench.runtimes.process import user_and_kernel_seconds
from sealbench.runtimes.time_split import ProcessTimes
from sealbench.tee.evidence import Evidence

_CONTAINER_UP, _CONTAINER_WAITS, _CONTAINER_GOES = (
    f"@sealbench container {each}" for each in ("is up", "waits", "goes on")
)
_GUEST_UP, _EMULATOR = "@sealbench address ", "@sealbench hypervisor TCGTCGTCGTCG"
_POLL_SECONDS, _ASK_AGAIN_SECONDS = 0.25, 1.0
# Of a container's memory. The runtime's own kernel needs some too.
_NEARLY_ALL = 0.75
_JUST_SLOW = "raise start_timeout in the plan if it is just slow"


class DeclaredInstance(Instance):
    # The file on the host whose appearance lets a job start, if the job waits for one.
    gate = ""
    # Those to which its processes were confined.
    cpus: tuple[int, ...] = ()
    memory_limit = math.inf
    is_job = False
    runs_setup_commands = False

    def __init__(self, process: Process, source: Source, timeout: float, found: Findings) -> None:
        """`found` is what is known before the start."""
        super().__init__(source.host, process, source.target, source.settings)
        self._source, self._spec, self._found = source, source.spec, found
        self._deadline = self.started + timeout
        self.meter = Meter(self.host, process)
        self.is_pinned, self.shows_output = self._spec.counted, self._spec.has_console
        self._qemu: set[str] = set()

    def boot(self) -> None:
        if self._spec.address:
            self._learn_address(self._spec.address)
        if self.shows_output and self._spec.is_container:
            self._wait(lambda: self.console.wait_for(_CONTAINER_UP, _POLL_SECONDS), "its container was up")
            # A gated job must be told first. For the rest, looking can wait until the start has been timed.
            if self.gate:
                self._look()
        elif self.shows_output and self._spec.takes == "disk":
            self._wait(self._guest_is_up, "its guest was up")
        self._note_emulation()

    def _guest_is_up(self) -> object:
        """A job's QEMU may be gone soon afterwards."""
        line = self.console.wait_for(_GUEST_UP, _POLL_SECONDS)
        self._qemu |= self.meter.qemu() if line or "kvm" not in self._qemu else set()
        return line

    def _look(self) -> None:
        if self._spec.counted and self._spec.is_container:
            self.meter.look()
        self._qemu |= set() if self.meter.sees_program else self.meter.qemu()
        self._note_emulation()

    def _note_emulation(self) -> None:
        self.accelerator = next((each for each in ("kvm", "tcg") if each in self._qemu), "")
        # A counted container shows its QEMU, if it has one. Otherwise it is the host that is emulated.
        if self.console.find(_EMULATOR) and not (self._spec.counted and self._spec.is_container):
            self.accelerator = self.accelerator or "tcg"

    def _wait(self, has_happened: Callable[[], object], what: str) -> None:
        while not has_happened():
            if (ending := self._ending_of_start()) and not has_happened():
                raise HostError(f"{ending} before {what}")
            if time.monotonic() > self._deadline:
                doing = "has ended" if self._start_status is not None else "still runs"
                seconds = time.monotonic() - self.started
                raise HostError(
                    f"{seconds:.0f} s passed before {what}, and the start command {doing}", _JUST_SLOW
                )

    def _learn_address(self, way: AddressSpec) -> None:
        def printed() -> bool:
            assert way.pattern
            is_over = bool(self.console.find(NOTHING_LEFT))
            if line := self.console.wait_for(way.pattern, _POLL_SECONDS):
                found = re.search(way.pattern, line.text)
                return self._take_address("the start command", (found and found[1]) or "")
            if is_over and not self._start_status:
                raise HostError("the start command ended, and printed no line that matches address.pattern")
            return False

        def answered() -> bool:
            is_over = self._start_status == 0
            done = self._source.run(way.command, max(_ASK_AGAIN_SECONDS, self._deadline - time.monotonic()))
            if is_over and not done.ok:
                fault = done.failure.partition(":")[0]
                raise HostError(f"the address command {fault}: {done.error_text[-300:]!r}")
            try:
                if done.ok and done.text.strip():
                    return self._take_address("the address command", done.text)
            except HostError:
                # What is still being created may have a word in the place of its address.
                if is_over:
                    raise
            time.sleep(_ASK_AGAIN_SECONDS)
            return False

        if way.is_learned:
            self._wait(printed if way.pattern else answered, "its address was known")
        else:
            self.address = str(self._source.values["address"])
            self.port = way.fixed.port if way.fixed else way.host_port
        if self.host.has_remote_client and IPv4Address(self.address).is_loopback:
            raise HostError(
                "its address is a loopback address, and its client is another machine",
                "use address.host_port, or make the host its own client",
            )
        self._source = replace(self._source, values={**self._source.values, "address": self.address})
        self._found.details["address"] = self.address + (f":{self.port}" if self.port else "")

    def _take_address(self, speaker: str, text: str) -> bool:
        try:
            self.address, self.port = parse_address(text)
        except ValueError as error:
            raise HostError(f"{speaker} printed {error}") from None
        return True

    def launch(self) -> None:
        if not self.has_setup:
            self.resume()

    def resume(self) -> None:
        if not self.gate:
            return
        self._wait(lambda: self.console.wait_for(_CONTAINER_WAITS, _POLL_SECONDS), "its job could start")
        if self._spec.counted and (self.process.cgroup or not self.meter.sees_program):
            self.cpu_seconds_before_program = self.meter.usage().cpu_seconds
        # Where nothing else adds up the memory of its processes, the container samples it.
        samples = self.meter.sees_program and not self.process.cgroup
        self.host.script('printf "$2" >"$1.new"; mv "$1.new" "$1"', self.gate, "sample" * samples)

    @property
    def seconds_in_setup(self) -> float:
        """With its wait for the host."""
        waits, goes = self.console.find(_CONTAINER_WAITS), self.console.find(_CONTAINER_GOES)
        return super().seconds_in_setup + (goes.at - waits.at if waits and goes else 0.0)

    def program_is_up(self) -> None:
        if not self.gate:
            self._look()
        if "user" in self._qemu and not self.is_job:
            backlog = stage_program(self._source.cache, self.host, "backlog")
            for pid in self.meter.qemu_pids():
                self.host.run([*self._source.enter, backlog, pid])
        if self.is_pinned and not self.meter.cpus() <= set(self.cpus):
            self._found.differences.append(
                "its runtime has undone the pinning, so it was free to use other cores"
            )
            self._found.conditions["vcpus"] = None

    @property
    def _start_status(self) -> int | None:
        found = (line := self.console.find(START_ENDED)) and re.search(START_ENDED, line.text)
        return int(found[1]) if found else None

    def ending(self) -> str | None:
        ended = self.shows_output and exit_on(self.console)
        if not ended:
            return self._ending_of_start()
        # gVisor gives status 1 to a program that the host has killed for its memory.
        is_full = ended.status and ended.usage.peak_bytes > _NEARLY_ALL * self.memory_limit
        return str(ended) + " near its memory limit" * bool(is_full)

    def _ending_of_start(self) -> str | None:
        if status := self._start_status:
            is_killed = status == 128 + signal.SIGKILL and self._spec.is_container
            return f"the start command exited with {status}" + ", as when it runs out of memory" * is_killed
        if (self._spec.counted or self.is_job) and self.console.find(NOTHING_LEFT):
            return "the start command ended, and left nothing running"
        return None if self.process.status is None else "the start command was killed"

    def diagnose(self) -> str | None:
        if self.ending() and self.process.cgroup and self.process.cgroup.counts()["oom_kill"]:
            return "the program ran out of memory: raise `memory` in the plan"
        return None

    def finish_job(self) -> str | None:
        fault = job_exit_fault(self.host, self.console)
        return self.diagnose() or fault

    def tasks(self) -> list[Task]:
        return self.meter.tasks() if self._spec.counted else []

    def usage(self) -> Usage:
        return self.meter.usage() if self._spec.counted else Usage(0.0, 0)

    def counters(self) -> list[Counter]:
        is_counted = self._spec.counted and (self.gate or not self.is_job)
        if not (is_counted and self._spec.is_container) or self.accelerator:
            return []
        # A kernel of the runtime's own, such as gVisor's, runs in user mode too.
        in_user_mode = IN_PROGRAM if self.meter.sees_program else IN_PROGRAM_AND_LIBRARY_OS
        return [ProcessTimes(lambda: user_and_kernel_seconds(self.process, self.tasks), in_user_mode)]

    def why_uncounted(self, used: Usage) -> str:
        if not self._spec.counted:
            return "it does not run below its start command, so sealbench cannot count it"
        if self.is_job and not self.gate:
            return "its job does not wait for the host, which cannot tell it from the start around it"
        if used.is_known and used.cpu_seconds <= 0 and not self.meter.sees_program:
            return "the processes below its start command used too little CPU time to be counted"
        return super().why_uncounted(used)

    def why_peak_misleads(self, peak_bytes: int) -> str:
        if self.runs_setup_commands and (self.process.cgroup or not self.meter.sees_program):
            return "its peak includes that of the setup commands"
        return self.meter.why_peak_misleads()

    def findings(self) -> Findings:
        findings, known = super().findings(), self._found
        findings.differences += known.differences
        findings.twin_differences += known.twin_differences
        findings.details |= known.details
        findings.conditions |= known.conditions
        findings.problems += [] if self.target.confidential else problems_of_twin(self._source)
        if self.accelerator:
            findings.conditions["accelerator"] = self.accelerator
            findings.flags += [EMULATED] * (self.accelerator == "tcg")
        elif self._spec.counted:
            findings.conditions["accounting"] = self.meter.accounting
        if not self.accelerator and not self.console.find(f"{_CONTAINER_UP}|{_GUEST_UP}"):
            findings.differences.append("sealbench cannot tell whether it ran under CPU emulation")
        findings.flags += [SHARED_CORES] if self._may_take_clients_cores() else []
        if "user" in self._qemu:
            findings.differences.append("its packets pass through QEMU's user-mode networking, which is slow")
        if self.setup_left_a_process:
            findings.differences.append("setup left a process running, which may be counted with the program")
        return findings

    def _may_take_clients_cores(self) -> bool:
        if self.is_job or self.is_pinned:
            return False
        return (
            is_own_address(self.host.client, self.address)
            if self.address
            else not self.host.has_remote_client
        )

    def evidence(self) -> Evidence | None:
        return evidence_of(self._source)
