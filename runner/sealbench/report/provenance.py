"""Where a sweep's figures came from, and how to get them again."""

import shlex
from pathlib import PurePath

from sealbench.analysis.changes import provenance
from sealbench.model.trial import SweepRecord
from sealbench.report.document import Column, ReportSection, grouped
from sealbench.store import Results


def repeat_command(record: SweepRecord) -> str:
    """The sweep's command with its seed, and without the folder that it has already filled."""
    if "sweep" not in record.command:
        return shlex.join(record.command)
    start = record.command.index("sweep")
    program = PurePath(record.command[0]).name
    words = ["sealbench" if program == "sealbench" else "runner"]
    rest = iter(record.command[start:])
    for word in rest:
        if word in ("--out", "--seed"):
            next(rest, None)
        elif not word.startswith(("--out=", "--seed=")):
            words.append(word)
    return shlex.join(words if record.seed is None else [*words, "--seed", str(record.seed)])


def provenance_section(results: Results) -> ReportSection:
    facts = {"created": results.record.created} | provenance(results.record)
    parts = ((key.partition("."), value) for key, value in facts.items())
    rows = grouped((head if rest else "sweep", (rest or head, value)) for (head, _, rest), value in parts)
    return ReportSection(str(results.path), columns=(Column("what"), Column("value")), groups=rows)
