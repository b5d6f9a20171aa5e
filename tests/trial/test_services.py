"""Workloads with further services, made of BusyBox so that they start at once."""

import json
import os
import signal
import zipfile

import pytest

from sealbench.hosts.cores import allocate
from support.cli import figures, runner, trials_in, write_workload
from support.stand_in.host import StandIn
from support.sweeps import in_background, sweep, wait_until

system = pytest.mark.system

HEAD = 'description = "A stack"\ncategory = "network"\nmemory = "256M"\n'
ROOT = 'root = { packages = ["busybox"], keep = ["/bin/busybox"] }\n'


def shell(script):
    return f'command = ["/bin/busybox", "sh", "-ec", {json.dumps(script)}]\n'


def service(name, script, *keys):
    return f'\n[services.{name}]\nmemory = "256M"\n{ROOT}{shell(script)}' + "".join(
        f"{key}\n" for key in keys
    )


def serves(text, port=80, before=""):
    return f"{before}echo {text} >/tmp/index.html; exec busybox httpd -f -p {port} -h /tmp"


def job(folder, script, *services, top=""):
    marked = f"echo @sealbench begin; {script}; echo @sealbench end"
    return write_workload(
        folder, "job", f"{HEAD}{ROOT}{top}\n[scenarios.one]\n{shell(marked)}{''.join(services)}"
    )


def asks(host, metric="answer"):
    return f"value=$(busybox wget -qO- http://{host}/); echo @sealbench metric {metric} $value s"


def trial_of(folder, workload, target="native", status=0):
    (trial,) = sweep(folder / "out", "--workload", workload, "--target", target, status=status)
    return trial


@system
def test_each_is_ready_in_its_own_way_before_the_next_starts(tmp_path):
    """Each asks the one before at once, and is itself slow to listen."""

    def after(host):
        return serves(
            "$((value + 1))", before=f"value=$(busybox wget -qO- http://{host}/); busybox sleep 0.5; "
        )

    prints = "value=$(busybox wget -qO- http://b/); echo $((value + 1)) >/tmp/index.html; busybox sleep 0.5; "
    workload = job(
        tmp_path,
        f"{asks('last')}; busybox sleep 1",
        service("a", serves(1, before="busybox sleep 0.5; "), "port = 80"),
        service("b", after("a"), "port = 80", 'probe = { path = "/", expect = "2\\n" }', "outside = true"),
        service(
            "c", f"{prints}busybox httpd -p 80 -h /tmp; echo it is up; busybox sleep 600", 'ready = "is up"'
        ),
        service("migrate", "busybox wget -qO- http://c/; busybox sleep 0.5", "once = true"),
        service(
            "d",
            after("c"),
            'health = ["busybox", "wget", "-q", "-O-", "http://localhost/"]',
            'aliases = ["last"]',
        ),
        service("burner", "while :; do :; done"),
    )
    trial = trial_of(tmp_path, workload)
    found = figures(trial, "one")
    assert found["answer"] == 4
    assert list(trial.services) == ["a", "b", "c", "migrate", "d", "burner"]
    assert all(found[f"time_to_ready_of_{name}"] > 0 for name in ("a", "b", "c", "migrate", "d"))
    assert "cpu_time_of_migrate" not in found
    (measurement,) = trial.measurements
    if "cpu_time_of_a" not in measurement.absent:
        assert found["cpu_time_of_burner"] > found["cpu_time_of_a"]
        assert found["peak_memory_of_a"] > 0
    assert "Services" in runner("report", tmp_path / "out", "--all").out


@system
@pytest.mark.parametrize("target", ["native", "sealed+stock-kernel"])
def test_a_service_reaches_the_measured_program_by_its_alias(tmp_path, target):
    relay = "until busybox wget -qO /tmp/index.html http://front/; do busybox sleep 0.2; done; "
    workload = job(
        tmp_path,
        "echo 7 >/tmp/index.html; busybox httpd -p 80 -h /tmp; "
        f"until busybox wget -qO- http://back/; do busybox sleep 0.2; done; {asks('back')}",
        service("back", f"{relay}exec busybox httpd -f -p 80 -h /tmp", "outside = true"),
        top='aliases = ["front"]',
    )
    trial = trial_of(tmp_path, workload, target)
    assert figures(trial, "one")["answer"] == 7
    is_said = "the service back: it is a plain process outside the target" in trial.differences
    assert is_said == (target != "native")


@system
@pytest.mark.parametrize(
    ("script", "keys", "cause"),
    [
        ("echo no such table; exit 3", ["once = true"], "the program exited with 3"),
        ("exit 0", ["port = 80"], "the program exited with 0"),
        ("busybox sleep 600", ['health = ["absent"]'], "cannot run the health check absent"),
        (serves(1), ["port = 80", 'probe = { path = "/", expect = "2" }'], "reply is wrong"),
        # The job would wait for ten minutes.
        ("echo up; busybox sleep 1; exit 5", ['ready = "up"'], "the program exited with 5"),
    ],
)
def test_a_service_that_fails_makes_the_trial_invalid_by_its_name(tmp_path, script, keys, cause):
    trial = trial_of(tmp_path, job(tmp_path, "busybox sleep 600", service("db", script, *keys)), status=1)
    assert "the service db: " in trial.problems[0]
    assert cause in trial.problems[0]


@system
def test_a_service_that_dies_unnoticed_makes_the_trial_invalid_too(tmp_path):
    dies = service("db", "busybox nc -l -p 81 -e busybox true", "port = 81")
    trial = trial_of(tmp_path, job(tmp_path, "echo @sealbench metric n 1 s", dies), status=1)
    assert "the service db: " in trial.problems[0]


@system
def test_nothing_outlives_a_killed_runner(tmp_path):
    services = (service(name, f"exec busybox sleep 60{number}") for number, name in enumerate("ab"))
    flags = ("--workload", job(tmp_path, "busybox sleep 602", *services), "--target", "native")
    with in_background("sweep", *flags, "--out", tmp_path / "out") as running:
        wait_until(lambda: "busybox sleep 602 " in running.processes().values(), "the job")
        assert {"busybox sleep 600 ", "busybox sleep 601 "} <= set(running.processes().values())
        os.kill(running.process.pid, signal.SIGKILL)
        wait_until(lambda: not running.processes(), "all to end", seconds=60)


@system
def test_a_services_password_is_in_no_archive_and_a_changed_service_is_another_workload(tmp_path):
    secrets = ["hunter2-in-a-variable", "hunter2-in-a-file", "hunter2-in-an-argument"]
    script = f"echo $PASSWORD {secrets[2]}; busybox cat /etc/secret; echo up; busybox sleep 1; exit 1"
    db = service("db", script, f'environment.PASSWORD = "{secrets[0]}"', 'ready = "up"')
    db = db.replace(
        'keep = ["/bin/busybox"]', 'keep = ["/bin/busybox"], files = { "/etc/secret" = "secret" }'
    )
    workload = job(tmp_path, "busybox sleep 600", db)
    (workload / "secret").write_text(secrets[1])
    before = trial_of(tmp_path, workload, status=1)
    assert all(each in before.problems[0] for each in secrets)

    assert runner("archive", tmp_path / "out", "--output", tmp_path / "a.zip").status == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    assert not [name for name, data in contents.items() if b"hunter2" in data]
    (digests,) = (data for name, data in contents.items() if name.endswith("digests.json"))
    assert "workloads/job/secret" in json.loads(digests)
    assert "hunter2" not in runner("report", tmp_path / "out", "--all", "--format", "markdown").out

    (workload / "secret").write_text("another")
    refused = runner("sweep", "--resume", tmp_path / "out")
    assert refused.status == 2
    assert "roots.job/db.digest" in refused.err
    (after,) = sweep(tmp_path / "again", "--workload", workload, "--target", "native", status=1)
    assert after.conditions.root_digest != before.conditions.root_digest


@system
def test_a_stored_sweep_cannot_name_a_file_of_this_machine_for_a_service(tmp_path):
    workload = job(tmp_path, "echo @sealbench metric n 1 s", service("db", "busybox sleep 600"))
    trial_of(tmp_path, workload)
    (tmp_path / "private").write_text("mine")
    copy = tmp_path / "out/inputs/workloads/job"
    head, keep, tail = (copy / "workload.toml").read_text().rpartition('keep = ["/bin/busybox"]')
    (copy / "workload.toml").write_text(f'{head}{keep}, files = {{ "/x" = "{tmp_path}/private" }}{tail}')
    done = runner("sweep", "--workload", copy, "--target", "native", "--out", tmp_path / "again")
    assert done.status == 2
    assert "which lies outside it" in done.err


@pytest.mark.slow
@system
def test_each_service_in_the_target_is_reported_until_its_certificates_are_fetched(tmp_path):
    host = StandIn(tmp_path, "snp").after_setup_qemu()
    migrate = service("migrate", "busybox wget -qO- http://db/", "once = true")
    workload = job(tmp_path, asks("db"), service("db", serves(3), "port = 80", "outside = true"), migrate)
    flags = ("--workload", workload, "--target", "sealed:snp+stock-kernel", "--rounds", 1, "--out", "out")

    def levels():
        (trial,) = trials_in(tmp_path / "out")
        return [trial.evidence, *(each.evidence for each in trial.services.values())]

    done = host.runner("sweep", *flags)
    assert done.status == 0, done.err + done.out
    assert levels() == ["reported", None, "reported"]
    with host.vendors() as (url, _):
        (verified,) = host.runner("verify", "out", "--fetch", "--json", amd_kds=url).json["trials"]
    assert (verified["ok"], verified["services"]) == (True, {"migrate": "attested"})
    assert levels() == ["attested", None, "attested"]


@system
def test_a_dry_run_has_each_services_command_at_an_address_that_never_changes(tmp_path):
    workload = job(tmp_path, "true", service("a", "one"), service("b", "two", "outside = true"))
    flags = ("--workload", workload, "--target", "microvm", "--rounds", 2, "--dry-run", "--json")
    first, second = runner("sweep", *flags).json["trials"]
    assert first["services"] == second["services"]
    assert first["argv"] != second["argv"]
    assert "qemu" in first["services"]["a"][0]
    assert first["services"]["b"][-1] == "two"


@system
def test_a_runtime_refuses_a_service_by_its_name(tmp_path):
    workload = job(tmp_path, "true", service("db", "x", 'writable = { "/data" = "disk" }'))
    done = runner(
        "sweep", "--workload", workload, "--target", "sealed+stock-kernel", "--out", tmp_path / "out"
    )
    assert done.status == 2
    assert "the service db: it needs disk" in done.err
    assert "`outside = true`" in done.err


@pytest.mark.parametrize(("cores", "shared"), [(16, False), (11, False), (10, True)])
def test_services_get_cores_of_their_own(cores, shared):
    allocation = allocate([(core,) for core in range(cores)], 2, 2, service_cpus=[2, 1])
    assert [len(each.work) for each in allocation.services] == [2, 1]
    assert allocation.shared == shared
    roles = (allocation.target, *allocation.services, allocation.client)
    cpus = [cpu for each in roles for cpu in each.work + each.io]
    assert (len(cpus) > len(set(cpus))) == shared


@pytest.mark.slow
@system
def test_copies_behind_proxies_share_one_set_of_services(tmp_path):
    (tmp_path / "plan.toml").write_text("guests = 2")
    flags = ("--workload", "inventory", "--target", "native+proxy", "--client", "host", "--quick")
    (trial,) = sweep(tmp_path / "out", tmp_path / "plan.toml", *flags)
    found = figures(trial, "item/guests=2")
    assert found["throughput_all_guests"] > found["throughput"] > 0
    assert not [each for each in trial.differences if each.startswith("the service")]
