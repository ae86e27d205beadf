"""Random texts, and what the `tokenizers` library makes of them."""

import itertools
import random

FRAGMENTS = [
    *"the old wizard The QUICK brown fox guard gate North sword unaffordable aaaaaaaaaaaaaaaaaaaaa".split(),
    *"'s 'S 'll n't 're don't I'M 1 23 4567 3.14 1,000 . .. ... , ! ? - ## # ( ) $ + ^ ' \" _ ▁ Ġ </w> <0x41>".split(),
    *"Gospić Hyūga İstanbul ΟΔΟΣ straße Việt 你好，世界 こんにちは ｶﾞ 한국어 привет مرحبا नमस्ते ไทย ﬁ ① ½ ™ € ſ K".split(),
    *["e\u0323\u0302", "a\u0302\u0323", "\u00aa\u0300", "\u1100\u1161\u11a8", "\uac00\u11a7", "\u0301", "\ufdfa"],
    *["🦙", "😃", "👩\u200d🚀", "🇫🇷🇩", "\U0001e900\U0001e944", "\ufffd", "\ufeff", "\u00ad", "\u200b", "\ue000"],
    *[" "] * 24,
    *[
        "  ",
        "    ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\v",
        "\0",
        "\x04",
        "\x1c",
        "\x85",
        "\u00a0",
        "\u180e",
        "\u2028",
        "\u3000",
    ],
    " do not",
]
BLOCKS = [
    (0, 0x80),
    (0x80, 0x800),
    (0x300, 0x370),
    (0x800, 0x3400),
    (0x800, 0xD800),
    (0xE000, 0x20000),
    (0x20000, 0x110000),
]


def random_texts(count, seed, added_tokens):
    """Mixtures of awkward fragments, added tokens and characters from all of Unicode."""
    generator = random.Random(seed)

    def part():
        draw = generator.random()
        if draw < 0.06 and added_tokens:
            return generator.choice(added_tokens)
        return generator.choice(FRAGMENTS) if draw < 0.75 else chr(generator.randrange(*generator.choice(BLOCKS)))

    return ["".join(part() for _ in range(generator.randrange(14))) for _ in range(count)]


def byte_offsets(text, encoding):
    """Each token's bytes, as Lua's string.sub takes them, and its word from 1, in one flat list."""
    before = [0, *itertools.accumulate(len(character.encode()) for character in text)]
    triples = zip(encoding.offsets, encoding.word_ids, strict=True)
    return [number for (start, end), word in triples for number in (before[start] + 1, before[end], word + 1)]


def expected(tokenizer, text):
    """The results that spec/support/tokenizer_results.lua gives in the same form."""
    ids = tokenizer.encode(text).ids
    return {
        "ids": " ".join(map(str, ids)),
        "decoded": tokenizer.decode(ids, skip_special_tokens=False),
        "skipped": tokenizer.decode(ids[::-1], skip_special_tokens=True),
        "offsets": " ".join(map(str, byte_offsets(text, tokenizer.encode(text, add_special_tokens=False)))),
    }
