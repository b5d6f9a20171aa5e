import pytest

from sealbench.commands import leak_check
from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.tee import host_checks
from support.cli import runner
from support.emulated_tee import pretend_host_has, qemu_without_tee, run_here


@pytest.mark.system
def test_the_marker_of_a_plain_guest_is_found():
    done = runner("leak-check", "--target", "microvm", "--json")
    assert (done.status, done.json) == (0, {"target": "microvm", "found": True})


@pytest.mark.parametrize("target", ["native", "gramine:sgx", "unikraft"])
def test_only_a_linux_guest_can_be_searched(target):
    with pytest.raises(SealbenchError, match="use microvm or vm"):
        run_here("leak-check", "--target", target)


def test_a_missing_tee_is_refused_and_never_reads_as_not_found(monkeypatch):
    monkeypatch.setattr(host_checks, "checks", lambda *_, **__: [Check("CPU", False, "no SNP")])
    with pytest.raises(SealbenchError, match="microvm:snp cannot run: no SNP"):
        run_here("leak-check", "--target", "microvm:snp")


@pytest.mark.system
def test_a_control_that_finds_nothing_ends_the_check(monkeypatch):
    """The search is faked: a real one cannot be made to miss."""
    searched = []

    def miss(runtime):
        target = runtime.target
        searched.append(str(target))
        return leak_check.MarkerSearch(target, False, None, False)

    pretend_host_has(monkeypatch, "snp")
    monkeypatch.setattr(leak_check, "_search", miss)
    with pytest.raises(SealbenchError, match="proves nothing"):
        run_here("leak-check", "--target", "microvm:snp")
    assert searched == ["microvm"]


@pytest.mark.slow
def test_a_guest_without_evidence_is_not_searched(monkeypatch, tmp_path):
    pretend_host_has(monkeypatch, "snp")
    with pytest.raises(SealbenchError, match="microvm:snp was not searched: no proof of"):
        run_here("leak-check", "--target", "microvm:snp", qemu=qemu_without_tee(tmp_path))
