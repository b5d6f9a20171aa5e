"""For a plan that names more TEEs than one host has: the targets that a host leaves to the others."""

from collections.abc import Callable, Iterable

from sealbench.model.target import Target


def targets_left_out(
    targets: Iterable[Target], obstacle: Callable[[Target], str | None]
) -> dict[Target, str]:
    """Target -> why, for each TEE of which no target can start, and for the twins that only it needs.

    A host on which no TEE works leaves nothing out, so that it is refused with every reason, and does not
    spend its hours on the plain targets alone.
    """
    confidential = [target for target in dict.fromkeys(targets) if target.confidential]
    reasons = {target: why for target in confidential if (why := obstacle(target))}
    working = {(target.host, target.tee) for target in confidential if target not in reasons}
    hosts = {host for host, _ in working}
    absent = {
        target: why
        for target, why in reasons.items()
        if target.host in hosts and (target.host, target.tee) not in working
    }
    needed = {target.twin for target in confidential if target not in absent}
    twins = {
        target.twin: f"it is the twin of {target}, which cannot run"
        for target in absent
        if target.twin not in needed
    }
    return absent | twins
