"""Small networks' training steps, and single eager ops, against PyTorch."""

from functools import partial
from math import prod

from bench import Rival, close, row
from sides import lua, python

# Title, the input's shape and the labels'.
NETWORKS = {
    "cnn": ("CNN of two convolutions, 64 x 28 x 28", [64, 1, 28, 28], [64]),
    "lstm": ("LSTM of 128 units, 32 x 64 steps", [64, 32, 64], [64, 32]),
}

# The shape, the additions in a run, and the least that PyTorch's time over ours should be.
ADDITIONS = {"small": ([4], 1000, 1 / 2), "large": ([512, 768], 100, 1 / 1.2)}


def waves(shape, scale):
    import torch

    count = torch.arange(prod(shape))
    return ((count * count % 1009).sin() * scale).reshape(shape)


def torch_step(threads, network, shape, labels, *, channels_last=False):
    import torch
    from torch import nn
    from torch.nn.functional import cross_entropy, max_pool2d

    torch.set_num_threads(threads)
    if network == "cnn":
        layers = [nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1), nn.Linear(32 * 7 * 7, 10)]

        def features(x):
            return max_pool2d(layers[1](max_pool2d(layers[0](x).relu(), 2)).relu(), 2).flatten(1)
    else:
        layers = [nn.LSTM(64, 128), nn.Linear(128, 10)]

        def features(x):
            return layers[0](x)[0]

    model, x, wanted = nn.ModuleList(layers), waves(shape, 1), torch.arange(prod(labels)) % 10
    for parameter in model.parameters():
        parameter.data = waves(parameter.shape, 0.1)
    if channels_last:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0, fused=True)

    def step():
        loss = cross_entropy(layers[-1](features(x)).view(-1, 10), wanted)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    step()
    step()
    return step


def network_row(network, title, shape, labels, bench):
    given = {"network": network, "shape": shape, "labels": labels}
    sides = [python(torch_step, **given)]
    if network == "cnn":
        sides.append(python(torch_step, **given, channels_last=True))
    rival = Rival("PyTorch", sides, 1, close(1e-3))
    yield from bench.race(f"compiled training step, {title}", lua("layers.step", **given), [rival])


def torch_add(threads, shape, count):
    import torch

    torch.set_num_threads(threads)
    a, b = waves(shape, 1), waves(shape, 2)

    def run():
        for _ in range(count):
            total = a + b
        return total.flatten()[:4]

    return run


def addition_row(shape, count, target, bench):
    given = {"shape": shape, "count": count}
    rival = Rival("PyTorch", [python(torch_add, **given)], target, close(1e-6))
    work = f"{count} eager additions of {' x '.join(map(str, shape))} elements"
    yield from bench.race(work, lua("layers.add", **given), [rival])


for name, case in NETWORKS.items():
    row(f"layers/{name}")(partial(network_row, name, *case))
for name, case in ADDITIONS.items():
    row(f"eager/{name}")(partial(addition_row, *case))
