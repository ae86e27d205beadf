"""Writes spec/fixtures/models: tiny checkpoints of every family and head, with what transformers computes from them.

    python spec/oracle/models.py [VARIANT ...]

Each variant is one safetensors file. Its heads share the backbone's weights, which are stored once, without their
prefix. The rest is under "HEAD/": weights by name, "input/NAME", "output/NAME", and "gradients", which joins those of
all parameters in the order of their names. The metadata has each head's config.json and the names in its checkpoint.
"""

import copy
import json
import sys
import tempfile
import zlib
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).parent.parent / "fixtures" / "models"
WORDS, WIDTH, HEADS, INNER, LAYERS, POSITIONS = 23, 12, 3, 10, 2, 48
ROWS, CHOICES, LENGTH, TARGET_LENGTH, PADS = 3, 2, 7, 5, [0, 2, 1]

CLASSES = {
    "base": transformers.AutoModel,
    "causal_lm": transformers.AutoModelForCausalLM,
    "masked_lm": transformers.AutoModelForMaskedLM,
    "seq2seq_lm": transformers.AutoModelForSeq2SeqLM,
    "sequence_classification": transformers.AutoModelForSequenceClassification,
    "token_classification": transformers.AutoModelForTokenClassification,
    "question_answering": transformers.AutoModelForQuestionAnswering,
    "multiple_choice": transformers.AutoModelForMultipleChoice,
}

SIZES = dict(vocab_size=WORDS, hidden_size=WIDTH, num_attention_heads=HEADS, num_hidden_layers=LAYERS)
BERT = dict(SIZES, intermediate_size=INNER, max_position_embeddings=POSITIONS)
GPT = dict(SIZES, max_position_embeddings=POSITIONS, pad_token_id=0, bos_token_id=1, eos_token_id=2)
LLAMA = dict(GPT, intermediate_size=INNER, num_attention_heads=6, num_key_value_heads=3, head_dim=4, hidden_size=8)
MOBILE = dict(BERT, embedding_size=4, intra_bottleneck_size=6, num_feedforward_networks=2, hidden_act="gelu")
XLNET = dict(vocab_size=WORDS, d_model=WIDTH, n_head=HEADS, n_layer=LAYERS, d_inner=INNER)
T5 = dict(
    vocab_size=WORDS,
    d_model=8,
    d_kv=2,
    d_ff=INNER,
    num_heads=HEADS,
    num_layers=LAYERS,
    relative_attention_num_buckets=8,
    relative_attention_max_distance=6,
    decoder_start_token_id=0,
)

NEWER = dict(LLAMA, hidden_size=12)
LOCAL_AND_GLOBAL = ["sliding_attention", "full_attention"]
BART = dict(
    vocab_size=WORDS,
    d_model=6,
    encoder_layers=1,
    decoder_layers=LAYERS,
    encoder_attention_heads=HEADS,
    decoder_attention_heads=HEADS,
    encoder_ffn_dim=INNER,
    decoder_ffn_dim=INNER - 2,
)
SPECIAL = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2)
MEL_BINS, FRAMES = 4, 8

# Every head of these is written, but for those in LEFT_OUT.
FAMILIES = {
    "albert": dict(BERT, embedding_size=6),
    "bart": dict(BART, max_position_embeddings=POSITIONS, scale_embedding=True),
    "bert": BERT,
    "bloom": dict(SIZES, hidden_size=6, pad_token_id=0),
    "distilbert": dict(SIZES, hidden_dim=INNER, max_position_embeddings=POSITIONS),
    "electra": dict(BERT, embedding_size=6),
    "gemma3_text": dict(NEWER, sliding_window=3, layer_types=LOCAL_AND_GLOBAL, query_pre_attn_scalar=5),
    "gpt2": dict(GPT, n_inner=INNER),
    "gpt_neo": dict(
        GPT, num_layers=LAYERS, intermediate_size=INNER, attention_types=[[["global", "local"], 1]], window_size=3
    ),
    "gpt_neox": dict(GPT, intermediate_size=INNER, rotary_pct=0.5),
    "gptj": dict(GPT, hidden_size=12, num_attention_heads=2, n_inner=INNER, rotary_dim=4),
    "lfm2": dict(NEWER, hidden_size=24, num_hidden_layers=3, full_attn_idxs=[1], block_multiple_of=4),
    "llama": LLAMA,
    "megatron-bert": BERT,
    "mistral": dict(LLAMA, sliding_window=3),
    "mobilebert": MOBILE,
    "modernbert": dict(BERT, **SPECIAL, cls_token_id=1, sep_token_id=2, local_attention=4),
    "mpnet": BERT,
    "phi3": dict(NEWER, sliding_window=5),
    "qwen2": dict(LLAMA, use_sliding_window=True, sliding_window=3, max_window_layers=1, tie_word_embeddings=True),
    "qwen3": LLAMA,
    "qwen3_moe": dict(NEWER, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=7, norm_topk_prob=True),
    "roberta": dict(BERT, type_vocab_size=1),
    "smollm3": dict(NEWER, no_rope_layer_interval=2, use_sliding_window=True, sliding_window=3),
    "t5": T5,
    "whisper": dict(
        BART,
        **SPECIAL,
        num_mel_bins=MEL_BINS,
        max_source_positions=FRAMES // 2,
        max_target_positions=POSITIONS,
        decoder_start_token_id=3,
        begin_suppress_tokens=None,
    ),
    "xlm": dict(SIZES, hidden_size=6, max_position_embeddings=POSITIONS, n_langs=3),
    "xlm-roberta": dict(BERT, num_hidden_layers=1),
    "xlnet": XLNET,
}

LEFT_OUT = {"bart": ["causal_lm", "masked_lm"], "whisper": ["causal_lm"], "olmo": ["sequence_classification"]}

# Tensors that checkpoints store and training leaves alone.
BUFFERS = {"bart": ("final_logits_bias",), "whisper": ("encoder.embed_positions.weight",)}

# Families that the library doesn't have, for examples/olmo.lua. They go to a folder of their own.
PORTED = {"olmo": dict(GPT, intermediate_size=INNER, num_key_value_heads=1)}

LONG_ROPE = dict(rope_type="longrope", short_factor=[1.0, 1.5], long_factor=[2.0, 5.0])
PHI_ROPE = dict(num_attention_heads=2, num_key_value_heads=1, hidden_size=16, head_dim=8, partial_rotary_factor=0.5)
LLAMA3 = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=32)
YARN = dict(factor=4.0, original_max_position_embeddings=256)
ROPE = dict(num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1, head_dim=16, rope_theta=500.0)

# Configs that take other paths: name = (family, head, changes).
VARIANTS = {
    "albert-groups": ("albert", "base", dict(num_hidden_layers=4, num_hidden_groups=2, inner_group_num=2)),
    "bert-multi-label": ("bert", "sequence_classification", dict(problem_type="multi_label_classification")),
    "bert-regression": ("bert", "sequence_classification", dict(num_labels=1, hidden_act="quick_gelu")),
    "bloom-normed-residual": ("bloom", "base", dict(apply_residual_connection_post_layernorm=True)),
    "distilbert-sinusoidal": ("distilbert", "base", dict(sinusoidal_pos_embds=True, activation="relu")),
    "gemma3_text-both-ways": ("gemma3_text", "base", dict(use_bidirectional_attention=True, sliding_window=4)),
    "gemma3_text-capped": (
        "gemma3_text",
        "causal_lm",
        dict(final_logit_softcapping=2.0, rope_scaling=dict(rope_type="linear", factor=8.0), attention_bias=True),
    ),
    "gpt_neox-in-turn": ("gpt_neox", "base", dict(use_parallel_residual=False, rotary_pct=1.0, rotary_emb_base=50)),
    "lfm2-biases": ("lfm2", "base", dict(conv_bias=True, conv_L_cache=4, block_auto_adjust_ff_dim=False)),
    "llama-dynamic": (
        "llama",
        "base",
        dict(ROPE, max_position_embeddings=4, rope_scaling=dict(type="dynamic", factor=3.0)),
    ),
    "modernbert-mean": (
        "modernbert",
        "sequence_classification",
        dict(classifier_pooling="mean", norm_bias=True, mlp_bias=True, attention_bias=True, classifier_bias=True),
    ),
    "phi3-long": ("phi3", "base", dict(PHI_ROPE, original_max_position_embeddings=6, rope_scaling=dict(LONG_ROPE))),
    "phi3-short": ("phi3", "base", dict(PHI_ROPE, original_max_position_embeddings=7, rope_scaling=dict(LONG_ROPE))),
    "qwen3_moe-mixed": ("qwen3_moe", "base", dict(mlp_only_layers=[0], norm_topk_prob=False, num_experts_per_tok=1)),
    "gpt2-scaled-by-layer": ("gpt2", "base", dict(scale_attn_by_inverse_layer_idx=True, scale_attn_weights=False)),
    "llama-biases": ("llama", "causal_lm", dict(attention_bias=True, mlp_bias=True, tie_word_embeddings=True)),
    "llama-linear": ("llama", "base", dict(ROPE, rope_scaling=dict(type="linear", factor=3.0))),
    "llama-llama3": ("llama", "base", dict(ROPE, rope_scaling=dict(LLAMA3, rope_type="llama3"))),
    "llama-yarn": ("llama", "base", dict(ROPE, rope_scaling=dict(YARN, rope_type="yarn"))),
    "mobilebert-narrow": ("mobilebert", "base", dict(use_bottleneck_attention=True, classifier_activation=False)),
    "mobilebert-wide": (
        "mobilebert",
        "base",
        dict(use_bottleneck=False, normalization_type="layer_norm", trigram_input=False, num_feedforward_networks=1),
    ),
    "mpnet-long": ("mpnet", "base", dict(max_position_embeddings=142, hidden_size=6, num_hidden_layers=1)),
    "t5-flan": (
        "t5",
        "seq2seq_lm",
        dict(feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_decoder_layers=1, decoder_start_token_id=3),
    ),
    "xlnet-two-streams": ("xlnet", "causal_lm", dict(clamp_len=3)),
}


def seeded(name):
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def bare(name, model):
    return name.removeprefix(model.base_model_prefix + ".")


def configure(family, fields):
    """With a `head_dim`, the heads need not divide the hidden size, though Llama's config class insists that they do."""
    config_class = transformers.CONFIG_MAPPING[family]
    checks = config_class.__class_validators__
    checks[:] = [check for check in checks if check.__name__ != "validate_architecture"]
    return config_class(**copy.deepcopy(fields))


def build(family, head, changes):
    fields = {**{**FAMILIES, **PORTED}[family], **changes}
    if head in ("sequence_classification", "token_classification"):
        fields.setdefault("num_labels", 3)
    if head == "causal_lm" and family in ("bert", "roberta", "xlm-roberta", "electra", "megatron-bert"):
        fields["is_decoder"] = True
    if head == "causal_lm" and family == "xlm":
        fields["causal"] = True
    auto = transformers.AutoModelForSpeechSeq2Seq if (family, head) == ("whisper", "seq2seq_lm") else CLASSES[head]
    model = auto.from_config(configure(family, fields), attn_implementation="eager", experts_implementation="eager")
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(generator=seeded("final_logits_bias"))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and not ("position_embeddings" in name and fields.get("sinusoidal_pos_embds")):
            is_gain = parameter.dim() == 1 and name.endswith("weight")
            parameter.data = torch.randn(parameter.shape, generator=seeded(bare(name, model))) * 0.3 + is_gain
    return model.eval()


def make_tokens(variant, config, rows):
    """A padded batch. T5's rows end with its end token, and XLNet's padding is on the left."""
    if config.model_type == "whisper":
        return {"input_features": torch.randn(rows, MEL_BINS, FRAMES, generator=seeded("features"))}
    length = 140 if variant == "mpnet-long" else LENGTH
    real = torch.tensor([length - PADS[row % ROWS] for row in range(rows)])[:, None]
    ids = torch.randint(6, WORDS, (rows, length), generator=seeded("ids"))
    mask = (torch.arange(length) < real).long()
    if config.model_type in ("t5", "bart"):
        ids.scatter_(1, real - 1, config.eos_token_id)
    if config.model_type == "xlnet":
        mask = mask.flip(1)
    batch = {"input_ids": ids.masked_fill(mask == 0, config.pad_token_id), "attention_mask": mask}
    if getattr(config, "type_vocab_size", 0) > 1 or config.model_type == "xlnet":
        batch["token_type_ids"] = torch.randint(2, (rows, length), generator=seeded("types"))
    if config.model_type == "xlm":
        batch["langs"] = torch.randint(config.n_langs, (rows, length), generator=seeded("langs"))
    return batch


def make_inputs(variant, head, config):
    def draw(classes, *shape, name="labels"):
        return torch.randint(classes, shape, generator=seeded(name))

    if head == "multiple_choice":
        rows = make_tokens(variant, config, ROWS * CHOICES)
        return {**{name: x.view(ROWS, CHOICES, -1) for name, x in rows.items()}, "labels": draw(CHOICES, ROWS)}
    batch = make_tokens(variant, config, ROWS)
    if variant == "xlnet-two-streams":
        batch["perm_mask"] = draw(2, ROWS, LENGTH, LENGTH).float().index_fill(2, torch.tensor([3]), 0)
        batch["target_mapping"] = torch.eye(LENGTH)[[6, 4]].expand(ROWS, 2, LENGTH)
        batch["labels"] = draw(WORDS, ROWS, 2)
    elif head == "seq2seq_lm":
        batch["labels"] = draw(WORDS, ROWS, TARGET_LENGTH)
        batch["labels"][1, -2:] = -100
    elif head.endswith("_lm") or head == "token_classification":
        classes = config.num_labels if head == "token_classification" else WORDS
        batch["labels"] = draw(classes, ROWS, LENGTH).masked_fill(batch["attention_mask"] == 0, -100)
    elif head == "question_answering":
        batch.update(start_positions=torch.tensor([2, 4, LENGTH + 3]), end_positions=torch.tensor([3, 4, LENGTH]))
    elif head == "sequence_classification" and config.num_labels == 1:
        batch["labels"] = draw(10, ROWS) / 4
    elif head == "sequence_classification":
        batch["labels"] = draw(2, ROWS, 3).float() if config.problem_type else draw(3, ROWS)
    elif config.is_encoder_decoder:
        batch["decoder_input_ids"] = draw(WORDS, ROWS, TARGET_LENGTH)
    return batch


def run(model, head, batch):
    if head == "causal_lm" and model.config.model_type == "xlm":  # Its class leaves the shift to the caller.
        batch = {**batch, "labels": torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)}
    outputs = model(**batch)
    names = ["last_hidden_state", "pooler_output", "logits", "start_logits", "end_logits", "loss"]
    return {name: outputs[name] for name in names if name in outputs}


def saved(model):
    """The tensors and the config.json of its checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return load_file(f"{folder}/model.safetensors"), Path(folder, "config.json").read_text()


def gradients(model, loss, buffers):
    """They are saved in place of the weights, since a checkpoint names and splits some parameters in its own way."""
    loss.backward()
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    return torch.cat([x.flatten() for name, x in sorted(saved(model)[0].items()) if name not in buffers])


def add_case(tensors, variant, family, head, changes):
    """Adds the case's tensors, and returns its metadata."""
    model = build(family, head, changes)
    weights, config = saved(model)
    for name, weight in weights.items():
        if not torch.equal(tensors.setdefault(bare(name, model), weight), weight):
            tensors[f"{head}/{name}"] = weight
    buffers = [name for name in weights if name.endswith(BUFFERS.get(family, ()))]
    batch = make_inputs(variant, head, model.config)
    outputs = run(model, head, batch)
    tensors.update({f"{head}/input/{name}": x.clone() for name, x in batch.items()})
    tensors.update({f"{head}/output/{name}": x.detach().clone() for name, x in outputs.items()})
    if "loss" in outputs:
        tensors[f"{head}/gradients"] = gradients(model, outputs["loss"], buffers)
    case = {"config": json.loads(config), "prefix": model.base_model_prefix, "names": sorted(weights)}
    if buffers:
        case["buffers"] = buffers
    return json.dumps(case, separators=(",", ":"))


def cases_of(variant):
    if variant in VARIANTS:
        return [VARIANTS[variant]]
    config_class = type(transformers.AutoConfig.for_model(variant))
    heads = [head for head, auto in CLASSES.items() if config_class in auto._model_mapping]
    heads += ["seq2seq_lm"] * (variant == "whisper")
    return [(variant, head, {}) for head in heads if head not in LEFT_OUT.get(variant, [])]


def main():
    transformers.logging.set_verbosity_error()
    for variant in sys.argv[1:] or [*FAMILIES, *VARIANTS, *PORTED]:
        tensors, folder = {}, FIXTURES.with_name("ported") if variant in PORTED else FIXTURES
        folder.mkdir(exist_ok=True)
        metadata = {case[1]: add_case(tensors, variant, *case) for case in cases_of(variant)}
        save_file({name: x.contiguous() for name, x in tensors.items()}, folder / f"{variant}.safetensors", metadata)


if __name__ == "__main__":
    main()
