"""Writes spec/fixtures/sample.safetensors with the reference library: a tensor of each dtype that lunatensor has."""

from pathlib import Path

import torch
from safetensors.torch import save_file

tensors = {
    "float32": torch.tensor([[1.5, -2.0, 3.25], [0.0, 5.0, 6.0]]),
    "float16": torch.tensor([0.5, -65504.0, 2.0], dtype=torch.float16),
    "bfloat16": torch.tensor([1.0, -2.5], dtype=torch.bfloat16),
    "int64": torch.tensor(2**53 + 1),
    "int32": torch.tensor([-7], dtype=torch.int32),
    "uint8": torch.tensor([0, 255, 3], dtype=torch.uint8),
    "bool": torch.tensor([True, False]),
    "none": torch.zeros(0, 3),
}
save_file(tensors, Path(__file__).parent.parent / "fixtures" / "sample.safetensors", metadata={"format": "pt"})
