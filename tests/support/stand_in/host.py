"""Three servers, each as its vendor's guide leaves it, and two confidential VMs in a cloud."""

import json
import os
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path

from sealbench.model.settings import load_settings
from support.attestation import service
from support.canned_host import cpuinfo
from support.cli import runner
from support.stand_in import firmware
from support.stand_in.amd import MICROCODE, Amd
from support.stand_in.intel import Intel, service_answers
from support.sweeps import TRICKS

_TESTS = Path(__file__).parents[2]
_QEMU = "qemu-system-x86_64"
_AMD_OBJECTS = ["sev-guest", "sev-snp-guest"]
# `tdx` is the interface to the kernel that a QEMU speaks.
UPSTREAM = {
    "version": "11.1.4",
    "objects": [*_AMD_OBJECTS, "tdx-guest"],
    "machine": ["shim"],
    "tdx": "linux",
}
DEBIAN_12 = {"version": "7.2.22", "objects": ["sev-guest"], "machine": [], "tdx": None}
_UBUNTU_TDX = {"version": "8.2.2", "objects": ["sev-guest", "tdx-guest"], "machine": [], "tdx": "ubuntu"}
QUOTING_SOCKET = "/var/run/tdx-qgs/qgs.socket"
_EPYC = cpuinfo("AuthenticAMD", 25, 17, "Stand-in for an EPYC 9124", "svm sev sev_es sev_snp")
_XEON = cpuinfo("GenuineIntel", 6, 0xCF, "Stand-in for a Xeon 6530", "vmx tdx_host_platform")
_VIRTUAL = cpuinfo("", 0, 0, "Stand-in for a cloud VM", "hypervisor")
_TDX_FILES = {
    "/proc/cpuinfo": _XEON,
    "/proc/cmdline": "nohibernate kvm_intel.tdx=1",
    "/sys/module/kvm_intel/parameters/tdx": "Y",
    "/proc/7/comm": "qgs",
}
PROFILES = {
    "snp": {
        "tdx": None,
        "files": {
            "/proc/cpuinfo": f"{_EPYC}stepping\t: 1\n",
            "/proc/sys/kernel/osrelease": "6.12.43+deb12-amd64",
            **{f"/sys/module/kvm_amd/parameters/{name}": "Y" for name in ("sev", "sev_es", "sev_snp")},
            "/dev/sev": "",
        },
    },
    "upstream-tdx": {
        "system_qemu": UPSTREAM,
        "tdx": "linux",
        "quoting_daemon": {"type": "unix", "path": QUOTING_SOCKET},
        "files": _TDX_FILES | {"/proc/sys/kernel/osrelease": "6.17.0-8-generic", QUOTING_SOCKET: ""},
    },
    "ubuntu-tdx": {
        "system_qemu": _UBUNTU_TDX,
        "tdx": "ubuntu",
        "quoting_daemon": {"type": "vsock", "cid": "2", "port": "4050"},
        "files": _TDX_FILES
        | {"/proc/sys/kernel/osrelease": "6.8.0-1028-intel", "/etc/qgs.conf": "port = 4050"},
    },
    "aws-snp": {"own_tee": "snp", "microcode": MICROCODE, "files": {"/dev/sev-guest": ""}},
    "cloud-tdx": {"own_tee": "tdx", "files": {"/dev/tdx_guest": ""}},
}


@cache
def _shared_cache():
    """The folders of the usual cache, so that no image is built again."""
    assert runner("image", "--workload", TRICKS, "--runtime", "microvm,sealed+stock-kernel").status == 0
    # The full guest's system takes long to build, and perhaps no test has needed it yet.
    (load_settings().cache / "systems").mkdir(exist_ok=True)
    own = ("qemu", "attestation", "tests")
    return [each for each in load_settings().cache.iterdir() if each.is_dir() and each.name not in own]


class StandIn:
    def __init__(self, folder, profile, files=None, **changes):
        """A file whose content is None is absent."""
        self.folder, host = (
            folder,
            {"refused_cpus": [], "system_qemu": DEBIAN_12} | PROFILES[profile] | changes,
        )
        usual = {
            "/dev/kvm": "",
            "/proc/cpuinfo": _VIRTUAL,
            "/usr/share/ovmf/OVMF.fd": firmware.image(tdx=True),
        }
        for name, content in (usual | host.pop("files") | (files or {})).items():
            if content is not None:
                self._write(f"files{name}", content)
        host |= {"qemus": {"system": host["system_qemu"], "own": UPSTREAM}, "emulator": shutil.which(_QEMU)}
        self._write("host.json", json.dumps(host))
        self._install_qemu("system", f"bin/{_QEMU}")
        (folder / "cache").mkdir()
        for each in _shared_cache():
            (folder / "cache" / each.name).symlink_to(each)
        self.amd, self.intel = Amd(folder).create(), Intel(folder).create()

    def _write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def _install_qemu(self, name, path):
        words = ["env", f"PYTHONPATH={_TESTS}", sys.executable, "-m", "support.stand_in.qemu"]
        script = f'#!/bin/sh\nexec {shlex.join([*words, str(self.folder), name])} "$@"\n'
        self._write(path, script).chmod(0o755)

    def after_setup_qemu(self):
        """What `runner setup qemu` leaves in the cache."""
        self._install_qemu("own", f"cache/qemu/current/{_QEMU}")
        self._write("cache/qemu/current/firmware/OVMF.fd", firmware.image(tdx=True))
        self._write("cache/qemu/current/firmware/OVMF.amdsev.fd", firmware.image(checks_hashes=True))
        return self

    def vendors(self, **collateral):
        """AMD's and Intel's services on loopback: see `support.attestation.service`."""
        return service(self.amd.answers() | service_answers(self.intel.collateral(**collateral)))

    def runner(self, *arguments, **settings):
        env = {f"SEALBENCH_{name.upper()}": None for name in ("qemu", "firmware", "amd_kds", "intel_pcs")}
        env["SEALBENCH_CACHE"] = self.folder / "cache"
        env |= {f"SEALBENCH_{name.upper()}": value for name, value in settings.items()}
        env["PATH"] = f"{self.folder}/bin:{os.environ['PATH']}"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_TESTS)]))
        program = [sys.executable, "-m", "support.stand_in.runner", str(self.folder)]
        return runner(*arguments, env=env, cwd=self.folder, program=program)
