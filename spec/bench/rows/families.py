"""Whisper and T5 against CTranslate2, ModernBERT on a long text, and routed experts against a dense model."""

import re
import shutil
import subprocess
from functools import partial

from bench import Rival, SkipError, close, equal, row
from checkpoints import ctranslate2_folder, encode, folder, made
from rows.encoders import SENTENCE, torch_forward
from sides import lua, python

MODERNBERT = "answerdotai/ModernBERT-base"
FLAN_T5 = "google/flan-t5-small"
# It leaves no doubt about the reply, so that both quantizations agree.
TO_TRANSLATE = "translate English to German: " + ", ".join(map(str, range(1, 17)))
SPOKEN = "The old man walked into the village and asked for a room. The road to the north was closed."
NEW_TOKENS = 48

# Both have 2 x 768 inner units a token, in 12 layers.
SIZES = dict(hidden_size=768, num_hidden_layers=12, num_attention_heads=12, num_key_value_heads=4, head_dim=64)
SPARSE = dict(SIZES, model_type="qwen3_moe", num_experts=16, num_experts_per_tok=2, moe_intermediate_size=768)
DENSE = dict(SIZES, model_type="qwen3", intermediate_size=2 * 768)


def speak(path):
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "130", "-w", path, SPOKEN], check=True)


def faster_whisper(threads, model, sound):
    from faster_whisper import WhisperModel

    whisper = WhisperModel(model, device="cpu", compute_type="int8", cpu_threads=threads)
    settings = dict(language="en", beam_size=1, temperature=0, without_timestamps=True)
    return lambda: "".join(piece.text for piece in whisper.transcribe(sound, **settings)[0])


def same_words(ours, theirs):
    return equal(*(re.findall(r"\w+", text.lower()) for text in (ours, theirs)))


def whisper_row(size, bench):
    if not shutil.which("espeak-ng"):
        raise SkipError("it needs espeak-ng")
    model = f"openai/whisper-{size}"
    sound = made(bench, model, "wav", speak)
    converted = ctranslate2_folder(bench, model, ["tokenizer.json", "preprocessor_config.json"])
    rival = Rival("faster-whisper int8", [python(faster_whisper, model=converted, sound=sound)], 1.3, same_words)
    ours = lua("families.transcribe", model=folder(model), sound=sound)
    return bench.race(f"whisper-{size} on two sentences, int8", ours, [rival], rounds=3)


for name in ("tiny", "base"):
    row(f"families/whisper-{name}")(partial(whisper_row, name))


def ctranslate2_beams(threads, model, source, text, beams):
    from ctranslate2 import Translator
    from tokenizers import Tokenizer

    translator = Translator(model, compute_type="int8", intra_threads=threads)
    tokenizer = Tokenizer.from_file(f"{source}/tokenizer.json")

    def run():
        best = translator.translate_batch([tokenizer.encode(text).tokens], beam_size=beams)[0].hypotheses[0]
        return tokenizer.decode([tokenizer.token_to_id(token) for token in best])

    return run


@row("families/t5-beams")
def t5_beams(bench):
    given = dict(text=TO_TRANSLATE, beams=4)
    theirs = python(ctranslate2_beams, model=ctranslate2_folder(bench, FLAN_T5), source=folder(FLAN_T5), **given)
    ours = lua("families.beams", model=folder(FLAN_T5), **given)
    return bench.race("flan-t5-small with 4 beams, int8", ours, [Rival("CTranslate2 int8", [theirs], 1.25, same_words)])


@row("families/modernbert")
def modernbert(bench):
    words = encode(MODERNBERT, SENTENCE)
    given = dict(model=folder(MODERNBERT), ids=[[words[i % len(words)] for i in range(2048)]])
    rival = Rival("PyTorch", [python(torch_forward, **given)], 2, close(1e-3))
    ours = lua("encoders.forward", precision="float32", **given)
    return bench.race("ModernBERT-base 1 x 2,048, float32", ours, [rival], rounds=2)


@row("families/experts")
def experts(bench):
    sparse, dense = (lua("families.decode", config=config, count=NEW_TOKENS) for config in (SPARSE, DENSE))
    rival = Rival("a dense model with as many active weights", [dense], 1 / 1.3, None)
    return bench.race("decode with 2 of 16 experts, random weights in int8", sparse, [rival], tokens=NEW_TOKENS)
