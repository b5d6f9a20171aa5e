"""Small C programs that look at a host. They are in no image."""

from pathlib import Path

from sealbench.hosts import Host
from sealbench.images.cache import Cache, Facts, recipe
from sealbench.images.compiler import compile_program, toolchain


def stage_helper(cache: Cache, host: Host, name: str) -> str:
    """The path on the host of the program built from helpers/NAME.c."""
    source = f"helpers/{name}.c"

    def build(folder: Path) -> Facts:
        compile_program(Path(__file__).parent, [source], ["-Wall", "-Wextra"], folder / name)
        return {}

    entry = cache.obtain("programs", {"toolchain": toolchain(), "recipe": recipe(__file__, source)}, build)
    return f"{host.stage(entry.path, entry.digest)}/{name}"
