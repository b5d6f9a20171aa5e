"""The full Debian guest, booted."""

from sealbench.model.plan import Plan
from sealbench.model.target import Target
from sealbench.sweep.idle_guest import idle_guest
from sealbench.sweep.request import local_site


def test_nothing_is_left_of_the_boot_when_the_agent_answers():
    with idle_guest(local_site(Plan()), Target("vm")) as guest:
        assert guest.shell.run(["udevadm", "settle", "--timeout=0"]).ok
        assert guest.shell.run(["systemctl", "is-system-running"]).text.strip() == "running"
