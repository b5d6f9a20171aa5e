"""Sweeps with the tool `openai`, against a stand-in for a language model's server."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from support.cli import runner
from support.sweeps import sweep

pytestmark = pytest.mark.system
WORKLOAD = Path(__file__).parents[1] / "support/workloads/fake_llm"
PLAN = """
[parameters.fake_llm]
prompts_file = "prompts.txt"
token = { env = "KEY" }
"""
KEY = {"KEY": "s3cret-t0ken"}


def seeds_of(out, trial):
    return re.findall(r'"seed": (\d+)', (out / "raw" / trial.id / "commands.txt").read_text())


def test_prompts_change_with_the_round_and_not_the_target_and_nothing_private_is_kept(tmp_path):
    shutil.copytree(WORKLOAD, workload := tmp_path / "fake_llm")
    (workload / "prompts.txt").write_text("a confidential diagnosis\nanother confidential diagnosis\n")
    (plan := workload / "plan.toml").write_text(PLAN)
    flags = ("--workload", workload, "--target", "native,native+proxy", "--client", "host", "--rounds", 2)
    trials = sweep(out := tmp_path / "out", plan, *flags, env=KEY)
    by_round = [[seeds_of(out, each) for each in trials if each.round == number] for number in (1, 2)]
    assert all(one == other for one, other in by_round)
    assert len({*by_round[0][0], *by_round[1][0]}) == 8

    done = runner("archive", out, "--output", packed := tmp_path / "all.zip", "--include", "*", "--yes")
    assert done.status == 0, done.err
    with zipfile.ZipFile(packed) as archive:
        kept = list(map(archive.read, archive.namelist()))
    kept += [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    assert not [data for data in kept if b"s3cret" in data or b"diagnosis" in data]


@pytest.mark.slow
def test_a_fractional_rate_from_the_client_vm_answers_with_the_first_token(tmp_path):
    flags = ("--workload", WORKLOAD, "--quick", "--scenario", "one", "--target", "native", "--client", "vm")
    (trial,) = sweep(tmp_path, *flags, "--rate", "2.5", "--limit", "tpot mean <= 10s")
    assert trial.measurements[-1].offered_rate == 2.5
    (answer,) = json.loads(runner("report", tmp_path, "--format", "json").out)["answer"]
    assert answer["fixed_rates"][0]["metric"] == "time_to_first_token_mean"
    assert answer["tokens"][0]["output_length"] == 8
