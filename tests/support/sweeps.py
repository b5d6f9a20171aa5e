"""Real sweeps for tests, and looking for what they leave behind."""

import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from support.cli import runner, start_runner, trials_in

TRICKS = Path(__file__).parent / "workloads/tricks"
TRICKS_TEXT = [
    "<a b>",
    '<it\'s "x" \\ $(id) `id` {{ 7 * 7 }} {% raw %}>',
    "<é,=;#-->",
    '<it\'s a "b" {{ 1 + 1 }} $HOME, \\n>',
]


def sweep(out, *arguments, status=0, env=None):
    """The trials of a one-round sweep."""
    done = runner("sweep", "--rounds", 1, "--out", out, "--json", *arguments, env=env)
    assert done.status == status, done.err
    return trials_in(out)


def trick(out, target, scenario, *arguments, status=0, env=None):
    flags = ("--workload", TRICKS, "--target", target, "--scenario", scenario)
    (trial,) = sweep(out, *flags, *arguments, status=status, env=env)
    return trial


def console_of(out, trial):
    return "\n".join(log.read_text() for log in (Path(out) / "raw" / trial.id).glob("*console.log"))


def wait_until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def processes_below(is_root):
    """Pid -> the fields of its stat after the name, and its command line. The roots come first."""
    described, children, found = {}, defaultdict(list), []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pid, status = int(folder.name), (folder / "stat").read_text().rpartition(") ")[2].split()
            described[pid] = status, (folder / "cmdline").read_text().replace("\0", " ")
            (found if is_root(folder, *described[pid]) else children[int(status[1])]).append(pid)
    # Pids wrap around, so a child's may be below its parent's.
    for pid in found:
        found += children.pop(pid, [])
    return {pid: described[pid] for pid in found}


class Background:
    """A runner, and every process that descends from it, known by a mark in the environment."""

    def __init__(self, arguments, env):
        self._mark = uuid.uuid4().hex
        self.process = start_runner(arguments, {**(env or {}), "TEST_MARK": self._mark})
        self._seen = {}

    def processes(self):
        """Pid -> command line. A workload has a clean environment, so it is known by its parent."""

        def is_ours(folder, status, command):
            is_marked = self._mark.encode() in (folder / "environ").read_bytes()
            return status[0] != "Z" and (is_marked or self._seen.get(int(folder.name)) == command)

        found = processes_below(is_ours).items()
        alive = {pid: command for pid, (status, command) in found if status[0] != "Z"}
        self._seen |= alive
        return alive

    def find(self, *words):
        """A process with these words in its command line, and not the wrappers that lead to it."""
        for pid, line in self.processes().items():
            wrapper = line.startswith(("sh ", "env ", "nsenter ", "taskset ", "setpriv "))
            if not wrapper and all(word in line for word in words):
                return pid
        return None

    def finish(self):
        out, err = self.process.communicate(timeout=600)
        assert "Traceback" not in err, err
        return self.process.returncode, out, err


@contextmanager
def in_background(*arguments, env=None):
    background = Background(arguments, env)
    try:
        yield background
    finally:
        background.process.kill()
        background.process.communicate()
