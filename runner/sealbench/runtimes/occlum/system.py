"""What Occlum's tools take for granted of the system around them, and its packages do not depend on."""

import re
from collections.abc import Sequence
from pathlib import Path

from sealbench.hosts import Host, LocalHost
from sealbench.runtimes.occlum import installation
from sealbench.runtimes.occlum.installation import Occlum

# What `occlum new` copies beside its own glibc. It looks for that at this path, wherever Occlum is.
_GLIBC = "opt/occlum/glibc/lib"
_COMPILER_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")
_DEBIAN_LIBRARIES, _OTHER_LIBRARIES = "usr/lib/x86_64-linux-gnu", "usr/lib64"
_BUILD_TOOLS = ("copy_bom", "gen_internal_conf", "occlum-protect-integrity", "sefs-cli_sim")
# Library -> the package that has it, where the library's name does not say so.
_PACKAGES = {"libfuse": "libfuse2", "libsgx_dcap_quoteverify": "libsgx-dcap-quote-verify"}


def unmet_assumption(occlum: Occlum) -> tuple[str, str] | None:
    """Why no instance can be built on this machine, and the remedy."""
    tools = [*map(occlum.program, _BUILD_TOOLS), occlum.home / "sgxsdk-tools/bin/x64/sgx_sign"]
    return _missing_for_new(installation.SYSTEM) or missing_libraries(LocalHost(), tools)


def _missing_for_new(system: Path) -> tuple[str, str] | None:
    if not (system / _GLIBC).is_dir():
        return None
    if not (system / "etc/localtime").exists():
        return "`occlum new` copies /etc/localtime, which is missing", "sudo apt-get install tzdata"
    release = system / "etc/os-release"
    if release.exists() and 'NAME="Ubuntu"' in release.read_text(errors="replace").splitlines():
        return None
    missing = [name for name in _COMPILER_LIBRARIES if not (system / _OTHER_LIBRARIES / name).exists()]
    if not missing:
        return None
    sources = " ".join(f"/{_DEBIAN_LIBRARIES}/{name}" for name in missing)
    return (
        f"on any system but Ubuntu, `occlum new` takes {' and '.join(missing)} from /{_OTHER_LIBRARIES}",
        f"sudo ln -s {sources} /{_OTHER_LIBRARIES}/",
    )


def missing_libraries(host: Host, programs: Sequence[Path]) -> tuple[str, str] | None:
    """Those that the host's loader does not find, and the remedy."""
    printed = host.run(["ldd", *map(str, programs)]).text
    # Occlum brings the simulation's libraries, and names their folder itself.
    found = re.findall(r"^\s+(\S+?)\.so\S* => not found", printed, re.MULTILINE)
    names = [name for name in dict.fromkeys(found) if not name.endswith("_sim")]
    if not names:
        return None
    packages = [_PACKAGES.get(name, name.replace("_", "-")) for name in names]
    return f"it needs {', '.join(names)}", f"install {' '.join(packages)}: see docs/how-to/occlum.md"
