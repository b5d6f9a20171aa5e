"""A root as a built and signed Occlum instance."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Image, ImageManifest, link_or_copy
from sealbench.build.commands import build_command
from sealbench.build.compiler import launch_and_probe
from sealbench.build.digests import file_digest, walk
from sealbench.build.elf import code_bytes
from sealbench.build.rootfs import Rootfs
from sealbench.hosts import LocalHost
from sealbench.model.errors import SealbenchError
from sealbench.runtimes.occlum.config import (
    GLIBC_LINK,
    ROOT_LINK,
    OcclumApplication,
    bill_of_materials,
    configuration,
    own_libraries,
)
from sealbench.runtimes.occlum.installation import Occlum
from sealbench.runtimes.signing_key import signing_key

INSTANCE = "instance"
CONFIGURATION, BOM = "Occlum.json", "bom.yaml"
SIGNED_ENCLAVE = "build/lib/libocclum-libos.signed.so"
# Program that Occlum's tools call -> the Debian and Ubuntu package that has it.
HELPERS = {"jq": "jq", "make": "make", "objcopy": "binutils", "rsync": "rsync"}

_MODE_FILE = ".sgx_mode"
# `occlum build` obeys these whatever its flags say, and `make image` passes variables on in the last.
_NOT_INHERITED = dict.fromkeys(
    ("SGX_MODE", "ENABLE_EDMM", "SECURE_IMAGE_KEY", "MAKE_OPTION", "MAKEFLAGS"), ""
)
# `occlum run` reads neither the plain files nor the library OS as it was before signing.
_ONLY_FOR_BUILDING = shutil.ignore_patterns("libocclum-libos.so*", "libocclum-libos_sim.so*")
_FOR_RUNNING = ("build", "run", CONFIGURATION, BOM, _MODE_FILE, ".__occlum_status")


def unusable_name(root: Rootfs) -> str | None:
    """A path of the root in which copy_bom would see a variable, or Occlum's makefile its own syntax."""
    return next((f"/{name}" for name, _ in walk(root.path) if re.search(r"[$%;=|()*?[\\\t\n]", name)), None)


def occlum_image(
    builder: Builder, occlum: Occlum, root: Rootfs, application: OcclumApplication, differences: list[str]
) -> Image:
    files = {BOM: bill_of_materials(occlum, root), CONFIGURATION: configuration(application)}
    programs = launch_and_probe(builder)
    key = signing_key(builder)

    def build(entry: Path) -> ImageManifest:
        # Not in the cache, whose path may hold a space: Occlum hands the instance's path to rm unquoted.
        with LocalHost().scratch() as scratch:
            instance = Path(scratch, INSTANCE)
            _fill(occlum, root, files, instance)
            _build(occlum, application, key, instance)
            enclave = {name: asdict(application)[name] for name in ("size", "threads", "edmm")}
            if application.sgx:
                identity = {name: _identity(occlum, name, instance) for name in ("mrenclave", "mrsigner")}
                enclave |= {**identity, "debug": application.debug}
            init = sum(code_bytes(file) for _, file in walk(instance / "initfs"))
            _keep(instance, entry / INSTANCE)
        link_or_copy(programs.path / "launch", entry / "launch")
        return ImageManifest(
            enclave=enclave, init_code_bytes=init, packages=root.entry.packages, differences=differences
        )

    installed = [occlum.library_os(sgx=application.sgx), *own_libraries(occlum, root).values()]
    inputs = {
        "occlum": {str(file): file_digest(file) for file in installed},
        "parts": [root.entry.digest, programs.digest, file_digest(key)],
        "files": files,
        "facts": [differences, root.entry.packages],
    }
    return builder.cache.obtain("images", inputs, build, ImageManifest, label="an Occlum instance")


def _run(occlum: Occlum, name: str, *arguments: str | Path, cwd: Path, hint: str = "") -> str:
    return build_command(occlum.program(name), *arguments, cwd=cwd, environment=_NOT_INHERITED, hint=hint)


def _fill(occlum: Occlum, root: Rootfs, files: Mapping[str, object], instance: Path) -> None:
    _run(occlum, "occlum", "new", instance, cwd=instance.parent, hint="install Occlum's packages again")
    # It comes with musl and some of this machine's libraries.
    shutil.rmtree(instance / "image")
    (instance / ROOT_LINK).symlink_to(root.path)
    (instance / GLIBC_LINK).symlink_to(occlum.glibc_folder)
    for name, content in files.items():
        # JSON is YAML too, as long as it has no surrogate pairs.
        (instance / name).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")
    templates = occlum.home / "etc/template"
    _run(occlum, "copy_bom", "--file", BOM, "--root", "image", "--include-dir", templates, cwd=instance)


def _build(occlum: Occlum, application: OcclumApplication, key: Path, instance: Path) -> None:
    mode = "HW" if application.sgx else "SIM"
    # The key's path is not quoted either.
    plain_key = instance.with_name("key.pem")
    plain_key.symlink_to(key)
    flags = ("--sgx-mode", mode, "--enable-edmm", "Y" if application.edmm else "N", "--sign-key", plain_key)
    _run(occlum, "occlum", "build", *flags, cwd=instance, hint="the key must be RSA-3072 with exponent 3")
    built = (instance / _MODE_FILE).read_text().strip()
    if built != mode:
        raise SealbenchError(
            f"Occlum built the enclave for the mode {built}, not {mode}",
            f"remove SGX_MODE from {occlum.home}/sgxsdk-tools/environment",
        )


def _identity(occlum: Occlum, name: str, instance: Path) -> str:
    # It cuts this out of sgx_sign's dump by line numbers, and succeeds whatever it finds there.
    printed = _run(occlum, "occlum", "print", name, cwd=instance).strip()
    if not re.fullmatch("[0-9a-f]{64}", printed):
        raise SealbenchError(f"`occlum print {name}` gave {printed!r}", "install Occlum's packages again")
    return printed


def _keep(instance: Path, kept: Path) -> None:
    """The copy runs anywhere: its paths are relative, but for the links to Occlum's own programs."""
    kept.mkdir()
    for name in _FOR_RUNNING:
        if (instance / name).is_dir():
            shutil.copytree(instance / name, kept / name, symlinks=True, ignore=_ONLY_FOR_BUILDING)
        else:
            shutil.copyfile(instance / name, kept / name)
