"""A small network of machines for tests: each is a set of namespaces with a real sshd.

Its addresses exist only inside those namespaces, and its keys, configuration and known hosts are its own.
"""

import os
import shlex
import shutil
import tempfile
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import tomli_w

from sealbench.hosts import LocalHost
from support.cli import RUNNER, Outcome, start_runner
from support.sweeps import processes_below, wait_until

SSHD = "/usr/sbin/sshd"
needs_sshd = pytest.mark.skipif(
    os.geteuid() != 0 or not Path(SSHD).exists() or not shutil.which("ssh"),
    reason="needs root, openssh-server and openssh-client",
)
# Its own /run for sshd, /dev/shm for its CPUs' locks, and boot id, by which sealbench tells machines apart.
_BOOT = """
mount -t tmpfs tmpfs /run; mkdir /run/sshd; mount -t tmpfs tmpfs /dev/shm
echo "$1" >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
ip link set lo up; echo ready; exec sleep infinity
"""


# Prints only the first thousand of each kind, to keep up with a load.
_WATCH = """
import collections, socket, struct, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
link.bind((sys.argv[1], 3))
print("watching")
seen = collections.Counter()
while True:
    frame = link.recv(128)
    if frame[12:14] == bytes([8, 0]):
        ports = struct.unpack_from("!HH", frame, 14 + 4 * (frame[14] & 15))
        kind = "ssh" if frame[23] == socket.IPPROTO_TCP and 22 in ports else "other"
        seen[kind] += 1
        if seen[kind] <= 1000:
            print(kind)
"""


class Machine:
    def __init__(self, lab, name, address):
        self.lab, self.name, self.address = lab, name, address
        self.folder = lab.folder / name
        self.folder.mkdir()
        self._seen = set()
        argv = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", _BOOT, "sh", str(uuid.uuid4())]
        self.holder = lab.stop.enter_context(LocalHost().spawn(argv))
        assert self.holder.console.wait_for("^ready$", 60), self.holder.console.text()
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", "--uts", "--wd=.", "--"]

    def sh(self, script, *arguments):
        return LocalHost().check([*self.enter, "sh", "-ec", script, "sh", *map(str, arguments)])

    def spawn(self, *argv):
        return self.lab.stop.enter_context(LocalHost().spawn([*self.enter, *map(str, argv)]))

    def start_sshd(self):
        key = self.lab.key(f"{self.name}/host_key")
        with (self.lab.folder / "known_hosts").open("a") as known:
            known.write(f"{self.address} {key.with_suffix('.pub').read_text()}")
        settings = {
            "ListenAddress": self.address,
            "HostKey": key,
            "AuthorizedKeysFile": self.lab.folder / "key.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "SetEnv": f"HOME={self.folder} PATH={self.folder}/bin:/usr/bin:/bin",
        }
        self.sshd = self.spawn(
            SSHD, "-D", "-e", "-f", os.devnull, *(f"-o{k}={v}" for k, v in settings.items())
        )
        assert self.sshd.console.wait_for("Server listening", 60), self.sshd.console.text()
        self.lab.stop.callback(self._end_connections)

    def add_user(self, name):
        """Gives a folder that the user owns."""
        users = {"root": 0, "sshd": 99, name: 4242}
        self._replace_in_etc(
            "passwd", "".join(f"{user}:*:{uid}:{uid}::/:/bin/sh\n" for user, uid in users.items())
        )
        # A user may mount /proc only where one is wholly visible, and the boot id covers a file of ours.
        self.sh("mkdir /run/proc; mount -t proc proc /run/proc")
        (self.folder / name).mkdir()
        os.chown(self.folder / name, users[name], users[name])
        return self.folder / name

    def add_user_with_sudo(self, name):
        if not shutil.which("sudo"):
            pytest.skip("needs sudo")
        self.add_user(name)
        self._replace_in_etc(
            "sudoers", f"Defaults !fqdn, !pam_acct_mgmt, !pam_session\n{name} ALL=(ALL) NOPASSWD: ALL\n"
        )

    def _replace_in_etc(self, file, text):
        """In this machine's own view of /etc."""
        (self.folder / file).write_text(text)
        self.sh('mount --bind "$1" "$2"', self.folder / file, f"/etc/{file}")

    def route(self, alias, *, delay=0, source=None):
        """Another name for ssh, by which the desk reaches this machine later or from another address."""
        desk = self.lab.client
        if source:
            desk.sh('ip address add "$1/24" dev eth0', source)
        relay = [RUNNER[0], "-S", str(Path(__file__).with_name("slow_link.py")), source or desk.address]
        with (self.lab.folder / "ssh_config").open("a") as config:
            config.write(f"Host {alias}\n  HostName {self.address}\n")
            config.write(f"  ProxyCommand {shlex.join(relay)} %h %p {delay}\n")
        return alias

    @contextmanager
    def watched(self):
        """Counts the IPv4 packets on this machine's link, as "ssh" or "other", by the time that it ends."""
        packets = Counter()
        with self.lab.switch.spawn(RUNNER[0], "-uSc", _WATCH, self.name) as watch:
            assert watch.console.wait_for("^watching$", 60), watch.console.text()
            yield packets
            packets.update(watch.console.text().split()[1:])

    def _end_connections(self):
        """One whose link was cut would wait for hours."""
        for pid, line in self.processes().items():
            if line.startswith("sshd"):
                with suppress(ProcessLookupError):
                    os.kill(pid, 9)

    def processes(self):
        """Pid -> command line, of all that runs on this machine. A target has a host name of its own."""
        own = Path(f"/proc/{self.holder.pid}/ns/uts").readlink()

        def is_here(folder, status, _):
            pid = int(folder.name)
            is_inside = (folder / "ns/uts").readlink() == own and pid != self.holder.pid
            return is_inside or (pid, status[19]) in self._seen

        found = processes_below(is_here)
        self._seen.update((pid, status[19]) for pid, (status, _) in found.items())
        return {pid: command for pid, (_, command) in found.items()}

    def runs(self, text):
        return any(line.startswith(text) for line in self.processes().values())

    def leftovers(self):
        """Processes, devices, filters and half-made copies that are not the machine's own."""
        network = self.sh("ip -brief link; tc qdisc show; tc filter show dev eth0 ingress").splitlines()
        return [
            *(line for line in self.processes().values() if line and not line.startswith("sshd")),
            *(row for row in network if any(word in row for word in ("sealbench", "ingress", "filter"))),
            *self.folder.glob("copies/draft-*"),
        ]

    def wait_until_clean(self):
        with suppress(AssertionError):
            wait_until(lambda: not self.leftovers(), "a clean host", seconds=60)
        assert self.leftovers() == []

    def link(self, state):
        """At the switch, so that the machine itself closes nothing."""
        self.lab.switch.sh('ip link set "$1" $2', self.name, "master lan" if state == "up" else "nomaster")

    def entry(self, **changes):
        return {"ssh": self.name, "ssh_config": "ssh_config", "cache": f"{self.folder}/copies", **changes}


class Lab:
    def __init__(self, folder, stop):
        self.folder, self.stop, self._count = folder, stop, 0
        self.key("key")
        (folder / "known_hosts").touch()
        (folder / "ssh_config").write_text(
            f"User root\nIdentityFile {folder}/key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        self.switch = Machine(self, "switch", "")
        self.switch.sh("ip link add lan type bridge; ip link set lan up")
        self.client = self.add("desk", sshd=False)

    def key(self, name):
        LocalHost().check(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(self.folder / name)])
        return self.folder / name

    def add(self, name, *, sshd=True, bridge=None):
        self._count += 1
        machine = Machine(self, name, f"192.0.2.{self._count}")
        self.switch.sh(
            'ip link add "$1" type veth peer name eth0 netns "$2"; ip link set "$1" master lan up',
            *(name, machine.holder.pid),
        )
        if bridge:
            machine.sh(
                'ip link add "$1" address 02:00:00:00:00:01 type bridge; ip link set eth0 master "$1"', bridge
            )
        machine.sh(
            'ip link set eth0 up; ip address add "$1/24" dev "$2"; ip link set "$2" up',
            *(machine.address, bridge or "eth0"),
        )
        with (self.folder / "ssh_config").open("a") as config:
            config.write(f"Host {name}\n  HostName {machine.address}\n")
        if sshd:
            machine.start_sshd()
        return machine

    def hosts_file(self, hosts, **top):
        file = self.folder / f"hosts-{uuid.uuid4().hex[:6]}.toml"
        file.write_text(tomli_w.dumps({**top, "hosts": hosts}))
        return file

    def start(self, *arguments, env=None):
        """`runner`, on the client."""
        process = start_runner(arguments, {"SEALBENCH_DEBUG": "1", **(env or {})}, self.client.enter)
        self.stop.callback(process.kill)
        return process

    def runner(self, *arguments, env=None):
        return finish(self.start(*arguments, env=env))

    def python(self, code, *arguments):
        """A program on the client."""
        return self.client.sh(f'{shlex.quote(RUNNER[0])} -c "$@"', code, *arguments)


def finish(process):
    out, err = process.communicate(timeout=1200)
    assert "Traceback" not in err, err
    return Outcome(process.returncode, out, err)


@contextmanager
def make_lab():
    with tempfile.TemporaryDirectory(prefix="lab.") as folder, ExitStack() as stop:
        Path(folder).chmod(0o755)
        yield Lab(Path(folder), stop)
