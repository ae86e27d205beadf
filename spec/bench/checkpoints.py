"""The benchmark's models, and the peers' files, which are made once from the same weights."""

import ctypes
import json
import logging
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars
from sides import log_file

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"

WANTED = ["model.safetensors", "*config*.json", "modules.json", "tokenizer.json", "special_tokens_map.json"]

# llama.cpp's names for the parts of a Llama checkpoint's names.
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v")},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


@cache
def folder(model):
    """Every side loads from here, so none asks the Hub while it is timed."""
    disable_progress_bars()
    return Path(snapshot_download(model, allow_patterns=WANTED, ignore_patterns=["onnx/*", "coreml/*"]))


def config(model):
    return json.loads((folder(model) / "config.json").read_text())


def encode(model, text):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder(model) / "tokenizer.json")).encode(text, add_special_tokens=False).ids


def made(bench, model, suffix, write, *arguments):
    """The cached file, which write(path, *arguments) makes in a process of its own if it is not there."""
    name = f"{model.split('/')[1]}-{folder(model).name[:8]}.{suffix}"
    path = bench.options.cache / "models" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        pool = ProcessPoolExecutor(1, initializer=print_to, initargs=[log_file(bench.options)])
        with TemporaryDirectory(dir=path.parent) as staging, pool:
            pool.submit(write, Path(staging) / name, *arguments).result()
            (Path(staging) / name).rename(path)
    return path


def print_to(path):
    with path.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def onnx_files(bench, model, quantized=False):
    """The plain export, and the one with ONNX Runtime's fused transformer operators. Either may be the faster."""
    plain = made(bench, model, "onnx", export_onnx, folder(model))
    files = {"": plain, "fused.": made(bench, model, "fused.onnx", fuse_onnx, plain, config(model))}
    if not quantized:
        return list(files.values())
    return [made(bench, model, f"{kind}int8.onnx", quantize_onnx, source) for kind, source in files.items()]


def export_onnx(path, source):
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        """BERT, with its attention and mask in the form that ONNX Runtime's optimizer recognises and fuses."""

        def __init__(self):
            super().__init__()
            self.model = AutoModel.from_pretrained(source, add_pooling_layer=False)

        def attend(self, parts, x, mask):
            heads, width = parts.num_attention_heads, parts.attention_head_size
            q, k, v = (
                linear(x).view(*x.shape[:2], heads, width).permute(0, 2, 1, 3)
                for linear in (parts.query, parts.key, parts.value)
            )
            weights = torch.softmax(q @ k.transpose(-1, -2) / width**0.5 + mask, dim=-1)
            return (weights @ v).permute(0, 2, 1, 3).reshape(*x.shape[:2], heads * width)

        def forward(self, input_ids, attention_mask, token_type_ids):
            mask = (1.0 - attention_mask[:, None, None, :].float()) * -10000.0
            x = self.model.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
            for layer in self.model.encoder.layer:
                x = layer.attention.output(self.attend(layer.attention.self, x, mask), x)
                x = layer.output(layer.intermediate(x), x)
            return x

    model = Encoder().eval()
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = tuple(torch.ones(2, 8, dtype=torch.int64) for _ in names)
    axes = {name: {0: "batch", 1: "length"} for name in [*names, "last_hidden_state"]}
    torch.onnx.export(
        model,
        example,
        path,
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def fuse_onnx(path, source, sizes):
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source), "bert", sizes["num_attention_heads"], sizes["hidden_size"])
    if model.get_fused_operator_statistics()["Attention"] != sizes["num_hidden_layers"]:
        raise RuntimeError("ONNX Runtime did not fuse the attention layers")
    model.save_model_to_file(str(path))


def quantize_onnx(path, source):
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        source,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )


def openvino_file(bench, model, samples=None):
    """OpenVINO reads the plain ONNX export. With `samples`, the model's inputs to calibrate on, it is in int8."""
    plain = onnx_files(bench, model)[0]
    if not samples:
        return plain
    return made(bench, model, "int8.openvino", quantize_openvino, plain, samples) / "model.xml"


def quantize_openvino(path, source, samples):
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    quantized = nncf.quantize(model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(quantized, path / "model.xml", compress_to_fp16=False)


def ctranslate2_folder(bench, model, copied=()):
    """In int8, with the files of the checkpoint that `copied` names."""
    return made(bench, model, "ct2", convert_ctranslate2, folder(model), list(copied))


def convert_ctranslate2(path, source, copied):
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(source), copy_files=copied).convert(str(path), quantization="int8")


def gguf_file(bench, model, kind):
    """`kind` is BF16, or one of llama.cpp's quantizations."""
    stored = made(bench, model, "bf16.gguf", write_gguf, folder(model), config(model))
    return stored if kind == "BF16" else made(bench, model, f"{kind.lower()}.gguf", quantize_gguf, stored, kind)


def add_tokenizer(writer, source):
    """SmolLM2's."""
    definition = json.loads((source / "tokenizer.json").read_text())
    vocabulary, added = definition["model"]["vocab"], {token["content"] for token in definition["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in added else 1 for token in tokens])
    writer.add_token_merges(definition["model"]["merges"])


def write_gguf(path, source, sizes):
    import gguf
    import torch
    from safetensors.torch import load_file

    width = sizes["hidden_size"] // sizes["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    add_tokenizer(writer, source)
    writer.add_vocab_size(sizes["vocab_size"])
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    writer.add_rope_freq_base(sizes["rope_theta"])
    writer.add_rope_dimension_count(width)
    for name, weight in load_file(source / "model.safetensors").items():
        for theirs, renamed in GGUF_NAMES.items():
            name = name.replace(theirs, renamed)
        if ".attn_q." in name or ".attn_k." in name:  # llama.cpp rotates neighbours, where transformers has halves
            weight = weight.unflatten(0, (-1, 2, width // 2)).transpose(1, 2).flatten(0, 2)
        if weight.ndim == 1:
            writer.add_tensor(name, weight.float().numpy())
        else:
            bits = weight.bfloat16().contiguous().view(torch.uint8).numpy()
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(path, source, kind):
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)) != 0:
        raise RuntimeError(f"llama.cpp could not quantize {source}")
