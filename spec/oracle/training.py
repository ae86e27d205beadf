"""Writes spec/fixtures/training: what PyTorch, transformers' Trainer and PEFT make of models.py's checkpoints.

runs.safetensors has "VARIANT/RUN/losses" and "VARIANT/RUN/weights", which joins all parameters in the order of their
names; its metadata has the Trainer's rows, schedules and scores. adapters/VARIANT is a folder that PEFT saved, with
the logits that it gives for the case's batch.
"""

import json
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from models import WORDS, build, make_inputs, seeded
from safetensors.torch import save_file
from scipy.stats import pearsonr
from sklearn import metrics

FIXTURES = Path(__file__).parent.parent / "fixtures" / "training"
HEADS = {"bert": "sequence_classification", "gpt2": "causal_lm", "llama": "causal_lm"}
NO_DROPOUT = {
    "bert": dict(hidden_dropout_prob=0, attention_probs_dropout_prob=0),
    "gpt2": dict(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0),
    "llama": {},
}

# A key's bias has a gradient of pure rounding error, which Adam's usual epsilon would scale up to whole steps.
EPSILON = 1e-4
OPTIMIZERS = {
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=3e-3, eps=EPSILON, weight_decay=0.1),
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.02, momentum=0.9, nesterov=True, weight_decay=0.01),
}
TRAINER = dict(per_device_train_batch_size=4, max_steps=20, learning_rate=3e-3, warmup_steps=3, weight_decay=0.1)
SCHEDULES = {
    "constant_with_warmup": {},
    "linear": {},
    "cosine": {},
    "cosine_with_restarts": dict(num_cycles=2),
    "cosine_with_min_lr": dict(min_lr=0.01),
    "polynomial": dict(power=2, lr_end=0.001),
    "inverse_sqrt": {},
}
ADAPTERS = {
    "bert": dict(task_type="SEQ_CLS", target_modules=["query", "value"], r=2, lora_alpha=6),
    "gpt2": dict(task_type="CAUSAL_LM", target_modules=r".*\.c_(attn|fc)", r=2, lora_alpha=4, fan_in_fan_out=True),
    "llama": dict(task_type="CAUSAL_LM", target_modules="all-linear", r=3, lora_alpha=2, use_rslora=True),
}


def new_model(variant):
    return build(variant, HEADS[variant], NO_DROPOUT[variant])


def result(model, losses):
    weights = torch.cat([parameter.detach().flatten() for _, parameter in sorted(model.named_parameters())])
    return {"losses": torch.tensor(losses), "weights": weights}


def ten_steps(variant, optimizer_name):
    model, losses = new_model(variant), []
    batch = make_inputs(variant, HEADS[variant], model.config)
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    for _ in range(10):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return result(model, losses)


def make_rows(variant):
    """The Trainer counts a first label that is never predicted, so these rows have none."""
    generator, rows = seeded("rows"), []
    for row in range(22):
        ids = torch.randint(3, WORDS, (3 + row * 5 % 9,), generator=generator).tolist()
        rows.append({"input_ids": ids, "labels": ids[1] % 3 if variant == "bert" else [-100, *ids[1:]]})
    return rows


def collate(rows):
    def padded(lists, filler):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in lists], True, filler)

    ids, labels = padded([row["input_ids"] for row in rows], 0), [row["labels"] for row in rows]
    labels = padded(labels, -100) if isinstance(labels[0], list) else torch.tensor(labels)
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, dataset=None):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def training_step(self, *arguments):
        loss = super().training_step(*arguments)
        self.losses.append(loss.item())
        return loss


def twenty_steps(variant, rows):
    with tempfile.TemporaryDirectory() as output:
        quiet = dict(save_strategy="no", report_to=[], disable_tqdm=True, dataloader_pin_memory=False)
        arguments = transformers.TrainingArguments(output, adam_epsilon=EPSILON, **TRAINER, **quiet)
        trainer = InOrder(new_model(variant), arguments, collate, rows)
        trainer.losses = []
        trainer.train()
    return result(trainer.model, trainer.losses)


def rates(name, options):
    optimizer, found = torch.optim.SGD([torch.zeros(1)], lr=0.1), []
    schedule = transformers.get_scheduler(name, optimizer, 3, 12, options)
    for _ in range(12):
        found.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    return {"options": options, "rates": found}


def scores():
    labels, predictions, names = [0, 0, 1, 1, 1, 2, 2, 0, 1], [0, 1, 1, 1, 3, 0, 0, 0, 1], ["a", "b", "c", "d"]
    columns = metrics.precision_recall_fscore_support(labels, predictions, zero_division=0)
    fields = ("precision", "recall", "f1", "support")
    classes = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "f1": metrics.f1_score(labels, predictions, average="macro"),
        "per_class": {
            name: {field: float(column[i]) for field, column in zip(fields, columns, strict=True)}
            for i, name in enumerate(names)
        },
    }
    numbers = {"mse": metrics.mean_squared_error(labels, predictions), "pearson": pearsonr(labels, predictions)[0]}
    return {"labels": labels, "predictions": predictions, "classes": classes, "scores": numbers}


def write_adapter(variant):
    model = peft.get_peft_model(new_model(variant), peft.LoraConfig(**ADAPTERS[variant])).eval()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.data = torch.randn(parameter.shape, generator=seeded(name)) * 0.3
    folder = FIXTURES / "adapters" / variant
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    logits = model(**make_inputs(variant, HEADS[variant], model.config)).logits
    save_file({"logits": logits.detach()}, folder / "expected.safetensors")


def main():
    transformers.logging.set_verbosity_error()
    FIXTURES.mkdir(exist_ok=True)
    tensors, metadata = {}, {"schedules": json.dumps({name: rates(name, each) for name, each in SCHEDULES.items()})}
    metadata["metrics"] = json.dumps(scores())
    for variant in HEADS:
        rows = make_rows(variant)
        metadata[variant] = json.dumps(rows, separators=(",", ":"))
        runs = {"trainer": twenty_steps(variant, rows), "adamw": ten_steps(variant, "adamw")}
        if variant == "llama":
            runs["sgd"] = ten_steps(variant, "sgd")
        tensors.update({f"{variant}/{run}/{name}": x for run, found in runs.items() for name, x in found.items()})
        write_adapter(variant)
    save_file(tensors, FIXTURES / "runs.safetensors", metadata)


if __name__ == "__main__":
    main()
