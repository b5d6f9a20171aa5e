"""QMP against a real QEMU that has no guest."""

import gc
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from sealbench.hosts import LocalHost
from sealbench.model.errors import HostError
from sealbench.qemu.argv import QMP_SOCKET
from sealbench.qemu.machine import Machine
from sealbench.qemu.monitor import Monitor

HOST = LocalHost()
QEMU = f"qemu-system-x86_64 -machine none -display none -qmp unix:{QMP_SOCKET},server=on,wait=off".split()

pytestmark = pytest.mark.system


@pytest.fixture
def unconnected():
    """Makes connections to one QEMU, one after another."""

    @contextmanager
    def connection():
        with ExitStack() as cleanup:
            yield Machine(HOST, qemu.process, folder, cleanup, Monitor())

    with HOST.scratch() as folder, Machine.start(HOST, QEMU, folder) as qemu:
        with connection() as first:
            first.connect(time.monotonic() + 60)
        yield connection


def use(machine, commands):
    machine.connect(time.monotonic() + 60)
    return {machine.qmp("query-status")["status"] for _ in range(commands)}


def interrupt_after(seconds, machine):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    # Python drops an interrupt that lands in a finalizer.
    gc.disable()
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        use(machine, 10_000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        gc.enable()


def test_ctrl_c_at_any_moment_ends_the_connection_quietly(unconnected, caplog):
    for step in range(5, 60):
        with pytest.raises(KeyboardInterrupt), unconnected() as machine:
            interrupt_after(step * 1e-4, machine)
    with unconnected() as machine:
        assert use(machine, 1) == {"running"}
    gc.collect()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


def test_one_thread_connects_while_another_asks(unconnected):
    with HOST.scratch() as folder, Machine.start(HOST, QEMU, folder) as busy, ThreadPoolExecutor() as pool:
        use(busy, 1)
        asking = pool.submit(lambda: [busy.check_alive() for _ in range(500)])
        while not asking.done():
            with unconnected() as machine:
                assert use(machine, 1) == {"running"}
        asking.result()


def test_a_refused_command_gives_qemus_reason(unconnected):
    with unconnected() as machine:
        use(machine, 1)
        with pytest.raises(HostError, match="QEMU refused levitate: The command levitate has not been found"):
            machine.qmp("levitate")


def test_a_silent_qemu_ends_the_wait_at_the_deadline(unconnected):
    with unconnected() as machine:
        os.kill(machine.process.pid, signal.SIGSTOP)
        with pytest.raises(HostError, match="QEMU did not start in time"):
            machine.connect(time.monotonic() + 0.2)
        os.kill(machine.process.pid, signal.SIGCONT)


def test_a_message_before_the_greeting_does_not_fail_the_start(unconnected, monkeypatch):
    """QEMU does this too rarely to wait for, so a socket pair stands in for the first connection."""
    first, early = socket.socketpair()
    early.sendall(b'{"event": "RESUME", "timestamp": {"seconds": 0, "microseconds": 0}}\r\n')
    waiting, connect = [first], HOST.connect
    monkeypatch.setattr(HOST, "connect", lambda path: waiting.pop() if waiting else connect(path))
    with early, unconnected() as machine:
        assert use(machine, 1) == {"running"}
    assert not waiting
