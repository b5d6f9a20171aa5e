"""`runner list` and `runner doctor`: what this machine can run."""

import textwrap

from sealbench.cli.options import Hosts, Json, Suite, Variant, Workloads
from sealbench.cli.output import print_json, split_names

_WIDTH = 100


def _wrapped(lead: str, text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_long_words=False,
        break_on_hyphens=False,
    )  # fmt: skip


def list_cells(
    workload: Workloads = None, variant: Variant = None, suite: Suite = None, as_json: Json = False
) -> None:
    """List workloads by runtimes and TEEs, with the reason for each gap, and the tools."""
    from sealbench.commands.listing import list_workloads
    from sealbench.tools import FORMATS, TOOLS

    listings = list_workloads(split_names(workload), {"variant": variant, "suite": suite})
    if as_json:
        cells = [
            {"workload": each.workload.name, "target": target, "available": not reason, "reason": reason}
            for each in listings
            for target, reason in each.obstacles.items()
        ]
        print_json({"cells": cells, "tools": list(TOOLS), "formats": list(FORMATS)})
        return
    everywhere = {
        target: reason
        for target, reason in listings[0].obstacles.items()
        if reason and all(each.obstacles[target] == reason for each in listings)
    }
    for each in listings:
        print(f"{each.workload.name} ({each.workload.category}): {each.workload.description}")
        print(_wrapped("  scenarios  ", ", ".join(each.workload.scenarios)))
        print(
            _wrapped(
                "  runs on    ", ", ".join(t for t, why in each.obstacles.items() if not why) or "nothing"
            )
        )
        _print_gaps(
            {target: why for target, why in each.obstacles.items() if why and target not in everywhere}
        )
    if everywhere:
        print("\nOn this machine, for every workload")
        _print_gaps(everywhere)
    print("\nTools")
    print(_wrapped("  for load   ", ", ".join(TOOLS)))
    print(_wrapped("  to import  ", ", ".join(FORMATS)))


def _print_gaps(gaps: dict[str, str]) -> None:
    for reason in dict.fromkeys(gaps.values()):
        targets = ", ".join(target for target in gaps if gaps[target] == reason)
        print(_wrapped("  not on     ", f"{targets}: {reason}"))


def doctor(hosts: Hosts = None, as_json: Json = False) -> None:
    """Show what this machine, or each host of a file, can run, and how to fix the rest."""
    from sealbench.build.builder import Builder
    from sealbench.commands.doctor import examine, examine_hosts
    from sealbench.hosts.fleet import Fleet
    from sealbench.model.settings import load_settings

    builder, fleet = Builder.create(load_settings()), Fleet(hosts)
    sections = examine_hosts(fleet, builder) if hosts else examine(fleet.local, builder)
    if as_json:
        checks = [
            {"name": check.name, "ok": check.ok, "detail": check.detail, "remedy": check.remedy or None}
            for section in sections
            for check in section.checks
        ]
        print_json({"checks": checks})
        return
    width = max(len(check.name) for section in sections for check in section.checks)
    for section in sections:
        print(section.title)
        for check in section.checks:
            lead = f"  {'ok' if check.ok else 'NO'}  {check.name:{width}}  "
            print(_wrapped(lead, check.detail or "-"))
            if not check.ok and check.remedy:
                print(_wrapped(" " * len(lead) + "-> ", check.remedy))
