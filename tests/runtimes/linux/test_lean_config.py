import pytest
from sealbench.runtimes.linux.lean_config import (
    LEAN_CONFIG,
    check_kept,
    format_config,
    parse_config,
    wanted_options,
)

from sealbench.model.errors import SealbenchError
from sealbench.runtimes.linux import lean_kernel
from sealbench.tee import all_tees

STOCK = """\
# A comment
CONFIG_CC_OPTIMIZE_FOR_PERFORMANCE=y
# CONFIG_CC_OPTIMIZE_FOR_SIZE is not set
CONFIG_HZ=250
CONFIG_DEFAULT_TCP_CONG="cubic"
CONFIG_MITIGATION_OF_TOMORROW=y
CONFIG_NETFILTER=y
"""


def test_speed_and_safety_follow_the_stock_kernel_and_its_features_do_not():
    wanted = wanted_options(STOCK)
    assert {name: wanted.get(name) for name in parse_config(STOCK)} == {
        "CC_OPTIMIZE_FOR_PERFORMANCE": "y",
        "CC_OPTIMIZE_FOR_SIZE": "n",
        "HZ": "250",
        "DEFAULT_TCP_CONG": '"cubic"',
        "MITIGATION_OF_TOMORROW": "y",
        "NETFILTER": None,
    }
    assert parse_config(format_config(wanted)) == wanted


def test_every_line_of_the_shipped_file_is_read():
    lines = [line for line in LEAN_CONFIG.read_text().splitlines() if line and not line.startswith("#")]
    assert format_config(wanted_options("")).splitlines() == lines


def test_what_each_tee_needs_is_built_in():
    needed = {option for tee in all_tees() for option in tee.kernel_options}
    assert {wanted_options("").get(option) for option in needed} == {"y"}


def test_an_option_that_was_dropped_changed_or_forced_on_is_named():
    wanted = {"SEV_GUEST": "y", "HZ": "250", "SLUB_TINY": "n", "SMP": "y", "HIDDEN": "n"}
    with pytest.raises(SealbenchError, match=r"with SEV_GUEST=y, HZ=250, SLUB_TINY=n \("):
        check_kept(wanted, "CONFIG_HZ=100\nCONFIG_SLUB_TINY=y\nCONFIG_SMP=y\n")


def test_missing_tools_come_with_a_remedy(tmp_path, monkeypatch):
    for program in ("sh", "setpriv"):
        (tmp_path / program).symlink_to(f"/usr/bin/{program}")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sealbench.model.settings.SYSTEM_FOLDERS", ())
    check = lean_kernel.lean_build_check.__wrapped__()
    assert not check.ok
    assert check.remedy == "sudo apt-get install make gcc binutils flex bison bc xz-utils zstd libelf-dev"
