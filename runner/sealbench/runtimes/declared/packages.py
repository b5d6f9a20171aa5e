"""The Debian packages that a runtime's file names, so that every host runs the same version of them."""

from collections.abc import Sequence
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest
from sealbench.build.debian import describe

TREE = "root"
# Not the plan's suite, which may be an old one for its workloads' sake.
_SUITE = "trixie"


def unpacked(builder: Builder, names: Sequence[str]) -> Entry[Manifest]:
    archive = builder.with_suite(_SUITE).archive
    packages = archive.resolve(names)

    def build(entry: Path) -> Manifest:
        archive.extract(packages, entry / TREE)
        return Manifest(packages=describe(packages))

    return builder.cache.obtain("programs", {"packages": describe(packages)}, build, label=", ".join(names))
