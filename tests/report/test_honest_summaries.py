"""A mean hides no gap, no loss and no accident of order. The tables are invented."""

import json
import random

import pytest

from sealbench.importing import Labels, import_files
from sealbench.model.errors import SealbenchError
from sealbench.store import ResultsFolder
from support.answers import answer_of, words
from support.trials import series, write_folder

NOISE = (1, 1.004, 0.997, 1.002, 0.998)
BUDGET = ("--fail-over", "30%")


@pytest.fixture
def imported(tmp_path):
    """Takes lines of `target scenario metric unit value`, and gives each five rounds."""

    def make(*lines, seed=None):
        rows = [
            f"{target},db,{scenario},{metric},{unit},{n + 1},{float(value) * NOISE[(n + shift) % 5]}"
            for shift, (target, scenario, metric, unit, value) in enumerate(map(str.split, lines))
            for n in range(5)
        ]
        if seed is not None:
            random.Random(seed).shuffle(rows)
        table = tmp_path / f"{seed}.csv"
        table.write_text("\n".join(["target,workload,scenario,metric,unit,round,value", *rows]))
        import_files([table], tmp_path / str(seed), Labels())
        return tmp_path / str(seed)

    return make


@pytest.fixture
def unequal(imported):
    plain = ("vm read rate 1/s 1000", "vm write rate 1/s 1000")
    return imported(
        *plain, "vm:snp read rate 1/s 990", "vm:snp write rate 1/s 250", "vm:tdx read rate 1/s 990"
    )


@pytest.mark.parametrize("form", ["table", "md", "latex", "html", "json", "csv"])
def test_a_scenario_that_one_target_lacks_is_named(runner, unequal, form):
    assert "covers 1 of 2 scenarios, and lacks write" in words(runner("report", unequal, "--format", form))


def test_targets_are_ranked_by_the_scenarios_that_they_share(runner, unequal, tmp_path):
    assert "vm:snp and vm:tdx are equally fast in read" in answer_of(runner, unequal)[0][0]
    assert "vm:snp 4.00x in write" in words(runner("report", unequal))
    runner("report", unequal, "--plots", tmp_path / "plots", "--plot", "overview", "--plot-format", "svg")
    assert "Lacks some" in (tmp_path / "plots/overview-double.svg").read_text()


def test_a_strict_budget_misses_a_scenario_that_the_target_lacks(runner, unequal):
    flags = ("report", unequal, "--target", "vm:tdx", *BUDGET)
    assert "1 missing" in words(runner(*flags))
    assert "db write: rate on vm:tdx: only vm has it" in words(runner(*flags, "--strict", status=1))


def test_and_a_workload_that_an_imported_target_lacks(runner, tmp_path):
    marks = {"flags": ("imported",)}
    trials = [each for name in ("vm", "vm:snp") for each in series(name, [9, 9], **marks)]
    write_folder(tmp_path, trials + series("vm", [9, 9], workload="nginx", **marks))
    assert "nginx get: throughput on vm:snp" in words(
        runner("report", tmp_path, *BUDGET, "--strict", status=1)
    )


@pytest.mark.parametrize(
    ("times", "sentence"),
    [
        ((2, 0.5), "takes 2.00x as long as vm in s0 but is 2.00x as fast as vm in s1"),
        ((1.1, *[1] * 9), "is as fast as vm on average but takes 1.10x as long as vm in s0"),
    ],
)
def test_a_loss_never_vanishes_into_the_same(runner, imported, times, sentence):
    lines = [f"vm s{n} time s 1" for n in range(len(times))]
    folder = imported(*lines, *(f"vm:snp s{n} time s {time}" for n, time in enumerate(times)))
    (found,), records = answer_of(runner, folder)
    assert (sentence in found, records["db", "vm:snp"]["slowdown_verdict"]) == (True, "mixed")
    assert json.loads(runner("report", folder, "--format", "json"))["summaries"][0]["verdict"] == "mixed"
    assert "mixed" in runner("report", folder, "--format", "latex")


def test_the_loss_that_is_named_is_a_significant_one(runner, tmp_path):
    sides = {"noisy": [20, 50, 120], "lost": [80] * 3, "gained": [125] * 3}
    trials = [
        t
        for name in sides
        for t in series("vm", [100] * 3, scenario=name) + series("vm:snp", sides[name], scenario=name)
    ]
    assert "1.25x as long as vm in lost but" in answer_of(runner, write_folder(tmp_path, trials))[0][0]


def test_nor_does_it_across_workloads(runner, tmp_path):
    sides = {"redis": 50, "nginx": 200}
    trials = [
        t
        for w, rate in sides.items()
        for t in series("native", [100] * 2, workload=w) + series("vm", [rate] * 2, workload=w)
    ]
    (summary,) = json.loads(runner("report", write_folder(tmp_path, trials), "--format", "json"))["summaries"]
    assert (summary["slowdown"], summary["verdict"]) == (pytest.approx(1), "mixed")


def test_a_tables_second_metric_counts(runner, imported):
    plain = ("vm default read_time s 1", "vm default write_time s 1")
    folder = imported(*plain, "vm:snp default read_time s 1", "vm:snp default write_time s 4")
    assert "vm:snp 4.00x in write_time" in words(runner("report", folder))
    assert "write_time on vm:snp" in words(runner("report", folder, *BUDGET, status=1))


def test_a_latency_or_a_size_enters_no_mean_of_rates_and_is_named_if_it_is_worse(runner, imported):
    plain = ("vm get p99 ms 1", "vm get cpu_time s 1", "vm get ops 1/s 100")
    folder = imported(*plain, "vm:snp get p99 ms 9", "vm:snp get cpu_time s 1", "vm:snp get ops 1/s 80")
    assert answer_of(runner, folder)[1]["db", "vm:snp"]["slowdown"] == pytest.approx(1.25)
    assert "vm:snp against vm 9.00x in db get: p99" in words(runner("report", folder))


def test_a_figure_that_only_restates_its_scenarios_rate_is_not_named_again(runner, imported):
    plain = ("vm get latency ms 10", "vm get p99 ms 20", "vm get ops 1/s 100")
    folder = imported(*plain, "vm:snp get latency ms 20", "vm:snp get p99 ms 60", "vm:snp get ops 1/s 50")
    assert "in no mean: vm:snp against vm 3.00x in db get: p99." in words(runner("report", folder))


@pytest.mark.parametrize(
    "targets", ["sealed:snp vm:snp sealed vm", "sev nosev", "native b a", "gramine sealed"]
)
def test_the_order_of_the_rows_changes_nothing(runner, imported, targets):
    figures = ("a latency ms", "a read_time s", "a write_time s", "b cpu_time s", "b rate 1/s")
    lines = [
        f"{target} {figure} {1 + place * number / 7}"
        for place, target in enumerate(targets.split())
        for number, figure in enumerate(figures)
    ]

    def seen(seed):
        folder = imported(*lines, seed=seed)
        rows = json.loads(runner("report", folder, "--format", "json"))["rows"]
        keys = ("scenario", "metric", "target", "baseline", "headline", "verdict")
        sentences, records = answer_of(runner, folder)
        ratios = [(key, each["baseline"], round(each["slowdown"] or 0, 9)) for key, each in records.items()]
        return {tuple(row[key] for key in keys) for row in rows}, sentences, ratios

    first = seen(0)
    assert all(seen(seed) == first for seed in range(1, 5))


def test_nor_does_the_order_of_the_folders(runner, tmp_path):
    folders = [
        write_folder(tmp_path / name, series(name, [9, 9]), plan={"targets": [name]})
        for name in ("vm", "sealed")
    ]
    later = ResultsFolder(folders[1])
    later.write_record(later.read_record().model_copy(update={"created": "2021-01-01T00:00:00+00:00"}))
    for order in (folders, folders[::-1]):
        assert {each["baseline"] for each in answer_of(runner, *order)[1].values()} == {"vm"}


def test_free_names_get_no_baseline_until_one_is_named(runner, imported):
    folder = imported("sev get rate 1/s 80", "nosev get rate 1/s 100")
    assert {row["baseline"] for row in json.loads(runner("report", folder, "--format", "json"))["rows"]} == {
        None
    }
    text = words(runner("report", folder))
    assert ("name it with --baseline" in text, "80.0/s" in text) == (True, True)
    with pytest.raises(SealbenchError, match="which of nosev and sev is the baseline"):
        runner("report", folder, *BUDGET)
    assert answer_of(runner, folder, "--baseline", "nosev")[0] == [
        "db (imported): sev takes 1.25x as long as nosev."
    ]
