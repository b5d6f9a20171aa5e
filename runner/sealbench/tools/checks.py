"""Checks that need only a tool's figures, so that measured and imported runs get the same ones."""

import math
from collections.abc import Iterator
from itertools import pairwise

from sealbench.model.trial import UNANSWERED, UNSTEADY, Measurement
from sealbench.tools.base import Reading
from sealbench.tools.figures import Figures

SOME_ERRORS = "some-errors"
LOW_HIT_RATE = "low-hit-rate"

TOLERATED_ERROR_SHARE = 0.001
ALL_MISSES_BELOW = 0.01
LOW_HIT_RATE_BELOW = 0.9
FILLED_HIT_RATE = 0.99
RATE_TOLERANCE = 0.05
# Requests that are due this near a run's end may be unanswered on a healthy server.
END_OF_RUN_SECONDS = 0.25
STALL_SHARE = 0.4
# Even a client with no CPU to spare has a connection waiting for the server for about half of the time.
LEAST_SHARE_IN_FLIGHT = 0.25
# Of all connections' time. More would have been enough to set the p99.
_TOLERATED_SHARE_IGNORED = 0.01
UNSTEADY_RATIO = 10
UNSTEADY_VARIATION = 0.6
_LEVEL_WITHIN = 1.25
_NO_MEAN = "its mean depends on the run's length"


def assess(figures: Figures, tool: str) -> Reading:
    """Check one run by what its own output shows."""
    if not figures.ran:
        return Reading(figures.measurement(tool), tuple(figures.problems))
    faults = [*_failed_requests(figures), *_misses(figures), *_impossible(figures)]
    overload = (*figures.overload, *_overload(figures))
    if figures.latency_cap and not overload:
        figures.drop_capped_latencies()
    _flag_unsteady(figures)
    if not faults and not overload:
        _flag_unanswered(figures)
    return Reading(
        figures.measurement(tool), (*figures.problems, *faults, *overload), overload, figures.seconds
    )


def unsteady(rates: tuple[float, float] | None) -> str | None:
    if not rates or not rates[1] > UNSTEADY_RATIO * rates[0]:
        return None
    return f"for part of the run, the rate was under 1/{UNSTEADY_RATIO} of its peak: {_NO_MEAN}"


def _flag_unsteady(figures: Figures) -> None:
    note = unsteady(figures.rate_range)
    if not figures.rate_range and figures.rate_variation > UNSTEADY_VARIATION:
        note = f"the rate varied by {figures.rate_variation:.0%} during the run: {_NO_MEAN}"
    if note:
        figures.flags.append(UNSTEADY)
        figures.notes.append(note)


def _flag_unanswered(figures: Figures) -> None:
    """The text does not show how busy the client was, which is the other cause."""
    if not figures.in_flight or not figures.latency_mean:
        return
    seen = figures.throughput * figures.latency_mean
    if seen < LEAST_SHARE_IN_FLIGHT * figures.in_flight:
        figures.flags.append(UNANSWERED)
        figures.notes.append(
            f"{describe_in_flight(seen, figures.in_flight)}: the server left the others unanswered, "
            "or the client spent its time elsewhere"
        )


def describe_in_flight(seen: float, in_flight: int) -> str:
    return f"throughput times mean latency accounts for {seen:.1f} of the {in_flight} requests in flight"


def falling_percentiles(measurement: Measurement) -> Iterator[str]:
    """In a distribution of the user's own, where two of its figures have been mixed up."""
    for name, points in measurement.distributions.items():
        for (lower, longer), (higher, shorter) in pairwise(points):
            if longer > shorter:
                yield f"the p{lower:g} of {name} is longer than its p{higher:g}"


def lost_keys(hit_rate: float) -> Iterator[str]:
    """After a fill, misses mean that the server evicted or never stored the keys."""
    if hit_rate < FILLED_HIT_RATE:
        yield (
            f"reads missed a cache that had been filled (hit rate {hit_rate:.1%}): "
            "give the server more memory, or lower keys or value_size"
        )


def _impossible(figures: Figures) -> Iterator[str]:
    if figures.throughput == 0 or figures.requests == 0:
        (figures.overload if figures.timeouts else figures.problems).append("no request was answered")
        return
    named = [(metric, value) for metric, _, value, _ in figures.values()]
    named += [("a latency percentile", value) for value in figures.percentiles.values()]
    if garbled := [(metric, value) for metric, value in named if not 0 <= value < math.inf]:
        yield f"{garbled[0][0]} is not a usable number: {garbled[0][1]}"
    seconds, intended = figures.seconds, figures.intended_seconds
    if seconds is not None and intended and not seconds >= 0.9 * intended:
        yield f"the run's duration is wrong: timed as {seconds:.3g} s, but meant to last {intended:g} s"


def _failed_requests(figures: Figures) -> Iterator[str]:
    for cause, count in (figures.errors or {}).items():
        if not count:
            continue
        finding = f"{count} {cause}" + (f" in {figures.requests} requests" if figures.requests else "")
        if count > TOLERATED_ERROR_SHARE * (figures.requests or 0):
            yield finding
        else:
            figures.notes.append(finding)
            if SOME_ERRORS not in figures.flags:
                figures.flags.append(SOME_ERRORS)


def _misses(figures: Figures) -> Iterator[str]:
    if figures.hit_rate is None:
        return
    if figures.filled:
        yield from lost_keys(figures.hit_rate)
    elif figures.hit_rate < ALL_MISSES_BELOW:
        yield f"reads missed the cache (hit rate {figures.hit_rate:.1%}): fill it before reading it"
    elif figures.hit_rate < LOW_HIT_RATE_BELOW:
        figures.flags.append(LOW_HIT_RATE)
        figures.notes.append(f"the hit rate was {figures.hit_rate:.1%}, and a miss costs less than a hit")


def _overload(figures: Figures) -> Iterator[str]:
    if figures.timeouts:
        yield f"{figures.timeouts} timeouts, which the latencies do not show in full"
    if figures.latency_cap and figures.latency_cap >= figures.longest_pause:
        yield f"the server stalled: latency reached {figures.latency_cap:g} s, the most that the tool records"
    seconds = figures.seconds
    if not seconds or not seconds > 0:
        return
    yield from _ignored_connections(figures, seconds)
    missed = False
    if figures.offered:
        tolerance = max(RATE_TOLERANCE, END_OF_RUN_SECONDS / seconds)
        if missed := figures.throughput < figures.offered * (1 - tolerance):
            yield f"the offered rate was missed: {figures.throughput:.0f} of {figures.offered:.0f} a second"
    # Behind a missed rate, a corrected latency is the length of the queue and no sign of a stall.
    longest = 0.0 if figures.queued or (missed and figures.corrected) else _longest_common_wait(figures)
    stall = max(figures.silence, longest)
    # A run of so many requests is lengthened by its stall.
    planned = min(seconds, figures.intended_seconds or seconds - stall)
    if stall >= max(figures.longest_pause, STALL_SHARE * planned):
        yield f"the server stalled: requests went unanswered for {stall:.1f} s of a {seconds:.1f} s run"


def _ignored_connections(figures: Figures, seconds: float) -> Iterator[str]:
    # A queue that all requests wait in shows in the latencies of those that were answered.
    usual = max(figures.longest_pause, 2 * (figures.latency_max or 0))
    waits = [each for each in figures.ignored_for if each > usual]
    connections = int(figures.parameters.get("connections", 0))
    if sum(waits) > _TOLERATED_SHARE_IGNORED * connections * seconds:
        yield (
            f"the server left {len(waits)} of {connections} connections unanswered for up to "
            f"{max(waits):.1f} s while it served the others, and the latencies leave those out: "
            "use no more connections than it serves"
        )


def _longest_common_wait(figures: Figures) -> float:
    """A stall holds up all requests in flight about equally, so the percentiles among those lie level."""
    in_flight = figures.throughput * (figures.latency_mean or 0)
    # In an open loop, only the first of those that arrive during a stall wait for all of it.
    held = in_flight * (0.1 if figures.corrected else 0.9)
    requests = figures.requests or math.inf
    among_held = [time for rank, time in figures.percentiles.items() if requests * (1 - rank / 100) <= held]
    shortest, *longer = sorted([*among_held, figures.latency_max or 0.0])
    return 0.0 if longer and longer[0] > _LEVEL_WITHIN * shortest else shortest
