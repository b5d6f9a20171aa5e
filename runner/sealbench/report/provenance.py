"""Where a sweep's figures came from, and how to get them again."""

import shlex
from pathlib import PurePath

from sealbench.analysis.changes import provenance
from sealbench.report.document import Column, ReportSection, grouped
from sealbench.store import Results
from sealbench.store.folder import INPUTS


def repeat_command(results: Results) -> str:
    """Without kept inputs it is the sweep's own command, with its seed and without its folder."""
    record = results.record
    if (results.files / INPUTS).is_dir():
        hosts = ["--hosts", PurePath(record.hosts_file).name] if record.hosts_file else []
        return shlex.join(["runner", "sweep", "--repeat", str(results.path), *hosts])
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
    commit = (
        {"commit of sealbench": results.record.sealbench_commit} if results.record.sealbench_commit else {}
    )
    facts = {"created": results.record.created} | commit | provenance(results.record)
    parts = ((key.partition("."), value) for key, value in facts.items())
    rows = grouped((head if rest else "sweep", (rest or head, value)) for (head, _, rest), value in parts)
    return ReportSection(str(results.path), columns=(Column("what"), Column("value")), groups=rows)
