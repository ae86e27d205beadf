"""Writes PyTorch's values and gradients for the cases of spec/tensor/function_cases.lua.

Run it from the repository's root, after `make`.
"""

import os
import subprocess
import tempfile
import warnings

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

FIXTURE = "spec/fixtures/functions.safetensors"


def put(x, key, value):
    y = x * 1
    y[key] = value
    return y


NAMES = {
    "torch": torch,
    "nn": torch.nn,
    "F": torch.nn.functional,
    "LA": torch.linalg,
    "E": torch.einsum,
    "T": torch.tensor,
    "S": np.s_,
    "inf": float("inf"),
    "put": put,
}


def read_cases():
    paths = {"LUA_PATH": "lua/?.lua;lua/?/init.lua;./?.lua;;", "LUA_CPATH": "build/lib/?.so;;"}
    with tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        code = f"require('spec.support.function_cases').write('{file.name}')"
        subprocess.run(["lua5.4", "-e", code], env=os.environ | paths, check=True)
        with safe_open(file.name, "pt") as stored:
            cases = {key: text for key, text in stored.metadata().items() if key != "format"}
            return cases, {name: stored.get_tensor(name).clone() for name in stored.keys()}  # noqa: SIM118


def weighted_sum(results):
    """The loss of spec/support/gradients.lua."""
    floats = [y for y in results if y.dtype == torch.float32]
    weights = [(torch.arange(y.numel()) * 1.7 + i).cos().reshape(y.shape) for i, y in enumerate(floats, 1)]
    return sum(((y * w).sum() for y, w in zip(floats, weights, strict=True)), torch.zeros(()))


def run(key, text, tensors):
    """The results, and then the gradients: of the inputs in their order, and of the parameters by name."""

    def under(prefix):
        return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}

    expression, module, smooth = text.split("\n")
    inputs, layer = under(key + "/input/"), eval(module, NAMES)
    sources = [inputs[name].requires_grad_() for name in smooth.split()]
    if layer is not None:
        layer.load_state_dict(under(key + "/state/"))
        sources += [x for _, x in sorted(layer.named_parameters())]
    results = eval(f"({expression})", NAMES | inputs | {"m": layer, "n": int(key.rsplit("/")[-1])})
    results = [results] if torch.is_tensor(results) else list(results)
    loss = weighted_sum(results)
    if loss.requires_grad:
        loss.backward()
    return results + [torch.zeros_like(x) if x.grad is None else x.grad for x in sources]


def main():
    warnings.simplefilter("ignore")
    cases, tensors = read_cases()
    fixture, layouts = {}, {}
    for key, text in sorted(cases.items()):
        try:
            results = run(key, text, tensors)
        except Exception as error:
            error.add_note(f"in the case {key}")
            raise
        fixture[key] = torch.cat([y.detach().flatten().float() for y in results])
        layouts[key] = " ".join(
            str(y.dtype).removeprefix("torch.") + str(list(y.shape)).replace(" ", "") for y in results
        )
    save_file(fixture, FIXTURE, metadata=layouts)


if __name__ == "__main__":
    main()
