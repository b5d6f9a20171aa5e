"""The Linux guests' images, built from Debian's real packages."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sealbench.build.disk import write_disk
from sealbench.hosts import LocalHost
from sealbench.model.settings import load_settings
from support.cli import OWN_HASH_SEED, runner

pytestmark = pytest.mark.system


def images(*flags, env=None):
    done = runner("image", "--workload", "redis", "--runtime", "microvm,vm", "--json", *flags, env=env)
    assert done.status == 0, done.err
    return {each["target"].partition(":")[0]: each for each in done.json["images"]}


@pytest.fixture(scope="module")
def plain():
    return images()


@pytest.mark.parametrize("tee", ["sev", "sev-es", "snp", "tdx"])
def test_a_confidential_image_is_its_twins(plain, tee):
    for runtime, image in images("--tee", tee).items():
        assert (image["target"], image["digest"]) == (f"{runtime}:{tee}", plain[runtime]["digest"])


def test_images_carry_the_attestation_drivers_and_a_manifest(plain):
    for image in plain.values():
        with Path(image["path"], "initrd.img").open("rb") as initrd:
            names = subprocess.run(
                ["cpio", "--list"], stdin=initrd, capture_output=True, text=True, check=True
            )
        assert {"sev-guest.ko", "tdx-guest.ko", "tsm.ko", "gcm.ko"} <= {
            Path(name).name for name in names.stdout.split()
        }
        manifest = json.loads(Path(image["path"], "manifest.json").read_text())
        assert manifest["packages"]["redis-server"]["digest"].startswith("sha256:")
        assert any(name.startswith("linux-image") for name in manifest["packages"])


def rebuilt_elsewhere(folder, kept):
    """The images again, in a cache with another name and umask that starts with only the `kept` parts."""
    cache = folder / "a, b"
    for part in kept:
        shutil.copytree(load_settings().cache / part, cache / part, symlinks=True)
    umask = os.umask(0o077)
    try:
        return {
            runtime: image["digest"]
            for runtime, image in images(env={"SEALBENCH_CACHE": cache, **OWN_HASH_SEED}).items()
        }
    finally:
        os.umask(umask)
        shutil.rmtree(cache)


def test_the_same_inputs_give_the_same_digest(plain, tmp_path):
    digests = rebuilt_elsewhere(tmp_path, ["index", "debs", "systems"])
    assert digests == {runtime: image["digest"] for runtime, image in plain.items()}


@pytest.mark.slow
def test_so_does_installing_debian_again(plain, tmp_path):
    assert rebuilt_elsewhere(tmp_path, ["index"])["vm"] == plain["vm"]["digest"]


def test_the_smallest_root_fits_a_disk(tmp_path):
    (tmp_path / "root").mkdir()
    write_disk(tmp_path / "disk", tmp_path / "root", "workload", 0, {})
    assert LocalHost().run(["e2fsck", "-fn", str(tmp_path / "disk")]).ok
