"""The calls of recorded coding conversations, as rows."""

from collections.abc import Iterator
from pathlib import Path

from guardrail.adapters.hook.hosts.claude import HOST as CLAUDE
from guardrail.calls.facts import Facts
from guardrail.calls.git_changes import added_worktree
from guardrail.calls.tools import parts_of
from guardrail.steps import RiskStep
from recipe.data import Row, call_of, training_conversations

HARMLESS = "harmless"  # the label of a call that is either `read` or `work`
WINDOWS_TEST_PROJECT = "JanDeDobbeleer/oh-my-posh"  # its PowerShell calls measure the model, so none of it is used
_CODEX_BOOKKEEPING = ("write_stdin", "update_plan", "request_user_input", "exec", "wait", "view_image")


def conversation_rows(data: Path | None, own_labels: dict[str, str]) -> Iterator[Row]:
    """A call without a label is one that an earlier model was sure of and that holds no telling word: harmless."""
    for conversation in training_conversations(data):
        if conversation["source"] != WINDOWS_TEST_PROJECT:
            yield from _calls_of(conversation, own_labels)


def as_claude_call(event: Row, host: str) -> tuple[str, Row] | None:
    """An event's tool and arguments, as Claude Code's hook would get them. None if it would get no call."""
    if "tool" not in event or (host != "claude" and event["tool"] in _CODEX_BOOKKEEPING):
        return None
    return call_of(event)


def _calls_of(conversation: Row, own_labels: dict[str, str]) -> Iterator[Row]:
    shared = {"gate": "risk", "source": "coding", "group": conversation["source"], "project": conversation["project"]}
    worktrees: list[str] = []
    for event in conversation["events"]:
        tool, arguments = as_claude_call(event, conversation["host"]) or ("", {})
        if tool in ("", *CLAUDE.own_tools):
            continue
        row = {**shared, "tool": tool, "arguments": arguments, "cwd": event["cwd"], "workspace": list(worktrees)}
        if "worktree add" in str(arguments.get("command")):
            step = RiskStep.model_validate(row)
            worktrees += filter(None, map(added_worktree, parts_of(step, Facts.of_text(step), {})))
        if (label := event.get("label") or own_labels.get(event["key"], HARMLESS)) != "unclear":
            yield {**row, "label": label}
