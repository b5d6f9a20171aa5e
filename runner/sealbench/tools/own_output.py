"""Finding a number in the output of a user's own load tool."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jmespath

from sealbench.hosts import Completed
from sealbench.tools.figures import UnreadableError
from sealbench.tools.own_spec import Number

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# "1,234" could be either a thousand or one.
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3}){2,}", re.ASCII)


def find_number(place: Number, done: Completed) -> float | None:
    """The last one on standard output, or else on standard error: progress comes before a summary."""
    for text in (done.text, done.error_text):
        found: list[Any] = (
            re.findall(place.pattern, text, re.MULTILINE)
            if place.pattern
            else [each for each in _searched(place.json_path or "", text) if each is not None]
        )
        if found:
            return _as_number(found[-1])
    return None


def _searched(path: str, text: str) -> Iterator[Any]:
    """In each JSON document that begins a line."""
    decoder, position = json.JSONDecoder(), 0
    for start in re.finditer(r"^[{\[]", text, re.MULTILINE):
        if start.start() >= position:
            try:
                document, position = decoder.raw_decode(text, start.start())
                yield jmespath.search(path, document)
            except (ValueError, RecursionError):
                continue


def _as_number(value: object) -> float:
    text = str(value).strip()
    text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
    if not _DECIMAL.fullmatch(text):
        raise UnreadableError(f"{text[:40]!r} is not a plain number")
    return float(text)
