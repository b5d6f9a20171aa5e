"""Every plot that a report has the figures for, as SVG, PDF or PNG."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib import style
from matplotlib.figure import Figure

from sealbench.analysis.cells import unique
from sealbench.model.errors import unknown
from sealbench.report.document import printable
from sealbench.report.model import StudyReport
from sealbench.report.plots import bars, canvas, latencies, overheads
from sealbench.store.writing import replace_files

# Without a date, the same results give the same bytes.
_METADATA: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
_TOPICS = {
    "overhead": ("Overhead", overheads.overheads),
    "curve": ("Throughput against latency", latencies.throughput_curves),
    "percentiles": ("Latency percentiles", latencies.percentiles),
    "ladder": ("Ladder", overheads.ladders),
    "cpu": ("CPU use", bars.cpu_use),
    "exits": ("Exits by reason", bars.exits),
    "boot": ("Boot phases", bars.boot_phases),
    "trusted-code": ("Performance against trusted code", overheads.trusted_code),
    "cost": ("Cost of each goal", bars.costs),
}


@dataclass(frozen=True)
class Picture:
    # Safe as a file's name, and unique in its report.
    name: str
    topic: str
    description: str
    files: dict[str, bytes]


def draw(report: StudyReport, formats: Sequence[str]) -> list[Picture]:
    palette = canvas.Palette(report.study)
    workloads = unique(row.cell.figure.workload for row in report.rows)
    pictures = []
    taken: Counter[str] = Counter()
    with style.context(["default", canvas.STYLE]), warnings.catch_warnings():
        # A name in a script that the font lacks is still right in the SVG, where the viewer picks the font.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for key, (topic, plots) in _TOPICS.items():
            for workload in workloads:
                for plot in plots(report, workload, palette):
                    stem = f"{key}-{re.sub(r'[^a-z0-9]+', '-', workload.lower())[:60].strip('-')}"
                    taken[stem] += 1
                    name = stem if taken[stem] == 1 else f"{stem}.{taken[stem]}"
                    if unfinished := " ".join(printable(str(each)) for each in report.unfinished):
                        plot.figure.text(0.005, 0.003, unfinished, size=7, va="bottom", parse_math=False)
                    files = {form: _encode(plot.figure, form) for form in formats}
                    pictures.append(Picture(name, topic, f"{plot.title}. {plot.caption}", files))
    return pictures


def _encode(figure: Figure, form: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=form, dpi=200, metadata=_METADATA[form])
    return file.getvalue()


def save_plots(report: StudyReport, folder: Path, formats: Sequence[str]) -> list[Path]:
    """In every format when none is named."""
    for form in formats:
        if form not in _METADATA:
            raise unknown("plot format", form, _METADATA)
    folder.mkdir(parents=True, exist_ok=True)
    pictures = draw(report, formats or list(_METADATA))
    files = {folder / f"{each.name}.{form}": data for each in pictures for form, data in each.files.items()}
    replace_files(files)
    return list(files)
