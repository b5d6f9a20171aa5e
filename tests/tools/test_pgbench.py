import pytest

from sealbench.tools import FORMATS
from sealbench.tools.figures import UnreadableError
from support.load_outputs import own

TEXT = own("pgbench.txt")
RATE = "tps = 1631.743359 (without initial connection time)"


def read(text):
    return [reading for run in FORMATS["pgbench"].read(text) for reading in run]


def test_its_report_gives_figures_and_a_name_by_its_load():
    (reading,) = read(TEXT)
    assert (reading.problems, reading.measurement.scenario) == (
        (),
        "tpcb-like/scale=1/connections=4/protocol=prepared",
    )
    assert [reading.value(name) for name in ("throughput", "latency_mean", "latency_p99")] == pytest.approx(
        [1631.743359, 0.00244, 0.006519]
    )


def test_an_older_report_gives_the_rate_without_connecting():
    older = "tps = 1500.0 (including connections establishing)\n"
    older += "tps = 1631.743359 (excluding connections establishing)"
    assert read(TEXT.replace(RATE, older))[0].value("throughput") == 1631.743359


def test_runs_at_other_rates_stay_apart():
    names = [
        each.measurement.scenario
        for each in read(f"$ pgbench -R 100 db\n{TEXT}$ pgbench -n --rate=200 db\n{TEXT}")
    ]
    assert [name.rpartition("/")[2] for name in names] == ["rate=100", "rate=200"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("transactions: 0 (0.000%)", "transactions: 99 (2.0%)", "99 failed transactions"),
        (RATE, f"{RATE}\npgbench: error: Run was aborted; the above results are incomplete.", "was aborted"),
        ("processed: 4895", "processed: 4895/10000", "only 4895 of 10000"),
        ("duration: 3 s", "duration: 60 s", "duration is wrong"),
    ],
)
def test_a_failed_run_is_invalid_and_the_next_one_is_not(old, new, cause):
    failed, sound = read(TEXT.replace(old, new) + TEXT)
    assert cause in " ".join(failed.problems)
    assert sound.problems == ()


def test_a_report_that_is_cut_short_is_refused():
    with pytest.raises(UnreadableError, match="cut short"):
        read(TEXT.partition("tps = 1631")[0])
