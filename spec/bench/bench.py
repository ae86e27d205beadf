"""What a row is written with. A row is a function from a Bench to the lines that it adds to the table."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from statistics import median

import numpy as np
from sides import Side, Worker

ROWS = {}
TURN_SECONDS = 0.3


def row(name):
    """Registers a row. Its name is "group/what", and any part of that selects it."""

    def register(function):
        ROWS[name] = function
        return function

    return register


class SkipError(Exception):
    """The row cannot run here."""


class DisagreementError(Exception):
    pass


def require_instructions(flag):
    """Skips the row on a processor whose /proc/cpuinfo lacks the flag."""
    if flag not in Path("/proc/cpuinfo").read_text().split():
        raise SkipError(f"this processor has no {flag}")


@dataclass
class Line:
    work: str
    ours: str
    against: str
    result: str
    target: str
    met: bool
    share: str = ""
    speedup: float | None = None  # of a race, for the chart


@dataclass
class Rival:
    label: str
    sides: list[Side]  # its settings: only the fastest takes part
    target: float  # the least that its time over ours should be
    agree: Callable | None  # given our output and its own, says how they differ, if they do


def close(tolerance):
    """Outputs agree if the norm of their difference is within this share of theirs."""

    def compare(ours, theirs):
        ours, theirs = np.ravel(ours), np.ravel(theirs)
        if ours.shape != theirs.shape:
            return f"{ours.size} numbers against {theirs.size}"
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        return None if error <= tolerance else f"a relative error of {error:.2g}, over {tolerance}"

    return compare


def equal(ours, theirs):
    """For lists, such as those of token ids."""
    for place, (our, their) in enumerate(zip_longest(ours, theirs), 1):
        if our != their:
            return f"item {place} is {our} against {their}"
    return None


def show_time(seconds, tokens=None):
    if tokens:
        return f"{tokens / seconds:,.0f} tokens/s"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


class Timing(float):
    """The median of a side's turns, which it keeps."""

    def __new__(cls, turns):
        self = super().__new__(cls, median(turns))
        self.turns = turns
        return self


def show_ratio(theirs, ours):
    """The ratio of two Timings, and its spread between the turns."""
    ratios = [their / our for their, our in zip(theirs.turns, ours.turns, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{theirs / ours:.2f}x{spread}"


class Bench:
    def __init__(self, options, limits):
        self.options, self.limits = options, limits

    def data(self, name):
        if not self.options.data:
            raise SkipError(f"it needs DATA, a folder that holds {name}")
        return self.options.data / name

    def start(self, side):
        """A worker that has run once. Use it in a `with`."""
        return Worker(side, self.options)

    def output(self, side):
        with self.start(side) as worker:
            return worker.output

    def take_turns(self, workers, rounds):
        """The median time of each. They go in turn, so that a slow spell of the machine falls on them all."""
        times = [[] for _ in workers]
        for _ in range(rounds):
            for worker, own in zip(workers, times, strict=True):
                own.append(median(worker.time_runs(TURN_SECONDS)))
        return [Timing(own) for own in times]

    def fastest(self, workers):
        if len(workers) == 1:
            return workers[0]
        times = self.take_turns(workers, 1)
        return workers[times.index(min(times))]

    def race(self, work, ours, rivals, *, tokens=None, flops=None, bytes_read=None, rounds=None):
        """A line for each rival. `flops` or `bytes_read` is the least that one run needs."""
        with ExitStack() as stack:
            workers = [stack.enter_context(self.start(ours))]
            for rival in rivals:
                workers.append(self.fastest([stack.enter_context(self.start(side)) for side in rival.sides]))
                difference = rival.agree and rival.agree(workers[0].output, workers[-1].output)
                if difference:
                    raise DisagreementError(f"our output is not that of {rival.label}: {difference}")
            our_time, *times = self.take_turns(workers, min(rounds or self.options.rounds, self.options.rounds))
        share = self.share_of_limit(our_time, flops, bytes_read)
        for rival, time in zip(rivals, times, strict=True):
            ratio, against = time / our_time, f"{rival.label}: {show_time(time, tokens)}"
            yield Line(
                work,
                show_time(our_time, tokens),
                against,
                show_ratio(time, our_time),
                f"{rival.target:.3g}x",
                ratio >= rival.target,
                share,
                ratio,
            )

    def share_of_limit(self, seconds, flops, bytes_read):
        if self.options.cpu_time:  # the limits are by the wall clock
            return ""
        if flops:
            return f"{flops / seconds / self.limits['flops']:.0%} of FMA"
        return f"{bytes_read / seconds / self.limits['bytes']:.0%} of memory" if bytes_read else ""
