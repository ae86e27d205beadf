"""Language models: generation against llama.cpp and transformers, and perplexity."""

import ctypes
import logging
import math
import platform
from functools import partial

import numpy as np
from bench import Line, Rival, equal, row
from checkpoints import GPT2, SMOLLM, SMOLLM_360M, config, encode, folder, gguf_file
from sides import FOLDER, lua, python

# Each precision's match in llama.cpp, and the bits that it spends on a weight.
PRECISIONS = {"bfloat16": ("BF16", 16), "int8": ("Q8_0", 8.5), "int4": ("Q4_0", 4.5)}
DECODE_TARGETS = {"bfloat16": 1.3, "int8": 1.7, "int4": 2}
PROMPT_TOKENS = 13
NEW_TOKENS = 64
WINDOW = 512


# Both prompts leave no doubt about what comes next, so that every precision agrees on each token.
def short_prompt(model):
    return encode(model, ", ".join(map(str, range(1, 20))))[:PROMPT_TOKENS]


def long_prompt(length):
    ids = encode(SMOLLM, (FOLDER.parent.parent / "LICENSE").read_text())[:200]
    return [ids[i % len(ids)] for i in range(length)]


class LlamaCpp:
    """llama.cpp through its C interface, which leaves out the Python binding's own work."""

    def __init__(self, threads, path, flash_attention, sequences=1):
        import llama_cpp

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        features = llama_cpp.llama_print_system_info().decode()
        if ("AVX2 = 1" if platform.machine() == "x86_64" else "NEON = 1") not in features:
            raise RuntimeError(f"llama.cpp was not compiled for this processor: {features}")
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(path.encode(), llama_cpp.llama_model_default_params())
        if not model:
            raise RuntimeError(f"llama.cpp could not load {path}")
        settings = llama_cpp.llama_context_default_params()
        settings.n_batch = settings.n_ubatch = WINDOW
        settings.n_ctx, settings.n_seq_max = sequences * WINDOW, sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        self.api, self.context = llama_cpp, llama_cpp.llama_init_from_model(model, settings)
        self.batch = llama_cpp.llama_batch_init(WINDOW, 0, 1)
        self.classes = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def forget(self):
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)

    def logits(self, ids, rows=1):
        """Feeds the ids, and gives the logits of the last few."""
        tokens = (self.api.llama_token * len(ids))(*ids)
        wanted = (ctypes.c_int8 * len(ids))(*[0] * (len(ids) - rows), *[1] * rows)
        batch = self.api.llama_batch_get_one(tokens, len(ids))
        batch.logits = wanted
        if self.api.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (rows, self.classes))

    def batch_logits(self, tokens):
        """Feeds (token, position, sequence) triples, and gives the logits of each."""
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, (token, position, sequence) in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.logits[i] = token, position, 1, 1
            batch.seq_id[i][0] = sequence
        if self.api.llama_decode(self.context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (len(tokens), self.classes))


def llama_generate(threads, path, flash_attention, ids, count):
    model = LlamaCpp(threads, path, flash_attention)

    def run():
        model.forget()
        new = []
        for _ in range(count):
            new.append(int(model.logits(new[-1:] or ids).argmax()))
        return new

    return run


def llama_loss(threads, path, windows):
    from scipy.special import log_softmax

    model = LlamaCpp(threads, path, flash_attention=False)

    def loss(ids):
        model.forget()
        scores = log_softmax(model.logits(ids, len(ids)), axis=1)
        return -float(scores[range(len(ids) - 1), ids[1:]].mean())

    return lambda: np.mean([loss(ids) for ids in windows])


def transformers_generate(threads, model, ids, count):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    model, prompt = AutoModelForCausalLM.from_pretrained(model), torch.tensor([ids])
    settings = {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}

    @torch.inference_mode()
    def run():
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)[0, len(ids) :]

    return run


def generate(model, precision, ids, count):
    return lua("decoders.generate", model=folder(model), precision=precision, ids=ids, count=count)


def llama_rival(bench, model, precision, target, ids, count):
    kind = PRECISIONS[precision][0]
    inputs = {"path": gguf_file(bench, model, kind), "ids": ids, "count": count}
    sides = [python(llama_generate, flash_attention=flash, **inputs) for flash in (False, True)]
    return Rival(f"llama.cpp {kind}", sides, target, equal)


def checkpoint_bytes(model):
    return (folder(model) / "model.safetensors").stat().st_size


def prefill_flops(length):
    sizes = config(SMOLLM)
    weights = checkpoint_bytes(SMOLLM) / 2 - sizes["vocab_size"] * sizes["hidden_size"]
    return 2 * length * (weights + sizes["num_hidden_layers"] * length * sizes["hidden_size"])


def decode_row(title, model, precision, bench):
    ids = short_prompt(model)
    rival = llama_rival(bench, model, precision, DECODE_TARGETS[precision], ids, NEW_TOKENS)
    return bench.race(
        f"{title} decode, {precision}",
        generate(model, precision, ids, NEW_TOKENS),
        [rival],
        tokens=NEW_TOKENS,
        bytes_read=NEW_TOKENS * checkpoint_bytes(model) * PRECISIONS[precision][1] / 16,
        rounds=5,
    )


def prefill_row(precision, bench):
    ids = long_prompt(WINDOW)
    ours, rivals = generate(SMOLLM, precision, ids, 1), [llama_rival(bench, SMOLLM, precision, 1.5, ids, 1)]
    if precision == "int4":
        rivals.append(Rival("int8", [generate(SMOLLM, "int8", ids, 1)], 0.95, equal))
    work = f"SmolLM2-135M prefill of {WINDOW}, {precision}"
    return bench.race(work, ours, rivals, tokens=WINDOW, flops=prefill_flops(WINDOW), rounds=5)


for name in PRECISIONS:
    row(f"speed/smollm-decode-{name}")(partial(decode_row, "SmolLM2-135M", SMOLLM, name))
for name in ("int8", "int4"):
    row(f"speed/smollm360-decode-{name}")(partial(decode_row, "SmolLM2-360M", SMOLLM_360M, name))
for name in PRECISIONS:
    row(f"speed/smollm-prefill-{name}")(partial(prefill_row, name))


@row("speed/gpt2-decode")
def gpt2_decode(bench):
    ids, sizes = short_prompt(GPT2), config(GPT2)
    weights = (12 * sizes["n_layer"] * sizes["n_embd"] + sizes["vocab_size"]) * sizes["n_embd"]
    theirs = python(transformers_generate, model=folder(GPT2), ids=ids, count=NEW_TOKENS)
    return bench.race(
        "GPT-2 decode, float32",
        generate(GPT2, "float32", ids, NEW_TOKENS),
        [Rival("transformers", [theirs], 2, equal)],
        tokens=NEW_TOKENS,
        bytes_read=NEW_TOKENS * 4 * weights,
        rounds=3,
    )


@row("quality/perplexity")
def perplexity(bench):
    ids = encode(SMOLLM, bench.data("wikitext-2/test.txt").read_text(encoding="utf-8"))
    count = min(bench.options.windows, len(ids) // WINDOW)
    windows = [ids[i * WINDOW : (i + 1) * WINDOW] for i in range(count)]

    def ours(precision):
        return math.exp(bench.output(lua("decoders.loss", model=folder(SMOLLM), precision=precision, windows=windows)))

    exact = ours("float32")
    q4_0 = (
        math.exp(bench.output(python(llama_loss, path=gguf_file(bench, SMOLLM, "Q4_0"), windows=windows))) / exact - 1
    )
    for precision, allowed, whose in (("bfloat16", 0.005, ""), ("int8", 0.01, ""), ("int4", q4_0, ", as Q4_0")):
        value = ours(precision)
        work, rise = (
            f"SmolLM2-135M perplexity on {count * WINDOW:,} tokens of WikiText-2, {precision}",
            value / exact - 1,
        )
        yield Line(
            work, f"{value:.3f}", f"float32: {exact:.3f}", f"{rise:+.2%}", f"{allowed:+.2%}{whose}", rise <= allowed
        )
