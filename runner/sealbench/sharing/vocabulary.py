"""The words of sealbench's own source. Anybody would try them first, so a digest could not hide one."""

import re
from functools import cache
from pathlib import Path

from sealbench.sharing.shipped import shipped_files

NUMBER = "#"
_WORD = re.compile(r"[^\W\d](?:[\w'-]*[\w-])?|#")
# Where a string of the source goes on in the next line.
_CONTINUED = re.compile(r"""["']\s*\n\s*f?["']""")
_FIELD = re.compile(r"\{[^{}]*\}|(?<= )\d[\d.,]*%?(?= )")


@cache
def _text() -> str:
    """Its words in their order, with NUMBER for a number and for whatever a message fills in."""
    files = [*Path(__file__).parents[1].rglob("*.py"), *shipped_files()]
    source = "\n".join(file.read_text("utf-8", "replace") for file in files).replace("#", " ")
    messages = _FIELD.sub(f" {NUMBER} ", _CONTINUED.sub("", source))
    return f" {' '.join(_WORD.findall(f'{source} {messages}'))} "


@cache
def _words() -> frozenset[str]:
    return frozenset(_text().lower().split())


def is_word(text: str) -> bool:
    return text.lower() in _words()


def is_phrase(words: list[str]) -> bool:
    return f" {' '.join(words)} " in _text()
