"""The driver of a host that is itself a confidential VM, on plain files in the place of configfs."""

from pathlib import Path

from support.stand_in.amd import Amd, certificate_table
from support.stand_in.intel import Intel
from support.stand_in.relay import CONFIGFS


def command(folder, host, argv, given):
    """What to run in the place of `argv`, whose input is `given`."""
    if argv[-1].startswith("dmesg"):
        return ["true"]
    words = [word.replace(CONFIGFS, f"{folder}/tsm/report") for word in argv]
    entry = next((word for word in words if word.startswith(f"{folder}/tsm/")), None)
    if not entry or not given:
        return words
    Path(entry).mkdir(parents=True)
    for name, data in _entry(folder, host, given).items():
        Path(entry, name).write_bytes(data)
    # The names of modules follow, which this machine must not load.
    return words[: words.index(entry) + 1]


def _entry(folder, host, nonce):
    if host["own_tee"] == "tdx":
        return {"provider": b"tdx_guest\n", "outblob": Intel(folder).quote(nonce)}
    amd = Amd(folder)
    return {
        "provider": b"sev_guest\n",
        "outblob": amd.report(nonce, vlek=True, microcode=host["microcode"]),
        "auxblob": certificate_table(amd.der("SEV-VLEK")),
    }
