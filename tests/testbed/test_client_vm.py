"""`runner sweep`, typed inside the booted client VM, against a host outside it."""

import json
import shutil

import pytest
import tomli_w

from sealbench.hosts import LocalHost
from support.cli import runner
from support.lab import needs_sshd
from support.sweeps import wait_until

ADDRESS = "192.0.2.100"
PLAN = """
workloads = ["redis"]
scenarios = ["get"]
targets = ["native@one"]
rounds = 1
[parameters.redis]
duration = 3
warmup = 1
keys = 100
connections = 4
"""


def seed_disk(lab):
    documents = {
        "user-data": {
            "ssh_authorized_keys": [(lab.folder / "key.pub").read_text()],
            "ssh_genkeytypes": ["ed25519"],
        },
        "network": {"version": 2, "ethernets": {"eth0": {"addresses": [f"{ADDRESS}/24"]}}},
    }
    for name, document in documents.items():
        (lab.folder / name).write_text(f"#cloud-config\n{json.dumps(document)}\n")
    seed, user_data, network = (str(lab.folder / name) for name in ("seed.img", *documents))
    LocalHost().check(["cloud-localds", f"--network-config={network}", seed, user_data])
    return seed


@pytest.mark.slow
@needs_sshd
@pytest.mark.skipif(not shutil.which("cloud-localds"), reason="needs cloud-image-utils")
def test_a_sweep_from_inside_the_client_vm(lab, one):
    built = runner("image", "--runtime", "client", "--workload", "redis", "--json", timeout=3600)
    assert built.status == 0, built.err
    image = built.json["images"][0]["path"]
    lab.switch.sh("ip tuntap add vm mode tap; ip link set vm master lan up")
    qemu = lab.switch.spawn(
        *(
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-cpu",
            "max,la57=off",
            "-m",
            "2G",
            "-nographic",
            "-no-reboot",
        ),
        *("-kernel", f"{image}/vmlinuz", "-initrd", f"{image}/initrd.img"),
        *("-append", "root=/dev/vda console=ttyS0 net.ifnames=0 no_timer_check"),
        *("-drive", f"file={image}/client.img,format=raw,if=virtio,snapshot=on"),
        *("-drive", f"file={seed_disk(lab)},format=raw,if=virtio"),
        *("-nic", "tap,ifname=vm,script=no,downscript=no,model=virtio-net-pci"),
    )

    def announced_key():
        assert qemu.status is None, qemu.console.ending(40)
        return qemu.console.find("^ssh-ed25519 ")

    try:
        key = wait_until(announced_key, "cloud-init to print the host key", seconds=900)
    finally:
        print(qemu.console.text())
    with (lab.folder / "known_hosts").open("a") as known:
        known.write(f"{ADDRESS} {key.text}\n")

    def inside(command, stdin=b""):
        ssh = ["ssh", "-F", str(lab.folder / "ssh_config"), "-oBatchMode=yes", f"bench@{ADDRESS}", command]
        return LocalHost().check([*lab.client.enter, *ssh], stdin=stdin, timeout=1800)

    entry = {"ssh": f"root@{one.address}", "cache": f"{one.folder}/copies", "timeout": 300}
    files = {
        ".ssh/id_ed25519": (lab.folder / "key").read_text(),
        ".ssh/known_hosts": (lab.folder / "known_hosts").read_text(),
        "hosts.toml": tomli_w.dumps({"hosts": {"one": entry}}),
        "plan.toml": PLAN,
    }
    for name, text in files.items():
        inside(f"umask 077; cat >{name}", text.encode())
    table = inside("runner sweep plan.toml --hosts hosts.toml --out out")
    print(table)
    assert "native@one" in table
    trial = json.loads(inside("cat out/trials.jsonl"))
    assert trial["details"]["network"]["client"] == ADDRESS
    assert "emulated" in trial["flags"]
    one.wait_until_clean()


def test_the_client_vm_takes_no_tee():
    done = runner("image", "--runtime", "client", "--tee", "snp")
    assert (done.status, "has no TEE" in done.err) == (2, True)
