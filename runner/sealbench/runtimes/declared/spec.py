"""The TOML file that declares a runtime. See docs/reference/runtime-files.md."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sealbench.model.documents import Strict, matching
from sealbench.model.errors import suggest
from sealbench.model.quantities import Seconds
from sealbench.model.root_spec import PackageName
from sealbench.model.server import Pattern, Port
from sealbench.model.startable import Need
from sealbench.model.target import Approach
from sealbench.runtimes.declared.address import Address, parse_address
from sealbench.tee.vm import vm_tees

# ${x}, %{x} and {{x}} belong to the program that gets them.
_PLACEHOLDER = re.compile(r"(?<![$%{])\{([A-Za-z]\w*)\}")
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_OF_A_START = ("name", "state", "vcpus", "memory_mib", "port")
_PACKAGED = {
    "bundle": ("bundle",),
    "image": ("image", "image_name"),
    "disk": ("disk", "image_name", "run_sh"),
    "nothing": (),
}
_RESERVED = {
    *_OF_A_START,
    *(name for names in _PACKAGED.values() for name in names),
    *(
        "workload",
        "tee",
        "files",
        "packages",
        "address",
        "netns",
        "accelerator",
        "qemu",
        "report_port",
        "nonce",
        "nonce_text",
    ),
}

Value = str | int | tuple[str, ...]


def placeholders(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in _PLACEHOLDER.findall(word)}


def filled(command: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    """A list becomes one argument for each item. What `values` lacks stays as it is written."""
    words: list[str] = []
    for word in command:
        if (whole := _PLACEHOLDER.fullmatch(word)) and isinstance(items := values.get(whole[1]), tuple):
            words += items
        else:
            words.append(_PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), word))
    return words


def _as_words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('no shell reads a command: write its words as a list, such as ["program", "--flag"]')
    return command


def _runnable(command: tuple[str, ...]) -> tuple[str, ...]:
    if command and (not command[0] or ("/" in command[0] and not command[0].startswith(("/", "{")))):
        raise ValueError(
            'its program has a relative path: list a script of yours in `files`, and run "{files}/NAME"'
        )
    for shell, flag, script in zip(command, command[1:], command[2:], strict=False):
        if PurePosixPath(shell).name in _SHELLS and re.fullmatch(r"-\w*c", flag) and placeholders([script]):
            raise ValueError(
                "a shell would read a value as code: pass it after the script, "
                'as in ["sh", "-c", \'echo "$1"\', "sh", "{name}"]'
            )
    return command


def _beside_the_file(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{name!r} is not in this file's folder: put it there")
    return str(path)


def _guest(text: str) -> str:
    if not re.fullmatch(r"sealed(\+stock-kernel)?|microvm(\+lean)?|vm", text):
        raise ValueError(f"write sealed, sealed+stock-kernel, microvm, microvm+lean or vm, not {text!r}")
    return text


def _parameter(value: object) -> object:
    is_words = isinstance(value, list) and all(isinstance(each, str) for each in value)
    if not is_words and type(value) not in (str, int):
        raise ValueError("write text in quotes, a whole number, or a list of texts")
    if any(placeholders([str(each)]) & _RESERVED for each in (value if isinstance(value, list) else [value])):
        raise ValueError("a value is not searched for placeholders: write that part in the command")
    return value


Word = Annotated[str, matching(r"[^\0]*", "an argument cannot hold a NUL")]
Words = Annotated[tuple[Word, ...], BeforeValidator(_as_words), AfterValidator(_runnable)]
Parameters = dict[
    Annotated[str, matching(r"[a-z][a-z0-9_]*", "{!r} is not a name in lower case")],
    Annotated[Word | int | tuple[Word, ...], BeforeValidator(_parameter)],
]


def _tee_with_reports(name: str) -> str:
    provable = [tee.name for tee in vm_tees() if tee.report_provider]
    if name not in provable:
        raise ValueError(f"a file can offer only a TEE whose guests give reports: {' or '.join(provable)}")
    return name


class AddressSpec(Strict):
    fixed: Annotated[Address, BeforeValidator(lambda text: parse_address(str(text)))] | None = None
    # At the host's own address, whichever host that is.
    host_port: Port | None = None
    # In what `start` prints, with one group around the address.
    pattern: Pattern | None = None
    # Prints it, and nothing else.
    command: Words = ()

    @property
    def is_learned(self) -> bool:
        return bool(self.pattern or self.command)

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(map(bool, (self.fixed, self.host_port, self.pattern, self.command))) != 1:
            raise ValueError("give the address itself, or one of 'host_port', 'pattern' and 'command'")
        if self.pattern and re.compile(self.pattern).groups != 1:
            raise ValueError("the 'pattern' must have one group, around the address")
        return self


class EvidenceSpec(Strict):
    # The guest's report port.
    port: Port | None = None
    # The host is a confidential VM, and the target runs in it.
    host: bool = False
    # Prints a report over {nonce}.
    command: Words = ()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.port, self.host, self.command))) != 1:
            raise ValueError("give one of 'port', 'host = true' and 'command'")
        return self


class RuntimeSpec(Strict):
    takes: Literal["bundle", "image", "disk", "nothing"]
    # For a disk: the runtime whose guest it holds, and the cloud whose file it is.
    guest: Annotated[str, AfterValidator(_guest)] = ""
    format: Literal["gcp", "azure", "aws"] | None = None
    approach: Approach | None = None
    # Once in a sweep for each image.
    prepare: Words = ()
    start: Words
    stop: Words
    version: Words = ()
    # For each command but `start`, which has the plan's start_timeout.
    timeout: Annotated[Seconds, Field(gt=0, le=86400)] = 900.0
    files: tuple[Annotated[str, AfterValidator(_beside_the_file)], ...] = ()
    # Debian's, unpacked for its commands and not installed.
    packages: tuple[PackageName, ...] = ()
    # Without one, `start` runs on the private bridge.
    address: (
        Annotated[AddressSpec, BeforeValidator(lambda v: {"fixed": v} if isinstance(v, str) else v)] | None
    ) = None
    # Whether all that works for the target descends from `start`.
    counted: bool = False
    # Whether `start` prints the program's output. By default it does on the bridge.
    console: bool | None = None
    needs_root: bool = False
    # Whether its programs get the host's GPUs, which a target may then claim as confidential.
    gpus: bool = False
    lacks: tuple[Need, ...] = ()
    # Said with each of its results.
    differences: tuple[str, ...] = ()
    parameters: Parameters = Field(default={})
    # The TEEs that it offers, each with the parameters that differ under it.
    tees: dict[Annotated[str, AfterValidator(_tee_with_reports)], Parameters] = Field(default={})
    evidence: EvidenceSpec | None = None

    @property
    def has_console(self) -> bool:
        return not self.address if self.console is None else self.console

    @property
    def is_container(self) -> bool:
        return self.takes in ("bundle", "image")

    @property
    def report_port(self) -> int | None:
        return self.evidence.port if self.evidence else None

    @property
    def takes_host_tee(self) -> bool:
        return bool(self.evidence and self.evidence.host)

    @property
    def runs_on_host(self) -> bool:
        """Whether the target is known to be on the machine that its commands run on."""
        return not self.address or bool(self.address.host_port) or self.takes_host_tee or self.counted

    @property
    def script_options(self) -> set[str] | None:
        """Where `start` is the disk's run.sh: those of its options that change what it was built with."""
        if self.start[:1] != ("{run_sh}",):
            return None
        words = " ".join(self.start).replace("=", " ")
        return set(re.sub(r"--vcpus {vcpus}|--memory {memory_mib}", "", words).split())

    @property
    def commands(self) -> dict[str, tuple[str, ...]]:
        """By key."""
        commands = {
            **{key: getattr(self, key) for key in ("version", "prepare", "start", "stop")},
            "address.command": self.address.command if self.address else (),
            "evidence.command": self.evidence.command if self.evidence else (),
        }
        return {key: command for key, command in commands.items() if command}

    def parameters_under(self, tee: str) -> dict[str, Value]:
        return self.parameters | next((own for name, own in self.tees.items() if name == tee), {})

    def _offered(self, key: str) -> set[str]:
        """The placeholders that a command may use."""
        names = {*self.parameters, *(["files"] if self.files else [])}
        if key == "version":
            return names
        names |= {"packages"} if self.packages else set()
        names |= {"workload", *_PACKAGED[self.takes]} - {"run_sh" if self.format else ""}
        if key == "prepare":
            return names - {"bundle"}
        is_evidence = key.startswith("evidence.")
        further = {
            "address": is_evidence or not (self.address and self.address.is_learned),
            "netns": not self.address,
            "accelerator": self.takes == "disk",
            "qemu": self.takes == "disk",
            "report_port": self.report_port,
            "nonce": is_evidence,
            "nonce_text": is_evidence,
        }
        return {*names, *_OF_A_START, "tee", *(name for name, is_there in further.items() if is_there)}

    def _command_faults(self) -> Iterator[str]:
        every = [self.parameters, *self.tees.values()]
        lists = {name for each in every for name, value in each.items() if isinstance(value, tuple)}
        for key, command in self.commands.items():
            offered = self._offered(key)
            for name in sorted(placeholders(command) - offered):
                yield f"'{key}' has no placeholder {{{name}}}: {suggest(name, offered)}"
            for word in (word for word in command if not _PLACEHOLDER.fullmatch(word)):
                for name in sorted(placeholders([word]) & lists):
                    yield f"in '{key}', the list {{{name}}} must be a word of its own"
            if placeholders(command[:1]) & lists:
                yield f"'{key}' must begin with its program, and not with a list"
            if key.startswith("evidence.") and not placeholders(command) & {"nonce", "nonce_text"}:
                yield f"'{key}' must be given {{nonce}}, or its report could be an old one"
        for name in sorted(self.parameters.keys() & _RESERVED):
            yield f"{{{name}}} is sealbench's own placeholder: rename that parameter"
        for tee, own in self.tees.items():
            for name in sorted(own.keys() - self.parameters.keys()):
                yield f"'tees.{tee}.{name}' needs a value for the plain twin: add it to [parameters]"

    def _faults(self) -> Iterator[str]:
        is_disk = self.takes == "disk"
        used = {name for command in self.commands.values() for name in placeholders(command)}
        given = " or ".join(f"{{{name}}}" for name in _PACKAGED[self.takes] if name != "image_name")
        faults = {
            'a disk needs its \'guest\', such as "sealed" or "vm"': is_disk and not self.guest,
            "'guest' and 'format' are for takes = \"disk\"": not is_disk and (self.guest or self.format),
            f"no command is given what it takes: pass {given}": given
            and not used & {*_PACKAGED[self.takes]} - {"image_name"},
            "an empty 'start' needs takes = \"nothing\" and the 'address' of what is already running": (
                not self.start and (given or not self.address or self.address.pattern)
            ),
            "without a 'start' there is nothing to count or to read: remove 'counted' and 'console'": (
                not self.start and (self.counted or self.console)
            ),
            "a TEE needs proof: add [evidence]": self.tees and not self.evidence,
            "[evidence] is for a TEE: add [tees.snp] or [tees.tdx]": self.evidence
            and not (self.tees or self.takes_host_tee),
            'a TEE needs its \'approach\': "process-based", "VM-based" or "minimal-TCB"': self.tees
            and not self.approach,
            "with 'evidence.host' it takes whichever TEE its host has: remove [tees]": self.takes_host_tee
            and self.tees,
            "'gpus' are the host's, so it needs evidence.host = true": self.gpus and not self.takes_host_tee,
            "a container has no report port: use 'evidence.command'": self.report_port and self.is_container,
        }
        yield from (fault for fault, holds in faults.items() if holds)

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        for fault in (*self._command_faults(), *self._faults()):
            raise ValueError(fault)
        return self
