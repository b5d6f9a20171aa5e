"""Volumes, secrets and configs, as files in a service's rootfs and folders that it can write to."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sealbench.build.digests import walk
from sealbench.build.limits import check_path
from sealbench.build.links import resolved
from sealbench.build.minimal_rootfs import inside
from sealbench.build.own_files import own_files
from sealbench.commands.compose import syntax
from sealbench.commands.compose.findings import Findings
from sealbench.commands.compose.project import Project
from sealbench.commands.compose.service import Service
from sealbench.commands.compose.syntax import Mount
from sealbench.model.errors import SealbenchError
from sealbench.model.startable import OVERLAY
from sealbench.model.workload import SCRATCH

_KERNELS_FOLDERS = ("/dev", "/proc", "/sys")


@dataclass
class Layout:
    """Each by its path in the rootfs."""

    # A file or folder of this machine, or the text of a file that is yet to be written.
    files: dict[str, Path | str] = field(default_factory=dict)
    remove: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    # Of the user's files in those.
    writable_bytes: int = 0


def _within(path: str | Path, folders: Collection[str | Path]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, folders))


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def check_volumes(project: Project, findings: Findings) -> None:
    """All that can be judged without the images."""
    users: dict[str, list[tuple[Service, Mount]]] = defaultdict(list)
    for service in project.services.values():
        for target, mount in service.volumes.items():
            with findings.at(service.key("volumes")):
                _check_target(target, mount.kind)
                if shared := _check_source(project, mount):
                    users[shared].append((service, mount))
        granted_files(project, service, findings)
    for shared, uses in users.items():
        (first, mount), names = uses[0], list(dict.fromkeys(service.name for service, _ in uses))
        if mount.kind == "volume" and len(uses) > 1:
            remedy = "give each a volume of its own, or put the files in the images"
        elif len(names) > 1 and not all(each.read_only for _, each in uses):
            remedy = "if they only read it, mount it with :ro in each"
        else:
            continue
        fault = f"{shared!r} is shared by {', '.join(names)}, and no mount sees what another writes"
        findings.refuse(first.key("volumes"), fault, remedy)


def _check_target(target: str, kind: str) -> None:
    check_path(target, "the mount")
    is_own = target == "/" or _within(target, (*_KERNELS_FOLDERS, SCRATCH, OVERLAY))
    if is_own and (target != "/dev/shm" or kind == "bind"):
        raise SealbenchError(
            f"nothing can be mounted at {target!r}", "remove that mount, or use another path"
        )


def _check_source(project: Project, mount: Mount) -> str | None:
    """What it could share with another mount."""
    if mount.kind == "volume" and mount.source:
        keys = project.definition("volumes", mount.source, ("driver",))
        if keys.get("driver") not in (None, "local"):
            raise SealbenchError(f"the volume {mount.source!r} has a driver", "remove its `driver`")
        return syntax.text(keys.get("name") or mount.source)
    if mount.kind != "bind":
        return None
    check_path(mount.source, "the mount")
    source = _real(mount.source)
    is_special = source.exists() and not (source.is_dir() or source.is_file())
    if is_special or source.suffix == ".sock" or source == Path("/") or _within(source, _KERNELS_FOLDERS):
        raise SealbenchError(
            f"{mount.source!r} is part of the running host, which no target can reach",
            "remove that mount, if the service can do without",
        )
    if not source.exists() and (mount.read_only or not mount.create):
        raise SealbenchError(f"{mount.source!r} does not exist", "fix its path, or make it")
    return None if source.is_file() else str(source)


def granted_files(project: Project, service: Service, findings: Findings) -> dict[str, Path | str]:
    """Its secrets and configs."""
    found: dict[str, Path | str] = {}
    for section, grants in (("secrets", service.secrets), ("configs", service.configs)):
        for target, name in grants.items():
            with findings.at(service.key(section)):
                _check_target(target, "bind")
                found[target] = _granted(project, section, name)
    return found


def _granted(project: Project, section: str, name: str) -> Path | str:
    keys = project.definition(section, name, ("file", "environment", "content"))
    if "file" in keys:
        check_path(str(path := syntax.host_path(keys["file"], project.folder)), repr(name))
        if not (path.is_file() or path.is_dir()):
            raise SealbenchError(f"there is no file {str(path)!r}", f"fix {section}.{name}.file, or make it")
        return path
    if "content" in keys:
        return syntax.text(keys["content"])
    if "environment" not in keys:
        raise SealbenchError(f"{name!r} has no contents", "give it `file`, `environment` or `content`")
    if (variable := syntax.text(keys["environment"])) not in project.variables.values:
        raise SealbenchError(f"{name!r} needs the variable {variable}", "export it, or set it in .env")
    return syntax.text(project.variables.values[variable])


def lay_out(
    tree: Path, mounts: Mapping[str, Mount], granted: Mapping[str, Path | str], skipped: Collection[Path]
) -> Layout:
    """As in a container, a mount hides what the image or an outer mount has at its path.

    `tree` is the image. `skipped` are the images' files and sealbench's own folders.
    """
    layout = Layout()
    everything = dict(mounts) | {
        target: Mount("bind", str(each), read_only=True)
        for target, each in granted.items()
        if isinstance(each, Path)
    }
    real = {resolved(tree, target): mount for target, mount in everything.items()}
    texts = {resolved(tree, target): each for target, each in granted.items() if isinstance(each, str)}
    for target, mount in real.items():
        inner = [
            os.path.relpath(each, target)
            for each in (*real, *texts)
            if each != target and _within(each, [target])
        ]
        source, hidden = _real(mount.source), inside(tree, target)
        is_file = mount.kind == "bind" and source.is_file()
        if hidden.exists() and hidden.is_file() != is_file:
            raise SealbenchError(
                f"the image has a {'folder' if is_file else 'file'} at {target!r}, and the mount is none",
                f"check {mount.source!r} and that path",
            )
        if is_file:
            layout.files[target] = Path(mount.source)
            continue
        if mount.kind != "volume" or mount.nocopy:
            parts = (
                _parts(hidden, [hidden / each for each in inner])
                if hidden.exists() and any(hidden.iterdir())
                else ()
            )
            layout.remove += [f"/{each.relative_to(tree)}" for each in parts]
        if mount.kind == "bind" and source.exists():
            holes = [*(source / each for each in inner), *(each for each in skipped if each != source)]
            _add_folder(layout, target, mount, holes)
        if not _within(target, ["/dev"]):
            layout.folders += [target] if mount.read_only or _within(target, ["/tmp"]) else []
            layout.writable += [] if mount.read_only else [target]
    layout.files |= texts
    return layout


def _parts(path: Path, holes: Collection[Path]) -> Iterator[Path]:
    """The fewest files and folders that are all of `path` but the holes."""
    if path in holes:
        return
    if path.is_dir() and not path.is_symlink() and any(each.is_relative_to(path) for each in holes):
        for child in sorted(path.iterdir()):
            yield from _parts(child, holes)
    else:
        yield path


def _add_folder(layout: Layout, target: str, mount: Mount, holes: Collection[Path]) -> None:
    source = _real(mount.source)
    parts = {str(target / each.relative_to(source)): each for each in _parts(source, holes)}
    # root.files would follow a link that it is given by name to any file of this machine.
    if link := next((each for each in parts.values() if not _real(each).is_relative_to(source)), None):
        raise SealbenchError(f"the link {link} leads out of the mounted folder", "put a copy in its place")
    files = own_files({path: str(each) for path, each in parts.items()}, source)
    layout.files |= {path: mount.source / each.relative_to(source) for path, each in parts.items()}
    layout.writable_bytes += 0 if mount.read_only else sum(file.stat().st_size for file in files.values())
    # root.files brings only the folders that have files.
    for path, part in parts.items():
        for name, each in [("", part), *walk(part)] if part.is_dir() else ():
            if each.is_dir() and not any(each.iterdir()):
                layout.folders.append(str(PurePosixPath(path, name)))
