"""The guard, as one run of an agent sees it. Every method may block, so the hooks call them off the event loop."""

from dataclasses import replace
from typing import Any, get_args

from pydantic_ai import ApprovalRequired, DeferredToolRequests, RunContext, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from guardrail._util.text import as_text
from guardrail.adapters.hosting import caller, context_values
from guardrail.adapters.pydantic_ai.routing import Routing, describe
from guardrail.adapters.pydantic_ai.transcript import Transcript, prompt_text
from guardrail.errors import Refused
from guardrail.guard import Guard
from guardrail.session import Admission, Advice, Call, Session
from guardrail.verdict import DirectCall, Verdict


def plain(value: Any) -> Any:
    """Converts validated arguments or output to JSON, which rules and the log need."""
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _as_in_schema(tool: ToolDefinition, arguments: dict[str, Any]) -> Any:
    """Returns the arguments as the chat model sees them. If the only parameter is a model, they are its fields."""
    given, shown = plain(arguments), describe(tool).properties
    match list(given.items()):
        case [(name, dict(fields))] if shown and name not in shown:
            return fields
        case [(name, dict(fields))] if name in fields and not isinstance(arguments[name], dict):  # named as a field
            return fields
    return given


def _may_defer(output_type: Any) -> bool:
    """Only an agent that lists `DeferredToolRequests` among its outputs can end its run to wait."""
    members = output_type if isinstance(output_type, list | tuple) else get_args(output_type)
    return output_type is DeferredToolRequests or any(map(_may_defer, members))


class GuardedRun:
    def __init__(self, guard: Guard, ctx: RunContext[Any], **options: Any) -> None:
        options |= {
            "conversation": ctx.conversation_id or ctx.run_id,
            "task": Transcript(ctx.messages).task if ctx.prompt is None else prompt_text(ctx.prompt),
            "agent": options["agent"] or (ctx.agent and ctx.agent.name),
            "can_pause": ctx.agent is not None and _may_defer(ctx.agent.output_type),
        }
        self.session = Session(guard, caller=caller.get(), makes_calls=True, **options)
        self.admitted: dict[str, Admission] = {}  # the calls that are running, by id
        self.routing = Routing(self.session)
        self._next_call: DirectCall | None = None
        self._last_result: str | None = None
        self._has_started = self._has_stopped = False
        self._on_reply: Verdict | None = None

    def begin_request(self, ctx: RunContext[Any]) -> ModelResponse | None:
        """Returns a gate's direct call, to take the place of the chat model's reply."""
        transcript = Transcript(ctx.messages)
        for call_id in transcript.denied:
            self.session.refuse_call(call_id)
        if not self._has_started and (ctx.prompt is not None or transcript.is_new_turn):
            advice = self.session.review_request()
            if advice.refusal:
                raise Refused(advice.refusal, advice.reason)
            self._next_call = advice.call
        call, self._next_call, self._has_started = self._next_call, None, True
        return ModelResponse([ToolCallPart(call.call, call.arguments)]) if call else None

    def admit(self, ctx: RunContext[Any], given: ToolCallPart, tool: ToolDefinition, arguments: dict[str, Any]) -> None:
        """Decides a call. To refuse it or ask about it, it raises the host's own exception for that."""
        fields = {"description": tool.description, "context": context_values(ctx.deps, self.session.guard)}
        call = Call(tool.name, _as_in_schema(tool, arguments), given.tool_call_id, fields)
        if ctx.tool_call_approved:
            call = replace(call, is_edited=Transcript(ctx.messages).is_edited(given))
            admission = self.session.resume_call(call, approved=True)
        else:
            admission = self.session.admit(call)
        if admission.waits:
            raise ApprovalRequired({"reason": admission.question})
        if admission.verdict.stops:
            raise ToolFailed(admission.verdict.refusal)
        self.admitted[given.tool_call_id] = admission
        admission.record_run()

    def review(self, admission: Admission, result: str, exit_code: int | None = None) -> Advice:
        """Runs the result gates, and raises ToolFailed to withhold the result."""
        assert admission.call
        advice, self._last_result = self.session.review_result(admission.call, result, exit_code), result
        if advice.refusal:
            raise ToolFailed(advice.refusal)
        self._next_call = advice.call or self._next_call
        return advice

    def stop(self, output: object) -> str | None:
        """Checks the final output, and returns the note that sends the agent back, if any."""
        self._on_reply = self.session.before_stop(_text(output), self._last_result, built_in=isinstance(output, str))
        advice, self._has_stopped = self.session.advise_on_reply(self._on_reply), True
        if advice.refusal:
            raise Refused(advice.refusal, advice.reason)
        self._next_call = advice.call
        return f"`{advice.call.call}` is called next." if advice.call else advice.note

    def finish(self, output: object) -> None:
        """Raises Refused for a rejected reply. This is for `run_stream`, which cannot go back to work."""
        verdict = self._on_reply if self._has_stopped else self.session.before_stop(_text(output), built_in=False)
        if verdict and verdict.stops:
            raise Refused(self.session.guard.policy.message_for(verdict), verdict.reason)


def _text(output: object) -> str:
    return as_text(plain(output))
