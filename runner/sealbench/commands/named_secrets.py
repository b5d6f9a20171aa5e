"""Values that a plan or a workload gives under a name such as "token", which an archive must not pass on."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from sealbench.model.documents import read_toml
from sealbench.model.errors import SealbenchError
from sealbench.model.hiding import HIDDEN
from sealbench.store import Results
from sealbench.store.folder import INPUTS

_SECRET_NAME = re.compile(
    r"authorization|cookie|token|secret|passw(or)?d|(api|access|private)[-_]?key", re.IGNORECASE
)
_SHORTEST = 6
_FREE_TEXT: Any = {
    "problems": True,
    "details": True,
    "measurements": {"__all__": {"parameters", "notes", "absent"}},
}


@dataclass(frozen=True)
class NamedSecrets:
    # Value -> its name.
    hidden: dict[str, str]
    # Replacing these would change a figure, a name or a key, as with the password "postgres".
    kept: dict[str, str]

    @classmethod
    def of(cls, results: Results) -> Self:
        documents: list[object] = [results.record.plan]
        for file in (results.files / INPUTS).rglob("*.toml"):
            with suppress(SealbenchError):
                documents.append(read_toml(file))
        found = {secret: name for name, value in _pairs(documents, "") if (secret := _secret_in(name, value))}
        stored = [results.record.model_dump(), *(trial.model_dump() for trial in results.trials)]
        fixed = "\n".join(
            [
                *{name for name, _ in _pairs([documents, stored], "")},
                *(trial.model_dump_json(exclude=_FREE_TEXT) for trial in results.trials),
            ]
        )
        kept = {secret: name for secret, name in found.items() if len(secret) < _SHORTEST or secret in fixed}
        return cls({secret: name for secret, name in found.items() if secret not in kept}, kept)

    def hide(self, data: bytes) -> bytes:
        for secret in sorted(self.hidden, key=len, reverse=True):
            # In a parameter's JSON inside a trial's, in JSON or TOML, and as it is.
            quoted = json.dumps(secret)[1:-1]
            for each in (
                json.dumps(quoted)[1:-1],
                quoted,
                json.dumps(secret, ensure_ascii=False)[1:-1],
                secret,
            ):
                data = data.replace(each.encode(), HIDDEN.encode())
        return data

    def notes(self) -> Iterator[str]:
        if names := ", ".join(sorted(set(self.hidden.values()))):
            yield f"The value of {names} is hidden: put it back to repeat the sweep."
        if names := ", ".join(sorted(set(self.kept.values()))):
            yield f"The value of {names} is NOT hidden: it is too short, or also a name or a figure here."


def _pairs(value: object, name: str) -> Iterator[tuple[str, object]]:
    """Every value at any depth, with the key that it stands under."""
    yield name, value
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _pairs(each, key)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _pairs(each, name)


def _secret_in(name: str, value: object) -> str | None:
    # A path or a placeholder only says where the secret is.
    if not isinstance(value, str) or not _SECRET_NAME.search(name) or value.startswith(("/", "{")):
        return None
    # Without "Bearer", so that it is found in a log too.
    return value.rpartition(" ")[2] if name.lower() == "authorization" else value
