from dataclasses import replace
from unittest.mock import Mock

import pytest

from sealbench.model.errors import SealbenchError
from sealbench.runtimes.linux import compiled_kernel, microvm
from sealbench.runtimes.linux.kernel_config import (
    LEAN_KERNEL,
    SEALED_KERNEL,
    format_config,
    parse_config,
)
from sealbench.tee import all_tees
from support.runtimes import local_runtime

STOCK = """\
# A comment
CONFIG_CC_OPTIMIZE_FOR_PERFORMANCE=y
# CONFIG_CC_OPTIMIZE_FOR_SIZE is not set
CONFIG_HZ=250
CONFIG_DEFAULT_TCP_CONG="cubic"
CONFIG_MITIGATION_OF_TOMORROW=y
CONFIG_NETFILTER=y
"""


@pytest.mark.parametrize("recipe", [LEAN_KERNEL, SEALED_KERNEL])
def test_speed_and_safety_follow_the_stock_kernel_and_its_features_do_not(recipe):
    wanted = recipe.options(STOCK)
    assert {name: wanted.get(name) for name in parse_config(STOCK)} == {
        "CC_OPTIMIZE_FOR_PERFORMANCE": "y",
        "CC_OPTIMIZE_FOR_SIZE": "n",
        "HZ": "250",
        "DEFAULT_TCP_CONG": '"cubic"',
        "MITIGATION_OF_TOMORROW": "y",
        "NETFILTER": None,
    }
    assert parse_config(format_config(wanted)) == wanted


@pytest.mark.parametrize("recipe", [LEAN_KERNEL, SEALED_KERNEL])
def test_every_line_of_the_shipped_file_is_read(recipe):
    lines = [line for line in recipe.file.read_text().splitlines() if line and not line.startswith("#")]
    assert format_config(recipe.options("")).splitlines() == lines


@pytest.mark.parametrize("recipe", [LEAN_KERNEL, SEALED_KERNEL])
def test_what_each_tee_needs_is_built_in(recipe):
    needed = {option for tee in all_tees() for option in tee.kernel_options}
    assert {recipe.options("").get(option) for option in needed} == {"y"}


def test_an_option_that_was_dropped_changed_or_forced_on_is_named():
    wanted = {"SEV_GUEST": "y", "HZ": "250", "SLUB_TINY": "n", "SMP": "y", "HIDDEN": "n"}
    with pytest.raises(SealbenchError, match=r"with SEV_GUEST=y, HZ=250, SLUB_TINY=n \("):
        LEAN_KERNEL.check_kept(wanted, "CONFIG_HZ=100\nCONFIG_SLUB_TINY=y\nCONFIG_SMP=y\n")


def test_missing_tools_come_with_a_remedy(tmp_path, monkeypatch):
    for program in ("sh", "setpriv"):
        (tmp_path / program).symlink_to(f"/usr/bin/{program}")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sealbench.model.settings.SYSTEM_FOLDERS", ())
    check = compiled_kernel.build_check.__wrapped__("lean", "zstd")
    assert not check.ok
    assert check.remedy == "sudo apt-get install make gcc binutils flex bison bc xz-utils zstd libelf-dev"


def test_a_workloads_own_option_is_added_and_blamed():
    recipe = replace(SEALED_KERNEL, added=("IO_URIGN",))
    with pytest.raises(SealbenchError, match=r"IO_URIGN=y .*spelling in kernel_options"):
        recipe.check_kept(recipe.options(""), format_config(SEALED_KERNEL.options("")))


def test_lean_asks_for_its_own_kernel_and_its_tools(monkeypatch):
    monkeypatch.setattr(microvm, "compiled_kernel", lambda _, recipe: Mock(recipe=recipe))
    runtime = local_runtime("microvm+lean")
    assert runtime.kernel().recipe is LEAN_KERNEL
    assert [check.name for check in runtime.build_checks()] == ["tools for the lean kernel"]


@pytest.mark.parametrize(
    ("release", "fault"),
    [
        ("6.12.122-lean", None),
        ("6.12.122+deb13-cloud-amd64", "the guest runs Linux 6.12.122+deb13-cloud-amd64"),
    ],
)
def test_a_lean_guest_must_run_the_lean_kernel(release, fault):
    (lean,) = local_runtime("microvm+lean").chosen(microvm.Lean)
    assert lean.fault(Mock(**{"shell.check.return_value": f"{release}\n"})) == fault
