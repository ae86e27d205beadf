"""Fine-tunes MiniLM on SST-2 with transformers' Trainer: `sst2_trainer.py FOLDER SEED...`.

FOLDER has train.tsv and dev.tsv. sst2_trainer.lua does the same with lunatensor, and the mean accuracies should agree.
"""

import sys
import tempfile
from pathlib import Path

import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = {"num_train_epochs": 1, "per_device_train_batch_size": 32, "learning_rate": 1e-4, "group_by_length": True}


def read(path, tokenizer):
    pairs = [line.split("\t") for line in path.read_text().splitlines()]
    return [{**tokenizer(text, truncation=True, max_length=64), "label": int(label)} for text, label in pairs]


def accuracy(folder, seed):
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)
    with tempfile.TemporaryDirectory() as output:
        arguments = transformers.TrainingArguments(output, seed=seed, save_strategy="no", report_to=[], **SETTINGS)
        rows = read(folder / "train.tsv", tokenizer)
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
        trainer.train()
        result = trainer.predict(read(folder / "dev.tsv", tokenizer))
    return (result.predictions.argmax(-1) == result.label_ids).mean()


if __name__ == "__main__":
    for seed in sys.argv[2:]:
        print(f"seed {seed}: accuracy {accuracy(Path(sys.argv[1]), int(seed)):.4f}", flush=True)
