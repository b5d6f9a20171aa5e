"""The replies of a server on another host are checked like any others."""

import pytest

from support.cli import trials_in
from support.lab import needs_sshd
from support.load_servers import nginx_with, scenario, sweep

pytestmark = [pytest.mark.system, needs_sshd]


@pytest.mark.slow
def test_a_redirect_under_load_is_caught_on_a_remote_host(lab, one, tmp_path):
    rule = "if ($connection_requests != 1) { return 302 /login; }"
    workload = nginx_with(tmp_path, "moved", rule, load=scenario("wrk"))
    # The lab reaches no mirror.
    sweep(tmp_path, workload, retries=0)
    flags = ("--hosts", lab.hosts_file({"one": one.entry()}), "--target", "native@one", "--rounds", 1)
    done = lab.runner("sweep", "--workload", workload, *flags, "--out", tmp_path / "remote")
    assert done.status == 1, done.err
    for trial in trials_in(tmp_path / "remote"):
        assert "replies at /1k were wrong, such as status 302" in trial.problems[0]
