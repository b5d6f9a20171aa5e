"""The target's CPU time and memory over a measured window."""

from dataclasses import replace

from sealbench.hosts.usage import Usage
from sealbench.model.quantities import format_size
from sealbench.model.trial import Sample
from sealbench.runtimes.instance import Instance
from sealbench.sweep.cells import Cell
from sealbench.sweep.record import with_samples
from sealbench.tools.base import Reading


def start_times(instance: Instance, ready_at: float) -> list[Sample]:
    """time_to_ready and its phases."""
    seconds = {"time_to_ready": ready_at - instance.started} | instance.boot_phases(ready_at)
    return [Sample(metric=metric, unit="s", value=value, better="lower") for metric, value in seconds.items()]


def with_resources(reading: Reading, cell: Cell, instance: Instance, used: Usage, seconds: float) -> Reading:
    """`used` holds the window's CPU time and the peak since the start."""
    # A run of fixed length gets no better by using less CPU, so these two have no direction.
    samples = [
        Sample(metric="cpu_time", unit="s", value=used.cpu_seconds),
        Sample(metric="cpu_use", unit="", value=used.cpu_seconds / seconds),
    ]
    measurement, problems = reading.measurement, reading.problems
    if cell.target.tee in cell.runtime.tees:
        absent = {"peak_memory": "the host cannot see how much private memory is in use"}
        measurement = measurement.model_copy(update={"absent": measurement.absent | absent})
    else:
        samples.append(Sample(metric="peak_memory", unit="B", value=used.peak_bytes, better="lower"))
        # The kernel limits each process alone; QEMU's own memory comes on top of a guest's.
        if not instance.accelerator and used.peak_bytes > cell.memory:
            problems += (f"it used more than its {format_size(cell.memory)}: raise `memory` in the plan",)
    return replace(reading, measurement=with_samples(measurement, samples), problems=problems)
