"""Gating plain functions and LangChain tools, with langchain-core alone."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

from guardrail._util import threads
from guardrail.decider import Decider
from guardrail.errors import Refused
from guardrail.session import Call, Session
from guardrail.verdict import Verdict

T = TypeVar("T")
Report = Callable[..., None]  # takes a call's outcome, and then its arguments

_PLAIN_VALUES = (str, int, float, bool, list, dict)


def wrap(guard: Decider, tool: T, conversation: str | None) -> T:
    if guard.approver == "interrupt":
        raise TypeError("A wrapped tool cannot pause a graph. Use GuardrailMiddleware, or a callable as the approver.")

    def session_for(config: Any) -> Session:
        thread = ensure_config(config).get("configurable", {}).get("thread_id")
        return Session(guard, conversation=conversation or (None if thread is None else str(thread)), task=None)

    def check(call: Call, config: Any) -> Verdict:
        admission = session_for(config).admit(call)
        if not admission.verdict.stops:
            admission.record_run()
        return admission.verdict

    if isinstance(tool, BaseTool):
        original = tool

        def call_of(tool_input: Any, options: dict[str, Any]) -> Call:
            arguments, fields = _model_arguments(original, tool_input), {"description": original.description}
            return Call(original.name, arguments, options.get("tool_call_id"), fields)

        def check_tool(tool_input: Any, options: dict[str, Any]) -> ToolMessage | str | None:
            if not (verdict := check(call := call_of(tool_input, options), options.get("config"))).stops:
                return None
            return refusal_message(verdict, original.name, call.id) if call.id else verdict.refusal

        def report_tool(outcome: Any, tool_input: Any, *_: Any, **options: Any) -> None:
            session_for(options.get("config")).note_outcome(call_of(tool_input, options), *_result_of(outcome))

        return cast(T, intercepted(original, check_tool, guard, report_tool))
    if not callable(tool):
        raise TypeError(f"Only a function or a LangChain tool can be wrapped, not {type(tool).__name__}.")
    function = tool
    signature = inspect.signature(function)
    named = getattr(function, "func", function)  # a partial has no name of its own

    def call_with(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        name = getattr(named, "__name__", type(named).__name__)
        return Call(name, _bound(signature, args, kwargs), None, {"description": inspect.getdoc(named)})

    def check_function(*args: Any, **kwargs: Any) -> None:
        if (verdict := check(call_with(args, kwargs), None)).stops:
            raise Refused(verdict.refusal, verdict.reason)

    def report_function(outcome: Any, /, *args: Any, **kwargs: Any) -> None:
        session_for(None).note_outcome(call_with(args, kwargs), *_result_of(outcome))

    return cast(T, functools.wraps(function)(_after(check_function, _reporting(function, report_function, guard))))


def refusal_message(verdict: Verdict, name: str, call_id: str) -> ToolMessage:
    return ToolMessage(verdict.refusal, name=name, tool_call_id=call_id, status="error")


def intercepted(
    tool: BaseTool, check: Callable[[Any, dict[str, Any]], Any], guard: Decider, report: Report | None = None
) -> BaseTool:
    """A copy of the tool that calls `check(input, options)` first, and returns its reply in place of running.

    It replaces an earlier check by the same guard, which would count each call twice.
    """
    checker, original = vars(tool).get("guardrail_check", (None, tool))
    tool = original if checker is guard else tool
    copy = tool.model_copy()

    def before(tool_input: Any, *_: Any, **options: Any) -> Any:
        return check(tool_input, options)

    run, arun = (_after(before, _reporting(each, report, guard) if report else each) for each in (tool.run, tool.arun))
    vars(copy).update(guardrail_check=(guard, tool), run=run, arun=arun)
    return copy


def _after(check: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        return check(*args, **kwargs) or function(*args, **kwargs)

    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        return await threads.off_loop(lambda: check(*args, **kwargs)) or await function(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(function) else checked


def _reporting(function: Callable[..., Any], report: Report, guard: Decider) -> Callable[..., Any]:
    """Wraps the function to tell `report` what it returned or raised, if a rule has `after`, `from` or `budget`."""

    def reported(*args: Any, **kwargs: Any) -> Any:
        if not guard.policy.risk.has_memory:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            report(error, *args, **kwargs)
            raise
        report(result, *args, **kwargs)
        return result

    async def reported_async(*args: Any, **kwargs: Any) -> Any:
        if not guard.policy.risk.has_memory:
            return await function(*args, **kwargs)
        try:
            result = await function(*args, **kwargs)
        except Exception as error:
            await threads.off_loop(functools.partial(report, error, *args, **kwargs))
            raise
        await threads.off_loop(functools.partial(report, result, *args, **kwargs))
        return result

    return reported_async if inspect.iscoroutinefunction(function) else reported


def _result_of(outcome: Any) -> tuple[Any, int | None]:
    """A result and its exit code."""
    if isinstance(outcome, ToolMessage):
        return str(outcome.text), 1 if outcome.status == "error" else None
    return (repr(outcome), 1) if isinstance(outcome, Exception) else (outcome, None)


def _bound(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif name not in ("self", "cls") or type(value) in _PLAIN_VALUES:  # a method's own object is no argument
            arguments[name] = value
    return arguments


def _model_arguments(tool: BaseTool, tool_input: Any) -> dict[str, Any]:
    """The arguments that the chat model chose, without those that the host injects."""
    if not isinstance(tool_input, dict):
        return {next(iter(tool.args), "input"): tool_input}
    schema = tool.args_schema
    injected = set(getattr(schema, "model_fields", ())) - set(tool.args)
    return {name: value for name, value in tool_input.items() if name not in injected}
