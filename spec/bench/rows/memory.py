"""Memory: what the process holds against what it must, and how that grows with the length."""

from functools import partial

from bench import Line, row
from checkpoints import BERT, GPT2, SMOLLM, folder
from sides import lua

MEGABYTE = 1e6
MODELS = {
    "bert-float32": ("BERT-base 1 x 128", BERT, "float32", 128),
    "gpt2-float32": ("GPT-2 after 512 tokens", GPT2, "float32", 512),
    **{f"smollm-{name}": ("SmolLM2-135M after 512 tokens", SMOLLM, name, 512) for name in ("bfloat16", "int8", "int4")},
}


def show_bytes(count):
    return f"{count / MEGABYTE:.0f} MB"


def side(model, precision, length):
    return lua(
        "memory.use", model=folder(model), precision=precision, ids=[*range(1000, 1000 + length)], encoder=model == BERT
    )


def resident_row(title, model, precision, length, bench):
    with bench.start(side(model, precision, length)) as worker:
        resident, weights, working = worker.peak_resident_bytes(), worker.output["weights"], worker.output["working"]
    allowed = 1.15 * weights + working + 40 * MEGABYTE
    work, against = (
        f"peak resident memory, {title}, {precision}",
        f"weights {show_bytes(weights)}, cache and arena {show_bytes(working)}",
    )
    yield Line(
        work,
        show_bytes(resident),
        against,
        f"{resident / weights:.2f}x the weights",
        f"at most {show_bytes(allowed)}",
        resident <= allowed,
    )


for name, case in MODELS.items():
    row(f"memory/{name}")(partial(resident_row, *case))


@row("memory/length")
def growth_with_length(bench):
    short, long = (bench.output(side(SMOLLM, "int8", length))["working"] for length in (512, 2048))
    work, ratio = "cache and arena, SmolLM2-135M after 2,048 tokens", long / short
    yield Line(work, show_bytes(long), f"after 512: {show_bytes(short)}", f"{ratio:.1f}x", "at most 4.4x", ratio <= 4.4)
