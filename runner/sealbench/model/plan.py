"""A plan: which trials a sweep runs. See docs/reference/plans.md."""

import math
from collections.abc import Iterator
from itertools import chain, product
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    JsonValue,
    field_serializer,
    model_validator,
)
from pydantic_core import CoreSchema

from sealbench.model.data_source import DataName
from sealbench.model.documents import Strict
from sealbench.model.quantities import GIB, MIB, Bytes, Count, Rate, Seconds
from sealbench.model.root_spec import Name, PackageName, Requirement, RootPath
from sealbench.model.startable import Enclave
from sealbench.model.tuning_values import GuestPlan
from sealbench.model.workload import DEFAULT_VARIANT, Workload

MAX_TRIALS = 100_000
# Over all trials, each point of a grid and each repetition counted.
MAX_RUNS = 200_000
# Points in one scenario's grid.
MAX_STEPS = 1_000
# In a table by workload or scenario, the key that stands for all.
EVERY_SCENARIO = "*"
MAX_GUESTS = 32
MAX_QUEUES = 64
MAX_MODELS = 16

Item = TypeVar("Item")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_table(value: object) -> object:
    return value if isinstance(value, dict) else {EVERY_SCENARIO: value}


def _guest_memory(size: int) -> int:
    if size < 16 * MIB or size % MIB:
        raise ValueError(f'{size} bytes is no size for a guest: write whole MiB from "16M" up, such as "4G"')
    return size


class _OrOneItem:
    """Tells an editor that the list may be written as its only item."""

    @staticmethod
    def __get_pydantic_json_schema__(core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        many = handler(core)
        return {"anyOf": [many, many["items"]]}


OneOrMany = Annotated[tuple[Item, ...], BeforeValidator(_as_list), _OrOneItem]
ByScenario = Annotated[dict[str, Item], BeforeValidator(_as_table)]
Memory = Annotated[Bytes, AfterValidator(_guest_memory)]


class ClientPlan(Strict):
    # A request turns "auto" into "vm" where KVM works, and otherwise into "host".
    kind: Literal["vm", "host", "auto"] = "vm"
    # The pilot chooses those that are not given.
    vcpus: Count | None = None
    queues: Annotated[Count, Field(le=MAX_QUEUES)] | None = None
    memory: Memory = GIB

    @model_validator(mode="after")
    def _can_use_its_queues(self) -> Self:
        if self.queues and self.vcpus and self.queues > self.vcpus:
            raise ValueError("Linux uses at most one queue for each vCPU: lower 'queues', or raise 'vcpus'")
        return self


class RootAdditions(Strict):
    packages: tuple[PackageName, ...] = ()
    wheels: tuple[Requirement, ...] = ()
    keep: tuple[RootPath, ...] = ()
    files: dict[RootPath, str] = Field(default={})


class Overrides(Strict):
    """Where one workload differs from the rest of the plan."""

    vcpus: Annotated[OneOrMany[Count], Field(min_length=1)] | None = None
    suite: Name | None = None
    skip_runtimes: OneOrMany[Name] = ()


class Plan(Strict):
    description: str = ""
    # Empty means the core workloads, every target that can run, and each workload's default scenarios.
    workloads: OneOrMany[str] = ()
    targets: OneOrMany[str] = ()
    scenarios: OneOrMany[str] = ()
    # For every scenario: requests a second, and a limit such as "p99 <= 50ms". A limit alone makes a search.
    rate: OneOrMany[Rate] = ()
    limit: str | None = None
    # A host that has one of the targets' TEEs leaves out the others, and their twins.
    skip_absent_tees: bool = False
    # A target whose kernel would first have to be compiled takes a ready-made one, where it can.
    prefer_prebuilt: bool = False
    rounds: Count = 5
    # How often an invalid trial is run again at once.
    retries: Annotated[int, Field(strict=True, ge=0, le=2)] = 0
    seed: Annotated[int, Field(strict=True, ge=0)] | None = None
    # With a precision, `rounds` is a pilot that fixes how many more each cell gets.
    precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_rounds: Count = 30
    max_time: Annotated[Seconds, Field(gt=0)] | None = None
    control: bool = False
    # Reports compare an emulated guest with the first emulated guest, and not with `native`.
    like_with_like: bool = False
    quick: bool = False
    # In place of `scenarios` in a quick run, for a plan with some that cannot be made short.
    quick_scenarios: OneOrMany[str] = ()
    variant: str = DEFAULT_VARIANT
    suite: Name | None = None
    vcpus: Annotated[OneOrMany[Count], Field(min_length=1)] = (1,)
    # Empty means each workload's own size.
    memory: OneOrMany[Memory] = ()
    # For the workloads that serve a language model. Empty means each one's own.
    model: Annotated[OneOrMany[DataName], Field(max_length=MAX_MODELS)] = ()
    client: ClientPlan = ClientPlan()
    enclave: Enclave = Enclave()
    guest: GuestPlan = GuestPlan()
    # Copies of the target that run at once.
    guests: Annotated[OneOrMany[Annotated[Count, Field(le=MAX_GUESTS)]], Field(min_length=1)] = (1,)
    # Vary `vcpus`, `memory` and `guests` in turn, with the other two at their first value.
    one_at_a_time: bool = False
    # The costly counters, each taken in a start of its own.
    counters: OneOrMany[Literal["cpu", "exits"]] = ()
    # Fix the governor, and turn turbo and NUMA balancing off, for as long as the sweep runs.
    tune_host: bool = False
    start_timeout: Annotated[Seconds, Field(gt=0)] = 300.0
    # Inside a trial: one value, or a table by WORKLOAD or WORKLOAD/SCENARIO.
    pause: ByScenario[Annotated[Seconds, Field(le=3600)]] = Field(default={})
    repetitions: ByScenario[Annotated[Count, Field(le=100)]] = Field(default={})
    # [root.WORKLOAD]: the user's own files and packages.
    root: dict[Name, RootAdditions] = Field(default={})
    overrides: dict[Name, Overrides] = Field(default={})
    # [parameters.WORKLOAD] and [parameters.WORKLOAD.SCENARIO]; a list makes a grid.
    parameters: dict[str, dict[str, JsonValue]] = Field(default={})

    @model_validator(mode="after")
    def _pilot_is_usable(self) -> Self:
        if self.precision and not self.quick and not 2 < self.rounds <= self.max_rounds:
            raise ValueError("with 'precision', 'rounds' must be at least 3 and at most 'max_rounds'")
        return self

    @field_serializer("guests")
    def _one_as_a_number(self, guests: tuple[int, ...]) -> int | tuple[int, ...]:
        return guests[0] if len(guests) == 1 else guests

    def overrides_of(self, workload: str) -> Overrides:
        return self.overrides.get(workload, Overrides())

    def suite_of(self, workload: Workload) -> str | None:
        """That of its rootfs, where it is not the guests' and the load tools'."""
        return self.overrides_of(workload.owner).suite or workload.suite or self.suite

    def vcpus_of(self, workload: str) -> tuple[int, ...]:
        return self.overrides_of(workload).vcpus or self.vcpus

    def sizes_of(self, workload: str) -> Iterator[tuple[int, int | None, int]]:
        """vCPUs, memory and guests. Without a memory, it is the workload's own."""
        cpus, memories, guests = self.vcpus_of(workload), self.memory or (None,), self.guests
        grids = [(cpus, memories, guests)]
        if self.one_at_a_time:
            grids = [
                (cpus, memories[:1], guests[:1]),
                (cpus[:1], memories, guests[:1]),
                (cpus[:1], memories[:1], guests),
            ]
        return chain.from_iterable(product(*grid) for grid in grids)

    def size_count(self, workload: str) -> int:
        lengths = len(self.vcpus_of(workload)), len(self.memory) or 1, len(self.guests)
        return 1 + sum(length - 1 for length in lengths) if self.one_at_a_time else math.prod(lengths)

    @property
    def sets_start_timeout(self) -> bool:
        return bool(self.start_timeout != Plan.model_fields["start_timeout"].default)

    @property
    def most_rounds(self) -> int:
        return self.max_rounds if self.precision else self.rounds
