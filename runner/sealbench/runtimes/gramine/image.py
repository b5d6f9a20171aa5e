"""A root as a Gramine application: its manifest, and for SGX its signature."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Image, ImageManifest, link_or_copy
from sealbench.build.commands import EPOCH, build_command
from sealbench.build.compiler import compile_program, launch_and_probe, toolchain
from sealbench.build.digests import file_digest, folder_digest
from sealbench.build.minimal_rootfs import LIBRARY_FOLDER, place
from sealbench.build.rootfs import Rootfs
from sealbench.model.catalog import DATA
from sealbench.model.quantities import KIB, MIB, format_size
from sealbench.runtimes.gramine.installation import Gramine, gramine_program
from sealbench.runtimes.signing_key import signing_key

APPLICATION = "app"
NONCE_VARIABLE = "SEALBENCH_NONCE"
STOCK_LIBC = "stock-libc"
DCAP = "dcap"

_TEMPLATES = DATA / "sgx-manifests/gramine"
# Inside the enclave: what Gramine and sealbench add to the root.
_ADDED = "/gramine"
_OPEN_FILES = 65536
_ARENAS_VARIABLE = "MALLOC_ARENA_MAX"
_ARENA = 64 * MIB
LINUX_STACK = 8 * MIB
_GRAMINE_STACK = 256 * KIB


@dataclass(frozen=True)
class GramineApplication:
    command: Sequence[str]
    environment: Mapping[str, str]
    tunings: Sequence[str]
    size: int
    threads: int
    edmm: bool
    overlay: bool
    sgx: bool

    @property
    def stack(self) -> int:
        """Each thread's: as on Linux, while all of them together take at most half of the enclave."""
        share = max(_GRAMINE_STACK, self.size // 2 // self.threads)
        return min(LINUX_STACK, 1 << (share.bit_length() - 1))

    @property
    def malloc_arenas(self) -> int | None:
        """A limit that keeps them to a quarter of the enclave, or None where that needs none.

        glibc reserves an arena for each thread but the first. An enclave has no address space to spare, and
        once that runs out, each malloc becomes an mmap.
        """
        fitting = 1 + self.size // 4 // _ARENA
        return fitting if fitting < self.threads and _ARENAS_VARIABLE not in self.environment else None


def replaced_libraries(gramine: Gramine, root: Rootfs, tunings: Sequence[str]) -> dict[str, Path]:
    """The root's glibc files by path, each with Gramine's own, which calls the library OS directly."""
    if STOCK_LIBC in tunings:
        return {}
    own = {path: gramine.glibc_folder / Path(path).name for path in root.code_bytes}
    return {
        path: file
        for path, file in own.items()
        if path.startswith((LIBRARY_FOLDER, "/lib")) and file.exists()
    }


def manifest_variables(
    gramine: Gramine, application: GramineApplication, *, own_glibc: bool
) -> dict[str, str]:
    """The template's variables, each a TOML value."""
    command = list(application.command)
    variables = {name: _toml(value) for name, value in application.environment.items()}
    if application.malloc_arenas:
        variables[_ARENAS_VARIABLE] = _toml(str(application.malloc_arenas))
    if own_glibc:
        search = [_ADDED, *filter(None, [application.environment.get("LD_LIBRARY_PATH")]), LIBRARY_FOLDER]
        variables["LD_LIBRARY_PATH"] = _toml(":".join([*search, "/usr/lib"]))
    if DCAP in application.tunings:
        command.insert(0, f"{_ADDED}/quote")
        variables[NONCE_VARIABLE] = "{ passthrough = true }"
    return {
        "major": str(gramine.version[0]),
        "minor": str(gramine.version[1]),
        "tunings": ",".join(application.tunings),
        "entrypoint": _toml(command[0]),
        "argv": _toml(command),
        "environment": "{ " + ", ".join(f"{name} = {value}" for name, value in variables.items()) + " }",
        "open_files": _toml(_OPEN_FILES),
        "own_glibc": _toml(own_glibc),
        "overlay": _toml(application.overlay),
        "size": _toml(format_size(application.size)),
        "stack": _toml(format_size(application.stack)),
        "threads": _toml(application.threads),
        "edmm": _toml(application.edmm),
    }


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for the one character that TOML forbids."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def gramine_image(
    builder: Builder, gramine: Gramine, root: Rootfs, application: GramineApplication, differences: list[str]
) -> Image:
    libraries = replaced_libraries(gramine, root, application.tunings)
    variables = manifest_variables(gramine, application, own_glibc=bool(libraries))
    programs = launch_and_probe(builder)
    key = signing_key(builder) if application.sgx else None

    def build(entry: Path) -> ImageManifest:
        link_or_copy(root.path, entry / "root")
        link_or_copy(programs.path / "launch", entry / "launch")
        added = entry / _ADDED.lstrip("/")
        added.mkdir()
        for library in libraries.values():
            place(library, added / library.name)
        if DCAP in application.tunings:
            compile_program(_TEMPLATES, ["quote.c"], [], added / "quote")
        enclave = {name: asdict(application)[name] for name in ("size", "threads", "edmm")}
        # Laid out as a start's folder is, since the manifest's paths are relative to that.
        with builder.cache.workspace(entry.with_suffix(".start")) as start:
            (start / "image").symlink_to(entry)
            _write_manifest(builder, variables, start)
            enclave |= _sign(builder, key, start) if key else {}
        return ImageManifest(enclave=enclave, packages=root.entry.packages, differences=differences)

    installed = [*gramine.library_os(sgx=application.sgx), *libraries.values()]
    inputs = {
        "parts": [root.entry.digest, programs.digest, folder_digest(_TEMPLATES), toolchain()],
        "gramine": {str(file): file_digest(file) for file in installed},
        "variables": variables,
        "key": file_digest(key) if key else None,
        "facts": [differences, root.entry.packages],
    }
    return builder.cache.obtain(
        "images", inputs, build, ImageManifest, label="a signed enclave" if key else ""
    )


def _write_manifest(builder: Builder, variables: Mapping[str, str], start: Path) -> None:
    build_command(
        gramine_program(builder.settings, "gramine-manifest"),
        *(f"-D{name}={value}" for name, value in variables.items()),
        _TEMPLATES / f"{APPLICATION}.manifest.template",
        f"image/{APPLICATION}.manifest",
        cwd=start,
    )


def _sign(builder: Builder, key: Path, start: Path) -> dict[str, object]:
    build_command(
        gramine_program(builder.settings, "gramine-sgx-sign"),
        *("--key", key, "--date", f"{datetime.fromtimestamp(EPOCH, UTC):%Y-%m-%d}"),
        *("--manifest", f"image/{APPLICATION}.manifest", "--output", f"image/{APPLICATION}.manifest.sgx"),
        cwd=start,
        hint="the key must be RSA-3072 with exponent 3; raise enclave.size if the enclave is too small",
    )
    viewer = gramine_program(builder.settings, "gramine-sgx-sigstruct-view")
    signed = json.loads(
        build_command(viewer, "--output-format", "json", f"image/{APPLICATION}.sig", cwd=start)
    )
    return {
        "mrenclave": signed["mr_enclave"],
        "mrsigner": signed["mr_signer"],
        "debug": signed["debug_enclave"],
    }
