"""Guarded copies of the shell, patch and custom tools. They take no guardrails, so their executors are wrapped."""

import copy
from collections.abc import Callable
from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    CustomTool,
    LocalShellTool,
    RunContextWrapper,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    Tool,
)

from guardrail._util.threads import off_loop
from guardrail.adapters.openai_agents.run import AgentTurn
from guardrail.adapters.openai_agents.tools import TurnOf, value_of
from guardrail.session import Call


def guarded_native(tool: Tool, turn_of: TurnOf, *, can_pause: bool) -> Tool | None:
    """Returns a guarded copy of the tool, or None if it cannot be guarded."""
    guarded: Any = copy.copy(tool)

    def call_in(given: Any, call_id: str) -> Call:
        if isinstance(tool, ShellTool):
            return Call(tool.name, {"commands": given.commands}, call_id)
        if isinstance(tool, ApplyPatchTool):
            return Call(tool.name, {"patch": _patch(given)}, call_id)
        return Call(tool.name, {"input": given}, call_id, {"description": getattr(tool, "description", None)})

    async def needs_approval(ctx: RunContextWrapper[Any], given: Any, call_id: str) -> bool:
        own, turn = await value_of(vars(tool)["needs_approval"], ctx, given, call_id), turn_of(ctx)
        return await off_loop(lambda: turn.pauses(call_in(given, call_id), anyway=bool(own)))

    match tool:
        case ShellTool(executor=executor) if executor:
            guarded.executor = lambda request: _execute(
                turn_of(request.ctx_wrapper),
                call_in(request.data.action, request.data.call_id),
                lambda: executor(request),
                _shell_refusal,
            )
        case ApplyPatchTool(editor=editor):
            guarded.editor = _Editor(
                lambda change: _execute(
                    turn_of(change.ctx_wrapper),
                    call_in(change, change.call_id),
                    lambda: getattr(editor, change.type)(change),
                    lambda text: ApplyPatchResult("failed", text),
                )
            )
        case CustomTool(on_invoke_tool=invoke):
            guarded.on_invoke_tool = lambda ctx, text: _execute(
                turn_of(ctx), call_in(text, ctx.tool_call_id), lambda: invoke(ctx, text), str
            )
        case LocalShellTool(executor=execute):  # it has no approvals, so an ask that would pause is refused
            guarded.executor = lambda request: _execute(
                turn_of(request.ctx_wrapper), _local_call(tool.name, request.data), lambda: execute(request), str
            )
        case _:
            return None
    if can_pause and hasattr(tool, "needs_approval"):
        guarded.needs_approval = needs_approval
    return guarded  # type: ignore[no-any-return]


async def _execute(turn: AgentTurn, call: Call, execute: Callable[[], Any], refusal: Callable[[str], Any]) -> Any:
    if (verdict := (await off_loop(lambda: turn.start(call))).verdict).stops:
        return refusal(verdict.refusal)
    output = await value_of(execute)
    return await off_loop(lambda: turn.review(call, output, *_text_and_exit_code(output)))


def _text_and_exit_code(output: Any) -> tuple[str, int | None]:
    match output:
        case ShellResult(output=outputs):
            text = "\n".join(filter(None, (stream for one in outputs for stream in (one.stdout, one.stderr))))
            return text, outputs[-1].exit_code if outputs else None
        case ApplyPatchResult():
            return output.output or "", int(output.status == "failed")
    return "" if output is None else str(output), None


class _Editor:
    def __init__(self, apply: Callable[[Any], Any]) -> None:
        self.create_file = self.update_file = self.delete_file = apply


def _patch(change: ApplyPatchOperation) -> str:
    """Writes the change in the patch format that the risk gate reads."""
    verb = {"create_file": "Add File", "update_file": "Update File", "delete_file": "Delete File"}[change.type]
    move = f"*** Move to: {change.move_to}\n" if change.move_to else ""
    return f"*** {verb}: {change.path}\n{move}{change.diff or ''}"


def _local_call(name: str, data: Any) -> Call:
    action = data.action
    given = {"command": action.command, "workdir": action.working_directory, "env": action.env}
    return Call(name, {key: value for key, value in given.items() if value}, data.call_id)


def _shell_refusal(text: str) -> ShellResult:
    return ShellResult([ShellCommandOutput(stderr=text, outcome=ShellCallOutcome("exit", 1))])
