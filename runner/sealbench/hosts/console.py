"""The output of a process or a guest: timed lines, capped in size, that can be waited for."""

import re
import threading
import time
from collections import deque
from dataclasses import dataclass

from sealbench.hosts.speed import Deadline

# The start explains a failure and the end holds the result, so the middle is what gets dropped.
HEAD_BYTES = 1 << 20
TAIL_BYTES = 1 << 20
_LONGEST_LINE = 1 << 16
_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[c78])|[\x00-\x08\x0b-\x1f\x7f]")


@dataclass(frozen=True)
class Line:
    # time.monotonic() when the runner read it.
    at: float
    text: str


class Console:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._head: list[Line] = []
        self._tail: deque[Line] = deque()
        self._head_bytes = self._tail_bytes = 0
        self._partial = b""
        self.dropped_lines = 0
        self.closed = False

    def feed(self, chunk: bytes) -> None:
        with self._changed:
            *complete, self._partial = (self._partial + chunk).split(b"\n")
            if len(self._partial) > _LONGEST_LINE:
                complete.append(self._partial)
                self._partial = b""
            for raw in complete:
                self._add(Line(time.monotonic(), _clean(raw)))
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            if self._partial:
                self.feed(b"\n")
            self.closed = True
            self._changed.notify_all()

    def _add(self, line: Line) -> None:
        if self._head_bytes < HEAD_BYTES:
            self._head.append(line)
            self._head_bytes += len(line.text) + 1
            return
        self._tail.append(line)
        self._tail_bytes += len(line.text) + 1
        while self._tail_bytes > TAIL_BYTES:
            self._tail_bytes -= len(self._tail.popleft().text) + 1
            self.dropped_lines += 1

    def find(self, pattern: str) -> Line | None:
        """The first line that matches a regular expression."""
        search = re.compile(pattern).search
        with self._changed:
            return next((line for line in (*self._head, *self._tail) if search(line.text)), None)

    def wait_for(self, pattern: str, timeout: float) -> Line | None:
        """Like `find`, but waits until there is such a line, the output ends, or time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self.find(pattern), timeout)
            return self.find(pattern)

    def wait_until(self, deadline: Deadline, pattern: str) -> Line | None:
        """Like `wait_for`, by a deadline that follows the machine's speed."""
        while (
            not (line := self.wait_for(pattern, deadline.left)) and not self.closed and not deadline.passed()
        ):
            pass
        return line or self.find(pattern)

    def text(self) -> str:
        with self._changed:
            lines = [line.text for line in self._head]
            if self.dropped_lines:
                lines.append(f"[{self.dropped_lines} lines left out]")
            lines += [line.text for line in self._tail]
            return "\n".join([*lines, _clean(self._partial)])

    def ending(self, count: int = 12) -> str:
        return "\n".join([line[:200] for line in self.text().splitlines() if line.strip()][-count:])


def _clean(raw: bytes) -> str:
    return _TERMINAL_CODES.sub("", raw.decode(errors="replace"))
