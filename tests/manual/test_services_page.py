"""The examples of docs/reference/services.md, as they stand there."""

import re
import shlex
import shutil

import pytest

from sealbench.model.catalog import DATA
from support.cli import figures, runner, trials_in, write_workload
from support.stand_in.host import StandIn
from support.sweeps import sweep

PAGE = (DATA / "docs/reference/services.md").read_text()
PLAIN, CONFIDENTIAL = (
    [shlex.split(line)[1:] for line in block.splitlines()]
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
)
(CACHE,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
PINGS = """
description = "Asks its cache"
category = "network"
root = { packages = ["redis-tools", "dash"], keep = ["/usr/bin/redis-cli", "/bin/sh"] }
scenarios.one.command = ["/bin/sh", "-ec", '''
    echo @sealbench begin; echo @sealbench metric count $(redis-cli -h cache incrby n 5) -
    echo @sealbench end
''']
"""

pytestmark = pytest.mark.system


@pytest.mark.slow
def test_the_shipped_stack_is_valid_in_processes_and_guests(tmp_path):
    done = runner(*PLAIN[0], cwd=tmp_path)
    assert done.status == 0, done.err + done.out
    (out,) = tmp_path.glob("results/*")
    trials = trials_in(out)
    assert sorted(each.target for each in trials) == ["microvm", "native", "sealed+stock-kernel"]
    assert len({each.conditions.root_digest for each in trials}) == 1
    for trial in trials:
        load, start = figures(trial, "item"), figures(trial, "startup")
        assert load["throughput"] > 0
        for name in ("db", "cache"):
            assert start[f"time_to_ready_of_{name}"] > 0
            assert ("kernel" in trial.services[name].trusted_code) == (trial.target != "native")
        assert min(load["cpu_time_of_db"], load["peak_memory_of_cache"]) > 0
    assert re.search(r"microvm +db +\d", runner("report", out, "--all").out)


@pytest.mark.slow
def test_every_service_is_attested_with_the_measurement_that_was_known_beforehand(tmp_path):
    host = StandIn(tmp_path, "snp").after_setup_qemu()
    with host.vendors() as (url, _):
        swept, verified = (host.runner(*command, amd_kds=url) for command in CONFIDENTIAL)
    assert (swept.status, verified.status) == (0, 0), swept.err + swept.out + verified.out
    assert all(f"the service {name}: attested" in verified.out for name in ("db", "cache"))
    (trial,) = trials_in(tmp_path / "results/stack")
    assert [trial.evidence, *(each.evidence for each in trial.services.values())] == ["attested"] * 3

    flags = ("--workload", "inventory", "--runtime", "sealed+stock-kernel", "--tee", "snp", "--json")
    known = {each["service"]: each["launch_digest"] for each in host.runner("image", *flags).json["images"]}
    found = {None: trial.details["attestation"]} | {
        name: each.attestation for name, each in trial.services.items()
    }
    assert {name: each["measurement"] for name, each in found.items()} == known

    assert host.runner("archive", "results/stack", "--output", "a.zip").status == 0
    assert host.runner("verify", "a.zip").status == 0
    shutil.rmtree(tmp_path / "results/stack/raw" / trial.id / "service-cache")
    lacking = host.runner("verify", "results/stack")
    assert lacking.status == 1
    assert "FAILED: the service cache: " in lacking.out


def test_the_example_of_a_service_serves_a_job(tmp_path):
    workload = write_workload(tmp_path, "pings", PINGS + CACHE)
    (trial,) = sweep(tmp_path / "out", "--workload", workload, "--target", "native")
    assert figures(trial, "one")["count"] == 5
