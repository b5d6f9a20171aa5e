"""The runtime that a file declares."""

import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from sealbench.build.cache import Entry, Image, ImageManifest
from sealbench.build.compiler import launch_and_probe
from sealbench.build.digests import file_digest, is_executable
from sealbench.build.host_tools import TREE, unpacked
from sealbench.build.rootfs import Rootfs
from sealbench.hosts import LocalHost
from sealbench.hosts.cores import pinned_to
from sealbench.hosts.network import Port
from sealbench.model.checks import Check
from sealbench.model.errors import HostError
from sealbench.model.quantities import MIB
from sealbench.model.startable import Need
from sealbench.runtimes.base import Placement, Program, Runtime
from sealbench.runtimes.container import as_in_container
from sealbench.runtimes.declared import oci
from sealbench.runtimes.declared.bundle_start import BUNDLE, write_bundle
from sealbench.runtimes.declared.catalog import RuntimeFile
from sealbench.runtimes.declared.disk import Disk, manifest_of
from sealbench.runtimes.declared.evidence import Source
from sealbench.runtimes.declared.instance import DeclaredInstance
from sealbench.runtimes.declared.keeper import Keeper, how_to_stop, left_running
from sealbench.runtimes.declared.limits import known_before, lacks_of, refusal_of
from sealbench.runtimes.declared.spec import RuntimeSpec, Value, filled, placeholders
from sealbench.runtimes.gpus import gpu_check, gpu_conditions
from sealbench.runtimes.host_tee import own_tee_checks
from sealbench.runtimes.instance import Instance
from sealbench.tee.vm import vm_tees


class Declared(Runtime):
    """`declare` makes a subclass for each file."""

    file: ClassVar[RuntimeFile]
    spec: ClassVar[RuntimeSpec]
    tunings = ()

    @property
    def file_digest(self) -> str:
        return self.file.digest

    @cached_property
    def _disk(self) -> Disk | None:
        return Disk(self.spec, self.target, self.host, self.builder) if self.spec.takes == "disk" else None

    @property
    def _platform(self) -> dict[str, str]:
        """Only for a file that asks, since finding it may launch a test guest."""
        asked = {name for command in self.spec.commands.values() for name in placeholders(command)}
        return self._disk.platform if self._disk and asked & {"accelerator", "qemu"} else {}

    @property
    def is_emulated(self) -> bool:
        """As far as that is known before a start, which looks for itself."""
        return "accelerator" in placeholders(self.spec.start) and self._platform["accelerator"] == "tcg"

    def build_checks(self) -> list[Check]:
        if self.spec.takes == "image" and not LocalHost().which("umoci"):
            return [Check("umoci", False, "umoci is not installed", "sudo apt-get install umoci")]
        return []

    def host_checks(self) -> list[Check]:
        return [*self._host_faults(), *(self._disk.host_checks() if self._disk else ())]

    def _host_faults(self) -> Iterator[Check]:
        host, spec = self.host, self.spec
        for folder in left_running(host, self.name):
            detail = (
                f"{folder.rpartition('/')[2]} was not stopped, so it may still be running and costing money"
            )
            yield Check("stop", False, detail, how_to_stop(host, folder))
        for command in spec.commands.values():
            (program,) = filled(command[:1], spec.parameters_under(self.target.tee))
            if not placeholders([program]) and not host.which(program):
                remedy = "install it" if self.is_own else f"sudo apt-get install {program}"
                yield Check(self.name, False, f"the host lacks the program {program!r}", remedy)
        for name, path in self.file.helpers.items():
            if not is_executable(path) and any(
                each[0] == f"{{files}}/{name}" for each in spec.commands.values()
            ):
                yield Check(self.name, False, f"one of its files is not executable: {name!r}", "chmod +x it")
        if spec.needs_root and host.check(["id", "-u"]).strip() != "0":
            yield Check(
                self.name, False, f"{self.name} needs root", "run as root, or set sudo = true for the host"
            )
        if self.target.tee in self.host_tees:
            yield from own_tee_checks(host, self.settings, self.target)
        if spec.gpus:
            yield gpu_check(host, self.settings, self.target)

    def programs(self) -> dict[str, str]:
        return {f"file of {self.name}": self.file.digest, **self._version}

    @cached_property
    def _version(self) -> dict[str, str]:
        """Only the number, since the rest of what it prints would be published."""
        if not self.spec.version:
            return {}
        done = self.host.run(filled(self.spec.version, self._constants() | self._helpers()))
        if not done.ok:
            raise HostError(f"the version command of {self.name} {done.failure}")
        found = re.search(r"\d+\.\d[\w.~+-]{0,30}|\d{8}\.\d+", done.text + done.error_text)
        return {self.name: found[0] if found else "unknown"}

    def fetched_programs(self) -> dict[str, str]:
        fetched = self._unpacked.packages if self._unpacked else {}
        return {name: package["version"] for name, package in fetched.items()}

    @cached_property
    def _unpacked(self) -> Entry | None:
        names = self.spec.packages
        return unpacked(self.builder, names, ", ".join(names)) if names else None

    def refusal(self, program: Program) -> str | None:
        return refusal_of(self.spec, program) or (self._disk.obstacle(program) if self._disk else None)

    def trusted_code(self, root: Rootfs, program: Program, image: Image) -> dict[str, int]:
        """What a runtime puts around a container is not known."""
        return manifest_of(image).trusted_code if self._disk else {}

    def package(self, root: Rootfs, program: Program) -> Image:
        if self._disk:
            return self._disk.package(root, program)
        if self.spec.takes == "bundle":
            return oci.bundle_root(self.builder, root, as_in_container(root, program))
        if self.spec.takes == "image":
            return oci.oci_image(self.builder, root, as_in_container(root, program))
        return self.builder.cache.obtain("images", {"takes": "nothing"}, lambda _: None, ImageManifest)

    def _constants(self) -> dict[str, Value]:
        return {**self.spec.parameters_under(self.target.tee), "tee": self.target.tee}

    def _helpers(self) -> dict[str, Value]:
        if not (helpers := self.file.helpers):
            return {}

        def build(entry: Path) -> None:
            for name, path in helpers.items():
                (entry / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, entry / name)

        inputs = {name: [file_digest(path), is_executable(path)] for name, path in helpers.items()}
        entry = self.builder.cache.obtain("programs", {"helpers": inputs}, build)
        return {"files": self.host.stage(entry.path, entry.digest)}

    def _packages(self) -> dict[str, Value]:
        if not (entry := self._unpacked):
            return {}
        return {"packages": f"{self.host.stage(entry.path, entry.digest)}/{TREE}"}

    def _values(self, program: Program, port: Port) -> dict[str, Value]:
        """Those that are known before anything is built."""
        server, way = program.workload.server, self.spec.address
        values = self._constants() | {"vcpus": program.vcpus, "memory_mib": program.memory // MIB}
        values |= {"workload": program.workload.name, "port": (server and server.port) or 0}
        values |= {"report_port": self.spec.report_port or 0}
        values |= self._platform
        if not way:
            return values | {"address": port.address}
        if way.host_port:
            return values | {"address": self.host.address_for_client}
        return values | ({"address": way.fixed.ip} if way.fixed else {})

    def _packaged(self, image: Image) -> dict[str, Value]:
        folder = self.host.stage(image.path, image.digest)
        paths = self._disk.paths(folder) if self._disk else {"image": f"{folder}/{oci.IMAGE_FILE}"}
        return {**paths, "image_name": f"sealbench-{image.digest[-16:]}"}

    def argv(self, program: Program, port: Port) -> list[str]:
        return filled(self.spec.start, self._values(program, port))

    @cached_property
    def _prepared(self) -> set[tuple[str, ...]]:
        return set()

    def _prepare(self, values: dict[str, Value], folder: str) -> None:
        if (command := tuple(filled(self.spec.prepare, values))) and command not in self._prepared:
            done = self.host.run(["env", f"--chdir={folder}", *command], timeout=self.spec.timeout)
            if not done.ok:
                fault = done.failure.partition(":")[0]
                raise HostError(f"the prepare command {fault}: {(done.error_text or done.text)[-600:]!r}")
            self._prepared.add(command)

    def _is_answered(self, values: dict[str, Value]) -> bool:
        """Whether its address, where that is known, accepts connections before it is started."""
        way, client = self.spec.address, self.host.client
        if (
            not way
            or way.is_learned
            or not (port := way.host_port or (way.fixed and way.fixed.port) or values["port"])
        ):
            return False
        programs = launch_and_probe(self.builder)
        probe = f"{client.stage(programs.path, programs.digest)}/probe"
        is_answered = client.run(
            [probe, str(values["address"]), str(port), str(client.patience(1)), "0", "0"]
        ).ok
        if is_answered and way.host_port:
            raise HostError(
                f"the host already serves port {port}", "stop that service, or choose another port"
            )
        return is_answered

    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> Instance:
        host, spec, timeout = self.host, self.spec, place.deadline - time.monotonic()
        keeper = Keeper(host, self.name, f"sealbench-{secrets.token_hex(6)}", spec.timeout)
        values = (
            self._values(program, place.port) | self._helpers() | self._packages() | self._packaged(image)
        )
        self._prepare(values, place.folder)
        is_fresh = bool(spec.start) and not self._is_answered(values)
        values |= {"name": keeper.name, "state": keeper.state, "bundle": f"{place.folder}/{BUNDLE}"}
        enter, netns = [], ""
        if self.is_on_bridge:
            namespace = stop.enter_context(place.network.veth(place.port))
            enter, values["netns"] = namespace.enter, (netns := f"/proc/{namespace.holder}/ns/net")
        bundle = (
            write_bundle(self.settings, program, image, place, netns, stop) if spec.takes == BUNDLE else None
        )
        found = known_before(spec, program, is_fresh=is_fresh)
        found.details["name"] = keeper.name
        found.conditions |= gpu_conditions(host) if spec.gpus else {}
        cpus = place.cores.work + (place.cores.io if spec.takes == "disk" else ())
        start = [*enter, *(pinned_to(cpus) if spec.counted else []), *filled(spec.start or ["true"], values)]
        process = stop.enter_context(keeper.running(self.builder.cache, start, filled(spec.stop, values)))
        expected = self._disk.expected(image) if self._disk else {}
        source = Source(spec, self.target, host, self.settings, self.builder.cache, values, enter, expected)
        instance = DeclaredInstance(process, source, timeout, found)
        instance.cpus, instance.is_job = cpus, not program.workload.server
        instance.runs_setup_commands, instance.is_fresh = bool(program.setup), is_fresh
        copies = spec.takes != "image" and program.has_setup
        instance.has_setup = spec.has_console and spec.takes != "nothing" and bool(copies or program.setup)
        if bundle:
            instance.gate, instance.waits_for_launch = bundle.gate, bool(bundle.gate)
            instance.memory_limit = program.memory
            process.cgroup, instance.meter.writes_to_disk = bundle.cgroup, bool(bundle.scratch)
            found.details |= {"scratch": bundle.scratch} if bundle.scratch else {}
        return instance


def declare(file: RuntimeFile) -> type[Declared]:
    spec = file.spec
    lacks: dict[Need, str] = lacks_of(spec, file.name)
    traits = {
        "file": file,
        "spec": spec,
        "name": file.name,
        "approach": spec.approach,
        "tees": tuple(spec.tees),
        "host_tees": tuple(tee.name for tee in vm_tees()) if spec.takes_host_tee else (),
        "lacks": lacks,
        "takes_data": spec.takes == "bundle",
        "is_own": file.is_own,
        "uses_gpus": spec.gpus,
        "runs_on_host": spec.runs_on_host,
        "is_on_bridge": not spec.address,
        # Nothing is known of what the user's commands do with a workload.
        "is_sandbox": not file.is_own,
    }
    return type(Declared.__name__, (Declared,), traits)
