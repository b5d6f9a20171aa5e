"""What `runner doctor` says of one TEE. Where the host passes, it boots a guest and verifies its evidence."""

from dataclasses import replace

from sealbench.model.checks import Check
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import variable_for
from sealbench.model.target import Target
from sealbench.runtimes.base import Site
from sealbench.runtimes.microvm import MicroVm
from sealbench.sweep.idle_guest import idle_guest
from sealbench.sweep.targets import target_check
from sealbench.tee import host_checks
from sealbench.tee.base import Tee

_REPORT_IT = "every trial would be invalid: run `make test-hardware`, and report it with hardware-report.md"


def tee_checks(site: Site, tee: Tee) -> list[Check]:
    checks = host_checks.checks(site.host, site.settings, tee.name)
    if checks[-1].ok:
        checks += tee.advice(site.host)
        target = Target(MicroVm.name, tee.name, host=site.name)
        if tee.name in MicroVm.tees and target_check(site, target).ok:
            checks += _evidence(site, tee, target)
    return [replace(check, name=f"{tee.name}: {check.name}") for check in checks]


def _evidence(site: Site, tee: Tee, target: Target) -> list[Check]:
    try:
        with idle_guest(site, target) as guest:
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
        if setting and not getattr(site.settings, setting):
            remedy += f"; `attested` needs {variable_for(setting)}, whose address is in docs/evidence.md"
        checks.append(Check("certificates", False, str(reason), remedy))
    return checks
