"""Writes spec/fixtures/transformer_ops.json: PyTorch's results and gradients for the transformer ops.

A case names its float inputs by shape. Both sides fill them with `wave`, so only results are stored.
"""

import json
import math
from pathlib import Path

import torch
from torch.nn import functional
from transformers.models.gptj.modeling_gptj import rotate_every_two
from transformers.models.llama.modeling_llama import rotate_half


def wave(shape, seed):
    values = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return (2 * torch.sin(values * values * 0.37 + seed)).float().reshape(shape)


def layer_norm(x, gain=None, bias=None, *, epsilon):
    return functional.layer_norm(x, x.shape[-1:], gain, bias, epsilon)


def rms_norm(x, gain=None, *, epsilon):
    return functional.rms_norm(x, x.shape[-1:], gain, epsilon)


def rope(x, *, angles, interleaved=False):
    angles = wave(angles, 9)[:, :, None]
    angles = angles.repeat_interleave(2, -1) if interleaved else torch.cat([angles, angles], -1)
    turned, rest = x[..., : angles.shape[-1]], x[..., angles.shape[-1] :]
    partner = rotate_every_two(turned) if interleaved else rotate_half(turned)
    return torch.cat([turned * angles.cos() + partner * angles.sin(), rest], -1)


def attention(q, k, v, bias=None, *, mask=None, causal=False, window=math.inf, segments=None, scale=None):
    keys = torch.arange(k.shape[2])
    positions = keys[-q.shape[2] :, None]
    seen = ((positions - keys).abs() < window) & (keys <= (positions if causal else math.inf))
    if segments:
        seen = seen & (torch.tensor(segments)[positions] == torch.tensor(segments))
    if mask:
        seen = seen & torch.tensor(mask).bool()[:, None, None]
    added = torch.where(seen, 0.0 if bias is None else bias, -math.inf).to(q.dtype)
    return functional.scaled_dot_product_attention(q, k, v, added, scale=scale, enable_gqa=True)


def cross_entropy(logits, *, labels, reduction="mean"):
    return functional.cross_entropy(logits.movedim(-1, 1), torch.tensor(labels), reduction=reduction)


def heads(batch, count, key_count, queries, keys, width):
    return [[batch, count, queries, width], *[[batch, key_count, keys, width]] * 2]


CASES = [
    ("with a gain and a bias", layer_norm, [[2, 2, 11], [11], [11]], {"epsilon": 1e-5}),
    ("with neither", layer_norm, [[1, 37]], {"epsilon": 0.1}),
    ("with a gain", rms_norm, [[3, 11], [11]], {"epsilon": 1e-6}),
    ("over halves", rope, [[2, 2, 2, 6]], {"angles": [2, 2, 3]}),
    ("over part of the width", rope, [[2, 2, 1, 7]], {"angles": [1, 2, 2]}),
    ("over neighbours", rope, [[1, 3, 2, 6]], {"angles": [1, 3, 2], "interleaved": True}),
    ("with a mask that hides all of a row", attention, heads(2, 1, 1, 3, 3, 3), {"mask": [[1, 0, 1], [0, 0, 0]]}),
    ("with grouped queries after a cache", attention, heads(1, 4, 2, 2, 4, 3), {"causal": True}),
    ("in a sliding window", attention, heads(1, 1, 1, 10, 10, 2), {"causal": True, "window": 3}),
    ("in a window on both sides", attention, heads(1, 1, 1, 5, 5, 2), {"window": 2}),
    ("with a bias and no scaling", attention, [*heads(2, 2, 2, 2, 3, 2), [1, 2, 2, 3]], {"scale": 1}),
    ("with a bias by key", attention, [*heads(1, 3, 1, 3, 4, 2), [3, 1, 4]], {"causal": True}),
    ("over packed texts", attention, heads(1, 1, 1, 9, 9, 2), {"segments": [0, 0, 0, 1, 4, 4, 4, 4, 5]}),
    ("as a mean", cross_entropy, [[4, 9]], {"labels": [0, 8, -100, 3]}),
    ("as a sum", cross_entropy, [[2, 5]], {"labels": [1, 4], "reduction": "sum"}),
    ("for each token", cross_entropy, [[2, 2, 5]], {"labels": [[1, -100], [0, 4]], "reduction": "none"}),
]


def numbers(tensor):
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def evaluate(name, op, shapes, options):
    inputs = [wave(shape, seed).double().requires_grad_() for seed, shape in enumerate(shapes, 1)]
    result = op(*inputs, **options)
    grads = torch.autograd.grad((result * wave(result.shape, 0)).sum(), inputs)
    case = {"op": op.__name__, "name": name, "shapes": shapes, "options": options}
    return case | {"result": numbers(result), "grads": [numbers(grad) for grad in grads]}


def adamw():
    """In float32, since the arithmetic should be PyTorch's own."""
    parameter, steps = wave([11], 1), []
    optimizer = torch.optim.AdamW([parameter], lr=2**-6, betas=(0.9, 0.99), eps=1e-6, weight_decay=0.1)
    for step in range(1, 5):
        parameter.grad = wave([11], step + 1) * 0.5
        optimizer.step()
        steps.append(parameter.tolist())
    return steps


if __name__ == "__main__":
    cases = ",\n".join(json.dumps(evaluate(*case)) for case in CASES)
    path = Path(__file__).parent.parent / "fixtures" / "transformer_ops.json"
    path.write_text(f'{{"adamw": {json.dumps(adamw())},\n"cases": [\n{cases}\n]}}\n')
