"""Roots and the cache, built for real: from a tiny apt repository made here, and from Debian's."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.cli import figures, runner, write_workload
from support.sweeps import sweep

JOB = """
description = "a job"
category = "cpu"
[scenarios.run]
command = ["/usr/bin/job"]
[root]
"""
PRINT_ANSWER = r"""
#include <stdio.h>
int main(void) { printf("@sealbench metric answer %d -\n@sealbench end\n", ANSWER); }
"""

pytestmark = pytest.mark.system


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "SEALBENCH_MIRROR": f"deb [trusted=yes] copy://{folder} ./",
            "SEALBENCH_CACHE": folder.parent / "cache",
        }

    def publish(self, version):
        tree = self.folder / "tree"
        (tree / "DEBIAN").mkdir(parents=True, exist_ok=True)
        (tree / "usr/share/greeting").mkdir(parents=True, exist_ok=True)
        (tree / "usr/share/greeting/text").write_text(version)
        (tree / "usr/share/unwanted").write_text("unwanted")
        if not (tree / "usr/share/greeting/link").is_symlink():
            # Absolute, so that following it on the host would find the host's file.
            (tree / "usr/share/greeting/link").symlink_to("/usr/share/greeting/text")
        control = (
            f"Package: greeting\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: text\n"
        )
        (tree / "DEBIAN/control").write_text(control)
        deb = self.folder / f"greeting_{version}_all.deb"
        subprocess.run(["dpkg-deb", "--build", tree, deb], check=True, capture_output=True)
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        index = f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
        (self.folder / "Packages").write_text(index)
        os.utime(self.folder / "Packages", (float(version),) * 2)


@pytest.fixture
def repository(tmp_path):
    made = Repository(tmp_path / "repository")
    made.publish("1")
    return made


@pytest.fixture
def workload(tmp_path):
    root = """
packages = ["greeting"]
keep = ["/usr/share/greeting"]
files = { "/etc/own" = "own.txt" }
generated = { "/srv/data" = "3K" }
compile = { "/usr/bin/job" = { sources = ["job.c"] } }
"""
    source = '#include "answer.h"\n' + PRINT_ANSWER
    return write_workload(
        tmp_path, "greeter", JOB + root, own_txt="one", job_c=source, answer_h="#define ANSWER 1"
    )


def image(workload, env, *flags):
    done = runner("image", "--workload", workload, "--runtime", "native", "--json", *flags, env=env)
    assert done.status == 0, done.err
    return done.json["images"][0] | {"built": "building" in done.err}


def test_a_root_holds_what_was_asked_for_and_no_more(workload, repository):
    built = image(workload, repository.env)
    root = Path(built["path"], "root")
    assert (root / "usr/share/greeting/link").read_text() == "1"
    assert not (root / "usr/share/unwanted").exists()
    assert (root / "srv/data").stat().st_size == 3072
    assert (
        json.loads(Path(built["path"], "manifest.json").read_text())["packages"]["greeting"]["version"] == "1"
    )


def test_only_a_changed_input_rebuilds(workload, repository):
    first = image(workload, repository.env)
    (workload / "own.txt").touch()
    assert image(workload, repository.env) == first | {"built": False}
    digests = {first["root_digest"]}
    for name, text in (("own.txt", "two"), ("answer.h", "#define ANSWER 2")):
        (workload / name).write_text(text)
        digests.add(image(workload, repository.env)["root_digest"])
    assert len(digests) == 3


def test_versions_stay_until_refresh(workload, repository):
    image(workload, repository.env)
    repository.publish("2")
    (workload / "own.txt").write_text("forces a new root")
    for flags, version in (((), "1"), (("--refresh",), "2"), ((), "2")):
        built = image(workload, repository.env, *flags)
        assert Path(built["path"], "root/usr/share/greeting/text").read_text() == version


def test_a_damaged_entry_is_built_again(workload, repository):
    first = image(workload, repository.env)
    Path(first["path"], "root/etc/own").write_text("damaged")
    for deb in (repository.env["SEALBENCH_CACHE"] / "debs").glob("*.deb"):
        deb.write_bytes(b"damaged")
    assert image(workload, repository.env) == first
    assert Path(first["path"], "root/etc/own").read_text() == "one"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["greeting"]', '["greting"]', "greting"),
        ('["/usr/share/greeting"]', '["/usr/bin/env"]', "no package has /usr/bin/env"),
        ('"own.txt"', '"lost.txt"', "lost.txt does not exist"),
        ('"job.c"', '"lost.c"', "lost.c"),
        ('"/etc/own"', '"/../own"', "without '..'"),
    ],
)
def test_a_root_that_cannot_be_built_says_why(workload, repository, old, new, cause):
    file = workload / "workload.toml"
    file.write_text(file.read_text().replace(old, new))
    done = runner("image", "--workload", workload, "--runtime", "native", env=repository.env)
    assert done.status == 2
    assert cause in done.err


def test_a_missing_mirror_is_named_and_harms_no_built_image(workload, repository):
    first = image(workload, repository.env)
    shutil.rmtree(repository.folder)
    done = runner("image", "--workload", workload, "--refresh", env=repository.env)
    assert done.status == 2
    assert "`mirror`" in done.err
    assert image(workload, repository.env) == first | {"built": False}


def test_a_supplied_program_runs_with_its_own_library(tmp_path):
    sources = {"answer_c": "int answer(void) { return 42; }", "job_c": "int answer(void);\n" + PRINT_ANSWER}
    folder = write_workload(tmp_path, "own", JOB + 'programs = { "/usr/bin/job" = "my-job" }', **sources)
    for command in (
        "cc -shared -fPIC answer.c -o libanswer.so",
        f"cc -DANSWER=answer() job.c -L. -lanswer -Wl,-rpath,{folder} -o my-job",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    flags = ("--workload", folder, "--target", "native")
    refused = runner("sweep", *flags, "--out", tmp_path / "out")
    assert refused.status == 2
    assert "SEALBENCH_MY_JOB" in refused.err
    (trial,) = sweep(tmp_path / "out", *flags, env={"SEALBENCH_MY_JOB": folder / "my-job"})
    assert figures(trial, "run")["answer"] == 42
