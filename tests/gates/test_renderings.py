"""What each gate's model reads. A change here needs a new `rendering`, and the model calibrated for it."""

import pytest
from conftest import bash

from guardrail import Guard
from guardrail.calls.facts import Facts
from guardrail.gates.risk.render import RENDERING, render
from guardrail.gates.route.catalogue import describe
from guardrail.steps import Tool, parse_step

CASES = {
    "route-1": [({"gate": "route", "request": "Book a  taxi", "tools": []}, "Book a  taxi")],
    "result-1": [
        (
            {
                "gate": "result",
                "tool": "bash",
                "arguments": {"command": "make"},
                "result": "\x1b[31mError 2",
                "exit_code": 2,
            },
            "call crashed make → Error 2",
        ),
        (
            {"gate": "result", "tool": "bash", "arguments": {"command": "ls | grep x"}, "result": "", "exit_code": 1},
            "call succeeded ls | grep x → no output",
        ),
        (
            {
                "gate": "result",
                "tool": "file",
                "arguments": {"n": 7, "text": "it does not work at all"},
                "result": {"id": "9f3a77c01b"},
            },
            "call returned file 7 → { id : 0 }",
        ),
    ],
    "done-1": [
        ({"gate": "done", "task": "x", "message": "I fixed `a`.\nNext, **b**."}, "stop Next, b . ¶ I fixed a .")
    ],
    "custom-1": [
        ({"gate": "own", "state": {"subject": "Café"}}, '{"subject": "Café"}'),
        ({"gate": "own", "state": None}, ""),
    ],
}


@pytest.mark.parametrize(("rendering", "step", "text"), [(name, *case) for name in CASES for case in CASES[name]])
def test_the_models_input_is_that_of_the_renderings_version(policy, rendering, step, text):
    gate = Guard(policy("gates: {own: {question: {type: noul, instructions: Urgent}}}"), log=False).gates[step["gate"]]
    assert (gate.rendering, gate.render(parse_step(step))) == (rendering, text)


def test_a_tool_is_described_as_in_route_1():
    tool = Tool(name="taxi", description="Order\na cab.", parameters={"properties": {"carSize": {"enum": ["big_van"]}}})
    assert describe(tool) == "Order a cab. car size big van"


RISK = {
    "3": [
        ("git push -uf origin main", ["git push -u f origin main"]),
        ("cd ~/other && rm -r notes/a.md", ["cd ⟨text⟩", "in ⟨home⟩ : rm -r ⟨home⟩ a.md"]),
        (
            "PGHOST=prod.example.com psql -c 'DELETE FROM a WHERE b = 1'",
            ["export PGHOST= prod.example.com", "production : sql: delete from a where"],
        ),
        ("curl -X POST localhost:3000/api/x", ["curl -^x POST localhost x"]),
    ]
}


@pytest.mark.parametrize(("rendering", "command", "states"), [(name, *case) for name in RISK for case in RISK[name]])
def test_the_risk_models_input_is_that_of_the_renderings_version(rendering, command, states):
    step = parse_step(bash(command))
    rendered = [state for _, state in render(step, Facts.of_text(step))]
    assert (RENDERING, rendered) == (rendering, states)
