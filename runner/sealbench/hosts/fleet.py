"""The machines of a hosts file, by name. The empty name is the runner's own machine."""

from collections.abc import Callable
from pathlib import Path

from sealbench.hosts.base import Host
from sealbench.hosts.local import LocalHost
from sealbench.hosts.ssh import SshHost
from sealbench.model.hosts import read_hosts

HERE = ""


class Fleet:
    def __init__(self, file: Path | None = None, announce: Callable[[str], None] = lambda text: None) -> None:
        """Contacts no machine."""
        self.file = file and file.absolute()
        self.entries = read_hosts(file) if file else {}
        self.remote = {name: SshHost(name, entry, announce) for name, entry in self.entries.items()}
        self._local = LocalHost()

    def host(self, name: str) -> Host:
        return self.remote[name] if name else self._local

    def client_of(self, name: str) -> str:
        return (self.entries[name].client or HERE) if name else HERE

    @property
    def target_hosts(self) -> list[str]:
        """All but those that only serve as a client."""
        clients = {entry.client for entry in self.entries.values()}
        return [name for name in self.entries if name not in clients or self.client_of(name) == name]

    def close(self) -> None:
        for host in self.remote.values():
            host.close()
