"""Readiness is a correct reply from the real server, not a status or an open port."""

import shutil

import pytest

from sealbench.model.catalog import DATA
from sealbench.qemu.installation import firmware_boot_failure
from support.cli import runner
from support.sweeps import sweep

pytestmark = pytest.mark.system


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        pytest.param(
            "conf/site.conf",
            "root /srv/www;",
            'return 200 "";',
            "reply is wrong: 0 bytes",
            marks=pytest.mark.slow,
        ),
        (
            "conf/site.conf",
            "root /srv/www;",
            "root /srv/www; rewrite ^/1k /16k;",
            "reply is wrong: 16384 bytes",
        ),
        ("conf/site.conf", "root /srv/www;", "root /srv;", "status 404"),
        ("conf/main.conf", "daemon off;", "demon off;", 'unknown directive "demon"'),
    ],
)
def test_a_server_that_answers_wrongly_is_never_measured(tmp_path, file, old, new, cause):
    folder = shutil.copytree(DATA / "workloads/nginx", tmp_path / "broken")
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    flags = ("--workload", folder, "--target", "native", "--client", "host", "--quick")
    (trial,) = sweep(tmp_path / "out", *flags, status=1)
    assert cause in trial.problems[0]
    (row,) = runner("export", tmp_path / "out", "--format", "json").json
    assert (row["metric"], row["valid"]) == (None, False)


def test_the_full_variant_forks_its_workers(tmp_path):
    flags = ("--workload", "nginx", "--target", "native", "--client", "host", "--quick", "--variant", "full")
    (trial,) = sweep(tmp_path, *flags)
    assert trial.conditions.variant == "full"


def test_the_test_of_an_accelerator_can_pass_and_fail():
    from sealbench.hosts import LocalHost

    assert firmware_boot_failure(LocalHost(), "qemu-system-x86_64", "tcg") is None
    assert "none" in firmware_boot_failure(LocalHost(), "qemu-system-x86_64", "none")
