"""A host that is its own client."""

import json
import re

import pytest

from sealbench.hosts.fleet import Fleet
from sealbench.store import ResultsFolder
from support.cli import figures, runner, trials_in
from support.fake_vtpm import pretend_azure
from support.lab import needs_sshd
from support.sweeps import sweep

ADVICE = 'with client = "{0}" under [hosts.{0}]'


def hosts_file(folder, text):
    """Its hosts lead nowhere."""
    (folder / "ssh_config").write_text("ProxyCommand false\n")
    entries = re.sub(r"\[(\w+)\]", r'[hosts.\1]\nssh = "\1"\nssh_config = "ssh_config"', text)
    (folder / "hosts.toml").write_text(entries)
    return folder / "hosts.toml"


@pytest.mark.parametrize(
    ("text", "clients", "target_hosts"),
    [
        ('[a]\nclient = "a"', {"a": "a"}, ["a"]),
        ('[a]\nclient = "a"\n[b]\nclient = "a"', {"a": "a", "b": "a"}, ["a", "b"]),
        ('client = "b"\n[a]\nclient = "a"\n[b]\n[c]', {"a": "a", "b": "", "c": "b"}, ["a", "c"]),
        # Above the first table, the key does not hold for the host that it names.
        ('client = "a"\n[a]', {"a": ""}, ["a"]),
        ('client = "a"\n[a]\naddress = "192.0.2.1"\n[b]', {"a": "", "b": "a"}, ["b"]),
    ],
)
def test_who_is_whose_client(tmp_path, text, clients, target_hosts):
    fleet = Fleet(hosts_file(tmp_path, text))
    assert {name: host.client.name for name, host in fleet.remote.items()} == clients
    assert [host.name for host in fleet.target_hosts] == target_hosts


@pytest.mark.system
def test_a_dry_run_says_where_each_client_goes(tmp_path):
    hosts = hosts_file(tmp_path, '[own]\nclient = "own"\n[far]\n[served]\nclient = "far"')
    flags = ("sweep", "--dry-run", "--hosts", hosts, "--rounds", 1, "--client", "vm")
    targets = ("--target", "native,native@own,native@far,native@served")
    trials = runner(*flags, *targets, "--workload", "redis,kernels", "--json").json["trials"]
    assert {each["target"]: each["client"] for each in trials if each["workload"] == "redis"} == {
        "native": {"host": None, "kind": "vm", "crosses_network": False},
        "native@own": {"host": "own", "kind": "vm", "crosses_network": False},
        "native@far": {"host": None, "kind": "host", "crosses_network": True},
        "native@served": {"host": "far", "kind": "host", "crosses_network": True},
    }
    assert {each["client"] for each in trials if each["workload"] == "kernels"} == {None}
    text = runner(*flags, "--workload", "redis", "--target", "native@own").out
    assert "# load for own: from a client VM on own, over a private bridge\n" in text
    refused = runner(*flags, "--workload", "redis", "--target", "native@far")
    assert (refused.status, ADVICE.format("far") in refused.err) == (2, True)


def connections_made(machine):
    """TCP connections that were tried from, and accepted in, the machine's own network."""
    rows = machine.sh("nstat --ignore --noupdate --zeros TcpActiveOpens TcpPassiveOpens").splitlines()[1:]
    return [int(row.split()[1]) for row in rows]


@pytest.mark.slow
@needs_sshd
@pytest.mark.system
def test_a_client_vm_drives_the_target_on_the_host_and_only_ssh_crosses_the_link(lab, short, tmp_path):
    # Builds the client VM, as the lab reaches no mirror.
    sweep(tmp_path / "here", short()[1], "--target", "native", "--client", "vm")
    server, out = lab.add("server"), tmp_path / "out"
    hosts = lab.hosts_file({"server": server.entry(client="server")})
    with server.watched() as packets:
        done = lab.runner(*short(), "--hosts", hosts, "--target", "native@server", "--out", out)
    assert done.status == 0, done.err
    (trial,) = trials_in(out)
    assert figures(trial, "get")["throughput"] > 0
    assert (trial.conditions.client, trial.conditions.network) == ("vm", "private bridge")
    assert set(packets) == {"ssh"}
    # Nor was anything tunnelled through ssh: sshd would have had to connect onwards.
    # A second SSH connection is opened before the first runs out of sessions.
    assert connections_made(server) in ([0, 1], [0, 2])
    provenance = ResultsFolder(out).read_record().provenance
    assert provenance["hosts"]["server"]["client"] == "server"
    assert "qemu on server" in provenance["programs"]
    assert "qemu" not in provenance["programs"]
    server.wait_until_clean()


@needs_sshd
@pytest.mark.system
def test_the_same_watch_sees_the_load_of_a_client_elsewhere(lab, one, short, tmp_path):
    hosts = lab.hosts_file({"one": one.entry()})
    with one.watched() as packets:
        done = lab.runner(*short(), "--hosts", hosts, "--target", "native@one", "--out", tmp_path / "out")
    assert done.status == 0, done.err
    assert packets["other"] > 100


@pytest.mark.slow
@needs_sshd
@pytest.mark.system
def test_an_ordinary_user_runs_several_guests_and_resumes(lab, short, tmp_path):
    machine, out = lab.add("shared"), tmp_path / "out"
    cache = machine.add_user("tenant")
    entry = machine.entry(ssh="tenant@shared", client="shared", cache=str(cache))
    plan = short()[1]
    plan.write_text("guests = 2\n" + plan.read_text())
    flags = ("--target", "native@shared", "--client", "host", "--out", out, "--json")
    done = lab.runner("sweep", plan, "--hosts", lab.hosts_file({"shared": entry}), *flags)
    assert done.status == 0, done.err
    (out / "trials.jsonl").write_text("")

    del entry["client"]
    moved = lab.runner("sweep", "--resume", out, "--hosts", lab.hosts_file({"shared": entry}))
    assert (moved.status, "serving another machine needs root" in moved.err) == (2, True)
    assert lab.runner("sweep", "--resume", out, "--json").status == 0
    (trial,) = trials_in(out)
    found = figures(trial, "get/guests=2")
    assert found["throughput_all_guests"] > found["throughput"] > 0
    machine.wait_until_clean()


ROUTE_CHECKS = """
import json, sys
from dataclasses import asdict
from pathlib import Path
from sealbench.hosts.fleet import Fleet
from sealbench.model.settings import Settings
from sealbench.testbed.routes import route_checks
hosts = Fleet(Path(sys.argv[1])).remote.values()
checks = {f"{host.name}: {c.name}": asdict(c) for host in hosts for c in route_checks(host, Settings())}
print(json.dumps(checks))
"""


@needs_sshd
@pytest.mark.system
def test_doctor_suggests_it_where_the_way_is_long_or_cannot_work(lab, one):
    rootless = lab.add("rootless")
    rootless.add_user("tenant")
    far = lab.add("talkative")
    (far.folder / ".bashrc").write_text("echo welcome; printf 'no newline'\n")
    entries = {
        "near": one.entry(),
        "far": far.entry(ssh=far.route("far", delay=0.03)),
        "nat": one.entry(ssh=one.route("nat", source="192.0.2.250")),
        "told": one.entry(ssh="nat", client_address="192.0.2.250"),
        "user": rootless.entry(ssh="tenant@rootless"),
        "own": one.entry(client="own"),
    }
    checks = json.loads(lab.python(ROUTE_CHECKS, lab.hosts_file(entries)))
    assert float(checks["far: round trip"]["detail"].split()[0]) >= 30
    assert float(checks["near: round trip"]["detail"].split()[0]) < 30
    assert "sees this machine as 192.0.2.250" in checks["nat: path"]["detail"]
    assert "needs root" in checks["user: path"]["detail"]
    for name in ("far: round trip", "nat: path", "user: path"):
        assert not checks[name]["ok"]
        assert ADVICE.format(name.split(":")[0]) in checks[name]["remedy"]
    for name in ("near: path", "far: path", "told: path", "own: path", "own: client VM: QEMU"):
        assert checks[name]["ok"], checks[name]
    assert {"own: client VM: tap devices", "own: client VM: KVM"} <= set(checks)
    assert "own: round trip" not in checks


@pytest.mark.slow
@needs_sshd
@pytest.mark.system
def test_a_client_inside_the_tee_on_one_side_is_said_and_withholds_the_verdict(lab, two, short, tmp_path):
    """The confidential VM's kernel log and vTPM are faked."""
    sealed, out = lab.add("sealed"), tmp_path / "out"
    pretend_azure(sealed, "tdx")
    entries = {"two": two.entry(client="two"), "sealed": sealed.entry(client="sealed", twin="two")}
    flags = ("--target", "native@two,native:tdx@sealed", "--client", "host", "--out", out)
    done = lab.runner(*short(), "--hosts", lab.hosts_file(entries), *flags)
    assert done.status == 0, done.err
    assert "warning: on sealed, the client shares the server's tdx guest" in done.err

    def sealed_row(*flags):
        rows = runner("report", out, "--format", "json", "--metric", "throughput", *flags).json["rows"]
        return next(row for row in rows if row["baseline"] == "native@two")

    assert "No verdict: the client's TEE differs (tdx against none)." in sealed_row()["warnings"]
    waived = sealed_row("--expect", "client-tee")
    assert "As expected, the client's TEE differs (tdx against none)." in waived["warnings"]
    assert "no request crosses the TEE's boundary" in waived["differences"][0]
