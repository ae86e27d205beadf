"""Compares ids, decoded text and offsets with the `tokenizers` library's. Fails if ids or text differ.

python spec/oracle/compare_tokenizers.py --texts a.txt b.txt --tokenizers gpt2/tokenizer.json google/flan-t5-small
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizer_cases import expected, random_texts
from tokenizers import Tokenizer

PATHS = {"LUA_PATH": "lua/?.lua;lua/?/init.lua;./?.lua;;", "LUA_CPATH": os.getenv("BUILD", "build") + "/lib/?.so;;"}


def agrees(name, texts, count, seed):
    path = name if Path(name).is_file() else hf_hub_download(name, "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    print(name, flush=True)
    command = ["lua5.4", "spec/oracle/compare_tokenizers.lua", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, encoding="utf-8", env=os.environ | PATHS) as lua:
        for text in texts + random_texts(count, seed, added):
            print(json.dumps({"text": text, **expected(tokenizer, text)}), file=lua.stdin)
    return lua.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizers", nargs="+", required=True, help="tokenizer.json files or Hub names")
    parser.add_argument("--texts", nargs="*", type=Path, default=[], help="files, each taken as one text")
    parser.add_argument("--random", type=int, default=100_000, help="how many random texts")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    texts = [path.read_bytes().decode() for path in options.texts]
    outcomes = [agrees(name, texts, options.random, options.seed) for name in options.tokenizers]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
