"""The link from the runner to a host, as an SSH connection shows it."""

import subprocess
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import IO

from sealbench.hosts.connection import Connection
from sealbench.model.errors import HostError
from sealbench.model.hosts import HostEntry

_MARK = b"@sealbench"
_ECHO = f"""sh -c 'echo; echo {_MARK.decode()} "$SSH_CONNECTION"; exec cat'"""
_ECHOES = 11


@dataclass(frozen=True)
class SshLink:
    # The quickest of several echoes, in seconds.
    round_trip: float
    # The runner's address as the host sees it, which NAT or a jump host changes. Empty if it does not say.
    seen_from: str


def measure_link(name: str, entry: HostEntry) -> SshLink:
    """Inside the connection, since a firewall may drop anything else."""
    with (
        closing(Connection(name, entry)) as connection,
        subprocess.Popen(
            [*connection.ssh("-T"), _ECHO],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        ) as echo,
    ):
        deadline = threading.Timer(entry.timeout, connection.close)
        deadline.start()
        try:
            if echo.stdin and echo.stdout and (link := _converse(echo.stdin, echo.stdout)):
                return link
        finally:
            deadline.cancel()
            echo.kill()
    raise HostError(f"{name} echoes nothing over ssh", "the user needs a shell there")


def _converse(send: IO[bytes], receive: IO[bytes]) -> SshLink | None:
    # Login scripts may print first.
    greeting = next((line for line in receive if line.startswith(_MARK)), b"")
    times = []
    with suppress(BrokenPipeError):
        for _ in range(_ECHOES):
            began = time.monotonic()
            send.write(b".")
            if receive.read(1) != b".":
                return None
            times.append(time.monotonic() - began)
        return SshLink(min(times), "".join(greeting.decode(errors="replace").split()[1:2]))
    return None
