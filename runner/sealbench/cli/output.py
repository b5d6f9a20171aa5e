"""Data goes to standard output, messages to standard error."""

import json
import logging
import sys

log = logging.getLogger(__name__)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        # Looked up each time, since a progress bar replaces it.
        print(level + record.getMessage(), file=sys.stderr, flush=True)


def show_messages() -> None:
    logger = logging.getLogger("sealbench")
    logger.handlers = [_Messages()]
    logger.setLevel(logging.INFO)


def complain(message: str, hint: str = "") -> None:
    log.error(f"{message}\nhint: {hint}" if hint else message)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def split_names(values: list[str] | None) -> list[str]:
    """The names in a flag that may be repeated and may hold commas."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]
