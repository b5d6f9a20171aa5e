"""`unikraft`: the root as a cpio on Unikraft's ELF loader."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

from sealbench.build.cache import Image, ImageManifest
from sealbench.build.cpio import write_cpio
from sealbench.build.digests import file_digest
from sealbench.build.rootfs import Rootfs
from sealbench.build.trusted_code import program_code_bytes
from sealbench.hosts.network import Port
from sealbench.model.catalog import DATA
from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from sealbench.qemu.argv import Disk, Guest, Nic
from sealbench.runtimes.base import IMAGE, Placement, Program
from sealbench.runtimes.guest import UEFI, UEFI_TUNING, GuestInstance, GuestRuntime
from sealbench.runtimes.instance import Findings
from sealbench.runtimes.tunings import QEMU_TUNINGS
from sealbench.runtimes.unikraft.boot import (
    BOOT_DISK,
    KERNEL,
    ROOTFS,
    command_line,
    command_obstacle,
    lay_out_boot_disk,
    lay_out_root,
)
from sealbench.runtimes.unikraft.kernel import (
    BASE_RUNTIME,
    UnikraftKernel,
    configured_kernel,
    kernel_at_hand,
    unikraft_kernel,
)

_KRAFTFILE = DATA / "unikernels/Kraftfile.j2"
# The first that matches explains the others: a guest out of memory goes on to crash.
_CAUSES = {
    r"Failed to insert mrd": (
        "the firmware's memory map is too long for this kernel: "
        "build it with CONFIG_UKPLAT_MEMREGION_MAX_COUNT=256"
    ),
    r"(CRIT|ERR): .*(Cannot allocate memory|[Oo]ut of memory|Failed to allocate)": (
        "the unikernel ran out of memory: raise `memory` in the plan"
    ),
    r"ERR: +\[(appelfloader|libelf)": "Unikraft could not load the program",
    r"CRIT: ": "the unikernel crashed",
    r"Too many open files in system": "the unikernel reached its connection limit: use fewer connections",
}


class UnikraftInstance(GuestInstance):
    shows_exit = False
    # Set by Unikraft.start.
    command_line = ""

    def diagnose(self) -> str | None:
        for pattern, cause in _CAUSES.items():
            if line := self.console.find(pattern):
                return f"{cause} ({line.text.strip()[:160]})"
        return super().diagnose()

    def ending(self) -> str | None:
        ended = super().ending()
        return "the unikernel powered off" if ended and ended.endswith("state is shutdown") else ended

    def findings(self) -> Findings:
        findings = super().findings()
        findings.details["command_line"] = self.command_line
        if self.program.vcpus > 1:
            findings.differences.append(f"Unikraft uses one of the {self.program.vcpus} vCPUs")
        return findings


class Unikraft(GuestRuntime):
    name = "unikraft"
    approach = "minimal-TCB"
    tunings = QEMU_TUNINGS | UEFI_TUNING
    lacks = {  # noqa: RUF012
        "fork": "Unikraft has one process",
        "multiple-cpus": "Unikraft uses one CPU",
        "sendfile": "Unikraft's sendfile sends nothing",
        "non-pie": "Unikraft loads only position-independent programs",
        "cpu-clock": "Unikraft has no CPU-time clocks",
        "links": "a unikernel's rootfs has no links",
        "setup": "a unikernel runs one command",
        "workdir": "Unikraft starts its program in /",
        "disk": "a unikernel gets no disk",
        "exit-status": "Unikraft does not show when its program ends",
    }
    inspects_root = True
    instance_class = UnikraftInstance
    start_seconds = (0.5, 2.0)

    @classmethod
    def caveats(cls, target: Target, *, is_job: bool) -> dict[str, str]:
        boot = "A Unikraft job's CPU time includes QEMU's start and the unikernel's boot."
        return super().caveats(target, is_job=is_job) | dict.fromkeys(
            ("cpu_time", "cpu_use") if is_job else (), boot
        )

    @property
    def uses_uefi(self) -> bool:
        kernel = self.settings.unikraft_kernel
        only_efi = bool(kernel and kernel.is_file() and UnikraftKernel(kernel).is_efi)
        # The twin of a kernel that is declared fit for a TEE boots as it would there.
        return (
            only_efi
            or UEFI in self.target.tunings
            or self.target.confidential
            or bool(self.settings.unikraft_tees)
        )

    def build_checks(self) -> list[Check]:
        tee = self.target.tee
        if self.target.confidential and tee not in self.settings.unikraft_tees:
            detail = f"stock Unikraft has no support for {tee}, so it cannot boot in encrypted memory"
            remedy = f"use sealed:{tee}, or declare a kernel of your own in SEALBENCH_UNIKRAFT_TEES"
            return [Check("Unikraft", False, detail, remedy)]
        try:
            configured_kernel(self.settings, uefi=self.uses_uefi)
        except SealbenchError as error:
            return [Check("Unikraft", False, error.message, error.hint)]
        return [Check("Unikraft", True)]

    def host_checks(self) -> list[Check]:
        # First, because no hardware would fix it.
        return [*self.build_checks(), *super().host_checks()]

    def obstacle(self, root: Rootfs, program: Program) -> str | None:
        if program.command[0] in root.entry.manifest.not_pie:
            return f"{program.command[0]} is not PIE, and {self.lacks['non-pie']}"
        return command_obstacle(self._kernel_at_hand(), program)

    @property
    def connection_limit(self) -> int | None:
        return self.settings.unikraft_connections

    def programs(self) -> dict[str, str]:
        kernel = self._kernel()
        name = "unikraft (EFI)" if kernel.is_efi else "unikraft"
        return super().programs() | {name: f"{kernel.version} {file_digest(kernel.path)}"}

    def package(self, root: Rootfs, program: Program) -> Image:
        kernel = self._kernel()
        if kernel.is_efi:
            kernel.boot_files()
        kraftfile = _kraftfile(program)

        def build(entry: Path) -> ImageManifest:
            shutil.copyfile(kernel.path, entry / KERNEL)
            write_cpio(entry / ROOTFS, {"/": root.path})
            (entry / "Kraftfile").write_text(kraftfile)
            return ImageManifest(kernel=f"Unikraft {kernel.version}", packages=root.entry.packages)

        inputs = {"parts": [root.digest, root.entry.packages, file_digest(kernel.path), kraftfile]}
        return self.builder.cache.obtain("images", inputs, build, ImageManifest)

    def system_code(self, program: Program, image: Image) -> dict[str, int]:
        return {"kernel": program_code_bytes(image.path / KERNEL)}

    def guest(self, program: Program, port: Port) -> Guest:
        guest = Guest(
            program.vcpus,
            program.memory,
            Nic(port.device, port.mac),
            # The stock kernel refuses modern-only virtio, which is all that a confidential guest has.
            legacy_virtio=not self.settings.unikraft_tees,
            # A newer loader powers off when the program exits, which is before a job's usage is read.
            outlives_power_off=True,
        )
        if self.uses_uefi:
            return replace(guest, disks=(Disk(f"fat:{BOOT_DISK}", read_only=True),))
        line = command_line(self._kernel_at_hand(), program, port)
        return replace(guest, kernel=f"{IMAGE}/{KERNEL}", initrd=ROOTFS, command_line=line)

    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> GuestInstance:
        kernel = UnikraftKernel(image.path / KERNEL)
        line = command_line(kernel, program, place.port)
        lay_out_root(self.host, place)
        if self.uses_uefi:
            lay_out_boot_disk(self.host, kernel, line, place)
        instance = cast(UnikraftInstance, super().start(program, image, place, stop))
        instance.command_line = line
        return instance

    def _kernel(self) -> UnikraftKernel:
        return unikraft_kernel(self.builder, uefi=self.uses_uefi)

    def _kernel_at_hand(self) -> UnikraftKernel | None:
        return kernel_at_hand(self.builder, uefi=self.uses_uefi)


def _kraftfile(program: Program) -> str:
    from jinja2 import Template

    template: Template = Template(_KRAFTFILE.read_text(), keep_trailing_newline=True)
    return template.render(
        name=program.workload.name.lower(),
        runtime=BASE_RUNTIME,
        rootfs=ROOTFS,
        command=program.command,
        environment=dict(program.environment),
    )
