"""`python -m benchmarks.readout DATA_DIR` reads a causal model's answers to 30 support tickets."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from guardrail.models.calibration import softmax
from guardrail.models.kinds import load_kind, prompt
from guardrail.models.kinds.folders import CONFIG_FILE, find_folder
from guardrail.questions import Array, Question
from guardrail.redact import redact
from recipe.data import read_rows

TEAMS = ("billing", "technical", "account")


def by_hand(model: str, states: list[str], question: Question) -> Array:
    """The method with transformers alone: the whole prompt in one pass, then four spellings of each team."""
    folder = find_folder(model, CONFIG_FILE)
    tokenizer, network = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder).float()
    spellings = [[space + word for word in (team, team.title()) for space in ("", " ")] for team in TEAMS]
    tokens = torch.tensor([[tokenizer.encode(s, add_special_tokens=False)[0] for s in team] for team in spellings])
    chances = []
    for state in states:
        chat = [{"role": "user", "content": prompt.about(state) + prompt.asking(question)}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with torch.inference_mode():
            chances.append(network(**inputs).logits[0, -1].softmax(-1)[tokens].sum(1).tolist())
    return np.array(chances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    rows = [row for row in read_rows(arguments.data / "questions/test-tickets.jsonl.gz") if row["label"] in TEAMS]
    meanings = json.loads((arguments.data / "questions/test-tickets.labels.json").read_bytes())
    question = Question(type="choice", instructions=rows[0]["instructions"], criteria={t: meanings[t] for t in TEAMS})
    states = [row["state"] for row in rows]

    print(
        "| Spellings | Correct | Mean probability on allowed answers | In doubt | Answers given |\n" + "|---" * 5 + "|"
    )
    for spellings in (1, 4):
        readings = load_kind(f"readout:{arguments.model}?spellings={spellings}", redact).score(states, question)
        scores = np.concatenate([reading.scores for reading in readings])
        answers = [TEAMS[best] for best in softmax(scores).argmax(1)]
        correct = sum(answer == row["label"] for answer, row in zip(answers, rows, strict=True))
        given = ", ".join(f"{answer} {count}" for answer, count in Counter(answers).most_common())
        mass, doubted = np.exp(scores).sum(1).mean(), sum(bool(reading.doubt) for reading in readings)
        print(f"| {spellings} | {correct} of {len(rows)} | {mass:.1%} | {doubted} | {given} |")
    gap = abs(np.exp(scores) - by_hand(arguments.model, states, question)).max()
    print(f"\nLargest difference from the method done with transformers alone: {gap:.1g}")


if __name__ == "__main__":
    main()
