"""One file for a reviewer: a sweep's results, evidence and inputs, without keys and tokens."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sealbench.build.digests import is_executable, walk
from sealbench.commands.named_secrets import NamedSecrets
from sealbench.report.provenance import repeat_command
from sealbench.store import Results, ResultsFolder
from sealbench.store.archive import CHECKSUMS, write_archive
from sealbench.store.folder import INPUTS, RECORD_FILE, TRIALS_FILE
from sealbench.sweep.inputs import PRIVATE_KEY
from sealbench.sweep.repeat import files_left_out
from sealbench.tee.evidence import REPORT

_KEPT = (RECORD_FILE, TRIALS_FILE, INPUTS, "raw")


def archive(folder: Path, file: Path) -> list[str]:
    """Gives what the user should know before passing it on."""
    results = ResultsFolder(folder).read()
    secrets, members, notes = NamedSecrets.of(results), [], list(_identifying(results))
    for name, path in walk(results.files):
        if name.partition("/")[0] not in _KEPT or path.is_symlink() or not path.is_file():
            continue
        data = path.read_bytes()
        if PRIVATE_KEY.search(data) and name not in (RECORD_FILE, TRIALS_FILE):
            notes.append(f"Left out: {name}: it holds a private key.")
        else:
            # Signed evidence holds none, and must not change.
            members.append((name, data if name.endswith(".bin") else secrets.hide(data), is_executable(path)))
    notes += [*(f"Left out: {line}." for line in files_left_out(results)), *secrets.notes()]
    if results.record.plan and not (results.files / INPUTS).is_dir():
        notes.append("This sweep kept no workload files, and only the versions of its main packages.")
        notes.append(f"Where its own files are, this repeats it: {repeat_command(results)}")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_archive(file, [("README.txt", _readme(results, file, notes).encode(), False), *members])
    return notes


def _identifying(results: Results) -> Iterator[str]:
    provenance, things = results.record.provenance, []
    if isinstance(host := provenance.get("host"), dict):
        things.append(f"{RECORD_FILE} has the machine's {', '.join(key.replace('_', ' ') for key in host)}")
    if isinstance(hosts := provenance.get("hosts"), dict):
        things.append(f"it names the hosts {', '.join(hosts)}, whose addresses are in the commands")
    things.append("paths in commands and messages may hold a user's name")
    if any(results.files.glob(f"raw/*/*{REPORT}")):
        things.append("the hardware's reports and certificates identify its very chip")
    yield f"What identifies the machine: {'; '.join(things)}."


def _readme(results: Results, file: Path, notes: list[str]) -> str:
    record, name = results.record, shlex.quote(file.name)
    commands = [f"runner report {name}", f"runner verify {name}"]
    inputs = []
    if (results.files / INPUTS).is_dir():
        commands.append(repeat_command(replace(results, path=Path(file.name), unpacked=results.files)))
        inputs.append(f"{INPUTS}/ has the plan, the workloads and the package versions.")
    return "\n".join(
        [
            f"A sweep of {len(results.trials)} trials, begun {record.created}",
            f"by sealbench {record.sealbench_version} {record.sealbench_commit}".strip(),
            "",
            "These commands read this file as it is:",
            *(f"    {command}" for command in commands),
            "",
            f"{TRIALS_FILE} has the figures, and raw/ the output and evidence behind them.",
            *inputs,
            f"`sha256sum -c {CHECKSUMS}` checks them all.",
            "",
            *notes,
            "",
        ]
    )
