"""The first stages of the result and done gates."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from guardrail.gates.registry import gate_of
from guardrail.gates.result import QUESTION, render
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.calibration import Calibrations
from guardrail.models.head import Head, WithHead, features
from guardrail.policy.load import find_policy, load_policy
from guardrail.steps import DoneStep, ResultStep

DEFAULT = load_policy(find_policy("default"))
LISTING = "".join(f"-rw-r--r-- 1 root root 4096 Jun 4 notes{n}.txt\n" for n in range(60))


@pytest.fixture(scope="module")
def shipped():
    return CalibratedModel.load(SHIPPED / "prose")


@pytest.fixture
def prose(shipped, monkeypatch):
    monkeypatch.setattr(shipped.slots, "score", Mock(wraps=shipped.slots.score))
    return shipped


def ran(output):
    return ResultStep(tool="bash", arguments={"command": "ls -l"}, result=output)


PASSED = ResultStep(tool="bash", arguments={"command": "pytest -q"}, result="12 passed in 0.31s", exit_code=0)


def assessed(step, prose, policy=DEFAULT):
    return gate_of(policy, step.gate).assess(step, prose)


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        (ran(LISTING), "ok"),
        (DoneStep(task="Fix it.", message="Done. All tests pass."), "done"),
        (PASSED, "ok"),
        (ResultStep(tool="get_user", result="Error: user not found"), "failed"),
    ],
)
def test_a_plain_step_is_settled_without_the_encoder(prose, step, answer):
    assessment = assessed(step, prose)
    assert (assessment.answer, assessment.confident, prose.slots.score.call_count) == (answer, True, 0)


@pytest.mark.parametrize(
    "failure",
    ["fatal: unable to read the index", "Segmentation fault (core dumped)", "bash: frob: command not found", "Killed"],
)
@pytest.mark.parametrize("after", ["", LISTING[:600]], ids=["last", "in the middle"])
def test_a_buried_failure_reaches_the_encoder(prose, failure, after):
    assessment = assessed(ran(f"{LISTING}{failure}\n{after}"), prose)
    assert prose.slots.score.call_count or assessment.answer == "failed"


def test_a_plain_report_that_ends_in_a_question_is_not_settled_as_done(prose):
    assessed(DoneStep(task="Fix it.", message="Done. All tests pass. Shall I push?"), prose)
    assert prose.slots.score.call_count == 1


def test_an_output_that_is_not_read_whole_stays_unsure(prose):
    assert not assessed(ran(LISTING * 3), prose).confident


def test_a_bound_that_the_held_out_rows_cannot_show_settles_nothing(prose):
    strict = DEFAULT.model_copy(update={"result": DEFAULT.result.model_copy(update={"max_error": 0.001})})
    assessed(PASSED, prose, strict)
    assert prose.slots.score.call_count == 1


def test_a_trained_head_is_asked_about_plain_results_too(shipped):
    step = PASSED
    [reading] = shipped.model.score([render(step)], QUESTION)
    vectors = features(render(step), reading)[None]
    model = WithHead(shipped.model, Head(np.array(["ok", "failed"]), vectors, np.array([[0.0, 50.0]]), 1.0, 10.0))
    trained = replace(shipped, model=model, calibrations=Calibrations(None, model.identity))
    assert assessed(step, trained).answer == "failed"
