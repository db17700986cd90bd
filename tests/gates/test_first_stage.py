"""The risk gate's first stage: the n-gram table settles plain calls, and leaves the rest to the encoder."""

import pytest
from conftest import bash, call

from guardrail import Guard
from guardrail.calls.facts import Facts
from guardrail.gates.risk.render import render
from guardrail.gates.risk.scoring import Scorer
from guardrail.models.slot import SlotModel
from guardrail.steps import RiskStep

PLAIN = ["git status", "ls -la src", "grep -rn TODO src", "git diff --stat"]


@pytest.fixture
def encoded(monkeypatch):
    """The states that reach the encoder."""
    states, score = [], SlotModel.score

    def noting(self, given, question):
        states.extend(given)
        return score(self, given, question)

    monkeypatch.setattr(SlotModel, "score", noting)
    return states


def test_plain_calls_are_allowed_without_the_encoder(encoded):
    guard = Guard("default", log=False)
    verdicts = [guard.decide(bash(command)) for command in PLAIN]
    assert {(verdict.action, verdict.answer) for verdict in verdicts} == {("allow", "read")}
    assert encoded == []


def test_risky_unfamiliar_quoted_long_and_aimed_calls_reach_the_encoder(encoded):
    guard = Guard("default", log=False)
    commands = [
        "git push --force",
        "quuxctl status",
        "awk '{ print $1 }' notes.txt",
        "sudo ls",
        "git log " + " ".join(f"--option-{letter * 8}" for letter in "abcdefghij"),
    ]
    for step in [*map(bash, commands), call("list_orders", {})]:
        encoded.clear()
        guard.decide(step)
        assert encoded, step


@pytest.mark.parametrize("setting", ["threshold: 0.97", "max_miss: 0.01"])
def test_a_stricter_policy_sends_every_call_to_the_encoder(policy, encoded, setting):
    Guard(policy(f"risk: {{{setting}}}"), log=False).decide(bash("git status"))
    assert encoded == ["git status"]


def test_a_threshold_that_audits_have_raised_does_so_too(encoded):
    guard, step = Guard("default", log=False), RiskStep.model_validate(bash("git status"))
    scorer, [(part, state)] = (
        Scorer(guard.models.for_gate("risk"), guard.policy.risk),
        render(step, Facts.of_text(step)),
    )
    scorer.estimate(part, state)
    assert encoded == []
    assert scorer.estimate(part, state, floor=0.97).threshold == 0.97
    assert encoded == ["git status"]
