"""runner verify"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from sealbench.cli.options import Json
from sealbench.cli.output import print_json

log = logging.getLogger(__name__)


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder or an archive.")],
    as_json: Json = False,
) -> None:
    """Check each confidential trial's stored evidence again, offline and as of the trial's time."""
    from sealbench.store.folder import ResultsFolder
    from sealbench.tee.attestation.audit import audit

    audited = audit(ResultsFolder(folder).read())
    failed = sum(not each.ok for each in audited)
    if as_json:
        trials = [
            {
                "trial": each.trial.id,
                "target": each.trial.target,
                "ok": each.ok,
                "claimed": each.trial.evidence,
                "level": each.finding.level,
                "debug": each.finding.debug,
                "problem": each.finding.problem or None,
                "details": each.finding.details,
            }
            for each in audited
        ]
        print_json({"trials": trials, "failed": failed})
    else:
        for each in audited:
            finding = each.finding
            remarks = [finding.level, "debug" if finding.debug else None, finding.details.get("unverified")]
            outcome = (
                ", ".join(str(remark) for remark in remarks if remark)
                if each.ok
                else f"FAILED: {finding.problem}"
            )
            print(f"{each.trial.id}  {each.trial.target}  {outcome}")
    log.info(
        f"{len(audited)} checked, {failed} failed" if audited else f"{folder} holds no confidential trial"
    )
    if failed:
        raise typer.Exit(1)
