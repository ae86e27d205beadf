"""Checks that what model:save writes opens in transformers, with no weight missing or unused, and gives the same outputs.

    python spec/oracle/saved_models.py            every tiny case, after a step of training on two ranks; and new models
    python spec/oracle/saved_models.py NAME ...   these models of the Hub, loaded and saved again

Run it from the top of the repository, after `make`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

TOLERANCE = 1e-4  # of the largest output, or of 1


def save_from_lua(folder, names):
    paths = {"LUA_PATH": "lua/?.lua;lua/?/init.lua;;", "LUA_CPATH": "build/lib/?.so;;"}
    subprocess.run(["lua5.4", "spec/oracle/saved_models.lua", folder, *names], env={**os.environ, **paths}, check=True)


def part(tensors, prefix):
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def difference(folder):
    """The largest relative difference between the outputs of the two libraries."""
    model_class = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    options = dict(dtype=torch.float32, attn_implementation="eager")  # The others ignore GPT-2's scale options.
    model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), f"{folder.name}: {report}"
    stored = load_file(folder / "expected.safetensors")
    with torch.no_grad():
        outputs = model.eval()(**part(stored, "input/"))
    ours = {name: x for name, x in part(stored, "output/").items() if name != "loss"}
    return max(((outputs[name] - x).abs().max() / x.abs().max().clamp(min=1)).item() for name, x in ours.items())


def main():
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as root:
        save_from_lua(root, sys.argv[1:])
        differences = {folder.name: difference(folder) for folder in sorted(Path(root).iterdir())}
    failures = {name: found for name, found in differences.items() if not found <= TOLERANCE}
    print(f"{len(differences)} models; the largest difference is {max(differences.values()):.1e}")
    sys.exit(f"too different: {failures}" if failures else 0)


if __name__ == "__main__":
    main()
