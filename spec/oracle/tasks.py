"""Records what transformers and sentence-transformers give for each task.

    python spec/oracle/tasks.py tiny    # spec/fixtures/tasks/tiny.json, from small models with made-up weights
    python spec/oracle/tasks.py hub     # spec/fixtures/tasks/hub.json, from real checkpoints

Names of models may follow, to record only those. A case names a method of a model, with its arguments and
the fields that its result must have.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import sentence_transformers
import task_cases
import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).parent.parent / "fixtures"
CLASSES = {
    "base": transformers.AutoModel,
    "causal_lm": transformers.AutoModelForCausalLM,
    "masked_lm": transformers.AutoModelForMaskedLM,
    "question_answering": transformers.AutoModelForQuestionAnswering,
    "seq2seq_lm": transformers.AutoModelForSeq2SeqLM,
    "sequence_classification": transformers.AutoModelForSequenceClassification,
    "token_classification": transformers.AutoModelForTokenClassification,
}


class Oracle:
    """Has lunatensor's methods. Each input is computed alone, so that no padding is involved."""

    def __init__(self, name, head):
        self.name = name
        self.model = CLASSES[head].from_pretrained(name, dtype=torch.float32).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def pipeline(self, task):
        return transformers.pipeline(task, model=self.model, tokenizer=self.tokenizer)

    def encode(self, prompt):
        if isinstance(prompt, str):
            return self.tokenizer(prompt).input_ids
        text = self.tokenizer.apply_chat_template(prompt["messages"], add_generation_prompt=True, tokenize=False)
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def logprobs(self, prompt, ids):
        if self.model.config.is_encoder_decoder:
            logits = self.model(torch.tensor([prompt]), labels=torch.tensor([ids])).logits[0]
        else:
            logits = self.model(torch.tensor([prompt + ids[:-1]])).logits[0, len(prompt) - 1 :]
        return logits.log_softmax(-1)[range(len(ids)), ids].tolist()

    def choose(self, prompt, choices):
        def ids_of(choice):
            if self.model.config.is_encoder_decoder:
                return self.tokenizer(choice, add_special_tokens=False).input_ids
            return self.encode(prompt + choice)[len(self.encode(prompt)) :]

        scores = {choice: sum(self.logprobs(self.encode(prompt), ids_of(choice))) for choice in choices}
        return {"text": max(scores, key=scores.get), "scores": scores, "finish_reason": "choice"}

    def reply(self, prompt, logprobs=False, **options):
        ids = torch.tensor([self.encode(prompt)])
        wanted = dict(attention_mask=torch.ones_like(ids), return_dict_in_generate=True, output_scores=True)
        result = self.model.generate(ids, do_sample=False, pad_token_id=0, **wanted, **options)
        new = result.sequences[0, 1 if self.model.config.is_encoder_decoder else ids.shape[1] :].tolist()
        ends = options.get("eos_token_id", self.model.generation_config.eos_token_id)
        has_ended = new[-1] in (ends if isinstance(ends, list) else [ends])
        reply = {"ids": new, "finish_reason": "eos" if has_ended else "length"}
        text = self.tokenizer.decode(new[: len(new) - has_ended], True, clean_up_tokenization_spaces=False)
        if not Path(self.name).is_dir():
            reply["text"] = text
        if logprobs:
            reply["logprobs"] = self.logprobs(ids[0].tolist(), new)
        if options.get("num_beams", 1) > 1:
            reply["score"] = result.sequences_scores.item()
        return reply

    def generate(self, prompts, options):
        method = self.choose if "choices" in options else self.reply
        return [method(prompt, **options) for prompt in prompts]

    def perplexity(self, text, options):
        ids, length = self.encode(text), options.get("max_length", math.inf)
        stride, total = options.get("stride", length), 0
        for target in range(1, len(ids)):
            first = 0 if target <= length else math.ceil((target - length) / stride) * stride
            total += self.logprobs(ids[first:target], [ids[target]])[0]
        return math.exp(-total / (len(ids) - 1))

    def embed(self, texts, options):
        embedder = sentence_transformers.SentenceTransformer(self.name, device="cpu")
        return [embedder.encode(text, **options).tolist() for text in texts]

    def classify(self, rows, options):
        def result(row):
            row = row if isinstance(row, str) else {"text": row["text"], "text_pair": row["pair"]}
            found = self.pipeline("text-classification")([row], top_k=None, truncation=True, **options)[0]
            return {**found[0], "scores": {each["label"]: each["score"] for each in found}}

        return [result(row) for row in rows]

    def rerank(self, query, documents, options):
        ranker = sentence_transformers.CrossEncoder(self.name, device="cpu", activation_fn=torch.nn.Identity())
        found = ranker.rank(query, documents, batch_size=1, **options)
        return [{"index": each["corpus_id"] + 1, "score": float(each["score"])} for each in found]

    def fill_mask(self, texts, options):
        def fillings(text):
            found = self.pipeline("fill-mask")(text, **options)
            return [{"id": each["token"], "score": each["score"]} | token(each) for each in found]

        def token(filling):
            return {} if Path(self.name).is_dir() else {"token": filling["token_str"].strip()}

        return [fillings(text) for text in texts]

    def tag(self, texts, options):
        def entities(text):
            found = self.pipeline("ner")(text, **{"aggregation_strategy": "first", **options})
            return [{"label": each.get("entity_group") or each["entity"], **span(text, each)} for each in found]

        return [entities(text) for text in texts]

    def answer(self, questions, context, options):
        pipeline = self.pipeline("question-answering")
        pipeline.get_answer = lambda *_: None  # Or it adds up the scores of spans with the same text, to more than 1.
        names = {"max_length": "max_seq_len", "stride": "doc_stride"}
        options = {names.get(name, name): value for name, value in options.items()}
        answers = [pipeline(question=question, context=context, **options) for question in questions]
        return [span(context, best) if best["answer"] else {"text": "", "score": best["score"]} for best in answers]


def span(text, found):
    before, inside = text[: found["start"]].encode(), text[found["start"] : found["end"]]
    first, last = len(before) + 1, len(before) + len(inside.encode())
    return {"text": inside, "first": first, "last": last, "score": float(found["score"])}


def made_up(name, shape):
    """A weight that follows from its name. spec/support/tasks.lua computes the same."""
    state, values = 1, []
    for byte in name.encode():
        state = (state * 48271 + byte) % 2147483647
    for _ in range(math.prod(shape)):
        state = state * 48271 % 2147483647
        values.append(state % 1024 / 1024 - 0.5 + (len(shape) == 1 and name.endswith("weight")))
    return torch.tensor(values).reshape(shape)


def write_tiny(folder, spec):
    """Writes the checkpoint, and gives the contents of its files: JSON, or the shapes of weights by name."""
    tokenizer = FIXTURES / "tokenizers" / spec["tokenizer"]
    size = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer / "tokenizer.json")).__len__()
    model = CLASSES[spec["head"]].from_config(transformers.AutoConfig.for_model(vocab_size=size, **spec["config"]))
    files = {
        "config.json": {**spec["config"], "vocab_size": size, "architectures": [type(model).__name__]},
        "model.safetensors": {name: list(weight.shape) for name, weight in model.named_parameters()},
        **spec.get("files", {}),
    }
    if spec["config"].get("tie_word_embeddings") is False and hasattr(model, "lm_head"):
        # transformers 5 makes T5 tied whatever its config says, and unties it only for a checkpoint that has both.
        files["model.safetensors"]["lm_head.weight"] = list(model.lm_head.weight.shape)
    for path in tokenizer.iterdir():
        Path(folder, path.name).write_bytes(path.read_bytes())
    for name, contents in files.items():
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".json"):
            path.write_text(json.dumps(contents))
        else:
            save_file({key: made_up(key, shape) for key, shape in contents.items()}, path, {"format": "pt"})
    return files


def record(name, spec):
    oracle = Oracle(name, spec["head"])
    return [
        {"title": title, "task": task, "arguments": arguments, "expected": getattr(oracle, task)(*arguments)}
        for title, task, *arguments in spec["cases"]
    ]


def tiny(_, spec):
    with tempfile.TemporaryDirectory() as folder:
        files = write_tiny(folder, spec)
        return {"tokenizer": spec["tokenizer"], "files": files, "cases": record(folder, spec)}


def hub(name, spec):
    return {"cases": record(name, spec)}


def compact(value):
    rounded = json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.6g}"))
    return json.dumps(rounded, ensure_ascii=False, separators=(",", ":"))


@torch.no_grad()
def main(which, *names):
    transformers.logging.set_verbosity_error()
    specs, run = {"tiny": (task_cases.TINY, tiny), "hub": (task_cases.HUB, hub)}[which]
    path = FIXTURES / "tasks" / f"{which}.json"
    recorded = json.loads(path.read_text()) if names else {}
    recorded |= {name: run(name, specs[name]) for name in names or specs}
    lines = [f"{json.dumps(name)}:{compact(value)}" for name, value in recorded.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
