"""`runner`, with a stand-in's files and roots in the place of this machine's and the vendors'.

Arguments: the stand-in's folder, and runner's own.
"""

import hashlib
import json
import re
import sys
from pathlib import Path

import dcap_qvl

from sealbench.cli import main
from sealbench.hosts import LocalHost
from sealbench.tee import software
from sealbench.tee.snp.report import AMD_ROOTS
from support.stand_in import amd, cloud, intel

_CANNED = re.compile(
    r"(?<![\w/])(/proc/(cpuinfo|cmdline|sys/kernel/osrelease|\[0-9\]\*/comm)|/sys/module/kvm|/dev/(kvm|sev|tdx)"
    r"|/sys/devices/system/clocksource|/etc/qgs|/var/run/tdx-qgs)"
)


def stand_in_for_this_machine(folder):
    real, facts = LocalHost.run, json.loads((folder / "host.json").read_text())

    def run(host, argv, **options):
        # Its guests are emulated although it claims KVM, and every result must say so.
        if argv[0].endswith("/hypervisor"):
            return real(host, ["echo", "TCGTCGTCGTCG"], **options)
        if "own_tee" in facts:
            argv = cloud.command(folder, facts, argv, options.get("stdin", b""))
        words = [_CANNED.sub(lambda found: f"{folder}/files{found[0]}", word) for word in argv]
        # Plain files stand in for devices and sockets.
        if words != list(argv):
            words = ["-f" if argv[0] == "test" and word in ("-c", "-S") else word for word in words]
            words = [word.replace("test -c", "test -f") for word in words]
        return real(host, words, **options)

    LocalHost.run = run
    software._SYSTEM_FIRMWARE = f"{folder}/files/usr/share/ovmf"
    AMD_ROOTS[hashlib.sha256(amd.Amd(folder).der(amd.ROOT)).hexdigest()] = "Genoa"
    root = intel.Intel(folder).der(intel.ROOT)
    dcap_qvl.verify = lambda quote, parts, now: dcap_qvl.verify_with_root_ca(quote, parts, root, now)


if __name__ == "__main__":
    stand_in_for_this_machine(Path(sys.argv.pop(1)))
    main()
