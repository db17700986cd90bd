"""`GuardrailMiddleware`: puts each gate at its seam in the agent's loop."""

import os
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from guardrail._util.text import as_text
from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import NOTE, Policy, give_notice, guard_for, shared_fields
from guardrail.adapters.langchain.routing import Catalogue, Routing, show_all_tools
from guardrail.adapters.langchain.run import Run
from guardrail.adapters.langchain.tool_calls import GuardedCall
from guardrail.adapters.langchain.transcript import mark_of, marked, text_without_note, withheld
from guardrail.escalation.person import Approver
from guardrail.gates.done import MAX_NUDGES, NOT_APPROVAL
from guardrail.guard import Guard
from guardrail.verdict import Verdict

Update = dict[str, Any] | None


class GuardrailState(AgentState[Any]):
    guardrail_run: NotRequired[Annotated[str, PrivateStateAttr]]  # the conversation, where there is no thread
    guardrail_call: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]  # a gate's direct call


class GuardrailMiddleware(AgentMiddleware[GuardrailState, Any]):
    """Takes a `Guard`, or the policy, judge and approver for one. The judge defaults to the agent's model.

    `project` is the folder that the agent's tools work in, by default the current one.
    """

    state_schema = GuardrailState

    def __init__(
        self,
        policy: Policy = None,
        *,
        guard: Guard | None = None,
        judge: BaseChatModel | None = None,
        approver: Approver | Literal["interrupt"] | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
    ) -> None:
        self.guard = guard_for(policy, guard, judge, approver)
        self.tools = [show_all_tools]
        self._shared = shared_fields(project, agent)
        self._agents_model: BaseChatModel | None = None
        self._catalogue = Catalogue()
        self._has_warned = False

    def before_agent(self, state: GuardrailState, runtime: Any) -> Update:
        update = {"guardrail_run": uuid.uuid4().hex, "guardrail_call": None}
        run = self._run({**state, **update})
        if run.conversation and run.transcript.is_new_turn and not run.caller:
            self.guard.new_turn(run.conversation)
        return update

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Ends a loop of refusals, and runs the policy's own gates on a new request or new results."""
        run = self._run(state)
        if refusal := run.transcript.endless_refusal:
            return _end(f"I stopped, because the same call kept being refused. {refusal.text}")
        if run.transcript.is_new_turn and (verdict := run.own_gates_or_pause("request", run.transcript.task)):
            return (
                _direct_call(run, verdict)
                if verdict.call
                else _end(f"Guardrail refused this request. {verdict.reason}")
            )
        update: dict[str, Any] = {}
        for result in (message for message in run.transcript.unread_results if not mark_of(message)):
            if verdict := run.own_gates_or_pause("tool_result", text_without_note(result), result.tool_call_id):
                if verdict.stops:
                    update.setdefault("messages", []).append(withheld(result, verdict))
                update |= _direct_call(run, verdict) or {}
        return update or None

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | AIMessage:
        routing = self._before_model_call(request)
        return routing if isinstance(routing, AIMessage) else routing.note_misses(handler(routing.request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any] | AIMessage:
        routing = await off_loop(lambda: self._before_model_call(request))
        if isinstance(routing, AIMessage):
            return routing
        response = await handler(routing.request)
        return await off_loop(lambda: routing.note_misses(response))

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Where the agent is about to stop, runs the done gate and the policy's own."""
        run, structured = self._run(state), state.get("structured_response")
        reply = next((message for message in reversed(run.transcript.turn) if isinstance(message, AIMessage)), None)
        results = run.transcript.unread_results
        is_structured = structured is not None and len(results) == len(getattr(reply, "tool_calls", ()))
        if reply is None or (reply.tool_calls and not is_structured):
            return {"guardrail_call": None} if state.get("guardrail_call") else None
        if verdict := run.own_gates_or_pause("stop", as_text(structured) if is_structured else str(reply.text)):
            if update := _direct_call(run, verdict):
                return {**update, "jump_to": "model"}
            if verdict.stops:
                return _reject(run, reply, verdict, is_structured)
        if is_structured:
            return None
        last_result = next(map(text_without_note, reversed(run.transcript.results)), None)
        verdict = run.decide(run.step("done", message=str(reply.text), last_result=last_result))
        return _send_back(verdict.reason) if verdict.enforced and verdict.action == "send_back" else None

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.before_model(state, runtime))

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.after_model(state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool is show_all_tools:
            return handler(request)
        call = GuardedCall(self._run(request.state))
        admitted = call.admit(request)
        if isinstance(admitted, ToolMessage):
            return admitted
        with call.run.calling_a_tool():
            result = handler(admitted)
        return call.review(result)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool is show_all_tools:
            return await handler(request)
        call = GuardedCall(self._run(request.state))
        admitted = await off_loop(lambda: call.admit(request))
        if isinstance(admitted, ToolMessage):
            return admitted
        with call.run.calling_a_tool():
            result = await handler(admitted)
        return await off_loop(lambda: call.review(result))

    def _run(self, state: Mapping[str, Any]) -> Run:
        return Run(self.guard, self._agents_model, state, **self._shared)

    def _before_model_call(self, request: ModelRequest[Any]) -> Routing | AIMessage:
        self._agents_model, tools = request.model, self._catalogue.describe(request)
        if not self._has_warned:
            self._has_warned = True
            providers = [
                str(t.get("name") or t.get("type") or next(iter(t), "")) for t in request.tools if isinstance(t, dict)
            ]
            give_notice(self.guard, tools, unguarded=providers)
        if call := request.state.get("guardrail_call"):
            return marked(AIMessage("", tool_calls=[call["tool_call"]]), call["mark"])  # type: ignore[index]
        return Routing(self._run(request.state), request, tools)


def _end(text: str, replacing: str | None = None) -> dict[str, Any]:
    return {"messages": [marked(AIMessage(text, id=replacing), "end")], "jump_to": "end"}


def _send_back(note: str) -> dict[str, Any]:
    return {"messages": [marked(HumanMessage(NOTE + note), "nudge")], "jump_to": "model"}


def _reject(run: Run, reply: AIMessage, verdict: Verdict, is_structured: bool) -> Update:
    """Sends the agent back. Once that has been tried enough, a refusal takes the reply's place."""
    if sum(mark_of(message) == "nudge" for message in run.transcript.turn) < MAX_NUDGES:
        update = _send_back(f"That reply was not accepted. {verdict.reason} {NOT_APPROVAL}")
    else:
        update = _end(f"Guardrail withheld the reply. {verdict.reason}", None if reply.tool_calls else reply.id)
    return {**update, "structured_response": None} if is_structured else update


def _direct_call(run: Run, verdict: Verdict) -> Update:
    """The next model call becomes this tool call. A gate makes one per user message, so it cannot loop."""
    mark = f"call:{verdict.gate}"
    if verdict.call is None or any(mark_of(message) == mark for message in run.transcript.turn):
        return None
    tool_call = {"name": verdict.call.call, "args": verdict.call.arguments, "id": f"call_{verdict.id}"}
    return {"guardrail_call": {"tool_call": tool_call, "mark": mark}}
