"""QMP for code that blocks. Any thread may use a monitor, and Ctrl-C may come at any moment."""

import asyncio
import logging
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from qemu.qmp import ExecuteError, QMPClient, QMPError

from sealbench.model.errors import HostError, NoAnswerError

_ANSWER_TIMEOUT = 30.0

# The library logs each lost connection, which here becomes an error with its cause.
logging.getLogger("qemu.qmp").addHandler(logging.NullHandler())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """On a thread of its own: an interrupt inside the library leaves it unable to disconnect."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="qmp", daemon=True).start()
    return loop


class Monitor:
    def __init__(self) -> None:
        self._loop = _event_loop()
        self._client = QMPClient()
        # A step that was given up must unwind before the next begins.
        self._turn = asyncio.Lock()
        self._steps: set[asyncio.Task[object]] = set()

    def connect(self, connection: socket.socket, timeout: float) -> None:
        self._run(lambda: self._client.connect(connection), timeout)

    def execute(self, command: str, arguments: dict[str, object] | None = None, stretch: float = 1) -> Any:
        try:
            return self._run(lambda: self._client.execute(command, arguments), stretch * _ANSWER_TIMEOUT)
        except ExecuteError as error:
            raise HostError(f"QEMU refused {command}: {error}") from None

    def wait_for_event(self, timeout: float) -> None:
        """A lost connection shows in the next command."""
        with suppress(NoAnswerError):
            self._run(self._client.events.get, timeout)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel_steps)
        with suppress(NoAnswerError):
            self._run(self._client.disconnect, _ANSWER_TIMEOUT)

    def _cancel_steps(self) -> None:
        for task in self._steps:
            task.cancel()

    def _run(self, step: Callable[[], Awaitable[object]], timeout: float) -> object:
        # An interrupt can break the lock of a concurrent Future, but not this queue.
        outcomes: SimpleQueue[object] = SimpleQueue()

        async def in_turn() -> object:
            async with asyncio.timeout(timeout), self._turn:
                return await step()

        def begin() -> None:
            task = self._loop.create_task(in_turn())
            self._steps.add(task)
            task.add_done_callback(end)

        def end(task: asyncio.Task[object]) -> None:
            self._steps.discard(task)
            outcomes.put(NoAnswerError() if task.cancelled() else task.exception() or task.result())

        self._loop.call_soon_threadsafe(begin)
        match outcomes.get():
            case QMPError() | OSError() | EOFError() as error if not isinstance(error, ExecuteError):
                raise NoAnswerError from error
            case BaseException() as other:
                raise other
            case result:
                return result
