"""The report port of real guests. Their TEE is a stand-in's, and swtpm takes the place of Azure's vTPM."""

import hashlib
import json
import random
import shutil
import socket
import struct
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from types import SimpleNamespace

import dcap_qvl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealbench.build.cache import Cache
from sealbench.hosts import LocalHost
from sealbench.model.settings import Settings, load_settings
from sealbench.runtimes.linux.sealed.port import framed
from sealbench.tee.attestation.attest import attest
from sealbench.tee.attestation.verify import verify_evidence
from sealbench.tee.evidence import EVENT_LOG, Evidence, EvidenceError
from sealbench.tee.report_port import GREETING, port_evidence, read_parts
from sealbench.tee.snp.report import AMD_ROOTS
from sealbench.tee.tdx import disk_boot, registers
from sealbench.tee.tdx.event_log import ACTION, Event
from sealbench.tee.vendors import Vendors
from support.disks import REPORT_PORT, STOCK, export, free_ports, page_of, plain_qemu, started
from support.fake_vtpm import paravisor_report
from support.measured_boot import events_in_memory, td_disk_events, td_log, td_registers, uki_on
from support.stand_in import amd, intel
from support.stand_in.host import StandIn
from support.sweeps import TRICKS, wait_until

NONCE = bytes(range(64))
needs_swtpm = pytest.mark.skipif(not shutil.which("swtpm"), reason="swtpm is not installed")


def evidence_from(port, tee, **options):
    return port_evidence(LocalHost(), Cache(load_settings().cache), "127.0.0.1", port, tee, **options)


def store_in_tpm(folder, index, data):
    def run(code, handles, parameters):
        body = struct.pack(f">{len(handles) + 3}I5x", code, *handles, 9, 0x40000009) + parameters
        tpm.sendall(struct.pack(">HI", 0x8002, 6 + len(body)) + body)
        assert tpm.recv(4096)[6:10] == bytes(4)

    owner, path = 0x40000001, folder / "commands"
    argv = ["swtpm", "socket", "--tpm2", f"--tpmstate=dir={folder}", f"--server=type=unixio,path={path}"]
    with started(*argv, "--flags=not-need-init,startup-clear"), socket.socket(socket.AF_UNIX) as tpm:
        wait_until(lambda: not tpm.connect_ex(str(path)), "swtpm")
        run(0x12A, [owner], struct.pack(">HHIHIHH", 0, 14, index, 0xB, 0x60006, 0, len(data)))
        for start in range(0, len(data), 1000):
            piece = data[start : start + 1000]
            run(0x137, [owner, index], struct.pack(">H", len(piece)) + piece + struct.pack(">H", start))


@pytest.fixture(scope="module", params=[STOCK, "sealed"])
def guest(request, tmp_path_factory):
    """NGINX with a report port, and a TPM that holds a paravisor's report over NONCE."""
    folder, (web, port) = tmp_path_factory.mktemp("guest"), free_ports(2)
    export(folder / "image", "nginx", request.param, "--report-port", REPORT_PORT, timeout=7200)
    store_in_tpm(folder, 0x01400001, paravisor_report("snp", NONCE)[:1900])
    options = ["-machine", "memory-backend=ram", "-chardev", f"socket,id=tpm,path={folder}/tpm.sock"]
    options += ["-object", f"memory-backend-file,id=ram,size=512M,share=on,mem-path={folder}/ram"]
    # An option ROM is a further program, and run.sh has none.
    options += ["-vga", "none", "-global", "virtio-net-pci.romfile="]
    options += ["-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm"]
    tpm = (
        "swtpm",
        "socket",
        "--tpm2",
        f"--tpmstate=dir={folder}",
        f"--ctrl=type=unixio,path={folder}/tpm.sock",
    )
    with started(*tpm):
        wait_until((folder / "tpm.sock").exists, "swtpm")
        with plain_qemu(folder / "image/disk.raw", {8080: web, REPORT_PORT: port}, *options) as qemu:
            page_of(qemu, web)
            (folder / "uki").write_bytes(uki_on(folder / "image/disk.raw"))
            events, expected = events_in_memory(folder / "ram"), disk_boot.expected(folder / "uki")
            yield SimpleNamespace(
                folder=folder, qemu=qemu, web=web, port=port, events=events, expected=expected
            )
    (folder / "ram").unlink()


@pytest.mark.slow
@needs_swtpm
class TestWithATpm:
    def test_azures_report_comes_through_the_vtpm(self, guest):
        finding = verify_evidence(evidence_from(guest.port, "snp", nonce=NONCE))
        assert (finding.level, finding.details["via"]) == ("reported", "vTPM")
        assert "NOT the image" in finding.details["coverage"]
        assert NONCE in (guest.folder / "tpm2-00.permall").read_bytes()

    @pytest.mark.parametrize(
        ("tee", "cause"),
        [("snp", "does not take up the nonce"), ("tdx", "comes from snp"), ("sev", "no memory encryption")],
    )
    def test_an_old_report_or_another_tee_proves_nothing(self, guest, monkeypatch, tee, cause):
        monkeypatch.setattr("sealbench.tee.report_port._PAUSE", 0)
        finding = verify_evidence(evidence_from(guest.port, tee))
        assert finding.level is None
        assert cause in finding.problem

    def test_garbage_and_idle_callers_get_nothing_and_keep_nobody_waiting(self, guest):
        chance = random.Random(1)
        with ExitStack() as held:

            def call(data):
                caller = held.enter_context(socket.create_connection(("127.0.0.1", guest.port), 120))
                caller.sendall(data)
                return caller

            # More than the guest keeps at once. The first few never read their reports.
            for number in range(45):
                call((GREETING + NONCE)[: 72 if number < 3 else chance.randrange(72)])
            for data in (b"GET / HTTP/1.1\r\n" * 9, chance.randbytes(72), chance.randbytes(5000)):
                with suppress(ConnectionResetError):
                    assert call(data).recv(1) == b""
            slow = call(GREETING + NONCE[:9])
            assert page_of(guest.qemu, guest.web)
            assert not evidence_from(guest.port, "snp", nonce=NONCE).failure
            slow.sendall(NONCE[9:])
            assert read_parts(held.enter_context(slow.makefile("rb")).read())["vtpm"].startswith(b"HCLA")

    def test_real_firmware_and_systemds_stub_measure_what_was_predicted(self, guest):
        assert check(guest.events, guest.expected)["boot_checked"]
        measured = {each.digest.hex() for each in guest.events}
        assert measured >= {each for digests in guest.expected.values() for each in digests}
        invented = td_disk_events(guest.folder / "image/disk.raw")
        assert measured >= {each.digest.hex() for each in invented[3:-1]}


def check(events, expected):
    files = {EVENT_LOG: td_log(events)}
    return registers.check(
        td_registers(events), Evidence(tee="tdx", source="guest", expected_boot=expected, files=files)
    )


def event(register, name, data=b"a description"):
    return Event(register, 0x80000003, hashlib.sha384(name.encode()).digest(), data)


EXPECTED = {
    name: (event(0, name).digest.hex(),)
    for name in ("uki", "kernel", "uki_sections", "command_line", "initramfs")
}
TABLE, UKI, KERNEL = event(2, "EFI PART 1", b"EFI PART 1"), event(2, "uki"), event(2, "kernel")
SECTION, LINE, INITRAMFS = event(3, "uki_sections"), event(3, "command_line"), event(3, "initramfs")


@pytest.mark.parametrize(
    "events", [[TABLE, UKI, SECTION, KERNEL, LINE, INITRAMFS], [UKI, LINE, INITRAMFS], [TABLE, UKI, SECTION]]
)
def test_each_stub_and_a_td_that_also_has_a_tpm_pass(events):
    assert check(events, EXPECTED)["boot_checked"]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([TABLE], "measured no program"),
        ([event(2, "a loader"), UKI], "the first program"),
        ([event(2, "a loader", TABLE.data), UKI], "the first program"),
        ([replace(event(2, "a loader", b"Calling"), kind=ACTION), UKI], "the first program"),
        ([KERNEL, UKI], "the first program"),
        ([UKI, event(2, "an add-on"), KERNEL], "a further program"),
        ([UKI, SECTION, event(3, "another line"), LINE], "the command line"),
        ([UKI, SECTION, LINE, event(3, "a longer initramfs")], "the initramfs"),
        ([UKI, SECTION, LINE, INITRAMFS, event(3, "an extension")], "more than its unified kernel image"),
        ([UKI, event(4, "anything")], "more than its unified kernel image"),
    ],
)
def test_any_other_boot_from_a_disk_is_refused(events, cause):
    with pytest.raises(EvidenceError, match=cause):
        check(events, EXPECTED)


@pytest.mark.system
@pytest.mark.parametrize(
    ("tee", "profile", "runtime"),
    [pytest.param("snp", "snp", "microvm", marks=pytest.mark.slow), ("tdx", "upstream-tdx", STOCK)],
)
def test_a_job_is_attested_after_its_end_on_a_stand_in_host(tmp_path, monkeypatch, tee, profile, runtime):
    host, (port,) = StandIn(tmp_path, profile).after_setup_qemu(), free_ports(1)
    flags = ("--tee", tee, "--report-port", REPORT_PORT)
    printed = export(folder := tmp_path / "image", TRICKS, runtime, *flags, run=host.runner)
    assert (
        printed["files"]["disk.raw"]
        == export(tmp_path / "twin", TRICKS, runtime, *flags[2:])["files"]["disk.raw"]
    )
    expected = json.loads((folder / "image.json").read_text())["measurements"]
    assert expected.items() <= printed.items()
    monkeypatch.setitem(AMD_ROOTS, hashlib.sha256(host.amd.der(amd.ROOT)).hexdigest(), "Genoa")
    root = host.intel.der(intel.ROOT)
    monkeypatch.setattr(
        dcap_qvl, "verify", lambda *given: dcap_qvl.verify_with_root_ca(*given[:2], root, given[2])
    )
    options = ("--accel=kvm", "--qemu", tmp_path / "cache/qemu/current/qemu-system-x86_64")

    with host.vendors() as (url, _), started(folder / "run.sh", *options, "--report-port", port) as qemu:
        assert qemu.console.wait_for("@sealbench exit 0", 900), qemu.console.text()
        vendors = Vendors(Settings(cache=tmp_path / "cache", amd_kds=url, intel_pcs=url))

        def finding(claim=tee, **changes):
            return attest(evidence_from(port, claim, expected=expected | changes), vendors).finding

        assert (found := finding()).level == "attested", found.problem
        assert found.details["measurement_checked"]
        assert found.details.get("boot_checked", False) == (tee == "tdx")
        assert ("NOT the image" in found.details["coverage"]) == (tee == "snp")
        assert finding("tdx" if tee == "snp" else "snp").level is None
        assert "not 00" in finding(**{"launch_digest" if tee == "snp" else "uki_sha384": "00"}).problem


@pytest.mark.system
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "gave no answer"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "something other than a whole report"),
        (b"".join(map(framed, [b"outblob", b"", b"end", b""])), "offers no snp report"),
    ],
)
def test_a_port_without_a_report_proves_nothing(reply, cause):
    def serve():
        with listener.accept()[0] as caller:
            caller.recv(72, socket.MSG_WAITALL)
            caller.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        assert cause in verify_evidence(evidence_from(listener.getsockname()[1], "snp")).problem


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.binary(max_size=9)), max_size=4), st.data())
def test_a_reply_is_read_whole_or_refused(parts, data):
    reply = b"".join(framed(name.encode()) + framed(value) for name, value in [*parts, ("end", b"")])
    assert read_parts(reply) == {name: b"".join(v for n, v in parts if n == name) for name, _ in parts}
    with pytest.raises(EvidenceError):
        read_parts(reply[: data.draw(st.integers(0, len(reply) - 1))])
