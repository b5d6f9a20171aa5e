"""The lean and the sealed kernel, compiled and booted."""

import re

import pytest

from sealbench.build.builder import Builder
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import load_settings
from sealbench.runtimes.linux.compiled_kernel import (
    build_check,
    compiled_kernel,
    configure,
    source_packages,
    unpack_source,
)
from sealbench.runtimes.linux.kernel import debian_kernel
from sealbench.runtimes.linux.kernel_config import LEAN_KERNEL, SEALED_KERNEL, parse_config
from sealbench.runtimes.linux.trusted_code import kernel_code
from support.cli import runner, trials_in
from support.tees import VM_TEES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def builder():
    if not (check := build_check("lean", "zstd")).ok:
        pytest.skip(str(check))
    return Builder.create(load_settings())


@pytest.fixture(scope="module")
def lean(builder):
    return compiled_kernel(builder, LEAN_KERNEL)


@pytest.fixture(scope="module")
def stock(builder):
    return debian_kernel(builder)


def config_of(kernel):
    return (kernel.entry.path / "config").read_text()


def test_it_is_a_third_of_the_image_and_two_fifths_of_the_code(builder, lean, stock):
    assert lean.image.stat().st_size <= stock.image.stat().st_size / 3
    lean_code, stock_code = (sum(kernel_code(builder.cache, each).values()) for each in (lean, stock))
    assert lean_code <= 0.4 * stock_code


def test_it_is_the_stock_version_and_fits_every_tee(lean, stock):
    assert lean.release == re.match(r"[\d.]+", stock.release)[0] + "-lean"
    for tee in VM_TEES:
        lean.check_supports(tee)


def test_it_is_as_fast_and_as_hardened_as_the_stock_kernel(lean, stock):
    topics = "CC_OPTIMIZE|MITIGATION|HARDEN|STACKPROT|RANDOMIZE|FORTIFY|INIT_ON|PREEMPT|HZ|TRANSPARENT_HUGE"
    ours, theirs = (
        {line for line in config_of(each).splitlines() if re.match(rf"CONFIG_\w*({topics})", line)}
        for each in (lean, stock)
    )
    assert "CONFIG_MITIGATION_RETPOLINE=y" in ours
    # Both serve a kernel that runs guests of its own.
    assert ours ^ theirs == {"CONFIG_MITIGATION_VMSCAPE=y", "CONFIG_PREEMPT_NOTIFIERS=y"}
    assert parse_config(config_of(lean))["MODULES"] == "n"


def test_an_option_that_kconfig_drops_fails_the_build(builder, stock, tmp_path):
    source = unpack_source(builder, source_packages(builder), tmp_path)
    with pytest.raises(SealbenchError, match="SEV_GUEST=y"):
        configure(source, LEAN_KERNEL, LEAN_KERNEL.options(config_of(stock)) | {"VIRT_DRIVERS": "n"})


@pytest.mark.parametrize(
    ("target", "workloads"), [("microvm+lean", "redis,nginx,kernels"), ("microvm+lean+uefi", "redis")]
)
def test_workloads_run_on_it(lean, tmp_path, target, workloads):
    flags = ("--quick", "--client", "host", "--workload", workloads, "--target", target)
    outcome = runner("sweep", *flags, "--out", tmp_path / "sweep")
    assert outcome.status == 0, outcome.err
    trials = trials_in(tmp_path / "sweep")
    assert {trial.workload for trial in trials} == set(workloads.split(","))
    assert all(0 < trial.trusted_code["kernel"] < 6 << 20 for trial in trials)


def test_node_runs_on_it(lean, tmp_path):
    # Under emulation Node.js can still be compiling when a quick run ends.
    plan = tmp_path / "plan.toml"
    plan.write_text("[parameters.node.json]\nconnections = 10\nwarmup = 30\nduration = 10\n")
    flags = ("--client", "host", "--workload", "node", "--scenario", "json", "--target", "microvm+lean")
    outcome = runner("sweep", plan, *flags, "--rounds", "1", "--out", tmp_path / "sweep", "--json")
    assert (outcome.status, outcome.json["invalid"]) == (0, 0), outcome.err


def test_the_sealed_kernel_keeps_every_mitigation_and_has_no_modules(builder, stock):
    sealed = compiled_kernel(builder, SEALED_KERNEL)
    topics = "MITIGATION|HARDEN|STACKPROT|RANDOMIZE|FORTIFY|INIT_ON|STRICT_KERNEL|KERNEL_IBT"
    ours, theirs = (
        {line for line in config_of(each).splitlines() if re.match(rf"CONFIG_\w*({topics})", line)}
        for each in (sealed, stock)
    )
    assert ours ^ theirs == {"CONFIG_MITIGATION_VMSCAPE=y"}
    assert parse_config(config_of(sealed))["MODULES"] == "n"
    for tee in VM_TEES:
        sealed.check_supports(tee)


def test_a_sealed_guest_adds_at_most_four_and_a_half_mib_of_code():
    (row,) = runner("tcb", "--workload", "redis", "--target", "sealed:snp", "--json").json["rows"]
    assert 0 < row["parts"]["system"] < 8192
    assert row["parts"]["kernel"] + row["parts"]["system"] <= 4.5 * 2**20
    assert row["agent"] == 0


@pytest.mark.parametrize(
    ("target", "workloads"), [("sealed", "redis,nginx,node,kernels"), ("sealed+uefi", "redis")]
)
def test_the_core_workloads_run_on_the_sealed_kernel(tmp_path, target, workloads):
    flags = ("--quick", "--client", "host", "--workload", workloads, "--target", target)
    outcome = runner("sweep", *flags, "--out", tmp_path / "sweep")
    assert outcome.status == 0, outcome.err
    assert {trial.workload for trial in trials_in(tmp_path / "sweep")} == set(workloads.split(","))
