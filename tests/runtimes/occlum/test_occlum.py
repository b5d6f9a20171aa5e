"""The occlum runtime. All but the last test use a stand-in: real Occlum has not been run."""

import hashlib
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from sealbench.build.builder import Builder
from sealbench.build.digests import listing
from sealbench.build.elf import code_bytes
from sealbench.model.catalog import DATA
from sealbench.model.errors import SealbenchError
from sealbench.model.plan import Plan
from sealbench.model.settings import Settings, load_settings
from sealbench.plan.availability import Availability, workload_rootfs
from sealbench.plan.cells import plan_cells
from sealbench.runtimes.occlum import OcclumRuntime, installation
from sealbench.runtimes.occlum.installation import find_occlum
from sealbench.runtimes.signing_key import signing_key
from support import fake_occlum
from support.cli import figures, runner, trials_in, write_workload
from support.runtimes import local_runtime

GLIBC = ("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6")
MARK = b"the stand-in's copy"
JOB = """
description = "The integer kernel, linked dynamically"
category = "cpu"
memory = "256M"
[root]
programs = { "/usr/bin/integer" = "./integer" }
[scenarios.integer]
command = ["/usr/bin/integer", "0.1"]
quick = {}
"""

pytestmark = pytest.mark.system


def make_job(parent, *flags):
    folder = write_workload(parent, "job", JOB)
    sources = [DATA / "workloads/kernels" / name for name in ("integer.c", "harness.c")]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", folder / "integer"], check=True)
    return folder


class StandIn:
    """A stand-in with the glibc of the default suite, and a cache whose images and key are its own."""

    def __init__(self, folder):
        shared = Builder.create(load_settings())
        self.cache = folder / "a cache"
        self.cache.mkdir()
        for kind in ("apt", "debs", "index", "programs", "resolved", "roots"):
            (shared.cache.folder / kind).mkdir(parents=True, exist_ok=True)
            (self.cache / kind).symlink_to(shared.cache.folder / kind)
        self.home = folder / "occlum"
        self.job = make_job(folder)
        _, self.redis, _ = self.cell("redis", "native")
        files = {path.name: path for path in self.redis.path.rglob("*.so.*")}
        self.programs = fake_occlum.install(
            self.home, {name: files[name].read_bytes() + MARK for name in GLIBC}
        )
        self.variables = {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            "SEALBENCH_CACHE": self.cache,
        }

    def cell(self, workload, target, home=None, key=None, **plan):
        programs = {"occlum": (home or self.home) / "build/bin/occlum"}
        settings = load_settings().model_copy(
            update={"cache": self.cache, "programs": programs, "sgx_key": key}
        )
        runtime = local_runtime(target, Builder.create(settings), plan.get("enclave"))
        plan = Plan(workloads=[str(workload)], quick=True, **plan)
        (cell,) = plan_cells(plan, runtime.builder, str, [runtime])
        return runtime, workload_rootfs(runtime.builder, plan, cell.workload), cell.programs[0]

    def calls(self, name):
        log = self.home / "calls"
        return log.read_text().split().count(name) if log.exists() else 0


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("occlum"))


@pytest.fixture(autouse=True)
def _stand_in_wins(request, monkeypatch):
    if "stand_in" in request.fixturenames:
        monkeypatch.delenv("SEALBENCH_OCCLUM", raising=False)
        monkeypatch.delenv("SEALBENCH_SGX_KEY", raising=False)


def occlum_json(image):
    return json.loads((image.path / "instance/Occlum.json").read_bytes())


def test_a_sweep_runs_a_server_and_a_job_fresh_each_time_and_is_flagged_simulated(stand_in, tmp_path):
    def sweep(workloads, out):
        flags = ("--workload", workloads, "--target", "occlum", "--client", "host", "--out", out)
        done = runner("sweep", "--quick", *flags, env=stand_in.variables)
        assert done.status == 0, done.out + done.err
        return {trial.workload: trial for trial in trials_in(out)}

    trials = sweep(f"redis,{stand_in.job}", tmp_path / "first")
    assert figures(trials["redis"], "get")["throughput"] > 0
    assert figures(trials["job"], "integer")["throughput"] > 0
    for trial in trials.values():
        assert (trial.problems, trial.evidence) == ((), None)
        assert "simulated" in trial.flags
        assert "mrenclave" not in trial.details["enclave"]
        assert any("glibc" in difference for difference in trial.differences)
        assert trial.trusted_code["kernel"] == code_bytes(Path("/bin/true"))
    assert trials["redis"].conditions.root_digest == stand_in.redis.digest
    kept = {path.name: path.read_bytes() for path in (tmp_path / "first").rglob("*") if path.is_file()}
    assert {"Occlum.json", "bom.yaml"} <= kept.keys()
    assert b'"occlum": "0.31.0"' in b"".join(kept.values())
    assert b"PRIVATE KEY" not in b"".join(kept.values())

    # The stand-in writes into its instance, and refuses one that it has written into.
    builds = stand_in.calls("build")
    assert sweep(stand_in.job, tmp_path / "second")["job"].problems == ()
    assert stand_in.calls("build") == builds


def test_a_simulated_enclave_larger_than_the_target_is_valid_and_has_no_memory_figure(stand_in, tmp_path):
    (tmp_path / "plan.toml").write_text('memory = "64M"\nenclave.size = "256M"')
    flags = ("--workload", stand_in.job, "--target", "occlum", "--out", tmp_path / "out")
    runner("sweep", tmp_path / "plan.toml", "--quick", *flags, env=stand_in.variables)
    (trial,) = trials_in(tmp_path / "out")
    assert trial.problems == ()
    assert "peak_memory" not in figures(trial, "integer")
    assert "whole enclave" in trial.measurements[0].absent["peak_memory"]


def test_the_root_goes_in_unchanged_but_for_glibc(stand_in):
    image = OcclumRuntime.package(*stand_in.cell("redis", "occlum"))
    packed = image.path / "instance/build/mount/__ROOT"
    before, after = listing(stand_in.redis.path), listing(packed)
    changed = [name for name in before if after[name] != before[name]]
    assert sorted(Path(name).name for name in changed) == sorted(GLIBC)
    assert all((packed / name).read_bytes().endswith(MARK) for name in changed)
    assert {after[name] for name in after.keys() - before.keys()} == {"folder"}


def test_hardware_mode_is_for_production_whatever_the_environment_says(stand_in, monkeypatch):
    monkeypatch.setenv("SGX_MODE", "SIM")
    runtime, root, program = stand_in.cell(stand_in.job, "occlum:sgx")
    image = runtime.package(root, program)
    config, key = occlum_json(image), signing_key(runtime.builder).read_bytes()
    assert (image.path / "instance/.sgx_mode").read_text() == "HW\n"
    assert config["metadata"]["debuggable"] is image.manifest.enclave["debug"] is False
    assert config["entry_points"] == ["/usr/bin/integer"]
    assert [mount["type"] for mount in config["mount"]] == ["unionfs", "ramfs"]
    # 256M less 32M of heap, 32M of code, and a stack of 1M for each thread.
    limits = config["resource_limits"]
    assert limits["user_space_size"] == f"{192 - limits['max_num_of_threads']}MB"
    digests = runtime.expected_measurements(program, image)
    assert "arguments are not covered" in digests.pop("launch_note")
    assert digests == {
        "mrenclave": (image.path / "instance/build/mrenclave").read_text(),
        "mrsigner": hashlib.sha256(key).hexdigest(),
    }
    links = [path for path in image.path.rglob("*") if path.is_symlink()]
    assert [path.readlink().parent for path in links] == [stand_in.programs]
    assert not any(key in path.read_bytes() for path in image.path.rglob("*") if path.is_file())


def test_debug_edmm_the_overlay_and_the_users_key_and_text_reach_the_instance(stand_in, tmp_path):
    key = tmp_path / "my key.pem"
    key.write_text("not really a PRIVATE KEY")
    runtime, root, program = stand_in.cell(
        stand_in.job, "occlum:sgx+debug", key=key, enclave={"edmm": True, "threads": 24}
    )
    program = replace(program, uses_overlay=True, environment={"TEXT": '$A "b"\n', "LD_LIBRARY_PATH": "/own"})
    image = runtime.package(root, program)
    config, enclave = occlum_json(image), image.manifest.enclave
    assert config["metadata"]["debuggable"] is config["feature"]["enable_edmm"] is enclave["debug"] is True
    assert config["resource_limits"]["max_num_of_threads"] == 24
    assert config["mount"][-1] == {"target": "/run/sealbench", "type": "hostfs", "source": "./overlay"}
    assert config["env"]["default"] == [
        'TEXT=$A "b"\n',
        "LD_LIBRARY_PATH=/own:/usr/lib/x86_64-linux-gnu:/usr/lib",
    ]
    assert enclave["mrsigner"] == hashlib.sha256(key.read_bytes()).hexdigest()
    assert "debug: insecure: the host can read the enclave" in image.manifest.differences


def test_an_old_glibc_comes_with_the_library_that_reads_passwd(stand_in, tmp_path):
    files = {"libc.so.6": b"stable release version 2.31.", "libnss_files.so.2": MARK}
    fake_occlum.install(tmp_path, files, "0.30.0")
    packed = (
        OcclumRuntime.package(*stand_in.cell(stand_in.job, "occlum", tmp_path)).path
        / "instance/build/mount/__ROOT"
    )
    assert (packed / "usr/lib/x86_64-linux-gnu/libnss_files.so.2").read_bytes() == MARK


def old_occlum(home, version=fake_occlum.VERSION):
    fake_occlum.install(home, {"libc.so.6": b"stable release version 2.35."}, version)
    return home


def test_an_enclave_that_was_built_for_the_wrong_mode_is_refused(stand_in, tmp_path):
    home = old_occlum(tmp_path)
    (home / "sgxsdk-tools").mkdir()
    (home / "sgxsdk-tools/environment").write_text("export SGX_MODE=SIM\n")
    with pytest.raises(SealbenchError, match="for the mode SIM, not HW"):
        OcclumRuntime.package(*stand_in.cell(stand_in.job, "occlum:sgx", home))


def test_what_occlum_cannot_run_is_refused_with_the_reason(stand_in, tmp_path):
    def obstacle(workload, *more, **plan):
        return OcclumRuntime.obstacle(*stand_in.cell(workload, "occlum", *more, **plan))

    assert obstacle("redis") is None
    assert obstacle("redis", old_occlum(tmp_path / "old")).endswith("--suite bullseye")
    assert "no room" in obstacle("redis", enclave={"size": "128M"})
    assert "linked statically" in obstacle("kernels")
    assert "not PIE" in obstacle(make_job(tmp_path, "-no-pie"))
    runtime, _, program = stand_in.cell("nginx", "occlum", variant="full")
    assert (
        Availability(runtime.builder, Plan()).workload_obstacle(program.workload, runtime)
        == "it needs fork, and Occlum has no fork"
    )
    odd = write_workload(tmp_path, "odd", JOB.replace("programs = {", 'generated = { "/a$b" = "1K" } #'))
    assert "'/a$b'" in obstacle(odd)


def test_a_failure_on_the_console_becomes_its_cause(stand_in, tmp_path):
    missing = write_workload(tmp_path, "missing", JOB.replace("programs = {", "#"))
    flags = ("--workload", missing, "--target", "occlum", "--out", tmp_path / "out")
    runner("sweep", "--quick", *flags, env=stand_in.variables)
    (trial,) = trials_in(tmp_path / "out")
    assert "Occlum could not load the program" in trial.problems[0]


def test_an_absent_old_or_incomplete_occlum_names_its_makers_packages(tmp_path, monkeypatch, stand_in):
    monkeypatch.setattr("sealbench.runtimes.occlum.installation.PACKAGED", tmp_path / "absent/occlum")
    runtime, _, program = stand_in.cell(stand_in.job, "occlum:sgx")
    incomplete = old_occlum(tmp_path / "incomplete")
    (incomplete / "glibc/lib/libc.so.6").unlink()
    monkeypatch.setenv("PATH", "")
    homes = {"older than 0.30": old_occlum(tmp_path / "old", "0.29.7"), "libc.so.6 is missing": incomplete}
    for detail, home in (*homes.items(), ("not installed", None)):
        settings = Settings(programs={"occlum": home / "build/bin/occlum"} if home else {})
        runtime = local_runtime("occlum:sgx", Builder.create(settings))
        (check,) = runtime.build_checks()
        assert not check.ok
        assert detail in str(check)
        assert "runner setup occlum" in str(check)
    # For --dry-run.
    assert runtime.argv(program, None)[-4:] == [f"{tmp_path}/absent/occlum", "run", *program.command]


@pytest.mark.parametrize(
    ("name", "files", "remedy"),
    [
        ("Ubuntu", "etc/localtime", None),
        ("Ubuntu", "", "apt-get install tzdata"),
        ("Debian GNU/Linux", "etc/localtime", "ln -s /usr/lib/x86_64-linux-gnu/libstdc++.so.6"),
        ("Debian GNU/Linux", "etc/localtime usr/lib64/libstdc++.so.6 usr/lib64/libgcc_s.so.1", None),
    ],
)
def test_a_system_on_which_occlum_new_fails_is_refused(stand_in, tmp_path, monkeypatch, name, files, remedy):
    for path in (
        tmp_path / each for each in ("opt/occlum/glibc/lib/libc.so.6", "etc/os-release", *files.split())
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'NAME="{name}"\n')
    monkeypatch.setattr(installation, "SYSTEM", tmp_path, raising=False)
    monkeypatch.setenv("PATH", stand_in.variables["PATH"])
    runtime, _, _ = stand_in.cell(stand_in.job, "occlum")
    (check,) = runtime.build_checks()
    assert check.ok is (remedy is None)
    assert check.ok or remedy in str(check)


def test_intels_missing_libraries_are_named_before_a_start(stand_in, tmp_path):
    home = old_occlum(tmp_path / "occlum")
    libraries = [tmp_path / f"libsgx_{name}.so" for name in ("dcap_quoteverify", "urts_sim")]
    for each in libraries:
        subprocess.run(
            ["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{each.name}", "-o", each], check=True
        )
    pal = home / f"build/lib/libocclum-pal_sim.so.{fake_occlum.VERSION}"
    subprocess.run(["cc", "-shared", "-Wl,--no-as-needed", *libraries, "-o", pal], check=True)
    runtime, _, _ = stand_in.cell(stand_in.job, "occlum", home)
    (check,) = runtime.host_checks()
    assert "install libsgx-dcap-quote-verify:" in str(check)


def test_the_remedy_and_the_manual_name_the_suite_that_has_a_new_enough_occlum(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "PACKAGED", tmp_path / "absent")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SEALBENCH_OCCLUM", raising=False)
    with pytest.raises(SealbenchError) as refusal:
        find_occlum(Settings())
    assert "Ubuntu 22.04" in refusal.value.hint
    manual = (Path(__file__).parents[3] / "docs/how-to/occlum.md").read_text()
    assert "Ubuntu 22.04" in manual
    assert "--python 3.11" in manual


def test_real_occlum_serves_redis_in_simulation(tmp_path):
    try:
        find_occlum(load_settings())
    except SealbenchError as error:
        pytest.skip(error.message)
    flags = ("--workload", "redis", "--target", "occlum", "--client", "host", "--suite", "bullseye")
    done = runner("sweep", "--quick", *flags, "--out", tmp_path / "out")
    assert done.status == 0, done.out + done.err
    (trial,) = trials_in(tmp_path / "out")
    assert "simulated" in trial.flags
    assert figures(trial, "get")["throughput"] > 0
