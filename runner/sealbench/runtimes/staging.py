"""The folder on the host that one start runs in."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sealbench.build.cache import Entry
from sealbench.hosts import Host
from sealbench.runtimes.base import IMAGE, OVERLAY_FOLDER


@contextmanager
def start_folder(host: Host, image: Entry, overlay: Mapping[str, bytes]) -> Iterator[str]:
    staged = host.stage(image.path, image.digest)
    with host.scratch() as folder:
        for name, data in overlay.items():
            host.put(f"{folder}/{OVERLAY_FOLDER}/{name}", data)
        # The folder around it is private; the overlay itself must be readable for nobody.
        script = 'cd "$1"; ln -s "$2" "$3"; mkdir -p "$4"; chmod -R a+rX "$4"'
        host.script(script, folder, staged, IMAGE, OVERLAY_FOLDER)
        yield folder
