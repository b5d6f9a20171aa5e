import hashlib
import json
import tomllib
from pathlib import Path
from types import SimpleNamespace

import dcap_qvl
import pytest

from sealbench.hosts.console import Console
from sealbench.hosts.network import Port
from sealbench.runtimes.gramine.vm import GramineVmInstance
from sealbench.tee.attestation.verify import verify_evidence
from sealbench.tee.evidence import INTEL_COLLATERAL, Evidence
from support.cli import runner
from support.runtimes import local_runtime, needs_gramine_vm
from support.stand_in import intel
from support.sweeps import TRICKS, TRICKS_TEXT, console_of, trick


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The files of an installation, with nothing in them that could run."""
    home = tmp_path / "gramine"
    for name in ("tdx/pal", "tdx/tdshim-pal", "libsysdb.so"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    (tmp_path / "gramine-tdx").write_text(f'BIOS_PATH=\nTDSHIM_PAL_PATH="{home}/tdx/tdshim-pal"\n')
    (tmp_path / "gramine-tdx").chmod(0o755)
    monkeypatch.setenv("SEALBENCH_GRAMINE_TDX", str(tmp_path / "gramine-tdx"))
    return home


def test_a_missing_part_comes_with_a_remedy(installed):
    (installed / "tdx/tdshim-pal").unlink()
    (check,) = local_runtime("gramine-vm:tdx").build_checks()
    assert "tdshim-pal" in check.detail
    assert "gramineproject/gramine-tdx" in check.remedy


def test_the_host_chooses_only_the_nonce_and_shares_no_folder_of_its_own(installed):
    runtime = local_runtime("gramine-vm:tdx")
    program = SimpleNamespace(
        vcpus=2, memory=1 << 28, workload=SimpleNamespace(server=None), command=("/secret",)
    )
    line = " ".join(runtime.argv(program, Port(10)))
    assert "-bios image/firmware" in line
    assert "tdx-guest" in line
    assert "-m 1024M" in line
    assert not any(word in line for word in ("/secret", "-kernel", "virtio-net"))


@pytest.mark.system
def test_the_manifest_fixes_the_program_and_hashes_every_file(installed):
    flags = ("--workload", TRICKS, "--runtime", "gramine-vm", "--tee", "tdx", "--json")
    (image,) = runner("image", *flags).json["images"]
    text = Path(image["path"], "app.manifest.tdx").read_bytes()
    manifest = tomllib.loads(text.decode())
    assert manifest["loader"]["argv"][:3] == ["/gramine/quote", "/usr/bin/tricks", "spin"]
    assert [name for name, value in manifest["loader"]["env"].items() if isinstance(value, dict)] == [
        "SEALBENCH_NONCE"
    ]
    hashes = {each["uri"]: each["sha256"] for each in manifest["sgx"]["trusted_files"]}
    assert hashes[manifest["loader"]["entrypoint"]] == hashlib.sha256(b"libsysdb.so").hexdigest()
    assert "file:image/root/usr/bin/tricks" in hashes
    assert image["rtmr2"] == hashlib.sha384(bytes(48) + hashlib.sha256(text).digest() + bytes(16)).hexdigest()


@pytest.mark.parametrize(("booted", "level"), [(b"ours", "attested"), (b"another", None)])
def test_a_quote_on_the_console_attests_our_manifest_and_no_other(tmp_path, monkeypatch, booted, level):
    """The quote is a stand-in's, under a test root."""
    hardware, nonce = intel.Intel(tmp_path).create(), bytes(range(64))
    root = hardware.der(intel.ROOT)
    monkeypatch.setattr(
        dcap_qvl, "verify", lambda *given: dcap_qvl.verify_with_root_ca(*given[:2], root, given[2])
    )
    rtmr2 = hashlib.sha384(bytes(48) + hashlib.sha256(booted).digest() + bytes(16)).digest()
    console = Console()
    console.feed(f"@sealbench quote 0.5 {hardware.quote(nonce, [bytes(96), rtmr2]).hex()}\r\n".encode())
    (tmp_path / "app.manifest").write_bytes(b"ours")
    answers = {"object": "tdx-guest", "query-kvm": {"enabled": True}, "query-status": {"running": True}}
    word = Evidence(tee="tdx", source="monitor", monitor=answers)
    guest = SimpleNamespace(
        console=console, nonce=nonce, image=SimpleNamespace(path=tmp_path), qemus_word=word
    )
    evidence = GramineVmInstance.evidence(guest)
    evidence.files[INTEL_COLLATERAL] = json.dumps(hardware.collateral()).encode()
    finding = verify_evidence(evidence)
    assert finding.level == level
    assert level or "RTMR2 is" in finding.problem


@needs_gramine_vm
@pytest.mark.system
def test_text_stays_text_on_the_real_kernel(tmp_path):
    console = console_of(tmp_path, trick(tmp_path, "gramine-vm", "text"))
    assert [line for line in TRICKS_TEXT if line not in console] == []


@needs_gramine_vm
@pytest.mark.system
def test_a_failing_exit_makes_the_trial_invalid(tmp_path):
    assert "exited with 3" in trick(tmp_path, "gramine-vm", "bad-exit", status=1).problems[0]
