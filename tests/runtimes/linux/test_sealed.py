"""`sealed` on Debian's kernel. Its own kernel is in test_compiled_kernels.py."""

import os
import struct
import subprocess
from pathlib import Path

import pytest

from sealbench.hosts.network import Port
from sealbench.runtimes.linux.sealed.image import INIT_SOURCES
from sealbench.runtimes.linux.sealed.port import framed, network_place
from support.cli import OWN_HASH_SEED, figures, runner, trials_in, write_workload
from support.sweeps import TRICKS, TRICKS_TEXT, console_of, sweep, trick

SEALED = "sealed+stock-kernel"

pytestmark = pytest.mark.system


def image_of(workload, **env):
    (image,) = runner("image", "--workload", workload, "--runtime", SEALED, "--json", env=env).json["images"]
    return image


def test_the_image_holds_an_init_and_the_same_root_and_nothing_to_log_in_with():
    image = image_of("redis")
    (native,) = runner("image", "--workload", "redis", "--runtime", "native", "--json").json["images"]
    assert image["root_digest"] == native["root_digest"]
    with (Path(image["path"]) / "initrd.img").open("rb") as archive:
        names = subprocess.check_output(["cpio", "--quiet", "-t"], stdin=archive, text=True).split()
    own = {name for name in names if not name.startswith(("workload", "modules"))}
    assert own == {"config", "dev", "init", "proc", "program", "sys"}
    assert not [name for name in names if name.endswith(("/sh", "busybox", "qemu-ga", ".key"))]


def test_the_same_inputs_give_the_same_bytes(tmp_path):
    first = image_of(TRICKS)
    for each in Path(first["path"]).parents[1].iterdir():
        if each.is_dir() and each.name not in ("images", "programs", "roots"):
            (tmp_path / each.name).symlink_to(each)
    second = image_of(TRICKS, SEALBENCH_CACHE=tmp_path, **OWN_HASH_SEED)
    assert second["path"] != first["path"]
    assert second["digest"] == first["digest"]


def test_text_stays_text_and_the_program_is_confined_as_elsewhere(tmp_path):
    flags = ("--workload", TRICKS, "--target", f"native,{SEALED}", "--scenario", "text,confined")
    native, sealed = sorted(sweep(tmp_path, *flags), key=lambda each: each.target)
    assert [line for line in TRICKS_TEXT if line not in console_of(tmp_path, sealed)] == []
    for name in ("uid", "variables", "sees_host", "writes_root", "writes_tmp"):
        assert figures(sealed, "confined")[name] == figures(native, "confined")[name]
    phases = figures(sealed, "text")
    assert sum(value for name, value in phases.items() if name.startswith("boot_")) == pytest.approx(
        phases["time_to_ready"]
    )


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ("bad-exit", "exited with 3"),
        ("hoard", "ran out of memory"),
        pytest.param("missing", "exited with 127", marks=pytest.mark.slow),
    ],
)
def test_it_reports_how_its_program_ended(tmp_path, scenario, cause):
    assert cause in trick(tmp_path, SEALED, scenario, status=1).problems[0]


@pytest.mark.slow
def test_a_long_command_forks_on_several_vcpus(tmp_path):
    report = "echo @sealbench begin; (echo @sealbench metric cpus $(busybox nproc) s); echo @sealbench end"
    script = f": {'x' * 3000}; {report}"
    text = f"""
        description = "Forks"
        category = "cpu"
        root = {{ packages = ["busybox"], keep = ["/bin/busybox"] }}
        scenarios.forks.command = ["/bin/busybox", "sh", "-c", "{script}"]
    """
    (trial,) = sweep(
        tmp_path / "out",
        "--workload",
        write_workload(tmp_path, "forks", text),
        "--target",
        SEALED,
        "--vcpus",
        2,
    )
    assert figures(trial, "forks")["cpus"] == 2


@pytest.mark.slow
def test_it_serves_tls_with_a_key_from_the_host_and_behind_the_proxy(tmp_path):
    (tmp_path / "plan.toml").write_text("[parameters.nginx]\nduration = 2\nwarmup = 1\nconnections = 2\n")
    flags = ("--workload", "nginx", "--scenario", "1k-tls", "--target", f"{SEALED}+proxy", "--client", "host")
    done = runner("sweep", tmp_path / "plan.toml", *flags, "--rounds", 1, "--out", tmp_path / "out")
    assert done.status == 0, done.err
    (trial,) = trials_in(tmp_path / "out")
    assert any("through a proxy" in each for each in trial.differences)


def test_an_address_from_outside_comes_with_a_gateway():
    assert network_place(Port(10)) == bytes([198, 18, 0, 10, 255, 255, 255, 0, *[0] * 8])
    assert network_place(Port(10, "192.0.2.7")) == bytes(
        [192, 0, 2, 7, 255, 255, 255, 255, 198, 18, 0, 1, *[0] * 4]
    )
    assert network_place(Port(10, has_services=True))[-4:] == bytes([198, 18, 0, 254])


def test_the_inits_report_code_passes_on_what_the_kernel_offers(tmp_path):
    """No emulator has a TEE, so plain files stand in for configfs and the ACPI table."""
    (tmp_path / "main.c").write_text(
        '#include "init.h"\nsize_t fread(void *, size_t, size_t, void *);\nextern void *stdin;\n'
        "void tell_host(const char *name, const void *value, size_t size) {\n"
        "    unsigned sizes[] = {length_of(name), size};\n"
        "    sys(write, 1, sizes, 4); sys(write, 1, name, *sizes);\n"
        "    sys(write, 1, sizes + 1, 4); sys(write, 1, value, size);\n}\n"
        "int main(void) { static char nonce[64]; fread(nonce, 1, 64, stdin); return !report(nonce); }\n"
    )
    sources = (INIT_SOURCES / name for name in ("report.c", "support.c"))
    subprocess.run(
        ["cc", "-w", "-static", f"-I{INIT_SOURCES}", "main.c", *sources, "-o", "report"],
        cwd=tmp_path,
        check=True,
    )
    entry, table = tmp_path / "config/tsm/report/sealbench", tmp_path / "sys/firmware/acpi/tables/data/CCEL"
    for file, data in {
        entry / "outblob": b"q" * 9000,
        entry / "auxblob": b"chain",
        table: b"log" + b"\xff" * 65000,
    }.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    # In a user namespace its mounts are refused, so the files stay in sight.
    argv, nonce = ["unshare", "--map-root-user", f"--root={tmp_path}", "/report"], os.urandom(64)
    sent = subprocess.run(argv, input=nonce, capture_output=True, check=True).stdout
    assert (entry / "inblob").read_bytes() == nonce
    for name, value in {"outblob": b"q" * 9000, "auxblob": b"chain", "event-log": b"log"}.items():
        assert framed(name.encode()) + framed(value) in sent
    assert framed(b"nanoseconds") + struct.pack("<I", 8) in sent
