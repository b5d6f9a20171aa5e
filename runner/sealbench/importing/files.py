"""From a file that a user names to the trials in it."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sealbench.importing.tables import REQUIRED, read_table
from sealbench.model.documents import read_text
from sealbench.model.errors import SealbenchError, unknown
from sealbench.model.trial import Trial
from sealbench.tools import FORMATS
from sealbench.tools.base import Reading, Run
from sealbench.tools.delimited import find_table
from sealbench.tools.figures import UnreadableError

# memtier_benchmark's JSON, the largest output read, grows by about 4 MB an hour.
MAX_IMPORT_BYTES = 64 << 20
TABLE = "table"

_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]{0,30}[ -/]?[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\(B)")
_RATE = re.compile(r"/rate=\d+")


@dataclass(frozen=True)
class Labels:
    """What the command line says about the files."""

    target: str = ""
    workload: str = ""
    scenario: str = ""
    tool: str = ""


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    # Without ids, in the file's order.
    trials: tuple[Trial, ...]
    # True when nothing but the file's name gave the target.
    guessed_target: bool = False


def read_sources(paths: list[Path], labels: Labels) -> list[Source]:
    if labels.tool and labels.tool not in (*FORMATS, TABLE):
        raise unknown("tool", labels.tool, (*FORMATS, TABLE), "--tool")
    texts = [(path, _read_pasted(path)) for path in paths]
    parsed = [_parse(path, text, labels) for path, text in texts]
    curves = _curves([runs for runs in parsed if isinstance(runs, dict)])
    sources = []
    for (path, text), found in zip(texts, parsed, strict=True):
        if isinstance(found, list):
            sources.append(Source(path, text, tuple(found)))
            continue
        trials = tuple(
            _trial(run, tool, labels, labels.target or path.stem, curves)
            for tool, runs in found.items()
            for run in runs
        )
        sources.append(Source(path, text, trials, guessed_target=not labels.target))
    return sources


def _read_pasted(path: Path) -> str:
    text = _TERMINAL_CODES.sub("", read_text(path, MAX_IMPORT_BYTES))
    # Files that were joined keep their byte-order marks, and web pages pad with no-break spaces.
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u00a0", " "))


def _parse(path: Path, text: str, labels: Labels) -> list[Trial] | dict[str, list[Run]]:
    """The trials of a table, or the runs of each tool."""
    tool = TABLE
    try:
        if labels.tool in ("", TABLE) and (table := find_table(text, REQUIRED, least=4)):
            return read_table(table, _table_defaults(labels))
        found = {}
        for tool, known in FORMATS.items():
            if labels.tool in ("", tool) and (runs := known.read(text)):
                found[tool] = runs
        if found:
            return found
        tool = TABLE
        if labels.tool in ("", TABLE) and (table := find_table(text, REQUIRED, least=2)):
            return read_table(table, _table_defaults(labels))
    except UnreadableError as error:
        kind = "a table" if tool == TABLE else f"output of {tool}"
        raise SealbenchError(f"{path}, read as {kind}: {error}", "nothing was imported") from None
    raise _unrecognised(path, text, labels.tool)


def _table_defaults(labels: Labels) -> dict[str, str]:
    return {"target": labels.target, "workload": labels.workload, "scenario": labels.scenario}


def _unrecognised(path: Path, text: str, tool: str) -> SealbenchError:
    if not text.strip():
        return SealbenchError(f"{path} is empty", "a tool that fails may print only to standard error")
    begins = text.lstrip()[:80].partition("\n")[0]
    if tool:
        return SealbenchError(
            f"{path} is not {'a table' if tool == TABLE else 'output of ' + tool}: it begins {begins!r}",
            "without --tool, the tool is recognised from the text",
        )
    return SealbenchError(
        f"{path} holds no results that sealbench can read: it begins {begins!r}",
        f"give the output of {', '.join(FORMATS)}, or a table with the columns {', '.join(REQUIRED)}",
    )


def _curves(files: list[dict[str, list[Run]]]) -> set[str]:
    """The scenarios that were run at several rates, named without their rate."""
    points = defaultdict(set)
    for reading in (reading for file in files for runs in file.values() for run in runs for reading in run):
        name = reading.measurement.scenario
        if _RATE.search(name):
            points[_RATE.sub("", name)].add(name)
    return {curve for curve, names in points.items() if len(names) > 1}


def _trial(run: Run, tool: str, labels: Labels, target: str, curves: set[str]) -> Trial:
    readings = [_labelled(reading, labels.scenario, curves, alone=len(run) == 1) for reading in run]
    return Trial(
        id="",
        round=None,
        workload=labels.workload or FORMATS[tool].workload,
        category=FORMATS[tool].category,
        target=target,
        measurements=tuple(reading.measurement for reading in readings),
        problems=tuple(
            f"{reading.measurement.scenario}: {problem}"
            for reading in readings
            for problem in reading.problems
        ),
    )


def _labelled(reading: Reading, scenario: str, curves: set[str], alone: bool) -> Reading:
    name = reading.measurement.scenario
    if _RATE.search(scenario) or (_RATE.search(name) and _RATE.sub("", name) in curves):
        reading = reading.as_curve_point()
    if not scenario:
        return reading
    # KEY=VALUE parts of the given name are parameters, as in a sweep's grid.
    given = {key: int(value) for key, value in re.findall(r"/(\w+)=([0-9]{1,12})(?=/|$)", scenario)}
    changes = {
        "scenario": scenario if alone else f"{name.partition('/')[0]}-{scenario}",
        "parameters": reading.measurement.parameters | given,
    }
    return Reading(reading.measurement.model_copy(update=changes), reading.problems)
