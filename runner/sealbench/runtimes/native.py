"""`native`: a process of the host, confined to the root and to a guest's cores and memory."""

from contextlib import ExitStack
from pathlib import Path

from pydantic import JsonValue

from sealbench.hosts import Process
from sealbench.images.cache import Entry, Facts, link_or_copy
from sealbench.images.compiler import rig_programs
from sealbench.images.root import Root
from sealbench.model.checks import Check
from sealbench.model.target import Target
from sealbench.rig.network import Port
from sealbench.runtimes.base import IMAGE, OVERLAY_FOLDER, Placement, Program, Runtime, Site
from sealbench.runtimes.instance import Findings, Instance
from sealbench.runtimes.launcher import LAUNCH, launch_argv
from sealbench.runtimes.process import ProcessInstance, spawn_on_bridge
from sealbench.runtimes.scratch import SCRATCH_LINK, make_scratch
from sealbench.tee.attestation.judge import judge
from sealbench.tee.rented import own_evidence, own_tee
from sealbench.tee.vm import vm_tees


class NativeInstance(ProcessInstance):
    def __init__(self, site: Site, process: Process, target: Target, scratch: dict[str, JsonValue]) -> None:
        super().__init__(site.host, process)
        self._settings, self._target, self._scratch = site.settings, target, scratch

    def findings(self) -> Findings:
        findings = super().findings()
        if self._scratch:
            findings.details["scratch"] = self._scratch
        if self._target.confidential:
            findings.add_evidence(own_evidence(self.host, self._settings, self._target.tee), self._settings)
        return findings


class Native(Runtime):
    name = "native"
    host_tees = tuple(tee.name for tee in vm_tees())

    def host_checks(self, site: Site, target: Target) -> list[Check]:
        if not target.confidential:
            return []
        if own_tee(site.host).tee != target.tee:
            remedy = f"native:{target.tee} is for a host that is one; on bare metal, use vm:{target.tee}"
            return [Check("evidence", False, f"the host shows no sign of being a {target.tee} guest", remedy)]
        # The host's certificates may be few or old. A trial completes them before it verifies.
        problem = judge(own_evidence(site.host, site.settings, target.tee).without_certificates()).problem
        remedy = "it needs root (or sudo = true), and the TEE's guest driver or Azure's vTPM"
        return [Check("evidence", not problem, problem, remedy if problem else "")]

    def package(self, site: Site, root: Root, program: Program) -> Entry:
        programs = rig_programs(site.builder)

        def build(entry: Path) -> Facts:
            link_or_copy(root.path, entry / "root")
            link_or_copy(programs.path / LAUNCH, entry / LAUNCH)
            return {"packages": root.entry.packages}

        inputs = {"runtime": self.name, "root": root.entry.digest, "launcher": programs.digest}
        return site.builder.cache.obtain("images", inputs | {"packages": root.entry.packages}, build)

    def argv(self, site: Site, program: Program, port: Port) -> list[str]:
        return launch_argv(
            f"{IMAGE}/{LAUNCH}",
            program.command,
            program.environment,
            root=f"{IMAGE}/root",
            overlay=OVERLAY_FOLDER,
            scratch=SCRATCH_LINK if program.scratch else None,
            memory=program.memory,
        )

    def start(
        self, site: Site, program: Program, image: Entry, place: Placement, stop: ExitStack
    ) -> Instance:
        scratch = make_scratch(site, program, place, stop, as_disk=False) if program.scratch else {}
        process = spawn_on_bridge(site, self.argv(site, program, place.port), place, stop)
        return NativeInstance(site, process, program.target, scratch)
