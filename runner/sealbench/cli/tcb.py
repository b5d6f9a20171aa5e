"""`runner tcb`."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from sealbench.cli.options import Json, Suite, Variant, Workloads
from sealbench.cli.output import print_json, say, split_names

if TYPE_CHECKING:
    from sealbench.sweep.tcb import Account

_WIDTH = 100
_MIB = 1 << 20


def tcb(
    workload: Workloads = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="T,..", help="By default every target that can be built.")
    ] = None,
    variant: Variant = None,
    suite: Suite = None,
    as_json: Json = False,
) -> None:
    """Count the code that each target trusts. Needs no TEE hardware."""
    from sealbench.sweep.request import make_request
    from sealbench.sweep.tcb import account_for

    targets = split_names(target)
    flags = {"workloads": split_names(workload), "targets": targets, "variant": variant, "suite": suite}
    ledger = account_for(make_request(None, flags, refresh=False, announce=say))
    for reason in dict.fromkeys(ledger.skipped.values()):
        cells = [cell for cell, why in ledger.skipped.items() if why == reason]
        names, places = (", ".join(dict.fromkeys(column)) for column in zip(*cells, strict=True))
        say(f"skipped {names} for {places}: {reason}")
    if as_json:
        skipped = [
            {"workload": name, "target": place, "reason": reason}
            for (name, place), reason in ledger.skipped.items()
        ]
        print_json({"rows": [_as_data(each) for each in ledger.accounts], "skipped": skipped})
    elif ledger.accounts:
        _print_table(ledger.accounts)
        _print_unmeasured(ledger.accounts)
    if not ledger.accounts:
        raise typer.Exit(2)


def _as_data(account: "Account") -> dict[str, object]:
    from sealbench.sweep.tcb import unmeasured

    return {
        "workload": account.workload,
        "target": str(account.target),
        "parts": account.parts,
        "total": account.total,
        "agent": account.agent,
        "trusts_host": account.target.trusts_host,
        "unmeasured": unmeasured(account.target),
    }


def _row(account: "Account") -> list[str]:
    counts = (*account.parts.values(), account.total, account.agent)
    *trusted, agent = (f"{count / _MIB:.2f}" if count else "-" for count in counts)
    return [str(account.target), *trusted, "+ host" if account.target.trusts_host else "", agent]


def _print_table(accounts: list["Account"]) -> None:
    from sealbench.report.layout import table

    heading = ["target", *accounts[0].parts, "total", "", "agent"]
    numeric = [title != "target" for title in heading]
    print("Executable code in MiB. The agent is the rig's and no part of the total.")
    for workload in dict.fromkeys(each.workload for each in accounts):
        rows = [_row(each) for each in accounts if each.workload == workload]
        print(f"\n{workload}", *table([heading, *rows], numeric), sep="\n  ")
    if any(each.target.trusts_host for each in accounts):
        print("\n+ host: the whole host is trusted too, so this total is no small TCB.")


def _print_unmeasured(accounts: Iterable["Account"]) -> None:
    from sealbench.sweep.tcb import unmeasured

    trusted = {str(each.target): unmeasured(each.target) for each in accounts}
    print("\nTrusted but not measured")
    for thing in dict.fromkeys(thing for things in trusted.values() for thing in things):
        targets = [target for target, things in trusted.items() if thing in things]
        who = "every target" if len(targets) == len(trusted) > 1 else ", ".join(targets)
        print(textwrap.fill(f"  {thing}: {who}", _WIDTH, subsequent_indent=" " * 6, break_on_hyphens=False))
