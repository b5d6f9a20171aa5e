"""Reading pyperformance's JSON."""

import json

import pytest

from sealbench.importing import Labels, import_files
from sealbench.model.errors import SealbenchError
from support.load_outputs import PUBLIC, figures

INDEX = PUBLIC / "expected.json"
ENTRIES = json.loads(INDEX.read_text()) if INDEX.exists() else []


def imported(file, tmp_path):
    return import_files([file], tmp_path / "results", Labels(target="t")).added


def written(tmp_path, *benchmarks):
    (tmp_path / "run.json").write_text(json.dumps({"benchmarks": benchmarks, "version": "1.0"}))
    return tmp_path / "run.json"


def benchmark(*values, **metadata):
    return {"metadata": {"name": "float", **metadata}, "runs": [{"warmups": [[1, 9.0]]}, {"values": values}]}


@pytest.mark.parametrize(
    "entry", [each for each in ENTRIES if each["tool"] == "pyperformance"], ids=lambda entry: entry["file"]
)
def test_public_results(entry, tmp_path):
    (trial,) = imported(PUBLIC / entry["file"], tmp_path)
    expected, first = entry["values"], trial.measurements[0]
    assert trial.valid
    assert len(trial.measurements) == expected["benchmarks"]
    assert figures(first)["values"] == expected["samples"]
    key = {"s": "mean_s", "B": "mean_bytes"}[first.samples[0].unit]
    assert first.samples[0].value == pytest.approx(expected[key])


def test_warm_ups_are_left_out(tmp_path):
    (trial,) = imported(written(tmp_path, benchmark(1.0, 2.0)), tmp_path)
    assert (trial.workload, figures(trial.measurements[0])["time"]) == ("pyperformance", 1.5)


@pytest.mark.parametrize("values", [(), (0.0,), (1.0, float("nan")), (10**400,)])
def test_a_benchmark_without_usable_values_is_invalid(tmp_path, values):
    (trial,) = imported(written(tmp_path, benchmark(*values)), tmp_path)
    assert not trial.valid


@pytest.mark.parametrize(
    ("benchmarks", "cause"),
    [
        ([benchmark("1")], "not numbers"),
        ([benchmark(1.0, unit="furlong")], "unknown unit"),
        ([benchmark(1.0, name="")], "no name"),
        ([benchmark(1.0), benchmark(2.0)], "same name"),
        ([{"runs": 3}], "no list of runs"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, benchmarks, cause):
    with pytest.raises(SealbenchError, match=cause):
        imported(written(tmp_path, *benchmarks), tmp_path)
