"""Guarded copies of function tools, which include those of local MCP servers and agents that run as tools."""

import copy
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agents import (
    FunctionTool,
    ItemHelpers,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
)
from agents.tool import default_tool_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import setting
from guardrail.adapters.openai_agents.items import text_of
from guardrail.adapters.openai_agents.run import AgentTurn, running
from guardrail.session import Call

TurnOf = Callable[[RunContextWrapper[Any]], AgentTurn]


def guarded_function(tool: FunctionTool, turn_of: TurnOf, *, can_pause: bool) -> FunctionTool:
    def call_with(arguments: Any, call_id: str) -> Call:
        return Call(tool.qualified_name, arguments, call_id, {"description": tool.description})

    def call_in(ctx: ToolContext[Any]) -> Call:
        arguments = ctx.tool_arguments.strip() or "{}"
        with suppress(ValueError, RecursionError):  # then the guard says what is wrong with it
            arguments = json.loads(arguments)
        return call_with(arguments, ctx.tool_call_id)

    async def needs_approval(ctx: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        own, turn = await evaluate_function_tool_approval(tool, ctx, json.dumps(arguments), call_id), turn_of(ctx)
        anyway = own.outcome == "require_approval"
        return await off_loop(lambda: turn.pauses(call_with(arguments, call_id), anyway=anyway))

    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        turn, call = turn_of(data.context), call_in(data.context)
        if not await value_of(tool.is_enabled, data.context, data.agent):  # the SDK checks again for the original only
            return ToolGuardrailFunctionOutput.reject_content(f"The tool {tool.name} is disabled.")
        if not turn.is_about_to_pause(call) and (verdict := (await off_loop(lambda: turn.clear(call))).verdict).stops:
            return ToolGuardrailFunctionOutput.reject_content(verdict.refusal)
        return ToolGuardrailFunctionOutput.allow()

    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        """Runs the tool. It hides the SDK's invoker, with which a call that omits a default would pause unjudged."""
        turn = turn_of(ctx)
        admission = await off_loop(lambda: turn.start(call_in(ctx)))
        if admission.verdict.stops:
            return admission.verdict.refusal
        with setting(running, (*running.get(), admission)):
            return await tool.on_invoke_tool(ctx, arguments)

    async def review(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        turn, call = turn_of(data.context), call_in(data.context)
        if isinstance(call.arguments, dict) and data.context.tool_call:
            text = text_of(ItemHelpers.tool_call_output_item(data.context.tool_call, data.output)["output"])
            exit_code = 1 if text == default_tool_error_function(data.context, Exception()) else None  # it raised
            if (output := await off_loop(lambda: turn.review(call, data.output, text, exit_code))) is not data.output:
                return ToolGuardrailFunctionOutput.reject_content(output)
        return ToolGuardrailFunctionOutput.allow()

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = invoke
    guarded.needs_approval = needs_approval if can_pause else tool.needs_approval
    guarded.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ToolInputGuardrail(check, "guardrail")]
    guarded.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), ToolOutputGuardrail(review, "guardrail")]
    return guarded


async def value_of(given: Any, *arguments: Any) -> Any:
    """The SDK takes values, functions and coroutine functions alike."""
    value = given(*arguments) if callable(given) else given
    return await value if inspect.isawaitable(value) else value
