"""The generation engine on SmolLM2-135M in int8: several chats at once, shared lore, adapters, saves and lookup."""

from contextlib import ExitStack

from bench import DisagreementError, Line, Rival, Timing, equal, row, show_ratio, show_time
from checkpoints import SMOLLM, encode, folder, gguf_file
from rows.decoders import LlamaCpp, long_prompt
from sides import FOLDER, lua, python

CHATS, NEW_TOKENS, LORE_TOKENS, CHARACTERS = 8, 32, 1000, 12
LONG_CONTEXT = 3500
ROUNDS = 5
PERPLEXITY_WINDOW, PERPLEXITY_WINDOWS = 2048, 2


def ours(case, **arguments):
    return lua(f"chats.{case}", model=folder(SMOLLM), **arguments)


def lore():
    """Prose of about LORE_TOKENS tokens."""
    words = (FOLDER.parent.parent / "LICENSE").read_text().split()
    text = ""
    for count in range(LORE_TOKENS // 2, 2 * LORE_TOKENS, 10):
        text = " ".join(words[i % len(words)] for i in range(count))
        if len(encode(SMOLLM, text)) >= LORE_TOKENS - 10:
            break
    return text


def counting_prompts(count, before=()):
    """Each leaves no doubt about what comes next, so that llama.cpp agrees on every token."""
    return [[*before, *encode(SMOLLM, ", ".join(map(str, range(10 * i + 11, 10 * i + 17))))] for i in range(count)]


def speak(prompts, **arguments):
    return ours("speak", prompts=prompts, count=NEW_TOKENS, **arguments)


def llama_speak(threads, path, flash_attention, prompts, count):
    """One batch a step. As on our side, each run reads only the last token of its prompts."""
    model = LlamaCpp(threads, path, flash_attention, sequences=len(prompts))
    memory = model.api.llama_get_memory(model.context)
    for sequence, ids in enumerate(prompts):
        model.batch_logits([(token, position, sequence) for position, token in enumerate(ids[:-1])])

    def run():
        texts = [list(ids) for ids in prompts]
        for sequence, ids in enumerate(prompts):
            model.api.llama_memory_seq_rm(memory, sequence, len(ids) - 1, -1)
        for _ in range(count):
            logits = model.batch_logits([(ids[-1], len(ids) - 1, sequence) for sequence, ids in enumerate(texts)])
            for ids, token in zip(texts, logits.argmax(axis=1), strict=True):
                ids.append(int(token))
        return [ids[-count:] for ids in texts]

    return run


def measure(bench, *sides):
    """The outputs and the times of sides that take turns."""
    with ExitStack() as stack:
        workers = [stack.enter_context(bench.start(side)) for side in sides]
        return [worker.output for worker in workers], bench.take_turns(workers, min(ROUNDS, bench.options.rounds))


def expect_equal(what, ours, theirs):
    if difference := equal(ours, theirs):
        raise DisagreementError(f"{what}: {difference}")


def against_one(bench, work, prompts, target):
    (together, alone), (time, one) = measure(bench, speak(prompts), speak(prompts[:1]))
    expect_equal("company changed a reply", together[0], alone[0])
    in_turn = Timing([turn * CHATS for turn in one.turns])
    speed, against = show_time(time, CHATS * NEW_TOKENS), f"one chat: {show_time(one, NEW_TOKENS)}"
    return Line(work, speed, against, show_ratio(in_turn, time), f"{target}x", in_turn / time >= target)


@row("chats/eight")
def eight(bench):
    prompts, work = counting_prompts(CHATS), "eight chats at once, short histories"
    yield against_one(bench, work, prompts, 4.5)
    inputs = {"path": gguf_file(bench, SMOLLM, "Q8_0"), "prompts": prompts, "count": NEW_TOKENS}
    sides = [python(llama_speak, flash_attention=flash, **inputs) for flash in (False, True)]
    rival = Rival("llama.cpp Q8_0, a batch of eight", sides, 3, equal)
    yield from bench.race(work, speak(prompts), [rival], tokens=CHATS * NEW_TOKENS, rounds=ROUNDS)


@row("chats/eight-on-lore")
def eight_on_lore(bench):
    prompts = counting_prompts(CHATS, encode(SMOLLM, lore()))
    yield against_one(bench, "eight chats at once, on 1,000 tokens of shared lore", prompts, 3.5)


@row("chats/long-context")
def long_context(bench):
    for precision, most in ("float16", 1.6), ("int8", 1.35):
        sides = [speak([long_prompt(length)], cache_precision=precision) for length in (LONG_CONTEXT, 8)]
        _, (late, early) = measure(bench, *sides)
        work = f"decoding {LONG_CONTEXT:,} tokens in, with the cache in {precision}"
        speed, against = show_time(late, NEW_TOKENS), f"at the start: {show_time(early, NEW_TOKENS)}"
        yield Line(
            work, speed, against, f"{show_ratio(late, early)} the time", f"at most {most}x", late / early <= most
        )


@row("chats/eight-voices")
def eight_voices(bench):
    prompts, precisions = counting_prompts(CHATS), ("float32", "float16")
    voiced = [speak(prompts, adapters=CHATS, adapter_precision=precision) for precision in precisions]
    _, (plain, *times) = measure(bench, speak(prompts), *voiced)
    for precision, time in zip(precisions, times, strict=True):
        work = f"eight chats at once, each with its own {precision} adapter of rank 8"
        speed, against = (show_time(each, CHATS * NEW_TOKENS) for each in (time, plain))
        yield Line(work, speed, f"no adapter: {against}", show_ratio(plain, time), "0.7x", plain / time >= 0.7)


@row("chats/lore")
def shared_lore(bench):
    text = lore()
    sides = [ours("read_lore", lore=text, characters=count) for count in (CHARACTERS, 1)]
    (held, _, saved), (twelve, one, restored) = measure(bench, *sides, ours("restore", lore=text, characters=1))
    work, reading = "twelve characters read 1,000 tokens of lore", f"one reads it: {show_time(one)}"
    yield Line(work, show_time(twelve), reading, f"{show_ratio(twelve, one)} the time", "1.5x", twelve / one <= 1.5)
    yield Line("their keys and values", f"{held / 1e6:.1f} MB", "", "", "50 MB", held <= 50e6)
    if saved["cached"] < LORE_TOKENS - 10:
        raise DisagreementError(f"the restored chat had read only {saved['cached']} tokens")
    work = "restoring a saved chat of 1,000 tokens"
    yield Line(work, show_time(restored), reading, show_ratio(one, restored), "30x", one / restored >= 30)
    whole, own = (f"{saved[name] / 1e6:.2f} MB" for name in ("whole", "own"))
    yield Line("its size", whole, f"without the lore: {own}", "", "25 MB", saved["whole"] <= 25e6)


@row("chats/idle-adapters")
def idle_adapters(bench):
    (first, second), (time, plain) = measure(bench, ours("short_turn", adapters=CHARACTERS), ours("short_turn"))
    expect_equal("an unused adapter changed a reply", first, second)
    work, result = "a one-token turn with 12 unused adapters", f"{show_ratio(time, plain)} the time"
    yield Line(work, show_time(time), f"with none: {show_time(plain)}", result, "1.1x", time / plain <= 1.1)


@row("chats/lookup")
def lookup(bench):
    # So small a model only talks about the text, unless its reply is begun for it.
    words = lore().split()[12:130]
    passage, opening = " ".join(words), " ".join(words[:5])
    tasks = (
        ("copies its prompt", f"Repeat this text exactly, word for word:\n\n{passage}", opening, 1.8),
        ("writes freely", "Tell me a story about a wizard and his cat.", None, 0.95),
    )
    for name, request, begun, target in tasks:
        sides = [ours("lookup", request=request, opening=begun, count=96, guesses=guesses) for guesses in (10, 0)]
        (guessed, plain), (time, without) = measure(bench, *sides)
        expect_equal("lookup changed the tokens", guessed, plain)
        speed, against = show_time(time, len(plain)), f"without: {show_time(without, len(plain))}"
        work = f"prompt lookup, on a reply that {name}"
        yield Line(work, speed, against, show_ratio(without, time), f"{target}x", without / time >= target)


@row("quality/cache")
def cache_quality(bench):
    count = PERPLEXITY_WINDOW * PERPLEXITY_WINDOWS
    ids = encode(SMOLLM, bench.data("wikitext-2/test.txt").read_text(encoding="utf-8")[: 8 * count])[:count]

    def perplexity(weights, cache):
        side = ours("perplexity", ids=ids, window=PERPLEXITY_WINDOW, precision=weights, cache_precision=cache)
        return bench.output(side)

    # With int8 weights any change to a key also changes how later inputs round, which adds noise of its own.
    for weights in ("float32", "int8"):
        exact = perplexity(weights, "float32")
        for cache, allowed in (("float16", 0.0005), ("int8", 0.005)):
            value = perplexity(weights, cache)
            work = f"perplexity in {PERPLEXITY_WINDOWS} windows of 2,048 tokens, {weights} weights, {cache} cache"
            against, rise = f"float32 cache: {exact:.3f}", value / exact - 1
            yield Line(work, f"{value:.3f}", against, f"{rise:+.3%}", f"{allowed:+.2%}", rise <= allowed)
