"""Writes spec/fixtures/sampling.json: the logits that transformers' filters keep under each setting."""

import itertools
import json
from pathlib import Path

import torch
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

torch.manual_seed(0)
logits = torch.randn(24).mul(4).round().div(2)  # in halves, so that there are ties at the filters' edges
logits[5] = -torch.inf

cases = []
for temperature, top_k, top_p, min_p in itertools.product([0.7, 2.0], [0, 1, 6, 99], [0.0, 0.55, 0.9, 1.0], [0.0, 0.2]):
    warpers = [TemperatureLogitsWarper(temperature)]
    warpers += [TopKLogitsWarper(top_k)] if top_k else []
    warpers += [TopPLogitsWarper(top_p)] if top_p < 1 else []
    warpers += [MinPLogitsWarper(min_p)] if min_p else []
    scores = logits[None]
    for warper in warpers:
        scores = warper(None, scores)
    # Which of several equal logits top-p keeps is up to PyTorch's sort, so the kept ones are given by value.
    kept = logits[scores[0].isfinite()].sort(descending=True).values
    cases.append(json.dumps([[temperature, top_k, top_p, min_p], kept.tolist()], separators=(",", ":")))

values = json.dumps([value if value > -torch.inf else "-inf" for value in logits.tolist()])
path = Path(__file__).parent.parent / "fixtures" / "sampling.json"
path.write_text(f'{{"logits":{values},\n"cases":[\n' + ",\n".join(cases) + "]}\n")
