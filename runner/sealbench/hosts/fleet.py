"""The machines of a hosts file, by name. The empty name is the runner's own machine."""

import atexit
from pathlib import Path

from sealbench.hosts.base import Host
from sealbench.hosts.local import LocalHost
from sealbench.hosts.ssh import SshHost
from sealbench.model.hosts import read_hosts


class Fleet:
    def __init__(self, file: Path | None = None) -> None:
        """Contacts no machine."""
        self.file = file and file.absolute()
        self.local = LocalHost()
        entries = read_hosts(file) if file else {}
        self.remote = {name: SshHost(name, entry) for name, entry in entries.items()}
        for host in self.remote.values():
            host.client = self[host.entry.client or ""]
            host.twin = self[host.entry.twin] if host.entry.twin else None
        atexit.register(self.close)

    def __getitem__(self, name: str) -> Host:
        return self.remote[name] if name else self.local

    @property
    def target_hosts(self) -> list[Host]:
        """All but those that only serve as a client. Without a hosts file, this machine."""
        clients = [host.client for host in self.remote.values()]
        hosts = [host for host in self.remote.values() if host not in clients or not host.has_remote_client]
        return [*hosts] or [self.local]

    def close(self) -> None:
        for host in self.remote.values():
            host.close()
