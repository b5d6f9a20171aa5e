"""Runs `python -m MODULE` in a fork of an interpreter that has already imported sealbench.

Importing takes longer than most commands do. A fork is still a process of its own, with the caller's
streams, folder, environment and CPUs.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

_TESTS = str(Path(__file__).parents[1])
_READ_AT_START = re.compile(r"PYTHON.*|LC_.*|LANG|HOME|XDG_(CACHE|CONFIG)_HOME|MPL.*|HF_.*|OPENBLAS_.*")
_LONGEST_REQUEST = 1 << 17


def _read_at_start(env):
    found = {name: value for name, value in env.items() if _READ_AT_START.fullmatch(name)}
    return {"PYTHONPATH": _TESTS} | found


_USUAL_ENV = dict(os.environ)


def can_fork(command, env):
    plain = command[:2] == [sys.executable, "-m"] and len(json.dumps([command, env])) < _LONGEST_REQUEST // 2
    return plain and _read_at_start(env) == _read_at_start(_USUAL_ENV)


@cache
def _server():
    """It ends when this process closes its end of the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = _USUAL_ENV | _read_at_start(_USUAL_ENV) | {"PYDANTIC_DISABLE_PLUGINS": "__all__"}
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as server; server.main({theirs.fileno()})"],
            env=env | {"PYTHONPATH": os.pathsep.join([env["PYTHONPATH"], _TESTS])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        )
    return ours, process


def run(command, cwd, env, timeout):
    """As `subprocess.run` does with `capture_output` and `text`."""
    umask = int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)
    request = [command[2:], str(Path(cwd or ".").resolve()), env, umask, sorted(os.sched_getaffinity(0))]
    ours, theirs = socket.socketpair()
    pipes = [os.pipe(), os.pipe()]
    sent = [theirs.detach(), *(writer for _, writer in pipes)]
    socket.send_fds(_server()[0], [json.dumps(request).encode()], sent)
    for descriptor in sent:
        os.close(descriptor)
    printed = [b"", b""]

    def read(index):
        with os.fdopen(pipes[index][0], "rb") as stream:
            printed[index] = stream.read()

    readers = [threading.Thread(target=read, args=[index], daemon=True) for index in (0, 1)]
    for reader in readers:
        reader.start()
    with ours:
        ours.settimeout(timeout)
        status = int(ours.recv(16))
    for reader in readers:
        reader.join(timeout)
        assert not reader.is_alive(), "a process outlived the command, and holds its output open"
    return subprocess.CompletedProcess(
        command, status, *(re.sub(r"\r\n?", "\n", each.decode()) for each in printed)
    )


def _watch(child, caller):
    """Tells the caller the child's status, and kills the child if the caller gives up first."""

    def kill_when_abandoned():
        os.read(caller, 1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(BrokenPipeError):
        os.write(caller, str(status).encode())
    os._exit(0)


def _next_request(requests):
    """Returns only in the fork that is to carry the request out."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _LONGEST_REQUEST, 3)
        if not request:
            os._exit(0)
        caller, out, err = descriptors
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if child := os.fork():
                _watch(child, caller)
            os.dup2(out, 1)
            os.dup2(err, 2)
        for descriptor in descriptors:
            os.close(descriptor)
        if requests.fileno() < 0:
            return json.loads(request)


def _run_module():
    status = 1
    # This handler runs last. Taking every module apart after it would take longer than the command did.
    atexit.register(lambda: (sys.stdout.flush(), sys.stderr.flush(), os._exit(status)))
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        status = 0
    except SystemExit as end:
        status = 1 if isinstance(end.code, str) else end.code or 0
        raise


def _build_validators(model):
    for each in model.__subclasses__():
        if each.__module__.startswith("sealbench."):
            each.model_rebuild()
        _build_validators(each)


def main(descriptor):
    from pydantic import BaseModel

    import sealbench
    from sealbench.sharing.vocabulary import is_word

    for module in pkgutil.walk_packages(sealbench.__path__, "sealbench."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    _build_validators(BaseModel)
    # Every shared output reads the source for this.
    is_word("")
    gc.freeze()
    sys.argv[:], folder, env, umask, cpus = _next_request(socket.socket(fileno=descriptor))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    os.umask(umask)
    os.sched_setaffinity(0, cpus)
    _run_module()
