"""Intel's quoting daemon (qgs) on the host, which turns a TD report into a signed quote."""

import re
from functools import cache
from typing import Any

from sealbench.hosts import Host
from sealbench.model.checks import Check
from sealbench.qemu import capabilities
from sealbench.tee.host_facts import broken, passes, read_all

SOCKET = "/var/run/tdx-qgs/qgs.socket"
NO_QUOTE = (
    "the host gave no quote, and a TD report has no signature: see the quoting daemon's log on the host "
    "(journalctl -u qgsd)"
)
_CONFIGURATION = "/etc/qgs.conf"
_OPTION = "quote-generation-socket"


@cache
def address(host: Host) -> dict[str, str]:
    """Where it listens: on vsock if its configuration names a port."""
    port = re.search(r"^\s*port\s*=\s*([1-9]\d*)", host.read(_CONFIGURATION) or "", re.MULTILINE)
    if port and not passes(host, "-S", SOCKET):
        return {"type": "vsock", "cid": "2", "port": port[1]}
    return {"type": "unix", "path": SOCKET}


def qemu_options(host: Host, qemu: str, kind: str) -> dict[str, Any]:
    """None for a QEMU that has TDX and no way to the daemon: its guests still give TD reports."""
    known = capabilities.object_options(host, qemu, kind)
    return {_OPTION: address(host)} if _OPTION in known or not known else {}


def daemon_check(host: Host) -> Check:
    name, where = "quoting daemon", address(host)
    if "qgs" not in read_all(host, "/proc/[0-9]*/comm") and not passes(host, "-S", where.get("path", "")):
        remedy = (
            "install tdx-qgs and libsgx-dcap-default-qpl (on Ubuntu's TDX stack, run "
            "setup-attestation-host.sh of canonical/tdx), register the platform with Intel, and run "
            "`sudo systemctl start qgsd`"
        )
        return broken(
            name, "Intel's quoting daemon (qgs) is not running, so no trial can be attested", remedy
        )
    if "path" in where and not passes(host, "-w", where["path"]):
        remedy = "run as root, or join the group that owns the socket"
        return broken(name, f"this user cannot connect to {where['path']}", remedy)
    return Check(name, True, where.get("path") or f"vsock port {where['port']}")
