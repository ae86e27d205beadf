"""Graphs: how long one takes to make, the arena that it needs, and what a warm call costs."""

import math

from bench import Line, Rival, close, row
from checkpoints import BERT, folder
from sides import lua, python

WIDTHS = [64, 256, 256, 10]


def torch_export(threads, model):
    import torch
    from transformers import AutoModel

    torch.set_num_threads(threads)
    bert, ids = AutoModel.from_pretrained(model).eval(), torch.ones(2, 16, dtype=torch.int64)
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    inputs = {"input_ids": ids, "attention_mask": ids.clone()}
    return lambda: len(torch.export.export(bert, (), inputs, dynamic_shapes=dict.fromkeys(inputs, axes)).graph.nodes)


def torch_mlp(threads, widths):
    import torch

    def ramp(*shape):
        return (torch.arange(math.prod(shape)) * 0.37).sin().reshape(shape) * 0.1

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    layers = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layer = torch.nn.Linear(inputs, outputs)
        layer.load_state_dict({"weight": ramp(outputs, inputs), "bias": ramp(outputs)})
        layers += [layer, torch.nn.GELU()]
    mlp, x = torch.nn.Sequential(*layers[:-1]), ramp(1, widths[0])
    return lambda: mlp(x)


@row("tracing/compile")
def trace_and_compile(bench):
    rival = Rival("torch.export", [python(torch_export, model=folder(BERT))], target=10, agree=None)
    return bench.race("trace and compile BERT-base", lua("tracing.compile", model=folder(BERT)), [rival], rounds=3)


@row("tracing/arena")
def arena(bench):
    ratio = bench.output(lua("tracing.arena", model=folder(BERT), sizes=[[1, 7], [1, 128], [1, 512], [32, 128]]))
    work = "arena of BERT-base, the worst of four shapes"
    yield Line(work, "", "the largest set of live values", f"{ratio:.2f}x", "at most 1.2x", ratio <= 1.2)


@row("tracing/warm-call")
def warm_call(bench):
    rival = Rival("PyTorch, eager", [python(torch_mlp, widths=WIDTHS)], target=1, agree=close(1e-4))
    return bench.race("one row through a compiled 64-256-256-10 MLP", lua("tracing.mlp", widths=WIDTHS), [rival])
