"""The files that a workload brings itself. A link among them never leads to another file of this machine."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from sealbench.model.errors import SealbenchError


def own_files(named: Mapping[str, str], folder: Path) -> dict[str, Path]:
    """Path in the rootfs -> file. `named` is root.files, whose names are from the workload's `folder`."""
    sources = {path: (folder / name).resolve() for path, name in named.items()}
    for path, source in sources.items():
        if not source.exists():
            raise SealbenchError(f"{folder / named[path]} does not exist", "fix its name in root.files")
    own = _Sources(sources, folder.resolve())
    return {path: file for top, source in sources.items() for path, file in own.below(top, source, ())}


class _Sources:
    def __init__(self, sources: Mapping[str, Path], folder: Path) -> None:
        self._sources = sources
        self._allowed = (folder, *sources.values())

    def below(self, path: str, source: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        if source in ancestors:
            raise SealbenchError(f"the links at {source} lead in a circle", "remove one of them")
        if source.is_symlink():
            yield from self.below(path, self._target(source), (*ancestors, source))
        elif source.is_dir():
            for child in sorted(source.iterdir()):
                yield from self.below(f"{path.rstrip('/')}/{child.name}", child, (*ancestors, source))
        elif source.is_file():
            yield path, source

    def _target(self, link: Path) -> Path:
        """An absolute link means a path in the rootfs, as it would there."""
        written = link.readlink()
        choices = [
            source / written.relative_to(path)
            for path, source in self._sources.items()
            if written.is_relative_to(path)
        ]
        for choice in (*choices, link.parent / written):
            place = choice.parent.resolve() / choice.name if choice.name != ".." else choice.resolve()
            if os.path.lexists(place) and any(map(place.is_relative_to, self._allowed)):
                return place
        raise SealbenchError(
            f"the link {link} leads to {written}, which is none of the workload's own files",
            "put a copy in its place, or name the file in root.files, root.keep or root.links",
        )
