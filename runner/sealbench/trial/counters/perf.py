"""The costly counters: perf, attached to the target's processes for as long as the window lasts."""

import collections
import re
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import ClassVar

from sealbench.hosts import Host
from sealbench.model.target import Target
from sealbench.runtimes.counter import AbsentError, Counter, Tally, counts
from sealbench.runtimes.guest_counters import EMULATED

_WITH_PIPES = 'cd "$1"; shift; mkfifo control ack stop; exec "$@"'
_DISABLED = ("--delay=-1", "--control=fifo:control,ack")
# perf stays attached while this runs, which is until a line is written to the pipe.
_HOLD = 'exec 3<>stop; echo "@sealbench attached"; read -r _ <&3'
_ATTACH_TIMEOUT = 30.0
_DECODE_TIMEOUT = 1800.0
_MOST_ADDRESSES = 10


class PerfCounter(Counter):
    # How the names of all its metrics begin, and those of the cheap ones that they replace.
    prefixes: ClassVar[tuple[str, ...]]

    def __init__(self, host: Host, pids: Sequence[int]) -> None:
        self.host, self._pids = host, pids

    @classmethod
    @abstractmethod
    def obstacle(cls, host: Host, target: Target, accelerator: str) -> str | None:
        """Why no start is worth making for it."""

    @abstractmethod
    def arguments(self) -> list[str]: ...

    def prepare(self, cleanup: ExitStack) -> None:
        if not self._pids:
            raise AbsentError("the program ended before perf could attach")
        self.folder = cleanup.enter_context(self.host.scratch())
        perf = ["perf", *self.arguments(), *_DISABLED, "--pid", ",".join(map(str, self._pids))]
        argv = ["sh", "-ec", _WITH_PIPES, "sh", self.folder, *perf, "--", "sh", "-ec", _HOLD]
        self.process = cleanup.enter_context(self.host.spawn(argv))
        if not self.process.console.wait_until(self.host.deadline(_ATTACH_TIMEOUT), "@sealbench attached"):
            raise AbsentError(f"perf could not attach: {_gist(self.process.console.text())}")

    def start(self) -> None:
        self.host.script('echo enable 1<>"$1/control"; read -r _ <"$1/ack"', self.folder)

    def stop(self) -> None:
        self.host.script('echo 1<>"$1/stop"', self.folder)

    def finish(self) -> str:
        """What perf printed."""
        status = self.process.wait(self.host.patience(_DECODE_TIMEOUT))
        if status != 0:
            raise AbsentError(f"perf failed: {_gist(self.process.console.ending(3))}")
        return self.process.console.text()


def _gist(text: str) -> str:
    return " ".join(text.split())[:200]


@cache
def _try_events(host: Host, events: tuple[str, ...]) -> str:
    """What `perf stat` prints for them."""
    done = host.run(["perf", "stat", "-x", ",", "-e", ",".join(events), "--", "true"])
    if done.status == 127:
        raise AbsentError("perf is not installed: sudo apt-get install linux-perf")
    if not done.ok:
        raise AbsentError(f"perf is refused, and usually needs root ({_gist(done.error_text)})")
    return done.error_text


class CpuEvents(PerfCounter):
    # GH counts both inside a guest and on the host.
    events: ClassVar[dict[str, str]] = {
        "instructions": "instructions:GH",
        "branch_misses": "branch-misses:GH",
        "dtlb_misses": "dTLB-load-misses:GH",
        "itlb_misses": "iTLB-load-misses:GH",
        "l1d_misses": "L1-dcache-load-misses:GH",
        "l1i_misses": "L1-icache-load-misses:GH",
    }
    metrics = prefixes = tuple(events)

    @classmethod
    def obstacle(cls, host: Host, target: Target, accelerator: str) -> str | None:
        if accelerator == "tcg":
            return "the CPU's counters would describe the emulator, and not the guest"
        if target.tee_facts.hides_cpu_counters:
            return f"the host's CPU counters do not see inside {target.tee}"
        if (host.read("/proc/sys/kernel/perf_event_paranoid") or "") not in ("-1", "0", "1") and (
            host.check(["id", "-u"]).strip() != "0"
        ):
            return "perf may not count the kernel's work: run as root, or set kernel.perf_event_paranoid=1"
        try:
            tried = _try_events(host, tuple(cls.events.values()))
        except AbsentError as error:
            return str(error)
        return None if re.search(r"^\d", tried, re.MULTILINE) else "this host's CPU offers perf no counters"

    def arguments(self) -> list[str]:
        return ["stat", "-x", ",", "-e", ",".join(self.events.values())]

    def tally(self) -> Tally:
        tally = Tally(raw=self.finish())
        for metric, event in self.events.items():
            # perf leaves the modifiers off some names.
            row = re.search(rf"^([^,\n]+),[^,\n]*,{event.partition(':')[0]}[:,]", tally.raw, re.MULTILINE)
            value = row[1] if row else "nothing"
            if value.isdecimal() and int(value):
                tally.totals += counts({metric: int(value)})
            else:
                tally.absent[metric] = f"perf gives {value} for {event}"
        return tally


_TRACEPOINTS = tuple(f"kvm:kvm_{name}" for name in ("exit", "mmio", "fast_mmio", "msr", "vmgexit_enter"))
# A read that QEMU must answer is traced twice, and the first time as `unsatisfied-read`.
_TRACED = (
    r"exit_reason [0-9a-f]+|reason [A-Za-z0-9_]+|msr_(read|write) [0-9a-f]+"
    r"|mmio (at|(read|write) len [0-9]+) gpa 0x[0-9a-f]+"
)
# A busy guest leaves millions of events, so they are counted where they lie.
_DECODE = """
cd "$1"; export LC_ALL=C
{ perf script -i perf.data -F event,trace || touch failed; } | grep -oE "$2" | sort -T . | uniq -c
[ ! -e failed ]
"""
_LOST = r"(?i)\blost \d"
# What a guest under SEV-ES or SNP asks the host for: see the GHCB specification.
_REQUESTS = {
    "72": "cpuid",
    "7b": "io",
    "7c": "msr",
    "81": "hypercall",
    "80000001": "mmio_read",
    "80000002": "mmio_write",
    "80000010": "page_state_change",
}


class ExitTrace(PerfCounter):
    metrics = ("exit_reasons", "mmio", "msr")
    prefixes = (*metrics, "vm_exits.", "vmgexit.")

    @classmethod
    def obstacle(cls, host: Host, target: Target, accelerator: str) -> str | None:
        if accelerator != "kvm":
            return EMULATED if accelerator else "a process makes no VM exits"
        try:
            _try_events(host, _TRACEPOINTS)
        except AbsentError as error:
            return str(error)
        return None

    def arguments(self) -> list[str]:
        quiet = ["--no-buildid", "--no-buildid-cache"]
        return ["record", *quiet, "-m", "1024", "-o", "perf.data", "-e", ",".join(_TRACEPOINTS)]

    def summary(self) -> str:
        """A line for each kind of event, with its count."""
        recorded = self.finish()
        done = self.host.run(["sh", "-ec", _DECODE, "sh", self.folder, _TRACED], timeout=_DECODE_TIMEOUT)
        if not done.ok:
            raise AbsentError(f"perf script {_gist(done.failure)}")
        if re.search(_LOST, recorded + done.error_text):
            raise AbsentError(
                "perf lost events, so its counts are too low: shorten the run or lower the load"
            )
        return done.text

    def tally(self) -> Tally:
        return read_trace(self.summary())


def read_trace(summary: str) -> Tally:
    kinds = {kind: collections.Counter[str]() for kind in ("vm_exits", "vmgexit", "mmio", "msr")}
    for count, word, *_, last in map(str.split, summary.splitlines()):
        if word == "reason":
            kinds["vm_exits"][last.lower().removeprefix("exit_")] += int(count)
        elif word == "exit_reason":
            kinds["vmgexit"][_REQUESTS.get(last, f"0x{last}")] += int(count)
        else:
            kinds[word.partition("_")[0]][f"{int(last, 16):#x}"] += int(count)
    tally = Tally(raw=summary)
    for kind, found in kinds.items():
        addresses = kind in ("mmio", "msr")
        ranked = found.most_common(_MOST_ADDRESSES if addresses else None)
        tally.totals += counts({f"{kind}.{name}": count for name, count in ranked})
        if not found and kind != "vmgexit":
            tally.absent[kind if addresses else "exit_reasons"] = "KVM traced none"
    return tally


COSTLY: dict[str, type[PerfCounter]] = {"cpu": CpuEvents, "exits": ExitTrace}
