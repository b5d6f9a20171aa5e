"""An ordinary user, made with a user namespace so that the tests need no account."""

import subprocess

import pytest

from support.cli import RUNNER, trials_in

ORDINARY = ["unshare", "--map-user=1000", "--map-group=1000"]
# The one namespace that is allowed is used up by ORDINARY.
LIMIT = 'echo 1 >/proc/sys/user/max_user_namespaces && exec "$@"'

pytestmark = pytest.mark.system


def sweep_as(prefix, target, out):
    flags = ["--quick", "--workload=redis", f"--target={target}", "--client=host", f"--out={out}"]
    return subprocess.run([*prefix, *RUNNER, "sweep", *flags], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", ["native", pytest.param("microvm", marks=pytest.mark.slow)])
def test_user_namespaces_are_enough(tmp_path, target):
    done = sweep_as(ORDINARY, target, tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert [trial.valid for trial in trials_in(tmp_path / "out")] == [True]


def test_without_them_it_says_what_needs_root(tmp_path):
    done = sweep_as(
        ["unshare", "--map-root-user", "sh", "-c", LIMIT, "sh", *ORDINARY], "native", tmp_path / "out"
    )
    assert done.returncode == 2
    assert "run as root, or allow user namespaces" in done.stderr
    assert "apparmor_restrict_unprivileged_userns=0" in done.stderr
    assert not (tmp_path / "out").exists()
