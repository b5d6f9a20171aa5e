"""`runner tune` as a user runs it, and the settings that it ends with."""

import json
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from sealbench.commands.tune.run import Tuner
from sealbench.commands.tune.space import Change, changed, deployment, on_target, space_of
from sealbench.commands.tune.summary import Summary
from sealbench.model.target import Target
from sealbench.plan.request import make_request
from sealbench.qemu.argv import HUGE_PAGE, Guest, Nic, Platform, ScratchDisk
from sealbench.report import terminal
from sealbench.runtimes.deployment import guest_deployment
from support.cli import runner, start_runner, trials_in
from support.runtimes import needs_gramine
from support.trials import measured, rate, results, trial

SEALED = "sealed+stock-kernel"


def request_for(target, workload="redis", **flags):
    return make_request(None, {"workloads": [workload], "targets": [target], **flags})


def tried(target, workload="redis", insecure=False, **flags):
    request = request_for(target, workload, **flags)
    space = space_of(request, request.cells[0], insecure=insecure)
    return {each.tuning or f"without {each.knob}" for each in space.changes}, space.left_out


def test_a_change_replaces_the_tuning_of_its_knob_and_keeps_the_rest():
    target = Target.parse("vm:snp+halt-poll=50us+swiotlb=16M+luks@lab")
    polling, no_buffers = Change(knob="idling", tuning="idle-poll"), Change(knob="bounce buffers")
    assert str(changed(target, [polling])) == "vm:snp+idle-poll+luks+swiotlb=16M@lab"
    assert str(changed(target, [no_buffers])) == "vm:snp+halt-poll=50us+luks@lab"


@pytest.mark.system
def test_only_what_could_change_the_figures_is_tried():
    assert {"single-queue", "idle-poll", "prealloc"} <= tried("microvm", vcpus=2)[0]
    assert not {"single-queue", "multiqueue", "scsi", "luks", "swiotlb", "uefi"} & tried("microvm")[0]
    assert not {"single-queue", "vhost", "no-vhost"} & tried("microvm", "kernels", vcpus=2)[0]
    assert "without queues" in tried("microvm+single-queue", vcpus=2)[0]
    # Encryption is the user's choice, however much it costs.
    assert {each for each in tried("microvm+luks", "fio")[0] if "scsi" in each or "without" in each} == {
        "scsi"
    }


@needs_gramine
@pytest.mark.system
def test_an_insecure_tuning_is_tried_only_on_request():
    changes, left_out = tried("gramine")
    assert changes == {"no-pointer-checks"}
    assert "--insecure" in left_out["allowed-files"]
    assert tried("gramine", insecure=True)[0] == {"no-pointer-checks", "allowed-files"}


@pytest.mark.system
def test_it_ends_with_the_gain_the_price_and_the_settings():
    """The figures are invented. The settings are those of the real command line."""
    cell = request_for("microvm+single-queue", vcpus=2).cells[0]
    changes = [Change(knob="idling", tuning="idle-poll"), Change(knob="queues")]

    def run_sweep(name, targets, rounds):
        def speed(target):
            return 200 if target.is_bare else 100 * 1.25 ** ({"idle-poll"} == {*target.tunings})

        return results(
            trial(str(each), n, measured("get", rate(speed(each) + n % 2)))
            for n in range(1, rounds + 1)
            for each in targets
        )

    summary = Summary(Tuner(cell.target, changes, run_sweep, 6, 3600).run(), cell, {})
    text = " ".join(terminal.render(summary.document("DIR")).split())
    assert "microvm+idle-poll is 1.25x as fast" in text
    assert re.search(r"against native is 2\.00x \(.*\) before, and 1\.60x \(.*\) after", text)
    assert "idle-poll: each vCPU takes a whole core" in text
    settings = summary.record()["settings"]
    assert settings["kernel arguments"] == {"add": ["idle=poll"], "remove": []}
    assert [re.findall("queues=2|mq=on", each) for each in settings["QEMU options"]["add"]] == [
        ["queues=2"],
        ["mq=on"],
    ]
    assert re.fullmatch(
        r"<interface><driver name='\w+' queues='2'/></interface>", *settings["libvirt XML"]["add"]
    )


@pytest.mark.system
def test_every_change_has_settings_that_tell_it_from_the_target():
    request = request_for("microvm", "fio", vcpus=2)
    cell, places = request.cells[0], set()
    for change in space_of(request, cell, insecure=False).changes:
        before, after = deployment(cell), deployment(on_target(cell, changed(cell.target, [change])))
        places.add(tuple(place for place in after if after[place] != before[place]))
    assert places == {("kernel arguments",), ("QEMU options", "libvirt XML")}


@pytest.mark.skipif(not shutil.which("virt-xml-validate"), reason="libvirt's schema is not installed")
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"vhost": True, "queues": 4, "prealloc": True, "nodes": (0, 1), "scratch": ScratchDisk("d")},
        {"page_size": HUGE_PAGE, "scratch": ScratchDisk("d", scsi=True)},
    ],
)
def test_libvirt_accepts_the_xml(tmp_path, changes):
    guest = replace(Guest(4, 1 << 30, Nic("tap", "52:54:00:00:00:01")), **changes)
    domain = ElementTree.fromstring(
        "<domain type='kvm'><name>a</name><memory>1024</memory><os><type>hvm</type></os><devices/></domain>"
    )
    for text in guest_deployment(Platform("qemu", "kvm", "host"), guest)["libvirt XML"]:
        element = ElementTree.fromstring(text)
        element.attrib |= {"interface": {"type": "ethernet"}, "disk": {"type": "file"}}.get(element.tag, {})
        (domain.find("devices") if element.tag in ("interface", "disk", "controller") else domain).append(
            element
        )
    ElementTree.ElementTree(domain).write(tmp_path / "domain.xml")
    subprocess.run(["virt-xml-validate", tmp_path / "domain.xml", "domain"], check=True)


@pytest.mark.system
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--workload", "redis,nginx", "--target", "microvm"], "one workload is tuned at a time"),
        (["--workload", "redis", "--target", "native"], "has no tuning that could make it faster"),
        (["--workload", "redis", "--target", "microvm", "--time", "20s"], "give --time"),
        (["--workload", "redis", "--target", "microvm", "--time", "soon"], "is not a duration"),
        (["--workload", "redis", "--target", "microvm", "--rounds", "1"], "can confirm nothing"),
        (["--resume", "."], "has no tune.json"),
    ],
)
def test_a_request_that_cannot_be_met_leaves_no_folder(tmp_path, flags, said):
    done = runner("tune", *flags, cwd=tmp_path)
    assert (done.status, said in done.err) == (2, True), done.err
    assert not any(tmp_path.iterdir())


@pytest.mark.system
def test_an_interrupted_run_resumes_and_stores_ordinary_trials(tmp_path):
    out, flags = tmp_path / "out", ["--workload", "kernels", "--target", SEALED, "--quick", "--rounds", 2]
    running = start_runner(["tune", *flags, "--out", out])
    first = out / "search-01/trials.jsonl"
    while not (first.exists() and first.stat().st_size):
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.1)
    running.send_signal(signal.SIGINT)
    assert "runner tune --resume" in running.communicate()[1]
    before = trials_in(first.parent)
    # As if the time had run out, so that only the confirmation follows.
    (out / "tune.json").write_text(json.dumps(json.loads((out / "tune.json").read_text()) | {"budget": 1}))

    done = runner("tune", "--resume", out, "--json")
    assert done.status == 0, done.err
    assert trials_in(first.parent)[: len(before)] == before
    assert {each.target for each in trials_in(first.parent)} == {SEALED} | {
        f"sealed+{name}+stock-kernel" for name in ("huge-pages", "idle-poll", "prealloc")
    }
    assert done.json["trials"] == sum(len(trials_in(each.parent)) for each in out.glob("*/sweep.json"))
    assert not (out / "search-02").exists()
    # One round completes a search only if every tuning lost it.
    assert not (done.json["complete"] and done.json["candidate"])
    assert runner("report", out / "confirmation").status == 0
    again = runner("tune", "--resume", out, "--json")
    assert (again.json, again.err) == (done.json, "")
