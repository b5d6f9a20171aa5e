"""One shared OpenSSH connection, which ends with the runner."""

import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from sealbench.hosts.local import LocalHost
from sealbench.hosts.process import Process
from sealbench.model.errors import HostError
from sealbench.model.hosts import HostEntry

_POLL = 0.02
# Two missed answers and the wait for a third make up the entry's timeout.
_MISSED_ANSWERS = 2
_REMEDIES = {
    "IDENTIFICATION HAS CHANGED": "find out why its host key changed before you fix known_hosts",
    "Host key verification failed": "connect once by hand with `{ssh}`, and check its host key",
    "Permission denied": "`{ssh}` must work without a question: add your key to the host and to ssh-agent",
    "failed to execute|not found": "sudo apt-get install openssh-client",
}


class Connection:
    def __init__(self, name: str, entry: HostEntry) -> None:
        """The user's own configuration decides keys, jump hosts and known hosts."""
        self._local = LocalHost()
        self._forwards = count()
        # Each holds a session for as long as it runs.
        self.processes: list[Process] = []
        # Not under TMPDIR: the path of a Unix socket is limited to 107 bytes.
        self._folder = tempfile.mkdtemp(prefix="sealbench-ssh.", dir="/tmp")
        self._socket = Path(self._folder, "control")
        config = ["-F", str(entry.ssh_config)] if entry.ssh_config else []
        options = {
            "BatchMode": "yes",
            "ClearAllForwardings": "yes",
            "ConnectTimeout": round(entry.timeout),
            "ControlPersist": "no",
            "ForkAfterAuthentication": "no",
            "IgnoreUnknown": "ForkAfterAuthentication",
            "ServerAliveCountMax": _MISSED_ANSWERS,
            "ServerAliveInterval": max(1, round(entry.timeout / (_MISSED_ANSWERS + 1))),
        }
        argv = ["ssh", *config, "-M", "-N", "-S", str(self._socket)]
        argv += [f"-o{key}={value}" for key, value in reversed(options.items())]
        self._master = self._local.spawn([*argv, "--", entry.ssh], remove=self._folder)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            deadline = time.monotonic() + 3 * entry.timeout
            while not self._socket.exists():
                if not self.is_up or time.monotonic() > deadline:
                    said = " ".join(self._master.console.ending(3).split()) or "no answer"
                    remedy = self._remedy().format(ssh=" ".join(["ssh", *config, entry.ssh]))
                    raise HostError(f"cannot reach {name}: {said}", remedy)
                time.sleep(_POLL)
            on_failure.pop_all()

    def _remedy(self) -> str:
        known = (remedy for sign, remedy in _REMEDIES.items() if self._master.console.find(sign))
        return next(known, "see what `{ssh}` says")

    @property
    def is_up(self) -> bool:
        return self._master.status is None

    def has_ended(self, within: float) -> bool:
        return self._master.wait(within) is not None

    def ssh(self, *options: str) -> list[str]:
        """An ssh that uses this connection or fails: it never opens one of its own."""
        return ["ssh", "-F", "/dev/null", "-S", str(self._socket), "-oProxyCommand=false", *options, "shared"]

    def forward(self, path: str) -> str:
        """A local Unix socket that leads to one on the host."""
        local = f"{self._folder}/{next(self._forwards)}"
        self._local.check(self.ssh("-O", "forward", "-L", f"{local}:{path}"))
        return local

    def stop_forwarding(self, local: str, path: str) -> None:
        """Connections that were made stay open."""
        self._local.run(self.ssh("-O", "cancel", "-L", f"{local}:{path}"))
        Path(local).unlink(missing_ok=True)

    def close(self) -> None:
        self._master.stop()
