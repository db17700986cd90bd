"""One tool call, from its risk verdict to its result."""

import copy
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool

from guardrail.adapters.langchain.run import Run, context_values
from guardrail.adapters.langchain.transcript import marked, with_note
from guardrail.errors import StepError
from guardrail.hashing import fingerprint
from guardrail.verdict import Verdict
from guardrail.wrapping import intercepted, refusal_message


class GuardedCall:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._allowed: dict[str, Any] = {}  # the name and arguments that were last allowed
        self._verdict: Verdict | None = None
        self._has_run = False

    def admit(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        """The request to pass on, or the refusal that takes the place of its result."""
        admitted = self._judge(request, may_replace=True)
        if isinstance(admitted, ToolMessage):
            return admitted
        return _WatchedRequest(admitted.tool_call, admitted.tool, admitted.state, admitted.runtime, self)

    def check_final(self, request: ToolCallRequest) -> ToolMessage | None:
        """Called as the tool starts: later middleware may have changed the call since it was judged."""
        if _essence(request) != self._allowed:
            self._record(ran=False)
            if isinstance(refusal := self._judge(request, may_replace=False), ToolMessage):
                return refusal
        self._has_run = True
        self._record(ran=True)
        return None

    def review(self, result: Any) -> Any:
        """Marks a result that the result gate finds to be a failure."""
        if not self._has_run:
            self._record(ran=False)
        if not (self._has_run and isinstance(result, ToolMessage)):
            return result
        call = {"tool": self._allowed["name"], "arguments": self._allowed["args"], "call_id": result.tool_call_id}
        exit_code = result.artifact.get("exit_code") if isinstance(result.artifact, dict) else None
        exit_code = exit_code if isinstance(exit_code, int) else None
        verdict = self._run.decide(self._run.step("result", result=str(result.text), exit_code=exit_code, **call))
        return with_note(result, verdict.reason) if verdict.enforced and verdict.action == "mark_failed" else result

    def _judge(
        self, request: ToolCallRequest, *, may_replace: bool, edited: bool = False
    ) -> ToolCallRequest | ToolMessage:
        run, call = self._run, request.tool_call
        judged, call_id = _essence(request), call["id"] or ""
        try:
            step = run.step(
                "risk",
                tool=call["name"],
                arguments=judged["args"],
                description=request.tool.description if request.tool else None,
                context=context_values(request.runtime.context),
                call_id=call_id,
            )
        except StepError as error:
            return ToolMessage(f"Guardrail refused this call. {error}", tool_call_id=call_id, status="error")
        state = {"tool": call["name"], "arguments": judged["args"]}
        own = None if edited else next(run.own_gates("tool_call", state, call_id), None)
        if own and own.call and may_replace:
            return self._judge(_replaced(request, own.call.call, own.call.arguments), may_replace=False)
        if own and own.stops:
            verdict = own
        elif edited:  # a person wrote this call, which answers an ask but lifts no deny
            verdict = run.guard.settle(step, run.decide(step), approved=True)
        else:
            ruling = run.decide_or_pause(step)
            if ruling.edit and may_replace:
                return self._judge(_replaced(request, **ruling.edit), may_replace=False, edited=True)
            verdict = ruling.verdict
        if verdict.stops:
            return marked(refusal_message(verdict, call["name"], call_id), fingerprint(judged))
        self._allowed, self._verdict = judged, verdict
        return request

    def _record(self, *, ran: bool) -> None:
        if self._verdict:
            self._run.guard.record_run(self._verdict, ran=ran)
            self._verdict = None


@dataclass
class _WatchedRequest(ToolCallRequest):
    """A request whose tool checks the final call. `override` copies it through this constructor, so the check stays."""

    call: GuardedCall

    def __post_init__(self) -> None:
        if self.tool is not None:
            original: BaseTool = vars(self.tool).get("guardrail_original", self.tool)
            watched = intercepted(original, lambda *_: self.call.check_final(self))
            vars(watched)["guardrail_original"] = original
            vars(self)["tool"] = watched


def _essence(request: ToolCallRequest) -> dict[str, Any]:
    return {"name": request.tool_call["name"], "args": copy.deepcopy(request.tool_call["args"])}


def _replaced(request: ToolCallRequest, name: str, args: dict[str, Any]) -> ToolCallRequest:
    tool = next((tool for tool in request.runtime.tools if tool.name == name), None)
    return ToolCallRequest({**request.tool_call, "name": name, "args": args}, tool, request.state, request.runtime)
