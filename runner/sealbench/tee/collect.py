"""Asking a running guest, and the QEMU that runs it, for evidence."""

import re
import secrets
from collections.abc import Callable
from typing import Any

from pydantic import JsonValue

from sealbench.hosts import Shell
from sealbench.images.guest_spec import kernel_spec
from sealbench.model.errors import HostError
from sealbench.tee.evidence import AMD_CERTIFICATES, NONCE_BYTES, REPORT, Evidence, EvidenceError

# Runs a QMP command with its arguments and gives the answer.
Monitor = Callable[[str, dict[str, Any]], Any]

REPORTS = "/sys/kernel/config/tsm/report"
PROVIDERS = {"snp": "sev_guest", "tdx": "tdx_guest"}
# Linux waits 30 s for a TDX quote.
_REPORT_TIMEOUT = 90.0
_LOG_LINE = re.compile(r"Memory Encryption|\bSEV\b|\bSNP\b|\btdx\b|sev-guest", re.IGNORECASE)

# A module that will not load is no error yet: it may be built in, or have another name in this kernel.
_OPEN = """
entry=$1; shift
for module; do modprobe "$module" || true; done
[ -d "${entry%/*}" ] || mount -t configfs configfs "${entry%/tsm/*}"
mkdir -p "$entry"
cat >"$entry/inblob"
"""
# The first read makes the report, which the kernel then keeps. Only shell built-ins run between the two
# clock readings, since a process start or a round trip to the agent takes as long as an SNP report does.
_TIME = """
clock() { { read -r _; read -r _; read -r _ _ now _; } </proc/timer_list; }
clock; began=$now
read -r _ <"$1/outblob"
clock; echo $((now - began))
"""


def fresh_nonce() -> bytes:
    return secrets.token_bytes(NONCE_BYTES)


def guest_evidence(
    shell: Shell, tee: str, monitor: Monitor | None = None, expected_measurement: str = ""
) -> Evidence:
    """Evidence from inside a Linux guest, as root. What cannot be had is recorded as its `failure`."""
    seen: dict[str, Any] = {"expected_measurement": expected_measurement}
    try:
        seen["kernel_log"] = [
            line for line in shell.run(["dmesg"]).text.splitlines() if _LOG_LINE.search(line)
        ]
        if monitor:
            seen["monitor"] = _ask_qemu(monitor, tee)
        if tee in PROVIDERS:
            nonce = fresh_nonce()
            seen["nonce"] = nonce.hex()
            seen["files"], seen["seconds"] = _report(shell, tee, nonce)
    except (HostError, EvidenceError) as error:
        seen["failure"] = str(error)
    return Evidence(tee=tee, source="guest", **seen)


def monitor_evidence(monitor: Monitor, tee: str) -> Evidence:
    """QEMU's word alone, for a guest that runs no commands."""
    try:
        return Evidence(tee=tee, source="monitor", monitor=_ask_qemu(monitor, tee))
    except HostError as error:
        return Evidence(tee=tee, source="monitor", failure=str(error))


def _ask_qemu(monitor: Monitor, tee: str) -> dict[str, JsonValue]:
    link = monitor("qom-get", {"path": "/machine", "property": "confidential-guest-support"})
    answers = {"object": monitor("qom-get", {"path": link, "property": "type"}) if link else None}
    # QEMU has no query of its own for TDX.
    commands = ["query-kvm", "query-status", *(["query-sev"] if tee != "tdx" else [])]
    return answers | {command: monitor(command, {}) for command in commands}


def _report(shell: Shell, tee: str, nonce: bytes) -> tuple[dict[str, bytes], float | None]:
    from sealbench.tee import amd_certificates  # It takes long to load, and most commands never need it.

    entry = f"{REPORTS}/sealbench-{nonce[:6].hex()}"
    try:
        opened = shell.run(["sh", "-ec", _OPEN, "sh", entry, *kernel_spec().tees[tee].modules], stdin=nonce)
        if not opened.ok:
            raise EvidenceError(f"the guest offers no {tee} report: {' '.join(opened.error_text.split())}")
        if (provider := shell.read(f"{entry}/provider")) != PROVIDERS[tee]:
            raise EvidenceError(f"the guest's reports come from {provider}, not from {PROVIDERS[tee]}")
        timed = shell.run(["sh", "-c", _TIME, "sh", entry], timeout=_REPORT_TIMEOUT)
        report = shell.run(["cat", f"{entry}/outblob"], timeout=_REPORT_TIMEOUT)
        if not report.ok or not report.stdout:
            cause = "; see the quoting daemon's log on the host (journalctl -u qgsd)" if tee == "tdx" else ""
            raise EvidenceError(f"the guest's {tee} report is empty{cause} {report.error_text}".strip())
        files = {REPORT: report.stdout}
        if tee == "snp" and (
            offered := amd_certificates.from_table(shell.run(["cat", f"{entry}/auxblob"]).stdout)
        ):
            files[AMD_CERTIFICATES] = offered
    finally:
        shell.run(["rmdir", entry])
    nanoseconds = int(timed.text) if timed.text.strip().isdigit() else 0
    return files, nanoseconds / 1e9 or None
