"""What is unlike the labels escalates."""

import numpy as np
import pytest
from labels import POLICY, tickets, written

from guardrail import Guard
from guardrail.models.calibration import Calibration

OUT_OF_SCOPE = ["Who won the match last night?", "Book two seats on the morning train", "Set an alarm for six"]
FOREIGN = ["Rechnung doppelt abgebucht", "Die App stürzt beim Start ab", "Me cobraron dos veces", "Factura incorrecta"]


@pytest.mark.parametrize("is_released", [False, True], ids=["a new head", "a head of the release"])
def test_strangers_escalate_even_where_any_probability_would_do(run, project, home, is_released):
    (project / "guardrail.yaml").write_text(POLICY.replace("    actions:", "    threshold: 0.34\n    actions:"))
    assert run("train", written(project / "rows.jsonl", tickets())).returncode == 0
    if is_released:
        [file] = home.rglob("head.npz")
        np.savez(file, **{name: array for name, array in dict(np.load(file)).items() if name != "cut"})
    guard = Guard()
    assert guard.custom("queue", "There is a wrong charge on my invoice").confident
    assert not any(guard.custom("queue", text).confident for text in OUT_OF_SCOPE + FOREIGN)
    assert all("unlike those that it was trained on" in guard.custom("queue", text).reason for text in OUT_OF_SCOPE)


@pytest.mark.parametrize(("usual", "threshold"), [(0.8, 0.8), (0.99, 0.9)])
def test_a_gate_that_was_never_wrong_does_not_act_on_its_least_sure_answers(project, usual, threshold):
    (project / "guardrail.yaml").write_text(POLICY)
    calibration = Calibration(scores={"right": [0.4] * 5 + [usual] * 95})
    assert calibration.error_threshold(0.05) == 0.4
    assert Guard().gates["queue"].threshold(calibration) == pytest.approx(threshold)
