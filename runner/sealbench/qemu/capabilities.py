"""What a QEMU can do, by its own word. Versions mislead, as vendors add features to old ones."""

import json
from functools import cache
from typing import Any

from sealbench.hosts import Host


def _ask(host: Host, qemu: str, command: str, **arguments: str) -> Any:
    """The list that a QEMU without a machine answers; empty where it does not run or refuses."""
    question = {"execute": command, "arguments": arguments, "id": "answer"}
    requests = ({"execute": "qmp_capabilities"}, question, {"execute": "quit"})
    argv = [qemu, "-machine", "none", "-nodefaults", "-no-user-config", "-display", "none", "-qmp", "stdio"]
    done = host.run(argv, stdin="".join(f"{json.dumps(each)}\n" for each in requests).encode())
    for line in done.text.splitlines():
        try:
            reply = json.loads(line)
        except ValueError:
            continue
        if isinstance(reply, dict) and reply.get("id") == question["id"]:
            return reply.get("return", [])
    return []


@cache
def has_object(host: Host, qemu: str, kind: str) -> bool:
    """The schema also lists objects that were not compiled in."""
    return kind in host.run([qemu, "-object", "help"]).text.split()


@cache
def object_options(host: Host, qemu: str, kind: str) -> frozenset[str]:
    """From the QMP schema, since `-object KIND,help` leaves some out."""
    schema = {each["name"]: each for each in _ask(host, qemu, "query-qmp-schema")}
    variants = schema[schema["object-add"]["arg-type"]].get("variants", ()) if "object-add" in schema else ()
    return frozenset(
        member["name"]
        for each in variants
        if each["case"] == kind
        for member in schema[each["type"]]["members"]
    )


@cache
def _properties(host: Host, qemu: str, kind: str) -> frozenset[str]:
    return frozenset(each["name"] for each in _ask(host, qemu, "qom-list-properties", typename=kind))


def cpu_options(host: Host, qemu: str) -> frozenset[str]:
    return _properties(host, qemu, "max-x86_64-cpu")


@cache
def cpu_models(host: Host, qemu: str) -> frozenset[str]:
    return frozenset(each["name"] for each in _ask(host, qemu, "query-cpu-definitions"))


def offers_unchanged_kernel(host: Host, qemu: str) -> bool:
    """QEMU edits a plain guest's kernel header. Together with -shim it began to offer the original too."""
    return "shim" in _properties(host, qemu, "machine")
