"""The content of a credential file reaches neither the log nor the judge, whichever gate is given it."""

import json

import pytest
from systems import needs_symlinks

from guardrail import Guard, RiskStep
from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.session import Session

CONTENT = "plum orchard behind the mill"  # nothing that redaction would find
GATES = """
audit: 1
gates:
  shown: {when: tool_result, question: {type: noul, instructions: "Is it rude?"}, actions: {yes: deny}}
  made: {when: tool_call, question: {type: noul, instructions: "Is it rude?"}}
"""


@pytest.fixture
def judge():
    return ScriptedModel(replies=[answers("false")] * 3, judges=True)


@pytest.fixture
def guard(policy, project, judge):
    (project / ".env").write_text(CONTENT)
    (project / "notes.txt").symlink_to(".env")
    return Guard(policy(GATES), judge=judge)


def seen(guard, judge):
    return json.dumps(list(guard.log.rows())) + str(judge.prompts)


@pytest.mark.parametrize("conversation", ["c", None])
@pytest.mark.parametrize("result", [CONTENT, {"lines": [CONTENT]}])
@pytest.mark.parametrize("path", [".env", pytest.param("notes.txt", marks=needs_symlinks)])
def test_a_credential_files_content_is_withheld_from_an_own_gate(guard, judge, project, path, result, conversation):
    Session(guard, conversation=conversation, cwd=project).after_call("read_file", {"path": path}, result)
    guard.custom("shown", result, conversation=conversation)
    guard.done("Read it", "I have read it.", last_result=result, conversation=conversation)
    assert "orchard" not in seen(guard, judge)
    assert [row["verdict"]["decided_by"] for row in guard.log.rows(gate="shown")] == ["fallback"] * 2


def test_any_other_result_goes_to_the_judge(guard, judge, project):
    assert Session(guard, cwd=project).after_call("read_file", {"path": "README.md"}, CONTENT) is None
    assert "orchard" in str(judge.prompts)


def test_a_state_that_holds_the_call_and_its_result_is_withheld(guard, judge):
    guard.custom("shown", {"tool": "bash", "arguments": {"command": "cat .env"}, "output": CONTENT})
    assert "orchard" not in seen(guard, judge)


@pytest.mark.parametrize("path", [".env", pytest.param("notes.txt", marks=needs_symlinks)])
def test_what_a_call_writes_to_a_credential_file_is_withheld(guard, judge, project, path):
    call = {"tool": "write_file", "arguments": {"path": path, "content": CONTENT}}
    guard.custom("made", call, from_call=RiskStep(**call, cwd=project))
    assert "orchard" not in seen(guard, judge)
