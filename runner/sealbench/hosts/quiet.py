"""Setting a host up for steady figures during a sweep, and putting back what was found."""

from collections.abc import Iterator
from contextlib import contextmanager

from sealbench.hosts import Host
from sealbench.hosts.machine import TURBO_OFF
from sealbench.model.errors import HostError

# Shell pattern -> value. A host has only some of these.
QUIET = {
    "/sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor": "performance",
    **TURBO_OFF,
    "/proc/sys/kernel/numa_balancing": "0",
}

# The keeper runs in a session of its own and outlives the kill that ends every spawned process,
# however the runner ended. That kill closes the keeper's input, which is its signal.
_HOLD = 'keeper=$1; shift; sleep infinity | setsid sh -c "$keeper" sh "$@"'
_KEEPER = """
trap '' PIPE
found= outcome=ready
while [ $# != 0 ]; do
    for file in $1; do
        [ -e "$file" ] || continue
        old=$(cat "$file")
        [ "$old" != "$2" ] || continue
        if echo "$2" >"$file"; then found="$found $file $old"; else outcome=failed; fi
    done
    shift 2
done
echo $outcome
cat >/dev/null
set -- $found
while [ $# != 0 ]; do echo "$2" >"$1"; shift 2; done
"""


@contextmanager
def quiet_host(host: Host) -> Iterator[None]:
    pairs = [word for pair in QUIET.items() for word in pair]
    with host.spawn(["sh", "-c", _HOLD, "sh", _KEEPER, *pairs]) as keeper:
        outcome = keeper.console.wait_until(host.deadline(60), "^(ready|failed)$")
        if not outcome or outcome.text != "ready":
            complaint = keeper.console.text().partition("\n")[0]
            raise HostError(
                f"cannot tune the host: {complaint or 'no answer'}",
                "tune_host needs root; `runner doctor` shows how to set the same by hand",
            )
        yield
