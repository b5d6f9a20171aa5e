"""Putting one start's OCI bundle together on its host."""

import json
from contextlib import ExitStack
from dataclasses import dataclass

from pydantic import JsonValue

from sealbench.build.cache import Image
from sealbench.build.links import resolved
from sealbench.hosts.cgroup import new_cgroup
from sealbench.hosts.process import Cgroup
from sealbench.model.settings import Settings
from sealbench.model.startable import HOST_NAME
from sealbench.runtimes.base import DATA_FOLDER, IMAGE, OVERLAY_FOLDER, Placement, Program
from sealbench.runtimes.container import HOSTS_FILE
from sealbench.runtimes.declared.oci import GATE, ROOT, Bundle, outermost
from sealbench.runtimes.scratch import SCRATCH_LINK, make_scratch

BUNDLE = "bundle"
_CGROUPS = "/sys/fs/cgroup"
# An ordinary user's folders already belong to the only id that the container has.
_GIVE = 'owner=$1; shift; for each; do mkdir -p "$each"; [ "$(id -u)" != 0 ] || chown "$owner" "$each"; done'


@dataclass(frozen=True)
class Prepared:
    # The file whose appearance lets a job start. Empty for a server.
    gate: str
    cgroup: Cgroup | None
    scratch: dict[str, JsonValue]


def write_bundle(
    settings: Settings, program: Program, image: Image, place: Placement, netns: str, stop: ExitStack
) -> Prepared:
    host, folder, own_root = place.host, f"{place.folder}/{BUNDLE}", image.path / ROOT
    # runc takes no path with a link in it.
    root = host.check(["realpath", f"{place.folder}/{IMAGE}/{ROOT}"]).strip()
    writable = {path: resolved(own_root, path) for path in outermost(list(program.writable))}
    hosts = (own_root / resolved(own_root, HOSTS_FILE).lstrip("/")).read_bytes()
    address = place.port.address if netns else "127.0.0.1"
    host.put(f"{folder}/hosts", hosts + f"\n{address} {HOST_NAME}\n".encode())
    host.script('cd "$1"; chmod 644 hosts; mkdir -m 755 gate', folder)
    scratch, disk = "", {}
    if program.scratch:
        disk = make_scratch(settings, program, place, stop, as_disk=False)
        scratch = host.check(["realpath", f"{place.folder}/{SCRATCH_LINK}"]).strip()
        folders = [scratch, *(f"{scratch}/.writable-{index}" for index in range(len(writable)))]
        host.script(_GIVE, "{}:{}".format(*program.workload.ids), *folders)
    if cgroup := stop.enter_context(new_cgroup(host)):
        # A file's pages are charged to whoever reads them first, which must not be the first trial.
        host.script('tar -cf - -C "$1" . | cat >/dev/null', root, timeout=600)
        host.put(f"{cgroup.folder}/memory.max", str(program.memory).encode())
    gate = "" if program.workload.server else f"{folder}/gate"
    bundle = Bundle(
        program,
        root,
        writable,
        hosts_file=f"{folder}/hosts",
        overlay=f"{place.folder}/{OVERLAY_FOLDER}",
        data={
            path: host.check(["realpath", f"{place.folder}/{DATA_FOLDER}/{number}"]).removesuffix("\n")
            for number, path in enumerate(program.workload.data)
        },
        gate=gate,
        scratch=scratch,
        netns=netns,
        cpus=place.cores.work,
        # A runtime removes the cgroup that it is given, and the one around it keeps the counts.
        cgroup=f"{cgroup.folder.removeprefix(_CGROUPS)}/container" if cgroup else "",
        is_root=host.check(["id", "-u"]).strip() == "0",
    )
    host.put(f"{folder}/config.json", json.dumps(bundle.config(), indent=1).encode())
    return Prepared(gate and f"{gate}/{GATE}", cgroup, disk)
