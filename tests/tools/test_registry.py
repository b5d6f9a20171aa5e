"""A tool is one module and one line."""

import shutil

import pytest

from sealbench.tools import FORMATS, REGISTRY, TOOLS
from support.checkout import PACKAGE, add_to_registry, copy_of_sealbench
from support.cli import runner, trials_in

TOY = """
import re

from sealbench.tools.base import Format, Invocation
from sealbench.tools.checks import assess
from sealbench.tools.figures import Figures
from sealbench.tools.load import LoadParameters, LoadTool


def read_toy(text):
    rates = re.findall(r"toy did (\\d+) a second", text)
    return [(assess(Figures(float(rate), "play"), "toy"),) for rate in rates]


class ToyParameters(LoadParameters):
    colour: str = "red"


class Toy(LoadTool[ToyParameters]):
    name = "toy"
    parameters = ToyParameters

    def prepare(self, run, endpoint, parameters):
        return Invocation(("/usr/bin/echo", "toy did 7 a second"), timeout=60)

    def read(self, done, parameters):
        return Figures(float(done.text.split()[2]))


TOOL = Toy()
FORMAT = Format(read_toy, "playroom", "cpu")
"""
CLIENT = """
program = "/usr/bin/echo"

[root]
packages = ["coreutils"]
keep = ["/usr/bin/echo"]
"""
SCENARIO = """
[scenarios.play]
description = "A toy's load"
tool = "toy"
parameters = { colour = "blue" }
"""


@pytest.fixture(scope="module")
def with_toy(tmp_path_factory):
    """The environment of a copy of sealbench that has the toy."""
    checkout = tmp_path_factory.mktemp("checkout")
    package, env = copy_of_sealbench(checkout, "clients")
    (checkout / "clients/toy").mkdir()
    (checkout / "clients/toy/client.toml").write_text(CLIENT)
    (package / "tools/toy.py").write_text(TOY)
    add_to_registry(package / "tools/__init__.py", '"toy": "sealbench.tools.toy",')
    return env


def test_every_registered_module_runs_a_tool_or_reads_its_output():
    assert {*TOOLS, *FORMATS} == set(REGISTRY)
    assert ("fio" in FORMATS, "fio" in TOOLS, "absent" in TOOLS) == (True, False, False)


@pytest.mark.system
def test_a_new_tool_is_listed_and_a_scenario_can_name_it(with_toy, tmp_path):
    workload = shutil.copytree(PACKAGE.parents[1] / "workloads/redis", tmp_path / "playroom")
    with (workload / "workload.toml").open("a") as file:
        file.write(SCENARIO)
    listed = runner("list", "--workload", workload, "--json", env=with_toy).json
    assert (listed["tools"], listed["formats"]) == (["toy", *TOOLS], ["toy", *FORMATS])
    assert "for load   toy, " in runner("list", "--workload", workload, "--verbose", env=with_toy).out
    sweep = ("sweep", "--workload", workload, "--scenario", "play", "--target", "native", "--dry-run")
    assert runner(*sweep, env=with_toy).status == 0
    assert "unknown tool 'toy'" in runner(*sweep).err


def test_a_new_tools_output_is_imported(with_toy, tmp_path):
    (tmp_path / "native.txt").write_text("toy did 7 a second\n")
    assert runner("import", tmp_path / "native.txt", "--into", tmp_path / "out", env=with_toy).status == 0
    (trial,) = trials_in(tmp_path / "out")
    assert (trial.workload, trial.measurements[0].samples[0].value) == ("playroom", 7)
