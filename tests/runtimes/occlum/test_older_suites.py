"""The suites that an enclave's refusal points to: their roots must build and serve."""

import pytest

from sealbench.build.rootfs import build_rootfs
from sealbench.model.plan import Plan
from sealbench.plan.request import Request
from sealbench.store import ResultsFolder
from support.cli import figures
from support.sweeps import sweep

# Every shipped workload that needs nothing which Occlum lacks.
LOADABLE = ("redis", "nginx", "node", "memcached", "iperf3", "lz4", "mbw")


@pytest.mark.slow
@pytest.mark.system
def test_the_core_servers_run_from_bullseye_also_over_tls(tmp_path):
    chosen = ("--workload", "redis,nginx,node", "--scenario", "get,1k,1k-tls,json", "--suite", "bullseye")
    trials = {
        each.workload: each
        for each in sweep(tmp_path, *chosen, "--target", "native", "--quick", "--client", "host")
    }
    for workload, scenario in (("redis", "get"), ("nginx", "1k"), ("nginx", "1k-tls"), ("node", "json")):
        assert figures(trials[workload], scenario)["throughput"] > 0


@pytest.mark.system
def test_one_workload_takes_its_root_from_a_suite_of_its_own(tmp_path):
    (tmp_path / "plan.toml").write_text('overrides.redis.suite = "bullseye"')
    flags = ("--workload", "redis,nginx", "--target", "native", "--quick", "--client", "host")
    sweep(tmp_path / "out", tmp_path / "plan.toml", *flags)
    roots = ResultsFolder(tmp_path / "out").read_record().provenance["roots"]
    assert (roots["redis"]["suite"], roots["nginx"]["suite"]) == ("bullseye", "trixie")
    assert roots["redis"]["packages"]["redis-server"].startswith("5:6.0")


def test_a_plans_own_file_wins_over_the_suites():
    added = {"nginx": {"files": {"/etc/nginx/tls.conf": "/mine.conf"}}}
    request = Request.of(Plan(workloads=["nginx"], targets=["native"], root=added), str)
    assert list(request.cells[0].workload.root.suite_files["bullseye"]) == ["/usr/lib/ssl/openssl.cnf"]


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "glibc"), [("bullseye", (2, 31)), ("bookworm", (2, 36))])
def test_the_other_roots_build_and_fit_the_suites_glibc(suite, glibc):
    request = Request.of(Plan(workloads=LOADABLE, targets=["native"], suite=suite, quick=True), str)
    for workload in (cell.workload for cell in request.cells):
        root = build_rootfs(request.builder.with_suite(suite), workload.root, workload.folder, workload.name)
        assert (2, 2) < root.entry.manifest.glibc_needed <= glibc, workload.name
