"""`gramine`: the root under Gramine's library OS, in an SGX enclave or directly on Linux."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from sealbench.hosts import Process
from sealbench.images.cache import Entry
from sealbench.images.elf import code_bytes
from sealbench.images.gramine_image import (
    APPLICATION,
    DCAP,
    NONCE_VARIABLE,
    STOCK_LIBC,
    Application,
    gramine_image,
    replaced_libraries,
)
from sealbench.images.gramine_install import Gramine, find_gramine, gramine_program
from sealbench.images.root import Root
from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from sealbench.rig.network import Port
from sealbench.runtimes.base import IMAGE, Placement, Program, Site
from sealbench.runtimes.enclave import (
    ENCLAVES_LACK,
    EnclaveInstance,
    EnclaveRuntime,
    EnclaveSize,
    dotted,
    glibc_obstacle,
)
from sealbench.runtimes.instance import Findings, Instance
from sealbench.runtimes.launcher import LAUNCH, launch_argv
from sealbench.runtimes.process import spawn_on_bridge
from sealbench.tee import sgx
from sealbench.tee.evidence import fresh_nonce

_QUOTE_LINE = r"@sealbench quote (\d+\.\d+) ([0-9a-f]+)$"
_CAUSES = {
    r"no available TCS pages": "the enclave ran out of threads: raise enclave.threads in the plan",
    r"Out-of-memory in library OS|Out of PAL memory": "the enclave ran out of memory: raise enclave.size",
    r"enable_stats = true' is specified in non-debug": "the tuning stats needs a debug build of Gramine",
    r"Hash of trusted file .* does not match": "a file differs from the one that was signed",
    r"cannot get a quote|aesm_service returned error|Cannot connect to AESM": (
        "the host gives no DCAP quote: check aesmd and its PCCS, or drop the tuning dcap"
    ),
}


def _loader(target: Target) -> str:
    return "gramine-sgx" if target.confidential else "gramine-direct"


class GramineInstance(EnclaveInstance):
    def __init__(
        self, site: Site, process: Process, program: Program, image: Entry, place: Placement, nonce: bytes
    ) -> None:
        super().__init__(site, process, program, image, place)
        self._nonce = nonce
        self._manifest = image.path / f"{APPLICATION}.manifest"

    def diagnose(self) -> str | None:
        return next((cause for pattern, cause in _CAUSES.items() if self.console.find(pattern)), None)

    def quote(self) -> sgx.Quote | None:
        found = re.search(_QUOTE_LINE, self.console.text(), re.MULTILINE) if self._nonce else None
        return sgx.Quote(bytes.fromhex(found[2]), self._nonce, float(found[1])) if found else None

    def findings(self) -> Findings:
        findings = super().findings()
        findings.files[self._manifest.name] = self._manifest.read_bytes()
        if self.console.find("Emulating a raw system"):
            findings.differences.append(
                "system calls that bypass Gramine's glibc are trapped, which is slower"
            )
        return findings


class GramineRuntime(EnclaveRuntime):
    name = "gramine"
    tunings = {  # noqa: RUF012
        "allowed-files": "insecure: files are read without checking their hashes",
        "debug": "insecure: the host can read the enclave",
        "exitless": "insecure: host threads make the system calls, so that the enclave need not exit",
        "no-pointer-checks": "skip the check of the pointers in system calls",
        "preheat": "touch every page of the enclave at its start",
        "stats": "insecure: count the enclave's entries and exits",
        STOCK_LIBC: "keep the root's glibc, whose system calls must be trapped",
        DCAP: "get a DCAP quote before the program starts",
    }
    lacks = ENCLAVES_LACK | {"cpu-clock": "CPU times are wrong inside Gramine"}
    start_seconds = (3.0, 3.0)

    def build_checks(self, site: Site, target: Target) -> list[Check]:
        signing = ["gramine-sgx-sign", "gramine-sgx-sigstruct-view"] if target.confidential else []
        try:
            gramine = self._installed(site, target)
            for name in ("gramine-manifest", *signing):
                gramine_program(site.settings, name)
        except SealbenchError as error:
            return [Check("Gramine", False, error.message, error.hint)]
        # An older Gramine may die of the signal that asks for its statistics.
        if "stats" in target.tunings and (gramine.version < (1, 9) or "debug" not in target.tunings):
            detail = "the tuning stats needs a debug enclave and a debug build of Gramine 1.9 or newer"
            return [Check("Gramine", False, detail, "add the tuning debug, or upgrade Gramine")]
        return [Check("Gramine", True, dotted(gramine.version))]

    def obstacle(self, site: Site, root: Root, program: Program) -> str | None:
        gramine = self._installed(site, program.target)
        if replaced_libraries(gramine, root, program.target.tunings) and (
            reason := glibc_obstacle(root, "Gramine", gramine.glibc)
        ):
            return f"{reason}, or add the tuning {STOCK_LIBC}"
        return None

    def programs(self, site: Site, target: Target) -> dict[str, str]:
        loader = gramine_program(site.settings, _loader(target))
        return {"gramine": site.host.check([str(loader), "--version"]).strip()}

    def package(self, site: Site, root: Root, program: Program) -> Entry:
        target, size = program.target, EnclaveSize.of(site, program)
        gramine = self._installed(site, target)
        differences = [f"{name}: {self.tunings[name]}" for name in target.tunings]
        if replaced_libraries(gramine, root, target.tunings):
            differences.append(f"Gramine's glibc {dotted(gramine.glibc)} stands in for the root's")
        if gramine.version < (1, 7):
            differences.append("insecure: Gramine 1.6 passes eventfd through to the host")
        if program.uses_overlay:
            differences.append("the sweep's certificates are read without a hash check")
        if target.confidential:
            differences.append(str(size))
        application = Application(
            program.command,
            program.environment,
            target.tunings,
            size.size,
            size.threads,
            size.edmm,
            overlay=program.uses_overlay,
            sgx=target.confidential,
        )
        return gramine_image(site.builder, gramine, root, application, {"differences": differences})

    def trusted_code(self, site: Site, root: Root, program: Program, image: Entry) -> dict[str, int]:
        target = program.target
        gramine = self._installed(site, target)
        replaced = replaced_libraries(gramine, root, target.tunings)
        sizes = root.code_bytes | {path: code_bytes(file) for path, file in replaced.items()}
        return {
            "kernel": sum(map(code_bytes, gramine.library_os(sgx=target.confidential))),
            "workload": sum(sizes.values()),
            "agent": code_bytes(image.path / "gramine/quote"),
        }

    def argv(self, site: Site, program: Program, port: Port, nonce: bytes = b"") -> list[str]:
        target = program.target
        loader = site.settings.find_program(_loader(target)) or Path("/usr/bin", _loader(target))
        environment = {"PATH": os.defpath} | ({NONCE_VARIABLE: nonce.hex()} if nonce else {})
        # An enclave's own size is its limit.
        memory = None if target.confidential else program.memory
        return launch_argv(
            f"{IMAGE}/{LAUNCH}", [str(loader), f"{IMAGE}/{APPLICATION}"], environment, memory=memory
        )

    def start(
        self, site: Site, program: Program, image: Entry, place: Placement, stop: ExitStack
    ) -> Instance:
        target = program.target
        nonce = fresh_nonce() if target.confidential and DCAP in target.tunings else b""
        process = spawn_on_bridge(site, self.argv(site, program, place.port, nonce), place, stop)
        return GramineInstance(site, process, program, image, place, nonce)

    @staticmethod
    def _installed(site: Site, target: Target) -> Gramine:
        return find_gramine(site.settings, _loader(target))
