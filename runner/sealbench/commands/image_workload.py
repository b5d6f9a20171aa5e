"""A workload from a container image's own entry point, environment, folder, user and port."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from sealbench.build.builder import Builder
from sealbench.build.container_image import TREE, container_image, local_image
from sealbench.build.digests import is_executable, walk
from sealbench.build.elf import ELF_MAGIC
from sealbench.build.limits import check_path
from sealbench.build.links import resolved
from sealbench.build.minimal_rootfs import absolute, inside
from sealbench.commands.plain_command import HEADING, PlainCommand, in_shell, needs_shell, split_command
from sealbench.model.errors import SealbenchError
from sealbench.model.startable import OWN_FOLDERS

log = logging.getLogger(__name__)

# Takes a question and the flag that would have answered it.
Ask = Callable[[str, str], str]

_DOCKERS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A container may write anywhere, and servers write here.
_USUALLY_WRITTEN = ("/run", "/var/run", "/var/cache", "/var/log", "/var/tmp")
_REDIS_PORT = 6379
_HEADING = """\
# The keys are in docs/reference/workloads.md. If the program writes elsewhere, add that folder to `writable`.
# The probe accepts any body: give it `expect` or `pattern` to check more.
"""


def describe_image(
    builder: Builder, reference: str, home: Path, port: int | None, path: str, command: str | None, ask: Ask
) -> str:
    """The text of the workload.toml in `home`."""
    image = _Image(builder, reference)
    program = image.program(image.words(command, ask), home)
    port = port or _port(image.config.get("ExposedPorts") or {}, ask)
    workload = {"description": image.description, "category": "network", **program, **load_keys(port, path)}
    return _HEADING + tomli_w.dumps(workload)


def describe_image_job(
    builder: Builder, reference: str, home: Path, command: str | None, files: Sequence[Path], ask: Ask
) -> str:
    """The same for a command that is timed to its exit."""
    image = _Image(builder, reference)
    words = image.words(command, ask)
    if command and needs_shell(command):
        words = in_shell(command, has_bash=bool(_found(image.tree, "/bin/bash")))

    def in_image(path: str) -> bool:
        return os.path.exists(inside(image.tree, resolved(image.tree, posixpath.join(image.workdir, path))))  # noqa: PTH110

    # The image's own command names nothing of this machine.
    plain = PlainCommand.of(words, files, image.workdir, in_image if command else lambda _: True)
    own = image.program(plain.words, home)
    if posixpath.basename(own["command"][0]) in ("sh", "bash"):
        own["needs"] = ["fork"]
    return HEADING + tomli_w.dumps(plain.workload(image.description, home, own))


class _Image:
    def __init__(self, builder: Builder, reference: str) -> None:
        image = container_image(builder, reference, Path.cwd())
        self.reference, self.digest = reference, image.manifest.image_digest
        self.tree, self.config = image.path / TREE, image.manifest.config
        self.workdir = absolute(self.config.get("WorkingDir") or "")
        self.description = f"The image {Path(reference).name}"

    def words(self, command: str | None, ask: Ask) -> list[str]:
        words = [*(self.config.get("Entrypoint") or []), *(self.config.get("Cmd") or [])]
        if not (command or words) and _found(self.tree, "/Dockerfile") and not _found(self.tree, "/etc"):
            raise SealbenchError(
                f"{self.reference} has a Dockerfile, and no image",
                "build the image, `docker save` it, and name that file",
            )
        if command or not words:
            return split_command(
                command or ask("The image has no entry point. Which command starts it?", "--command")
            )
        return words

    def program(self, words: Sequence[str], home: Path) -> dict[str, Any]:
        """The keys that start these words as a container would."""
        tree, environment = self.tree, image_environment(self.config.get("Env") or [])
        program = find_program(tree, next(iter(words), ""), self.workdir, environment["PATH"])
        with inside(tree, resolved(tree, program)).open("rb") as file:
            is_script = file.read(len(ELF_MAGIC)) != ELF_MAGIC
        return {
            "command": [program, *words[1:]],
            "workdir": self.workdir,
            **user_keys(tree, self.config.get("User") or ""),
            **({"needs": ["fork"]} if is_script else {}),
            "environment": environment,
            "writable": dict.fromkeys(writable_folders(tree, self.config.get("Volumes") or {}), "memory"),
            "root": {"image": _seen_from(home, self.reference), "image_digest": self.digest},
        }


def _seen_from(home: Path, reference: str) -> str:
    """A relative path, so that a repeat on another machine can use the same workload.toml."""
    path = local_image(reference, Path.cwd())
    return os.path.relpath(path, home.resolve()) if path else reference


def image_environment(entries: list[str]) -> dict[str, str]:
    environment = {"PATH": _DOCKERS_PATH}
    for name, _, value in (each.partition("=") for each in entries):
        if re.fullmatch(r"[A-Za-z_]\w*", name):
            environment[name] = value
        else:
            log.warning(f"left out the variable {name!r}, whose name not every runtime can take")
    return environment


def _found(tree: Path, path: str) -> Path | None:
    """The file or folder behind a path that the image's configuration names, which may be any text."""
    check_path(path, "the image's configuration")
    found = inside(tree, resolved(tree, path))
    return found if found.exists() else None


def find_program(tree: Path, name: str, workdir: str, search_path: str) -> str:
    if not name:
        raise SealbenchError("the command is empty", "give it with --command")
    folders = [workdir] if "/" in name else search_path.split(":")
    paths = [absolute(posixpath.join(workdir, folder, name)) for folder in folders]
    files = {path: file for path in paths if (file := _found(tree, path)) and file.is_file()}
    if program := next((path for path, file in files.items() if is_executable(file)), None):
        return program
    if files:
        raise SealbenchError(
            f"the image's {next(iter(files))} is not executable",
            "make it so with chmod +x, or start it through its interpreter with --command",
        )
    alike = (
        f"/{path}" for path, file in walk(tree) if file.name == posixpath.basename(name) and file.is_file()
    )
    elsewhere, top = next(alike, None), list(tree.iterdir())
    if not elsewhere and " " in name:
        hint = "that is a whole command in one word: give it with --command, which splits it at spaces"
    elif elsewhere and len(top) == 1 and any(elsewhere == f"/{top[0].name}{path}" for path in paths):
        hint = (
            f"all of its files are in {top[0].name}/: pack or name that folder's contents, as `tar -C` does"
        )
    else:
        hint = (
            f"it has {elsewhere}: give that with --command" if elsewhere else "give its path with --command"
        )
    raise SealbenchError(f"the image has no program {name!r}", hint)


def _port(exposed: dict[str, Any], ask: Ask) -> int:
    ports = [name.removesuffix("/tcp") for name in exposed if re.fullmatch(r"\d+(/tcp)?", name)]
    known = f"the ports {', '.join(ports)}" if ports else "no port"
    answer = (
        ports[0]
        if len(ports) == 1
        else ask(f"The image exposes {known}. Which one serves?", "--port").strip()
    )
    if not re.fullmatch(r"[0-9]{1,5}", answer) or not 0 < int(answer) < 65536:
        raise SealbenchError(f"{answer!r} is not a port", "give a number from 1 to 65535 with --port")
    return int(answer)


def user_keys(tree: Path, given: str) -> dict[str, str]:
    def rows(file: str) -> list[list[str]]:
        if not (path := _found(tree, file)) or not path.is_file():
            return []
        return [line.split(":") for line in path.read_text(errors="replace").splitlines()]

    user, _, group = given.partition(":")
    account = next((row for row in rows("/etc/passwd") if len(row) > 3 and user in (row[0], row[2])), None)
    uid = account[2] if account else user
    if uid in ("", "0", "root"):
        log.info("the image runs as root, and will run as nobody, as under `docker run --user`")
        return {}
    named = (row[2] for row in rows("/etc/group") if len(row) > 2 and row[0] == group)
    gid = next(named, group) or (account[3] if account else "0")
    if not (uid + gid).isdecimal():
        raise SealbenchError(
            f"the image's user {given!r} is not in its /etc/passwd and /etc/group", "fix its USER"
        )
    return {"user": f"{uid}:{gid}"}


def writable_folders(tree: Path, volumes: dict[str, Any]) -> list[str]:
    present = [path for path in _USUALLY_WRITTEN if inside(tree, resolved(tree, path)).is_dir()]
    for path in volumes:
        check_path(path, "the image's configuration")
    real = {posixpath.normpath(f"/{path.lstrip('/')}"): resolved(tree, path) for path in (*present, *volumes)}
    # A link such as /var/run is named too, since `keep` leaves no links and it becomes a folder of its own.
    pairs = [
        pair for pair in real.items() if all(path.split("/")[1] not in ("", *OWN_FOLDERS) for path in pair)
    ]
    return sorted({path for pair in pairs for path in pair})


def load_keys(port: int, path: str) -> dict[str, Any]:
    quick = {"connections": 4, "duration": 1, "warmup": 1}
    if port == _REDIS_PORT:
        probe: dict[str, object] = {"send": "PING\r\n", "expect": "+PONG\r\n"}
        scenario: dict[str, object] = {"tool": "redis-benchmark", "quick": quick}
    else:
        probe = {"path": path, "status": 200}
        scenario = {"tool": "wrk", "parameters": {"path": path}, "quick": quick}
    return {"server": {"port": port, "probe": probe}, "scenarios": {"get": scenario}}
