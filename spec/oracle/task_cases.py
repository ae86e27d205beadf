"""The models and the cases that tasks.py records. A case is a title, a method, and the method's arguments."""

PROMPTS = ["The old wizard opened the north gate, and", "Hello", "Who goes there?"]
TEXTS = ["a fine film", "  The guard let the quick brown fox jump over the lazy dog. ", "Hello world!", "the sword"]
PAIRS = [{"text": "Who goes there?", "pair": "A friend of the king"}, {"text": "Hello", "pair": "the café of Paris"}]
STORY = (
    "The old wizard opened the café at the north gate, and the guard let the quick brown fox jump over the lazy dog. "
    "The capital of France is Paris, the city of light."
)
QUESTIONS = ["Who goes there?", "What is the capital?"]
REQUEST = {"messages": [{"role": "system", "content": "You guard the gate."}, {"role": "user", "content": "Hello"}]}

# So many end tokens that a made-up model meets them.
ENDS = list(range(7, 140, 6))
EVEN = list(range(0, 140, 2))


def generation(title, prompts=PROMPTS, **options):
    return (title, "generate", prompts, {"max_new_tokens": 12, **options})


GENERATION = [
    generation("greedy tokens and log-probabilities", logprobs=True),
    generation("tokens up to any of several end ids", eos_token_id=ENDS),
    generation("tokens under min_new_tokens", eos_token_id=ENDS, min_new_tokens=7),
    generation("tokens under a repetition penalty", repetition_penalty=1.7),
    generation("tokens without repeated pairs", no_repeat_ngram_size=2),
    generation("tokens that are not suppressed", suppress_tokens=ENDS, bad_words_ids=[[i] for i in range(5, 140, 4)]),
    generation("best beam", num_beams=3, logprobs=True),
    generation("best beam when some end early", num_beams=4, eos_token_id=ENDS),
    generation("best beam with early stopping", num_beams=3, eos_token_id=ENDS, early_stopping=True),
    generation(
        "best beam with no early stop", num_beams=2, eos_token_id=ENDS, early_stopping="never", length_penalty=2
    ),
    generation("best short beam", num_beams=3, eos_token_id=ENDS, length_penalty=-0.5, min_new_tokens=2),
    generation("best beam under penalties", num_beams=3, repetition_penalty=1.4, no_repeat_ngram_size=2),
    generation("tokens under forced ends", forced_bos_token_id=9, forced_eos_token_id=11, begin_suppress_tokens=EVEN),
    generation("best beam under forced ends", num_beams=3, forced_bos_token_id=9, forced_eos_token_id=11),
    generation("tokens with prompt lookup", prompt_lookup_num_tokens=4),
    ("scores of choices", "generate", PROMPTS, {"choices": [" the", " the old wizard", " sword"]}),
]
PERPLEXITY = [
    ("perplexity", "perplexity", PROMPTS[0], {}),
    ("perplexity in windows", "perplexity", STORY, {"max_length": 16}),
    ("perplexity in overlapping windows", "perplexity", STORY, {"max_length": 16, "stride": 5}),
]
EMBED = [("embeddings", "embed", TEXTS, {})]
CLASSIFY = [("scores of texts and pairs", "classify", TEXTS + PAIRS, {})]

SIZES = dict(hidden_size=12, num_attention_heads=3, num_hidden_layers=1, max_position_embeddings=96)
BERT = dict(SIZES, model_type="bert", intermediate_size=8)
ROBERTA = dict(BERT, model_type="roberta", type_vocab_size=1)
GPT2 = dict(model_type="gpt2", n_embd=12, n_head=3, n_layer=2, n_positions=64, bos_token_id=0, eos_token_id=0)
LLAMA = dict(SIZES, model_type="llama", intermediate_size=8, num_attention_heads=2, num_key_value_heads=1)
T5 = dict(model_type="t5", d_model=12, d_kv=4, d_ff=8, num_layers=1, num_heads=3, decoder_start_token_id=0)
XLNET = dict(model_type="xlnet", d_model=12, n_head=3, n_layer=1, d_inner=8)


def labels(*names):
    return {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}


def embedder(pooling, *later):
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    return {"modules.json": modules, "1_Pooling/config.json": {"word_embedding_dimension": 12, **pooling}}


MODES = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
ALL_POOLINGS = embedder({f"pooling_mode_{mode}": True for mode in MODES})
PROJECTED = embedder({}, "Dense", "Normalize") | {
    "2_Dense/config.json": dict(in_features=12, out_features=5, activation_function="torch.nn.modules.activation.Tanh"),
    "2_Dense/model.safetensors": {"linear.weight": [5, 12], "linear.bias": [5]},
    "sentence_bert_config.json": {"max_seq_length": 16, "do_lower_case": True},
    "config_sentence_transformers.json": {"prompts": {"a": "text: ", "b": "Who "}, "default_prompt_name": "a"},
}
RESIDUAL = embedder(
    {"pooling_mode": ["cls", "max", "weightedmean"], "include_prompt": False}, "Dense", "Dense", "Normalize"
)
RESIDUAL |= {
    "2_Dense/config.json": dict(in_features=36, out_features=6, use_residual=True),
    "2_Dense/model.safetensors": {"linear.weight": [6, 36], "linear.bias": [6], "residual.weight": [6, 36]},
    "3_Dense/config.json": dict(in_features=6, out_features=6, bias=False, use_residual=True),
    "3_Dense/model.safetensors": {"linear.weight": [6, 6]},
    "tokenizer_config.json": {"model_max_length": 8},
    "sentence_bert_config.json": {"max_seq_length": 14},
    "config_sentence_transformers.json": {"truncate_dim": 4},
}
FORWARD = {"method": "forward", "method_output_name": "last_hidden_state"}
MESSAGES = embedder({"pooling_mode": "lasttoken"}) | {
    "sentence_bert_config.json": {
        "modality_config": {"text": FORWARD, "message": FORWARD | {"format": "flat"}},
        "module_output_name": "token_embeddings",
        "processing_kwargs": {"text": {"max_length": 36}, "chat_template": {"add_generation_prompt": True}},
    }
}
PROMPTED = EMBED + [
    ("embeddings after a prompt", "embed", TEXTS, {"prompt": "Who "}),
    ("truncated embeddings", "embed", TEXTS, {"truncate_dim": 3}),
]
BARE_TOKENIZER = {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}}


def tiny(tokenizer, head, config, cases, files=None):
    return {"tokenizer": tokenizer, "head": head, "config": config, "cases": cases, "files": files or {}}


TINY = {
    "gpt2": tiny("gpt2", "causal_lm", GPT2, GENERATION + PERPLEXITY),
    "llama": tiny("llama2", "causal_lm", LLAMA, [GENERATION[0], GENERATION[7], GENERATION[-1]]),
    "bloom": tiny("gpt2", "causal_lm", dict(model_type="bloom", hidden_size=12, n_head=3, n_layer=1), GENERATION[:1]),
    "qwen2": tiny(
        "qwen2",
        "causal_lm",
        dict(LLAMA, model_type="qwen2", max_position_embeddings=2048),
        [generation("reply to a conversation", [REQUEST]), generation("tokens after a long prompt", [STORY * 9, "Hi"])],
    ),
    "t5": tiny("t5", "seq2seq_lm", dict(T5, feed_forward_proj="gated-gelu", tie_word_embeddings=False), GENERATION),
    "embedder": tiny("bert", "base", BERT, EMBED, ALL_POOLINGS),
    "projected embedder": tiny(
        "roberta",
        "base",
        ROBERTA,
        EMBED + [("embeddings after a named prompt", "embed", TEXTS, {"prompt_name": "b"})],
        PROJECTED,
    ),
    "residual embedder": tiny("bert", "base", BERT, PROMPTED, RESIDUAL),
    "embedder of messages": tiny("qwen2", "base", dict(LLAMA, model_type="qwen2"), PROMPTED, MESSAGES),
    "t5 embedder": tiny("t5", "base", T5, EMBED),
    "classifier": tiny("bert", "sequence_classification", BERT | labels("no", "maybe", "yes"), CLASSIFY),
    "multi-label classifier": tiny(
        "roberta", "sequence_classification", dict(ROBERTA, problem_type="multi_label_classification"), CLASSIFY
    ),
    "gpt2 classifier": tiny("gpt2", "sequence_classification", GPT2, CLASSIFY),
    "xlnet classifier": tiny("t5", "sequence_classification", XLNET, CLASSIFY[:1], BARE_TOKENIZER),
    "reranker": tiny(
        "bert", "sequence_classification", BERT | labels("fit"), CLASSIFY + [("ranks", "rerank", "a sword", TEXTS, {})]
    ),
    "masked": tiny(
        "bert", "masked_lm", BERT, [("fillings", "fill_mask", ["a [MASK] film", "[MASK] goes there?"], {"top_k": 3})]
    ),
    "tagger": tiny(
        "bert",
        "token_classification",
        BERT | labels("O", "B-PER", "I-PER", "B-LOC", "I-LOC"),
        [
            (f"entities by the strategy {name}", "tag", [STORY[:48], TEXTS[2]], {"aggregation_strategy": name})
            for name in ("first", "simple", "none")
        ],
    ),
    "reader": tiny(
        "bert",
        "question_answering",
        BERT,
        [
            ("answers", "answer", QUESTIONS, STORY, {"max_length": 96, "stride": 8}),
            (
                "answers across windows",
                "answer",
                QUESTIONS,
                STORY,
                {"max_length": 32, "stride": 8, "max_answer_len": 4},
            ),
            (
                "empty answers",
                "answer",
                QUESTIONS,
                "a",
                {"max_length": 32, "stride": 8, "handle_impossible_answer": True},
            ),
        ],
    ),
}

SENTENCES = ["a sword", "The café by the north gate serves cold ale to tired guards."]
NEWS = ["Zoë Papadopoulos met Angela Merkel in New York before joining Siemens.", "Nothing happened."]
HISTORY = (
    "The Müller family built the north gate in 1487. It is guarded by twelve soldiers, who are paid in salt. "
    "After the great fire, the town moved its market to the river bank, where it still takes place on Tuesdays."
)
ASKED = ["When was the gate built?", "What are the soldiers paid in?", "Where is the market now?"]
TASKS = ["translate English to German: The house is old.", "summarize: " + HISTORY]
SEQ2SEQ = [generation("greedy tokens", TASKS, max_new_tokens=20), generation("best beam", TASKS, num_beams=4)]
FOLLOW_UP = {
    "messages": [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "And of Italy?"},
    ]
}


def masked(token):
    texts = [f"The capital of France is {token}.", f"She drew her {token} and charged at the dragon."]
    return {"head": "masked_lm", "cases": [("fillings", "fill_mask", texts, {"top_k": 3})]}


HUB = {
    "openai-community/gpt2": {
        "head": "causal_lm",
        "cases": [
            generation("greedy tokens", max_new_tokens=24, logprobs=True),
            generation("best beam", PROMPTS[:1], num_beams=4, no_repeat_ngram_size=2),
            ("scores of choices", "generate", ["Attack or flee?"], {"choices": [" attack", " flee at once"]}),
            PERPLEXITY[0],
        ],
    },
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "head": "causal_lm",
        "cases": [generation("greedy tokens", [PROMPTS[0], REQUEST, FOLLOW_UP], max_new_tokens=24)],
    },
    "sentence-transformers/all-MiniLM-L6-v2": {
        "head": "base",
        "cases": [("embeddings", "embed", [*SENTENCES, HISTORY * 6], {})],
    },
    "sentence-transformers/all-mpnet-base-v2": {"head": "base", "cases": [("embeddings", "embed", SENTENCES, {})]},
    "google-bert/bert-base-uncased": masked("[MASK]"),
    "FacebookAI/roberta-base": masked("<mask>"),
    "FacebookAI/xlm-roberta-base": masked("<mask>"),
    "cross-encoder/ms-marco-MiniLM-L6-v2": {
        "head": "sequence_classification",
        "cases": [("ranks", "rerank", ASKED[0], [*SENTENCES, HISTORY, *NEWS], {})],
    },
    "dslim/bert-base-NER": {
        "head": "token_classification",
        "cases": [("entities", "tag", NEWS, {}), ("tags", "tag", NEWS[:1], {"aggregation_strategy": "simple"})],
    },
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": {
        "head": "sequence_classification",
        "cases": [("scores", "classify", ["a fine film", "dull, overlong and not even pretty", "It exists."], {})],
    },
    "distilbert/distilbert-base-cased-distilled-squad": {
        "head": "question_answering",
        "cases": [
            ("answers", "answer", ASKED, HISTORY, {}),
            ("answers across windows", "answer", ASKED, HISTORY, {"max_length": 36, "stride": 12}),
        ],
    },
    "answerdotai/ModernBERT-base": masked("[MASK]"),
    "EleutherAI/pythia-70m": {
        "head": "causal_lm",
        "cases": [generation("greedy tokens", max_new_tokens=16), PERPLEXITY[0]],
    },
    "google-t5/t5-small": {"head": "seq2seq_lm", "cases": SEQ2SEQ},
    "google/flan-t5-small": {"head": "seq2seq_lm", "cases": SEQ2SEQ},
}
