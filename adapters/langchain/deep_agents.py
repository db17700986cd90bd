"""The tools that deep agents bring along: their to-do list, their virtual files and their sub-agents."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool

from guardrail.guard import Guard
from guardrail.session import Call
from guardrail.steps import RiskStep
from guardrail.verdict import Cause, Verdict

_TODOS = "langchain.agents.middleware.todo"
_FILES = "deepagents.middleware.filesystem"
_SUB_AGENTS = "deepagents.middleware.subagents"
_GUESSES = (Cause.MODEL, Cause.DOUBT, Cause.TIGHTENED, Cause.LOSS, Cause.NO_COPY, Cause.PRODUCTION)
_UNGUARDED = (
    "It would start a sub-agent that Guardrail cannot guard in this version of deepagents. Upgrade Guardrail, or "
    "install an earlier deepagents."
)


def is_built_in(tool: BaseTool) -> bool:
    return _home_of(tool) in (_TODOS, _FILES, _SUB_AGENTS)


def translate(tool: BaseTool | None, call: Call, guard: Guard, middleware: AgentMiddleware[Any, Any]) -> Call:
    """The call, with what its tool really touches. `middleware` is added to a sub-agent that it would start."""
    home = _home_of(tool)
    if home == _TODOS:
        return replace(call, amend=_cleared("It only changes the agent's to-do list."))
    if home == _FILES:
        return _on_its_backend(call, getattr(_closure(tool.func).get("self"), "backend", None), guard)  # type: ignore[union-attr]
    if home == _SUB_AGENTS:
        try:
            is_guarded = _guard_sub_agent(tool, str(call.arguments.get("subagent_type")), middleware)
        except (KeyError, TypeError):
            return replace(call, amend=_refused)
        return replace(call, amend=_cleared("It starts a sub-agent, whose calls are guarded.")) if is_guarded else call
    return call


def _guard_sub_agent(tool: Any, name: str, middleware: AgentMiddleware[Any, Any]) -> bool:
    """Adds the middleware to a sub-agent, or returns False if its user has compiled it.

    deepagents offers no way to reach its sub-agents, so this goes through the tool's closure.
    """
    names = _closure(_closure(tool.func)["_validate_and_prepare_state"])
    specs, builder = names["subagents_by_name"], _closure(names["_select_subagent"])
    if name not in specs or "runnable" in (spec := specs[name]):
        return False
    if not any(isinstance(each, type(middleware)) for each in spec.get("middleware", ())):
        spec = {**spec, "middleware": [*spec.get("middleware", ()), middleware]}
        builder["subagent_graphs"][name] = builder["_compile_spec"](spec)["runnable"]
        specs[name] = spec
    return True


def _on_its_backend(call: Call, backend: Any, guard: Guard) -> Call:
    from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend

    key = "file_path" if "file_path" in call.arguments else "path"
    path = "/" + str(call.arguments.get(key) or "").lstrip("/")
    while isinstance(backend, CompositeBackend):
        routes = [route for route in backend.routes if f"{path}/".startswith(route.rstrip("/") + "/")]
        route = max(routes, key=len, default=None) if call.tool != "execute" else None
        backend = backend.routes[route] if route else backend.default
        path = path[len(route.rstrip("/")) :] or "/" if route else path
    is_virtual = isinstance(backend, StateBackend) or (isinstance(backend, StoreBackend) and call.tool != "delete")
    if is_virtual and call.tool != "execute":
        return replace(call, amend=_cleared("It works on the agent's virtual files, and touches no disk."))
    if not isinstance(backend, FilesystemBackend):
        return call
    fields = {**call.fields, "cwd": str(backend.cwd)}
    if call.tool == "execute" or not backend.virtual_mode:
        return replace(call, fields=fields)

    def as_written_too(verdict: Verdict) -> Verdict:
        """A rule may name the virtual path."""
        if verdict.action == "deny" or not guard.policy.risk.rules:
            return verdict
        written = guard.rehearse(RiskStep(tool=call.tool, arguments=call.arguments, **fields))
        is_stricter = written.action == "deny" or (written.action == "ask" and verdict.decided_by != "rule")
        return written if written.cause is Cause.RULE and is_stricter else verdict

    on_disk = {**call.arguments, key: os.path.normpath(f"{backend.cwd}{path}")}
    return replace(call, fields={**fields, "arguments": on_disk}, amend=as_written_too)


def _cleared(reason: str) -> Callable[[Verdict], Verdict]:
    """Returns an amendment that allows a call, unless a rule has decided it or it surely shows a secret."""

    def amend(verdict: Verdict) -> Verdict:
        if verdict.cause not in _GUESSES or (verdict.answer == "secret" and verdict.confident):
            return verdict
        sure = verdict.but(action="allow", confident=True, for_judge=False, answer="work", probabilities={})
        return sure.but(decided_by="rule", cause=Cause.RULE, reason=reason)

    return amend


def _refused(verdict: Verdict) -> Verdict:
    return verdict.but(action="deny", decided_by="fallback", cause=Cause.FAULT, reason=_UNGUARDED, for_judge=False)


def _home_of(tool: BaseTool | None) -> str | None:
    return getattr(getattr(tool, "func", None), "__module__", None)


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals)
