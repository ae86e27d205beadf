"""Trains a small tokenizer of each family, and records what `tokenizers` does with it and with variations of it.

Results are kept as checksums. To see a difference, give this script a folder, where it then also writes every
variation whole, and run compare_tokenizers.py on those files.
"""

import base64
import io
import json
import sys
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizer_cases import expected, random_texts
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FIXTURES = Path("spec/fixtures/tokenizers")
CORPUS = [
    "The old wizard opened the north gate, and the guard let the quick brown fox jump over the lazy dog.",
    "Hello world! Hello there. I don't think that it's a fine film; they're sure we'll like the sword.",
    "Who goes there? A friend of the king (or so he says) with 12 horses, 345 coins and 67,890 reasons.",
    'What is the capital of France? The capital of France is Paris - "the city of light": <a/b> [c] #1 $2 | _',
    "Gospić, Hyūga, café, naïve, Việt, привет мир, 你好，世界。 aaaaaaaa    one text\n\nfirst second split already",
] * 3
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def part(kind, **fields):
    return {"type": kind, **fields}


def byte_level(prefix=False, regex=True, trim=True):
    return part("ByteLevel", add_prefix_space=prefix, use_regex=regex, trim_offsets=trim)


def metaspace(scheme="always", split=True):
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def bert_normalizer(lowercase=True, strip_accents=None):
    return part(
        "BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=lowercase, strip_accents=strip_accents
    )


def split(behavior, invert=False, **pattern):
    return part("Split", pattern=pattern, behavior=behavior, invert=invert)


def replace(content, **pattern):
    return part("Replace", pattern=pattern, content=content)


def normalizing(*parts):
    return {"normalizer": part("Sequence", normalizers=list(parts))}


def splitting(*parts):
    return {"pre_tokenizer": part("Sequence", pretokenizers=list(parts))}


def template(single, pair, ids):
    def slots(text):
        items = [item.partition(":") for item in text.split()]
        return [
            {"SpecialToken" if name in ids else "Sequence": {"id": name, "type_id": int(kind or 0)}}
            for name, _, kind in items
        ]

    special = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in ids.items()}
    return part("TemplateProcessing", single=slots(single), pair=slots(pair), special_tokens=special)


def added(content, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **plain, **flags}


def build(definition):
    return Tokenizer.from_str(json.dumps(definition))


def train(model, trainer, **components):
    tokenizer = build(json.loads(Tokenizer(model).to_str()) | components)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return json.loads(tokenizer.to_str())


def train_bpe(special, model=None, options=None, **components):
    options = (
        {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "vocab_size": 400} if options is None else options
    )
    trainer = trainers.BpeTrainer(special_tokens=special, show_progress=False, **options)
    return train(model or models.BPE(), trainer, **components)


def bert():
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return train(
        models.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(vocab_size=300, special_tokens=special, show_progress=False),
        normalizer=bert_normalizer(),
        pre_tokenizer=part("BertPreTokenizer"),
        post_processor=template("[CLS] A [SEP]", "[CLS] A [SEP] B:1 [SEP]:1", {"[CLS]": 2, "[SEP]": 3}),
        decoder=part("WordPiece", prefix="##", cleanup=True),
    )


def gpt2():
    return train_bpe(
        ["<|endoftext|>"], pre_tokenizer=byte_level(), post_processor=byte_level(True, trim=False), decoder=byte_level()
    )


def roberta():
    processor = part("RobertaProcessing", cls=["<s>", 0], sep=["</s>", 2], trim_offsets=True, add_prefix_space=False)
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    definition = train_bpe(special, pre_tokenizer=byte_level(), post_processor=processor, decoder=byte_level())
    definition["added_tokens"][-1]["lstrip"] = True
    return definition


def qwen2():
    words = splitting(split("Isolated", Regex=QWEN2_WORDS), byte_level(regex=False))
    return train_bpe(
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], normalizer=part("NFC"), decoder=byte_level(), **words
    )


def llama2():
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    definition = train_bpe(special, model, {"vocab_size": 450}, pre_tokenizer=metaspace())
    decoders = [
        replace(" ", String="▁"),
        part("ByteFallback"),
        part("Fuse"),
        part("Strip", content=" ", start=1, stop=0),
    ]
    return definition | {
        "added_tokens": definition["added_tokens"][:3],
        **normalizing(part("Prepend", prepend="▁"), replace("▁", String=" ")),
        "pre_tokenizer": None,
        "post_processor": template("<s> A", "<s> A <s>:1 B:1", {"<s>": 1}),
        "decoder": part("Sequence", decoders=decoders),
    }


def xlm():
    special = ["<s>", "</s>", "<pad>", "<unk>", "<special0>", "<special1>"]
    return train_bpe(
        special,
        models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"),
        {"vocab_size": 300, "end_of_word_suffix": "</w>"},
        normalizer=bert_normalizer(),
        pre_tokenizer=part("WhitespaceSplit"),
        decoder=part("BPEDecoder", suffix="</w>"),
    )


def t5():
    rules = {
        "\n": " ",
        "\r\n": " ",
        "\t": " ",
        "\u200d": " ",
        "\u00aa": "a",
        "\u00aa\u0300": "\u00e0",
        "ﬁ": "fi",
        "½": "1/2",
    }
    rules |= {"e\u0323": "\u1eb9", "e\u0323\u0302": "\u1ec7", "\u1100\u1161\u11a8": "\uac01", "\u3000": " "}
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as table:
        for rule in rules.items():
            print(
                *(" ".join(f"{ord(character):X}" for character in side) for side in rule),
                sep="\t",
                file=table,
                flush=True,
            )
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS), model_writer=model, vocab_size=200, hard_vocab_limit=False, minloglevel=2,
            normalization_rule_tsv=table.name, pad_id=0, eos_id=1, unk_id=2, bos_id=-1, character_coverage=1,
        )  # fmt: skip
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    return {
        "added_tokens": [added(name, id=i, special=True) for i, name in enumerate(["<pad>", "</s>", "<unk>"])],
        "normalizer": part(
            "Precompiled", precompiled_charsmap=base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
        ),
        **splitting(part("WhitespaceSplit"), metaspace()),
        "post_processor": template("A </s>", "A </s> B </s>", {"</s>": 1}),
        "decoder": metaspace(),
        "model": part("Unigram", unk_id=2, vocab=[[piece.piece, piece.score] for piece in proto.pieces]),
    }


def variations():
    """By name: the family, and the components that replace its own. A `model` only overrides fields."""
    bytes_after = byte_level(regex=False)
    flagged = [added("the", single_word=True), added("##", lstrip=True, rstrip=True), added("QUICK", normalized=True)]
    flagged += [added("North", normalized=True, special=True), added("aa"), added("aaa"), added("Việt")]
    found = {
        "cased BERT": ("bert", {"normalizer": bert_normalizer(False), "decoder": None}),
        "BERT with accents": (
            "bert",
            {"normalizer": bert_normalizer(True, False), "model": {"max_input_chars_per_word": 5}},
        ),
        "BertProcessing": ("bert", {"post_processor": part("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3])}),
        "WordLevel": ("bert", {"pre_tokenizer": part("Whitespace"), "model": {"type": "WordLevel"}}),
        "added tokens": ("bert", {"added_tokens": flagged}),
        "added tokens at byte level": ("gpt2", {"added_tokens": flagged}),
        "prefix space": ("roberta", {"pre_tokenizer": byte_level(True), "post_processor": byte_level(True)}),
        "single digits": ("gpt2", splitting(part("Digits", individual_digits=True), byte_level())),
        "whole numbers": ("gpt2", splitting(part("Digits", individual_digits=False), bytes_after)),
        "Punctuation": ("gpt2", splitting(part("Punctuation", behavior="Contiguous"), bytes_after)),
        "Llama 3": ("qwen2", {"model": {"ignore_merges": True, "merges": []}}),
        "nested classes": ("gpt2", splitting(split("Isolated", Regex=r" ?[^(\s|[.,!?])]+|^\h{,2}$"), bytes_after)),
        "Metaspace first": ("llama2", {"normalizer": None, "pre_tokenizer": metaspace("first", False)}),
        "Metaspace never": ("t5", {"pre_tokenizer": metaspace("never"), "decoder": metaspace("never")}),
        "fused unknowns": ("llama2", {"model": {"byte_fallback": False}}),
        "dropped unknowns": ("llama2", {"model": {"byte_fallback": False, "unk_token": None}}),
        "Strip": ("gpt2", normalizing(part("Strip", strip_left=True, strip_right=True), replace("▁", Regex=" {2,}"))),
        "StripAccents": ("gpt2", normalizing(part("NFKD"), part("StripAccents"))),
    }
    for form in ["NFD", "NFKC", "Lowercase"]:
        found[form] = ("gpt2", {"normalizer": part(form)})
    for behavior in BEHAVIORS:
        found[behavior] = ("gpt2", splitting(split(behavior, String=" "), bytes_after))
        found[f"{behavior}, inverted"] = ("gpt2", splitting(split(behavior, True, Regex=r"\d|a*"), bytes_after))
    return found


def checksum(strings):
    total = 0
    for byte in "\n".join(strings).encode():
        total = (total * 257 + byte) % 1_000_000_007
    return total


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def family(make):
    """Training is not repeatable, and other fixtures hold these ids: so a tokenizer that exists is kept."""
    path = FIXTURES / make.__name__ / "tokenizer.json"
    if not path.exists():
        write(path, make())
    return json.loads(path.read_text())


def main():
    families = {make.__name__: family(make) for make in [bert, gpt2, roberta, qwen2, llama2, t5, xlm]}
    write(
        FIXTURES / "qwen2/tokenizer_config.json",
        {"chat_template": CHAT_TEMPLATE, "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "bos_token": None},
    )
    texts = random_texts(250, 0, ["[MASK]", "<mask>", "<s>", "</s>", "<unk>", "<|endoftext|>", "<|im_end|>"])
    cases = {}
    for name, (base, changes) in ({name: (name, {}) for name in families} | variations()).items():
        definition = families[base] | changes | {"model": families[base]["model"] | changes.get("model", {})}
        tokenizer = build(definition)
        results = [expected(tokenizer, text) for text in texts]
        sums = {aspect: checksum(result[aspect] for result in results) for aspect in ["ids", "decoded", "skipped"]}
        sums["offsets"] = checksum(expected(tokenizer, text)["offsets"] for text in CORPUS[:5])
        cases[name] = {"family": base, "changes": changes, "checksums": sums}
        if len(sys.argv) > 1:
            write(Path(sys.argv[1]) / f"{name}.json", definition)
    write(FIXTURES / "expected.json", {"texts": texts, "sentences": CORPUS[:5], "cases": cases})


if __name__ == "__main__":
    main()
