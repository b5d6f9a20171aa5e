"""Taking secrets out of what is stored."""

from collections.abc import Collection

HIDDEN = "[hidden]"
_TELLING_LENGTH = 8


def hide(text: str, secrets: Collection[str]) -> str:
    """A message may quote only the start of a line, so a secret's start is hidden too."""
    for secret in sorted(secrets, key=len, reverse=True):
        rest = secret
        while secret[:_TELLING_LENGTH] in text and len(rest) >= min(len(secret), _TELLING_LENGTH):
            text, rest = text.replace(rest, HIDDEN), rest[:-1]
    return text


def hide_in_bytes(data: bytes, secrets: Collection[str]) -> bytes:
    return hide(data.decode(errors="surrogateescape"), secrets).encode(errors="surrogateescape")
