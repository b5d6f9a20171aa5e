"""The progress of a long build, on standard error: a bar on a terminal, plain lines elsewhere."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0


@contextmanager
def progress_bar(what: str, share_done: Callable[[], float]) -> Iterator[None]:
    """`share_done` may be an estimate: the bar stays short of its end until the work has ended."""
    from rich.console import Console
    from rich.progress import Progress

    console, ended = Console(stderr=True), threading.Event()
    bar = Progress(console=console, transient=True, refresh_per_second=1, disable=not console.is_terminal)
    task = bar.add_task(what, total=1)

    def follow() -> None:
        tenths_said = 0
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            share = min(share_done(), 0.99)
            bar.update(task, completed=share)
            if bar.disable and int(10 * share) > tenths_said:
                tenths_said = int(10 * share)
                log.info(f"{what}: {tenths_said}0%")

    follower = threading.Thread(target=follow, daemon=True)
    with bar:
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()
