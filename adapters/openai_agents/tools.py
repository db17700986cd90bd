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
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import NOTE
from guardrail.adapters.openai_agents.items import text_of
from guardrail.adapters.openai_agents.run import Call, Run
from guardrail.session import withheld

RunOf = Callable[[RunContextWrapper[Any]], Run]


def guarded_function(tool: FunctionTool, run_of: RunOf, *, can_pause: bool) -> FunctionTool:
    def call_in(ctx: ToolContext[Any]) -> Call:
        arguments = ctx.tool_arguments.strip() or "{}"
        with suppress(ValueError):  # then the guard says what is wrong with it
            arguments = json.loads(arguments)
        return Call(ctx.tool_call_id, tool.qualified_name, arguments, tool.description)

    async def needs_approval(ctx: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        own = await evaluate_function_tool_approval(tool, ctx, json.dumps(arguments), call_id)
        call = Call(call_id, tool.qualified_name, arguments, tool.description)
        run = run_of(ctx)
        waits = await pauses(run, call, anyway=own.outcome == "require_approval")
        if tool._is_agent_tool and not waits:  # if that agent pauses, the resume comes through here again
            await off_loop(lambda: run.hold(call))
        return waits

    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        ctx, run = data.context, run_of(data.context)
        if not await value_of(tool.is_enabled, ctx, data.agent):  # the SDK checks again for the original only
            return ToolGuardrailFunctionOutput.reject_content(f"The tool {tool.name} is disabled.")
        admission = await off_loop(lambda: run.clear(call_in(ctx)))
        execution = ctx.run_config and ctx.run_config.tool_execution
        pause_follows = admission.waits and execution and execution.pre_approval_tool_input_guardrails
        if admission.verdict.stops and not pause_follows:
            return ToolGuardrailFunctionOutput.reject_content(admission.verdict.refusal)
        return ToolGuardrailFunctionOutput.allow()

    async def invoke(ctx: ToolContext[Any], arguments: str) -> Any:
        """Also hides the SDK's invoker, with which any call that leaves out a default would pause, unjudged."""
        if admission := run_of(ctx).memory.admissions.get(call_in(ctx).key):
            if admission.verdict.stops:
                return admission.verdict.refusal
            await off_loop(admission.record_run)
        return await tool.on_invoke_tool(ctx, arguments)

    async def review(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        run, call = run_of(data.context), call_in(data.context)
        if isinstance(call.arguments, dict) and data.context.tool_call:
            text = text_of(ItemHelpers.tool_call_output_item(data.context.tool_call, data.output)["output"])
            if (output := await reviewed(run, call, data.output, text)) is not data.output:
                return ToolGuardrailFunctionOutput.reject_content(output)
        return ToolGuardrailFunctionOutput.allow()

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = invoke
    guarded.needs_approval = needs_approval if can_pause else tool.needs_approval
    guarded.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ToolInputGuardrail(check, "guardrail")]
    guarded.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), ToolOutputGuardrail(review, "guardrail")]
    return guarded


async def pauses(run: Run, call: Call, *, anyway: bool) -> bool:
    """`anyway` is the tool's own `needs_approval`. Nobody is asked about a call that is denied."""
    admission = await off_loop(lambda: run.admit(call))
    if waits := admission.waits or (anyway and not admission.verdict.stops):
        await off_loop(lambda: run.hold(call))
    return waits


async def reviewed(run: Run, call: Call, output: Any, text: str, exit_code: int | None = None) -> Any:
    """The output, or the text to send in its place."""
    verdict = await off_loop(lambda: run.review(call, text, exit_code))
    if verdict and verdict.stops:
        return withheld("this result", verdict)
    if verdict and verdict.action == "mark_failed":
        if isinstance(output, str):
            return f"{output}\n\n{NOTE}{verdict.reason}"
        run.note(f"About `{call.tool}` ({call.id}): {verdict.reason}")
    return output


async def value_of(setting: Any, *arguments: Any) -> Any:
    """The SDK takes values, functions and coroutine functions alike."""
    value = setting(*arguments) if callable(setting) else setting
    return await value if inspect.isawaitable(value) else value
