"""A peer's side of a row: a process that sets up one case and runs it on request. sides.py describes the messages."""

import importlib
import json
import os
import resource
import sys
from time import perf_counter


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def time_runs(run, seconds, clock):
    times, start = [], clock()
    while not times or clock() - start < seconds:
        before = clock()
        run()
        times.append(clock() - before)
    return times


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a peer prints must not be taken for a reply
    setup = json.loads(input())
    case = getattr(importlib.import_module(setup["module"]), setup["case"])
    run = case(threads=setup["threads"], **setup["arguments"])
    print(json.dumps({"output": run()}, default=lambda array: array.tolist()), file=replies)
    clock = cpu_seconds if setup["cpu_time"] else perf_counter
    for line in sys.stdin:
        print(json.dumps({"times": time_runs(run, json.loads(line)["seconds"], clock)}), file=replies)


if __name__ == "__main__":
    main()
