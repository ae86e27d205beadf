"""Compares our masks with llguidance's, along random walks through the schemas of spec/fixtures/schemas.json.

python spec/oracle/masks.py TOKENIZER_JSON END_ID [WALKS]
"""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import llguidance
import numpy as np

SCHEMAS = json.loads(Path("spec/fixtures/schemas.json").read_text())
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

# Texts that are valid, and that we choose not to write.
CHOICES = {
    "over 18 digits in a row, 2 in an exponent, or 15 in all beside an open bound": rb"(\d{19}|\d[eE][-+]?\d{3}|[\d.]{15})\d*\W*$",
    "a \\u escape or \\/ that a key doesn't need": rb'[{,] ?"([^"\\]|\\.)*(\\u|\\/)',
}


def their_matcher(tokenizer, schema):
    """With forcing on, its mask holds only the first token of a forced text."""
    grammar = '%llguidance {"no_forcing": true}\nstart: %json ' + json.dumps(schema | {"x-guidance": SPACING})
    return llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_lark(grammar))


def bits(mask, size):
    return np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")[:size]


def difference(tokenizer, ids, ours, theirs):
    """The choice that explains it, or else an example."""
    reason = "equal"
    for token in np.flatnonzero(ours != theirs):
        text = tokenizer.decode_bytes([*ids, int(token)])
        reason = next((name for name, pattern in CHOICES.items() if re.search(pattern, text)), None)
        if ours[token] or not reason:
            return f"UNEXPLAINED: only {'we allow' if ours[token] else 'llguidance allows'} {text}"
    return reason


def main(path, end_id, walks="4"):
    tokenizer, outcomes = llguidance.LLTokenizer(Path(path).read_text(), eos_token=int(end_id)), Counter()
    with subprocess.Popen(["lua5.4", "spec/oracle/masks.lua", path, walks], stdout=subprocess.PIPE) as lua:
        while line := lua.stdout.readline():
            walk = json.loads(line)
            matcher = their_matcher(tokenizer, SCHEMAS[walk["name"]])
            for step, may_end in enumerate(walk["ends"]):
                ours = bits(lua.stdout.read(walk["bytes"]), tokenizer.vocab_size)
                ours[int(end_id)] = may_end
                theirs = bits(matcher.compute_bitmask(), tokenizer.vocab_size)
                outcomes[difference(tokenizer, walk["ids"][:step], ours, theirs)] += 1
                matcher.consume_tokens(walk["ids"][step : step + 1])
    for outcome, count in outcomes.most_common():
        print(count, outcome)
    sys.exit(lua.returncode or any(outcome.startswith("UNEXPLAINED") for outcome in outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
