"""The product under real KVM: this machine's where that works, and otherwise the lab's."""

import pytest
import tomli_w

from support.cli import figures, runner, trials_in
from support.load_servers import measured

pytestmark = pytest.mark.kvm

TARGETS = ("microvm", "vm", "microvm+vhost+halt-poll")
SCENARIOS = {"redis": "get", "nginx": "1k", "kernels": "integer"}
_SWEEP_SECONDS = 4 * 3600


def sweep(host, folder, workload, targets, **plan):
    plan |= {"workloads": workload, "targets": list(map(host.target, targets)), "rounds": 1}
    (folder / "plan.toml").write_text(tomli_w.dumps(plan))
    outcome = runner(
        "sweep", folder / "plan.toml", *host.flags, "--out", folder / "out", timeout=_SWEEP_SECONDS
    )
    trials = trials_in(folder / "out") if outcome.status < 2 else ()
    assert [trial.problems for trial in trials] == [()] * len(targets), outcome.err
    return outcome, trials


def test_doctor_reports_kvm(kvm_host):
    checks = {each["name"]: each for each in runner("doctor", "--json", *kvm_host.flags).json["checks"]}
    assert [each["ok"] for name, each in checks.items() if name.endswith("KVM")] == [True]
    for name in ("microvm", "vm"):
        assert checks[kvm_host.target(name)]["ok"]
        assert "emulated" not in checks[kvm_host.target(name)]["detail"]
    if kvm_host.name:
        assert "is itself emulated" in checks[f"{kvm_host.name}: processor"]["detail"]


@pytest.mark.parametrize("workload", SCENARIOS)
def test_every_trial_is_valid_and_has_its_exits_by_reason(kvm_host, tmp_path, workload):
    scenario = SCENARIOS[workload]
    outcome, trials = sweep(kvm_host, tmp_path, workload, TARGETS, scenarios=scenario, counters=["exits"])
    for trial in trials:
        assert trial.conditions.accelerator == "kvm"
        assert trial.conditions.client == ("" if workload == "kernels" else "vm")
        if kvm_host.name:
            assert "emulated" in trial.flags
        found = figures(trial, scenario)
        assert found["throughput"] > 0
        assert found.get("vm_exits"), measured(trial)[scenario].absent
        assert "exit_reasons" not in measured(trial)[scenario].absent
        assert sum(metric.startswith("vm_exits.") and count > 0 for metric, count in found.items()) >= 2
    print(outcome.out)
