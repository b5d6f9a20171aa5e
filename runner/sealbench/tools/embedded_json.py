"""JSON objects among other text: warnings before them, prompts between them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sealbench.tools.figures import UnreadableError

# C programs print these where JSON has no word.
_NOT_FINITE = re.compile(r'(?<=":)[ \t]*-?(?:nan|inf)\b')


def json_objects(text: str, marker: str) -> Iterator[dict[str, Any]]:
    """Each object that has the key `marker` and stands by itself or in a list."""
    if f'"{marker}"' in text:
        yield from (part for part in objects_and_text(text) if isinstance(part, dict) and marker in part)


def objects_and_text(text: str) -> Iterator[dict[str, Any] | str]:
    """The objects, and the text around them, in order."""
    text = _NOT_FINITE.sub("NaN", text)
    opening = re.compile(r'\{\s*"')
    decoder = json.JSONDecoder()
    position = taken = 0
    while start := opening.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            line_start = text.rfind("\n", 0, start.start()) + 1
            if not text[line_start : start.start()].strip("[, \t"):
                raise UnreadableError(f"its JSON is damaged or cut short: {error}") from None
            # Part of another line, such as a request's body in a pasted command.
            position = text.find("\n", start.end()) + 1 or len(text)
            continue
        yield text[taken : start.start()]
        yield value
        taken = position
    yield text[taken:]


def number(table: object, *path: str) -> float:
    """The number at `path`, which must be there."""
    value = table
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if not isinstance(value, float) and (type(value) is not int or abs(value) >= 2**64):
        raise UnreadableError(f"it has no number at {' > '.join(path)}")
    return float(value)


def count(table: object, *path: str) -> int:
    value = number(table, *path)
    if not value.is_integer() or not 0 <= value < 2**64:
        raise UnreadableError(f"it has no count at {' > '.join(path)}")
    return int(value)


def section(table: dict[str, Any], key: str) -> dict[str, Any]:
    """The object at `key`, empty where there is none."""
    value = table.get(key)
    return value if isinstance(value, dict) else {}
