"""Writes spec/fixtures/tensor_ops.json: PyTorch's results for the cases of spec/tensor/cases.lua."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn import functional as F

torch.manual_seed(0)
inf, nan = math.inf, math.nan


def spread(*shape, low=-2.0, high=2.0):
    """Distinct values, in random order and away from 0, so that no kink is within a finite difference."""
    count = math.prod(shape)
    steps = (torch.randperm(count) + 0.2 + 0.6 * torch.rand(count)) / count
    return (low + (high - low) * steps).mul(1024).round().div(1024).reshape(shape)


x = spread(3, 4)
t = SimpleNamespace(
    x=x,
    y=x + spread(3, 4),
    row=spread(4, low=2.2, high=3.0),
    column=spread(3, 1, low=2.2, high=3.0),
    cube=spread(2, 3, 4),
    positive=spread(3, 4, low=0.5, high=3.0),
    scalar=torch.tensor(1.5),
    empty=torch.zeros(0, 3),
    half=x.half(),
    brain=x.bfloat16(),
    wide=torch.tensor([-100, -20, -5, -1e-3, -1e-20, 0, 1e-20, 1e-3, 0.3, 5, 20, 88]),
    edges=torch.tensor([-inf, -1, 0, 1e-40, 1, inf, nan]),
    angles=torch.tensor([1e3, 8191.5, 131071.0, 1e7, -3e9]),
    masked=torch.tensor([[0, -inf, 1], [-inf, -inf, -inf], [1e4, 1e4 - 1, -1e4], [inf, 0, 1]]),
    ties=torch.tensor([[1.0, 3, 3, 0], [2, 2, 2, 2], [0, nan, 5, nan]]),
    ints=torch.tensor([[7, -7, 0, 3], [-1, 2, 9, -8], [5, 5, -3, 1]]),
    divisors=torch.tensor([2, -2, 3, -3]),
    large=torch.tensor([2**53 + 1, -(2**62), 2**63 - 1]),
    small=torch.tensor([1, -2, 3, 2**31 - 1], dtype=torch.int32),
    bytes=torch.tensor([0, 1, 200, 255], dtype=torch.uint8),
    mask=torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], dtype=torch.bool),
    flags=torch.tensor([1, 1, 0, 0], dtype=torch.bool),
    picks=torch.tensor([[3, 0, 3], [1, 1, 2], [0, 2, 1]]),
    order=torch.tensor([2, 0, 2, 1, 2]),
)

UNARY = {
    "neg": torch.neg,
    "abs": torch.abs,
    "floor": torch.floor,
    "exp": torch.exp,
    "sin": torch.sin,
    "cos": torch.cos,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda a: F.gelu(a, approximate="tanh"),
    "silu": F.silu,
    "softplus": F.softplus,
}

cases = {}
for name, function in UNARY.items():
    cases[name] = function(t.x)
    cases[f"{name} over a wide range"] = function(t.wide)
for name in ["log", "sqrt", "rsqrt"]:
    cases[name] = getattr(t.positive, name)()
    cases[f"{name} at the edges"] = getattr(t.edges, name)()
for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    cases[name] = (getattr(t.ints, name)(t.divisors), getattr(t.edges, name)(1), getattr(t.ints, name)(2.5))
for name, function in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.items():
    cases[name] = function(t.cube)
    cases[f"{name} along an axis"] = (function(t.cube, 1), function(t.cube, -1, keepdim=True))
    cases[f"{name} along two axes"] = function(t.cube, (0, 2))
for name in ["argmax", "argmin"]:
    function = getattr(torch, name)
    cases[name] = (function(t.cube), function(t.cube, 1), function(t.ties, -1), function(t.ints, 0, keepdim=True))
for name in ["softmax", "log_softmax", "logsumexp", "cumsum"]:
    cases[name] = (getattr(t.cube, name)(-1), getattr(t.cube, name)(1))
    cases[f"{name} with infinities"] = getattr(t.masked, name)(-1)

cases |= {
    "sign": (t.x.sign(), t.ints.sign()),
    "add": (t.x + t.y, t.x + t.row, t.column + t.row, 2 + t.x),
    "sub": (t.x - t.row, 1 - t.x, t.x - t.scalar),
    "mul": (t.cube * t.column, t.x * t.x, t.x * 0.1),
    "div": (t.x / t.positive, 2 / t.row, t.x / 3),
    "pow": (t.positive**t.x, t.x**2, t.x**3, 2**t.x, t.positive**-0.5),
    "floor_divide": (t.x // t.row, t.x // -2.5),
    "mod": (t.x % t.row, t.x % -2.5),
    "minimum and maximum": (t.x.minimum(t.y), t.x.maximum(t.y), t.x.clamp(min=0)),
    "minimum and maximum with NaN": (t.ties.minimum(t.row), t.row.maximum(t.ties), t.ties.amax(-1)),
    "clamp": (t.x.clamp(-1, 1), t.x.clamp(max=1), t.x.clamp(min=-1), (t.x * 2).clamp(-t.row, t.column)),
    "where": (torch.where(t.mask, t.x, t.row), torch.where(t.flags, 0.5, t.x), torch.where(t.mask, 1, 0)),
    "masked_fill": (t.x.masked_fill(t.flags, -9), t.ints.masked_fill(t.mask, 4)),
    "logic": (t.mask & t.flags, t.mask | t.flags, ~t.mask, t.x.logical_and(t.ints), t.edges.isfinite()),
    "any and all": (t.mask.any(), t.mask.all(), t.mask.any(1), t.ints.all(1), t.empty.any(), t.empty.all()),
    "sines of large angles": (t.angles.sin(), t.angles.cos()),
    "integer arithmetic": (t.ints + t.divisors, t.ints * 3, t.ints // t.divisors, t.ints % t.divisors, t.ints**2),
    "integers beyond float32": (t.large - 1, t.large + 1, t.large.sum(), t.large.amax(), t.large > 2**53),
    "narrow integers wrap": (t.small + 1, t.bytes * 2, -t.bytes),
    "promotion": (
        t.ints / 2,
        t.ints * 0.5,
        t.ints + t.x,
        t.small + t.bytes,
        t.small + t.ints,
        t.mask + 1,
        t.ints.exp(),
    ),
    "promotion of bools": (t.mask * t.x, t.mask * t.flags, t.mask.sum(), t.mask.cumsum(1), t.bytes.sum()),
    "narrow floats": (t.half + t.half, t.brain * 3, t.half + t.x, t.half + t.brain, t.half * t.ints, t.brain.sum()),
    "empty tensors": (t.empty + 1, t.empty.sum(), t.empty.sum(0), t.empty.amax(1), t.empty.softmax(0), t.empty.mean()),
    "0-d tensors": (t.scalar * t.scalar, t.scalar.sum(), t.scalar.amax(), t.scalar.argmax()),
    "strided operands": (t.x.T + t.y.T, t.cube.transpose(0, 2).sum(1), t.cube[:, :, 1:3].exp(), t.x.T.argmax()),
    "var": (t.cube.var(), t.cube.var(-1), t.cube.std(1, keepdim=True), t.cube.var(-1, correction=0)),
    "topk": (*t.cube.topk(2, -1), *t.cube.topk(3, 1), t.ints.topk(2, -1).values),
    "gather": (t.x.gather(1, t.picks), t.ints.gather(1, t.picks), t.x.gather(1, t.picks[:2])),
    "index_select": (t.x.index_select(0, t.order), t.cube.index_select(1, t.order), t.cube.index_select(-1, t.order)),
    "cat": (torch.cat([t.x, t.y]), torch.cat([t.x, t.column, t.x], -1), torch.cat([t.ints, t.x], 1)),
    "stack": (torch.stack([t.x, t.y]), torch.stack([t.x, t.y], -1), torch.stack([t.scalar, t.scalar])),
    "arange": (
        torch.arange(4),
        torch.arange(2, 9, 3),
        torch.arange(3, 0, -1),
        torch.arange(0, 1, 0.25),
        torch.arange(0),
    ),
    "a chain": ((t.x * t.row + 1).tanh() * t.y.sigmoid() - t.column / 2).abs().sqrt(),
}


def number(value):
    if isinstance(value, float):
        return float(f"{value:.8g}") if math.isfinite(value) else str(value)
    return int(value)


def describe(tensor):
    values = [number(value) for value in tensor.flatten().tolist()]
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape), "values": values}


def section(entries):
    lines = [f"{json.dumps(name)}:{json.dumps(value, separators=(',', ':'))}" for name, value in entries.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


inputs = {name: describe(tensor) for name, tensor in vars(t).items()}
results = {name: [describe(r) for r in (case if isinstance(case, tuple) else [case])] for name, case in cases.items()}
path = Path(__file__).parent.parent / "fixtures" / "tensor_ops.json"
path.write_text(f'{{"inputs":{section(inputs)},\n"results":{section(results)}}}\n')
