"""The contract of a runtime: it packages a root, starts it, and hands back an instance."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from sealbench.build.builder import Builder
from sealbench.build.cache import Image
from sealbench.build.rootfs import Rootfs
from sealbench.hosts import Host
from sealbench.hosts.cores import Cores
from sealbench.hosts.gate import Gate
from sealbench.hosts.network import Network, Port
from sealbench.model.checks import Check
from sealbench.model.startable import Enclave, Need
from sealbench.model.target import Approach, Target
from sealbench.model.workload import Workload
from sealbench.runtimes.instance import Instance

# Names in the folder that a target starts in.
IMAGE = "image"
OVERLAY_FOLDER = "overlay"
# Holds links to the files of a workload's `data`, named 0, 1 and so on.
DATA_FOLDER = "data"

BASE_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "/tmp"}


@dataclass(frozen=True)
class Program:
    """What to start, on which target, and how large."""

    workload: Workload
    target: Target
    command: tuple[str, ...]
    environment: Mapping[str, str]
    vcpus: int
    memory: int
    # Whether it will be started with files in its overlay.
    uses_overlay: bool = False
    # Bytes that it can write to its scratch disk, if it has one.
    scratch: int = 0
    setup: tuple[tuple[str, ...], ...] = ()
    # Whether a job prints markers, as its workload says it. None where only a run can tell.
    markers: bool | None = True
    # These two follow from its root: see `as_in_container`.
    groups: tuple[int, ...] = ()
    also_writable: tuple[str, ...] = ()

    @property
    def writable(self) -> dict[str, str]:
        """Each folder with its place, parents first."""
        places = {**dict.fromkeys(self.also_writable, "memory"), **self.workload.writable}
        return dict(sorted(places.items()))

    @property
    def is_plain(self) -> bool:
        """Whether it is a plain command, which is timed to its exit with its output discarded."""
        return self.markers is False

    @property
    def has_setup(self) -> bool:
        """Whether anything is run or copied before it starts."""
        return bool(self.setup or self.writable)


@dataclass(frozen=True)
class Placement:
    """Where one start takes place."""

    network: Network
    port: Port
    cores: Cores
    # A fresh folder on the host, in which IMAGE leads to the image and OVERLAY_FOLDER holds `overlay`.
    folder: str
    # time.monotonic() by which the program must be up.
    deadline: float
    # Files for the root's /run/sealbench, by name.
    overlay: Mapping[str, bytes] = field(default_factory=dict)
    # Where several copies of the target start at one moment.
    gate: Gate | None = None

    @property
    def host(self) -> Host:
        return self.network.switch.host

    @property
    def waiting(self) -> list[str]:
        """A prefix for the target's command. Nothing may wait for that command before `boot`."""
        return self.gate.prefix() if self.gate else []


@dataclass(frozen=True)
class Sizing:
    """What a plan sets for all of its targets."""

    enclave: Enclave = field(default_factory=Enclave)
    # The smallest bounce buffers that any guest is given, in bytes.
    bounce_buffers: int | None = None


class Tuning:
    """A change to a runtime that a target names after a plus sign."""

    name: ClassVar[str]
    summary: ClassVar[str]
    # As a runtime's.
    lacks: ClassVar[Mapping[Need, str]] = {}
    # What it sets, for one that `runner tune` tries. Two tunings of one knob exclude each other.
    knob: ClassVar[str] = ""
    # Knobs of one family are tried in pairs too.
    family: ClassVar[str] = ""
    # What it costs whoever turns it on.
    price: ClassVar[str] = ""

    def __init__(self, target: Target, host: Host) -> None:
        self.target, self.host = target, host

    @classmethod
    def is_in(cls, target: Target) -> bool:
        return cls.name in target.tunings

    def build_checks(self) -> list[Check]:
        """As a runtime's."""
        return []

    def values_to_try(self, program: Program) -> Sequence[str]:
        """None where it cannot make this program faster. The empty one is its default."""
        return ("",)

    def objection(self, program: Program) -> str | None:
        """Why this program cannot have it."""
        return None

    def remark(self, program: Program, cores: Cores) -> str | None:
        """What a reader of this start's figures must know of it."""
        return None


class Proxy(Tuning):
    name = "proxy"
    summary = "serve through the proxy that a guest without TCP/IP needs, as a control for it"
    lacks = {"icmp": "the proxy would answer in the target's place"}  # noqa: RUF012


Kind = TypeVar("Kind", bound=Tuning)


class Runtime(ABC):
    """An object of this class serves one target on one host."""

    name: ClassVar[str]
    # The way in which it protects a program, once it has a TEE.
    approach: ClassVar[Approach | None] = None
    # Besides none.
    tees: ClassVar[tuple[str, ...]] = ()
    # Those that it takes from a host which is itself a confidential VM.
    host_tees: ClassVar[tuple[str, ...]] = ()
    # Whether its programs get the host's NVIDIA GPUs.
    uses_gpus: ClassVar[bool] = False
    tunings: ClassVar[Sequence[type[Tuning]]] = (Proxy,)
    # What a scenario may need and this runtime does not offer -> the reason.
    lacks: ClassVar[Mapping[Need, str]] = {}
    # Whether it mounts DATA_FOLDER's files for the program, and whether they reach it on a guest's disk.
    takes_data: ClassVar[bool] = False
    data_on_disk: ClassVar[bool] = False
    # Whether `obstacle` has anything to say, and so whether a root must be built to ask.
    inspects_root: ClassVar[bool] = False
    # Whether QEMU is given a Linux kernel. Any other guest's firmware must be able to boot a disk.
    boots_linux: ClassVar[bool] = False
    # Whether it keeps a hostile program from the host's files.
    is_sandbox: ClassVar[bool] = True
    # Whether a file of the user's declares it.
    is_own: ClassVar[bool] = False
    # False where its servers are elsewhere, and tell their address once they are started.
    is_on_bridge: ClassVar[bool] = True
    # False where they may be on another machine, of which sealbench knows nothing.
    runs_on_host: ClassVar[bool] = True
    # Follows "listen on 0.0.0.0", where there is another way to give a program IPv6 sockets.
    ipv6_remedy: ClassVar[str] = ""
    # Seconds that a start usually takes: on hardware, and under emulation.
    start_seconds: ClassVar[tuple[float, float]] = (0.5, 0.5)

    def __init__(self, target: Target, host: Host, builder: Builder, sizing: Sizing | None = None) -> None:
        self.target, self.host, self.builder = target, host, builder
        self.settings, self.sizing = builder.settings, sizing or Sizing()

    def chosen(self, kind: type[Kind]) -> list[Kind]:
        """The target's tunings of this kind, in the order of their names."""
        own = {each.name: each for each in self.tunings if issubclass(each, kind)}
        return [own[name](self.target, self.host) for name in self.target.tunings if name in own]

    def unmet_need(self, needs: Iterable[Need]) -> str | None:
        lacks = {**self.lacks, **{need: why for t in self.chosen(Tuning) for need, why in t.lacks.items()}}
        if not self.takes_data:
            lacks.setdefault("data", f"{self.name} cannot mount a file from outside its image")
        return next((f"it needs {need}, and {lacks[need]}" for need in needs if need in lacks), None)

    @classmethod
    def approach_under(cls, tee: str) -> Approach | None:
        return "VM-based" if tee in cls.host_tees else cls.approach

    @property
    def file_digest(self) -> str:
        """Of the file that declares it, if one does."""
        return ""

    @property
    def also_trusts(self) -> tuple[str, ...]:
        """What the target trusts besides the code in its image."""
        return self.target.tee_facts.also_trusts

    def build_checks(self) -> list[Check]:
        """What must hold for `package` to work. None of it needs TEE hardware."""
        return [check for each in self.chosen(Tuning) for check in each.build_checks()]

    def host_checks(self) -> list[Check]:
        """What must hold besides for `start` to work, in the order in which to fix it."""
        return []

    def fetch(self) -> None:  # noqa: B027 - most runtimes are installed, or made from Debian's packages
        """Download what only this runtime needs, and try it. Raises SealbenchError if that rules it out."""

    @property
    def is_fetched(self) -> bool:
        """Whether `fetch` has nothing left to download."""
        return True

    def prebuilt_target(self, workloads: Sequence[Workload]) -> Target:
        """This target; or if it would have to compile a kernel for these workloads, one that need not."""
        return self.target

    def refusal(self, program: Program) -> str | None:
        """Why this program cannot start on this host, as far as its size and its tunings show."""
        return next(filter(None, (each.objection(program) for each in self.chosen(Tuning))), None)

    def server_obstacle(self) -> str | None:
        """Why this host can run its jobs, and cannot reach its servers."""
        return None

    def obstacle(self, root: Rootfs, program: Program) -> str | None:
        """Why this program cannot run here, as far as its command and its root's files show."""
        return None

    @property
    def connection_limit(self) -> int | None:
        return None

    def packet_threads(self, program: Program) -> int:
        """How many of the host's threads can carry its packets at once."""
        return 1

    @property
    def is_emulated(self) -> bool:
        return False

    def programs(self) -> dict[str, str]:
        """The version or digest of each installed program that a start uses."""
        return {}

    def fetched_programs(self) -> dict[str, str]:
        """The same for those that sealbench brings to the host. Asking may download them."""
        return {}

    def deployment(self, program: Program) -> dict[str, list[str]]:
        """The settings that its tunings change, by where they go outside sealbench."""
        return {}

    def trusted_code(self, root: Rootfs, program: Program, image: Image) -> dict[str, int]:
        """Executable bytes inside the trust boundary: firmware, kernel, system, workload and agent."""
        return {"workload": sum(root.code_bytes.values())}

    def expected_measurements(self, program: Program, image: Image) -> dict[str, str]:
        """What the TEE will measure of this image, by name, and a `launch_note` on what that covers."""
        return {}

    @classmethod
    def caveats(cls, target: Target, *, is_job: bool) -> dict[str, str]:
        """By metric, what a report must say beside the figure."""
        return {}

    @abstractmethod
    def package(self, root: Rootfs, program: Program) -> Image:
        """The image: a cached folder with all that `start` needs."""

    @abstractmethod
    def argv(self, program: Program, port: Port) -> list[str]:
        """The command that starts the target, run in `Placement.folder`. Builds and needs nothing."""

    @abstractmethod
    def start(self, program: Program, image: Image, place: Placement, stop: ExitStack) -> Instance:
        """Spawn the target, and leave on `stop` all that ends it. `Instance.boot` does the waiting."""
