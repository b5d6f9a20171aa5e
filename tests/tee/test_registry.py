"""A TEE is one module and one line, and nothing else asks for its name."""

import ast
import os
import shutil
from pathlib import Path

import pytest

import sealbench
from sealbench.model.tees import REGISTRY
from sealbench.tee import find_tee
from support.cli import runner
from support.emulated_tee import option

PACKAGE = Path(sealbench.__file__).parent
MODULES = {name: place.partition(":")[0] for name, place in REGISTRY.items()}
TOY = """
from sealbench.tee.vm import VmTee


class Toy(VmTee):
    name = cpu_flag = parameter = "toy"
    title = kernel_feature = "TOY"
    trusts_host = False
    also_trusts = ("a toy's firmware",)
    module = "kvm_toy"
    processors = "a toy processor"
    bios_remedy = kernel_remedy = "wind it up"
    qemu_object = "toy-guest"

    def is_capable(self, processor):
        return False

    def parameter_remedy(self, host):
        return self.bios_remedy

    def runs_on(self, firmware):
        return True

    def guest_object(self, host, stack, *, debug, hashes):
        return {"colour": "red,green"}
"""


def names_in(source):
    """The TEEs that code names in a string of their own, or compares by class."""
    classes = {place.partition(":")[2]: name for name, place in REGISTRY.items()}
    nodes = list(ast.walk(ast.parse(source)))
    # Other programs have folders of these names.
    paths = {each for node in nodes if isinstance(getattr(node, "op", 0), ast.Div) for each in ast.walk(node)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and node not in paths}
    tests = [
        node
        for node in nodes
        if isinstance(node, ast.Compare | ast.MatchValue | ast.MatchClass)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance")
    ]
    words = {getattr(each, "id", getattr(each, "attr", "")) for node in tests for each in ast.walk(node)}
    return strings & set(REGISTRY) | {classes[word] for word in words & set(classes)}


@pytest.mark.parametrize(
    "source", ['tee == "tdx"', 'KINDS = {"tdx": 1}', "isinstance(tee, Tdx)", "tee != tdx.Tdx.name"]
)
def test_the_search_finds_a_name(source):
    assert names_in(source) == {"tdx"}


def test_only_its_own_module_and_the_registry_name_a_tee():
    found = []
    for file in PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        own = {name for name, home in MODULES.items() if f"{module}.".startswith(f"{home}.")}
        if module != "sealbench.model.tees":
            found += [(module, name) for name in names_in(file.read_text()) - own]
    assert found == []


@pytest.mark.parametrize("name", REGISTRY)
def test_a_tee_goes_by_its_name_in_the_registry(name):
    assert find_tee(name).name == name


def test_a_new_tee_takes_one_file_and_one_line(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "runner/sealbench")
    for folder in PACKAGE.parents[1].iterdir():
        if folder.name != "runner":
            (tmp_path / folder.name).symlink_to(folder)
    (package / "tee/toy.py").write_text(TOY)
    registry = package / "model/tees.py"
    line = '"toy": "sealbench.tee.toy:Toy",'
    registry.write_text(registry.read_text().replace("REGISTRY = {", f"REGISTRY = {{\n    {line}"))
    env = {"PYTHONPATH": os.fspath(package.parent)}

    checks = {check["name"]: check for check in runner("doctor", "--json", env=env).json["checks"]}
    assert "a toy processor" in checks["toy: CPU"]["remedy"]
    assert "has no TOY" in checks["vm:toy"]["detail"]
    sweep = ("sweep", "--quick", "--workload", "redis", "--target", "microvm:toy")
    refused = runner(*sweep, "--out", tmp_path / "out", env=env)
    assert (refused.status, "has no TOY" in refused.err) == (2, True)
    (trial,) = runner(*sweep, "--dry-run", "--json", env=env).json["trials"]
    assert option(trial["argv"], "-object")[-1] == "toy-guest,id=tee,colour=red,,green"
    code = runner("tcb", "--workload", "redis", "--target", "microvm:toy", "--json", env=env)
    assert "a toy's firmware" in code.out
