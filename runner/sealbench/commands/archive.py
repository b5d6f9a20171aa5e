"""One file for a reviewer: a sweep's results, evidence and inputs, without keys and tokens."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sealbench.build.digests import is_executable, walk
from sealbench.model.documents import read_toml
from sealbench.model.errors import SealbenchError
from sealbench.report.provenance import repeat_command
from sealbench.store import Results, ResultsFolder
from sealbench.store.archive import CHECKSUMS, write_archive
from sealbench.store.folder import INPUTS, RECORD_FILE, TRIALS_FILE
from sealbench.sweep.inputs import PRIVATE_KEY
from sealbench.sweep.repeat import files_left_out
from sealbench.tee.evidence import REPORT

_SECRET_NAME = re.compile(
    r"authorization|cookie|token|secret|passw(or)?d|(api|access|private)[-_]?key", re.IGNORECASE
)
# Anything shorter would be found in figures and words, which must not change.
_SHORTEST_SECRET = 6
_HIDDEN = b"[hidden]"


def archive(folder: Path, file: Path) -> list[str]:
    """Gives what the user should know before passing it on."""
    results = ResultsFolder(folder).read()
    secrets, members, notes = _secrets(results), [], list(_identifying(results))
    for name, path in walk(results.files):
        if (
            name.partition("/")[0] not in (RECORD_FILE, TRIALS_FILE, INPUTS, "raw")
            or path.is_symlink()
            or not path.is_file()
        ):
            continue
        data = path.read_bytes()
        if PRIVATE_KEY.search(data) and name not in (RECORD_FILE, TRIALS_FILE):
            notes.append(f"Left out: {name}: it holds a private key.")
            continue
        for spelling in (
            each for secret in secrets for each in _spellings(secret) if not name.endswith(".bin")
        ):
            data = data.replace(spelling, _HIDDEN)
        members.append((name, data, is_executable(path)))
    notes += [f"Left out: {line}." for line in files_left_out(results)]
    if secrets:
        names = ", ".join(sorted(set(secrets.values())))
        notes.append(f"The value of {names} is hidden: put it back to repeat the sweep.")
    if results.record.plan and not (results.files / INPUTS).is_dir():
        notes.append("This sweep kept no workload files, and only the versions of its main packages.")
        notes.append(f"Where its own files are, this repeats it: {repeat_command(results)}")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_archive(file, [("README.txt", _readme(results, file, notes).encode(), False), *members])
    return notes


def _secrets(results: Results) -> dict[str, str]:
    """Values that the plan or a workload gives under a telling name, each with that name."""
    documents: list[object] = [results.record.plan]
    for file in (results.files / INPUTS).rglob("*.toml"):
        with suppress(SealbenchError):
            documents.append(read_toml(file))
    found = dict(_named_secrets(documents, ""))
    return {secret: found[secret] for secret in sorted(found, key=len, reverse=True)}


def _named_secrets(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _named_secrets(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from _named_secrets(each, name)
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        # Without "Bearer", so that it is found in a log too.
        secret = value.rpartition(" ")[2] if name.lower() == "authorization" else value
        if len(secret) >= _SHORTEST_SECRET and not secret.startswith(("/", "{")):
            yield secret, name


def _spellings(secret: str) -> Iterator[bytes]:
    """As it is, in JSON, and in a parameter's JSON inside a trial's."""
    quoted = json.dumps(secret)[1:-1]
    return (
        each.encode()
        for each in (json.dumps(quoted)[1:-1], quoted, json.dumps(secret, ensure_ascii=False)[1:-1], secret)
    )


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
