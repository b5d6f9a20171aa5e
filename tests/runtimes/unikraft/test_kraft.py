"""The pull of Unikraft's kernel and the Kraftfile.

Real kraft has not been run. The stand-in here accepts what kraftkit's source (October 2024) accepts
for `kraft pkg pull`, and the Kraftfile is read as that source reads it.
"""

import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from sealbench.build.builder import Builder
from sealbench.build.digests import file_digest
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings
from sealbench.runtimes.unikraft import _kraftfile
from sealbench.runtimes.unikraft.kernel import unikraft_kernel
from support.runtimes import local_runtime

STAND_IN = """
import argparse, os, pathlib, shutil, sys
here = pathlib.Path(__file__).parent
assert sys.argv[1:3] == ["pkg", "pull"]
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("-u", "--update", action="store_true", required=True)
parser.add_argument("-o", "--output", type=pathlib.Path, required=True)
parser.add_argument("-p", "--plat", choices=["qemu"], required=True)
parser.add_argument("-m", "--arch", choices=["x86_64"], required=True)
parser.add_argument("package", choices=["base:latest"])
options = parser.parse_args(sys.argv[3:])
assert os.environ["KRAFTKIT_NO_PROMPT"] == os.environ["KRAFTKIT_NO_CHECK_UPDATES"] == "true"
assert os.environ["KRAFTKIT_LOG_TYPE"] in ("basic", "json")
with (here / "pulls").open("a") as pulls:
    pulls.write("pull\\n")
if (here / "published").exists():
    (options.output / "unikraft/bin").mkdir(parents=True)
    shutil.copyfile(here / "published", options.output / "unikraft/bin/kernel")
"""


class Registry:
    def __init__(self, folder):
        self.folder = folder
        self.kraft = folder / "kraft"
        self.kraft.write_text(f"#!{sys.executable} -S{STAND_IN}")
        self.kraft.chmod(0o755)
        self.published = folder / "published"

    def publish(self, version):
        strings = ("\x7fELF", f"Powered by Unikraft Kiviuq ({version})\n", "vars", "fstab", "")
        self.published.write_bytes("\0".join(strings).encode())

    @property
    def pulls(self):
        return len((self.folder / "pulls").read_text().split())

    def builder(self, refresh=False):
        """Each one is a new run of the program."""
        settings = Settings(cache=self.folder / "cache", programs={"kraft": self.kraft})
        return Builder.create(settings, refresh=refresh)

    def version(self):
        return unikraft_kernel(self.builder(), uefi=False).version


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.delenv("SEALBENCH_KRAFT", raising=False)
    registry = Registry(tmp_path)
    registry.publish("0.20.0~aaaaaaa")
    return registry


def test_the_kernel_is_pulled_once_and_kept_until_refresh(registry):
    assert registry.version() == "0.20.0~aaaaaaa"
    registry.publish("0.21.0~bbbbbbb")
    assert (registry.version(), registry.pulls) == ("0.20.0~aaaaaaa", 1)
    refreshing = registry.builder(refresh=True)
    assert [unikraft_kernel(refreshing, uefi=False).version for _ in range(2)] == ["0.21.0~bbbbbbb"] * 2
    assert (registry.version(), registry.pulls) == ("0.21.0~bbbbbbb", 2)


def test_the_pulled_kernels_digest_is_recorded(registry):
    programs = local_runtime("unikraft", registry.builder()).programs()
    assert programs["unikraft"] == f"0.20.0~aaaaaaa {file_digest(registry.published)}"


def test_a_pull_that_brings_nothing_is_an_error_and_keeps_the_old_kernel(registry):
    registry.version()
    registry.published.unlink()
    with pytest.raises(SealbenchError, match="kraft pulled no kernel"):
        unikraft_kernel(registry.builder(refresh=True), uefi=False)
    assert registry.version() == "0.20.0~aaaaaaa"


def read_kraftfile(command, environment):
    program = SimpleNamespace(
        workload=SimpleNamespace(name="Redis"), command=command, environment=environment
    )
    text = _kraftfile(program)
    assert "$" not in text.replace("$$", ""), "kraft would expand it"
    assert "\\ud" not in text, "kraft's YAML reader refuses surrogates"
    lines = [line.split(": ", 1) for line in text.replace("$$", "$").splitlines() if not line.startswith("#")]
    return {key: json.loads(value) if value[0] in '"[{' else value for key, value in lines}


def test_the_kraftfile_names_the_prebuilt_runtime_and_the_cpio():
    assert read_kraftfile(("/usr/bin/redis-server", "/etc/redis.conf"), {"HOME": "/tmp", "ON": "no"}) == {
        "spec": "v0.6",
        "name": "redis",
        "runtime": "base:latest",
        "rootfs": "./rootfs.cpio",
        "cmd": ["/usr/bin/redis-server", "/etc/redis.conf"],
        "env": {"HOME": "/tmp", "ON": "no"},
    }


@pytest.mark.parametrize(
    "word", ["$HOME", "${A:-b} $$", "a b", 'say "hi"', "c:\\d", "x: [y] #z", "a\nb", "é😀"]
)
def test_a_users_text_reaches_unikraft_as_one_word(word):
    kraftfile = read_kraftfile(("/app", word, "it's so"), {"KEY": word})
    # As `kraft run` joins them. For these words, Unikraft splits as a shell does.
    words = [
        f'"KEY={kraftfile["env"]["KEY"]}"',
        *(f'"{each}"' if "'" in each else each for each in kraftfile["cmd"]),
    ]
    assert shlex.split(" ".join(words)) == [f"KEY={word}", "/app", word, "it's so"]
