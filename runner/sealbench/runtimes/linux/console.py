"""What the console of any Linux guest shows: its boot, its program's exit, and its kernel's troubles."""

import re
import time
from itertools import pairwise

from sealbench.runtimes.guest import GuestInstance
from sealbench.runtimes.instance import BOOT_PHASES
from sealbench.runtimes.launcher import exit_on, job_exit_fault

_INIT_LINE = r"\[ *(\d+\.\d+)\] @sealbench init"


class LinuxConsoleInstance(GuestInstance):
    waits_for_launch = True
    # time.monotonic() when the guest was told to start the program.
    _launched = 0.0

    def note_launch(self) -> None:
        self.cpu_seconds_before_program = self.usage().cpu_seconds
        self._launched = time.monotonic()

    def boot_phases(self, ready_at: float) -> dict[str, float]:
        # Nothing marks the kernel's start on a quiet console, but init's line has a time by both clocks.
        init = self.console.find(_INIT_LINE)
        if not init:
            return {}
        kernel_began = init.at - float(re.findall(_INIT_LINE, init.text)[0])
        marks = [self.started, self.powered_on, kernel_began, self._launched, ready_at]
        if marks != sorted(marks):
            return {}
        return dict(zip(BOOT_PHASES, (end - begin for begin, end in pairwise(marks)), strict=True))

    def diagnose(self) -> str | None:
        if self.console.find(r"Out of memory|deadlocked on memory|Initramfs unpacking failed"):
            return "the guest ran out of memory: raise `memory` in the plan"
        if panic := self.console.find("Kernel panic"):
            return f"the guest's kernel panicked: {panic.text.partition('Kernel panic')[2].strip(' -')}"
        return super().diagnose()

    def ending(self) -> str | None:
        ended = exit_on(self.console)
        return str(ended) if ended else super().ending()

    def finish_job(self) -> str | None:
        return job_exit_fault(self.shell or self.host, self.console)
