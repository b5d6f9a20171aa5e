"""How much code each target trusts, and what it trusts that cannot be measured."""

from dataclasses import dataclass, field

from sealbench.model.errors import SealbenchError
from sealbench.model.target import Target
from sealbench.runtimes import runtime_of
from sealbench.runtimes.guest import GuestRuntime
from sealbench.sweep.packaging import build_images
from sealbench.sweep.request import Request

PARTS = ("firmware", "kernel", "system", "workload")

_EVERYWHERE = ("CPU firmware and microcode", "interpreted code and code generated at run time")


@dataclass(frozen=True)
class Account:
    workload: str
    target: Target
    # Executable bytes by part; the agent's are no part of the total.
    parts: dict[str, int]
    agent: int

    @property
    def total(self) -> int:
        return sum(self.parts.values())


@dataclass
class Ledger:
    accounts: list[Account] = field(default_factory=list)
    # (workload, target) -> why it has no account.
    skipped: dict[tuple[str, str], str] = field(default_factory=dict)


def unmeasured(target: Target) -> tuple[str, ...]:
    """What the target trusts besides the code in its image."""
    plain_guest = not target.confidential and isinstance(runtime_of(target), GuestRuntime)
    return (*target.tee_facts.also_trusts, *(["QEMU"] if plain_guest else []), *_EVERYWHERE)


def account_for(request: Request) -> Ledger:
    built = build_images(request)
    ledger = Ledger(skipped=built.skipped)
    for image in built.images:
        cell = image.cell
        try:
            code = cell.runtime.trusted_code(request.site, image.root, cell.programs[0], image.entry)
        except SealbenchError as error:
            ledger.skipped[cell.workload.name, str(cell.target)] = str(error)
        else:
            parts = {part: code.get(part, 0) for part in PARTS}
            ledger.accounts.append(Account(cell.workload.name, cell.target, parts, code.get("agent", 0)))
    return ledger
