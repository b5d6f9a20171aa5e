import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sealbench.hosts import LocalHost
from sealbench.hosts.usage import process_tree, usage_of
from sealbench.model.errors import HostError
from support.sweeps import wait_until

host = LocalHost()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_names_and_contents_stay_text(tmp_path):
    path = str(tmp_path / "new folder" / "-a $(b) 'c'\n")
    host.put(path, b"\0\xff")
    assert host.get(path) == Path(path).read_bytes() == b"\0\xff"


def test_a_failure_names_the_command_and_its_complaint():
    with pytest.raises(HostError, match="exited with 3: oops"):
        host.script("echo oops >&2; exit 3")
    assert host.run(["no-such-program"]).status == 127


def test_a_deadline_ends_the_command_and_its_children():
    done = host.run(["sh", "-c", "sleep 600 & echo $!; wait"], timeout=1)
    assert done.timed_out
    wait_until(lambda: not is_running(int(done.text)), "the child's end", 30)


def test_a_spawned_process_gives_its_output_and_status():
    with host.spawn(["sh", "-c", "echo $$; echo two >&2; printf three; exit 4"]) as process:
        assert process.wait(60) == 4
        assert process.console.text().split() == [str(process.pid), "two", "three"]


def test_what_was_spawned_dies_with_a_killed_runner():
    program = (
        "import time; from sealbench.hosts import LocalHost;"
        "p = LocalHost().spawn(['sh', '-c', 'sleep 600 & echo $!; wait']);"
        "print(p.pid, p.console.wait_for('.', 60).text, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
        assert len(pids) == 2
        assert all(map(is_running, pids))
        os.kill(parent.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "the children's end", 30)


def test_usage_covers_the_whole_tree():
    work = "import time\nb = b'x' * (64 << 20)\nwhile time.process_time() < 0.3: pass\n"
    work += "print('done', flush=True)\ntime.sleep(600)"
    with host.spawn(["sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", work]) as process:
        assert process.console.wait_for("done", 60)
        used = usage_of(host, process_tree(host, process.pid))
    assert 0.25 < used.cpu_seconds < 0.6
    assert 64 << 20 < used.peak_bytes < 128 << 20


def test_a_child_that_left_the_group_does_not_hold_up_the_kill():
    done = host.run(["sh", "-c", "setsid sleep 600 & echo $!; wait"], timeout=1)
    os.kill(int(done.text), signal.SIGKILL)
    assert done.timed_out


def test_a_build_and_its_files_end_with_a_killed_runner(tmp_path):
    program = (
        "import sys; from sealbench.build.commands import build_command, temporary_folder\n"
        "with temporary_folder() as folder:"
        " build_command('sh', '-c', 'mktemp -d; sleep 600 & echo $! >\"$0\"; wait', sys.argv[1])"
    )
    (tmp_path / "tmp").mkdir()
    note, environment = tmp_path / "pid", os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen([sys.executable, "-c", program, note], env=environment) as parent:
        pid = int(wait_until(lambda: note.exists() and note.read_text(), "the build's start", 60))
        assert (is_running(pid), len(list((tmp_path / "tmp").iterdir()))) == (True, 2)
        parent.kill()
    wait_until(lambda: not is_running(pid) and not any((tmp_path / "tmp").iterdir()), "the build's end", 30)
