"""`microvm`: Linux with a tiny init, the control agent and the root, all in the initramfs."""

from sealbench.build.builder import Builder
from sealbench.build.cache import Image
from sealbench.build.compiler import launch_and_probe
from sealbench.build.rootfs import Rootfs
from sealbench.hosts.network import Port
from sealbench.model.checks import Check
from sealbench.qemu.argv import Guest
from sealbench.runtimes.base import Program
from sealbench.runtimes.linux.base import KernelTuning, LinuxRuntime, linux_guest
from sealbench.runtimes.linux.compiled_kernel import build_check, compiled_kernel
from sealbench.runtimes.linux.data_disk import with_data_driver
from sealbench.runtimes.linux.images import WORKLOAD_ROOT, agent_rootfs, busybox_rootfs, initramfs_image
from sealbench.runtimes.linux.kernel import Kernel
from sealbench.runtimes.linux.kernel_config import LEAN_KERNEL
from sealbench.runtimes.linux.trusted_code import initramfs_code
from sealbench.runtimes.tunings import Running, Uefi


class Lean(KernelTuning):
    name = "lean"
    summary = "a minimal Linux, compiled once from Debian's source"
    lacks = {  # noqa: RUF012
        "disk": "the lean kernel has no file system for one",
        "data": "the lean kernel has no file system for it",
    }

    def build_checks(self) -> list[Check]:
        return [build_check(self.name, LEAN_KERNEL.compressor)]

    def kernel(self, builder: Builder) -> Kernel:
        return compiled_kernel(builder, LEAN_KERNEL)

    def fault(self, running: Running) -> str | None:
        assert running.shell
        release = running.shell.check(["cat", "/proc/sys/kernel/osrelease"]).strip()
        return None if release.endswith(f"-{LEAN_KERNEL.name}") else f"the guest runs Linux {release}"


class MicroVm(LinuxRuntime):
    name = "microvm"
    tunings = (*LinuxRuntime.tunings, Uefi, Lean)
    start_seconds = (1.5, 6.0)

    def package(self, root: Rootfs, program: Program) -> Image:
        label = f"{program.workload.name} for {self.name}"
        with self.builder.meanwhile(busybox_rootfs, agent_rootfs, launch_and_probe):
            kernel = self.kernel()
        image = initramfs_image(self.builder, kernel, {WORKLOAD_ROOT: root}, label)
        return self.with_storage(program, with_data_driver(self.builder, kernel, image, program))

    def system_code(self, program: Program, image: Image) -> dict[str, int]:
        code = initramfs_code(self.builder, self.kernel())
        return code | {"kernel": code["kernel"] + image.manifest.module_code_bytes}

    def guest(self, program: Program, port: Port) -> Guest:
        return self.with_disks(linux_guest(program.vcpus, program.memory, port), program)
