"""AMD SEV-ES: SEV with the guest's registers encrypted too."""

from sealbench.tee.amd import AmdTee
from sealbench.tee.sev import Sev


class SevEs(Sev):
    name = "sev-es"
    title = "SEV-ES"
    also_trusts = (*AmdTee.also_trusts, "the host, which can tamper with the guest's memory")
    hides_registers = True

    cpu_flag = parameter = "sev_es"
    since = (0x17, 0x30)
    processors = "an AMD EPYC 7002 (Rome) or newer"
    bios_remedy = "turn on SVM and SMEE in the BIOS, and set the SEV-ES ASID limit above 1"

    kernel_feature = "SEV-ES"
