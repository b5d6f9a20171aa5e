"""The build of gramineproject/gramine-tdx that the user has installed."""

import re
from dataclasses import dataclass
from pathlib import Path

from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings

# The release that it was forked from. Its launchers state none.
VERSION = (1, 6)
_GET_IT = (
    "build https://github.com/gramineproject/gramine-tdx with meson's -Dvm=enabled -Dtdx=enabled "
    "-Ddirect=enabled, after td-shim; see docs/reference/runtimes.md"
)


@dataclass(frozen=True)
class GramineVmKernel:
    # The layer that drives the machine, and the library OS above it.
    pal: Path
    library_os: Path
    # Its own small BIOS; or td-shim, with the layer linked in.
    firmware: Path

    @property
    def files(self) -> tuple[Path, ...]:
        return self.pal, self.library_os, self.firmware


def find_vm_kernel(settings: Settings, *, confidential: bool) -> GramineVmKernel:
    """The launcher only says where the files are. It is never run: it would share the host's whole root."""
    name, variable = ("gramine-tdx", "TDSHIM_PAL_PATH") if confidential else ("gramine-vm", "BIOS_PATH")
    if not (launcher := settings.find_program(name)):
        raise SealbenchError(f"{name} is not installed", _GET_IT)
    if not (found := re.search(rf'^{variable}="(/.+)"$', launcher.read_text(errors="replace"), re.MULTILINE)):
        raise SealbenchError(f"{launcher} is not Gramine's own {name}", _GET_IT)
    firmware = Path(found[1])
    kernel = GramineVmKernel(firmware.with_name("pal"), firmware.parent.with_name("libsysdb.so"), firmware)
    if missing := next((file for file in kernel.files if not file.is_file()), None):
        raise SealbenchError(f"{name} lacks {missing}", _GET_IT)
    return kernel
