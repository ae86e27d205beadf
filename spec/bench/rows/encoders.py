"""Encoders: a forward pass against ONNX Runtime and OpenVINO, and embeddings against Python's libraries."""

import csv
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
from bench import Line, Rival, SkipError, close, require_instructions, row, show_time
from checkpoints import BERT, MINILM, config, encode, folder, onnx_files, openvino_file
from sides import lua, python

SHAPES = {"minilm-1x16": (MINILM, 1, 16), "minilm-32x128": (MINILM, 32, 128), "bert-1x128": (BERT, 1, 128)}
TITLES = {MINILM: "MiniLM", BERT: "BERT-base"}
SENTENCE = "The old wizard walked into the tavern and asked for a room, since the road to the north was closed."

PYTHON_START = """
import sys, torch
from transformers import AutoModel, AutoTokenizer
batch = AutoTokenizer.from_pretrained(sys.argv[1])([sys.argv[2]], return_tensors="pt")
with torch.inference_mode():
    vectors = AutoModel.from_pretrained(sys.argv[1])(**batch).last_hidden_state.mean(1)
print(torch.nn.functional.normalize(vectors)[0].tolist())
"""
LUA_START = """
local vector = require("lunatensor").load(%s):embed({ %s }):totable()[1]
print("[" .. table.concat(vector, ",") .. "]")
"""


def onnx_inputs(ids):
    ids = np.array(ids)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def onnx_forward(threads, path, ids):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    inputs = onnx_inputs(ids)
    return lambda: session.run(None, inputs)[0][-1]


def openvino_forward(threads, path, ids, arithmetic):
    """Compiled for this one shape."""
    import openvino

    core, inputs = openvino.Core(), onnx_inputs(ids)
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True, "PERFORMANCE_HINT": "LATENCY"}
    if arithmetic:
        settings["INFERENCE_PRECISION_HINT"] = arithmetic
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0][-1]


def torch_forward(threads, model, ids):
    import torch
    from transformers import AutoModel

    torch.set_num_threads(threads)
    encoder, ids = AutoModel.from_pretrained(model), torch.tensor(ids)
    return torch.inference_mode()(lambda: encoder(ids, torch.ones_like(ids)).last_hidden_state[-1])


def sentence_transformers_embed(threads, model, texts, batch_size):
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    return partial(SentenceTransformer(model, device="cpu").encode, texts, batch_size=batch_size)


def whole_process(threads, command):
    del threads  # the child finds them in its environment
    return lambda: json.loads(subprocess.check_output(command))


def token_ids(model, batch, length):
    """Rows of running text between [CLS] and [SEP], each starting one word later."""
    words = encode(model, SENTENCE)
    return [[101, *(words[(start + i) % len(words)] for i in range(length - 2)), 102] for start in range(batch)]


def forward(model, batch, length, precision="float32"):
    return lua("encoders.forward", model=folder(model), ids=token_ids(model, batch, length), precision=precision)


def forward_flops(model, batch, length):
    sizes = config(model)
    width = sizes["hidden_size"]
    per_token = 4 * width * width + 2 * width * sizes["intermediate_size"] + 2 * length * width
    return 2 * batch * length * sizes["num_hidden_layers"] * per_token


def onnx_sides(bench, shape, quantized=False):
    return [python(onnx_forward, path=path, ids=token_ids(*shape)) for path in onnx_files(bench, shape[0], quantized)]


def openvino_sides(bench, shape, arithmetic=None, quantized=False):
    samples = quantized and [onnx_inputs([ids]) for ids in token_ids(shape[0], 8, 64)]
    path = openvino_file(bench, shape[0], samples)
    return [python(openvino_forward, path=path, ids=token_ids(*shape), arithmetic=arithmetic)]


def race_forward(bench, shape, precision, rivals):
    model, batch, length = shape
    work = f"{TITLES[model]} {batch} x {length}, {precision}"
    return bench.race(work, forward(*shape, precision), rivals, flops=forward_flops(*shape))


def float32_row(shape, bench):
    rivals = [
        Rival("ONNX Runtime", onnx_sides(bench, shape), 1.15, close(1e-4)),
        Rival("OpenVINO", openvino_sides(bench, shape, "f32"), 1, close(1e-4)),
    ]
    return race_forward(bench, shape, "float32", rivals)


def int8_row(shape, bench):
    rivals = [
        Rival("ONNX Runtime int8", onnx_sides(bench, shape, quantized=True), 1.4, close(0.6)),
        Rival("OpenVINO int8", openvino_sides(bench, shape, quantized=True), 1, close(0.6)),
    ]
    return race_forward(bench, shape, "int8", rivals)


for name, shape in SHAPES.items():
    row(f"speed/{name}-float32")(partial(float32_row, shape))
for name, shape in SHAPES.items():
    row(f"speed/{name}-int8")(partial(int8_row, shape))


@row("speed/minilm-32x128-bfloat16")
def bfloat16(bench):
    require_instructions("avx512_bf16")
    shape = SHAPES["minilm-32x128"]
    rival = Rival("OpenVINO bfloat16", openvino_sides(bench, shape, "bf16"), 1.25, close(0.05))
    return race_forward(bench, shape, "bfloat16", [rival])


@row("speed/minilm-32x128-pytorch")
def against_pytorch(bench):
    shape = SHAPES["minilm-32x128"]
    side = python(torch_forward, model=folder(MINILM), ids=token_ids(*shape))
    return race_forward(bench, shape, "float32", [Rival("PyTorch", [side], 1.5, close(1e-4))])


def read_stsb(bench):
    """Each pair's sentences in turn, and the pairs' scores."""
    with bench.data("stsb/stsb-en-test.csv").open(newline="", encoding="utf-8") as file:
        pairs = list(csv.reader(file))
    return [text for pair in pairs for text in pair[:2]], [float(pair[2]) for pair in pairs]


def embed_row(precision, tolerance, bench):
    texts, _ = read_stsb(bench)
    inputs = {"model": folder(MINILM), "texts": texts}
    sides = [python(sentence_transformers_embed, batch_size=size, **inputs) for size in (32, 128)]
    work = f"embedding {len(texts):,} STS-B sentences, {precision}"
    rival = Rival("sentence-transformers, float32", sides, 3, close(tolerance))
    return bench.race(work, lua("encoders.embed", precision=precision, **inputs), [rival], rounds=3)


row("speed/embed-stsb-float32")(partial(embed_row, "float32", 1e-4))
row("speed/embed-stsb-int8")(partial(embed_row, "int8", 0.15))


@row("speed/start")
def start(bench):
    model = str(folder(MINILM))
    ours = python(
        whole_process, command=[bench.options.lua, "-e", LUA_START % (json.dumps(model), json.dumps(SENTENCE))]
    )
    theirs = python(whole_process, command=[sys.executable, "-c", PYTHON_START, model, SENTENCE])
    rival = Rival("Python with transformers", [theirs], 20, close(1e-4))
    return bench.race("process start to first embedding", ours, [rival], rounds=3)


@row("speed/avx2")
def avx2(bench):
    require_instructions("avx512vl")
    side = forward(*SHAPES["minilm-32x128"])
    narrow, wide = (replace(side, environment={"LUNATENSOR_ISA": isa}) for isa in ("avx2", "avx512"))
    return bench.race("MiniLM 32 x 128 on AVX2", narrow, [Rival("AVX-512", [wide], 0.45, close(1e-4))])


@row("scaling/threads")
def threads(bench):
    if bench.options.cpu_time:
        raise SkipError("it needs the wall clock")
    one, two = (replace(forward(*SHAPES["minilm-32x128"]), threads=count) for count in (1, 2))
    return bench.race("MiniLM 32 x 128 on two threads", two, [Rival("one thread", [one], 1.7, close(0))])


@row("scaling/batch")
def batch_size(bench):
    with bench.start(forward(MINILM, 4, 128)) as small, bench.start(forward(MINILM, 40, 128)) as large:
        small_time, large_time = bench.take_turns([small, large], bench.options.rounds)
    ratio, against = large_time / small_time, f"4 x 128: {show_time(small_time)}"
    yield Line("MiniLM 40 x 128", show_time(large_time), against, f"{ratio:.1f}x the time", "at most 11x", ratio <= 11)


@row("quality/stsb-int8")
def stsb_spearman(bench):
    from scipy.stats import spearmanr

    texts, scores = read_stsb(bench)

    def correlation(precision):
        vectors = np.array(bench.output(lua("encoders.embed", model=folder(MINILM), texts=texts, precision=precision)))
        return spearmanr((vectors[0::2] * vectors[1::2]).sum(1), scores).statistic

    exact, quantized = correlation("float32"), correlation("int8")
    change = quantized - exact
    yield Line(
        "STS-B Spearman, MiniLM in int8",
        f"{quantized:.4f}",
        f"float32: {exact:.4f}",
        f"{change:+.4f}",
        "within 0.003",
        abs(change) <= 0.003,
    )
