"""One side of a comparison, and the process that runs it.

A side is a case with its arguments. A Lua case is a function of rows/NAME.lua: given the arguments as a table, it
returns `run` and, if the result of that is not plain data, a function to make it so. A Python case is a function
of rows/NAME.py: given `threads` and the arguments by name, it returns `run`.

Messages are lines of JSON. A worker is sent its case, runs it once and answers { output }. It then answers each
{ seconds } with the { times } of as many runs as take that long.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Side:
    language: str
    module: str
    case: str
    arguments: dict
    threads: int | None = None  # by default, the benchmark's
    environment: dict = field(default_factory=dict)
    processes: int = 1  # more make a Lua side an MPI job, each process with that many threads


def lua(case, **arguments):
    """`case` is "module.function"."""
    return Side("lua", *case.split("."), arguments)


def python(case, **arguments):
    return Side("python", case.__module__, case.__name__, arguments)


def log_file(options):
    """What the sides and the converters print goes here, and not into the table."""
    return options.cache / "bench.log"


class WorkerError(Exception):
    pass


class Worker:
    """Between its turns the process is stopped, so that its spinning threads cannot slow down another's."""

    def __init__(self, side, options):
        threads = side.threads or options.threads
        command = [options.lua, FOLDER / "worker.lua"]
        if side.language == "python":
            command = [sys.executable, "-B", FOLDER / "worker.py"]
        if side.processes > 1:
            command = ["mpiexec", "-n", str(side.processes), *command, "mpi"]
        limits = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "LUNATENSOR_THREADS"), str(threads))
        # NumPy's own pool does none of the work that is timed.
        environment = os.environ | limits | {"OPENBLAS_NUM_THREADS": "1"} | side.environment
        self.name = f"{side.module}.{side.case}"
        with log_file(options).open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, env=environment
            )
        setup = {"module": side.module, "case": side.case, "arguments": side.arguments, "threads": threads}
        self.output = self.ask(setup | {"cpu_time": options.cpu_time})["output"]

    def ask(self, message):
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # it has ended, and the missing answer says so
            print(json.dumps(message, default=str), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise WorkerError(f"{self.name} ended with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)

    def time_runs(self, seconds):
        """The first of several runs only warms the caches."""
        times = self.ask({"seconds": seconds})["times"]
        return times[1:] or times

    def peak_resident_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.args[0] == "mpiexec":  # its processes end with their input
            self.process.send_signal(signal.SIGCONT)
        else:
            self.process.kill()
        self.process.communicate()
