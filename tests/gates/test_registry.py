"""A new gate is one class and one line of registration."""

import json
from typing import Literal
from unittest.mock import patch

import pytest
from labels import tickets, written

from guardrail import Guard
from guardrail.gates import registry
from guardrail.gates.audits import audit
from guardrail.gates.prose import ProseGate
from guardrail.questions import Question
from guardrail.review.card import card
from guardrail.review.labels import give_label
from guardrail.steps import Step


class NoteStep(Step):
    gate: Literal["colour"] = "colour"
    note: str


class ColourGate(ProseGate[NoteStep]):
    fixed_question = Question(type="choice", criteria=dict.fromkeys(["amber", "teal", "violet"]))
    step_type, subject, content = NoteStep, "note", ("note",)
    rendering, bound = "colour-1", 0.05

    def render(self, step):
        return step.note

    def act(self, case, verdict, answer):
        return verdict.but(action="deny" if answer == "amber" else "allow")


@pytest.fixture(autouse=True)
def registered():
    with patch.dict(registry._BUILT_IN), patch.dict(registry.STEP_TYPES), patch.dict(registry.WEIGHTS):
        registry.register("colour", ColourGate)
        yield


def test_a_new_gate_decides_is_logged_and_reviewed_and_learns(run, project, logged):
    guard, step = Guard(), {"gate": "colour", "note": "Could someone check the overcharge on my invoice?"}
    unsure = guard.decide(step)
    assert (unsure.action, unsure.cause, logged()[0]["note"]) == ("allow", "doubt", step["note"])
    assert card(guard.log, guard, [unsure.id]).subject == {"note": step["note"]}
    give_label(guard.log, guard.policy, [unsure.id], "amber", seen=None)

    rows = [{"gate": "colour", "note": row["state"], "label": row["label"]} for row in tickets()]
    file = written(project / "rows.jsonl", rows)
    [before] = json.loads(run("eval", file, "--json").stdout)
    assert run("train", file, "--with-log").returncode == 0
    [after] = json.loads(run("eval", file, "--json").stdout)
    assert before["accuracy"]["share"] < 0.7 < 0.95 < after["accuracy"]["share"]
    assert after["wrong_when_confident"]["count"] == 0

    sure = guard.decide(step)
    assert (sure.action, sure.cause) == ("deny", "model")
    assert audit(guard.log, guard.policy, "colour", logged()[0]["verdict"]["model"]).bound == 0.05
    assert [change["after"] for change in json.loads(run("replay", "--json").stdout)["changes"]] == ["deny"]
