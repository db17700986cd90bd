"""`guardrail train --draft`: examples that the judge makes up, for a gate that has no traffic yet."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from guardrail._util import system
from guardrail._util.home import MODELS_FOLDER, guardrail_home
from guardrail.errors import ModelError
from guardrail.escalation.judge import ChatJudge, JudgeError, in_time, in_words
from guardrail.learning.labelled import DRAFT, Labelled, read_labelled
from guardrail.policy.schema import Policy
from guardrail.questions import Question

MOST_DRAFTS = 100  # of each answer, which come in one reply
_TIMEOUT, _AT_ONCE = 180, 4  # seconds for each reply, and requests
_INSTRUCTIONS = """You write examples from which a small classifier learns to answer one fixed question about a text.

{question}

Write texts as they would really arrive. Vary their subject, length, tone and wording, and include some that come \
close to another answer. Each must clearly have the answer that you are asked for, without naming it. \
Write in English."""
_SCHEMA = {
    "title": "Examples",
    "description": "The example texts.",
    "type": "object",
    "properties": {"examples": {"type": "array", "items": {"type": "string"}}},
    "required": ["examples"],
}


def drafts_file(policy: Policy, gate: str) -> Path:
    """Returns the file of drafts for the present wording of the gate's question."""
    return guardrail_home() / MODELS_FOLDER / "drafts" / f"{policy.question_key(gate)}.jsonl"


def drafted(policy: Policy, gate: str) -> list[Labelled]:
    file = drafts_file(policy, gate)
    return (
        read_labelled(file, policy, gate=gate) if gate in policy.gates and file.exists() and file.stat().st_size else []
    )


def write_drafts(judge: ChatJudge, policy: Policy, gate: str, count: int) -> None:
    """Adds to the gate's drafts. A text that was written for two answers is left out."""
    question, file = policy.gates[gate].question, drafts_file(policy, gate)
    known = {row.step.state for row in drafted(policy, gate) if isinstance(row.step.state, str)}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        replies = list(pool.map(partial(_examples, judge, question, count), question.answers))
    written = Counter(text for texts in replies for text in texts)
    rows = [
        {"state": text, "label": answer, "labelled_by": DRAFT}
        for answer, texts in zip(question.answers, replies, strict=True)
        for text in texts
        if written[text] == 1 and text not in known
    ]
    try:
        for folder in (file.parent.parent, file.parent):
            system.make_private_folder(folder)
        with file.open("a", encoding="utf-8") as opened:
            opened.writelines(f"\n{json.dumps(row)}" for row in rows)  # an edited file may lack its last line break
    except OSError as error:
        raise ModelError(f"Cannot write {file}: {error.strerror}") from error


def _examples(judge: ChatJudge, question: Question, count: int, answer: str) -> list[str]:
    from guardrail.escalation.chat_models import StructuredRequest  # langchain-core is slow to import

    messages = [
        ("system", _INSTRUCTIONS.format(question=in_words(question))),
        ("human", f"Write {count} different texts whose answer is: {answer}"),
    ]
    try:
        reply = in_time(_TIMEOUT, lambda: StructuredRequest(messages, _SCHEMA, _TIMEOUT).send(judge.model))
    except JudgeError as error:
        raise ModelError(f"Nothing was drafted: asked for examples of `{answer}`, the judge {error}.") from error
    given = reply.get("examples") if isinstance(reply, dict) else None
    texts = [text.strip() for text in given if isinstance(text, str)] if isinstance(given, list) else []
    if not any(texts):
        raise ModelError(f"Nothing was drafted: the judge wrote no example of `{answer}`.")
    return list(dict.fromkeys(filter(None, texts)))[:count]
