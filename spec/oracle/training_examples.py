"""Takes the first ten steps of the contrastive and DPO examples in PyTorch, and reads our events with TensorBoard.

lua5.4 spec/oracle/training_examples.lua FOLDER && python spec/oracle/training_examples.py FOLDER
"""

import json
import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from peft import PeftModel
from sentence_transformers import SentenceTransformer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

FIXTURES = Path("spec/fixtures/training")
STEPS = 10


def train(model, run, loss_of):
    """The Trainer's defaults: AdamW without decay, a linear schedule, and gradients clipped to 1."""
    rows, size = run["rows"], run["batch_size"]
    batches = [rows[i : i + size] for i in range(0, len(rows), size)] * run["epochs"]
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=run["learning_rate"], weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, 0, len(batches))
    losses = []
    for batch in batches[:STEPS]:
        loss = loss_of(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def contrastive(run, _folder):
    model = SentenceTransformer(run["model"], device="cpu").eval()

    def vectors(batch, field):
        texts = model.tokenizer([row[field] for row in batch], padding=True, return_tensors="pt")
        return model(dict(texts))["sentence_embedding"]

    def loss_of(batch):
        alike = torch.tensor([[a is not b and a["label"] == b["label"] for b in batch] for a in batch])
        scores = 20 * vectors(batch, "text") @ vectors(batch, "partner").T
        return F.cross_entropy(scores.masked_fill(alike, -math.inf), torch.arange(len(batch)))

    return train(model, run, loss_of)


def dpo(run, folder):
    tokenizer = AutoTokenizer.from_pretrained(run["model"])
    base = AutoModelForCausalLM.from_pretrained(run["model"], dtype=torch.float32)
    model = PeftModel.from_pretrained(base, folder, is_trainable=True).eval()

    def log_probability(messages):
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
        ids = torch.tensor([tokenizer.apply_chat_template(messages, return_dict=False)])
        logits = model(ids).logits[0, len(prompt) - 1 : -1]
        return -F.cross_entropy(logits, ids[0, len(prompt) :], reduction="sum")

    def preference(batch):
        return torch.stack(
            [log_probability(row["chosen"]["messages"]) - log_probability(row["rejected"]["messages"]) for row in batch]
        )

    def loss_of(batch):
        with torch.no_grad(), model.disable_adapter():
            reference = preference(batch)
        return -F.logsigmoid(0.1 * (preference(batch) - reference)).mean()

    return train(model, run, loss_of)


def scalars(path):
    events = EventAccumulator(str(path)).Reload()
    return {tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def check_events(folder, log):
    expected = {}
    for entry in log:
        for name, value in entry.items():
            tag = "eval/" + name.removeprefix("eval_") if name.startswith("eval_") else "train/" + name
            if name != "step":
                expected.setdefault(tag, []).append((entry["step"], torch.tensor(float(value)).item()))
    assert scalars(folder / "run/runs") == expected
    assert scalars(FIXTURES / "events.out.tfevents") == {"eval/f1": [(3, 0.25)], "train/loss": [(3, 1.5)]}
    print(f"TensorBoard reads {len(expected)} tags as they were logged")


def main(folder):
    runs, expected = json.loads((folder / "runs.json").read_text()), {}
    check_events(folder, runs["log"])
    for name, steps in {"train_contrastive": contrastive, "train_dpo": dpo}.items():
        expected[name] = steps(runs[name], folder / name)
        worst = max(abs(a - b) for a, b in zip(expected[name], runs[name]["losses"], strict=True))
        print(f"{name}: the losses differ by {worst:.1e} at most")
    (FIXTURES / "examples.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
