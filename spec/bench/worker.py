"""A peer's side of a row: a process that sets up one case and runs it on request. sides.py describes the messages."""

import importlib
import json
import os
import sys
from time import perf_counter


def time_runs(run, seconds):
    times, start = [], perf_counter()
    while not times or perf_counter() - start < seconds:
        before = perf_counter()
        run()
        times.append(perf_counter() - before)
    return times


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a peer prints must not be taken for a reply
    setup = json.loads(input())
    case = getattr(importlib.import_module(setup["module"]), setup["case"])
    run = case(threads=setup["threads"], **setup["arguments"])
    print(json.dumps({"output": run()}, default=lambda array: array.tolist()), file=replies)
    for line in sys.stdin:
        print(json.dumps({"times": time_runs(run, json.loads(line)["seconds"])}), file=replies)


if __name__ == "__main__":
    main()
