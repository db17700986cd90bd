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
from guardrail.session import Session
from guardrail.verdict import Verdict

T = TypeVar("T")


def wrap(guard: Decider, tool: T, conversation: str | None) -> T:
    if guard.approver == "interrupt":
        raise TypeError("A wrapped tool cannot pause a graph. Use GuardrailMiddleware, or a callable as the approver.")

    def check(name: str, description: str | None, arguments: dict[str, Any], config: Any, call_id: Any) -> Verdict:
        thread = ensure_config(config).get("configurable", {}).get("thread_id")
        own = conversation or (None if thread is None else str(thread))
        session = Session(guard, conversation=own, task=None)
        admission = session.before_call(name, arguments, call_id, description=description)
        if not admission.verdict.stops:
            admission.record_run()
        return admission.verdict

    if isinstance(tool, BaseTool):
        original = tool

        def check_tool(tool_input: Any, options: dict[str, Any]) -> ToolMessage | str | None:
            call_id = options.get("tool_call_id")
            arguments = _model_arguments(original, tool_input)
            verdict = check(original.name, original.description, arguments, options.get("config"), call_id)
            if not verdict.stops:
                return None
            return refusal_message(verdict, original.name, call_id) if call_id else verdict.refusal

        return cast(T, intercepted(original, check_tool, guard))
    if not callable(tool):
        raise TypeError(f"Only a function or a LangChain tool can be wrapped, not {type(tool).__name__}.")
    function = tool
    signature = inspect.signature(function)
    named = getattr(function, "func", function)  # a partial has no name of its own

    def check_function(*args: Any, **kwargs: Any) -> None:
        name = getattr(named, "__name__", type(named).__name__)
        verdict = check(name, inspect.getdoc(named), _bound(signature, args, kwargs), None, None)
        if verdict.stops:
            raise Refused(verdict.refusal)

    return cast(T, functools.wraps(function)(_after(check_function, function)))


def refusal_message(verdict: Verdict, name: str, call_id: str) -> ToolMessage:
    return ToolMessage(verdict.refusal, name=name, tool_call_id=call_id, status="error")


def intercepted(tool: BaseTool, check: Callable[[Any, dict[str, Any]], Any], guard: Decider) -> BaseTool:
    """A copy of the tool that calls `check(input, options)` first, and returns its reply in place of running.

    It replaces an earlier check by the same guard, which would count each call twice.
    """
    checker, original = vars(tool).get("guardrail_check", (None, tool))
    tool = original if checker is guard else tool
    copy = tool.model_copy()

    def before(tool_input: Any, *_: Any, **options: Any) -> Any:
        return check(tool_input, options)

    vars(copy).update(guardrail_check=(guard, tool), run=_after(before, tool.run), arun=_after(before, tool.arun))
    return copy


def _after(check: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        return check(*args, **kwargs) or function(*args, **kwargs)

    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        return await threads.off_loop(lambda: check(*args, **kwargs)) or await function(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(function) else checked


def _bound(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif name not in ("self", "cls"):
            arguments[name] = value
    return arguments


def _model_arguments(tool: BaseTool, tool_input: Any) -> dict[str, Any]:
    """The arguments that the chat model chose, without those that the host injects."""
    if not isinstance(tool_input, dict):
        return {next(iter(tool.args), "input"): tool_input}
    schema = tool.args_schema
    injected = set(getattr(schema, "model_fields", ())) - set(tool.args)
    return {name: value for name, value in tool_input.items() if name not in injected}
