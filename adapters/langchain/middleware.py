"""`GuardrailMiddleware`: puts each gate at its seam in the agent's loop."""

import os
import uuid
import warnings
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from guardrail.adapters.langchain.routing import Catalogue, Routing, show_all_tools
from guardrail.adapters.langchain.run import Run
from guardrail.adapters.langchain.tool_calls import GuardedCall
from guardrail.adapters.langchain.transcript import mark_of, marked
from guardrail.approval import Approver
from guardrail.drafting import always_refused
from guardrail.gates.done import MAX_NUDGES, NOT_APPROVAL
from guardrail.guard import Guard
from guardrail.threads import off_loop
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
        policy: Guard | str | os.PathLike[str] | None = None,
        *,
        guard: Guard | None = None,
        judge: BaseChatModel | None = None,
        approver: Approver | Literal["interrupt"] | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
    ) -> None:
        given = policy if isinstance(policy, Guard) else guard
        if given and (judge or approver or (guard and policy)):
            raise TypeError("Give either a Guard, or a policy, judge and approver.")
        self.guard = given or Guard(policy, judge=judge, approver=approver)  # type: ignore[arg-type]
        self.tools = [show_all_tools]
        self._shared = {"cwd": os.path.abspath(project) if project else None, "agent": agent}
        self._agents_model: BaseChatModel | None = None
        self._catalogue = Catalogue()
        self._has_warned = False

    def before_agent(self, state: GuardrailState, runtime: Any) -> Update:
        update = {"guardrail_run": uuid.uuid4().hex, "guardrail_call": None}
        run = self._run({**state, **update})
        if run.conversation and not run.transcript.turn:
            self.guard.new_turn(run.conversation)
        return update

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Ends a loop of refusals, and runs the policy's own gates on a new request or new results."""
        run = self._run(state)
        if refusal := run.transcript.endless_refusal:
            return _end(f"I stopped, because the same call kept being refused. {refusal.text}")
        if not run.transcript.turn and (verdict := next(run.own_gates("request", run.transcript.task), None)):
            return (
                _direct_call(run, verdict)
                if verdict.call
                else _end(f"Guardrail refused this request. {verdict.reason}")
            )
        update: dict[str, Any] = {}
        for result in (message for message in run.transcript.unread_results if not mark_of(message)):
            for verdict in run.own_gates("tool_result", str(result.text), result.tool_call_id):
                if verdict.call:
                    update |= _direct_call(run, verdict) or {}
                else:
                    notice = {"content": f"Guardrail withheld this result. {verdict.reason}", "artifact": None}
                    update.setdefault("messages", []).append(result.model_copy(update=notice))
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

    @hook_config(can_jump_to=["model"])
    def after_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Where the agent is about to stop, runs the done gate and the policy's own."""
        run, reply = self._run(state), state["messages"][-1]
        if not isinstance(reply, AIMessage) or reply.tool_calls or state.get("structured_response") is not None:
            return {"guardrail_call": None} if state.get("guardrail_call") else None
        for verdict in run.own_gates("stop", str(reply.text)):
            if verdict.call and (update := _direct_call(run, verdict)):
                return {**update, "jump_to": "model"}
            if verdict.stops and sum(mark_of(message) == "nudge" for message in run.transcript.turn) < MAX_NUDGES:
                return _send_back(f"That reply was not accepted. {verdict.reason} {NOT_APPROVAL}")
        last_result = next((str(result.text) for result in reversed(run.transcript.results)), None)
        verdict = run.decide(run.step("done", message=str(reply.text), last_result=last_result))
        return _send_back(verdict.reason) if verdict.enforced and verdict.action == "send_back" else None

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.before_model(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.after_model(state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool is show_all_tools:
            return handler(request)
        call = GuardedCall(self._run(request.state))
        admitted = call.admit(request)
        return admitted if isinstance(admitted, ToolMessage) else call.review(handler(admitted))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool is show_all_tools:
            return await handler(request)
        call = GuardedCall(self._run(request.state))
        admitted = await off_loop(lambda: call.admit(request))
        if isinstance(admitted, ToolMessage):
            return admitted
        result = await handler(admitted)
        return await off_loop(lambda: call.review(result))

    def _run(self, state: Mapping[str, Any]) -> Run:
        return Run(self.guard, self._agents_model, state, **self._shared)

    def _before_model_call(self, request: ModelRequest[Any]) -> Routing | AIMessage:
        self._agents_model, tools = request.model, self._catalogue.describe(request)
        if not self._has_warned:
            self._has_warned = True
            if names := always_refused(self.guard, tools):
                warnings.warn(
                    f"Guardrail will refuse every call to {', '.join(names)}: they need approval, and there is no "
                    "approver. Pass `approver=`, or draft allow rules with `guardrail init --tools`.",
                    stacklevel=1,
                )
        if call := request.state.get("guardrail_call"):
            return marked(AIMessage("", tool_calls=[call["tool_call"]]), call["mark"])  # type: ignore[index]
        return Routing(self._run(request.state), request, tools)


def _end(text: str) -> Update:
    return {"messages": [marked(AIMessage(text), "end")], "jump_to": "end"}


def _send_back(note: str) -> Update:
    return {"messages": [marked(HumanMessage(f"[Guardrail] {note}"), "nudge")], "jump_to": "model"}


def _direct_call(run: Run, verdict: Verdict) -> Update:
    """The next model call becomes this tool call. A gate makes one per user message, so it cannot loop."""
    mark = f"call:{verdict.gate}"
    if verdict.call is None or any(mark_of(message) == mark for message in run.transcript.turn):
        return None
    tool_call = {"name": verdict.call.call, "args": verdict.call.arguments, "id": f"call_{verdict.id}"}
    return {"guardrail_call": {"tool_call": tool_call, "mark": mark}}
