"""The full Debian guest, booted."""

import pytest

from sealbench.runtimes.linux.idle_guest import idle_guest
from support.runtimes import local_runtime

pytestmark = pytest.mark.system


@pytest.mark.slow
def test_nothing_is_left_of_the_boot_when_the_agent_answers():
    with idle_guest(local_runtime("vm")) as guest:
        assert guest.shell.run(["udevadm", "settle", "--timeout=0"]).ok
        assert guest.shell.run(["systemctl", "is-system-running"]).text.strip() == "running"
        # On a busy host, a deadline of systemd's own would end the boot before the runner's.
        asked = ["systemctl", "show", "--value", "-pDefaultTimeoutStartUSec", "-pDefaultDeviceTimeoutUSec"]
        assert guest.shell.check(asked).split() == ["infinity"] * 2
