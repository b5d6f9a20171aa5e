"""The quick size of each shipped benchmark, with the real program."""

import shutil
import subprocess
from pathlib import Path

import pytest

from sealbench.build.elf import read_elf
from sealbench.model.catalog import DATA
from sealbench.model.settings import load_settings
from support.load_outputs import figures
from support.sweeps import sweep

HEADLINES = {
    "compile": "run_time",
    "fio": "throughput",
    "iperf3": "bandwidth",
    "lz4": "compression",
    "mbw": "memcpy",
    "npb": "throughput",
    "ping": "latency_mean",
    "sqlite": "run_time",
    "tinymembench": "c_copy_backwards",
    "vault": "throughput",
}
SMALL = ("lz4", "mbw", "ping", "sqlite")
SUPPLIED = {"npb": ["ua.S.x"], "vault": ["vault", "vault-benchmark"]}
CASES = [
    pytest.param(name, target, marks=[] if target == "native" and name in SMALL else [pytest.mark.slow])
    for name in HEADLINES
    for target in ("native", "microvm")
]


def quick(out, workload, target, *more, status=0):
    flags = ("--quick", "--client", "host", "--workload", workload, "--target", target)
    (trial,) = sweep(out / "results", *flags, *more, status=status)
    return trial


@pytest.mark.parametrize(("workload", "target"), CASES)
@pytest.mark.system
def test_a_quick_trial_is_valid(workload, target, tmp_path):
    for program in SUPPLIED.get(workload, []):
        if not load_settings().find_program(program):
            pytest.skip(f"{program} is not installed")
    measurement = quick(tmp_path, workload, target).measurements[-1]
    assert measurement.samples[0].metric == HEADLINES[workload]
    assert measurement.samples[0].value > 0
    if workload == "lz4":
        # Half of the bytes are random, so nothing can reach 2.
        assert 1.5 < figures(measurement)["compression_ratio"] < 2


@pytest.mark.system
def test_sqlite_notices_a_lost_row(tmp_path):
    folder = shutil.copytree(DATA / "workloads/sqlite", tmp_path / "lossy")
    script = (folder / "insert.sql").read_text()
    (folder / "insert.sql").write_text(
        script.replace("label) FROM wanted;", "label) FROM wanted WHERE id != 7;")
    )
    assert "does not hold the rows" in quick(tmp_path, folder, "native", status=1).problems[0]


@pytest.mark.slow
def test_any_source_package_compiles_by_name(tmp_path):
    (measurement,) = quick(tmp_path, "compile", "native", "--scenario", "package").measurements
    assert figures(measurement)["run_time"] > 0


def test_a_program_whose_first_section_was_overwritten_is_read(tmp_path):
    original = Path(shutil.which("true"))
    data = bytearray(original.read_bytes())
    table = int.from_bytes(data[0x28:0x30], "little")
    # A dynamic section whose string table does not exist.
    data[table + 4], data[table + 40] = 6, 208
    (tmp_path / "true").write_bytes(data)
    (tmp_path / "true").chmod(0o755)
    subprocess.run([tmp_path / "true"], check=True)
    assert read_elf(tmp_path / "true") == read_elf(original)
