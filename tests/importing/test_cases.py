"""The shared cases: small inputs that are easily misread, each with the outcome that it must have."""

import json

import pytest

from sealbench.importing import Labels, import_files
from sealbench.model.errors import SealbenchError
from support.load_outputs import PUBLIC

FOLDER = PUBLIC.parent / "import-cases"
CASES = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.exists() else []

pytestmark = pytest.mark.skipif(not CASES, reason="../shared/import-cases is absent")


def holds(trials, metric, value):
    samples = [sample for trial in trials for each in trial.measurements for sample in each.samples]
    return any(each.metric == metric and each.value == pytest.approx(value, rel=0.005) for each in samples)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["files"][0])
def test_outcome(case, tmp_path):
    flags = {
        flag.lstrip("-"): value for flag, value in zip(case["args"][::2], case["args"][1::2], strict=True)
    }
    try:
        outcome = import_files(
            [FOLDER / file for file in case["files"]], tmp_path / "out", Labels("t", **flags)
        )
    except SealbenchError as error:
        assert case["expect"] in ("invalid", "refused-or-right"), error  # noqa: PT017
        return
    valid = [trial for trial in outcome.added if trial.valid]
    scenarios = {each.scenario for trial in valid for each in trial.measurements}
    flagged = any(each.flags for trial in outcome.added for each in trial.measurements)
    all_valid = valid == outcome.added
    assert {"valid": all_valid, "invalid": not all_valid, "warned": flagged or not all_valid}.get(
        case["expect"], True
    )
    for metric, value in case.get("has", ()):
        assert holds(outcome.added if case["expect"] == "warned" else valid, metric, value), (metric, value)
    for metric, value in case.get("lacks", ()):
        assert not holds(valid, metric, value), (metric, value)
    assert len(valid) == case.get("trials", len(valid))
    assert len(scenarios) == case.get("scenarios", len(scenarios))
    assert {trial.target for trial in valid} <= set(case.get("targets", ["t"]))
    assert set(case.get("targets", ())) <= {trial.target for trial in valid}
    assert not any(case.get("scenario_lacks", "\0") in name for name in scenarios)
    assert case.get("mentions", "") in " ".join(outcome.warnings)
