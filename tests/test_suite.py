"""The tests that `make test` leaves out."""

import subprocess
import sys


def test_they_have_their_fixtures(pytestconfig, monkeypatch):
    # As a worker it would wait for the CPU that this test holds.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    argv = [sys.executable, "-m", "pytest", "--setup-plan", "-qq", "-m", "slow or kvm or hardware"]
    done = subprocess.run(argv, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-2000:]
