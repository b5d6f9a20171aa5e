"""The first example of docs/how-to/latency.md, with the real tool."""

import re
import shlex

import pytest

from sealbench.model.catalog import DATA
from support.cli import runner, trials_in

pytestmark = pytest.mark.system


def test_a_sweep_at_a_rate_opens_with_p99(tmp_path):
    command = re.search(r"^    runner (sweep .*)", (DATA / "docs/how-to/latency.md").read_text(), re.M)[1]
    done = runner(*shlex.split(command), "--rounds", 1, "--out", tmp_path / "out")
    assert done.status == 0, done.out + done.err
    answer = " ".join(done.out.partition("Answer")[2].split())
    assert re.match(r"=+ Latency at a fixed rate, corrected .{0,150} target p99 p50 CPU/request", answer)
    assert re.search(r"nginx 1k at 200 a second: p99 is [\d.]+ .?s on native and [\d.]+ .?s on", answer)


@pytest.mark.slow
def test_a_repeat_has_the_same_rate_and_limit(tmp_path):
    flags = ("--workload", "nginx", "--target", "native", "--client", "host", "--quick")
    first = runner("sweep", *flags, "--rate", 50, "--limit", "p99 <= 5s", "--out", tmp_path / "first")
    assert first.status == 0, first.err
    assert runner("sweep", "--resume", tmp_path / "first").status == 0
    again = runner("sweep", "--repeat", tmp_path / "first", "--out", tmp_path / "again")
    assert "p99 <= 5s is met on native" in " ".join(again.out.split()), again.err
    assert trials_in(tmp_path / "again")[0].measurements[-1].scenario == "1k/rate=50"
