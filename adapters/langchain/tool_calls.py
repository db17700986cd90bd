"""One tool call, from its risk verdict to its result."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from guardrail._util.hashing import fingerprint
from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import caller, context_values, setting
from guardrail.adapters.langchain.hook import Hook
from guardrail.adapters.langchain.transcript import MESSAGE, advised, marked, with_call
from guardrail.session import Admission, Call
from guardrail.verdict import DirectCall
from guardrail.wrapping import intercepted, refusal_message

Translate = Callable[[ToolCallRequest, Call], Call]  # adds what is known about the host's own tools


def admit(
    hook: Hook, requests: Sequence[ToolCallRequest], translate: Translate, *, is_last_hook: bool
) -> list["GuardedCall"]:
    """Decides the calls together.

    `is_last_hook` says that no later hook sees the results, and that none can pause once a tool has started.
    """
    calls = [GuardedCall(hook, request, translate, is_last_hook) for request in requests]
    by_id = {call.request.tool_call["id"]: call for call in calls}
    batch = [call.describe(call.request) for call in calls]
    admissions = hook.session.admit_all(batch, lambda direct, call_id: by_id[call_id].describe_instead(direct))
    for call, admission in zip(calls, admissions, strict=True):
        call.take(admission)
    return calls


class GuardedCall:
    def __init__(self, hook: Hook, request: ToolCallRequest, translate: Translate, is_last_hook: bool) -> None:
        self._hook, self._translate, self._is_last_hook = hook, translate, is_last_hook
        self.request, self._written = request, _identity(request)
        self.guard, self._has_run = hook.guard, False

    def describe(self, request: ToolCallRequest) -> Call:
        given, context = request.tool_call, context_values(request.runtime.context, self._hook.guard)
        fields = {"description": request.tool.description if request.tool else None, "context": context}
        return self._translate(request, Call(given["name"], given["args"], given["id"] or "", fields))

    def describe_instead(self, direct: DirectCall) -> Call:
        return self.describe(_replaced(self.request, direct.call, direct.arguments))

    def take(self, admission: Admission) -> None:
        assert admission.call
        if admission.call.arguments is not self.request.tool_call["args"]:
            self.request = _replaced(self.request, admission.call.tool, admission.call.arguments)
        self._admission, self._judged = admission, _identity(self.request)
        self._call = replace(admission.call, is_edited=self._judged != self._written)

    def run(self, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if self._admission.verdict.stops:
            return self._refusal()
        with self._running() as request:
            output = handler(request)
        return self._review(output)

    async def arun(self, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        if self._admission.verdict.stops:
            return self._refusal()
        with self._running() as request:
            output = await handler(request)
        return await off_loop(lambda: self._review(output))

    def check_final(self, request: ToolCallRequest) -> ToolMessage | None:
        """Judges the call again as the tool starts, if later middleware has changed it, and returns any refusal."""
        if _identity(request) != self._judged:
            self._admission.record_run(ran=False)
            self.request, call = request, self.describe(request)
            session = self._hook.unpaused if self._is_last_hook else self._hook.session
            self.take(session.admit_all([call])[0])
        if self._admission.verdict.stops:
            return self._refusal()
        self._has_run = True
        self._admission.record_run()
        return None

    @contextmanager
    def _running(self) -> Iterator[ToolCallRequest]:
        request = self.request
        try:
            with setting(caller, self._hook.session):
                yield _WatchedRequest(request.tool_call, request.tool, request.state, request.runtime, self)
        except GraphInterrupt:  # the tool, an agent in it or later middleware has paused, and the resume comes by here
            self._admission.hold()
            raise
        except Exception as error:
            if self._has_run and not isinstance(error, GraphBubbleUp):
                self._hook.unpaused.note_outcome(self._call, repr(error), exit_code=1)
            raise

    def _refusal(self) -> ToolMessage:
        refusal = marked(refusal_message(self._admission.verdict, self._call.tool, self._call.id or ""), self._judged)
        refusal.response_metadata[MESSAGE] = self.guard.policy.message_for(self._admission.verdict)
        return with_call(refusal, self._call)

    def _review(self, output: Any) -> Any:
        if self._has_run:
            return self._with_results_reviewed(output)
        self._admission.record_run(ran=False)
        return output

    def _with_results_reviewed(self, value: Any) -> Any:
        """Reviews the call's result, which may come alone or anywhere in a command's update, even as a dict."""
        match value:
            case ToolMessage(tool_call_id=self._call.id):
                return self._reviewed(value)
            case {"tool_call_id": self._call.id, "content": _} if "tool" in (value.get("role"), value.get("type")):
                return self._with_results_reviewed(convert_to_messages([value])[0])
            case Command():
                return replace(value, update=self._with_results_reviewed(value.update))
            case dict() if type(value) is dict:
                return {key: self._with_results_reviewed(item) for key, item in value.items()}
            case list() | tuple() if type(value) in (list, tuple):
                return type(value)(map(self._with_results_reviewed, value))
        return value

    def _reviewed(self, result: ToolMessage) -> ToolMessage:
        call, tool = self._call, self.request.tool
        given = result.artifact.get("exit_code") if isinstance(result.artifact, dict) else None
        exit_code = given if isinstance(given, int) else None
        if result.status == "error":
            exit_code = exit_code or 1
        own = self._is_last_hook or bool(tool and tool.return_direct)
        return with_call(
            advised(result, self._hook.unpaused.review_result(call, str(result.text), exit_code, own=own)), call
        )


@dataclass
class _WatchedRequest(ToolCallRequest):
    """A request whose tool checks the final call. `override` copies it through this constructor, so the check stays."""

    call: GuardedCall

    def __post_init__(self) -> None:
        if self.tool is not None:
            vars(self)["tool"] = intercepted(self.tool, lambda *_: self.call.check_final(self), self.call.guard)


def _identity(request: ToolCallRequest) -> str:
    with suppress(RecursionError):  # such a call runs only where the guard merely observes
        return fingerprint([request.tool_call["name"], request.tool_call["args"]])
    return "too deep"


def _replaced(request: ToolCallRequest, name: str, args: dict[str, Any]) -> ToolCallRequest:
    tool = next((tool for tool in request.runtime.tools if tool.name == name), None)
    return ToolCallRequest({**request.tool_call, "name": name, "args": args}, tool, request.state, request.runtime)
