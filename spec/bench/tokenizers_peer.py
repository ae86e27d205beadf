"""The `tokenizers` half of tokenizers.lua. Prints the CPU seconds of loading, of encode, and of encode_batch_fast."""

import os
import sys
import time
from pathlib import Path

from tokenizers import Tokenizer

os.environ["TOKENIZERS_PARALLELISM"] = "false"
path, lines, rounds = sys.argv[1], Path(sys.argv[2]).read_text().splitlines(keepends=True), int(sys.argv[3])


def timed(work, *arguments):
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def one_by_one(tokenizer):
    for line in lines:
        _ = tokenizer.encode(line).ids


def as_batch(tokenizer):
    for encoding in tokenizer.encode_batch_fast(lines):
        _ = encoding.ids


loads, singles, batches = [], [], []
for _ in range(rounds):
    for work, times in [(one_by_one, singles), (as_batch, batches)]:
        seconds, tokenizer = timed(Tokenizer.from_file, path)
        loads.append(seconds)
        times.append(timed(work, tokenizer)[0])
print(min(loads), min(singles), min(batches))
