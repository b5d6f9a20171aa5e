"""The two files that describe an Occlum instance: its copy_bom file and its Occlum.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sealbench.build.digests import walk
from sealbench.build.minimal_rootfs import LIBRARY_FOLDER, LOADER
from sealbench.build.rootfs import Rootfs
from sealbench.model.catalog import DATA
from sealbench.model.quantities import MIB
from sealbench.model.startable import OVERLAY
from sealbench.runtimes.container import TMP
from sealbench.runtimes.occlum.installation import Occlum

# Links in the instance while it is built, which keep this machine's paths out of the copy_bom file.
ROOT_LINK, GLIBC_LINK = "root", "glibc"

_FIXED_PART = DATA / "sgx-manifests/occlum/Occlum.json"
# An older glibc loads a library to read /etc/passwd.
_BUILT_IN_NSS = (2, 34)
_LIBRARY_OS_CODE = 32 * MIB
_LEAST_KERNEL_HEAP = 32 * MIB
_KERNEL_STACK = MIB
# The program's first stack and its brk heap take 40 MiB of this.
_LEAST_USER_SPACE = 64 * MIB


@dataclass(frozen=True)
class OcclumApplication:
    entry_point: str
    environment: Mapping[str, str]
    size: int
    threads: int
    edmm: bool
    debug: bool
    # The host's folder to show at OVERLAY, relative to the instance.
    overlay: str | None
    sgx: bool
    # Whether the root has files in /tmp, which a file system in memory would hide.
    keeps_tmp: bool = False

    @property
    def kernel_heap(self) -> int:
        """It also holds /tmp."""
        return max(_LEAST_KERNEL_HEAP, self.size // 8)

    @property
    def user_space(self) -> int:
        """Occlum has no setting for the whole enclave, so the program gets what the rest leaves."""
        return self.size - self.kernel_heap - self.threads * _KERNEL_STACK - _LIBRARY_OS_CODE

    @property
    def fits(self) -> bool:
        return self.user_space >= _LEAST_USER_SPACE


def own_libraries(occlum: Occlum, root: Rootfs) -> dict[str, Path]:
    """Occlum's glibc, which calls the library OS directly, by the path that each file takes in the root."""
    system = [path for path in root.code_bytes if path == LOADER or path.startswith(f"{LIBRARY_FOLDER}/")]
    if system and occlum.glibc < _BUILT_IN_NSS:
        system.append(f"{LIBRARY_FOLDER}/libnss_files.so.2")
    return {path: own for path in system if (own := occlum.glibc_folder / Path(path).name).is_file()}


def bill_of_materials(occlum: Occlum, root: Rootfs) -> dict[str, Any]:
    """File by file: for a whole folder, copy_bom adds the libraries of the machine that it runs on."""
    folders: dict[str, dict[str, list[dict[str, object]]]] = {"/": {}}
    origins = {}
    for name, file in walk(root.path):
        if file.is_dir():
            folders[f"/{name}"] = {}
        else:
            origins[f"/{name}"] = str(PurePosixPath(ROOT_LINK, name).parent)
    for name, source in (origins | dict.fromkeys(own_libraries(occlum, root), GLIBC_LINK)).items():
        path = PurePosixPath(name)
        folders[str(path.parent)].setdefault(source, []).append({"name": path.name, "autodep": False})
    targets = [
        {"target": folder, "copy": [{"from": source, "files": files} for source, files in sources.items()]}
        for folder, sources in folders.items()
    ]
    return {"includes": ["base.yaml"], "targets": targets}


def configuration(application: OcclumApplication) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(_FIXED_PART.read_bytes())
    user_space = _megabytes(application.user_space)
    config["resource_limits"] |= {
        "kernel_space_heap_size": _megabytes(application.kernel_heap),
        # What is committed before the program starts.
        "user_space_size": "1MB" if application.edmm else user_space,
        "user_space_max_size": user_space,
        "max_num_of_threads": application.threads,
    }
    config["process"]["default_mmap_size"] = user_space
    config["entry_points"] = [application.entry_point]
    # Occlum's loader does not know Debian's library folders.
    search = filter(None, [application.environment.get("LD_LIBRARY_PATH"), LIBRARY_FOLDER, "/usr/lib"])
    variables = {**application.environment, "LD_LIBRARY_PATH": ":".join(search)}
    config["env"]["default"] = [f"{name}={value}" for name, value in variables.items()]
    config["metadata"]["debuggable"] = application.debug
    config["feature"] = {"enable_edmm": application.edmm}
    if application.keeps_tmp:
        config["mount"] = [mount for mount in config["mount"] if mount["target"] != TMP]
    if application.overlay:
        config["mount"].append({"target": OVERLAY, "type": "hostfs", "source": f"./{application.overlay}"})
    return config


def _megabytes(size: int) -> str:
    return f"{size // MIB}MB"
