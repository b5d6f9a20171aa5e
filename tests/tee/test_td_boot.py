"""Replaying a TD's event log, and predicting what is in it."""

import shutil
from dataclasses import replace
from hashlib import sha384
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealbench.build.builder import Builder
from sealbench.model.settings import load_settings
from sealbench.qemu.argv import Guest
from sealbench.qemu.installation import QEMU
from sealbench.qemu.unpack import Installation, unpack_qemu
from sealbench.tee.evidence import EVENT_LOG, Evidence, EvidenceError
from sealbench.tee.tdx import linux_boot, registers, td_report
from sealbench.tee.tdx.event_log import ACTION, SEPARATOR, Event, read_events
from support.cli import runner
from support.measured_boot import events_of_boot, td_log, td_registers
from support.sweeps import TRICKS


def digest(text):
    return sha384(text.encode()).digest()


EVENTS = [
    Event(1, 0xA, digest("tables"), b"ACPI DATA"),
    Event(2, 0x80000003, digest("kernel"), b"path"),
    Event(2, ACTION, digest("Calling"), b"Calling"),
    Event(3, 6, digest("command_line"), b"options"),
    Event(3, 6, digest("initramfs"), b"initrd"),
    Event(2, SEPARATOR, sha384(b"\xff" * 4).digest(), b"\xff" * 4),
]
EXPECTED = {name: ("00", digest(name).hex()) for name in ("kernel", "command_line", "initramfs")}


def check(events, log=None, expected=EXPECTED):
    files = {EVENT_LOG: td_log(events).rstrip(b"\xff") if log is None else log}
    evidence = Evidence(tee="tdx", source="guest", expected_boot=expected, files=files)
    return registers.check(td_registers(events), evidence)


def test_our_boot_passes_and_the_firmwares_events_are_recorded():
    assert [each.split()[:2] for each in check(EVENTS)["firmware_events"]] == [
        ["RTMR0", "0xa"],
        ["RTMR1", "0x80000007"],
        ["RTMR1", "0x4"],
    ]


@pytest.mark.parametrize(("index", "name"), [(1, "kernel"), (3, "command line"), (4, "initramfs")])
def test_another_part_is_named(index, name):
    events = [replace(each, digest=digest("other")) if n == index else each for n, each in enumerate(EVENTS)]
    with pytest.raises(EvidenceError, match=f"the digest of the {name} is"):
        check(events)
    with pytest.raises(EvidenceError, match="does not replay"):
        check(events, td_log(EVENTS))


@pytest.mark.parametrize("register", [2, 3, 4])
@pytest.mark.parametrize("kind", [0x80000003, ACTION, SEPARATOR])
def test_a_further_program_cannot_pass_for_a_note(register, kind):
    with pytest.raises(EvidenceError, match="measured 4 things"):
        check([Event(register, kind, digest("a loader"), b"Calling"), *EVENTS])


def test_a_missing_log_is_no_pass():
    with pytest.raises(EvidenceError, match="no event log"):
        registers.check(td_registers(EVENTS), Evidence(tee="tdx", source="guest", expected_boot=EXPECTED))


def test_an_unsigned_report_has_its_registers_where_the_module_puts_them():
    # TDINFO starts at 512: attributes, XFAM and four digests come first.
    report = bytes(512 + 16 + 4 * 48) + b"".join(td_registers(EVENTS))
    assert td_report.registers(report.ljust(1024, b"\0")) == td_registers(EVENTS)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(0, 600), st.binary(max_size=8), st.booleans())
def test_a_damaged_log_is_refused_or_read_and_never_crashes(place, junk, cut):
    log = td_log(EVENTS)
    try:
        events = read_events(log[:place] + junk + (b"" if cut else log[place + len(junk) :]))
    except EvidenceError:
        return
    assert all(len(each.digest) == 48 for each in events)


@pytest.mark.parametrize(
    "new", [pytest.param(False, marks=pytest.mark.system), pytest.param(True, marks=pytest.mark.slow)]
)
@pytest.mark.skipif(not shutil.which("swtpm"), reason="swtpm is not installed")
def test_real_firmware_and_linux_measure_what_was_predicted(tmp_path, new):
    qemu, firmware = QEMU, "/usr/share/ovmf/OVMF.fd"
    if new:
        own = Installation(unpack_qemu(Builder.create(load_settings())).path)
        qemu, firmware = own.program, own.firmware_folder / "OVMF.fd"
    (built,) = runner("image", "--workload", TRICKS, "--runtime", "sealed+stock-kernel", "--json").json[
        "images"
    ]
    image = Path(built["path"])
    guest = Guest(
        1, 512 << 20, kernel="vmlinuz", initrd="initrd.img", command_line=(image / "cmdline").read_text()
    )
    events = events_of_boot(tmp_path, qemu, firmware, guest, image)
    assert check(events, expected=linux_boot.expected(guest, image))["firmware_events"]
    with pytest.raises(EvidenceError, match="command line"):
        check(events, expected=linux_boot.expected(replace(guest, command_line="init=/bin/sh"), image))
