"""Tiny random models, and ways to call them, for the tests of the model kinds."""

import json
from string import ascii_uppercase

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from guardrail.models.calibration import softmax
from guardrail.models.kinds import load_kind
from guardrail.questions import Question
from guardrail.redact import redact

TEAM = {
    "type": "choice",
    "instructions": "Which team?",
    "criteria": {"billing": "refund", "technical": "crash", "account": None},
}
URGENCY = {"type": "score", "instructions": "How urgent?", "criteria": ["later", "soon", "now"]}
CHURN = {"type": "noul", "instructions": "Will they leave?", "criteria": {"true": "cancel"}}
QUESTIONS = {"team": TEAM, "urgency": URGENCY, "churn": CHURN}

_WORDS = (
    "billing technical account refund crash password my please yes no later soon now which team how urgent will they "
    "leave cancel choice score noul question level true false the statement does not hold holds text answer with one "
    f"word user assistant card {' '.join(ascii_uppercase)}"
).split()


def tokenizer(**settings):
    """Byte-level BPE in which each known word is one token in all four spellings."""
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "cls", "sep", "mask")}
    trainer = trainers.BpeTrainer(
        special_tokens=list(special.values()), initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator([s + w for word in _WORDS for w in (word, word.title()) for s in ("", " ")], trainer)
    backend.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 1), ("[SEP]", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special, **settings)


def saved(folder, auto_class, architecture, words, **settings):
    import torch
    from transformers import AutoConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = AutoConfig.for_model(architecture, vocab_size=len(words), initializer_range=0.2, **sizes | settings)
    auto_class.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def many(count, name="card_{}"):
    return {"type": "choice", "instructions": "Which?", "criteria": {name.format(n): None for n in range(count)}}


def load(name):
    return load_kind(name, redact)


def read(model, state, question=TEAM):
    [reading] = (load(model) if isinstance(model, str) else model).score([state], Question(**question))
    return reading


def chances(model, state, question=TEAM):
    return softmax(read(model, state, question).scores)[0]


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def gates(threshold, **settings):
    """A policy with a gate for each of the three questions."""
    own = {name: {"question": question, "threshold": threshold} for name, question in QUESTIONS.items()}
    return json.dumps({"gates": own, **settings})
