"""Whether a kernel's configuration fits a TEE."""

import pytest

from sealbench.build.cache import Entry
from sealbench.model.errors import SealbenchError
from sealbench.runtimes.linux.kernel import Kernel, KernelManifest

CONFIG = """CONFIG_AMD_MEM_ENCRYPT=y
# CONFIG_UNACCEPTED_MEMORY is not set
CONFIG_SEV_GUEST=m
CONFIG_TSM_REPORTS_TEST=y
CONFIG_EFI_STUB=y
"""


def test_a_kernel_is_refused_with_the_options_that_it_lacks(tmp_path):
    (tmp_path / "config").write_text(CONFIG)
    kernel = Kernel(Entry(tmp_path, KernelManifest(release="6.1")))
    kernel.check_supports("none")
    kernel.check_supports("sev-es")
    with pytest.raises(SealbenchError, match=r"under snp: it lacks UNACCEPTED_MEMORY, TSM_REPORTS \("):
        kernel.check_supports("snp")
