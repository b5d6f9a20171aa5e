"""The machine that the runner itself is on."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sealbench.hosts.base import Completed, Host
from sealbench.hosts.lifeline import Lifeline
from sealbench.hosts.process import Process, outputs_by, with_lifeline
from sealbench.hosts.speed import Deadline
from sealbench.model.settings import search_path


def _environment() -> dict[str, str]:
    return os.environ | {"PATH": search_path(), "LC_ALL": "C.UTF-8"}


class LocalHost(Host):
    def run_by(self, deadline: Deadline, argv: Sequence[str], stdin: bytes) -> Completed:
        began = time.monotonic()
        timed_out = False
        # setpriv has the kernel kill the command should the runner die while it waits.
        with subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "--", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_environment(),
            start_new_session=True,
        ) as child:
            try:
                stdout, stderr = outputs_by(deadline, child, stdin)
            except subprocess.TimeoutExpired:
                timed_out = True
                _signal_group(child, signal.SIGKILL)
                stdout, stderr = child.communicate()
            except BaseException:
                _interrupt(child)
                raise
        status = child.returncode if child.returncode >= 0 else 128 - child.returncode
        return Completed(tuple(argv), status, stdout, stderr, time.monotonic() - began, timed_out)

    def spawn(self, argv: Sequence[str], *, remove: str = "") -> Process:
        return Process(with_lifeline(argv, remove), _environment(), Lifeline())

    def stage(self, path: Path, digest: str) -> str:
        return str(path.absolute())

    def connect(self, path: str) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        return connection


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


def _interrupt(child: subprocess.Popen[bytes]) -> None:
    """Give a tool such as mmdebstrap a moment to undo its mounts, then end it."""
    _signal_group(child, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)
    _signal_group(child, signal.SIGKILL)
