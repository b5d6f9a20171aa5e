"""One trial, from its slot to its stored record. Whatever fails inside, the sweep goes on."""

import time
from pathlib import Path

from sealbench.hosts.machine import cpu_info
from sealbench.images.digests import data_digest
from sealbench.model.errors import HostError, TrialError
from sealbench.model.trial import EMULATED, SHARED_CORES, Conditions, Trial
from sealbench.model.workload import DEFAULT_VARIANT
from sealbench.store import timestamp
from sealbench.sweep.bench import Attempt, Packaged
from sealbench.sweep.client_size import ClientSize
from sealbench.sweep.counters.costly import add_costly_counters
from sealbench.sweep.emulation import is_emulated_host
from sealbench.sweep.job import run_job
from sealbench.sweep.pacing import averaged
from sealbench.sweep.path import open_path
from sealbench.sweep.record import Record
from sealbench.sweep.schedule import Slot
from sealbench.sweep.server import run_server
from sealbench.sweep.station import Station
from sealbench.sweep.twins import twin_of


def run_trial(station: Station, packaged: Packaged, slot: Slot, client_size: ClientSize, raw: Path) -> Trial:
    cell, guests = packaged.cell, station.site.plan.guests
    # In every scenario's name, so that no report pools or compares it with a lone guest's figure.
    record = Record(raw, cell.size_suffix + (f"/guests={guests}" if guests > 1 else ""))
    findings, conditions = record.findings, Conditions()
    started, began = timestamp(), time.monotonic()
    flags: list[str] = []
    try:
        bench = station.bench(cell, client_size)
        started, began = timestamp(), time.monotonic()
        attempt = Attempt(bench, packaged, bench.port(slot.port, cell), record)
        flags, conditions = _rig_flags(attempt), _conditions(attempt)
        _run_scenarios(attempt)
        add_costly_counters(attempt, _run_scenarios)
    except (HostError, TrialError) as error:
        findings.problems.append(str(error))
    if lost := station.lost(cell):
        # Whatever else went wrong followed from it.
        findings.problems[:] = [lost]
    if cell.target.confidential and not findings.evidence and not findings.problems:
        findings.problems.append(f"there is no evidence that it ran under {cell.target.tee}")
    if twin := twin_of(station.site, cell.target):
        findings.details["twin"] = str(twin)
    return Trial(
        id=slot.id,
        round=slot.round,
        workload=cell.workload.name,
        category=cell.workload.category,
        target=str(cell.target),
        control=cell.control,
        started=started,
        seconds=round(time.monotonic() - began, 3),
        measurements=averaged(record.measurements),
        problems=tuple(dict.fromkeys(findings.problems)),
        flags=tuple(dict.fromkeys([*flags, *findings.flags])),
        differences=tuple(
            dict.fromkeys([*packaged.images[0].manifest.get("differences", []), *findings.differences])
        ),
        twin_differences=tuple(dict.fromkeys(findings.twin_differences)),
        conditions=conditions.model_copy(
            update={
                "accelerator": record.accelerator,
                "network": record.network,
                "round_trip": record.round_trip,
            }
        ),
        evidence=findings.evidence,
        trusted_code=packaged.trusted_code,
        details=findings.details,
    )


def _run_scenarios(attempt: Attempt) -> None:
    if server := attempt.cell.workload.server:
        with open_path(attempt, server):
            run_server(attempt, server)
    else:
        run_job(attempt)


def _rig_flags(attempt: Attempt) -> list[str]:
    bench, cell = attempt.bench, attempt.cell
    client = bench.client
    emulated_client = cell.workload.server and (client.emulated or is_emulated_host(client.site))
    emulated_target = cell.runtime.is_emulated(bench.site, cell.target) or is_emulated_host(bench.site)
    flags = {
        EMULATED: emulated_client or emulated_target,
        SHARED_CORES: bench.allocation(cell).shared,
    }
    return [flag for flag, holds in flags.items() if holds]


def _conditions(attempt: Attempt) -> Conditions:
    site, cell = attempt.bench.site, attempt.cell
    digests = list(dict.fromkeys(image.digest for image in attempt.packaged.images))
    return Conditions(
        cpu_model=cpu_info(site.host).get("model name", ""),
        vcpus=cell.vcpus,
        memory=cell.memory,
        variant=site.plan.variant if site.plan.variant in cell.workload.variants else DEFAULT_VARIANT,
        root_digest=attempt.packaged.root.digest,
        image_digest=digests[0] if len(digests) == 1 else data_digest(digests),
        client=attempt.bench.client.kind if cell.workload.server else "",
    )
