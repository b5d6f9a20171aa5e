"""Prints the seconds from a guest's command line to Redis's first reply, with no runner.

Run it in namespaces of its own, in a start folder. It uses nothing of sealbench.
usage: bare_qemu.py AGENT_SOCKET GUEST_COMMAND QEMU_ARGUMENT...
"""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

_HOST, _GUEST = "198.18.0.1", "198.18.0.10"
_POLL_SECONDS = 0.01
_LONGEST_SECONDS = 120


def _make_tap(qemu: list[str]) -> None:
    tap, mac = (re.findall(rf"\b{key}=([\w:]+)", " ".join(qemu))[0] for key in ("ifname", "mac"))
    commands = f"""tuntap add {tap} mode tap vnet_hdr
        address add {_HOST}/24 dev {tap}
        link set {tap} up
        neighbour add {_GUEST} lladdr {mac} dev {tap}"""
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)


def _run_in_guest(agent_socket: str, command: str) -> None:
    agent = socket.socket(socket.AF_UNIX)
    agent.connect(agent_socket)
    agent.settimeout(10 * _POLL_SECONDS)
    answer = b""
    while b"return" not in answer:
        agent.sendall(b'{"execute": "guest-ping"}\n')
        with suppress(TimeoutError):
            answer = agent.recv(1 << 16)
    script = f"ip address add {_GUEST}/24 dev eth0; ip link set eth0 up; exec {command} >/dev/console 2>&1"
    request = {"execute": "guest-exec", "arguments": {"path": "sh", "arg": ["-c", script]}}
    agent.sendall(json.dumps(request).encode() + b"\n")
    # The agent may still be answering pings, and would block on a closed socket.
    agent.settimeout(None)
    if not any(b'"pid"' in line for line in agent.makefile("rb")):
        sys.exit("the guest's agent has ended")


def _redis_answers() -> bool:
    with suppress(OSError), socket.create_connection((_GUEST, 6379), 5 * _POLL_SECONDS) as redis:
        redis.settimeout(10)
        redis.sendall(b"PING\r\n")
        return redis.recv(7) == b"+PONG\r\n"
    return False


def main(agent_socket: str, guest_command: str, *qemu: str) -> None:
    # As its namespace's first process, this one gets no signal that it does not handle.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Redis did not answer in {_LONGEST_SECONDS} s"))
    signal.alarm(_LONGEST_SECONDS)
    _make_tap(list(qemu))
    began = time.monotonic()
    guest = subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert guest.stdout
    if not any(b"@sealbench init" in line for line in guest.stdout):
        sys.exit("the guest did not boot")
    _run_in_guest(agent_socket, guest_command)
    while not _redis_answers():
        if guest.poll() is not None:
            sys.exit(f"the guest has ended:\n{guest.stdout.read()[-2000:].decode(errors='replace')}")
        time.sleep(_POLL_SECONDS)
    print(time.monotonic() - began)
    guest.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
