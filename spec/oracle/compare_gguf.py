"""Compares lunatensor with llama.cpp and the `gguf` package on real GGUF files of a Llama.

Usage, from the repository's root: compare_gguf.py TEXT WINDOWS FILE.gguf...
It checks the token ids of the whole text, the weights of some layers, and the perplexity of windows of 512 tokens.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from llama_cpp import Llama
from safetensors.numpy import load_file

WINDOW, LAYERS = 512, (0, 3)
NAMES = {
    "attn_q": "self_attn.q_proj",
    "attn_v": "self_attn.v_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def decoded_weights(path, heads):
    """By our names, with the types that they had."""
    found, types = {}, set()
    for tensor in gguf.GGUFReader(path).tensors:
        parts = tensor.name.split(".")
        if parts[0] == "blk" and int(parts[1]) in LAYERS and parts[2] in NAMES:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            if parts[2] == "attn_q":
                values = values.reshape(heads, -1, 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            found[f"model.layers.{parts[1]}.{NAMES[parts[2]]}.weight"] = values
            types.add(tensor.tensor_type.name)
    return found, sorted(types)


def perplexity(model, windows):
    losses = []
    for window in windows:
        model.reset()
        model.eval(window[:-1])
        logits = model.scores[:WINDOW] - model.scores[:WINDOW].max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW), window[1:]])
    return float(np.exp(np.mean(losses)))


def compare(text, count, path, scratch):
    model = Llama(path, n_ctx=WINDOW, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    ids = model.tokenize(text.read_bytes(), special=True)
    windows = [ids[first : first + WINDOW + 1] for first in range(0, len(ids), len(ids) // count)][:count]
    weights, types = decoded_weights(path, int(model.metadata["llama.attention.head_count"]))
    request = {"path": path, "text": str(text), "windows": windows, "names": list(weights), "folder": scratch}
    command = [os.environ.get("LUA", "lua5.4"), Path(__file__).with_suffix(".lua")]
    ours = json.loads(
        subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    our_weights, theirs = load_file(f"{scratch}/weights.safetensors"), perplexity(model, windows)
    same = all(np.array_equal(our_weights[name], values) for name, values in weights.items())
    gap = ours["perplexity"] / theirs - 1
    print(
        f"{Path(path).name} ({', '.join(types)}): same weights {same}, same {len(ids)} ids {ours['ids'] == ids}, "
        f"perplexity {ours['perplexity']:.3f} against {theirs:.3f} ({gap:+.2%})",
        flush=True,
    )
    return same and ours["ids"] == ids and abs(gap) <= 0.005


with TemporaryDirectory() as folder:
    passed = [compare(Path(sys.argv[1]), int(sys.argv[2]), path, folder) for path in sys.argv[3:]]
sys.exit(not all(passed))
