"""A TEE is one module and one line, and nothing else asks for its name."""

import pytest

from sealbench.model.tees import REGISTRY
from sealbench.tee import find_tee
from support.checkout import add_to_registry, copy_of_sealbench, modules, names_in
from support.cli import runner
from support.emulated_tee import option

CLASSES = {place.partition(":")[2]: name for name, place in REGISTRY.items()}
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


@pytest.mark.parametrize(
    "source", ['tee == "tdx"', 'KINDS = {"tdx": 1}', "isinstance(tee, Tdx)", "tee != tdx.Tdx.name"]
)
def test_the_search_finds_a_name(source):
    assert names_in(source, CLASSES) == {"tdx"}


def test_only_its_own_module_and_the_registry_name_a_tee():
    found = []
    for module, source in modules():
        own = {name for name, home in MODULES.items() if f"{module}.".startswith(f"{home}.")}
        if module != "sealbench.model.tees":
            found += [(module, name) for name in names_in(source, CLASSES) - own]
    assert found == []


@pytest.mark.parametrize("name", REGISTRY)
def test_a_tee_goes_by_its_name_in_the_registry(name):
    assert find_tee(name).name == name


@pytest.mark.system
def test_a_new_tee_takes_one_file_and_one_line(tmp_path):
    package, env = copy_of_sealbench(tmp_path)
    (package / "tee/toy.py").write_text(TOY)
    add_to_registry(package / "model/tees.py", '"toy": "sealbench.tee.toy:Toy",')

    listed = runner("list", "--workload", "redis", "--json", env=env).json["cells"]
    assert {"microvm:toy", "vm:toy"} <= {cell["target"] for cell in listed}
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
