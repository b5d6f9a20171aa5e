"""What the enclave runtimes have in common: their size, their host's SGX, and their evidence."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar

from sealbench.build.cache import Image
from sealbench.build.rootfs import Rootfs
from sealbench.hosts import Process
from sealbench.model.checks import Check
from sealbench.model.counters import IN_PROGRAM_AND_LIBRARY_OS
from sealbench.model.errors import HostError
from sealbench.model.quantities import format_size
from sealbench.model.startable import Need
from sealbench.runtimes.base import Placement, Program, Proxy, Runtime, Tuning
from sealbench.runtimes.instance import Findings
from sealbench.runtimes.process import ProcessInstance
from sealbench.tee import host_checks, sgx
from sealbench.tee.evidence import Evidence

# The library OS's own helpers and a program's housekeeping threads, besides one for each vCPU.
_SPARE_THREADS = 8
_MAPPING_POLL = 0.02
_NO_EDMM, _DROP_EDMM = "this host has no EDMM", "set enclave.edmm = false in the plan"

TRANSITIONS = ("enclave_entries", "enclave_exits", "enclave_async_exits")
ENCLAVES_LACK: dict[Need, str] = {
    "links": "an enclave's rootfs has no links",
    "disk": "an enclave gets no scratch disk",
    "setup": "an enclave runs one command",
    "icmp": "the host's kernel would answer in the enclave's place",
}


@dataclass(frozen=True)
class EnclaveSize:
    size: int
    threads: int
    edmm: bool

    def __str__(self) -> str:
        return f"an enclave of {format_size(self.size)} and {self.threads} threads" + (
            ", with EDMM" if self.edmm else ""
        )


class Debug(Tuning):
    name = "debug"
    summary = "insecure: the host can read the enclave"


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def glibc_obstacle(root: Rootfs, program: Program, runtime: str, offered: tuple[int, ...]) -> str | None:
    """For a runtime that puts its own glibc in the place of the root's."""
    if (needed := root.entry.manifest.glibc_needed) <= offered:
        return None
    suites = {} if program.workload.suite else _SUITE_GLIBC
    fitting = next((suite for suite, glibc in suites.items() if glibc <= offered), None)
    remedy = (
        f"take every root from an older Debian with --suite {fitting}" if fitting else f"upgrade {runtime}"
    )
    return f"it needs glibc {dotted(needed)}, and {runtime} brings {dotted(offered)}: {remedy}"


# Newest first. No program of a suite needs a newer glibc than the suite's own.
_SUITE_GLIBC = {"trixie": (2, 41), "bookworm": (2, 36), "bullseye": (2, 31)}


class EnclaveInstance(ProcessInstance):
    # A regular expression for the console -> what it means. The first match explains the others.
    causes: ClassVar[Mapping[str, str]] = {}
    # What cannot be left out of a plain command's time.
    also_timed: ClassVar[str]
    in_user_mode = IN_PROGRAM_AND_LIBRARY_OS

    def __init__(
        self, runtime: Runtime, process: Process, program: Program, image: Image, place: Placement
    ) -> None:
        super().__init__(runtime.host, process, runtime.target, runtime.settings)
        self.program, self.image = program, image
        self.enclave = image.manifest.enclave
        self._place, self._tunings = place, runtime.chosen(Tuning)
        self._mapped: Evidence | None = None

    def diagnose(self) -> str | None:
        shown = (cause for pattern, cause in self.causes.items() if self.console.find(pattern))
        return super().diagnose() or next(shown, None)

    def boot(self) -> None:
        # Looked for now, because a short job may be gone by the time it has reported.
        while self.target.confidential and not (self._mapped and self._mapped.mappings):
            if failure := self.failure():
                raise HostError(f"{failure} before it had mapped {sgx.DEVICE}")
            if time.monotonic() > self._place.deadline:
                raise HostError(f"no process mapped {sgx.DEVICE} in time", "raise start_timeout in the plan")
            time.sleep(_MAPPING_POLL)
            self._mapped = self._evidence([task.pid for task in self.tasks()], None)

    def quote(self) -> sgx.Quote | None:
        return None

    def findings(self) -> Findings:
        findings = super().findings()
        findings.details["enclave"] = self.enclave
        remarks = (each.remark(self.program, self._place.cores) for each in self._tunings)
        findings.differences += filter(None, remarks)
        if self.program.is_plain:
            findings.differences.append(f"its time includes {self.also_timed}")
        if self._mapped:
            findings.details[sgx.Sgx.name] = asdict(sgx.capabilities(self.host))
        return findings

    def evidence(self) -> Evidence | None:
        if not self._mapped:
            return None
        return self._evidence([], self.quote()).model_copy(update={"mappings": self._mapped.mappings})

    def _evidence(self, pids: list[int], quote: sgx.Quote | None) -> Evidence:
        debug, mrenclave = self.enclave["debug"], self.enclave["mrenclave"]
        return sgx.mapping_evidence(self.host, pids, debug=debug, mrenclave=mrenclave, quote=quote)


class EnclaveRuntime(Runtime):
    approach = "process-based"
    tees: ClassVar[tuple[str, ...]] = (sgx.Sgx.name,)
    inspects_root = True
    # A library OS protects the program from the host, and not the host from the program.
    is_sandbox = False

    @property
    def measured(self) -> str:
        """What MRENCLAVE covers."""
        return "MRENCLAVE covers the library OS and its configuration."

    @property
    def tuned_differences(self) -> list[str]:
        return [f"{each.name}: {each.summary}" for each in self.chosen(Tuning) if each.name != Proxy.name]

    def size(self, program: Program) -> EnclaveSize:
        """The plan's values; otherwise the target's size, or the workload's needs if they are larger."""
        asked, needed = self.sizing.enclave, program.workload.enclave
        return EnclaveSize(
            asked.size or max(needed.size or 0, 1 << (program.memory - 1).bit_length()),
            asked.threads or max(needed.threads or 0, program.vcpus + _SPARE_THREADS),
            bool(needed.edmm if asked.edmm is None else asked.edmm),
        )

    def _lacks_edmm(self) -> bool:
        return sgx.capabilities(self.host).edmm is False

    def host_checks(self) -> list[Check]:
        if not self.target.confidential:
            return []
        checks = host_checks.checks(self.host, self.settings, self.target.tee)
        if self.sizing.enclave.edmm and self._lacks_edmm():
            checks.append(Check("EDMM", False, _NO_EDMM, _DROP_EDMM))
        return checks

    def refusal(self, program: Program) -> str | None:
        # A workload can ask for EDMM itself, which the checks of a target cannot know.
        asked = self.target.confidential and self.size(program).edmm
        return f"{_NO_EDMM}: {_DROP_EDMM}" if asked and self._lacks_edmm() else super().refusal(program)

    def expected_measurements(self, program: Program, image: Image) -> dict[str, str]:
        enclave = image.manifest.enclave
        digests = {key: enclave[key] for key in ("mrenclave", "mrsigner") if key in enclave}
        note = f"{self.measured} MRSIGNER names only the signing key."
        return digests | {"launch_note": note} if digests else {}
