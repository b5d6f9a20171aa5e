"""Each shipped plan, without a flag, on a host that has its hardware.

The host's checks and the programs that the user supplies are stand-ins. The plans and the roots are real.
"""

import os
import subprocess
from pathlib import Path

import pytest

from sealbench.model.catalog import DATA
from sealbench.model.checks import Check
from sealbench.plan.availability import Availability
from sealbench.plan.request import make_request
from sealbench.runtimes.gramine.installation import Gramine
from sealbench.runtimes.occlum.installation import Occlum
from sealbench.tools.checks import RATE_TOLERANCE

PLANS = sorted(file.stem for file in DATA.glob("plans/*.toml"))
HOSTS = {"amd": {"sev", "sev-es", "snp"}, "tdx": {"tdx"}, "sgx": {"sgx"}, "tdx and sgx": {"tdx", "sgx"}}
SUPPLIED = ("wrk2", "vegeta", "memtier_benchmark", "vault", "vault-benchmark", "ua.B.x", "ua.S.x")
# Of Gramine 1.9, and of Occlum's packages for Ubuntu 20.04, the oldest that will do.
GRAMINE_GLIBC, OCCLUM_GLIBC = (2, 40), (2, 31)
# wrk2 measures nothing before this.
CALIBRATION_SECONDS = 10


@pytest.fixture(scope="module")
def supplied(tmp_path_factory):
    """Static and not position-independent, as Vault's releases are."""
    folder = tmp_path_factory.mktemp("supplied")
    subprocess.run(["cc", "-static", "-xc", "-", "-o", folder / "any"], input=b"int main() {}", check=True)
    for name in SUPPLIED:
        (folder / name).hardlink_to(folder / "any")
    return folder


@pytest.fixture(autouse=True)
def _installed(supplied, monkeypatch):
    monkeypatch.setenv("PATH", f"{supplied}:{os.environ['PATH']}")
    monkeypatch.setattr("sealbench.runtimes.gramine.find_gramine", lambda *_: Gramine((1, 9), Path()))
    monkeypatch.setattr(Gramine, "glibc", GRAMINE_GLIBC)
    monkeypatch.setattr("sealbench.runtimes.gramine.replaced_libraries", lambda *_: {"libc.so.6": Path()})
    occlum = Occlum(home=Path(), version=(0, 31, 0), glibc=OCCLUM_GLIBC)
    monkeypatch.setattr("sealbench.runtimes.occlum.find_occlum", lambda *_: occlum)


def request_of(plan, **flags):
    return make_request(DATA / f"plans/{plan}.toml", flags)


def as_host(monkeypatch, tees):
    def check(runtime):
        target = runtime.target
        # AMD's guests have no TSC-deadline timer to turn off.
        lacks_timer = "snp" in tees and "no-tsc-deadline" in target.tunings
        return Check("", target.tee in {"none", *tees} and not lacks_timer, "this host lacks it")

    monkeypatch.setattr("sealbench.plan.availability.target_check", check)
    monkeypatch.setattr("sealbench.plan.room.total_memory", lambda _: 31 << 30)


@pytest.mark.parametrize("quick", [None, True], ids=["whole", "quick"])
@pytest.mark.parametrize("plan", PLANS)
def test_nothing_is_refused_and_each_target_runs_on_some_host(plan, quick, monkeypatch):
    request, ran = request_of(plan, quick=quick), set()
    named = {cell.target for cell in request.cells}
    own = {target.tee for target in named if target.confidential}
    for tees in (tees for tees in HOSTS.values() if tees & own or not own):
        as_host(monkeypatch, tees)
        selection = Availability(request.builder, request.plan).select(request.cells, inspect_roots=False)
        assert (selection.refused, selection.narrowed) == ([], [])
        pairs = {(cell.workload.name, cell.target) for cell in selection.runnable}
        assert {name for name, _ in pairs} == set(request.plan.workloads)
        assert {(name, target.twin) for name, target in pairs} <= pairs
        ran |= {target for _, target in pairs}
    assert ran == named


def root_obstacles(plan, *, large):
    request = request_of(plan)
    availability = Availability(request.builder, request.plan)
    cells = [
        cell for cell in request.cells if bool(cell.workload.large and cell.workload.root.packages) is large
    ]
    found = {(cell.workload.name, str(cell.target)): availability.root_obstacle(cell) for cell in cells}
    return {cell: why for cell, why in found.items() if why}


@pytest.mark.parametrize(
    "plan",
    [pytest.param(each, marks=[] if each in ("demo", "example") else pytest.mark.slow) for each in PLANS],
)
@pytest.mark.system
def test_each_runtime_can_load_its_roots(plan):
    assert root_obstacles(plan, large=False) == {}


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS)
def test_each_runtime_can_load_its_large_roots(plan):
    assert root_obstacles(plan, large=True) == {}


@pytest.mark.parametrize("plan", PLANS)
def test_a_server_has_only_the_vcpus_that_it_can_use(plan):
    for cell in request_of(plan).cells:
        # Go's runtime takes every CPU without being told.
        if cell.workload.server and cell.workload.name != "vault":
            told = "{vcpus}" in " ".join(cell.workload.command)
            assert cell.vcpus == 1 or told, cell.workload.name


@pytest.mark.parametrize("plan", PLANS)
def test_the_clients_size_is_left_to_the_pilot(plan):
    request = request_of(plan)
    assert not request.plan.client.model_fields_set & {"vcpus", "queues"}
    for step in (step for cell in request.cells for step in cell.steps if step.tool):
        assert not step.parameters.keys() & {"threads", "processes"}


@pytest.mark.parametrize("plan", PLANS)
def test_no_rate_is_so_low_that_an_idle_server_would_seem_saturated(plan):
    """The window can cut off one request of each of wrk2's connections."""
    for step in (step for cell in request_of(plan).cells for step in cell.steps):
        if step.scenario.tool == "wrk2":
            load = step.tool_parameters
            assert load.connections / (load.rate * (load.duration - CALIBRATION_SECONDS)) < RATE_TOLERANCE / 2


def test_a_host_without_any_of_a_plans_tees_is_refused(monkeypatch):
    as_host(monkeypatch, set())
    request = request_of("data-science")
    refused = Availability(request.builder, request.plan).select(request.cells, inspect_roots=False).refused
    assert {gap.target for gap in refused} == {"vm:snp", "vm:snp+luks", "vm:tdx", "vm:tdx+luks"}


def test_a_target_on_the_command_line_is_never_left_out(monkeypatch):
    as_host(monkeypatch, HOSTS["tdx"])
    request = request_of("transparent-tees", workloads=["pytorch"], targets=["vm:tdx", "vm:sev", "occlum"])
    refused = Availability(request.builder, request.plan).select(request.cells, inspect_roots=False).refused
    assert {gap.target for gap in refused} == {"vm:sev", "occlum"}
