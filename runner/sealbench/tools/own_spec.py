"""The TOML file that describes a load tool of the user's own. See docs/reference/load-tools.md."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sealbench.model.documents import Strict, matching, read_toml, validate
from sealbench.model.plan import OneOrMany
from sealbench.model.trial import Scalar
from sealbench.model.workload import Command, CountPattern, RootSpec

ENDPOINT_PLACEHOLDERS = ("address", "port")
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _json_path(path: str) -> str:
    import jmespath

    # As people write it for jq, and in JSONPath.
    path = re.sub(r"^\$?\.", "", path)
    try:
        jmespath.compile(path)
    except jmespath.exceptions.JMESPathError:
        raise ValueError(
            f"""{path!r} is not a JSON path: write it like a.b[0].c, or a."p(99)" """.strip()
        ) from None
    return path


class Number(Strict):
    """Where the tool prints it."""

    pattern: CountPattern | None = None
    json_path: Annotated[str, AfterValidator(_json_path)] | None = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.pattern is None) == (self.json_path is None):
            raise ValueError("give either a 'pattern' or a 'json_path'")
        return self


class Time(Number):
    unit: Literal["s", "ms", "us", "ns"]

    @property
    def factor(self) -> float:
        return _SECONDS[self.unit]


class ErrorCount(Number):
    # For a line that the tool prints only when the count is not zero.
    optional: bool = False


def _pattern_or_table(value: object) -> object:
    return {"pattern": value} if isinstance(value, str) else value


class FigureSpec(Strict):
    throughput: Annotated[Number, BeforeValidator(_pattern_or_table)]
    errors: Annotated[
        OneOrMany[Annotated[ErrorCount, BeforeValidator(_pattern_or_table)]], Field(min_length=1)
    ]
    requests: Annotated[Number, BeforeValidator(_pattern_or_table)] | None = None
    duration: Time | None = None
    latency_mean: Time | None = None
    latency_p50: Time | None = None
    latency_p95: Time | None = None
    latency_p99: Time | None = None
    latency_p999: Time | None = None
    latency_max: Time | None = None


class OwnToolSpec(Strict):
    command: Command
    # Run from the client before the warm-up.
    prepare: tuple[Command, ...] = ()
    # Further placeholders, with their defaults.
    parameters: dict[
        Annotated[str, matching(r"[a-z][a-z0-9_]*", "{!r} is not a name in lower case")], Scalar
    ] = Field(default={})
    root: RootSpec
    figures: FigureSpec

    @property
    def placeholders(self) -> set[str]:
        words = [word for command in (self.command, *self.prepare) for word in command]
        return {name for word in words for name in re.findall(r"(?<!\$)\{([a-z]\w*)\}", word)}


@cache
def own_tool_spec(file: Path) -> OwnToolSpec:
    return validate(OwnToolSpec, read_toml(file), str(file))
