"""A real Slurm of one node, inside namespaces of its own and with its own munge key."""

import os
import re
import shutil
from pathlib import Path

import pytest

from support.cli import runner, trials_in
from support.lab import make_lab, needs_sshd
from support.sweeps import TRICKS, trick, wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
JobCompType=jobcomp/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerNode=100
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=8 RealMemory=4096
PartitionName=all Nodes=node Default=YES State=UP
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    # The lab reaches no mirror, so a sweep outside it builds the workload.
    trick(tmp_path_factory.mktemp("tricks") / "out", "native", "text")
    with make_lab() as made:
        yield made


@pytest.fixture(scope="module")
def slurm(lab):
    """The environment that finds it."""
    if not all(
        shutil.which(name, path="/usr/sbin:/usr/bin") for name in ("slurmctld", "slurmd", "sbatch", "munged")
    ):
        pytest.skip("needs slurmctld, slurmd, slurm-client and munge")
    node, folder = lab.client, lab.client.folder
    node.sh("hostname node")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    files = {"socket": "munge.socket", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "seed"}
    node.spawn(
        "/usr/sbin/munged", "--foreground", "--force", *(f"--{k}={folder}/{v}" for k, v in files.items())
    )
    wait_until((folder / "munge.socket").exists, "munge")
    variable = f"SLURM_CONF={folder}/slurm.conf"
    daemons = [node.spawn("env", variable, f"/usr/sbin/{name}", "-D") for name in ("slurmctld", "slurmd")]

    def is_idle():
        assert all(each.status is None for each in daemons), [each.console.text() for each in daemons]
        return "idle" in node.sh('env "$1" sinfo -h -o %T || :', variable).split()

    wait_until(is_idle, "the node", seconds=120)
    return {"SLURM_CONF": f"{folder}/slurm.conf"}


@pytest.mark.slow
@needs_sshd
def test_each_round_is_an_exclusive_task_and_the_shards_are_merged(lab, slurm, tmp_path):
    plan, out = tmp_path / "plan.toml", tmp_path / "it's 100%j"
    plan.write_text('rounds = 2\ncontrol = true\ntargets = ["native"]\n')
    flags = ("sweep", plan, "--slurm", "--workload", TRICKS, "--out", out, "--json")
    refused = lab.runner(*flags, env=slurm | {"SBATCH_PARTITION": "absent"})
    assert (refused.status, "Slurm refused the job" in refused.err) == (2, True), refused.err

    done = lab.runner("sweep", "--resume", out, "--json", env=slurm)
    assert (done.status, done.json["trials"]) == (0, 4), done.err
    jobs = lab.client.sh('env "SLURM_CONF=$1" scontrol -o show job', slurm["SLURM_CONF"]).splitlines()
    assert [("OverSubscribe=NO" in job, "NumCPUs=8" in job) for job in jobs] == [(True, True)] * 2
    assert [re.search(r"TRES=cpu=8,mem=(\w+)", job)[1] for job in jobs] == ["4G"] * 2
    for round in (1, 2):
        assert [trial.round for trial in trials_in(out / f"shards/{round}")] == [round, round]
    for trial in trials_in(out):
        assert trial.details["node"] == "node"
        assert list(Path(out, "raw", trial.id).glob("*console.log"))
    assert (out / "inputs/workloads/tricks/tricks.c").exists()
    for folders in ([out], [out / "shards/1", out / "shards/2"]):
        assert {row["n"] for row in runner("report", *folders, "--format", "json").json["rows"]} == {2}

    again = lab.runner("sweep", "--resume", out, "--json", env=slurm)
    assert (again.json["trials"], "Slurm job" in again.err) == (4, False)


@pytest.mark.parametrize("own", [{}, {"SBATCH_MEM_PER_NODE": "32G"}, {"SBATCH_MEM_PER_CPU": "2G"}])
@pytest.mark.system
def test_a_job_asks_for_the_nodes_memory_unless_the_user_chose(tmp_path, own):
    """A stand-in for sbatch refuses the job with its own arguments."""
    (tmp_path / "sbatch").write_text(
        '#!/bin/sh\nprintf "%s\\n" "$@" | grep -e --exclusive -e --mem\nexit 1\n'
    )
    (tmp_path / "sbatch").chmod(0o755)
    flags = ("--slurm", "--workload", TRICKS, "--target", "native", "--out", tmp_path / "out")
    done = runner("sweep", *flags, env={"PATH": f"{tmp_path}:{os.environ['PATH']}", **own})
    assert "--exclusive" in done.err
    assert ("--mem=0" in done.err) is not bool(own)


def test_a_plan_whose_length_depends_on_its_results_is_refused(tmp_path):
    (tmp_path / "plan.toml").write_text('precision = 0.05\nworkloads = ["redis"]\ntargets = ["native"]\n')
    done = runner("sweep", tmp_path / "plan.toml", "--slurm", "--out", tmp_path / "out")
    assert (done.status, "remove `precision`" in done.err) == (2, True)
    assert not (tmp_path / "out").exists()
