"""Reading which CPUs a host lets us use, grouped by physical core."""

import re
from collections.abc import Collection

from sealbench.hosts import Host

# The hardware threads of one physical core.
Core = tuple[int, ...]


def parse_cpu_list(text: str) -> list[int]:
    """Linux's notation, such as `0-3,8`."""
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def memory_nodes(host: Host) -> list[int]:
    """Empty where the kernel has no NUMA support."""
    return parse_cpu_list(host.read("/sys/devices/system/node/has_memory") or "")


def nodes_of(host: Host, cpus: Collection[int]) -> tuple[int, ...]:
    rows = re.findall(r"^(\d+),(\d*)$", host.check(["lscpu", "--parse=CPU,NODE"]), re.MULTILINE)
    return tuple(sorted({int(node or 0) for cpu, node in rows if int(cpu) in cpus}))


def read_topology(host: Host) -> list[Core]:
    """Cores in order of NUMA node, so that neighbours in the list share memory."""
    status = re.search(r"Cpus_allowed_list:\s*(\S+)", host.get("/proc/self/status").decode())
    allowed = set(parse_cpu_list(status[1] if status else "0"))
    cores: dict[tuple[int, ...], list[int]] = {}
    for row in host.check(["lscpu", "--parse=CPU,NODE,SOCKET,CORE"]).splitlines():
        if not row.startswith("#"):
            cpu, *place = (int(field or 0) for field in row.split(","))
            if cpu in allowed:
                cores.setdefault(tuple(place), []).append(cpu)
    return [tuple(cores[place]) for place in sorted(cores)]
