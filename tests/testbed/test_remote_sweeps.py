"""Real sweeps from a client against hosts with real sshd."""

import signal
from pathlib import Path

import pytest

from sealbench.model.quantities import MIB
from support.cli import figures, trials_in
from support.data import has_read, reader
from support.greedy import BEGIN, END, greedy
from support.lab import finish, needs_sshd
from support.sweeps import TRICKS, TRICKS_TEXT, console_of, sweep, wait_until

pytestmark = [pytest.mark.system, needs_sshd]
ASK = """
import socket, sys
try:
    with socket.create_connection((sys.argv[1], 6379), timeout=2) as server:
        server.sendall(b"PING\\r\\n")
        print(server.recv(7).decode().strip())
except OSError:
    print("no answer")
"""


def ask_redis(machine, address):
    return machine.sh('python3 -c "$@"', ASK, address).strip()


def start_folder(machine):
    (pid,) = [pid for pid, line in machine.processes().items() if line.startswith("image/launch")][:1]
    return Path(f"/proc/{pid}/cwd").readlink()


def test_a_process_and_a_guest_on_two_hosts_and_no_second_copy(lab, one, two, short, tmp_path):
    hosts = lab.hosts_file({"one": one.entry(), "two": two.entry(address=two.address)})
    flags = (*short(), "--hosts", hosts, "--out")
    first = lab.runner(*flags, tmp_path / "a", "--target", "native@one,microvm@two")
    assert first.status == 0, first.err
    assert "MiB to one" in first.err
    assert "MiB to two" in first.err
    trials = {trial.target: trial for trial in trials_in(tmp_path / "a")}
    for trial, machine in ((trials["native@one"], one), (trials["microvm@two"], two)):
        assert figures(trial, "get")["throughput"] > 0
        assert trial.conditions.network == "from the runner, forwarded, on one link, MTU 1500"
        assert trial.conditions.round_trip > 0
        assert trial.details["network"]["server"] == machine.address
        machine.wait_until_clean()
    assert trials["microvm@two"].conditions.accelerator

    copies = {path: path.stat().st_ino for path in one.folder.glob("copies/*")}
    second = lab.runner(*flags, tmp_path / "b", "--target", "native@one")
    assert second.status == 0, second.err
    assert "copying" not in second.err
    assert {path: path.stat().st_ino for path in one.folder.glob("copies/*")} == copies


@pytest.mark.slow
def test_data_goes_to_a_host_once(lab, one, tmp_path):
    workload, files = reader(tmp_path, 20 * MIB + 1)
    sweep(tmp_path / "cache", "--workload", workload, "--target", "native")
    flags = ("--workload", workload, "--hosts", lab.hosts_file({"one": one.entry()}), "--rounds", 2)
    errors = ""
    for out in ("a", "b"):
        done = lab.runner("sweep", *flags, "--target", "native@one", "--out", tmp_path / out)
        assert done.status == 0, done.err
        errors += done.err
    assert errors.count("copying 20.0 MiB to one") == 1
    assert [file.stat().st_size for file in one.folder.rglob("*")].count(20 * MIB + 1) == 1
    assert has_read(console_of(tmp_path / "b", trials_in(tmp_path / "b")[-1]), files)


def test_an_environment_is_in_no_command_line_on_either_machine(lab, one, tmp_path):
    workload = greedy(tmp_path, BEGIN, "variable", "sleep=2", END, environment={"PASSWORD": "made-up word"})
    flags = ("--hosts", lab.hosts_file({"one": one.entry()}), "--target", "native@one", "--rounds", 1)
    running, lines = lab.start("sweep", "--workload", workload, *flags, "--out", tmp_path / "out"), set()
    while running.poll() is None:
        lines |= {*one.processes().values(), *lab.client.processes().values()}
    assert finish(running).status == 0
    assert "<made-up word>" in console_of(tmp_path / "out", *trials_in(tmp_path / "out"))
    assert any(line.startswith("/usr/bin/greedy") for line in lines)
    assert [line for line in lines if "made-up" in line] == []


@pytest.mark.slow
def test_a_cut_link_fails_one_trial_and_leaves_nothing(lab, one, short, tmp_path):
    hosts = lab.hosts_file({"one": one.entry(timeout=3)})
    flags = ("--hosts", hosts, "--target", "native@one", "--rounds", 2, "--out", tmp_path / "out")
    arguments = short()
    # With more CPUs a pilot would come first, and the cut would meet that.
    arguments[1].write_text(arguments[1].read_text() + "[client]\nvcpus = 1\n")
    running = lab.start(*arguments, *flags)
    wait_until(lambda: lab.client.runs("/usr/bin/redis-benchmark") or running.poll() is not None, "the load")
    one.link("down")
    try:
        folder = start_folder(one)
        assert any("sealbench0" in str(each) for each in one.leftovers())
        one.wait_until_clean()
        assert not folder.exists()
    finally:
        one.link("up")
    done = finish(running)
    assert done.status == 1, done.err
    problems = [trial.problems for trial in trials_in(tmp_path / "out")]
    assert problems == [("the connection to one was lost",), ()]
    one.wait_until_clean()

    again = lab.runner("sweep", "--resume", tmp_path / "out", "--retry-failed", "--json")
    assert (again.status, again.json["invalid"]) == (0, 0), again.err


def test_only_the_client_is_served_and_a_killed_runner_leaves_nothing(lab, one, two, short, tmp_path):
    hosts = lab.hosts_file({"one": one.entry(), "two": two.entry()}, client="two")
    running = lab.start(*short(600), "--hosts", hosts, "--target", "native@one", "--out", tmp_path / "out")
    wait_until(lambda: two.runs("/usr/bin/redis-benchmark") or running.poll() is not None, "the load")
    assert running.poll() is None, finish(running).err
    folder = start_folder(one)
    assert ask_redis(two, one.address) == "+PONG"
    assert ask_redis(lab.client, one.address) == "no answer"
    assert ask_redis(one, "127.0.0.1") == "no answer"
    running.send_signal(signal.SIGKILL)
    for machine in (one, two, lab.client):
        machine.wait_until_clean()
    assert not folder.exists()


@pytest.mark.slow
def test_a_named_bridge_serves_only_the_client_and_is_another_path(lab, one, short, tmp_path):
    metal = lab.add("metal", bridge="br7")
    hosts = lab.hosts_file({"one": one.entry(), "metal": metal.entry(bridge="br7", address="192.0.2.77")})
    running = lab.start(*short(3), "--hosts", hosts, "--target", "native@metal", "--out", tmp_path / "out")
    wait_until(lambda: lab.client.runs("/usr/bin/redis-benchmark") or running.poll() is not None, "the load")
    assert ask_redis(lab.client, "192.0.2.77") == "+PONG"
    assert ask_redis(one, "192.0.2.77") == "no answer"
    done = finish(running)
    assert done.status == 0, done.err
    (trial,) = trials_in(tmp_path / "out")
    assert trial.conditions.network == "from the runner, bridged, on one link, MTU 1500"
    metal.wait_until_clean()


def test_a_port_that_the_host_already_serves_gets_no_load(lab, short, tmp_path):
    busy = lab.add("busy")
    listen = "import socket; s = socket.create_server(('', 6379)); print('up'); s.accept(); print('hit')"
    service = busy.spawn("python3", "-uc", listen)
    assert service.console.wait_for("up", 60)
    hosts = lab.hosts_file({"busy": busy.entry()})
    done = lab.runner(*short(), "--hosts", hosts, "--target", "native@busy", "--out", tmp_path / "out")
    assert done.status == 1
    assert "the host already serves port 6379" in done.err
    assert not service.console.find("hit")


def test_names_paths_and_arguments_stay_text_despite_a_talkative_login(lab, tmp_path):
    odd = lab.add("odd")
    (odd.folder / ".bashrc").write_text("echo welcome; printf 'no newline'; echo beware >&2\n")
    cache = odd.folder / 'it\'s a "$(touch x)" `id` ; *'
    hosts = lab.hosts_file({"odd": odd.entry(cache=str(cache))})
    flags = ("--workload", TRICKS, "--scenario", "text", "--target", "native@odd", "--rounds", 1)
    done = lab.runner("sweep", "--hosts", hosts, *flags, "--out", tmp_path / "out", "--json")
    assert done.status == 0, done.err
    console = console_of(tmp_path / "out", *trials_in(tmp_path / "out"))
    assert all(text in console for text in TRICKS_TEXT)
    assert "welcome" not in console
    assert list(cache.glob("sha256-*"))


@pytest.mark.slow
def test_fragmented_pings_and_datagrams_reach_the_target(lab, one, tmp_path):
    lab.client.sh("echo 0 65534 >/proc/sys/net/ipv4/ping_group_range")
    (tmp_path / "plan.toml").write_text(
        'workloads = ["ping", "iperf3"]\nscenarios = ["echo", "udp-receive"]\nrounds = 1\n'
        "[parameters.ping]\ncount = 20\nmessage_size = 4000\n"
        "[parameters.iperf3]\nduration = 1\nwarmup = 0\nmessage_size = 1000\n"
    )
    # Fills the cache, as the lab reaches no mirror.
    sweep(tmp_path / "here", tmp_path / "plan.toml", "--target", "native", "--client", "host")
    flags = (
        "--hosts",
        lab.hosts_file({"one": one.entry()}),
        "--target",
        "native@one",
        "--out",
        tmp_path / "out",
    )
    done = lab.runner("sweep", tmp_path / "plan.toml", *flags, "--json")
    assert (done.status, done.json["trials"]) == (0, 2), done.err
    # The target answered, and not the host.
    assert one.sh("nstat --ignore --noupdate --zeros IcmpInEchos").split()[2] == "0"
    one.wait_until_clean()


@pytest.mark.slow
def test_a_server_with_the_hosts_own_address_reaches_its_services(lab, one, tmp_path):
    flags = ("--workload", "inventory", "--quick", "--client", "host")
    # The lab reaches no mirror.
    sweep(tmp_path / "here", *flags, "--target", "native")
    hosts = lab.hosts_file({"one": one.entry()})
    done = lab.runner("sweep", *flags, "--hosts", hosts, "--target", "native@one", "--out", tmp_path / "out")
    assert done.status == 0, done.err + done.out
    (trial,) = trials_in(tmp_path / "out")
    assert trial.details["network"]["server"] == one.address
    assert figures(trial, "item")["peak_memory_of_cache"] > 0
    one.wait_until_clean()
