"""What is unlike the labels escalates."""

import shutil
from pathlib import Path

import pytest
from labels import POLICY, tickets, written

from guardrail import Guard
from guardrail.models.calibration import Calibration

RELEASED = Path(__file__).parents[1] / "released" / "stored"
OUT_OF_SCOPE = ["Who won the match last night?", "Book two seats on the morning train", "Set an alarm for six"]
FOREIGN = ["Rechnung doppelt abgebucht", "Die App stürzt beim Start ab", "Me cobraron dos veces", "Factura incorrecta"]


def test_strangers_escalate_even_where_any_probability_would_do(run, project):
    (project / "guardrail.yaml").write_text(POLICY.replace("    actions:", "    threshold: 0.34\n    actions:"))
    assert run("train", written(project / "rows.jsonl", tickets())).returncode == 0
    guard = Guard()
    assert guard.custom("queue", "There is a wrong charge on my invoice").confident
    for text in OUT_OF_SCOPE + FOREIGN:
        verdict = guard.custom("queue", text)
        assert (verdict.confident, "unlike those that it was trained on" in verdict.reason) == (False, True), text


def test_a_head_of_the_release_knows_strangers_too(home):
    shutil.copytree(RELEASED / "models", home / "models")
    guard = Guard(RELEASED / "guardrail.yaml")
    assert guard.custom("queue", "please my invoice").confident
    for text in OUT_OF_SCOPE + FOREIGN:
        assert "unlike those that it was trained on" in guard.custom("queue", text).reason, text


@pytest.mark.parametrize(("usual", "threshold"), [(0.8, 0.8), (0.99, 0.9)])
def test_a_gate_that_was_never_wrong_does_not_act_on_its_least_sure_answers(project, usual, threshold):
    (project / "guardrail.yaml").write_text(POLICY)
    calibration = Calibration(scores={"right": [0.4] * 5 + [usual] * 95})
    assert calibration.error_threshold(0.05) == 0.4
    assert Guard().gates["queue"].threshold(calibration) == pytest.approx(threshold)
