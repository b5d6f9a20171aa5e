"""How the time and memory for a table grow with the samples, which are invented."""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.commands import RUNNER, timed
from benchmarks.figures import Figure, under
from benchmarks.yardstick import in_yardsticks
from sealbench.model.trial import Conditions, Measurement, Sample, SweepRecord, Trial
from sealbench.store import ResultsFolder, timestamp

_WORKLOADS = ("redis", "nginx", "node", "memcached", "vault")
_TARGETS = ("native", "microvm", "vm", "unikraft", "gramine")
_SCENARIOS = ("read", "write")
_METRICS = ("throughput", *(f"rate_{number}" for number in range(9)))
_SAMPLES_A_ROUND = len(_WORKLOADS) * len(_TARGETS) * len(_SCENARIOS) * len(_METRICS)


def scaling(folder: Path) -> Iterator[Figure]:
    small, large = (_invent(folder / str(samples), samples) for samples in (100_000, 1_000_000))
    runs = [(*_table_cost(small), *_table_cost(large)) for _ in range(3)]
    seconds, memory, large_seconds, large_memory = map(median, zip(*runs, strict=True))
    yield in_yardsticks("A table from 100,000 samples", lambda: _table_cost(small)[0], 50, rounds=7)
    yield under("A table from 100,000 samples: memory", memory / 1e6, 500, " MB")
    yield under("Ten times the samples: time", large_seconds / seconds, 12, " times")
    yield under("Ten times the samples: memory", large_memory / memory, 12, " times")


def _invent(path: Path, samples: int) -> Path:
    noise = random.Random(1)

    def measured(scenario: str) -> Measurement:
        figures = (
            Sample(metric=metric, unit="1/s", value=noise.lognormvariate(10, 0.05), better="higher")
            for metric in _METRICS
        )
        return Measurement(scenario=scenario, samples=tuple(figures))

    results = ResultsFolder.create(path, SweepRecord(sealbench_version="0", created=timestamp()))
    for number in range(1, samples // _SAMPLES_A_ROUND + 1):
        trials = [
            Trial(
                id=f"{number}-{workload}-{target}",
                round=number,
                workload=workload,
                target=target,
                flags=("simulated",),
                conditions=Conditions(cpu_model="Invented", vcpus=1, memory=1 << 30),
                measurements=tuple(map(measured, _SCENARIOS)),
            )
            for workload, target in product(_WORKLOADS, _TARGETS)
        ]
        results.append(trials)
    return path


def _table_cost(results: Path) -> tuple[float, float]:
    """Seconds, and peak bytes."""
    # A child's peak includes its parent's, so the parent must be small.
    peak = results.with_suffix(".peak")
    seconds = timed("time", "--format=%M", f"--output={peak}", RUNNER, "report", results)
    return seconds, int(peak.read_text()) * 1024
