"""Keeping an import from contradicting the folder that it goes into."""

from pathlib import Path

from sealbench.model.errors import SealbenchError
from sealbench.model.trial import IMPORTED, Sample, Trial


class Contents:
    """What a folder holds, as far as a new trial could contradict it."""

    def __init__(self, trials: list[Trial]) -> None:
        self._measured = {(trial.workload, trial.target) for trial in trials if IMPORTED not in trial.flags}
        self._units: dict[tuple[str, ...], str] = {}
        self._values: dict[tuple[object, ...], float] = {}
        for trial in trials:
            for measurement in trial.measurements:
                for sample in measurement.samples:
                    series = (trial.workload, measurement.scenario, sample.metric)
                    self._units[series] = sample.unit
                    if trial.round:
                        self._values[(*series, trial.target, trial.round)] = sample.value

    def admit(self, trial: Trial, path: Path) -> Trial | None:
        """The trial without the figures that its round already has; None if it has no others."""
        if (trial.workload, trial.target) in self._measured:
            raise SealbenchError(
                f"{path}: the folder holds {trial.workload} on {trial.target} as sealbench measured it",
                "give the imported target another name, so that the two are not averaged",
            )
        kept = []
        for measurement in trial.measurements:
            samples = [
                one for one in measurement.samples if self._is_new(trial, measurement.scenario, one, path)
            ]
            if samples or not measurement.samples:
                kept.append(measurement.model_copy(update={"samples": tuple(samples)}))
        return trial.model_copy(update={"measurements": tuple(kept)}) if kept else None

    def _is_new(self, trial: Trial, scenario: str, sample: Sample, path: Path) -> bool:
        series = (trial.workload, scenario, sample.metric)
        if (unit := self._units.get(series, sample.unit)) != sample.unit:
            raise SealbenchError(
                f"{path}: '{sample.metric}' is in '{sample.unit}' here, and in '{unit}' already",
                "fix the unit, or rename the metric",
            )
        held = self._values.get((*series, trial.target, trial.round))
        if held not in (None, sample.value):
            raise SealbenchError(
                f"{path}: round {trial.round} of {trial.workload} on {trial.target} "
                f"already has another value for '{sample.metric}'",
                "number further rounds on from the last, or import into a new folder",
            )
        return held is None
