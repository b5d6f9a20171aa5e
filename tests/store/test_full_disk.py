"""Writes that fail half-way. A limit on a file's size stands in for a full disk, which would need root."""

import resource
import subprocess
import sys

import pytest

from sealbench.model.errors import SealbenchError
from sealbench.store import ResultsFolder, newest_sweep
from support.cli import RUNNER, runner
from support.trials import results, write_full_sweep


def with_little_room(*command, **options):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": limit, "check": False} | options
    return subprocess.run(list(map(str, command)), **options)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_full_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (["--output", "table.md"], "table.md"),
        (
            ["--plots", ".", "--workload", "kernels", "--plot", "overhead", "--plot-format", "svg"],
            "overhead-kernels.svg",
        ),
    ],
)
def test_a_good_file_is_kept_and_named(sweep, tmp_path, flags, name):
    (tmp_path / name).write_text("good")
    done = with_little_room(*RUNNER, "report", sweep, *flags, cwd=tmp_path)
    assert (done.returncode, name in done.stderr) == (2, True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "good"}


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_that_was_cut_is_an_error(sweep, tmp_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with (tmp_path / "samples.csv").open("w") as file:
        done = with_little_room(*RUNNER, "export", sweep, stdout=file)
    assert (done.returncode, done.stderr) == (2, "error: File too large: standard output\n")


def test_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "a.csv").write_text("target,workload,metric,value,unit\na,café,time,1,s\n", encoding="utf-8")
    runner("import", tmp_path / "a.csv", "--into", tmp_path / "out")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    assert "café" in runner("report", tmp_path / "out", env=ascii_only).out


def test_a_sweep_that_could_not_begin_leaves_a_folder_that_can_be_used(tmp_path):
    begin = (
        "import pathlib, sys; from sealbench.store import ResultsFolder;"
        "from sealbench.model.trial import SweepRecord;"
        "record = SweepRecord(sealbench_version='0' * 9000, created='');"
        "ResultsFolder.create(pathlib.Path(sys.argv[1]), record)"
    )
    assert str(tmp_path / "sweep.json") in with_little_room(sys.executable, "-c", begin, tmp_path).stderr
    assert ResultsFolder.create(tmp_path, results([]).record).exists


@pytest.mark.parametrize("depth", [500, 100_000])
def test_a_deeply_nested_record_is_damaged(tmp_path, depth):
    good = write_full_sweep(tmp_path / "good")
    (tmp_path / "bad").mkdir()
    text = (good / "sweep.json").read_text().replace('"rounds": 5', f'"rounds": {"[" * depth}{"]" * depth}')
    (tmp_path / "bad/sweep.json").write_text(text)
    with pytest.raises(SealbenchError, match="is damaged"):
        ResultsFolder(tmp_path / "bad").read()
    assert newest_sweep(tmp_path) == good
