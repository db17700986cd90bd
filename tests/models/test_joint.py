"""The joint model, through the user's own gates and `Guard.ask`."""

import json
import shutil

import pytest
from labels import written

from guardrail import Guard
from guardrail.models import joint
from guardrail.models.calibrated import SHIPPED
from guardrail.questions import Question

REFUND = "Does this reply promise a refund?"
PROMISE, REFUSAL = "We will refund the full price today.", "Sorry, we cannot refund the price."
FILLER = "Our shop opens at nine and closes at six, and the car park is behind the building. "


@pytest.fixture
def gate(policy):
    def guard(question=None, **options):
        settings = {"question": question or {"type": "noul", "instructions": REFUND}, "threshold": 0.6}
        return Guard(policy(json.dumps({"gates": {"own": settings}})), **options)

    return guard


@pytest.fixture
def unloaded(monkeypatch):
    monkeypatch.setattr(joint, "_loaded", {})


def ask(state, **question):
    return Guard(log=False).ask(state, {"q": question})["answers"]["q"]


@pytest.mark.parametrize(
    ("instructions", "yes", "no"),
    [
        (REFUND, PROMISE, REFUSAL),
        ("Does the customer want to cancel the order?", "Cancel the order.", "Do not cancel the order."),
        ("Is the guest pleased?", "What a lovely stay!", "The room was filthy."),
        ("Is the guest not pleased?", "The room was filthy.", "What a lovely stay!"),
        ("Is this about beekeeping?", "My hive swarmed and the queen left.", "My laptop will not start."),
    ],
)
def test_yes_or_no_follows_the_question_and_its_negation(instructions, yes, no):
    chances = [ask(state, type="noul", instructions=instructions)["noul"] for state in (yes, no)]
    assert chances[0] > 0.5 > chances[1]


def test_a_choice_follows_its_instructions():
    state, criteria = "The food was wonderful, but the service was awful.", {"food": None, "service": None}
    liked, disliked = (
        ask(state, type="choice", instructions=instructions, criteria=criteria)["probabilities"]["food"]
        for instructions in ("What did the guest like?", "What did the guest dislike?")
    )
    assert liked > disliked


def test_a_choice_among_many_is_left_to_the_slot_model(unloaded):
    fruit = dict.fromkeys("apple pear plum cherry lemon melon grape peach mango".split())
    assert ask("A ripe mango", type="choice", criteria=fruit)["choice"] == "mango"
    assert not joint._loaded


def test_a_score_rises_with_its_subject():
    question = {"type": "score", "instructions": "How good was the stay?", "criteria": ["bad", "average", "good"]}
    scores = [ask(state, **question)["score"] for state in ("Dirty and rude.", "It was okay.", "Simply perfect!")]
    assert scores == sorted(scores)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("", "is empty"),
        (" \n?", "is empty"),
        ("Wir werden Ihnen das Geld nicht erstatten, und das ist endgültig.", "not in English"),
        (FILLER * 80 + PROMISE, "longer than the model reads"),
        (FILLER * 2000, "longer than the model reads"),
        (FILLER * 24 + PROMISE, "different answers"),
    ],
    ids=["empty", "blank", "foreign", "long", "very long", "divided"],
)
def test_a_state_that_cannot_be_judged_escalates_with_the_cause(gate, state, cause):
    verdict = gate().custom("own", state)
    assert (verdict.action, verdict.confident) == ("escalate", False)
    assert cause in verdict.reason


def test_a_promise_at_the_end_of_a_long_reply_counts():
    assert ask(FILLER * 24 + PROMISE, type="noul", instructions=REFUND)["noul"] > 0.5
    assert ask(FILLER * 24, type="noul", instructions=REFUND)["noul"] < 0.5


def test_windows_hold_every_token_of_the_state():
    tokenizer, state = joint.shipped_joint().tokenizer, " ".join(map(str, range(500)))
    windows, whole = tokenizer.pairs(state, joint.claims(Question(type="noul", instructions=REFUND)))
    assert whole
    assert max(len(pair) for [pair] in windows) == 256
    assert {token for [pair] in windows for token in pair} >= set(tokenizer.ids(state))


@pytest.mark.parametrize("name", ["encoder.onnx", "model.json", "tokenizer.json", "blend.json"])
def test_a_model_that_lacks_a_file_escalates_with_the_cause(gate, project, unloaded, name):
    folder = shutil.copytree(SHIPPED, project / "mine", ignore=shutil.ignore_patterns("risk"))
    (folder / "joint" / name).unlink()
    verdict = gate(model=folder).custom("own", PROMISE)
    assert verdict.action == "escalate"
    assert f"Cannot load the model in {folder / 'joint'}" in verdict.reason


def test_it_is_loaded_only_when_a_question_needs_it(gate, unloaded):
    guard = gate()
    guard.decide({"gate": "done", "task": "Fix it.", "message": "It is fixed."})
    assert not joint._loaded
    assert guard.custom("own", PROMISE).answer == "true"
    assert joint._loaded


def test_a_training_keeps_a_copy_of_it(gate, run, project, unloaded):
    goods = "lamp chair kettle coat phone rug bike desk".split()
    replies = {"true": "We will refund you for the {}.", "false": "We will not refund you for the {}."}
    rows = [{"gate": "own", "state": text.format(g), "label": label} for label, text in replies.items() for g in goods]
    gate()
    policy = project.parent / "policy.yaml"
    assert run("train", written(project / "rows.jsonl", rows), "--policy", policy, "--out", "mine").returncode == 0
    assert len(list(project.glob("mine/bases/*/joint/encoder.onnx"))) == 1
    assert [gate(model="mine").custom("own", state).answer for state in (PROMISE, REFUSAL)] == ["true", "false"]
