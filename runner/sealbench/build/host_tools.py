"""Debian packages that are run from the cache, so that every host has the same version of them."""

from collections.abc import Sequence
from pathlib import Path

from sealbench.build.builder import Builder
from sealbench.build.cache import Entry, Manifest
from sealbench.build.debian import describe

TREE = "tree"
# Not the plan's suite, which may be an old one for its workloads' sake.
_SUITE = "trixie"


def unpacked(builder: Builder, names: Sequence[str], label: str) -> Entry:
    """With all that they depend on, which the manifest leaves out."""
    archive = builder.with_suite(_SUITE).archive
    packages = archive.resolve(names)

    def build(entry: Path) -> Manifest:
        archive.extract(packages, entry / TREE)
        return Manifest(packages=describe(each for each in packages if each.name in names))

    inputs = {"named": sorted(names), "packages": describe(packages)}
    return builder.cache.obtain("programs", inputs, build, label=label, pinned=True)
