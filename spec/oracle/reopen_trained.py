"""Checks that models, adapters and checkpoints trained here give our logits in transformers and PEFT.

Run it from the top of the repository, with the library on Lua's paths.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import transformers
from models import CLASSES
from safetensors.torch import load_file
from training import HEADS

TOLERANCE = 1e-4


def reopened(folder):
    variant, kind = folder.name.split("-")
    load = CLASSES[HEADS[variant]].from_pretrained
    yield "checkpoint", load(folder / "checkpoint-20")
    yield (
        "saved",
        peft.PeftModel.from_pretrained(load(folder / "base"), folder / "saved")
        if kind == "adapter"
        else load(folder / "saved"),
    )


def main():
    transformers.logging.set_verbosity_error()
    worst = 0
    with tempfile.TemporaryDirectory() as root:
        subprocess.run(["lua5.4", Path(__file__).with_suffix(".lua"), root], check=True)
        for folder in sorted(Path(root).iterdir()):
            ours = load_file(folder / "ours.safetensors")
            for what, model in reopened(folder):
                difference = (model.eval()(input_ids=ours["ids"]).logits - ours["logits"]).abs().max().item()
                print(f"{folder.name}, {what}: {difference:.1e}")
                worst = max(worst, difference)
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
