"""The hosts file, the SSH host, and `runner doctor --hosts`."""

import json

import pytest

from sealbench.model.errors import SealbenchError
from sealbench.model.hosts import read_hosts
from support.cli import runner
from support.lab import needs_sshd


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('ssh = "-oProxyCommand=id"', "is no destination"),
        ('ssh = "a -p 22"', "put options in ssh_config"),
        ('ssh = "a"\nadress = "192.0.2.1"', "did you mean 'address'"),
        ('ssh = "a"\naddress = "192.0.2.1; id"', "not an IPv4 address"),
        ('ssh = "a"\naddress = "127.0.0.1"', "no address at which one machine reaches another"),
        ('ssh = "a"\nbridge = "br0"', "a free address on that bridge"),
        ('ssh = "a"\nbridge = "br0 up"\naddress = "192.0.2.1"', "not the name of a network device"),
        ('ssh = "a"\ntwin = "lab"', "cannot be its own twin"),
        ('ssh = "a"\nclient = "lab"\naddress = "192.0.2.1"', "remove 'address', or name another host"),
        ('ssh = "a"\nclient = "lab"\nbridge = "br0"', "remove 'bridge'"),
        ('ssh = "a"\nclient = "lab"\nclient_address = "192.0.2.1"', "lab is its own client"),
        ('ssh = "a"\nclient = "other"', "unknown host 'other'"),
        ('ssh = "a"\nssh_config = "absent"', "there is no file"),
        ('ssh = "a"\ndollars_per_hour = 0', "dollars_per_hour"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, text, complaint):
    (tmp_path / "hosts.toml").write_text(f"[hosts.lab]\n{text}\n")
    with pytest.raises(SealbenchError) as refusal:
        read_hosts(tmp_path / "hosts.toml")
    assert complaint in str(refusal.value)


def test_a_named_host_needs_a_hosts_file():
    done = runner("sweep", "--dry-run", "--workload", "redis", "--target", "native@lab")
    assert (done.status, "--hosts FILE" in done.err) == (2, True)


EXERCISE = """
import json, os, sys
from pathlib import Path
from sealbench.hosts.fleet import Fleet
fleet = Fleet(Path(sys.argv[1]))
host, data = fleet["one"], os.urandom(300_000)
late = host.run(["sh", "-c", "echo early; exec sleep 600"], timeout=1.5)
with host.scratch() as folder:
    serve = "import socket; s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); print('up')"
    serve += "; s.accept()[0].send(b'hi')"
    with host.spawn(["env", "-C", folder, "python3", "-uc", serve]) as server:
        server.console.wait_for("up", 60)
        greeting = host.connect(folder + "/s").recv(2).decode()
with host.spawn(["sh", "-c", "kill -KILL $$"]) as killed:
    status = killed.wait(60)
print(json.dumps({
    "user": host.check(["id", "-un"]).strip(),
    "bytes": host.run(["cat"], stdin=data).stdout == data,
    "text": host.check(["printf", "%s|", "a\\nb", "'", "$(id)", "", "!x"]),
    "statuses": [host.run(["sh", "-c", "exit 255"]).status, host.run(["absent"]).status, status],
    "late": late.timed_out,
    "socket": greeting,
    "scratch": os.path.exists(folder),
}))
"""
EXPECTED = {
    "user": "root",
    "bytes": True,
    "text": "a\nb|'|$(id)||!x|",
    "statuses": [255, 127, 137],
    "late": True,
    "socket": "hi",
    "scratch": False,
}


MANY_PROCESSES = """
import sys
from contextlib import ExitStack
from pathlib import Path
from sealbench.hosts.fleet import Fleet
host = Fleet(Path(sys.argv[1]))["one"]
with ExitStack() as stop:
    running = [stop.enter_context(host.spawn(["sleep", "99"])) for _ in range(14)]
    print(host.check(["echo", str(sum(each.status is None for each in running))]))
"""


@pytest.mark.slow
@needs_sshd
@pytest.mark.system
def test_more_processes_run_than_sshd_allows_on_one_connection(lab, one):
    assert lab.python(MANY_PROCESSES, lab.hosts_file({"one": one.entry()})).strip() == "14"
    one.wait_until_clean()


@needs_sshd
@pytest.mark.system
def test_commands_behave_as_local_ones_do(lab, one):
    assert json.loads(lab.python(EXERCISE, lab.hosts_file({"one": one.entry()}))) == EXPECTED
    one.wait_until_clean()


@needs_sshd
@pytest.mark.system
def test_so_do_those_of_an_ordinary_user_with_sudo(lab):
    machine = lab.add("cloud")
    machine.add_user_with_sudo("tenant")
    hosts = lab.hosts_file({"one": machine.entry(ssh="tenant@cloud", sudo=True)})
    assert json.loads(lab.python(EXERCISE, hosts)) == EXPECTED
    machine.wait_until_clean()


@needs_sshd
@pytest.mark.system
def test_doctor_checks_every_host_and_trusts_no_unknown_key(lab, one):
    known = (lab.folder / "known_hosts").read_text()
    stranger, small = lab.add("stranger"), lab.add("small")
    (lab.folder / "known_hosts").write_text(
        known + (lab.folder / "known_hosts").read_text().splitlines()[-1] + "\n"
    )
    (small.folder / "bin").mkdir()
    (small.folder / "bin/nproc").write_text("#!/bin/sh\necho 999\n")
    (small.folder / "bin/nproc").chmod(0o755)
    entries = {
        "one": one.entry(twin="small", client="small", address="192.0.2.200"),
        "stranger": stranger.entry(),
        "small": small.entry(),
    }
    done = lab.runner("doctor", "--hosts", lab.hosts_file(entries), "--json")
    checks = {check["name"]: check for check in done.json["checks"]}
    assert checks["one: ssh"]["ok"]
    assert checks["small: programs"]["ok"]
    assert "Host key verification failed" in checks["stranger: ssh"]["detail"]
    assert "does not have the address 192.0.2.200" in checks["one: path"]["detail"]
    assert "differ in number of CPUs" in checks["one: twin"]["detail"]
    assert "nothing on it is plain" in checks["native@one"]["detail"]
    assert not checks["vm:snp@one"]["ok"]
