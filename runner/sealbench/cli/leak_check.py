"""`runner leak-check`."""

import logging
from typing import Annotated

import typer

from sealbench.cli.options import Json
from sealbench.cli.output import print_json

log = logging.getLogger(__name__)


def leak_check(
    target: Annotated[str, typer.Option(metavar="T", help="A Linux guest, such as microvm or vm:snp.")],
    as_json: Json = False,
) -> None:
    """Start a guest that makes a secret, and look for it from the host."""
    from sealbench.build.builder import Builder
    from sealbench.commands.leak_check import leak_check as search_guests
    from sealbench.hosts import LocalHost
    from sealbench.model.settings import load_settings
    from sealbench.model.target import Target

    searches = search_guests(LocalHost(), Builder.create(load_settings()), Target.parse(target))
    control, last = searches[0], searches[-1]
    if as_json:
        answer: dict[str, object] = {"target": str(last.target), "found": last.found}
        if last.target.confidential:
            answer["control"] = {"target": str(control.target), "found": control.found}
            answer |= {"evidence": last.evidence, "debug": last.debug}
        print_json(answer)
    else:
        for each in searches:
            proof = f" (evidence: {each.evidence})" if each.evidence else ""
            print(f"{each.target}: the host {'found' if each.found else 'did not find'} the marker{proof}")
    if last.debug:
        log.warning("this is a debug guest, whose memory the host can have decrypted")
    if last.target.confidential and last.found:
        raise typer.Exit(1)
