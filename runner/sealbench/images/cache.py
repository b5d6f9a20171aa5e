"""The content-addressed cache: an entry is named by the digest of everything that went into it."""

import fcntl
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from sealbench.images.digests import data_digest, file_digest, listing
from sealbench.model.errors import SealbenchError

MANIFEST = "manifest.json"
HASHED = "hashed"
_IN_USE = "in-use.lock"
_STAMPS = ".stamps.json"
_UMASK_TURN = threading.Lock()
_umasks_found: list[int] = []

Facts = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    path: Path
    manifest: Facts

    @property
    def digest(self) -> str:
        return str(self.manifest["digest"])

    @property
    def bytes(self) -> int:
        return int(self.manifest["bytes"])

    @property
    def packages(self) -> dict[str, dict[str, str]]:
        """The Debian packages in it: name -> version and digest."""
        return dict(self.manifest.get("packages", {}))


def recipe(module_file: str, *siblings: str) -> list[str]:
    """The digests of the modules that build an entry: a change to them is a changed input."""
    module = Path(module_file)
    return [file_digest(path) for path in (module, *(Path(__file__).parent / name for name in siblings))]


@dataclass(frozen=True)
class Cache:
    folder: Path
    announce: Callable[[str], None] = lambda message: None
    # One check of an entry, and one rebuild, is enough for a run of the program.
    _checked: dict[Path, Entry] = field(default_factory=dict, compare=False)
    _rebuilt: set[Path] = field(default_factory=set, compare=False)

    def path_of(self, kind: str, inputs: Mapping[str, object]) -> Path:
        """Where the entry for these inputs is once it has been built."""
        return self.folder / kind / data_digest(inputs).removeprefix("sha256:")[:24]

    def obtain(
        self,
        kind: str,
        inputs: Mapping[str, object],
        build: Callable[[Path], Facts],
        *,
        label: str = "",
        rebuild: bool = False,
    ) -> Entry:
        """The entry for these inputs. `build` fills an empty folder and returns facts for the manifest.

        Under HASHED it may give another entry's listing of files that it took from there unchanged.
        """
        _hold_in_use(self.folder)
        path = self.path_of(kind, inputs)
        rebuild = rebuild and path not in self._rebuilt
        entry = None if rebuild else self._checked.get(path) or _load(path)
        self._checked[path] = entry = entry or self._build(path, build, label, rebuild)
        return entry

    def _build(self, path: Path, build: Callable[[Path], Facts], label: str, rebuild: bool) -> Entry:
        with self.locked(path):
            if not rebuild and (entry := _load(path)):
                return entry
            if label:
                self.announce(f"building {label}")
            with self.workspace(path.with_suffix(".draft")) as draft, _shared_umask():
                manifest = _seal(draft, build(draft))
                shutil.rmtree(path, ignore_errors=True)
                draft.rename(path)
            self._rebuilt.add(path)
            return Entry(path, manifest)

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Refuse while any runner uses this cache, and keep new ones waiting."""
        with (self.folder / _IN_USE).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SealbenchError(f"another runner is using {self.folder}", "wait for it to end") from None
            yield

    @contextmanager
    def workspace(self, path: Path) -> Iterator[Path]:
        """An empty folder for a build that holds the lock. What a killed build left there is removed."""
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        path.chmod(0o755)
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


@cache
def _hold_in_use(folder: Path) -> None:
    """A shared lock that is never let go, so it lasts as long as this process."""
    folder.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(folder / _IN_USE, os.O_RDONLY | os.O_CREAT, 0o644), fcntl.LOCK_SH)


def link_or_copy(source: Path, destination: Path) -> None:
    """Share a file or a folder of one entry with another."""
    if source.is_dir():
        shutil.copytree(source, destination, copy_function=_link, symlinks=True, dirs_exist_ok=True)
    else:
        _link(str(source), str(destination))


def _link(source: str, destination: str) -> None:
    Path(destination).unlink(missing_ok=True)
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


@contextmanager
def _shared_umask() -> Iterator[None]:
    """Workloads run as another user, who must be able to read their root."""
    # A umask is the whole process's, so of builds that overlap the last to end puts back the first's.
    with _UMASK_TURN:
        _umasks_found.append(os.umask(0o022))
    try:
        yield
    finally:
        with _UMASK_TURN:
            os.umask(_umasks_found.pop())


def _stamps(folder: Path | str, prefix: str = "") -> dict[str, list[int]]:
    # Every run comes here, and pathlib is slow over a kernel's thousands of modules.
    stamps: dict[str, list[int]] = {}
    with os.scandir(folder) as members:
        for member in members:
            name = prefix + member.name
            if member.is_dir(follow_symlinks=False):
                stamps |= {name: [], **_stamps(member.path, f"{name}/")}
            elif name != _STAMPS:
                status = member.stat(follow_symlinks=False)
                stamps[name] = [status.st_size, status.st_mtime_ns, status.st_mode]
    return stamps


def _seal(folder: Path, facts: Facts) -> Facts:
    known = facts.pop(HASHED, {})
    files = dict(sorted((listing(folder, skip=known) | known).items()))
    size = sum(stamp[0] for stamp in _stamps(folder).values() if stamp)
    manifest = {"digest": data_digest(files), "bytes": size, **facts, "files": files}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    (folder / _STAMPS).write_text(json.dumps(_stamps(folder)))
    return dict(json.loads(json.dumps(manifest)))


def _load(path: Path) -> Entry | None:
    """None for an entry that is missing, or whose files were changed after it was built."""
    try:
        if json.loads((path / _STAMPS).read_bytes()) != _stamps(path):
            return None
        return Entry(path, json.loads((path / MANIFEST).read_bytes()))
    except (OSError, ValueError):
        return None
