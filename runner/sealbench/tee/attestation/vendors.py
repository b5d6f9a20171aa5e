"""AMD's certificates and Intel's collateral from the services that the user has named, with a cache."""

import hashlib
import http.client
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sealbench.model.settings import Settings
from sealbench.tee.evidence import EvidenceError, UnavailableError

TIMEOUT = 20.0
_ATTEMPTS = 3
_USUAL_WAIT = 10
_LONGEST_WAIT = 60
# After a failure, the trials of the next minutes neither wait for the service nor add to its load.
_REST = 300.0
_LARGEST_ANSWER = 1 << 20


class NotFoundError(UnavailableError):
    """The service works, and has no such certificate."""


@dataclass(frozen=True)
class Vendors:
    settings: Settings

    @property
    def cache(self) -> Path:
        return self.settings.cache / "attestation"

    def obtain(
        self, identity: bytes, setting: str, fetch: Callable[[str], bytes], usable: Callable[[bytes], bool]
    ) -> bytes:
        """`fetch` gets the URL in `setting`. Nothing is contacted unasked, as a request may name the chip."""
        base: str | None = getattr(self.settings, setting)
        file = self._file(identity)
        if file.is_file() and usable(data := file.read_bytes()):
            return data
        if not base:
            raise UnavailableError(f"the setting {setting} names no service to get the certificates from")
        self.cache.mkdir(parents=True, exist_ok=True)
        failed = self._file(base.encode()).with_suffix(".failed")
        if failed.is_file() and time.time() - failed.stat().st_mtime < _REST:
            raise UnavailableError(failed.read_text(encoding="utf-8"))
        try:
            data = fetch(base.rstrip("/"))
            if not usable(data):
                raise EvidenceError("what it sent has expired, or this machine's clock is wrong")
        except (OSError, ValueError, http.client.HTTPException, EvidenceError) as error:
            # This text goes into the results, and an address may hold a password.
            cause = re.sub(r"\S*(://|@)\S*", "its address", one_line(error))
            reason = f"the service in {setting} failed: {cause or 'no answer'}"
            failed.write_text(reason, encoding="utf-8")
            raise UnavailableError(reason) from None
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(data)
        draft.replace(file)
        return data

    def _file(self, identity: bytes) -> Path:
        return self.cache / hashlib.sha256(identity).hexdigest()[:32]


def one_line(error: Exception) -> str:
    return " ".join(str(error).partition("Stack backtrace")[0].split())[:300]


def download(url: str, attempts: int = _ATTEMPTS) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT) as answer:
            return bytes(answer.read(_LARGEST_ANSWER))
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in (400, 404):
            raise NotFoundError(f"the service answers {error.code}") from None
        asked = error.headers.get("Retry-After", "")
        wait = int(asked) if asked.isdigit() else _USUAL_WAIT
        if error.code != 429 or attempts == 1 or wait > _LONGEST_WAIT:
            raise
    time.sleep(wait)
    return download(url, attempts - 1)
