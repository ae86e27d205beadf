"""Replies under a schema, and the server."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from bench import Line, Rival, Timing, row, show_ratio, show_time
from checkpoints import GPT2, SMOLLM, folder
from sides import lua, python

VOCABULARY = 150_000
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def large_tokenizer(cache):
    """SmolLM2's tokens, then GPT-2's, then XLM-R's in its hundred languages, all as bytes: a mix like Qwen's."""
    from huggingface_hub import hf_hub_download
    from tokenizers.pre_tokenizers import ByteLevel

    path = cache / f"tokenizer-{VOCABULARY}.json"
    if not path.exists():
        merged, gpt2 = (json.loads((folder(model) / "tokenizer.json").read_text()) for model in (SMOLLM, GPT2))
        xlmr = json.loads(Path(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")).read_text())
        as_bytes, vocabulary = ByteLevel(add_prefix_space=False, use_regex=False), merged["model"]["vocab"]
        pieces = (as_bytes.pre_tokenize_str(piece.replace("▁", " "))[0][0] for piece, _ in xlmr["model"]["vocab"][4:])
        for token in (*gpt2["model"]["vocab"], *pieces):
            if len(vocabulary) < VOCABULARY:
                vocabulary.setdefault(token, len(vocabulary))
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(merged))
    return path


def llguidance_masks(threads, tokenizer, walks, cpu_time):
    """With forcing on, its mask would hold only the first token of a forced text, and it would refuse our walks."""
    from llguidance import LLMatcher, LLTokenizer

    tokens, clock = LLTokenizer(Path(tokenizer).read_text(), eos_token=2), process_time if cpu_time else perf_counter
    mask = np.zeros((tokens.vocab_size + 31) // 32, np.uint32)

    def run():
        address, size = mask.ctypes.data, mask.nbytes
        times = {"compiling": [], "masks": []}
        for walk in walks:
            schema = json.dumps(json.loads(walk["schema"]) | {"x-guidance": SPACING})
            grammar = LLMatcher.grammar_from_lark('%llguidance {"no_forcing": true}\nstart: %json ' + schema)
            start = clock()
            matcher = LLMatcher(tokens, grammar)
            times["compiling"].append(clock() - start)
            for token in walk["ids"]:
                start = clock()
                matcher.unsafe_compute_mask_ptr(address, size)
                accepted = matcher.consume_token(token)
                times["masks"].append(clock() - start)
                assert accepted, matcher.get_error()
        return times

    return run


@row("structure/masks")
def masks(bench):
    given = {"tokenizer": large_tokenizer(bench.options.cache), "cpu_time": bench.options.cpu_time}
    given["walks"] = bench.output(lua("structure.walks", **given))
    sides = lua("structure.masks", **given), python(llguidance_masks, **given)
    rounds = [[bench.output(side) for side in sides] for _ in range(min(bench.options.rounds, 3))]
    for work, kind, statistic, target in (
        ("a mask of 150,000 tokens, mean", "masks", np.mean, 1),
        ("the same, 99th percentile", "masks", lambda times: np.percentile(times, 99), 1),
        ("compiling a schema, mean", "compiling", np.mean, 0.5),
    ):
        ours, theirs = (Timing([statistic(times[kind]) for times in side]) for side in zip(*rounds, strict=True))
        shown = f"{ours * 1e6:.0f} µs", f"llguidance: {theirs * 1e6:.0f} µs"
        yield Line(work, *shown, show_ratio(theirs, ours), f"{target:g}x", theirs / ours >= target)


@row("structure/reply")
def reply(bench):
    for schema, work in ("quest", "an object"), ("long_string", "one string"):
        given = {"model": folder(SMOLLM), "schema": schema, "question": "Make up a quest for a knight."}
        free = Rival("a free reply of its length", [lua("structure.reply", **given, free=True)], target=1, agree=None)
        yield from bench.race(
            f"SmolLM2 in int8 writes {work} under a schema", lua("structure.reply", **given), [free], rounds=5
        )


def seconds_a_token(port, clients):
    def ask(number):
        messages = [{"role": "user", "content": f"Tell story number {number}."}]
        body = {"messages": messages, "max_tokens": 96, "logit_bias": {"2": -100}, "stream": True}
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(
                "POST", "/v1/chat/completions", json.dumps(body | {"stream_options": {"include_usage": True}})
            )
            return int(re.search(rb'"completion_tokens":(\d+)', connection.getresponse().read())[1])

    with ThreadPoolExecutor(clients) as pool:
        start = perf_counter()
        tokens = sum(pool.map(ask, range(clients)))
        return (perf_counter() - start) / tokens


@row("structure/server")
def server(bench):
    command = [f"{os.environ.get('BUILD', 'build')}/bin/lunatensor", "serve", folder(SMOLLM), "--precision", "int8"]
    command += ["--port", "0", "--threads", str(bench.options.threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)/v1", process.stderr.readline())[1])
            rounds = [[seconds_a_token(port, n) for n in (8, 1)] for _ in range(1 + min(bench.options.rounds, 5))]
        finally:
            process.terminate()
    eight, one = map(Timing, zip(*rounds[1:], strict=True))
    shown = show_time(eight, 1), f"one client: {show_time(one, 1)}"
    yield Line("eight clients stream from the server", *shown, show_ratio(one, eight), "3x", one / eight >= 3)
