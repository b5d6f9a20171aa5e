"""The pilot with real servers and tools. A stand-in for lscpu shows this machine's CPUs as eight cores."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w

from sealbench.sweep.pilot.stored import keep_size, read_size
from sealbench.testbed.client_size import ClientSize
from support.cli import runner, trials_in
from support.load_servers import measured, nginx_with, redis_with, scenario

# Whether a real tool is crowded depends on what else this machine does, so here it always counts as such.
ALWAYS_CROWDED = (
    "from sealbench.sweep.pilot import growth; growth.CROWDED = 0; from sealbench.cli import main; main()"
)


@pytest.fixture(scope="module")
def eight_cores(tmp_path_factory):
    folder, cpus = tmp_path_factory.mktemp("bin"), sorted(os.sched_getaffinity(0))
    rows = "".join(f"{cpus[core % len(cpus)]},0,0,{core}\n" for core in range(8))
    (folder / "lscpu").write_text(f"#!/bin/sh\ncat <<E\n{rows}E\n")
    (folder / "lscpu").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory, eight_cores):
    folder = tmp_path_factory.mktemp("pilot")
    workloads = [
        redis_with(
            folder,
            "cache",
            free=scenario("redis-benchmark", keys=100),
            given=scenario("redis-benchmark", keys=100, threads=1),
        ),
        nginx_with(folder, "web", curve=scenario("wrk", connections=[2, 8])),
    ]
    plan = {"workloads": list(map(str, workloads)), "targets": "native", "rounds": 2, "client": "host"}
    (folder / "plan.toml").write_text(tomli_w.dumps(plan))
    argv = [sys.executable, "-c", ALWAYS_CROWDED, "sweep", folder / "plan.toml", "--out", folder / "out"]
    done = subprocess.run(argv, env=os.environ | eight_cores, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder / "out", done.stderr


def clients_of(trial):
    return {
        name: (
            each.parameters.get("processes", 1),
            each.parameters["threads"],
            each.parameters["connections"],
        )
        for name, each in measured(trial).items()
        if each.tool
    }


@pytest.mark.system
def test_every_trial_has_the_grown_client_and_the_scenarios_own_load(swept):
    out, said = swept
    assert "pilot 1/2: sizing the client for " in said
    assert "the client for every target: CPUs: 5, load threads: 1 to 8" in said
    expected = {
        "cache": {"free": (5, 1, 8), "given": (1, 1, 8)},
        "web": {"curve/connections=2": (1, 2, 2), "curve/connections=8": (1, 8, 8)},
    }
    trials = trials_in(out)
    assert len(trials) == 4
    for trial in trials:
        assert clients_of(trial) == expected[trial.workload]
        assert trial.details["client"] == {"vcpus": 5}


@pytest.mark.system
def test_the_pilots_runs_are_kept_apart_from_the_results(swept):
    out, _ = swept
    (commands,) = out.glob("pilot/*-cache-native/commands.txt")
    assert all(f"# free.workers={count}.queues=0.measure" in commands.read_text() for count in (1, 2, 4, 5))
    assert len(list(out.glob("raw/*"))) == 4


@pytest.mark.system
def test_a_resumed_sweep_keeps_its_client_or_says_that_it_cannot(swept, eight_cores):
    out, _ = swept
    *kept, _ = (out / "trials.jsonl").read_text().splitlines(keepends=True)
    lost = trials_in(out)[-1]
    (out / "trials.jsonl").write_text("".join(kept))

    (out / "pilot/client.json").rename(out / "aside")
    refused = runner("sweep", "--resume", out, env=eight_cores)
    assert refused.status == 2
    assert "no longer says which client" in refused.err

    (out / "aside").rename(out / "pilot/client.json")
    resumed = runner("sweep", "--resume", out, env=eight_cores)
    assert resumed.status == 0
    assert "pilot" not in resumed.err.replace(str(out), "")
    assert clients_of(trials_in(out)[-1]) == clients_of(lost)


@pytest.mark.system
def test_a_server_that_fails_in_the_pilot_is_left_to_its_trial(tmp_path, eight_cores):
    broken = redis_with(tmp_path, "broken", "--no-such-option", load=scenario("redis-benchmark"))
    arguments = ("--workload", broken, "--target", "native", "--client", "host", "--rounds", "1")
    outcome = runner("sweep", *arguments, "--out", tmp_path / "out", env=eight_cores)
    assert outcome.status == 1
    assert "warning: the pilot goes on without native" in outcome.err
    assert "no-such-option" in trials_in(tmp_path / "out")[0].problems[0]


def test_of_nodes_that_store_a_size_at_once_one_decides_for_all(tmp_path):
    with ThreadPoolExecutor(8) as nodes:
        sizes = list(nodes.map(lambda vcpus: keep_size(tmp_path, ClientSize(vcpus)), range(1, 9)))
    assert sizes == 8 * [read_size(tmp_path)]
    assert json.loads((tmp_path / "pilot/client.json").read_text())["vcpus"] == sizes[0].vcpus
