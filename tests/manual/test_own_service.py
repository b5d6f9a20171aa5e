"""The examples of docs/how-to/own-service.md, as they stand there."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from sealbench.model.catalog import DATA
from support import compose, images
from support.cli import figures, runner, trials_in, write_workload
from support.load_servers import as_slow_variants
from support.stand_in.host import StandIn
from support.sweeps import console_of, sweep

PAGE = (DATA / "docs/how-to/own-service.md").read_text()
IMAGE_COMMANDS, COMPOSE_COMMANDS, DATABASE_COMMAND = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
API, AB = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
(COMPOSE_FILE,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
(COMPOSE_TARGETS,) = re.findall(r"--target (\S+)", COMPOSE_COMMANDS)
API_SERVER = """
description = "An API"
category = "network"
command = ["/usr/bin/api"]
root.compile."/usr/bin/api".sources = ["api.c"]
"""
TOKEN = 's3cret-]]"$(token)\\n'

pytestmark = pytest.mark.system
needs_umoci = pytest.mark.skipif(not shutil.which("umoci"), reason="umoci is not installed")


def typed(commands, folder):
    for line in commands.splitlines():
        done = runner(*shlex.split(line)[1:], cwd=folder)
        assert done.status == 0, done.err
    (out,) = folder.glob("results/*")
    return out, {trial.target: trial for trial in trials_in(out)}


def api(folder, text=API, **files):
    source = (Path(__file__).parents[1] / "support/workloads/api.c").read_text()
    return write_workload(folder, "api", API_SERVER + text, api_c=source, **files)


def quick(folder, workload, targets="native", *, status=0, token=TOKEN):
    flags = ("--quick", "--workload", workload, "--target", targets, "--client", "host")
    return sweep(folder / "out", *flags, status=status, env={"API_TOKEN": token})


@needs_umoci
@pytest.mark.parametrize(
    "guests", ["microvm", pytest.param("vm,sealed+stock-kernel", marks=pytest.mark.slow)]
)
def test_an_image_becomes_a_valid_trial_with_one_root(tmp_path, guests):
    images.oci_layout(tmp_path, images.store_files(tmp_path / "tree"), *images.CONFIG)
    images.saved(tmp_path, "docker-archive", "store.tar")
    out, trials = typed(IMAGE_COMMANDS.replace("native,microvm", f"native,{guests}"), tmp_path)
    assert len({trial.conditions.root_digest for trial in trials.values()}) == 1
    for trial in trials.values():
        assert "hello from 1234:2345 in /srv, seeded" in console_of(out, trial)
        assert trial.details["container_image"] in (tmp_path / "workloads/store/workload.toml").read_text()
    assert trials.keys() == {"native", *guests.split(",")}
    assert str(tmp_path) not in (tmp_path / "workloads/store/workload.toml").read_text()


@needs_umoci
@pytest.mark.parametrize("targets", ["native", pytest.param(COMPOSE_TARGETS, marks=pytest.mark.slow)])
def test_a_compose_file_becomes_a_stack_that_is_valid(tmp_path, targets):
    commands = COMPOSE_COMMANDS.replace(COMPOSE_TARGETS, targets)
    out, trials = typed(commands, compose.market(tmp_path, COMPOSE_FILE))
    assert trials.keys() == set(targets.split(","))
    for trial in trials.values():
        assert "got welcome from 1234:2345 in /srv, seeded" in console_of(out, trial)
        assert figures(trial, "get")["throughput"] > 0


@pytest.mark.slow
@needs_umoci
def test_each_service_of_a_compose_file_is_attested(tmp_path):
    made = runner(
        *shlex.split(COMPOSE_COMMANDS.splitlines()[0])[1:], cwd=compose.market(tmp_path, COMPOSE_FILE)
    )
    assert made.status == 0, made.err
    (tmp_path / "snp").mkdir()
    host = StandIn(tmp_path / "snp", "snp").after_setup_qemu()
    flags = (
        "--quick",
        "--workload",
        tmp_path / "workloads/market",
        "--client",
        "host",
        "--out",
        tmp_path / "out",
    )
    with host.vendors() as (url, _):
        done = host.runner("sweep", *flags, "--target", "sealed:snp+stock-kernel", amd_kds=url)
    assert done.status == 0, done.err + done.out
    (trial,) = trials_in(tmp_path / "out")
    assert (trial.evidence, trial.services["store"].evidence) == ("attested", "attested")


@pytest.mark.slow
def test_postgres_has_its_data_on_the_scratch_disk_and_its_setup_outside_its_start(tmp_path):
    out, trials = typed(DATABASE_COMMAND, tmp_path)
    assert trials["microvm"].details["scratch"]["file_system"] == "ext4"
    assert trials["native"].details["scratch"]["folder"]
    for trial in trials.values():
        found = figures(trial, "read-write")
        assert 0 < found["latency_p50"] <= found["latency_p99"] <= found["latency_max"]
        assert found["errors"] == 0
    start = figures(trials["microvm"], "startup")
    assert sum(time for name, time in start.items() if name.startswith("boot_")) == pytest.approx(
        start["time_to_ready"]
    )
    (report,) = out.glob("raw/*native/*.measure.out")
    assert runner("import", report, "--target", "vm", "--into", tmp_path / "imported").status == 0
    (imported,) = trials_in(tmp_path / "imported")
    assert imported.measurements[0].samples[0].value == figures(trials["native"], "read-write")["throughput"]


@pytest.mark.parametrize("tool", ["wrk", *as_slow_variants("wrk2", "vegeta")])
def test_a_post_with_a_token_arrives_as_written_and_the_token_is_stored_nowhere(tmp_path, tool):
    text = (
        API
        if tool == "wrk"
        else API.replace('"wrk"', f'"{tool}"').replace("duration = 1", "duration = 3") + "rate = 400"
    )
    for trial in quick(tmp_path, api(tmp_path, text), "native,microvm" if tool == "wrk" else "native"):
        assert figures(trial, "orders")["errors"] == 0
        console = console_of(tmp_path / "out", trial)
        assert "first token: Authorization: Bearer [hidden]\n" in console
        assert 130 <= int(re.search(r"gets for 50 posts: (\d+)", console)[1]) <= 165
    assert not [
        file for file in (tmp_path / "out").rglob("*") if file.is_file() and b"s3cret" in file.read_bytes()
    ]


def test_a_wrong_token_makes_the_trial_invalid(tmp_path):
    for trial in quick(tmp_path, api(tmp_path), "native,sealed+stock-kernel", status=1, token="another"):
        assert "at POST /orders, the server answered with status 401" in trial.problems[0]


def test_a_missing_token_is_refused_before_anything_runs(tmp_path):
    done = runner(
        "sweep", "--workload", api(tmp_path), "--target", "native", env={"API_TOKEN": None}, cwd=tmp_path
    )
    assert done.status == 2
    assert "a header comes from API_TOKEN, which is not set" in done.err
    assert not (tmp_path / "results").exists()


def with_ab(folder, tool=AB, path="/health"):
    scenario = API.partition("[scenarios.orders.parameters]")[0].replace('"wrk"', '"ab"')
    return api(folder, f'{scenario}parameters.path = "{path}"\n', ab_toml=tool)


@pytest.mark.slow
def test_apachebench_runs_from_toml_alone_also_in_the_client_vm(tmp_path):
    (first,) = quick(tmp_path, with_ab(tmp_path), "microvm")
    (second,) = sweep(tmp_path / "vm", "--quick", "--workload", tmp_path / "api", "--target", "native")
    assert (first.conditions.client, second.conditions.client) == ("host", "vm")
    for trial in (first, second):
        found, measurement = figures(trial, "orders"), trial.measurements[-1]
        assert found["throughput"] == pytest.approx(found["requests"], rel=0.2)
        assert found["client_cpu_use"] > 0
        assert (measurement.tool, measurement.tool_version[:4]) == ("ab", "2.4.")
    assert "client-bound" in second.measurements[-1].flags or "emulated" not in second.flags


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"path": "/orders"}, " errors in "),
        ({"tool": AB.replace("100% +", "101% +")}, "its output has no latency_max"),
    ],
)
def test_an_own_tools_errors_or_a_missing_figure_make_the_trial_invalid(tmp_path, change, cause):
    (trial,) = quick(tmp_path, with_ab(tmp_path, **change), status=1)
    assert cause in trial.problems[0]
