"""The JSON that pyperformance and pyperf write. One file is one run, with a scenario for each benchmark."""

from statistics import fmean
from typing import Any

from sealbench.model.trial import Measurement, Sample, Unit
from sealbench.tools.base import Format, Reading, Run
from sealbench.tools.embedded_json import json_objects, section
from sealbench.tools.figures import UnreadableError, slug

_NAME = "pyperformance"
_METRICS: dict[str, tuple[str, Unit]] = {
    "second": ("time", "s"),
    "byte": ("memory", "B"),
    "integer": ("count", ""),
}


def read_pyperf(text: str) -> list[Run]:
    # Google Benchmark and pytest-benchmark have "benchmarks" too.
    if '"runs"' not in text:
        return []
    return [_suite(document) for document in json_objects(text, "benchmarks")]


def _suite(document: dict[str, Any]) -> Run:
    common = section(document, "metadata")
    readings = tuple(_benchmark(each, common) for each in _tables(document, "benchmarks"))
    if len({reading.measurement.scenario for reading in readings}) < len(readings):
        raise UnreadableError("two of its benchmarks have the same name")
    return readings


def _tables(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = parent.get(key)
    if not isinstance(found, list) or not found or not all(isinstance(each, dict) for each in found):
        raise UnreadableError(f"it has no list of {key}")
    return found


def _benchmark(benchmark: dict[str, Any], common: dict[str, Any]) -> Reading:
    runs = _tables(benchmark, "runs")
    # pyperf moves each key up to the highest level at which it has one value.
    metadata = common | section(benchmark, "metadata") | section(runs[0], "metadata")
    name, kind = slug(str(metadata.get("name") or "")), str(metadata.get("unit", "second"))
    if not name:
        raise UnreadableError("a benchmark has no name")
    if kind not in _METRICS:
        raise UnreadableError(f"{name} has the unknown unit '{kind}'")
    version = metadata.get("performance_version", "")
    measurement = Measurement(scenario=name, tool=_NAME, tool_version=str(version))
    values = [value for run in runs for value in _values(run, name)]
    if not values:
        return Reading(measurement, ("it holds only calibration and warm-up, and no value",))
    if not all(0 < value < 1e30 for value in values):
        return Reading(measurement, ("a value is not a usable number",))
    metric, unit = _METRICS[kind]
    samples = (
        Sample(metric=metric, unit=unit, value=fmean(values), better="lower" if unit else None),
        Sample(metric="values", unit="", value=len(values)),
    )
    return Reading(measurement.model_copy(update={"samples": samples}))


def _values(run: dict[str, Any], name: str) -> list[float]:
    values = run.get("values", [])
    if not isinstance(values, list) or not all(type(value) in (int, float) for value in values):
        raise UnreadableError(f"{name} has values that are not numbers")
    return values


FORMAT = Format(read_pyperf, "pyperformance", "cpu")
