"""The guard, as one run of an agent sees it. Every method may block, so the hooks call them off the event loop."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_core import to_jsonable_python

from guardrail._util.text import as_text
from guardrail.adapters.hosting import context_values
from guardrail.adapters.paused import PausedCalls
from guardrail.adapters.pydantic_ai.transcript import Transcript, prompt_text
from guardrail.errors import Refused
from guardrail.guard import Guard
from guardrail.session import SHOW_ALL_TOOLS, Admission, Offer, Session, withheld
from guardrail.steps import Tool
from guardrail.verdict import DirectCall, Verdict

caller: ContextVar["Run | None"] = ContextVar("guardrail_caller", default=None)


def describe(tool: ToolDefinition) -> Tool:
    return Tool(name=tool.name, description=tool.description, parameters=tool.parameters_json_schema)


def plain(value: Any) -> Any:
    """Validated arguments and outputs hold models, enums and paths; rules and the log need JSON."""
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def _as_in_schema(tool: ToolDefinition, arguments: dict[str, Any]) -> Any:
    """A tool's only parameter, if it is a model, is shown to the chat model as its fields. So it is to the guard."""
    given, shown = plain(arguments), describe(tool).properties
    match list(given.items()):
        case [(name, dict(fields))] if shown and name not in shown:
            return fields
        case [(name, dict(fields))] if name in fields and not isinstance(arguments[name], dict):  # named as a field
            return fields
    return given


class Run(Session):
    def __init__(self, guard: Guard, ctx: RunContext[Any], **shared: Any) -> None:
        self._caller = caller.get()  # an agent that a tool starts belongs to its caller's conversation
        self._task = Transcript(ctx.messages).task if ctx.prompt is None else prompt_text(ctx.prompt)
        self.conversation: str | None = self._caller.conversation if self._caller else ctx.conversation_id or ctx.run_id
        self.users_task: str = self._caller.users_task if self._caller else self._task
        shared["agent"] = shared["agent"] or (ctx.agent and ctx.agent.name)
        super().__init__(guard, conversation=self.conversation, task=self._task, **shared)
        self.admitted: dict[str, Admission] = {}  # the calls that are running, by id
        self.offer: Offer | None = None
        self._next_call: DirectCall | None = None
        self._last_result: str | None = None
        self._has_started = self._has_stopped = False
        self._rejection: Verdict | None = None

    def begin_request(self, ctx: RunContext[Any]) -> ModelResponse | None:
        """Returns a gate's direct call, to take the place of the chat model's reply."""
        transcript = Transcript(ctx.messages)
        if denied := transcript.denied:
            paused = PausedCalls(self.guard, self.conversation)
            for call_id in denied & set(paused.waiting):
                paused.refuse(call_id)
        if not self._has_started and (ctx.prompt is not None or transcript.is_new_turn):
            verdict = self.own_gates("request", self._task) if self._caller else self.on_request()
            if verdict and verdict.stops:
                raise Refused(f"Guardrail refused this request. {verdict.reason}")
            self._next_call = self.direct_call(verdict)
        call, self._next_call, self._has_started = self._next_call, None, True
        return ModelResponse([ToolCallPart(call.call, call.arguments)]) if call else None

    def narrow(self, ctx: RunContext[Any], request: ModelRequestParameters, choice: object) -> ModelRequestParameters:
        """Changes the request alone, so a hidden tool still runs when the model names it."""
        tools = {tool.name: tool for tool in request.function_tools}
        way_out, transcript = tools.pop(SHOW_ALL_TOOLS, None), Transcript(ctx.messages)
        hideable = [describe(tool) for tool in tools.values() if not (tool.defer_loading or tool.tool_kind)]
        in_use = transcript.tools_in_use + [name for name in tools if choice and name in str(choice)]
        self.offer = offer = self.before_model(hideable, history=transcript.history, in_use=in_use)
        if not (way_out and offer and offer.verdict.enforced and (offer.hidden or SHOW_ALL_TOOLS in in_use)):
            return replace(request, function_tools=list(tools.values()))
        offered = [tools.pop(name) for name in offer.verdict.offered or ()]
        others = [tool for name, tool in tools.items() if name not in offer.hidden]
        return replace(request, function_tools=[*others, way_out, *offered])

    def admit(self, ctx: RunContext[Any], call_id: str, tool: ToolDefinition, arguments: dict[str, Any]) -> None:
        """Raises the exception with which the host refuses a call, or asks about it."""
        call = tool.name, _as_in_schema(tool, arguments), call_id
        fields: dict[str, Any] = {
            "description": tool.description,
            "context": context_values(ctx.deps, self.guard),
            "task": self.users_task,
        }
        if ctx.tool_call_approved:
            admission = PausedCalls(self.guard, self.conversation).resume(self, *call, **fields)
            admission = admission.settle(approved=True) if admission.waits else admission
        else:
            admission = self.before_call(*call, **fields)
        if admission.waits:
            self.hold(admission)
            raise ApprovalRequired({"reason": admission.verdict.reason})
        if admission.verdict.stops:
            raise ToolFailed(admission.verdict.refusal)
        self.admitted[call_id] = admission
        admission.record_run()

    def hold(self, admission: Admission) -> None:
        admission.record_run(ran=False)
        PausedCalls(self.guard, self.conversation).hold(admission)

    def review(self, admission: Admission, result: str, exit_code: int | None = None) -> str | None:
        """Returns the note for a failure. Raises ToolFailed to withhold the result."""
        call = admission.decisions[-1][0].model_dump(include={"tool", "arguments", "call_id"})
        verdict, self._last_result = self.after_call(result=result, exit_code=exit_code, **call), result
        if verdict and verdict.stops:
            raise ToolFailed(withheld("this result", verdict))
        self._next_call = self.direct_call(verdict) or self._next_call
        return verdict.reason if verdict and verdict.action == "mark_failed" else None

    def stop(self, output: object) -> str | None:
        """Returns the note that sends the agent back. The done gate reads prose only."""
        is_prose = isinstance(output, str)
        text = as_text(plain(output))
        verdict = self.before_stop(text, self._last_result) if is_prose else self.own_gates("stop", text)
        self._has_stopped, self._rejection = True, verdict if verdict and verdict.stops else None
        if verdict and verdict.call:
            self._next_call = self.direct_call(verdict)
            return verdict.reason if self._next_call else None
        return self.send_back(verdict) if verdict else None

    def finish(self, output: object) -> None:
        """`run_stream` cannot go back to work, so there a rejected reply ends the run."""
        verdict = self._rejection if self._has_stopped else self.own_gates("stop", as_text(plain(output)))
        if verdict and verdict.stops:
            raise Refused(withheld("the reply", verdict))
