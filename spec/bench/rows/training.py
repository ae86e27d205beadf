"""Training: a whole step with dropout, clipping and AdamW, against PyTorch with its fused AdamW."""

from functools import partial

from bench import DisagreementError, Line, close, row, show_ratio, show_time
from checkpoints import GPT2, MINILM, SMOLLM, folder
from sides import lua, python

LENGTH, SPEEDUP, MEMORY = 64, 2, 0.7

# Title, model, rows, the multiply-adds of a token's products in a step, and the rank of the adapter, if any.
CASES = {
    "minilm": ("MiniLM classifier 16 x 64", MINILM, 16, 3 * 10.6e6, None),
    "gpt2": ("GPT-2 4 x 64", GPT2, 4, 3 * 123.5e6, None),
    "smollm-lora": ("LoRA of rank 8 on SmolLM2-135M 4 x 64", SMOLLM, 4, 2 * 134.5e6 + 3 * 2.4e6, 8),
}


def torch_step(threads, model, ids, classes, rank):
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

    def step():
        network(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return first_loss

    return step


def training_row(title, model, rows, products, rank, bench):
    ids = [[1000 + 37 * (LENGTH * each + i) % 20000 for i in range(LENGTH)] for each in range(rows)]
    classes = [each % 2 for each in range(rows)] if model == MINILM else None
    given = {"model": folder(model), "ids": ids, "classes": classes, "rank": rank}
    with bench.start(lua("training.step", **given)) as ours, bench.start(python(torch_step, **given)) as theirs:
        if difference := close(1e-4)(ours.output, theirs.output):
            raise DisagreementError(f"our loss is not PyTorch's: {difference}")
        our_time, their_time = bench.take_turns([ours, theirs], min(bench.options.rounds, 5))
        our_bytes, their_bytes = ours.peak_resident_bytes(), theirs.peak_resident_bytes()
    speedup, memory = their_time / our_time, our_bytes / their_bytes
    yield Line(
        f"training step, {title}",
        show_time(our_time),
        f"PyTorch: {show_time(their_time)}",
        show_ratio(their_time, our_time),
        f"{SPEEDUP}x",
        speedup >= SPEEDUP,
        bench.share_of_limit(our_time, 2 * products * rows * LENGTH, None),
    )
    yield Line(
        f"peak resident memory in training, {title}",
        f"{our_bytes / 1e6:.0f} MB",
        f"PyTorch: {their_bytes / 1e6:.0f} MB",
        f"{memory:.0%}",
        f"at most {MEMORY:.0%}",
        memory <= MEMORY,
    )


for name, case in CASES.items():
    row(f"training/{name}")(partial(training_row, *case))
