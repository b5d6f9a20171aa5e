"""Load tools: one module a tool, which builds its command, parses its output and judges it."""

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from sealbench.tools.base import Tool

_CLASSES = {
    "iperf3": "iperf3:Iperf3",
    "memtier_benchmark": "memtier:Memtier",
    "ping": "ping:Ping",
    "redis-benchmark": "redis_benchmark:RedisBenchmark",
    "vault-benchmark": "vault_benchmark:VaultBenchmark",
    "vegeta": "vegeta:Vegeta",
    "wrk": "wrk:Wrk",
    "wrk2": "wrk2:Wrk2",
}


@cache
def _load(place: str) -> Tool[Any]:
    tool: Tool[Any] = resolve_name(f"{__name__}.{place}")()
    return tool


class _Tools(Mapping[str, Tool[Any]]):
    """Loads a tool's module on first use, since most commands need one or two."""

    def __getitem__(self, name: str) -> Tool[Any]:
        return _load(_CLASSES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


TOOLS = _Tools()
