"""Training: a whole step with dropout, clipping and AdamW, against PyTorch with its fused AdamW."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench import DisagreementError, Line, close, require_instructions, row, show_ratio, show_time
from checkpoints import GPT2, MINILM, SMOLLM, folder
from sides import lua, python

LENGTH, MEMORY = 64, 0.7
SPEEDUPS = {"float32": 2.1, "bfloat16": 1.7}

# Title, model, rows, the multiply-adds of a token's products in a step, and the rank of the adapter, if any.
CASES = {
    "minilm": ("MiniLM classifier 16 x 64", MINILM, 16, 3 * 10.6e6, None),
    "gpt2": ("GPT-2 4 x 64", GPT2, 4, 3 * 123.5e6, None),
    "smollm-lora": ("LoRA of rank 8 on SmolLM2-135M 4 x 64", SMOLLM, 4, 2 * 134.5e6 + 3 * 2.4e6, 8),
}


def torch_step(threads, model, ids, classes, rank, bf16, compiled):
    """Each run gives the loss from before training, without dropout, by which the two sides are compared."""
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    kind = transformers.AutoModelForSequenceClassification if classes else transformers.AutoModelForCausalLM
    network = kind.from_pretrained(model, dtype=torch.float32, use_cache=False)
    ids = torch.tensor(ids)
    batch = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "labels": torch.tensor(classes) if classes else ids,
    }
    if classes:
        network.classifier.weight.data = torch.arange(network.classifier.weight.numel()).sin().view(2, -1)
    if rank:
        network = peft.get_peft_model(network, peft.LoraConfig(r=rank, target_modules="all-linear"))
    with torch.no_grad():
        first_loss = network.eval()(**batch).loss.item()
    trained = [parameter for parameter in network.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=5e-5, weight_decay=0, fused=True)
    forward = torch.compile(network) if compiled else network

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return first_loss

    return step


def torch_sides(bench, given):
    """Eager, and under torch.compile, whose code is kept since it takes minutes to make."""
    kept = {"TORCHINDUCTOR_CACHE_DIR": str(bench.options.cache / "inductor")}
    return [replace(python(torch_step, compiled=compiled, **given), environment=kept) for compiled in (False, True)]


def training_row(title, model, rows, products, rank, precision, bench):
    if precision == "bfloat16":
        require_instructions("avx512_bf16")
    ids = [[1000 + 37 * (LENGTH * each + i) % 20000 for i in range(LENGTH)] for each in range(rows)]
    classes = [each % 2 for each in range(rows)] if model == MINILM else None
    given = {"model": folder(model), "ids": ids, "classes": classes, "rank": rank, "bf16": precision == "bfloat16"}
    with ExitStack() as stack:
        sides = lua("training.step", **given), *torch_sides(bench, given)
        ours, eager, compiled = workers = [stack.enter_context(bench.start(side)) for side in sides]
        if difference := close(1e-4)(ours.output, eager.output):
            raise DisagreementError(f"our loss is not PyTorch's: {difference}")
        bench.take_turns(workers, 1)  # the second step still allocates, and may compile again
        our_time, eager_time, compiled_time = bench.take_turns(workers, min(bench.options.rounds, 5))
        our_bytes = ours.peak_resident_bytes()
        their_bytes = min(eager.peak_resident_bytes(), compiled.peak_resident_bytes())
    their_time, setting = min((eager_time, "eager"), (compiled_time, "compiled"))
    speedup, memory = their_time / our_time, our_bytes / their_bytes
    yield Line(
        f"training step, {title}, {precision}",
        show_time(our_time),
        f"PyTorch, {setting}: {show_time(their_time)}",
        show_ratio(their_time, our_time),
        f"{SPEEDUPS[precision]}x",
        speedup >= SPEEDUPS[precision],
        bench.share_of_limit(our_time, 2 * products * rows * LENGTH, None),
        speedup,
    )
    yield Line(
        f"peak resident memory in training, {title}, {precision}",
        f"{our_bytes / 1e6:.0f} MB",
        f"PyTorch: {their_bytes / 1e6:.0f} MB",
        f"{memory:.0%}",
        f"at most {MEMORY:.0%}",
        memory <= MEMORY,
    )


for precision in SPEEDUPS:
    for name, case in CASES.items():
        row(f"training/{name}-{precision}")(partial(training_row, *case, precision))
