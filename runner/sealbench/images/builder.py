"""What every build needs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from sealbench.images.cache import Cache
from sealbench.images.debian import Archive
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import Settings


@dataclass(frozen=True)
class Builder:
    settings: Settings
    cache: Cache
    archive: Archive
    # A plan may take its workloads' roots from another suite than the guests and the load tools.
    root_archive: Archive

    @classmethod
    def create(
        cls,
        settings: Settings,
        *,
        suite: str | None = None,
        refresh: bool = False,
        announce: Callable[[str], None] = lambda message: None,
    ) -> "Builder":
        """Touches neither the disk nor the network."""
        cache = Cache(settings.cache, announce)
        archive = Archive(cache, settings.suite, settings.mirror, refresh)
        return cls(settings, cache, archive, replace(archive, suite=suite) if suite else archive)

    def for_roots(self, suite: str | None = None) -> "Builder":
        """`suite` is one workload's own."""
        return replace(self, archive=replace(self.root_archive, suite=suite) if suite else self.root_archive)

    @contextmanager
    def meanwhile(self, *builds: Callable[["Builder"], object]) -> Iterator[None]:
        """Fill the cache on a second core. A build that fails here fails again for whoever needs it."""

        def fill() -> None:
            with suppress(SealbenchError, OSError):
                for build in builds:
                    build(self)

        # Before the second thread starts, so that --refresh fetches it once.
        _ = self.archive.index
        # A daemon, so that Ctrl-C does not wait for a download.
        thread = threading.Thread(target=fill, daemon=True)
        thread.start()
        try:
            yield
        except Exception:
            thread.join()
            raise
        thread.join()
