from dataclasses import dataclass

import pytest

from sealbench.hosts import LocalHost
from sealbench.qemu.installation import QEMU, kvm_check
from support.kvm_lab import NAME, kvm_lab


@dataclass(frozen=True)
class KvmHost:
    # Empty for this machine.
    name: str = ""
    flags: tuple = ()

    def target(self, text):
        return f"{text}@{self.name}" if self.name else text


@pytest.fixture(scope="session")
def kvm_host():
    if kvm_check(LocalHost(), QEMU).ok:
        yield KvmHost()
        return
    with kvm_lab() as hosts:
        yield KvmHost(NAME, ("--hosts", hosts))
