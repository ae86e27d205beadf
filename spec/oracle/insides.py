"""Writes spec/fixtures/insides.safetensors: what transformers finds inside the tiny checkpoints of models.py.

    python spec/oracle/insides.py

"VARIANT/HEAD/FIELD" is one of the lists of hidden states or attention weights, stacked, for the last row of the batch.
"VARIANT/HEAD/curvature" is the Hessian of the loss times its gradient, joined as models.py joins gradients.
"""

import models
import torch
import transformers
from safetensors.torch import save_file

LISTS = [f"{part}{kind}" for part in ("", "encoder_", "decoder_") for kind in ("hidden_states", "attentions")]
CURVED = [("gpt2", "causal_lm"), ("qwen3", "causal_lm"), ("bert", "masked_lm"), ("t5", "seq2seq_lm")]


def lists(variant, family, head, changes):
    model = models.build(family, head, changes)
    batch = models.make_inputs(variant, head, model.config)
    outputs = model(**batch, output_hidden_states=True, output_attentions=True)
    return {name: torch.stack(outputs[name])[:, -1] for name in [*LISTS, "cross_attentions"] if outputs.get(name)}


def curvature(family, head):
    model = models.build(family, head, {})
    loss = model(**models.make_inputs(family, head, model.config)).loss
    grads = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    return models.gradients(model, sum((grad**2).sum() for grad in grads) / 2)


def main():
    transformers.logging.set_verbosity_error()
    tensors = {f"{family}/{head}/curvature": curvature(family, head) for family, head in CURVED}
    cases = [(family, family, "base", {}) for family in models.FAMILIES if family != "llama"]  # Mistral stands for it.
    for case in [*cases, ("albert-groups", *models.VARIANTS["albert-groups"])]:
        tensors.update({f"{case[0]}/base/{name}": x for name, x in lists(*case).items()})
    save_file(
        {name: x.detach().contiguous() for name, x in tensors.items()}, models.FIXTURES.parent / "insides.safetensors"
    )


if __name__ == "__main__":
    main()
