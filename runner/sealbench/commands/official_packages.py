"""Installing a runtime or a load tool from its official packages. Nothing is installed unverified."""

import hashlib
import io
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from pydantic import Field

from sealbench.build.commands import build_command
from sealbench.model.documents import Strict, read_toml, validate
from sealbench.model.errors import SealbenchError
from sealbench.model.quantities import MIB
from sealbench.model.settings import Settings
from sealbench.store.writing import replace_files

_SOURCES = Path(__file__).with_name("official_packages.toml")
_MOST_BYTES = 256 * MIB
_TIMEOUT = 60.0


class Repository(Strict):
    url: str
    key: str
    # "/" for a flat one.
    suite: str = "{codename}"
    suite_on: dict[str, str] = Field(default={})


class Release(Strict):
    archive: str
    checksums: str


class Source(Strict):
    program: str = ""
    # Where its packages put that program, if not on PATH.
    folder: str = ""
    packages: tuple[str, ...] = ()
    repositories: dict[str, Repository] = Field(default={})
    # The codenames that it is built for, where that is not most.
    only_on: tuple[str, ...] = ()
    # Those that its documentation names, where others may work too.
    known_on: tuple[str, ...] = ()
    release: Release | None = None


class RefusedError(SealbenchError):
    """A repository or apt has answered, and has not given what was asked for."""


def official_sources() -> dict[str, Source]:
    return {name: validate(Source, each, str(_SOURCES)) for name, each in read_toml(_SOURCES).items()}


@dataclass(frozen=True)
class Setup:
    name: str
    source: Source
    settings: Settings
    codename: str
    # Serves each https://HOST/PATH as MIRROR/HOST/PATH.
    mirror: str | None = None

    @classmethod
    def of(cls, name: str, settings: Settings, mirror: str | None, codename: str | None) -> "Setup":
        codename = codename or platform.freedesktop_os_release().get("VERSION_CODENAME", "")
        return cls(name, official_sources()[name], settings, codename, mirror)

    @property
    def is_installed(self) -> bool:
        """A program that the user has named counts, even a wrong one: installing would not change it."""
        source = self.source
        try:
            found = self.settings.find_program(source.program)
        except SealbenchError:
            return True
        return bool(found or shutil.which(source.program, path=source.folder))

    @property
    def impossibility(self) -> str | None:
        """Why it cannot be installed here."""
        if self.source.release:
            return None
        if not shutil.which("apt-get"):
            return "its packages are for apt, which this system lacks"
        if self.source.only_on and self.codename not in self.source.only_on:
            systems = " and ".join(self.source.only_on)
            return f"it is packaged only for Ubuntu {systems}, and this is {self.codename}"
        return None

    @property
    def obstacle(self) -> str | None:
        """The same, or why it is not tried unless it is asked for by name."""
        if self.impossibility or self.source.release:
            return self.impossibility
        if self.source.known_on and self.codename not in self.source.known_on:
            return f"its documentation lists no packages for {self.codename}; {self._other_systems}"
        return None if os.geteuid() == 0 or shutil.which("sudo") else "it needs root, and there is no sudo"

    @property
    def _other_systems(self) -> str:
        known = ", ".join(self.source.known_on or self.source.only_on)
        command = f"`runner setup {self.name} --codename NAME` takes those of another system"
        return f"{command} ({known})" if known else command

    def _url(self, url: str) -> str:
        url = url.replace("{codename}", self.codename)
        return url.replace("https:/", self.mirror.rstrip("/"), 1) if self.mirror else url

    def _suite(self, repository: Repository) -> str:
        suite = repository.suite_on.get(self.codename) or repository.suite.replace(
            "{codename}", self.codename
        )
        return suite if suite == "/" else f"{suite} main"

    def steps(self) -> Iterator[str]:
        if release := self.source.release:
            yield f"download {self._url(release.archive)}"
            yield f"check its SHA-256 against {self._url(release.checksums)}"
            yield f"put its program in {self.settings.own_programs}"
            return
        for name, repository in self.source.repositories.items():
            yield f"download the key {self._url(repository.key)}, and trust it for its own repository alone"
            yield f"add {self._url(repository.url)} {self._suite(repository)} as {_listing(name)}"
        yield "as root, run apt-get update, which checks the signatures"
        yield f"as root, run apt-get install {' '.join(self.source.packages)}"

    def install(self) -> None:
        if self.source.release:
            self._install_release(self.source.release)
            return
        try:
            self._install_packages()
        except RefusedError as error:
            hint = f"no repository was left behind. If there are no packages for {self.codename}"
            raise SealbenchError(error.message, f"{hint}, {self._other_systems}") from None

    def _install_packages(self) -> None:
        with ExitStack() as undo:
            for name, repository in self.source.repositories.items():
                self._add_repository(name, repository, undo)
            options = ("--yes", "--no-install-recommends", "--option=DPkg::Lock::Timeout=600")
            _as_root(["apt-get", "update", "-qq"], may_fail=True)
            _as_root(
                [
                    "env",
                    "DEBIAN_FRONTEND=noninteractive",
                    "apt-get",
                    "install",
                    *options,
                    *self.source.packages,
                ]
            )
            undo.pop_all()

    def _add_repository(self, name: str, repository: Repository, undo: ExitStack) -> None:
        listing = _listing(name)
        # apt refuses one repository under two keys, so one that the user has added stays as it is.
        known = [*listing.parent.glob("*.list"), *listing.parent.glob("*.sources")]
        if any(self._url(repository.url) in file.read_text(errors="replace") for file in known):
            return
        key = _download(self._url(repository.key))
        keyring = (
            _apt_folder()
            / f"keyrings/sealbench-{name}.{'asc' if key.lstrip().startswith(b'-----') else 'gpg'}"
        )
        line = f"deb [arch=amd64 signed-by={keyring}] {self._url(repository.url)} {self._suite(repository)}\n"
        for file, data in {keyring: key, listing: line.encode()}.items():
            if file == listing and file.exists():
                raise SealbenchError(f"{file} names another repository", "rename that file")
            _as_root(["install", "-D", "--mode=644", "/dev/stdin", str(file)], data)
            undo.callback(_as_root, ["rm", "-f", str(file)])
        only = (
            f"--option=Dir::Etc::SourceList={listing}",
            "--option=Dir::Etc::SourceParts=-",
            "--no-list-cleanup",
        )
        _as_root(["apt-get", "update", "--error-on=any", *only])

    def _install_release(self, release: Release) -> None:
        data, file = _download(self._url(release.archive)), release.archive.rpartition("/")[2]
        rows = [
            line.split()
            for line in _download(self._url(release.checksums)).decode(errors="replace").splitlines()
        ]
        if [hashlib.sha256(data).hexdigest(), file] not in rows:
            raise SealbenchError(
                f"{file} does not have its published checksum", "nothing was installed: try again"
            )
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            program = archive.extractfile(self.name)
            assert program
            self.settings.own_programs.mkdir(parents=True, exist_ok=True)
            replace_files({self.settings.own_programs / self.name: program.read()})
        (self.settings.own_programs / self.name).chmod(0o755)


def _apt_folder() -> Path:
    return Path(
        shlex.split(build_command("apt-config", "shell", "FOLDER", "Dir::Etc/d"))[0].partition("=")[2]
    )


def _listing(name: str) -> Path:
    return _apt_folder() / f"sources.list.d/{name}.list"


def _download(url: str) -> bytes:
    proxy = None if proxy_bypass(urlsplit(url).netloc) else getproxies().get(urlsplit(url).scheme)
    try:
        with urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager() as pool:
            reply = pool.request("GET", url, timeout=_TIMEOUT, preload_content=False)
            data = reply.read(_MOST_BYTES)
    except urllib3.exceptions.HTTPError as error:
        raise SealbenchError(f"cannot download {url}: {error}", "check the network") from None
    if reply.status != HTTPStatus.OK:
        raise RefusedError(f"cannot download {url}: status {reply.status}", "try again later")
    return data


def _as_root(argv: Sequence[str], data: bytes = b"", *, may_fail: bool = False) -> None:
    """On the user's terminal, where sudo can ask and apt can show its progress."""
    command = [*([] if os.geteuid() == 0 else ["sudo"]), *argv]
    if subprocess.run(command, input=data, stdout=sys.stderr, check=False).returncode and not may_fail:
        raise RefusedError(f"`{shlex.join(command)}` failed, with the message above")
