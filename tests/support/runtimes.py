"""Marks for tests that need a runtime which the user installs."""

import shutil

import pytest

from sealbench.build.builder import Builder
from sealbench.hosts import LocalHost
from sealbench.model.settings import load_settings
from sealbench.model.startable import Enclave
from sealbench.model.target import Target
from sealbench.runtimes import runtime_for
from sealbench.runtimes.base import Sizing

needs_unikraft = pytest.mark.skipif(
    not load_settings().unikraft_kernel, reason="SEALBENCH_UNIKRAFT_KERNEL is not set"
)
needs_unikraft_efi = pytest.mark.skipif(
    not load_settings().unikraft_efi_kernel, reason="SEALBENCH_UNIKRAFT_EFI_KERNEL is not set"
)
needs_gramine = pytest.mark.skipif(
    not (shutil.which("gramine-direct") and shutil.which("gramine-sgx")), reason="Gramine is not installed"
)
needs_gramine_vm = pytest.mark.skipif(
    not load_settings().find_program("gramine-vm"), reason="Gramine's VM kernel is not installed"
)


def local_runtime(target, builder=None, enclave=None):
    builder, sizing = builder or Builder.create(load_settings()), Sizing(Enclave(**enclave or {}))
    return runtime_for(Target.parse(target), LocalHost(), builder, sizing)
