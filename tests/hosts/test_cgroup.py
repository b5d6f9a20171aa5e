"""Process targets under a real cgroup v2 and systemd. The host is a `vm` guest, booted once."""

import gzip
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from sealbench.build.compiler import compile_program
from sealbench.hosts import Shell
from sealbench.hosts.cgroup import held_bytes, joining, new_cgroup, wait_until_joined
from sealbench.hosts.console import Console
from sealbench.hosts.cores import Cores
from sealbench.hosts.network import Port
from sealbench.hosts.process import with_lifeline
from sealbench.model.quantities import MIB
from sealbench.model.settings import load_settings, search_path
from sealbench.model.target import Target
from sealbench.plan.availability import workload_rootfs
from sealbench.plan.request import make_request
from sealbench.runtimes.launcher import EXIT_LINE, launch_argv
from sealbench.runtimes.linux import idle_guest
from sealbench.runtimes.linux.images import LAUNCHER, WORKLOAD_ROOT
from sealbench.runtimes.process import ProcessInstance, spawn_on_bridge
from support.runtimes import local_runtime
from support.sweeps import TRICKS

FOLDER = "/var/start"
WORKERS = "/run/sealbench/workers"
SCOPE = ("systemd-run", "--quiet", "--scope")
# Much quicker than making a scope.
IN_ROOT_CGROUP = ("sh", "-c", 'echo $$ >/sys/fs/cgroup/cgroup.procs; exec "$@"', "sh")

pytestmark = pytest.mark.system


class GuestConsole(Console):
    """Fed from a file, since the agent carries no stream."""

    def __init__(self, shell, path):
        super().__init__()
        self.shell, self.path, self.seen = shell, path, 0

    def wait_for(self, pattern, timeout):
        new = self.shell.head(self.path, 1 << 16)[self.seen :]
        self.seen += len(new)
        self.feed(new)
        return super().wait_for(pattern, min(timeout, 0.2))


class GuestHost(Shell):
    """Spawns with the real lifeline. A `sleep` stands for the runner, and is killed at the end."""

    def __init__(self, shell, prefix=IN_ROOT_CGROUP):
        self.shell, self.prefix, self.speed = shell, prefix, shell.speed

    def run_by(self, deadline, argv, stdin):
        return self.shell.run_by(deadline, argv, stdin)

    @contextmanager
    def spawn(self, argv):
        log = self.check(["mktemp", "-p", "/run"]).strip()
        script = """sh -c 'echo $$ >"$0.runner"; exec sleep 999' "$0" | setsid "$@" >"$0" 2>&1"""
        self.shell.start(["sh", "-c", script, log, *self.prefix, *with_lifeline(argv, "")])
        console = GuestConsole(self.shell, log)
        pid = int(console.wait_until(self.deadline(60), "@sealbench pid").text.split()[-1])
        try:
            yield SimpleNamespace(console=console, pid=pid, status=None)
        finally:
            self.script('kill -KILL $(cat "$1.runner")', log)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    program = tmp_path_factory.mktemp("workers") / "workers"
    compile_program(Path(__file__).parent, ["workers.c"], [], program)
    one_cpu = idle_guest._program
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stop:
        patch.setattr(idle_guest, "_program", lambda target: replace(one_cpu(target), vcpus=2))
        guest = stop.enter_context(idle_guest.idle_guest(local_runtime("vm")))
        guest.shell.put(f"{FOLDER}/image/workers", program.read_bytes())
        prepare = 'cd "$1"; chmod -R a+rx .; mkdir -m 777 scratch; head -c 16M /dev/zero >image/data; sync'
        guest.shell.script(prepare, FOLDER)
        yield guest.shell


@contextmanager
def started(host, *command, memory=128, until=EXIT_LINE, **options):
    network = SimpleNamespace(veth=lambda port: nullcontext(SimpleNamespace(enter=[])))
    place = SimpleNamespace(
        host=host, network=network, port=None, cores=Cores((0,), ()), folder=FOLDER, waiting=[]
    )
    options = {"root": WORKLOAD_ROOT, "overlay": "image", "memory": memory * MIB} | options
    with ExitStack() as stop:
        argv = launch_argv(LAUNCHER, list(map(str, command)), **options)
        process = spawn_on_bridge(argv, {}, place, stop, has_setup="state" in options)
        assert process.console.wait_until(host.deadline(60), until), process.console.text()
        yield ProcessInstance(host, process, Target("native"), load_settings())


def eventually_no_cgroup(shell):
    deadline = shell.deadline(30)
    while left := shell.check(["find", "/sys/fs/cgroup", "-name", "sealbench.*", "-ignore_readdir_race"]):
        assert not deadline.passed(), left
        time.sleep(0.2)


def test_workers_count_together_although_nobody_waits_for_them(shell):
    with started(GuestHost(shell), WORKERS, 4, 20, 0, 0) as job:
        assert (job.finish_job(), job.accounting) == (None, "cgroup")
        used = job.usage()
    assert 80 * MIB < used.peak_bytes < 88 * MIB
    assert used.cpu_seconds >= 0.4


def test_workers_are_limited_together_and_the_cause_is_named(shell):
    with started(GuestHost(shell), WORKERS, 6, 100, 0, 0) as job:
        assert "ran out of memory" in job.finish_job()
        assert "ran out of memory" in job.failure()


def test_a_servers_shared_pages_count_once_and_its_cgroup_ends_with_the_runner(shell):
    with started(GuestHost(shell), WORKERS, 4, 0, 40, 1, until="ready") as server:
        assert 40 * MIB < server.usage().peak_bytes < 48 * MIB
        assert (len(server.tasks()), server.failure()) == (5, None)
        assert shell.read(f"{server.process.cgroup.folder}/memory.swap.max") == "0"
    eventually_no_cgroup(shell)


def setup(*command):
    return [*(f"--setup={word}" for word in command), "--end-of-setup"]


@pytest.mark.slow
@pytest.mark.parametrize("prefix", [IN_ROOT_CGROUP, ()])
def test_setup_and_the_workers_that_it_leaves_are_not_counted(shell, prefix):
    daemon = setup(WORKERS, 4, 20, 0, 0)
    with started(GuestHost(shell, prefix), WORKERS, 2, 5, 0, 1, until="setup ends", state=daemon) as server:
        assert server.console.find("setup left a process")
        deadline = shell.deadline(60)
        while server.console.text().count("ready") < 2:
            server.console.wait_for("nothing", 1)
            assert not deadline.passed()
        assert len(server.tasks()) == 3
        assert 10 * MIB < server.usage().peak_bytes < 20 * MIB


@pytest.mark.slow
def test_setup_is_limited_too_and_is_named_as_the_cause(shell):
    with started(GuestHost(shell), WORKERS, 0, 0, 0, 0, state=setup(WORKERS, 6, 100, 0, 0)) as job:
        assert "setup ran out of memory" in job.failure()


@pytest.mark.slow
def test_a_target_beside_its_scope_stays_pinned_and_ends_with_the_scope(shell):
    # This turns cpusets on for all of the slice.
    shell.check(["systemd-run", "--property=AllowedCPUs=0-1", "sleep", "999"])
    with started(GuestHost(shell, SCOPE), WORKERS, 1, 0, 0, 1, until="ready") as server:
        assert shell.read(f"{server.process.cgroup.folder}/cpuset.cpus.effective") == "0-1"
        assert "Cpus_allowed_list:\t0\n" in shell.read(f"/proc/{server.tasks()[0].pid}/status")
        own = shell.read(f"/proc/{server.process.pid}/cgroup").removeprefix("0::")
        assert own.startswith("/system.slice/run-")
        shell.put(f"/sys/fs/cgroup{own}/cgroup.kill", b"1")
        shell.script('while grep -q . "$1/cgroup.procs"; do sleep 0.1; done', server.process.cgroup.folder)


@pytest.mark.slow
def test_an_image_that_is_not_yet_in_the_page_cache_is_not_charged(shell):
    shell.script('dd if="$1/image/data" iflag=nocache count=0', FOLDER)
    with started(GuestHost(shell), "/bin/busybox", "cp", "/run/sealbench/data", "/dev/null") as job:
        assert job.finish_job() is None
        assert job.usage().peak_bytes < 6 * MIB
        assert job.process.cgroup.counts()["peak"] < 6 * MIB


@pytest.mark.slow
def test_writing_more_than_the_limit_to_disk_is_not_using_it(shell):
    write = "/bin/busybox dd if=/dev/zero of=/scratch/file bs=1M count=40 && /bin/busybox rm /scratch/file"
    with started(GuestHost(shell), "/bin/busybox", "sh", "-c", write, memory=24, scratch="scratch") as job:
        job.writes_to_disk = True
        assert (job.finish_job(), job.accounting) == (None, "cgroup-without-peak")
        assert job.usage().peak_bytes < 6 * MIB < 20 * MIB < job.process.cgroup.counts()["peak"]


def test_unmapped_unevictable_pages_are_held_and_cached_files_are_not(shell):
    """ramfs keeps its pages as guest_memfd does, which needs KVM: tests/kvm has that."""
    host, folder = GuestHost(shell), shell.check(["mktemp", "-d", "-p", FOLDER]).strip()
    shell.script(
        'cd "$1"; mkdir private shared; mount -t ramfs none private; mount -t tmpfs none shared', folder
    )
    fill = "head -c 20M /dev/zero >private/a; head -c 10M /dev/zero >shared/a; head -c 16M /dev/zero >cached"
    command = ["sh", "-ec", f'cd "$0"; {fill}; echo filled; exec sleep 999', folder]
    with new_cgroup(host) as cgroup, host.spawn([*joining(cgroup), *command]) as process:
        wait_until_joined(host, cgroup, process)
        assert process.cgroup is cgroup
        assert process.console.wait_until(host.deadline(60), "filled"), process.console.text()
        assert 30 * MIB < held_bytes(cgroup) < 33 * MIB < 46 * MIB < cgroup.counts()["current"]
    shell.script('cd "$1"; umount private shared; rm cached', folder)


def test_a_process_that_is_not_let_in_runs_uncounted(shell):
    host, gone = GuestHost(shell), SimpleNamespace(folder="/sys/fs/cgroup/gone")
    with host.spawn([*joining(gone), "echo", "running"]) as process:
        wait_until_joined(host, gone, process)
        assert process.cgroup is None
        assert process.console.wait_until(host.deadline(60), "running")


def test_without_a_cgroup_workers_that_nobody_waits_for_still_count(shell):
    # The agent is a service, whose cgroup is never left.
    with started(GuestHost(shell, prefix=()), WORKERS, 4, 20, 0, 0) as job:
        assert (job.finish_job(), job.accounting) == (None, "proc")
        used = job.usage()
    # The last worker may end between two samples.
    assert 60 * MIB < used.peak_bytes < 88 * MIB
    assert used.cpu_seconds >= 0.4


@pytest.mark.parametrize(
    "options", ["--property=MemoryMax=300M", "--property=AllowedCPUs=0", "--unit=slurmstepd", "--uid=65534"]
)
def test_no_cgroup_is_made_that_would_escape_a_limit_or_need_a_right(shell, options):
    with new_cgroup(GuestHost(shell, (*SCOPE, options))) as cgroup:
        assert cgroup is None
    eventually_no_cgroup(shell)


class StagingGuestHost(GuestHost):
    name, client = "guest", None

    def stage(self, path, digest):
        there = f"/var/staged/{digest[-12:]}"
        if not self.run(["test", "-e", there]).ok:
            packed = subprocess.run(["tar", "-czC", path, "."], capture_output=True, check=True).stdout
            self.check(["sh", "-ec", 'mkdir -p "$1"; tar -xzC "$1"', "sh", there], stdin=packed, timeout=600)
        return there


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("runc", path=search_path()), reason="needs runc")
def test_a_container_is_counted_and_limited_in_the_same_cgroup(shell):
    runc = gzip.compress(Path(shutil.which("runc", path=search_path())).read_bytes(), 1)
    shell.check(["sh", "-ec", "gzip -d >/usr/bin/runc; chmod +x /usr/bin/runc"], stdin=runc, timeout=600)
    request = make_request(None, {"workloads": [str(TRICKS)], "targets": ["runc"], "scenarios": ["family"]})
    (cell,), host = request.cells, StagingGuestHost(shell)
    runtime, root = cell.runtime, workload_rootfs(request.builder, request.plan, cell.workload)
    runtime.host, image = host, runtime.package(root, cell.programs[0])
    folder, staged = "/var/runc", host.stage(image.path, image.digest)
    shell.script('mkdir -p "$1/overlay"; ln -s "$2" "$1/image"', folder, staged)
    network = SimpleNamespace(veth=lambda port: nullcontext(SimpleNamespace(enter=[], holder=1)))

    def run(shared_mib, own_mib):
        place = SimpleNamespace(
            host=host, network=network, port=Port(10), cores=Cores((1,), ()), folder=folder
        )
        place.deadline = time.monotonic() + 600
        shell.check(["rm", "-rf", f"{folder}/bundle"])
        program = replace(
            cell.programs[0],
            command=("/usr/bin/tricks", "family", str(shared_mib), str(own_mib)),
            memory=64 * MIB,
        )
        with ExitStack() as stop:
            job = runtime.start(program, image, place, stop)
            job.boot()
            job.launch()
            assert job.console.wait_until(host.deadline(120), f"{EXIT_LINE}|start ended"), job.console.text()
            assert job.meter.cpus() <= {1}
            return job.failure(), job.meter.accounting, job.usage()

    failure, accounting, used = run(0, 4)
    assert (failure, accounting) == ("the program exited with 0", "cgroup")
    assert 16 * MIB < used.peak_bytes < 48 * MIB
    # Each process alone stays below the limit.
    assert "ran out of memory" in run(52, 8)[0]
    eventually_no_cgroup(shell)
