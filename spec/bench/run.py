"""Runs the benchmark's rows and prints them as a Markdown table. `make bench` starts it."""

import argparse
import importlib
import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from bench import ROWS, Bench, DisagreementError, SkipError
from sides import FOLDER, WorkerError, log_file

PEERS = (
    "onnxruntime",
    "openvino",
    "llama-cpp-python",
    "ctranslate2",
    "llguidance",
    "torch",
    "transformers",
    "sentence-transformers",
)
COLUMNS = ("work", "lunatensor", "against", "result", "target", "met", "share of the limit")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run the rows whose names hold one of these; all by default")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for tuning on a busy machine, with one thread")
    parser.add_argument("--rounds", type=int, default=7, help="the most turns that each side takes")
    parser.add_argument("--windows", type=int, default=16, help="of 512 tokens, for perplexity")
    parser.add_argument("--data", type=Path, help="the folder of the data sets")
    parser.add_argument("--json", type=Path, help="also write the lines to this file, for chart.py")
    parser.add_argument("--cache", type=Path, required=True, help="the folder for the peers' model files")
    parser.add_argument("--limits", required=True, help="the program that measures the machine")
    parser.add_argument("--lua", default="lua5.4")
    return parser.parse_args()


def select_rows(patterns):
    for path in sorted(FOLDER.glob("rows/*.py")):
        importlib.import_module(f"rows.{path.stem}")
    for pattern in patterns:
        if not any(pattern in name for name in ROWS):
            sys.exit(f"no row has '{pattern}' in its name; there are:\n" + "\n".join(ROWS))
    return [name for name in ROWS if any(pattern in name for pattern in patterns or [""])]


def print_heading(options, limits):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{processor[1] if processor else platform.machine()}, {options.threads} threads{', CPU time' * options.cpu_time}.",
        end=" ",
    )
    print(f"Limits: {limits['flops'] / 1e9:.0f} GFLOP/s in float32, {limits['bytes'] / 1e9:.0f} GB/s from memory.")
    print("Peers: " + ", ".join(f"{peer} {version(peer)}" for peer in PEERS) + ".\n")
    print_cells(*COLUMNS)
    print("|---" * len(COLUMNS) + "|")


def print_cells(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def run_row(name, bench, lines):
    """False if it failed. A missed target is a result, not a failure."""
    try:
        for line in ROWS[name](bench):
            met = "yes" if line.met else "**no**"
            print_cells(line.work, line.ours, line.against, line.result, line.target, met, line.share)
            lines.append({"row": name} | asdict(line) | {"met": bool(line.met)})
    except SkipError as reason:
        print_cells(name, f"not run: {reason}", *[""] * 5)
    except (DisagreementError, WorkerError) as reason:
        print_cells(name, f"**failed**: {reason}", *[""] * 5)
        return False
    return True


def main():
    options = parse_options()
    os.environ["CI"] = "true"  # OpenVINO and NNCF then send no usage reports
    names = select_rows(options.rows)
    if options.list:
        print("\n".join(names))
        return
    if os.getloadavg()[0] > 0.5 and not options.cpu_time:
        print(f"The machine is busy (load {os.getloadavg()[0]:.1f}), so timings will mislead.", file=sys.stderr)
    limits = json.loads(subprocess.check_output([options.limits, str(options.threads)]))
    print_heading(options, limits)
    options.cache.mkdir(parents=True, exist_ok=True)
    log_file(options).write_text("")
    bench, lines = Bench(options, limits), []
    failed = [name for name in names if not run_row(name, bench, lines)]
    if options.json:
        options.json.write_text(json.dumps(lines, indent=1))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}; see {log_file(options)}")


if __name__ == "__main__":
    main()
