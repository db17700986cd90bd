"""One tool call, from its risk verdict to its result."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from guardrail._util.hashing import fingerprint
from guardrail.adapters.hosting import context_values
from guardrail.adapters.langchain.run import Run
from guardrail.adapters.langchain.transcript import marked, with_note, withheld
from guardrail.errors import StepError
from guardrail.verdict import Verdict
from guardrail.wrapping import intercepted, refusal_message


class GuardedCall:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._allowed: dict[str, Any] = {}  # the name and arguments that were last allowed
        self._verdict: Verdict | None = None
        self._has_run = self._returns_directly = False
        self._call_id: str | None = None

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
        self._has_run, self._call_id = True, request.tool_call["id"]
        self._returns_directly = bool(request.tool and request.tool.return_direct)
        self._record(ran=True)
        return None

    def review(self, result: Any) -> Any:
        """Puts the call's result through the result gate, also where it comes inside a `Command`."""
        if not self._has_run:
            self._record(ran=False)
        elif isinstance(result, ToolMessage):
            return self._reviewed(result)
        elif isinstance(result, Command) and isinstance(result.update, dict):
            messages = result.update.get("messages")
            if isinstance(messages, list):
                reviewed = [
                    self._reviewed(m) if getattr(m, "tool_call_id", 0) == self._call_id else m for m in messages
                ]
                return replace(result, update={**result.update, "messages": reviewed})
        return result

    def _reviewed(self, result: ToolMessage) -> ToolMessage:
        run, text = self.run, str(result.text)
        call = {"tool": self._allowed["name"], "arguments": self._allowed["args"], "call_id": self._call_id}
        exit_code = result.artifact.get("exit_code") if isinstance(result.artifact, dict) else None
        verdict = run.decide(
            run.step("result", result=text, exit_code=exit_code if isinstance(exit_code, int) else None, **call)
        )
        # Where no later hook sees the result. A pause here would run the tool again, so an ask withholds it.
        is_last_chance = self._returns_directly or not run.can_pause
        own = run.own_gates("tool_result", text, self._call_id) if is_last_chance else None
        if own and own.stops:
            return withheld(result, own)
        return with_note(result, verdict.reason) if verdict.enforced and verdict.action == "mark_failed" else result

    def _judge(
        self, request: ToolCallRequest, *, may_replace: bool, edited: bool = False
    ) -> ToolCallRequest | ToolMessage:
        run, call = self.run, request.tool_call
        judged, call_id = _essence(request), call["id"] or ""
        try:
            step = run.step(
                "risk",
                tool=call["name"],
                arguments=judged["args"],
                description=request.tool.description if request.tool else None,
                context=context_values(request.runtime.context, run.guard),
                task=run.users_task,
                call_id=call_id,
            )
        except StepError as error:
            return ToolMessage(f"Guardrail refused this call. {error}", tool_call_id=call_id, status="error")
        state = {"tool": call["name"], "arguments": judged["args"]}
        own = run.own_gates_or_pause("tool_call", state, call_id)
        if own and own.call and may_replace:
            return self._judge(_replaced(request, own.call.call, own.call.arguments), may_replace=False)
        if own and own.stops:
            verdict = own
        elif edited:
            verdict = run.decide_edited(step)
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
            self.run.guard.record_run(self._verdict, ran=ran)
            self._verdict = None


@dataclass
class _WatchedRequest(ToolCallRequest):
    """A request whose tool checks the final call. `override` copies it through this constructor, so the check stays."""

    call: GuardedCall

    def __post_init__(self) -> None:
        if self.tool is not None:
            vars(self)["tool"] = intercepted(self.tool, lambda *_: self.call.check_final(self), self.call.run.guard)


def _essence(request: ToolCallRequest) -> dict[str, Any]:
    return {"name": request.tool_call["name"], "args": copy.deepcopy(request.tool_call["args"])}


def _replaced(request: ToolCallRequest, name: str, args: dict[str, Any]) -> ToolCallRequest:
    tool = next((tool for tool in request.runtime.tools if tool.name == name), None)
    return ToolCallRequest({**request.tool_call, "name": name, "args": args}, tool, request.state, request.runtime)
