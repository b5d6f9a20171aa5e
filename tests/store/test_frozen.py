"""Results that were stored in each format version. The files under frozen/ must never change."""

import json
from pathlib import Path

import pytest

from sealbench.api import load
from sealbench.model.trial import FORMAT_VERSION
from sealbench.store import ResultsFolder
from support.cli import runner

FROZEN = sorted(Path(__file__).parent.glob("frozen/*"))


def holds(whole, part):
    """Whether all of `part` is in `whole`, whose tables may have more keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == (pytest.approx(part) if isinstance(part, float) else part)


def test_every_format_version_has_a_folder():
    assert {folder.name for folder in FROZEN} == {f"v{number + 1}" for number in range(FORMAT_VERSION)}


@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: folder.name)
def test_it_opens_whole(folder):
    results = ResultsFolder(folder).read()
    lines = (folder / "trials.jsonl").read_text().splitlines()
    assert holds([trial.model_dump(mode="json") for trial in results.trials], list(map(json.loads, lines)))
    assert holds(results.record.model_dump(mode="json"), json.loads((folder / "sweep.json").read_text()))


@pytest.mark.parametrize("folder", FROZEN, ids=lambda folder: folder.name)
def test_it_gives_the_rows_and_samples_that_it_gave(folder):
    given = json.loads((folder / "expected.json").read_text())
    for row in given["rows"]:
        # Version 1 gave a ratio for CPU times that went into unequal amounts of work.
        if row["metric"] == "cpu_time":
            row |= dict.fromkeys(("ratio", "ratio_low", "ratio_high"))
    assert holds(load(folder).rows(), given["rows"])
    assert holds(load(folder).samples(), given["samples"])
    assert runner("report", folder, "--format", "html").status == 0
