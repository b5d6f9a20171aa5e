"""A workload as its workload.toml describes it: see docs/reference/workloads.md."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from sealbench.model.data_source import DataName
from sealbench.model.documents import Strict, matching, validate
from sealbench.model.quantities import Seconds
from sealbench.model.root_spec import (
    Generated,
    Name,
    RootPath,
    RootSpec,
)
from sealbench.model.server import (
    Command,
    FactPattern,
    Pattern,
    Probe,
    Readiness,
    Server,
)
from sealbench.model.startable import (
    DataPath,
    Environment,
    HostName,
    Need,
    Service,
    Startable,
    Writable,
)
from sealbench.model.trial import STARTUP_SCENARIO, Scalar

DEFAULT_VARIANT = "portable"
JOB_TOOL = "job"
NOBODY = 65534
TLS_FILES = ("tls.crt", "tls.key")
# Where a job that asks for a scratch disk finds it.
SCRATCH = "/scratch"
MAX_SERVICES = 32
# A list of scalars is an axis. Tables, and lists of them, are for a load tool to read.
Grid = dict[str, JsonValue]


def fill_in(text: str, values: Mapping[str, object]) -> str:
    """Replace each {NAME} that `values` knows. Other braces are the program's own."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), text)


def _filled(value: Any, values: Mapping[str, object]) -> Any:
    if isinstance(value, dict):
        return {fill_in(key, values): _filled(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, values) for each in value]
    return fill_in(value, values) if isinstance(value, str) else value


FactName = Annotated[str, matching(r"(?a)\w[\w -]{0,39}", "{!r} is no name: use up to 40 letters and spaces")]


class Scenario(Strict):
    description: str = ""
    tool: str = JOB_TOOL
    # A job's command. A server's command belongs to the workload.
    command: Command | None = None
    # The tool whose report a job prints, as `runner import` names it. None is sealbench's own protocol.
    output: str | None = None
    # Matches the line that completes that report, for a runtime that does not show a program's exit.
    last_line: Pattern | None = None
    # How much a job can write to the disk at SCRATCH: a size, in which {NAME} stands for a parameter.
    scratch: str | None = None
    # Keys of RootSpec, added for each point that is run, with {NAME} standing for a parameter.
    root: dict[str, JsonValue] = Field(default={})
    parameters: Grid = Field(default={})
    # Present on the scenario that --quick runs: the parameters that make it short.
    quick: dict[str, Scalar] | None = None
    # False keeps it out of a sweep that does not name it.
    default: bool = True
    # It uses much of the target's memory, whatever that is, so a size that the host lacks is refused.
    fills_memory: bool = False
    needs: tuple[Need, ...] = ()
    probe: Probe | None = None
    # A job's deadline, and its usual length for time estimates.
    timeout: Seconds = 600.0
    estimate: Seconds = 5.0

    @property
    def all_needs(self) -> tuple[Need, ...]:
        implied: dict[Need, object] = {
            "disk": self.scratch,
            "exit-status": self.output and not self.last_line,
        }
        return (*self.needs, *(need for need, holds in implied.items() if holds))


class ModelPlace(Strict):
    """Makes a workload serve the language model that a plan chooses."""

    path: DataPath
    default: DataName
    quick: DataName | None = None


class Variant(Strict):
    command: Command | None = None
    tls_arguments: Command | None = None
    environment: Environment = Field(default={})
    files: dict[RootPath, str] = Field(default={})
    needs: tuple[Need, ...] = ()
    single_threaded: bool | None = None
    writable: Writable = Field(default={})


class Workload(Startable):
    name: Name
    folder: Path
    description: str
    category: Annotated[
        Literal["cpu", "memory", "network", "storage"], BeforeValidator(lambda value: str(value).lower())
    ]
    # Part of a bare `runner sweep`.
    core: bool = False
    # Its root is built only when its image is asked for.
    large: bool = False
    # Added to a server's command in a trial that has a TLS scenario.
    tls_arguments: tuple[str, ...] = ()
    server: Server | None = None
    # The Debian suite of its root, where it needs a certain one.
    suite: Name | None = None
    model: ModelPlace | None = None
    # By name, what it prints of a choice that decides its speed.
    facts: dict[FactName, FactPattern] = Field(default={})
    # Whether a job prints them. Without any it is timed to its exit. By default its first start tells.
    markers: bool | None = None
    # In the order in which they start. Each one's name is also its host name.
    services: Annotated[dict[HostName, Service], Field(max_length=MAX_SERVICES)] = Field(default={})
    variants: dict[Name, Variant] = Field(default={})
    scenarios: dict[Name, Scenario] = Field(min_length=1)

    @model_validator(mode="after")
    def _has_distinct_host_names(self) -> Self:
        names = [
            *self.aliases,
            *(name for key, each in self.services.items() for name in (key, *each.aliases)),
        ]
        for name, count in Counter(map(str.lower, names)).items():
            if count > 1:
                raise ValueError(f"the host name '{name}' is given {count} times: keep one")
        if self.aliases and not self.services:
            raise ValueError("'aliases' are the names by which its services reach it, and it has none")
        return self

    @model_validator(mode="after")
    def _is_server_or_job(self) -> Self:
        if self.server and not self.command:
            raise ValueError("a server needs a 'command'")
        if self.server and self.markers is not None:
            raise ValueError("'markers' is for a job: a server has 'ready'")
        if STARTUP_SCENARIO in self.scenarios:
            raise ValueError(f"the scenario name '{STARTUP_SCENARIO}' is reserved: choose another")
        for name, scenario in self.scenarios.items():
            if self.server and (scenario.tool == JOB_TOOL or scenario.command):
                raise ValueError(f"scenarios.{name}: a server's scenario takes a 'tool' and no 'command'")
            if self.server and (scenario.output or scenario.scratch):
                raise ValueError(
                    f"scenarios.{name}: 'output' and 'scratch' are for a job: a server has 'writable'"
                )
            if not self.server and not (scenario.command or self.command):
                raise ValueError(f"scenarios.{name}: a job needs a 'command' (a server needs [server])")
        return self

    @property
    def all_needs(self) -> tuple[Need, ...]:
        implied: dict[Need, object] = {
            "links": self.root.whole,
            "disk": self.uses_disk,
            "setup": self.setup,
            "workdir": self.workdir != "/",
            "exit-status": self.markers is False,
            "fork": self.health,
            "services": self.services,
            "aliases": self.aliases,
            "data": self.data,
        }
        return (*self.needs, *(need for need, holds in implied.items() if holds))

    @property
    def health(self) -> tuple[str, ...]:
        return (self.server and self.server.health) or ()

    @property
    def owner(self) -> str:
        """Its own name, or for a service that of its workload."""
        return self.name.partition("/")[0]

    @property
    def service_workloads(self) -> dict[str, "Workload"]:
        """Each service in the form that runtimes take. It keeps the host names of the whole stack."""
        workloads = {}
        for name, service in self.services.items():
            own = {key: getattr(service, key) for key in Startable.model_fields if key != "aliases"}
            server = Server.model_construct(**{key: getattr(service, key) for key in Readiness.model_fields})
            own |= {"name": f"{self.name}/{name}", "server": server, "tls_arguments": (), "model": None}
            if service.once:
                own |= {"server": None, "needs": (*service.needs, "exit-status")}
            workloads[name] = self.model_copy(update=own)
        return workloads

    @property
    def uses_disk(self) -> bool:
        return "disk" in self.writable.values()

    @property
    def ids(self) -> tuple[int, int]:
        """Of its user and its group."""
        user, _, group = (self.user or str(NOBODY)).partition(":")
        return int(user), int(group or user)

    @property
    def complete_root(self) -> RootSpec:
        folders = [*self.writable, *([self.workdir] if self.workdir != "/" else [])]
        # The data is mounted over these.
        empty = dict.fromkeys(self.data, Generated(size=0))
        added = RootSpec(folders=tuple(folders), keep_folders=tuple(self.writable), generated=empty)
        return self.root.joined(added)

    def with_roots_of(self, points: Iterable[tuple[Scenario, Mapping[str, object]]]) -> "Workload":
        """This workload with what these scenarios, at these parameters, add to its root."""
        root = self.root
        for scenario, parameters in points:
            where = f"{self.folder}: a scenario's root"
            root = root.joined(validate(RootSpec, _filled(scenario.root, parameters), where))
        return self.model_copy(update={"root": root})

    def as_variant(self, name: str) -> "Workload":
        """This workload with the variant's changes; unchanged if it has no such variant."""
        variant = self.variants.get(name, Variant())
        single_threaded = self.single_threaded if variant.single_threaded is None else variant.single_threaded
        return self.model_copy(
            update={
                "command": variant.command or self.command,
                "tls_arguments": variant.tls_arguments or self.tls_arguments,
                "environment": self.environment | variant.environment,
                "needs": self.needs + variant.needs,
                "single_threaded": single_threaded,
                "writable": self.writable | variant.writable,
                "root": self.root.model_copy(update={"files": self.root.files | variant.files}),
            }
        )
