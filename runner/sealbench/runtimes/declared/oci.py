"""A workload's rootfs as an OCI bundle and as an OCI image, laid out as `launch` lays it out for `native`."""

import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from sealbench.build import compiler
from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Image, ImageManifest, link_or_copy
from sealbench.build.commands import build_command
from sealbench.build.digests import walk
from sealbench.build.links import resolved
from sealbench.build.rootfs import Rootfs
from sealbench.hosts.cores import cpu_list
from sealbench.model.startable import HOST_NAME, OVERLAY
from sealbench.model.workload import SCRATCH
from sealbench.runtimes.base import Program
from sealbench.runtimes.container import HOSTS_FILE, TMP
from sealbench.runtimes.launcher import QUIET, launch_argv

IMAGE_FILE, ROOT = "image.tar", "root"
# sealbench's own, inside the container.
_INIT, _ORIGINALS, GATE_FOLDER = "/.sealbench/init", "/.sealbench/originals", "/.sealbench/gate"
GATE = "open"
_EPOCH = "1970-01-01T00:00:00Z"


def _init(builder: Builder) -> Entry:
    launcher = Path(compiler.__file__).parent / "programs" / "launch"
    sources = [Path(__file__).parent / "init" / "init.c", *sorted(launcher.glob("*.c"))]

    def build(entry: Path) -> None:
        names = [str(each) for each in sources if each.name != "main.c"]
        compiler.compile_program(launcher, names, ["-Wall", "-Wextra", "-I."], entry / "init")

    return builder.cache.obtain("programs", {"container init": compiler.toolchain()}, build)


def outermost(folders: Sequence[str]) -> list[str]:
    return [
        path
        for path in folders
        if not any(PurePosixPath(each) in PurePosixPath(path).parents for each in folders)
    ]


def _init_argv(program: Program, options: Sequence[str]) -> list[str]:
    words = ["--user={}:{}".format(*program.workload.ids), *options]
    for command in program.setup:
        words += [*(f"--setup={word}" for word in command), "--end-of-setup"]
    return launch_argv(_INIT, program.command, state=[*words, QUIET] if program.is_plain else words)


def bundle_root(builder: Builder, root: Rootfs, program: Program) -> Image:
    """With every mount point, so that no runtime writes to it. A start adds the bundle's config.json."""
    init, count = _init(builder), len(program.writable)

    def build(entry: Path) -> ImageManifest:
        link_or_copy(root.path, entry / ROOT)
        for folder in ("/sys", GATE_FOLDER, *(f"{_ORIGINALS}/{index}" for index in range(count))):
            Path(f"{entry / ROOT}{resolved(root.path, folder)}").mkdir(parents=True, exist_ok=True)
        # runc gives a file system in memory the mode of the folder that it covers.
        Path(f"{entry / ROOT}{TMP}").chmod(0o1777)
        link_or_copy(init.path / "init", Path(f"{entry / ROOT}{_INIT}"))
        return ImageManifest(packages=root.entry.packages)

    inputs = {"bundle": root.entry.digest, "init": init.digest, "writable": count}
    return builder.cache.obtain("images", inputs | {"packages": root.entry.packages}, build, ImageManifest)


@dataclass(frozen=True)
class Bundle:
    """One start's config.json. Paths are the host's."""

    program: Program
    root: str
    # By the workload's name for each writable folder: that path without links.
    writable: dict[str, str]
    hosts_file: str
    overlay: str
    # By their paths in the root.
    data: dict[str, str]
    # Holds GATE once the program may start. Without it the program does not wait.
    gate: str
    # Has a folder for each writable one on the disk, by its index.
    scratch: str
    netns: str
    cpus: Sequence[int]
    # From the root of the hierarchy.
    cgroup: str
    is_root: bool

    def config(self) -> dict[str, Any]:
        program, (user, group) = self.program, self.program.workload.ids
        options = [f"--in-memory={path}" for path in self.writable.values()]
        options += [f"--resume={GATE_FOLDER}/{GATE}", f"--memory={program.memory}"] if self.gate else []
        identity = {"uid": user, "gid": group, "additionalGids": list(program.groups)}
        # Mapping root's id in a nested namespace takes this capability. Init then drops it.
        granted = [] if self.is_root else ["CAP_SETFCAP"]
        return {
            "ociVersion": "1.0.2",
            "hostname": HOST_NAME,
            "root": {"path": self.root, "readonly": True},
            "process": {
                "args": _init_argv(program, options),
                "env": [f"{name}={value}" for name, value in program.environment.items()],
                "cwd": program.workload.workdir,
                "user": identity if self.is_root else {"uid": 0, "gid": 0},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), granted),
                "noNewPrivileges": True,
                "rlimits": [{"type": "RLIMIT_DATA", "hard": program.memory, "soft": program.memory}],
            },
            "mounts": self._mounts(),
            "linux": self._linux(),
        }

    def _mounts(self) -> list[dict[str, Any]]:
        user, group = self.program.workload.ids if self.is_root else (0, 0)

        def in_memory(path: str) -> dict[str, Any]:
            owner = ["mode=1777"] if path in (TMP, "/dev/shm") else ["mode=755"]
            owner += [f"uid={user}", f"gid={group}"] if path in self.writable.values() else []
            return _mount("tmpfs", "tmpfs", path, "nodev", f"size={self.program.memory // 2}", *owner)

        mounts = [
            _mount("proc", "proc", "/proc", "nodev", "noexec"),
            _mount("tmpfs", "tmpfs", "/dev", "mode=755"),
            *(in_memory(path) for path in ("/dev/shm", TMP) if path not in self.writable.values()),
        ]
        for index, (name, path) in enumerate(self.writable.items()):
            on_disk = self.program.writable[name] == "disk"
            mounts.append(_bind(self.root + path, f"{_ORIGINALS}/{index}", "ro"))
            mounts.append(
                _bind(f"{self.scratch}/.writable-{index}", path, "rw") if on_disk else in_memory(path)
            )
        mounts += [_bind(self.hosts_file, HOSTS_FILE, "ro"), _bind(self.overlay, OVERLAY, "ro")]
        mounts += [_bind(file, path, "ro") for path, file in self.data.items()]
        mounts += [_bind(self.gate, GATE_FOLDER, "ro")] if self.gate else []
        return mounts + ([_bind(self.scratch, SCRATCH, "rw")] if self.scratch else [])

    def _linux(self) -> dict[str, Any]:
        network = {"type": "network", "path": self.netns} if self.netns else {"type": "network"}
        linux: dict[str, Any] = {
            "namespaces": [*({"type": kind} for kind in ("pid", "ipc", "uts", "mount")), network]
        }
        if self.is_root:
            # A runtime that makes a cgroup undoes the pinning that it has inherited.
            cpu = {"cpus": cpu_list(self.cpus)} if self.cpus else {}
            linux["resources"] = {"memory": {"limit": self.program.memory}, "cpu": cpu}
        return linux | ({"cgroupsPath": self.cgroup} if self.cgroup else {})


def _mount(kind: str, source: str, destination: str, *options: str) -> dict[str, Any]:
    return {"type": kind, "source": source, "destination": destination, "options": ["nosuid", *options]}


def _bind(source: str, destination: str, access: str) -> dict[str, Any]:
    return _mount("bind", source, destination, "bind", access)


def oci_image(builder: Builder, root: Rootfs, program: Program) -> Image:
    """An OCI archive with one image, tagged `latest`. Its writable folders belong to its user."""
    init, workload = _init(builder), program.workload
    writable = [resolved(root.path, path) for path in program.writable]
    config = [
        *(f"--config.entrypoint={word}" for word in _init_argv(program, [])),
        *(f"--config.env={name}={value}" for name, value in program.environment.items()),
        "--config.user={}:{}".format(*workload.ids),
        f"--config.workingdir={workload.workdir}",
        *("--os=linux", "--architecture=amd64", f"--created={_EPOCH}", "--no-history"),
    ]

    def owned(member: tarfile.TarInfo) -> tarfile.TarInfo:
        path = PurePosixPath("/", member.name)
        member.uid, member.gid = workload.ids if any(map(path.is_relative_to, writable)) else (0, 0)
        member.mode = 0o1777 if str(path) == TMP else member.mode
        return _anonymous(member, keep_owner=True)

    def build(entry: Path) -> ImageManifest:
        with TemporaryDirectory(dir=entry) as folder:
            layer, layout = Path(folder, "layer.tar"), Path(folder, "layout")
            with tarfile.open(layer, "w") as archive:
                for name, path in sorted(walk(root.path)):
                    archive.add(path, name, recursive=False, filter=owned)
                archive.add(init.path / "init", _INIT, filter=_anonymous)
            build_command("umoci", "init", "--layout", layout)
            build_command("umoci", "new", "--image", f"{layout}:latest")
            build_command("umoci", "raw", "add-layer", "--no-history", "--image", f"{layout}:latest", layer)
            build_command("umoci", "config", "--image", f"{layout}:latest", *config)
            build_command("umoci", "gc", "--layout", layout)
            with tarfile.open(entry / IMAGE_FILE, "w") as archive:
                for path in sorted(layout.iterdir()):
                    archive.add(path, path.name, filter=_anonymous)
        return ImageManifest(packages=root.entry.packages)

    inputs = {"oci image": root.entry.digest, "init": init.digest, "config": config, "writable": writable}
    return builder.cache.obtain("images", inputs | {"packages": root.entry.packages}, build, ImageManifest)


def _anonymous(member: tarfile.TarInfo, *, keep_owner: bool = False) -> tarfile.TarInfo:
    """Without what differs from one build to the next."""
    member.uname = member.gname = ""
    if not keep_owner:
        member.uid = member.gid = member.mtime = 0
    return member
