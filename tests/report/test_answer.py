"""What a report says first, and its one table. The trials are invented."""

import json
import random
import re

import pytest

from sealbench.analysis.scenarios import in_natural_order
from sealbench.model.trial import Conditions, Gap
from support.trials import LIMITED, MIB, series, write_folder

FAST, SLOW = [1000, 1000, 1000], [800, 808, 800 / 1.01]
EMULATED = {"flags": ("emulated",), "conditions": Conditions(accelerator="tcg")}
SMALL = {"trusted_code": {"workload": 4 * MIB, "kernel": 2 * MIB, "agent": 50 * MIB}, "evidence": "attested"}


def answers(runner, folder, *flags):
    text = runner("report", folder, *flags).partition("Answer\n======\n")[2].partition("\n\n")[0]
    return [" ".join(each.split()) for each in re.split(r"^- ", text, flags=re.MULTILINE)[1:]]


def test_it_gives_the_tees_cost_against_its_twin_and_the_trusted_code(runner, tmp_path):
    trials = series("native", [2000] * 3) + series("vm", FAST) + series("vm:snp", SLOW, **SMALL)
    assert answers(runner, write_folder(tmp_path, trials)) == [
        "redis: vm:snp takes 1.250x as long as vm (1.219-1.281x), and trusts 6.00 MiB of code."
    ]


def test_it_comes_first_and_one_table_follows(runner, sweep):
    text = runner("report", sweep, "--workload", "kernels")
    assert re.findall(r"^(.+)\n=+$", text, re.MULTILINE) == ["Answer", "Results"]
    assert not re.search(r"[+-]\d[\d.]*%", runner("report", sweep, "--all"))


def test_a_ratio_to_another_runtime_is_not_passed_off_as_the_tees_cost(runner, tmp_path):
    (answer,) = answers(runner, write_folder(tmp_path, series("native", FAST) + series("vm:snp", SLOW)))
    assert answer.endswith("for the cost of the TEE alone, compare it with vm.")


@pytest.mark.parametrize(
    ("trials", "change"),
    [
        (series("vm:snp", SLOW), "add vm to --target"),
        (series("vm", FAST[:1]) + series("vm:snp", SLOW[:1]), "run it with --rounds 5"),
        (series("vm", FAST) + series("vm:snp", SLOW, problems=("hung",)), "fix the cause below"),
        (series("vm", FAST, problems=("hung",)) + series("vm:snp", SLOW), "fix the cause below"),
        (series("native", FAST) + series("vm", SLOW, **EMULATED), "use a host with KVM"),
        (
            series("vm", FAST, measurement=LIMITED) + series("vm:snp", SLOW, measurement=LIMITED),
            "give the client more cores, or the target fewer",
        ),
    ],
)
def test_without_an_answer_it_gives_the_one_change(runner, tmp_path, trials, change):
    (answer,) = answers(runner, write_folder(tmp_path, trials))
    assert answer.startswith("redis: no answer for ")
    assert answer.endswith(f"{change}.")


@pytest.mark.parametrize(
    "trials",
    [
        series("native", FAST) + series("vm", FAST, **EMULATED) + series("sealed", SLOW, **EMULATED),
        series("vm", FAST, conditions=Conditions(vcpus=1))
        + series("vm:snp", SLOW, conditions=Conditions(vcpus=2)),
    ],
)
def test_the_flag_that_it_proposes_gets_an_answer(runner, tmp_path, trials):
    (refusal,) = answers(runner, write_folder(tmp_path, trials))
    flags = re.search(r"report with (.*)\.$", refusal)[1].split()
    assert any("takes 1.250x as long as vm" in each for each in answers(runner, tmp_path, *flags))


def test_it_does_not_ask_for_a_target_that_was_unavailable(runner, tmp_path):
    gap = Gap(workload="redis", target="microvm", reason="no QEMU")
    (answer,) = answers(runner, write_folder(tmp_path, series("native", FAST), unavailable=(gap,)))
    assert answer.endswith("nothing to compare with: fix the cause below.")


def test_like_with_like_never_compares_an_emulated_guest_with_a_process(runner, tmp_path):
    trials = series("native", FAST) + series("gramine", SLOW)
    trials += series("microvm", FAST, **EMULATED) + series("sealed", SLOW, **EMULATED)
    write_folder(tmp_path, trials, plan={"like_with_like": True})
    rows = json.loads(runner("report", tmp_path, "--format", "json"))["rows"]
    assert {row["target"]: (row["baseline"], row["verdict"]) for row in rows} == {
        "native": (None, None),
        "gramine": ("native", "worse"),
        "microvm": (None, None),
        "sealed": ("microvm", "worse"),
    }


def test_scenarios_at_a_fixed_rate_are_left_to_all_unless_they_are_asked_for(runner, sweep):
    assert "rate=" not in runner("report", sweep)
    assert "adds the scenarios at a fixed rate" in runner("report", sweep)
    assert "rate=20000" in runner("report", sweep, "--scenario", "curve")


def test_sizes_are_in_natural_order_however_the_trials_were_shuffled(runner, tmp_path):
    names = [f"get/vcpus={cpus}/memory={size}" for cpus in (2, 16) for size in ("512M", "2G", "10G")]
    for seed in range(50):
        assert in_natural_order(random.Random(seed).sample(names, len(names))) == names
    trials = [each for name in reversed(names) for each in series("vm", FAST, scenario=name)]
    assert re.findall(r"get/\S+(?=:)", runner("report", write_folder(tmp_path, trials))) == names
