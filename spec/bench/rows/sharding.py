"""Sharding GPT-2: its speed against the whole model, each process's memory, and its traffic."""

import shutil
from dataclasses import replace
from functools import partial

from bench import Line, Rival, SkipError, equal, row
from checkpoints import GPT2, folder
from rows.decoders import NEW_TOKENS, WINDOW, short_prompt
from rows.memory import show_bytes
from sides import lua

BACKENDS = {"threads": "on threads", "mpi": "under MPI"}


def side(case, backend="threads", ranks=1, threads=None, *, ids, count=1):
    """A rank has one thread, unless `threads` says how many the process has."""
    if backend == "mpi" and not shutil.which("mpiexec"):
        raise SkipError("it needs MPI")
    processes = ranks if backend == "mpi" else 1
    made = lua(f"sharding.{case}", model=folder(GPT2), backend=backend, ranks=ranks, ids=ids, count=count)
    return replace(made, threads=threads or ranks // processes, processes=processes)


def prefill_row(backend, bench):
    generate = partial(side, "generate", ids=(short_prompt(GPT2) * WINDOW)[:WINDOW])
    rivals = [
        Rival("whole, 1 thread", [generate(threads=1)], 1.7, equal),
        Rival("whole, 2 threads", [generate(threads=2)], 0.9, equal),
    ]
    work = f"GPT-2 prefill of {WINDOW}, 2 ranks {BACKENDS[backend]}"
    return bench.race(work, generate(backend, 2), rivals, tokens=WINDOW, rounds=3)


def decode_row(backend, bench):
    generate = partial(side, "generate", ids=short_prompt(GPT2), count=NEW_TOKENS)
    rivals = [
        Rival("whole, 1 thread", [generate(threads=1)], 1, equal),
        Rival("whole, 2 threads", [generate(threads=2)], 0.95, equal),
    ]
    work = f"GPT-2 decode, 2 ranks {BACKENDS[backend]}"
    return bench.race(work, generate(backend, 2), rivals, tokens=NEW_TOKENS, rounds=3)


for name in BACKENDS:
    row(f"sharding/prefill-{name}")(partial(prefill_row, name))
    row(f"sharding/decode-{name}")(partial(decode_row, name))


@row("sharding/memory")
def memory(bench):
    peaks = partial(side, "peaks", ids=short_prompt(GPT2), count=8)
    whole, each = bench.output(peaks())[0], bench.output(peaks("mpi", 2))
    work, share = "peak resident memory of each of 2 MPI ranks, GPT-2, loading included", max(each) / whole
    ours = " and ".join(map(show_bytes, each))
    yield Line(work, ours, f"whole: {show_bytes(whole)}", f"{share:.0%}", "under 65%", share < 0.65)


@row("sharding/traffic")
def traffic(bench):
    """Beside the layers': the words, the logits, and two in which the ranks agree that the cache has room."""
    for ranks in (2, 4, 8):
        cost = bench.output(side("traffic", "mpi", ranks, ids=[464]))
        work, sent = f"GPT-2 decode on {ranks} MPI ranks, for each token", f"a rank sends {cost['bytes']:,} bytes"
        yield Line(work, sent, "", f"{cost['rounds']} collectives", "2 a layer, and 4", cost["rounds"] == 28)
