"""The keys that a workload shares with its services: what it takes to start one program."""

import re
from itertools import product
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sealbench.model.data_source import DataName
from sealbench.model.documents import Strict, matching
from sealbench.model.quantities import GIB, MIB, Bytes, Count
from sealbench.model.root_spec import RootSpec, inside_root
from sealbench.model.server import Command, Readiness

# Where a program finds the keys and certificates that lie outside its root's digest.
OVERLAY = "/run/sealbench"
# At the top of every root.
OWN_FOLDERS = ("dev", "proc", "tmp", "scratch")
# The name of every target's own machine.
HOST_NAME = "sealbench"
MAX_DATA_FILES = 32

Need = Literal[
    "fork",
    "threads",
    "multiple-cpus",
    "sendfile",
    "non-pie",
    "cpu-clock",
    "links",
    "disk",
    "icmp",
    "exit-status",
    "setup",
    "workdir",
    "services",
    "aliases",
    "data",
]


def _power_of_two(size: int) -> int:
    if size < 16 * MIB or size & (size - 1):
        raise ValueError('an enclave\'s size is a power of two from "16M" up, such as "512M" or "2G"')
    return size


def _user(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d{0,8}(:\d{1,9})?", text):
        raise ValueError(
            f'{text!r} is not a user: write numbers such as "1000" or "1000:1000". Nothing runs as root'
        )
    return text


def _writable(path: str) -> str:
    path = str(PurePosixPath(inside_root(path)))
    if PurePosixPath(path).parts[1] in OWN_FOLDERS or path.startswith(OVERLAY):
        raise ValueError(
            f"{path} is one of sealbench's own folders, of which /tmp is always writable: remove it"
        )
    return path


def _host_name(name: str) -> str:
    if name.lower() in ("localhost", HOST_NAME):
        raise ValueError(f"every program knows its own machine as '{name}': choose another name")
    if re.fullmatch(r"((\d+|0x[0-9a-f]+)(\.|$)){1,4}", name, re.IGNORECASE):
        raise ValueError(f"'{name}' would be read as an address: begin it with a letter")
    return name


def _data_path(path: str) -> str:
    path = str(PurePosixPath(inside_root(path)))
    if PurePosixPath(path).parts[1] in OWN_FOLDERS or path.startswith(OVERLAY):
        raise ValueError(f"{path} is in one of sealbench's own folders: choose another path")
    return path


DataPath = Annotated[str, AfterValidator(_data_path)]
HostName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "{!r} is no host name: use up to 63 letters, digits and -_."
    ),
    AfterValidator(_host_name),
]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*", "{!r} is not the name of an environment variable")]
Environment = dict[Variable, Annotated[str, matching(r"[^\0]*", "a variable's value cannot hold a NUL")]]
Writable = dict[Annotated[str, AfterValidator(_writable)], Literal["memory", "disk"]]
KernelOption = Annotated[
    str,
    matching(r"[A-Za-z0-9_]+(=y)?", "{!r} is not the name of a kernel option, such as IO_URING"),
    AfterValidator(lambda name: name.removeprefix("CONFIG_").removesuffix("=y")),
]


class Enclave(Strict):
    """A plan's values win over a workload's. Unset ones follow from the target's size."""

    size: Annotated[Bytes, AfterValidator(_power_of_two)] | None = None
    threads: Count | None = None
    edmm: bool | None = None


class Startable(Strict):
    """What it takes to start one program: the measured one, or a service."""

    memory: Bytes = GIB
    command: Command | None = None
    environment: Environment = Field(default={})
    # UID or UID:GID. By default nobody.
    user: Annotated[str, BeforeValidator(str), AfterValidator(_user)] | None = None
    workdir: Annotated[str, AfterValidator(lambda path: path if path == "/" else inside_root(path))] = "/"
    # Folders that start with what the root has there, and belong to the user.
    writable: Writable = Field(default={})
    # How much it can write to those on the disk.
    scratch: Annotated[Bytes, Field(ge=1)] = GIB
    # Run inside the target before its program, and outside its start time.
    setup: tuple[Command, ...] = ()
    needs: tuple[Need, ...] = ()
    # One thread does its work, so that it is saturated at one CPU however many it has.
    single_threaded: bool = False
    root: RootSpec = RootSpec()
    # Large read-only files by their paths in the root, of which no image holds a copy.
    data: Annotated[dict[DataPath, DataName], Field(max_length=MAX_DATA_FILES)] = Field(default={})
    # Added to its command where its data is on a guest's disk, to keep it out of the guest's page cache.
    direct_io_arguments: tuple[str, ...] = ()
    enclave: Enclave = Enclave()
    # Linux's options that it needs and the kernel of `sealed` lacks.
    kernel_options: tuple[KernelOption, ...] = ()
    # Host names by which the workload's other programs reach it.
    aliases: Annotated[tuple[HostName, ...], Field(max_length=16)] = ()

    @model_validator(mode="after")
    def _keeps_data_read_only(self) -> Self:
        for path, folder in product(self.data, self.writable):
            if PurePosixPath(path).is_relative_to(folder):
                raise ValueError(f"the data at {path} is read-only, and {folder} is writable: move it")
        return self


class Service(Readiness, Startable):
    """A further program, which is up before the measured one starts."""

    command: Command
    # By default as many as the measured program has.
    vcpus: Count | None = None
    # A plain process on every target, as a managed database would be.
    outside: bool = False
    # It runs to its end before the next one starts, as a migration does.
    once: bool = False

    @model_validator(mode="after")
    def _can_be_waited_for(self) -> Self:
        if self.once and (key := next((key for key in Readiness.model_fields if getattr(self, key)), None)):
            raise ValueError(f"a service that runs once is waited for until it exits: remove '{key}'")
        if self.probe and not self.port:
            raise ValueError("give the 'port' that it listens on")
        return self
