"""An enclave's entries and exits, as Gramine counts them under its tuning `stats`."""

import re
import time

from sealbench.runtimes.counter import AbsentError, Counter, Tally, counts
from sealbench.runtimes.enclave import TRANSITIONS
from sealbench.runtimes.instance import Instance

# Only with statistics on does Gramine print this, and take SIGUSR1 as "print them and begin anew".
STATISTICS_ARE_ON = "SGX enclave loading time"
_TOTALS = re.compile(r"Total SGX stats.*\n.*EENTERs: +(\d+)\n.*EEXITs: +(\d+)\n.*AEXs: +(\d+)\n")
_ANSWER_TIMEOUT = 10.0
_POLL = 0.005


class EnclaveTransitions(Counter):
    metrics = TRANSITIONS

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    def _totals(self) -> list[tuple[str, ...]]:
        return _TOTALS.findall(self._instance.console.text())

    def _ask(self) -> None:
        tasks = self._instance.tasks()
        if len(tasks) > 1:
            raise AbsentError("the enclave has several processes")
        # One that has ended has printed its totals by itself.
        for task in tasks:
            self._instance.host.run(["sh", "-c", 'kill -USR1 "$1"', "sh", str(task.pid)])

    def _answer(self, number: int) -> tuple[str, ...]:
        deadline = self._instance.host.deadline(_ANSWER_TIMEOUT)
        while len(totals := self._totals()) <= number:
            if deadline.passed():
                raise AbsentError("Gramine printed no statistics when asked")
            time.sleep(_POLL)
        return totals[number]

    def start(self) -> None:
        if not self._instance.console.find(STATISTICS_ARE_ON):
            raise AbsentError("Gramine counts them only under its tunings debug and stats")
        self._earlier = len(self._totals())
        self._ask()
        self._answer(self._earlier)

    def stop(self) -> None:
        self._ask()

    def tally(self) -> Tally:
        return Tally(counts(dict(zip(self.metrics, map(int, self._answer(self._earlier + 1)), strict=True))))
