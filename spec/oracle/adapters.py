"""Writes spec/fixtures/training/adapters/forms.safetensors: PEFT's further forms of LoRA, on models.py's checkpoints.

It has "FORM/KEY" for each tensor that PEFT saved and "FORM/logits" for the case's batch. Under "FORM" its metadata has
the variant, the head and adapter_config.json.
"""

import json
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from models import build, make_inputs, seeded
from safetensors.torch import load_file, save_file

FIXTURE = Path(__file__).parent.parent / "fixtures" / "training" / "adapters" / "forms.safetensors"
CAUSAL, CLASSIFIER = "causal_lm", "sequence_classification"
FORMS = {
    "dora": ("mistral", CAUSAL, dict(target_modules=["v_proj", "down_proj"], use_dora=True)),
    "dora_transposed": ("gpt2", CAUSAL, dict(target_modules=["c_fc"], use_dora=True, fan_in_fan_out=True)),
    "patterns": (
        "mistral",
        CAUSAL,
        dict(
            target_modules=["q_proj", "v_proj"],
            rank_pattern={r"layers\.0\..*[qv]_proj": 1, "v_proj": 3},
            alpha_pattern={"^model.layers.1.self_attn.q_proj": 9},
            use_rslora=True,
        ),
    ),
    "biases": ("bert", CLASSIFIER, dict(task_type="SEQ_CLS", target_modules=["value"], bias="all")),
    "lora_bias": ("bert", CLASSIFIER, dict(task_type="SEQ_CLS", target_modules=["value"], lora_bias=True)),
    "embeddings": (
        "bert",
        CLASSIFIER,
        dict(task_type="SEQ_CLS", target_modules=["word_embeddings", "position_embeddings", "token_type_embeddings"]),
    ),
    "words_and_head": ("mistral", CAUSAL, dict(target_modules=["embed_tokens", "lm_head"])),
    "whole_modules": (
        "mistral",
        CAUSAL,
        dict(target_modules=["q_proj"], modules_to_save=["embed_tokens", "model.norm"]),
    ),
    "added_tokens": ("mistral", CAUSAL, dict(target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"])),
}


def run(form, variant, head, settings):
    base = build(variant, head, {})
    inputs = make_inputs(variant, head, base.config)
    if form == "added_tokens":
        base.resize_token_embeddings(base.config.vocab_size + 2, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=3, **settings)).eval()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.data = torch.randn(parameter.shape, generator=seeded(name)) * 0.3
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tensors = {key: x.clone() for key, x in load_file(f"{folder}/adapter_model.safetensors").items()}
        config = json.loads(Path(folder, "adapter_config.json").read_text())
    config["target_modules"].sort()
    return tensors | {"logits": model(**inputs).logits.detach()}, {"variant": variant, "head": head, "config": config}


def main():
    transformers.logging.set_verbosity_error()
    tensors, metadata = {}, {}
    for form, recipe in FORMS.items():
        found, description = run(form, *recipe)
        tensors.update({f"{form}/{key}": x for key, x in found.items()})
        metadata[form] = json.dumps(description, separators=(",", ":"))
    save_file(tensors, FIXTURE, metadata)


if __name__ == "__main__":
    main()
