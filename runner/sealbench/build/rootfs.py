"""A workload's root file system (rootfs): the one folder that every runtime packages."""

import errno
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest, link_or_copy
from sealbench.build.compiler import compile_program, included_files, toolchain
from sealbench.build.debian import describe
from sealbench.build.digests import file_digest, folder_digest, is_executable, walk
from sealbench.build.elf import Elf, newest_glibc
from sealbench.build.foreign import check_contained, is_foreign
from sealbench.build.full_rootfs import add_links, copy_full_rootfs, describe_programs
from sealbench.build.generated import generate
from sealbench.build.kept_image import KeptImage
from sealbench.build.limits import check_path
from sealbench.build.links import resolved
from sealbench.build.minimal_rootfs import LIBRARY_FOLDER, MinimalRootfs, inside, place
from sealbench.build.own_files import own_files
from sealbench.build.python_packages import add_python, install_wheels
from sealbench.build.sources import build_dependencies, source_package
from sealbench.build.supplied import Supplied, find_supplied, with_libraries
from sealbench.model.errors import SealbenchError
from sealbench.model.root_spec import RootSpec
from sealbench.model.startable import HOST_NAME, OVERLAY
from sealbench.model.workload import SCRATCH

MOUNT_POINTS = ("/dev", "/proc", "/tmp", OVERLAY)
_BASE_FILES = {
    "/etc/passwd": "root:x:0:0::/tmp:/bin/false\nnobody:x:65534:65534::/tmp:/bin/false\n",
    "/etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}


class RootfsManifest(Manifest, frozen=True):
    root_digest: str
    # The newest glibc that anything in it, other than glibc itself, asks for.
    glibc_needed: tuple[int, ...]
    # Programs that load only at a fixed address.
    not_pie: list[str]
    code_bytes: dict[str, int]
    # The digests of the user's own programs and their libraries, by path.
    supplied: dict[str, dict[str, Any]]
    toolchain: dict[str, str] | None
    # Of the container image that it was made from.
    image_digest: str = ""
    has_links: bool = False


@dataclass(frozen=True)
class Rootfs:
    entry: Entry[RootfsManifest]

    @property
    def path(self) -> Path:
        return self.entry.path / "root"

    @property
    def digest(self) -> str:
        return self.entry.manifest.root_digest

    @property
    def code_bytes(self) -> dict[str, int]:
        return self.entry.manifest.code_bytes

    def file(self, path: str) -> Path:
        return inside(self.path, path)


def build_rootfs(builder: Builder, spec: RootSpec, folder: Path, name: str) -> Rootfs:
    """`folder` holds the files and sources that `spec` names."""
    _check_paths(spec, name)
    check_contained(spec, folder)
    foreign = is_foreign(spec, folder)
    if spec.image:
        return _from_image(builder, spec, folder, name)
    supplied = {
        path: with_libraries(find_supplied(program, folder, builder.settings))
        for path, program in spec.programs.items()
    }
    files = own_files(spec.files | spec.suite_files.get(builder.archive.suite, {}), folder)
    sources = {path: source_package(builder.archive, source) for path, source in spec.sources.items()}
    for_building = build_dependencies(builder.archive, spec.build_dependencies)
    implied = [*(["libc6"] if supplied else []), *(["libstdc++6"] if spec.wheels else [])]
    packages = builder.archive.resolve([*spec.packages, *for_building, *implied])
    wheels = install_wheels(builder, spec.wheels, packages)
    fingerprints = {path: _fingerprint(program) for path, program in supplied.items()}
    inputs = {
        "spec": spec.model_dump(exclude={"programs"}),
        "packages": describe(packages),
        "files": {path: [file_digest(file), is_executable(file)] for path, file in files.items()},
        "supplied": fingerprints,
        "sources": [toolchain(), _source_digests(spec, folder)] if spec.compile else None,
        "source_packages": {path: source.digest for path, source in sources.items()},
        "wheels": wheels and wheels.digest,
    }

    def build(entry: Path) -> RootfsManifest:
        root = entry / "root"
        _add_skeleton(root)
        with builder.cache.workspace(entry / "tree") as tree:
            builder.archive.extract(packages, tree)
            minimal = MinimalRootfs(tree, root)
            if spec.whole:
                copy_full_rootfs(tree, root, spec.links)
            else:
                add_links(tree, spec.links)
            for path, source in sources.items():
                for file in (source.path / "files").iterdir():
                    place(file, inside(root, f"{path}/{file.name}"))
            _keep(minimal, spec, folder)
            _add_own_files(spec, files, folder, root)
            for path, program in supplied.items():
                _add_supplied(program, root, path)
            elves = describe_programs(root) if spec.whole else minimal.add_libraries()
            elves |= (
                add_python(builder.cache, wheels, minimal, foreign=foreign)
                if any(each.name == "python3" for each in packages)
                else {}
            )
        _check_symbol_versions(elves, builder.archive.suite)
        listed = describe(packages) | {
            key: each
            for one in filter(None, [*sources.values(), wheels])
            for key, each in one.packages.items()
        }
        return _manifest(root, spec, elves, packages=listed, supplied=fingerprints)

    return Rootfs(builder.cache.obtain("roots", inputs, build, RootfsManifest, label=f"the rootfs of {name}"))


def _from_image(builder: Builder, spec: RootSpec, folder: Path, name: str) -> Rootfs:
    """The whole image; or with `keep`, those files of it and the libraries that they load."""
    from sealbench.build.container_image import TREE, container_image  # Few workloads need it.

    assert spec.image
    if spec.packages or spec.wheels:
        raise SealbenchError(
            f"{name} is made from an image, which takes no packages", "add them to the image"
        )
    image = container_image(builder, spec.image, folder, spec.image_digest)
    files = own_files(spec.files, folder)

    def build(entry: Path) -> RootfsManifest:
        root, is_whole = entry / "root", spec.whole or not spec.keep
        minimal = KeptImage(image.path / TREE, root, image.manifest.config.get("Env", []))
        if is_whole:
            link_or_copy(image.path / TREE, root)
        else:
            _keep(minimal, spec, folder)
        for path in spec.remove:
            _remove(root, PurePosixPath(path))
        _add_skeleton(root)
        _add_engines_files(root)
        _add_own_files(spec, files, folder, root)
        add_links(root, spec.links)
        elves = describe_programs(root, tolerant=True) if is_whole else minimal.add_libraries()
        return _manifest(root, spec, elves, supplied={}, image_digest=image.manifest.image_digest)

    inputs = {
        "spec": spec.model_dump(exclude={"image", "image_digest"}),
        "image": [image.digest, image.manifest.image_digest],
        "files": {path: [file_digest(file), is_executable(file)] for path, file in files.items()},
        "sources": [toolchain(), _source_digests(spec, folder)] if spec.compile else None,
    }
    return Rootfs(builder.cache.obtain("roots", inputs, build, RootfsManifest, label=f"the rootfs of {name}"))


def _check_paths(spec: RootSpec, name: str) -> None:
    made = (*spec.files, *spec.generated, *spec.compile, *spec.programs, *spec.sources, *spec.folders)
    kept = (*spec.keep, *spec.keep_if_present, *spec.keep_folders, *spec.remove)
    for path in (*made, *kept, *spec.links, *spec.links.values()):
        check_path(path, f"the rootfs of {name}")


def _keep(minimal: MinimalRootfs, spec: RootSpec, folder: Path) -> None:
    for pattern in spec.keep:
        if not minimal.keep(pattern):
            origin, key = ("the image lacks", "image") if spec.image else ("no package has", "packages")
            raise SealbenchError(f"{folder}: root.keep: {origin} {pattern}", f"fix the path or root.{key}")
    for pattern in spec.keep_if_present:
        minimal.keep(pattern)
    for path in spec.keep_folders:
        minimal.keep_folders(path)


def _remove(root: Path, path: PurePosixPath) -> None:
    """A link goes itself, and what it leads to stays."""
    found = inside(root, resolved(root, str(path.parent))) / path.name
    if found.is_symlink() or found.is_file():
        found.unlink()
    elif found.is_dir():
        shutil.rmtree(found)


def _manifest(root: Path, spec: RootSpec, elves: Mapping[str, Elf], **origin: Any) -> RootfsManifest:
    outside_glibc = [elf for elf in elves.values() if not newest_glibc(elf.versions_defined)]
    return RootfsManifest(
        root_digest=folder_digest(root),
        glibc_needed=newest_glibc([each for elf in outside_glibc for _, each in elf.versions_needed]),
        not_pie=[path for path, elf in elves.items() if not elf.relocatable],
        code_bytes={path: elf.code_bytes for path, elf in elves.items()},
        toolchain=toolchain() if spec.compile else None,
        has_links=any(path.is_symlink() for _, path in walk(root)),
        **origin,
    )


def _source_digests(spec: RootSpec, folder: Path) -> dict[str, str]:
    """Every source, and every file that the compiler says they include."""
    sources: dict[tuple[str, ...], set[str]] = {}
    for program in spec.compile.values():
        sources.setdefault(program.flags, set()).update(program.sources)
    names = [
        name for flags, group in sources.items() for name in included_files(folder, sorted(group), flags)
    ]
    return {name: file_digest(folder / name) for name in names}


def _fingerprint(program: Supplied) -> dict[str, object]:
    libraries = {name: file_digest(file) for name, file in program.libraries.items()}
    return {"digest": file_digest(program.program), "libraries": libraries}


def _add_skeleton(root: Path) -> None:
    for path in (*MOUNT_POINTS, SCRATCH, "/etc"):
        _make_folder(root, path)
    for path, text in _BASE_FILES.items():
        # A container's engine fills in some of these, so an image has them empty.
        if not (inside(root, path).is_file() and inside(root, path).stat().st_size):
            fresh_file(root, path).write_text(text)


def _add_engines_files(root: Path) -> None:
    """Those that a container gets whatever its image has there. The image's own hosts stay known."""

    def own(path: str) -> bytes:
        file = inside(root, resolved(root, path))
        return file.read_bytes() if file.is_file() else b""

    localhost = _BASE_FILES["/etc/hosts"].encode()
    contents = {
        "/etc/hosts": localhost + own("/etc/hosts").removeprefix(localhost),
        "/etc/hostname": f"{HOST_NAME}\n".encode(),
        "/etc/resolv.conf": own("/etc/resolv.conf"),
    }
    for path, content in contents.items():
        fresh_file(root, path).write_bytes(content)


def _make_folder(root: Path, path: str) -> None:
    try:
        inside(root, resolved(root, path)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTDIR, errno.ELOOP):
            raise
        raise SealbenchError(
            f"{path} must be a folder, and the rootfs has a file or a circle of links there",
            "remove that from the image or from [root], or use another path",
        ) from None


def fresh_file(root: Path, path: str) -> Path:
    """The place for a new file. One that is there may share its bytes with another entry of the cache."""
    _make_folder(root, str(PurePosixPath(path).parent))
    if not inside(root, path).is_symlink() and inside(root, path).is_dir():
        raise SealbenchError(
            f"{path} must be a file, and the rootfs has a folder there",
            f"name the file itself, such as {path}/NAME, or remove the folder",
        )
    inside(root, path).unlink(missing_ok=True)
    return inside(root, path)


def _add_own_files(spec: RootSpec, files: Mapping[str, Path], folder: Path, root: Path) -> None:
    for path, file in files.items():
        place(file, fresh_file(root, path))
    for path, data in spec.generated.items():
        fresh_file(root, path).write_bytes(generate(path, data))
    for path, program in spec.compile.items():
        compile_program(folder, program.sources, program.flags, fresh_file(root, path))
    for path in spec.folders:
        _make_folder(root, path)


def _add_supplied(program: Supplied, root: Path, path: str) -> None:
    place(program.program, fresh_file(root, path))
    inside(root, path).chmod(0o755)
    for name, library in program.libraries.items():
        place(library, inside(root, f"{LIBRARY_FOLDER}/{name}"))


def _check_symbol_versions(elves: Mapping[str, Elf], suite: str) -> None:
    defined = {Path(path).name: elf.versions_defined for path, elf in elves.items()}
    for path, elf in elves.items():
        for library, version in elf.versions_needed:
            if defined.get(library) and version not in defined[library]:
                raise SealbenchError(
                    f"{path} needs {version}, which {library} in this rootfs lacks",
                    f"supply a program built for Debian {suite}, or set `suite` to a newer one",
                )
