"""`sealed`: Linux cut down to one program, with no shell, agent or writable disk."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from sealbench.build.builder import Builder
from sealbench.build.cache import Image
from sealbench.build.rootfs import Rootfs
from sealbench.hosts.network import CLIENT_PORT, Port
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.target import Target
from sealbench.model.workload import Workload
from sealbench.qemu.argv import SERIAL_SOCKET, Guest
from sealbench.runtimes.base import Placement, Program, Proxy
from sealbench.runtimes.container import as_in_container
from sealbench.runtimes.counter import Absent, Counter
from sealbench.runtimes.deployment import guest_deployment
from sealbench.runtimes.guest import GuestInstance, GuestRuntime
from sealbench.runtimes.guest_counters import BounceBuffers
from sealbench.runtimes.linux.base import KernelTuning, linux_guest
from sealbench.runtimes.linux.boot_options import LINUX_TUNINGS, Swiotlb
from sealbench.runtimes.linux.compiled_kernel import build_check, compiled_kernel, is_compiled
from sealbench.runtimes.linux.console import LinuxConsoleInstance
from sealbench.runtimes.linux.data_disk import (
    VERITY_OPTIONS,
    place_descriptor,
    with_data_disk,
    with_data_layout,
)
from sealbench.runtimes.linux.kernel import Kernel, debian_kernel
from sealbench.runtimes.linux.kernel_config import SEALED_KERNEL, Recipe
from sealbench.runtimes.linux.sealed.image import Sealing, sealed_image
from sealbench.runtimes.linux.sealed.port import InitPort, network_place
from sealbench.runtimes.linux.trusted_code import kernel_code
from sealbench.runtimes.tunings import Uefi
from sealbench.tee.attestation.collect import REPORT_TIMEOUT, sent_evidence
from sealbench.tee.evidence import Evidence
from sealbench.tee.failures import software_remedy
from sealbench.tee.vm import find_vm_tee

_READY_LINE = "@sealbench ready"
_WRONG_BLOCK = r"verity: .* block \d+ is corrupted"
_HEALTH_INTERVAL = 0.5


class StockKernel(KernelTuning):
    name = "stock-kernel"
    summary = "Debian's kernel, which needs no compiling"

    def kernel(self, builder: Builder) -> Kernel:
        return debian_kernel(builder)


def _recipe(workload: Workload) -> Recipe:
    added = {*workload.kernel_options, *(VERITY_OPTIONS if workload.data else ())}
    return replace(SEALED_KERNEL, added=tuple(sorted(added)))


class SealedInstance(LinuxConsoleInstance):
    _init: InitPort

    def boot(self) -> None:
        super().boot()
        place = self.place
        connection = self.machine.open_socket(SERIAL_SOCKET, place.deadline)
        self._init = InitPort(connection, self.host.patience(REPORT_TIMEOUT))
        # What is sent before the init has opened its port is lost.
        while not self.console.wait_for(_READY_LINE, _HEALTH_INTERVAL):
            self.machine.check_alive()
            if time.monotonic() > place.deadline:
                raise HostError("the guest did not finish booting in time", "raise start_timeout in the plan")
        if self.platform.private_memory:
            self.allocate_bounce_buffers(self.console.text())
        self._init.send(
            network_place(place.port), *(place.overlay[name] for name in Sealing(self.program).secrets)
        )

    def launch(self) -> None:
        # Its writable folders need no copying.
        self.has_setup = bool(self.program.setup)
        self.note_launch()
        self._init.send(b"q" if self.program.is_plain else b"")

    def resume(self) -> None:
        self.note_resume()
        self._init.send(b"")

    def counters(self) -> list[Counter]:
        hidden = Absent(BounceBuffers.metrics, "a sealed guest tells the host nothing of them")
        bounces = self.target.confidential or Swiotlb.is_in(self.target)
        return [*([hidden] if bounces else []), *super().counters()]

    def diagnose(self) -> str | None:
        if self.console.find(_WRONG_BLOCK):
            return "its data does not match the hash tree that was measured"
        return super().diagnose()

    def evidence(self) -> Evidence:
        tee = find_vm_tee(self.target.tee)
        boot = tee.expected_boot(self.guest, self.image.path)
        return sent_evidence(self._init.report, tee, self.machine.qmp, self.expected, boot)


class Sealed(GuestRuntime):
    name = "sealed"
    approach = "minimal-TCB"
    tunings = (*LINUX_TUNINGS, Uefi, StockKernel, Proxy)
    lacks = {"disk": "a sealed guest writes to no disk"}  # noqa: RUF012
    boots_linux = small_firmware = takes_data = data_on_disk = True
    ipv6_remedy = ', or set kernel_options = ["IPV6"]'
    instance_class = SealedInstance
    start_seconds = (0.5, 2.0)

    def build_checks(self) -> list[Check]:
        if self.chosen(KernelTuning):
            return super().build_checks()
        check = build_check(self.name, SEALED_KERNEL.compressor)
        return [check if check.ok else replace(check, remedy=f"{check.remedy}, or add +{StockKernel.name}")]

    def host_checks(self) -> list[Check]:
        checks = super().host_checks()
        if all(check.ok for check in checks) and (fault := self._unmeasured()):
            checks.append(Check("firmware", False, *fault))
        return checks

    def _unmeasured(self) -> tuple[str, str] | None:
        """Why the firmware would boot another kernel unnoticed, and the remedy."""
        if not self.target.confidential:
            return None
        tee = find_vm_tee(self.target.tee)
        if tee.covers_boot(firmware := self.choice.stack(tee).firmware):
            return None
        remedy = software_remedy(self.host, self.settings, tee, "firmware")
        return f"{firmware.path} leaves the kernel, the initramfs and the arguments unmeasured", remedy

    def prebuilt_target(self, workloads: Sequence[Workload]) -> Target:
        if self.chosen(KernelTuning) or all(is_compiled(self.builder, _recipe(each)) for each in workloads):
            return self.target
        return self.target.with_tunings(StockKernel.name)

    def kernel(self, program: Program) -> Kernel:
        tuned, recipe = self.chosen(KernelTuning), _recipe(program.workload)
        kernel = tuned[0].kernel(self.builder) if tuned else compiled_kernel(self.builder, recipe)
        kernel.check_supports(self.target.tee)
        return kernel

    def package(self, root: Rootfs, program: Program) -> Image:
        image = sealed_image(self.builder, self.kernel(program), root, as_in_container(root, program))
        return with_data_layout(self.builder, image, program, verified=True)

    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> GuestInstance:
        place_descriptor(program, image, place)
        return super().start(program, image, place, stop)

    def expected_measurements(self, program: Program, image: Image) -> dict[str, str]:
        if fault := self._unmeasured():
            return {"launch_note": f"{fault[0]}: {fault[1]}"}
        return super().expected_measurements(program, image)

    def system_code(self, program: Program, image: Image) -> dict[str, int]:
        kernel = kernel_code(self.builder.cache, self.kernel(program))["image"]
        return {"kernel": kernel + image.manifest.module_code_bytes, "system": image.manifest.init_code_bytes}

    def guest(self, program: Program, port: Port) -> Guest:
        guest = with_data_disk(linux_guest(program.vcpus, program.memory, port), program)
        return replace(guest, agent=False, serial_port=True)

    def tuned_guest(self, program: Program, port: Port, cpus: tuple[int, ...] = ()) -> Guest:
        return replace(super().tuned_guest(program, port, cpus), command_line=Sealing(program).command_line)

    def deployment(self, program: Program) -> dict[str, list[str]]:
        """Without the words that are for the init."""
        return guest_deployment(self.platform, super().tuned_guest(program, CLIENT_PORT))
