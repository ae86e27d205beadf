"""Writes spec/fixtures/gguf: tiny GGUF models with random weights, and what llama.cpp makes of them.

expected.safetensors has each model's logits, and for each quantized type some random blocks with the values that the
`gguf` package decodes from them. expected.json has llama.cpp's token ids.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from llama_cpp import Llama
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parent.parent / "fixtures"
FOLDER = FIXTURES / "gguf"
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
TEXTS = ["Hello world", " It's 12345 o'clock,\n\n  said  THE owl.", "naïve 🦉\t終", "a<|im_end|> b</s> c", ""]
IDS = [5, 40, 7, 99, 63, 21, 8, 77, 30, 52, 11, 90]
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
WIDTH, INNER = 32, 64


def add_tokenizer(writer, random, name, pre):
    """One of the small tokenizers among the fixtures. Returns the size of its vocabulary."""
    definition = json.loads((FIXTURES / "tokenizers" / name / "tokenizer.json").read_text())
    added = {token["content"]: token for token in definition["added_tokens"]}
    ids = definition["model"]["vocab"] | {content: token["id"] for content, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    types = [(3 if added[token]["special"] else 4) if token in added else 1 for token in tokens]
    if pre:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        merges = definition["model"]["merges"]
        writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
        writer.add_bos_token_id(ids["<|endoftext|>"])
        writer.add_eos_token_id(ids["<|endoftext|>"])
        writer.add_chat_template(TEMPLATE)
    else:
        writer.add_tokenizer_model("llama")
        types = [
            2 if t == "<unk>" else 6 if t.startswith("<0x") else kind for t, kind in zip(tokens, types, strict=True)
        ]
        writer.add_token_scores([-float(score) for score in random.permutation(len(tokens))])
        writer.add_bos_token_id(ids["<s>"])
        writer.add_eos_token_id(ids["</s>"])
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    return len(tokens)


def llama3_slowdowns(head, theta, factor):
    turns = 8192 * theta ** (-np.arange(0, head, 2) / head) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    return (1 / ((1 - kept) / factor + kept)).astype(np.float32)


def shapes(case, words):
    head, layer = case["head"], {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    layer |= {"attn_q": (4 * head, WIDTH), "attn_k": (2 * head, WIDTH), "attn_v": (2 * head, WIDTH)}
    layer |= {"attn_output": (WIDTH, 4 * head), "attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    layer |= case.get("norms", {})
    found = {"token_embd.weight": (words, WIDTH), "output_norm.weight": (WIDTH,)}
    if case.get("untied"):
        found["output.weight"] = (words, WIDTH)
    for number in range(case["layers"]):
        found |= {f"blk.{number}.{name}.weight": shape for name, shape in layer.items()}
        found |= {f"blk.{number}.{name}.bias": layer[name][:1] for name in case.get("biases", [])}
    return found


def write(path, name, case, decoded):
    """With `decoded`, the same weights in float32, so that llama.cpp does not round its inputs."""
    random, writer = np.random.default_rng(1), gguf.GGUFWriter(path, name)
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_block_count(case["layers"])
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_key_length(case["head"])
    writer.add_value_length(case["head"])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(case["theta"])
    case.get("settings", lambda _: None)(writer)
    for i, (key, shape) in enumerate(shapes(case, add_tokenizer(writer, random, *case["tokenizer"])).items()):
        values = random.normal(key.endswith("norm.weight"), 0.2, shape).astype(np.float32)
        kind = case["types"][i % len(case["types"])] if len(shape) == 2 else Type.F32
        stored = gguf.quantize(values, kind)
        if decoded:
            writer.add_tensor(key, gguf.dequantize(stored, kind))
        else:
            writer.add_tensor(key, stored, raw_dtype=kind)
    if name == "llama":
        writer.add_tensor("rope_freqs.weight", llama3_slowdowns(case["head"], case["theta"], 8))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def qwen2_settings(writer):
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(4)
    writer.add_rope_scaling_orig_ctx_len(16)


def gemma3_settings(writer):
    writer.add_sliding_window(4)
    writer.add_add_space_prefix(False)
    writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    writer.add_rope_scaling_factor(8)


HEAD_NORMS = {"attn_q_norm": (16,), "attn_k_norm": (16,)}
CASES = {
    "llama": {
        "layers": 2,
        "head": 8,
        "theta": 500000,
        "tokenizer": ("llama2", None),
        "types": [Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q4_0, Type.Q8_0, Type.Q5_1],
        "biases": ["attn_q", "attn_k", "attn_v", "attn_output"],
    },
    "qwen2": {
        "layers": 1,
        "head": 8,
        "theta": 10000,
        "tokenizer": ("qwen2", "qwen2"),
        "types": [Type.F16, Type.BF16],
        "biases": ["attn_q", "attn_k", "attn_v"],
        "settings": qwen2_settings,
    },
    "qwen3": {
        "layers": 1,
        "head": 16,
        "theta": 1000000,
        "tokenizer": ("qwen2", "smollm"),
        "types": [Type.Q8_0],
        "norms": HEAD_NORMS,
        "untied": True,
    },
    "gemma3": {
        "layers": 6,
        "head": 16,
        "theta": 1000000,
        "tokenizer": ("llama2", None),
        "types": [Type.Q4_0],
        "norms": HEAD_NORMS | {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)},
        "settings": gemma3_settings,
    },
}


def random_blocks(kind):
    """Two rows of 512 values. Any bytes are a block, but some would be infinite or too large to compare."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    random, blocks = np.random.default_rng(1), []
    while len(blocks) < 1024 // values:
        block = random.integers(0, 256, size, dtype=np.uint8)
        with np.errstate(all="ignore"):
            if 0.1 < np.abs(gguf.dequantize(block, kind)).max() < 2:
                blocks.append(block)
    return np.concatenate(blocks).reshape(2, -1)


FOLDER.mkdir(exist_ok=True)
tensors, token_ids = {"ids": np.array(IDS)}, {}
for name, case in CASES.items():
    write(FOLDER / f"{name}.gguf", name, case, decoded=False)
    with TemporaryDirectory() as scratch:
        write(f"{scratch}/decoded.gguf", name, case, decoded=True)
        model = Llama(
            f"{scratch}/decoded.gguf", n_ctx=64, n_threads=1, logits_all=True, type_k=0, type_v=0, verbose=False
        )
        model.eval(IDS)
        tensors[f"{name}.logits"] = model.scores[: len(IDS), :48].copy()
        token_ids[name] = [model.tokenize(text.encode(), special=True) for text in TEXTS]
for name in TYPES:
    tensors[f"{name}.blocks"] = random_blocks(Type[name])
    tensors[f"{name}.values"] = gguf.dequantize(tensors[f"{name}.blocks"], Type[name])
save_file(tensors, FOLDER / "expected.safetensors")
(FOLDER / "expected.json").write_text(json.dumps({"texts": TEXTS, "ids": token_ids}) + "\n")
