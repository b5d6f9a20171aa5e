"""The image of `sealed`: a kernel, an initramfs with the init and the root, and a command line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Image, ImageManifest, link_or_copy
from sealbench.build.commands import build_command
from sealbench.build.compiler import toolchain
from sealbench.build.cpio import write_cpio
from sealbench.build.data_disk import BLOCK, hash_tree
from sealbench.build.data_files import data_files
from sealbench.build.digests import folder_digest
from sealbench.build.links import resolved
from sealbench.build.minimal_rootfs import place
from sealbench.build.rootfs import Rootfs
from sealbench.build.trusted_code import program_code_bytes
from sealbench.model.startable import OVERLAY
from sealbench.model.workload import TLS_FILES
from sealbench.runtimes.base import Program
from sealbench.runtimes.linux.base import COMMAND_LINE
from sealbench.runtimes.linux.boot_options import BOOT_OPTIONS, with_boot_options
from sealbench.runtimes.linux.data_disk import verity_modules
from sealbench.runtimes.linux.guest_spec import SEALED
from sealbench.runtimes.linux.images import INITRD_FILE, KERNEL_FILE, WORKLOAD_ROOT
from sealbench.runtimes.linux.kernel import Kernel

COMMAND_LINE_FILE = "cmdline"
INIT_SOURCES = SEALED / "init"
INIT_FLAGS = (
    *("-Os", "-Wall", "-Wextra", "-static", "-nostdlib", "-ffreestanding", "-fno-pie", "-no-pie", "-s"),
    *("-fno-stack-protector", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-Wl,--build-id=none"),
)
# Linux takes 2048 bytes, and OVMF adds a few.
_LONGEST_COMMAND_LINE = 2000


def _encoded(words: Iterable[str]) -> str:
    """Linux splits at white space, and takes a word with a dot before its "=" for a module's."""
    return "".join(f"{quote(word, safe='/=:')}," for word in words)


@dataclass(frozen=True)
class Sealing:
    """Where a program's description goes. Both places are measured."""

    program: Program

    @property
    def _options(self) -> str:
        """With the tunings, since the image holds the line that is measured."""
        line = with_boot_options(COMMAND_LINE, self.program)
        signs = [sign for kind in BOOT_OPTIONS if kind.is_in(self.program.target) for sign in kind.signs]
        return f"{line} show={_encoded(signs)}" if signs else line

    @property
    def _with_arguments(self) -> str:
        return f"{self._options} arguments={_encoded(self.program.command)}"

    @property
    def command_line(self) -> str:
        """It holds the arguments where they fit, so that a job's scenarios can share one initramfs."""
        return self._with_arguments if len(self._with_arguments) <= _LONGEST_COMMAND_LINE else self._options

    @property
    def secrets(self) -> tuple[str, ...]:
        """The files whose bytes the host sends, in this order."""
        return TLS_FILES if self.program.uses_overlay else ()

    def words(self) -> Iterator[str]:
        """Those of the file that init/program.c reads."""
        program = self.program
        if self.command_line == self._options:
            yield from (f"argument={word}" for word in program.command)
        yield from (f"variable={name}={value}" for name, value in program.environment.items())
        yield from (f"secret={OVERLAY}/{name}" for name in self.secrets)
        for command in program.setup:
            yield from (*(f"setup={word}" for word in command), "end-of-setup=")
        user, group = program.workload.ids
        yield from (f"writable={path}" for path in program.writable)
        yield from (f"further-group={each}" for each in program.groups)
        yield from (f"folder={program.workload.workdir}", f"user={user}", f"group={group}")


def init_program(builder: Builder) -> Entry:
    def build(entry: Path) -> None:
        sources = sorted(each.name for each in INIT_SOURCES.glob("*.c"))
        build_command("cc", *INIT_FLAGS, *sources, "-o", entry / "init", cwd=INIT_SOURCES)

    return builder.cache.obtain("programs", {"sources": folder_digest(INIT_SOURCES), **toolchain()}, build)


def sealed_image(builder: Builder, kernel: Kernel, root: Rootfs, program: Program) -> Image:
    sealing = Sealing(program)
    initramfs = _initramfs(builder, kernel, root, [*sealing.words(), *_data_words(builder, program)], program)

    def build(entry: Path) -> ImageManifest:
        link_or_copy(initramfs.path / INITRD_FILE, entry / INITRD_FILE)
        link_or_copy(kernel.image, entry / KERNEL_FILE)
        (entry / COMMAND_LINE_FILE).write_text(sealing.command_line)
        return initramfs.manifest

    inputs = {"parts": [initramfs.digest, kernel.entry.digest], "command_line": sealing.command_line}
    return builder.cache.obtain("images", inputs, build, ImageManifest)


def _data_words(builder: Builder, program: Program) -> Iterator[str]:
    if files := data_files(builder, program.workload):
        tree = hash_tree(builder, files, program.workload).manifest
        # Its only disk holds both the data and the tree.
        table = f"1 /dev/vda /dev/vda {BLOCK} {BLOCK} {tree.blocks} {tree.blocks} sha256 {tree.root_hash} -"
        yield from (f"verity-table={table}", f"data-blocks={tree.blocks}")
        yield from (f"data={path}" for path in program.workload.data)


def _initramfs(builder: Builder, kernel: Kernel, root: Rootfs, words: list[str], program: Program) -> Image:
    init, workload = init_program(builder), program.workload
    # The guest has no agent, and a disk only for data.
    modules = [each for each in kernel.entry.manifest.modules if each not in ("virtio_blk", "virtio_console")]
    modules += verity_modules(kernel) if workload.data else []

    def build(entry: Path) -> ImageManifest:
        with builder.cache.workspace(entry / "tree") as tree:
            for folder in ("dev", "proc", "sys", "config"):
                (tree / folder).mkdir()
            place(init.path / "init", tree / "init")
            if modules:
                kernel.write_modules(modules, tree / "modules")
            loaded = sorted(tree.glob("modules/*"))
            write_words(tree / "program", [*words, *(f"module=/modules/{each.name}" for each in loaded)])
            owners = {WORKLOAD_ROOT + resolved(root.path, path): workload.ids for path in program.writable}
            write_cpio(entry / INITRD_FILE, {"/": tree, WORKLOAD_ROOT: root.path}, owners)
            return ImageManifest(
                kernel=kernel.release,
                modules=tuple(modules),
                packages=dict(sorted((kernel.entry.packages | root.entry.packages).items())),
                init_code_bytes=program_code_bytes(tree / "init"),
                module_code_bytes=sum(map(program_code_bytes, loaded)),
            )

    inputs = {"parts": [kernel.entry.digest, init.digest, root.entry.digest], "words": words}
    return builder.cache.obtain(
        "images", inputs, build, ImageManifest, label=f"{workload.name} as a sealed guest"
    )


def write_words(file: Path, words: Iterable[str]) -> None:
    file.write_text("".join(f"{word}\0" for word in words), encoding="utf-8")
