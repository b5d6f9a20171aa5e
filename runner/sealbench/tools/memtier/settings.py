"""The load of a memtier_benchmark run, from its command, its JSON or its table."""

import math
from fractions import Fraction
from typing import Any

from sealbench.model.trial import Scalar
from sealbench.tools.embedded_json import count
from sealbench.tools.figures import Figures
from sealbench.tools.pasted import CommandSyntax, setting

# The tool's own names of settings, where sealbench has others.
_NAMES = {"data_size": "value_size", "key_maximum": "keys", "rate_limit": "rate_limiting"}
_DEFAULTS: dict[str, Scalar] = {
    "connections": 200,
    "pipeline": 1,
    "value_size": 32,
    "ratio": "1:10",
    "rate": 0,
    "keys": 10_000_000,
    "key_minimum": 1,
    "key_pattern": "r:r",
    "data_size_pattern": "r",
    "protocol": "redis",
}
# The JSON lists every option, so here it is those that change the load that are named.
_CONFIGURED = (
    *("pipeline", "data_size", "ratio", "rate_limit", "protocol", "tls", "unix socket", "cluster_mode"),
    *("key_minimum", "key_maximum", "key_pattern", "key_stddev", "key_median", "key_zipf_exp"),
    *("data_size_range", "data_size_list", "data_size_pattern", "data_offset", "random_data", "data_import"),
    *("expiry_range", "reconnect_interval", "multi_key_get", "wait-ratio"),
)
COMMAND = CommandSyntax(
    "memtier_benchmark",
    switches="4 6 D R ipv4 ipv6 debug random-data tls tls-skip-verify show-config hide-histogram randomize "
    "print-all-runs distinct-client-seed data-verify verify-only generate-keys no-expiry cluster-mode",
    ignored="s server h host p port u uri 4 6 ipv4 ipv6 a authenticate select-db cert key cacert sni "
    "tls-skip-verify o out-file json-out-file hdr-file-prefix client-stats show-config hide-histogram "
    "print-percentiles print-all-runs D debug x run-count n requests test-time distinct-client-seed "
    "randomize key-prefix",
    names={"c": "clients", "t": "threads", "P": "protocol", "S": "unix_socket", "R": "random_data"}
    | {"d": "value_size", "data-size": "value_size", "key-maximum": "keys"},
)


def offered_rate(per_connection: int) -> int:
    """What one connection sends under --rate-limiting: whole batches, at most 50 a second."""
    batch = math.ceil(per_connection / 50)
    return per_connection // batch * batch


def configured_load(configuration: dict[str, Any]) -> dict[str, Scalar]:
    load: dict[str, Scalar] = {
        "connections": count(configuration, "clients") * count(configuration, "threads")
    }
    for key in _CONFIGURED:
        if (value := configuration.get(key)) and value not in ("false", "0:0"):
            text = f"{value:g}" if isinstance(value, float) else str(value)
            load[_NAMES.get(key, key.replace("-", "_").replace(" ", "_"))] = setting(text)
    return load


def apparent_ratio(writes: float, reads: float) -> dict[str, Scalar]:
    """--ratio, from a table's rates. Each connection begins with its writes, which skews a short run."""
    fewer, more = sorted((writes, reads))
    if not 0 <= fewer <= more < math.inf or not more:
        return {}
    if not fewer or more / fewer > 1e6:
        pair = (0, 1)
    elif 8.5 < reads / writes < 11:
        pair = (1, 10)
    else:
        times = Fraction(float(f"{more / fewer:.2g}")).limit_denominator(3 if more < 3 * fewer else 1)
        pair = (times.denominator, times.numerator)
    return {"ratio": ":".join(map(str, pair if writes < reads else reversed(pair)))}


def name_scenario(figures: Figures) -> None:
    load = dict(figures.parameters)
    connections, pace = load.get("connections"), load.get("rate_limiting")
    if isinstance(connections, int) and isinstance(pace, int) and pace:
        del load["rate_limiting"]
        load["rate"] = connections * pace
        figures.offered = float(connections) * offered_rate(pace)
    if load.get("key_minimum") == 0:
        del load["key_minimum"]
    figures.parameters = {key: load[key] for key in (*_DEFAULTS, *sorted(load)) if key in load}
    figures.name_after("memtier", **_DEFAULTS)
