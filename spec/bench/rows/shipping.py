"""Packed files: their size, and the time and memory from the start of a process to its first token."""

import json
import logging
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import Line, Rival, row
from checkpoints import SMOLLM, folder, gguf_file
from rows.memory import MEGABYTE, show_bytes
from sides import lua, python

PROMPT = "1, 2, 3, 4, 5, 6, 7"
PRECISIONS = {"int4": ("Q4_0", 100), "int8": ("Q8_0", 150)}  # llama.cpp's like of each, and the most megabytes


def start_lua(threads, interpreter, model, options):  # noqa: ARG001 - the worker's environment has the threads
    request = json.dumps({"model": model, "options": options, "prompt": PROMPT})
    code = f"dofile([==[{Path(__file__).with_suffix('.lua')}]==]).first_token([==[{request}]==])"
    return lambda: json.loads(subprocess.run([interpreter, "-e", code], stdout=subprocess.PIPE, check=True).stdout)


def start_llama(threads, path):
    """Only loading and the token are timed: starting Python is not llama.cpp's doing."""
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    llama_cpp.llama_backend_init()

    def run():
        model = llama_cpp.llama_model_load_from_file(path.encode(), llama_cpp.llama_model_default_params())
        settings, vocabulary = llama_cpp.llama_context_default_params(), llama_cpp.llama_model_get_vocab(model)
        settings.n_threads = settings.n_threads_batch = threads
        context, tokens = llama_cpp.llama_init_from_model(model, settings), (llama_cpp.llama_token * 64)()
        count = llama_cpp.llama_tokenize(vocabulary, PROMPT.encode(), len(PROMPT), tokens, len(tokens), False, False)
        llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, count))
        greedy = llama_cpp.llama_sampler_init_greedy()
        token = llama_cpp.llama_sampler_sample(greedy, context, -1)
        llama_cpp.llama_sampler_free(greedy)
        llama_cpp.llama_free(context)
        llama_cpp.llama_model_free(model)
        return {"ids": [token]}

    return run


def same_token(ours, theirs):
    return None if ours["ids"] == theirs["ids"] else f"the token {ours['ids']} against {theirs['ids']}"


def packed_row(precision, bench):
    def ours(model, **options):
        return python(start_lua, interpreter=bench.options.lua, model=model, options=options)

    kind, most = PRECISIONS[precision]
    work = f"SmolLM2-135M packed in {precision}"
    with TemporaryDirectory(dir=bench.options.cache) as packed:
        bench.output(lua("shipping.pack", model=folder(SMOLLM), precision=precision, folder=packed))
        size = sum(file.stat().st_size for file in Path(packed).iterdir())
        yield Line(f"{work}, its folder", show_bytes(size), "", "", f"under {most} MB", size < most * MEGABYTE)

        resident, allowed = bench.output(ours(packed, mmap=True))["resident"], size + 45 * MEGABYTE
        result, target = f"the files and {show_bytes(resident - size)}", f"at most {show_bytes(allowed)}"
        yield Line(f"{work}, peak resident memory", show_bytes(resident), "", result, target, resident <= allowed)

        rivals = [
            Rival("from the checkpoint", [ours(folder(SMOLLM), precision=precision, mmap=True)], 3, same_token),
            Rival(f"llama.cpp {kind}", [python(start_llama, path=gguf_file(bench, SMOLLM, kind))], 1, same_token),
        ]
        yield from bench.race(f"{work}, start to first token", ours(packed, mmap=True), rivals, rounds=5)


for name in PRECISIONS:
    row(f"shipping/packed-{name}")(partial(packed_row, name))
