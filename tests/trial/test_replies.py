"""Real tools against a server whose replies change: a wrong reply is caught, and a varying one is not."""

import re
from pathlib import Path

import pytest
import tomli_w

from sealbench.model.catalog import DATA
from support.cli import figures, write_workload
from support.load_servers import as_slow_variants, measured, needs, sweep

pytestmark = pytest.mark.system

TOOLS = ["wrk", *as_slow_variants("wrk2", "vegeta")]
(AB,) = re.findall(
    r'```toml\n(command = \["/usr/bin/ab".*?)```',
    (DATA / "docs/how-to/own-service.md").read_text(),
    re.DOTALL,
)


def rarely(path):
    return {"requests": [{"path": "/", "weight": 999}, {"path": path, "method": "PUT"}], "duration": 3}


WRONG = {
    "redirects": ({}, "status 302: if a session or a token ran out"),
    "redirects-for-a-while": ({}, "39 of .* status 302"),
    "error-text": ({}, "too many connections"),
    "same-length": ({}, "b'nope', and before 4 bytes b'fine'"),
    "every-tenth": ({}, "pool exhausted"),
    "old-connection": ({}, "an empty body"),
    "stub-for-random": ({}, "b'sorry'"),
    "rare-500": (rarely("/rare-500"), "status 500"),
    "rare-drop": (rarely("/rare-drop"), "ended without a reply"),
}
CORRECT = {
    **{
        name: {} for name in ("random", "ids", "seldom-other", "204", "empty", "chunked", "http-1.0", "hints")
    },
    "list": {"requests": [{"weight": 3}, {"method": "POST", "body": "{}"}]},
    "304": {"headers": {"If-None-Match": '"1"'}},
    "upload": {"method": "POST", "body": "abc", "headers": {"Expect": "100-continue"}},
    "shortened": {},
}


def load(tool, name, **parameters):
    paced = {"rate": 40 if name in ("hints", "upload") else 500} if tool in ("wrk2", "vegeta") else {}
    common = {"path": f"/{name}", "connections": 6, "threads": 1, "duration": 1, "warmup": 0}
    probe = {"probe": {"path": "/shortened", "status": 301}} if name == "shortened" else {}
    return {"tool": tool, "parameters": common | paced | parameters, **probe}


def fickle(folder, name, scenarios):
    description = {
        "description": "A server whose replies change",
        "category": "network",
        "command": ["/usr/bin/fickle"],
        "server": {"port": 8080, "probe": {"path": "/", "status": 200}},
        "root": {"compile": {"/usr/bin/fickle": {"sources": ["fickle.c"]}}},
        "scenarios": scenarios,
    }
    source = Path(__file__).with_name("fickle.c").read_text()
    return write_workload(folder, name, tomli_w.dumps(description), fickle_c=source, ab_toml=AB)


def trial_of(folder, scenarios, **plan):
    return sweep(folder, fickle(folder, "fickle", scenarios), retries=0, **plan)[1]["fickle"]


def said_of(trial, scenario):
    return "\n".join(each for each in trial.problems if each.startswith(f"{scenario}: "))


def assert_caught(trial, scenario, cause):
    assert re.search(rf"under load, (?=.* /{scenario} were wrong).*{cause}", said_of(trial, scenario)), (
        scenario,
        trial.problems,
    )


@pytest.mark.parametrize("tool", TOOLS)
def test_wrong_replies_are_caught_and_traced_to_their_request(tmp_path, tool):
    trial = trial_of(tmp_path, {name: load(tool, name, **own) for name, (own, _) in WRONG.items()})
    for name, (_, cause) in WRONG.items():
        assert_caught(trial, name, cause)


@pytest.mark.parametrize("tool", TOOLS)
def test_replies_that_vary_or_are_framed_unusually_are_counted_once(tmp_path, tool):
    trial = trial_of(tmp_path, {name: load(tool, name, **own) for name, own in CORRECT.items()})
    # A busy machine may miss a rate.
    assert [each for each in trial.problems if "offered rate" not in each] == []
    for name in CORRECT:
        assert "some-errors" not in measured(trial)[name].flags
        assert figures(trial, name)["errors"] == 0
    for name in ("hints", "upload"):
        # Each of 6 connections is answered at most every 50 ms.
        assert 0 < figures(trial, name)["throughput"] <= 120


@pytest.mark.slow
def test_a_pipelined_mix_is_traced_too_also_in_the_client_vm(tmp_path):
    mix = [{"path": "/ids", "weight": 4}, {"path": "/204", "weight": 2}, {"path": "/error-text"}]
    scenarios = {"error-text": load("wrk", "error-text", requests=mix, pipeline=3, duration=2)}
    trial = trial_of(tmp_path, scenarios, client="vm")
    assert_caught(trial, "error-text", "too many connections")
    assert said_of(trial, "error-text").count("were wrong") == 1
    (report,) = tmp_path.glob("results/raw/*/*measure.out")
    assert re.search(r"(?m)^@reply 2 200 \d+ 20$", report.read_text())


def test_a_pattern_replaces_the_comparison(tmp_path):
    scenarios = {
        "same-length": load("wrk", "same-length", pattern="fine|nope"),
        "always-error": load("wrk", "always-error", pattern="errors"),
        "seldom-other": load("wrk", "seldom-other", requests=[{"pattern": "heads"}]),
    }
    trial = trial_of(tmp_path, scenarios)
    assert len(trial.problems) == 1
    assert_caught(trial, "seldom-other", "without 'heads'")


@pytest.mark.slow
def test_the_manuals_own_tool_gets_spot_checks_and_takes_a_page_whose_length_varies(tmp_path):
    names = ("error-text", "redirects", "random", "ids")
    trial = trial_of(tmp_path, {name: load("ab", name, duration=3) for name in names})
    assert_caught(trial, "error-text", "too many connections")
    assert "status 302" in said_of(trial, "redirects")
    assert said_of(trial, "random") == said_of(trial, "ids") == ""
    assert figures(trial, "random")["errors"] == 0


def test_what_wrk_cannot_count_and_a_constant_error_are_named_before_the_load(tmp_path):
    causes = {
        "until-close": "use vegeta or wrk2, or have the server send Content-Length",
        "304-with-length": "for which wrk would wait",
        "always-error": "an error text",
    }
    conditional = {"headers": {"If-None-Match": '"1"'}}
    workloads = [fickle(tmp_path, f"w{name}", {"a": load("wrk", name, **conditional)}) for name in causes]
    _, trials = sweep(tmp_path, *workloads, retries=0)
    for name, cause in causes.items():
        (problem,) = trials[f"w{name}"].problems
        assert problem.startswith(f"a: at /{name}, ")
        assert cause in problem


@pytest.mark.parametrize("tool", TOOLS[1:])
def test_the_other_tools_count_what_wrk_cannot(tmp_path, tool):
    scenarios = {"until-close": load(tool, "until-close", rate=100, duration=2)}
    if tool == "vegeta":
        scenarios["head"] = load(tool, "", method="HEAD", rate=100)
        scenarios["304"] = load(tool, "304-with-length", headers={"If-None-Match": '"1"'}, rate=100)
    trial = trial_of(tmp_path, scenarios)
    assert trial.problems == ()
    assert all(figures(trial, name)["requests"] >= 50 for name in scenarios)


@needs("wrk2")
def test_wrk2_at_low_rates_is_not_saturated(tmp_path):
    trial = trial_of(tmp_path, {"low": load("wrk2", "", rate=[1, 5], connections=32, duration=10)})
    points = trial.measurements[1:]
    assert (trial.problems, [each.flags for each in points]) == ((), [(), ()])
    assert [figures(trial, each.scenario)["throughput"] for each in points] == [1, 5]
    assert all(figures(trial, each.scenario)["latency_max"] > 0 for each in points)
