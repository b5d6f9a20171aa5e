"""Readiness and health: a real request, whose whole reply is checked."""

import http.client
import io
import re
import time
from dataclasses import dataclass, replace
from typing import Any

from sealbench.build.rootfs import Rootfs
from sealbench.hosts.network import Namespace
from sealbench.model.errors import HostError, SealbenchError, TrialError
from sealbench.model.workload import Probe, Server
from sealbench.runtimes.instance import Instance
from sealbench.trial.idle import IdleWatch

_NOT_LISTENING = 3
_REPLY_SECONDS = 20.0
# A wrong reply that does not say that the server is starting is most likely a mistake in its files.
_WRONG_REPLY_GRACE = 3.0
_STILL_STARTING = re.compile(rb"\A(?:HTTP/\S+ (?:5..|408|425|429)|-(?:LOADING|BUSY|TRYAGAIN|\w+DOWN)|\Z)")
_RETRY_SECONDS = 0.05
_HEADER_ROOM = 1 << 16
_LARGEST_REPLY = 1 << 30


class SilenceError(TrialError):
    """The server has ended or does not answer, as opposed to answering wrongly."""


def http_request(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: sealbench\r\nConnection: close\r\n\r\n".encode()


@dataclass(frozen=True)
class ProbeRequest:
    request: bytes
    # The whole body for HTTP, otherwise the whole reply.
    answer: bytes
    # None for a raw request.
    path: str | None = None
    # What the server prints before it is asked. Without a request, that is all there is to know.
    ready: str | None = None

    @classmethod
    def for_server(cls, server: Server, probe: Probe | None, root: Rootfs) -> "ProbeRequest":
        """`probe` stands in for the server's own."""
        probe = probe or server.probe
        return replace(cls.of(probe, root) if probe else cls(b"", b""), ready=server.ready)

    @classmethod
    def of(cls, probe: Probe, root: Rootfs) -> "ProbeRequest":
        if probe.file and not root.file(probe.file).is_file():
            raise SealbenchError(f"the probe's file {probe.file} is not in the rootfs", "fix workload.toml")
        answer = root.file(probe.file).read_bytes() if probe.file else (probe.expect or "").encode()
        if probe.path is None:
            return cls((probe.send or "").encode(), answer)
        return cls(http_request(probe.path), answer, probe.path)

    def fault(self, reply: bytes) -> str | None:
        if not reply:
            return "the server accepted the connection and sent nothing"
        if self.path is not None:
            try:
                reply = _http_body(reply)
            except TrialError as error:
                return error.message
        if reply == self.answer:
            return None
        return (
            f"the server's reply is wrong: {len(reply)} bytes {reply[:40]!r}, "
            f"not {len(self.answer)} bytes {self.answer[:40]!r}"
        )


class _Recorded:
    """Stands in for the socket that http.client reads from."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def makefile(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.data)


def _http_body(reply: bytes) -> bytes:
    recorded: Any = _Recorded(reply)
    response = http.client.HTTPResponse(recorded)
    try:
        response.begin()
        body = response.read()
    except http.client.HTTPException as error:
        raise TrialError(f"the server's reply is not whole HTTP ({error!r})") from None
    if not http.client.OK <= response.status < http.client.MULTIPLE_CHOICES:
        raise TrialError(f"the server answered with status {response.status}")
    return body


@dataclass(frozen=True)
class Prober:
    """Asks from the bridge's own address, so that the client VM's slowness is not in the answer."""

    switch: Namespace
    program: str
    address: str
    port: int

    def exchange(
        self, request: bytes, reply_bytes: int, connect_seconds: float = _REPLY_SECONDS
    ) -> bytes | None:
        """Up to `reply_bytes` of the reply, or None when nothing accepts the connection."""
        patience = self.switch.host.patience
        limits = (self.port, patience(connect_seconds), patience(_REPLY_SECONDS), reply_bytes)
        argv = [*self.switch.enter, self.program, self.address, *map(str, limits)]
        done = self.switch.host.run(argv, stdin=request, timeout=connect_seconds + 2 * _REPLY_SECONDS)
        if done.status == _NOT_LISTENING:
            return None
        if not done.ok:
            raise HostError(f"the probe {done.failure}")
        return done.stdout

    def _ask(self, question: ProbeRequest, connect_seconds: float) -> bytes | None:
        room = 2 * len(question.answer) + _HEADER_ROOM if question.path else len(question.answer)
        return self.exchange(question.request, room, connect_seconds)

    def _ask_patiently(self, question: ProbeRequest) -> bytes | None:
        """Silence counts only if the host has not become slower meanwhile."""
        speed = self.switch.host.speed
        stretch, reply = speed.stretch, self._ask(question, _REPLY_SECONDS)
        if not reply:
            speed.measure()
        return reply if reply or speed.stretch < 2 * stretch else self._ask(question, _REPLY_SECONDS)

    def check(self, question: ProbeRequest, instance: Instance) -> None:
        """Raises TrialError unless a server that was up still answers correctly."""
        if not question.request and not instance.failure():
            return
        reply = None if instance.failure() else self._ask_patiently(question)
        fault = "the server no longer accepts connections" if reply is None else question.fault(reply)
        if fault and (not reply or instance.failure()):
            raise SilenceError(instance.failure() or fault)
        if fault:
            raise TrialError(fault)

    def body_bytes(self, path: str) -> int | None:
        """The size of the body at a path that has no probe; None where it varies."""
        try:
            replies = (self.exchange(http_request(path), _LARGEST_REPLY) or b"" for _ in range(3))
            sizes = {len(_http_body(reply)) for reply in replies}
        except TrialError as error:
            raise TrialError(f"at {path}, {error}") from None
        if 0 in sizes:
            raise TrialError(f"at {path}, the server's reply has an empty body")
        return sizes.pop() if len(sizes) == 1 else None

    def wait_until_ready(
        self, question: ProbeRequest, instance: Instance, deadline: float, *, patient: bool = False
    ) -> None:
        """With `patient`, even a plainly wrong reply is waited out until the deadline."""
        idle = IdleWatch(instance, deadline - instance.started)
        while question.ready and not instance.console.wait_for(re.escape(question.ready), 0.25):
            if failure := instance.failure():
                raise TrialError(failure)
            idle.check()
            if time.monotonic() > deadline:
                raise TrialError(f"it did not print {question.ready!r} in time")
        if question.request:
            self._wait_for_reply(question, instance, deadline, idle, patient)

    def _wait_for_reply(
        self, question: ProbeRequest, instance: Instance, deadline: float, idle: IdleWatch, patient: bool
    ) -> None:
        fault: str | None = f"nothing listened on port {self.port} in time"
        given_up = deadline
        while time.monotonic() < given_up:
            reply = self._ask(question, connect_seconds=0.25)
            if reply is not None and (fault := question.fault(reply)) is None:
                return
            if failure := instance.failure():
                raise TrialError(failure)
            if reply is None:
                idle.check()
                continue
            grace_ends = min(given_up, time.monotonic() + instance.host.patience(_WRONG_REPLY_GRACE))
            given_up = deadline if patient or _STILL_STARTING.match(reply) else grace_ends
            time.sleep(_RETRY_SECONDS)
        raise TrialError(f"{fault}: raise start_timeout if it is just slow")
