"""What `runner doctor` says of one TEE. Where the host passes, it boots a guest and verifies its evidence."""

from dataclasses import replace

from sealbench.build.builder import Builder
from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.model.plan import Plan
from sealbench.model.settings import Settings, variable_for
from sealbench.model.target import Target
from sealbench.plan.targets import target_check
from sealbench.runtimes.base import Runtime
from sealbench.runtimes.linux.idle_guest import idle_guest, linux_runtimes
from sealbench.tee import all_tees, host_checks
from sealbench.tee.base import Tee

_REPORT_IT = "every trial would be invalid: run `make test-hardware`, and report it with hardware-report.md"


def absent_tees(host: Host, settings: Settings) -> list[str]:
    """Those that its processor lacks, which nothing can fix."""
    return [tee.name for tee in all_tees() if not host_checks.checks(host, settings, tee.name)[0].ok]


def tee_checks(host: Host, builder: Builder, tee: Tee) -> list[Check]:
    checks = host_checks.checks(host, builder.settings, tee.name)
    if checks[-1].ok:
        checks += tee.advice(host)
        kind = linux_runtimes()[0]
        runtime = kind(Target(kind.name, tee.name, host=host.name), host, builder, Plan())
        if tee.name in kind.tees and target_check(runtime).ok:
            checks += _evidence(runtime, tee)
    return [replace(check, name=f"{tee.name}: {check.name}") for check in checks]


def _evidence(runtime: Runtime, tee: Tee) -> list[Check]:
    try:
        with idle_guest(runtime) as guest:
            findings = guest.findings()
    except SealbenchError as error:
        return [Check("evidence", False, error.message, error.hint or _REPORT_IT)]
    if findings.problems:
        return [Check("evidence", False, "; ".join(findings.problems), _REPORT_IT)]
    details = findings.details.get("attestation")
    details = details if isinstance(details, dict) else {}
    digest = ", with the predicted launch digest" if details.get("measurement_checked") else ""
    checks = [Check("evidence", True, f"a test guest earned the level `{findings.evidence}`{digest}")]
    if reason := details.get("unverified"):
        setting = tee.certificate_setting
        remedy = "sweeps run all the same, and their trials are `reported`"
        if setting and not getattr(runtime.settings, setting):
            remedy += (
                f"; `attested` needs {variable_for(setting)}, whose address is in docs/method/evidence.md"
            )
        checks.append(Check("certificates", False, str(reason), remedy))
    return checks
