"""A policy and a trained folder of the release open whole. `write_stored.py` made them."""

import json
import shutil
from pathlib import Path

import pytest

from guardrail import Guard

STORED = Path(__file__).parent / "stored"
POLICY = STORED / "guardrail.yaml"
ANSWERS = [json.loads(line) for line in (STORED / "answers.jsonl").read_text().splitlines()]


def test_the_policy_passes_its_own_tests(run):
    assert "9 of 9 tests passed" in run("test", "--policy", POLICY).stdout


@pytest.mark.parametrize("given", [False, True], ids=["beside the log", "as --model"])
def test_the_trained_gates_answer_as_they_did(home, project, given):
    folder = shutil.copytree(STORED / "models", project / "trained" if given else home / "models")
    guard = Guard(POLICY, model=folder if given else None)
    for earlier in ANSWERS:
        verdict = guard.decide(earlier["step"])
        assert (verdict.answer, verdict.action) == (earlier["answer"], earlier["action"])
        if verdict.gate != "risk":  # whose scores follow its rendering
            assert verdict.probabilities == pytest.approx(earlier["probabilities"], abs=1e-3)


def test_the_trained_folder_can_be_trained_on_and_rolled_back(home, run, project):
    shutil.copytree(STORED / "models", home / "models")
    rows = [{**earlier["step"], "label": "teal"} for earlier in ANSWERS if earlier["step"]["gate"] == "queue"]
    (project / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert run("train", "rows.jsonl", "--force", "--policy", POLICY).returncode == 0
    assert run("rollback").returncode == 0
    assert Guard(POLICY).decide(ANSWERS[0]["step"]).answer == "amber"
