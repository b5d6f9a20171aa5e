"""The contract of a runtime: it packages a root, starts it, and hands back an instance."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import ClassVar

from sealbench.hosts import Host
from sealbench.hosts.fleet import HERE, Fleet
from sealbench.images.builder import Builder
from sealbench.images.cache import Entry
from sealbench.images.root import Root
from sealbench.model.checks import Check
from sealbench.model.plan import Plan
from sealbench.model.settings import Settings
from sealbench.model.target import Target
from sealbench.model.workload import Need, Workload
from sealbench.rig.cores import Cores
from sealbench.rig.network import Network, Port
from sealbench.runtimes.instance import Instance

# Names in the folder that a target starts in.
IMAGE = "image"
OVERLAY_FOLDER = "overlay"

BASE_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": "/tmp"}


@dataclass(frozen=True)
class Site:
    """The machine that targets run on, and the choices that hold for a whole sweep."""

    host: Host
    builder: Builder
    plan: Plan
    fleet: Fleet = field(default_factory=Fleet)
    # The host's name in the fleet.
    name: str = HERE

    def root_builder(self, workload: Workload) -> Builder:
        return self.builder.for_roots(self.plan.overrides_of(workload.name).suite)

    def on(self, name: str) -> "Site":
        """The same sweep on another of its hosts."""
        return self if name == self.name else replace(self, host=self.fleet.host(name), name=name)

    @property
    def client(self) -> "Site":
        """Where the load for this host's servers comes from."""
        return self.on(self.fleet.client_of(self.name))

    @property
    def has_remote_client(self) -> bool:
        """Whether the load crosses a real network. Otherwise client and target share a private bridge."""
        return self.fleet.client_of(self.name) != self.name

    @property
    def settings(self) -> Settings:
        return self.builder.settings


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


class Runtime(ABC):
    name: ClassVar[str]
    # Besides none.
    tees: ClassVar[tuple[str, ...]] = ()
    # Those that it takes from a host which is itself a confidential VM.
    host_tees: ClassVar[tuple[str, ...]] = ()
    # Name -> what it does.
    tunings: ClassVar[Mapping[str, str]] = {}
    # What a scenario may need and this runtime does not offer -> the reason.
    lacks: ClassVar[Mapping[Need, str]] = {}
    # Whether `obstacle` has anything to say, and so whether a root must be built to ask.
    inspects_root: ClassVar[bool] = False
    # Seconds that a start usually takes: on hardware, and under emulation.
    start_seconds: ClassVar[tuple[float, float]] = (0.5, 0.5)

    def lacks_on(self, target: Target) -> Mapping[Need, str]:
        return self.lacks

    def build_checks(self, site: Site, target: Target) -> list[Check]:
        """What must hold for `package` to work. None of it needs TEE hardware."""
        return []

    def host_checks(self, site: Site, target: Target) -> list[Check]:
        """What must hold besides for `start` to work, in the order in which to mend it."""
        return []

    def refusal(self, site: Site, program: Program) -> str | None:
        """Why this program cannot start on this host, as far as its size and its tunings show."""
        return None

    def obstacle(self, site: Site, root: Root, program: Program) -> str | None:
        """Why this program cannot run here, as far as its command and its root's files show."""
        return None

    def connection_limit(self, site: Site) -> int | None:
        return None

    def is_emulated(self, site: Site, target: Target) -> bool:
        return False

    def programs(self, site: Site, target: Target) -> dict[str, str]:
        """The version or digest of each installed program that a start uses."""
        return {}

    def trusted_code(self, site: Site, root: Root, program: Program, image: Entry) -> dict[str, int]:
        """Executable bytes inside the trust boundary: firmware, kernel, system, workload and agent."""
        return {"workload": sum(root.code_bytes.values())}

    def expected_measurements(self, site: Site, program: Program, image: Entry) -> dict[str, str]:
        """What the TEE will measure of this image, by name, where that can be computed."""
        return {}

    @abstractmethod
    def package(self, site: Site, root: Root, program: Program) -> Entry:
        """The image: a cached folder with all that `start` needs."""

    @abstractmethod
    def argv(self, site: Site, program: Program, port: Port) -> list[str]:
        """The command that starts the target, run in `Placement.folder`. Builds and needs nothing."""

    @abstractmethod
    def start(
        self, site: Site, program: Program, image: Entry, place: Placement, stop: ExitStack
    ) -> Instance:
        """Spawn the target, and leave on `stop` all that ends it. `Instance.boot` does the waiting."""
