"""Debian's source packages, and what building them needs."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from sealbench.build.cache import Entry, Manifest
from sealbench.build.debian import Archive
from sealbench.build.digests import file_digest


class _BuildDependencies(Manifest, frozen=True):
    names: list[str]


def _lists(archive: Archive) -> Entry:
    """The index of binary packages with that of source packages beside it."""

    def build(folder: Path) -> None:
        binary = (archive.index.path / "etc/apt/sources.list").read_text()
        source = re.sub(r"^deb ", "deb-src ", binary, flags=re.MULTILINE)
        (folder / "sources.list").write_text(source)
        shutil.copytree(archive.index.path / "var/lib/apt/lists", folder / "lists")
        keep = "--option=APT::Get::List-Cleanup=false"
        archive.apt("apt-get", *_options(folder), keep, "--error-on=any", "update", hint="check the network")
        (folder / "sources.list").write_text(f"{binary}\n{source}")

    label = f"the index of Debian {archive.suite}'s source packages"
    return archive.cache.obtain(
        "source-index", {"index": archive.index.digest}, build, label=label, pinned=True
    )


def _options(lists: Path) -> list[str]:
    return [
        f"--option=Dir::State::Lists={lists / 'lists'}",
        f"--option=Dir::Etc::SourceList={lists / 'sources.list'}",
        "--option=Dir::Cache::pkgcache=",
        "--option=APT::Get::Only-Source=true",
    ]


def _hint(archive: Archive, name: str) -> str:
    return f"check that Debian {archive.suite} has a source package named {name}"


def source_package(archive: Archive, name: str) -> Entry:
    """An entry whose folder `files` holds the .dsc file and the archives that it names."""
    lists = _lists(archive)

    def build(entry: Path) -> Manifest:
        files = entry / "files"
        files.mkdir()
        request = (*_options(lists.path), "--download-only", "source", name)
        archive.apt("apt-get", *request, cwd=files, hint=_hint(archive, name))
        (description,) = files.glob("*.dsc")
        version = description.stem.partition("_")[2]
        return Manifest(packages={f"src:{name}": {"version": version, "digest": file_digest(description)}})

    inputs = {"index": lists.digest, "name": name}
    return archive.cache.obtain("sources", inputs, build, label=f"the source of {name}", pinned=True)


def build_dependencies(archive: Archive, names: Sequence[str]) -> list[str]:
    """The packages that building these needs, without those for tests and documentation alone."""
    return [package for name in names for package in _needed_by(archive, name)]


def _needed_by(archive: Archive, name: str) -> list[str]:
    lists = _lists(archive)

    def build(entry: Path) -> _BuildDependencies:
        request = ("--simulate", "--arch-only", "--build-profiles=nocheck", "build-dep", name)
        plan = archive.apt("apt-get", *_options(lists.path), *request, hint=_hint(archive, name))
        return _BuildDependencies(names=sorted(re.findall(r"^Inst (\S+)", plan, re.MULTILINE)))

    inputs = {"index": lists.digest, "to_build": name}
    return archive.cache.obtain("resolved", inputs, build, _BuildDependencies, pinned=True).manifest.names
