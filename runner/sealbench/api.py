"""Results for a notebook. See docs/reference/results.md."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sealbench.model.errors import SealbenchError
from sealbench.model.trial import Trial
from sealbench.report import data
from sealbench.report.model import Options, build_report, read_folders
from sealbench.store import Results

__all__ = ["SealbenchError", "Sweeps", "load"]


@dataclass(frozen=True)
class Sweeps:
    _sources: Sequence[Results]

    @property
    def trials(self) -> list[Trial]:
        """Every stored trial, valid or not."""
        return [trial for source in self._sources for trial in source.trials]

    def samples(self) -> list[dict[str, Any]]:
        """What `runner export --format json` prints."""
        return data.sample_records(self.trials)

    def rows(self, baseline: str | None = None) -> list[dict[str, Any]]:
        """The rows of `runner report --format json`: means, ratios, intervals and verdicts."""
        return data.row_records(build_report(self._sources, Options(baseline=baseline)))


def load(*folders: str | os.PathLike[str]) -> Sweeps:
    """Read results folders, or the newest sweep in results/ when none is named."""
    return Sweeps(read_folders([Path(folder) for folder in folders]))
