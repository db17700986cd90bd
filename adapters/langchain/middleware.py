"""`GuardrailMiddleware`, which runs each gate at its point in the agent's loop."""

import copy
import os
import uuid
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import RemoveMessage
from langchain_core.tools import BaseTool
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import PolicyLike, give_notice, guard_for, shared_fields
from guardrail.adapters.langchain import deep_agents
from guardrail.adapters.langchain.hook import Hook
from guardrail.adapters.langchain.model_calls import AsyncHandler, Handler, ModelCall
from guardrail.adapters.langchain.routing import Catalogue, answer_to_fetch, is_way_out, ways_out
from guardrail.adapters.langchain.tool_calls import GuardedCall, admit
from guardrail.adapters.langchain.transcript import END, MESSAGE, advised, ending, mark_of, nudge, text_without_note
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import ApproverLike
from guardrail.guard import Guard
from guardrail.session import NOTE, Call

Update = dict[str, Any] | None

_NOT_APPROVED = f"{NOTE}This call was not completed: the user wrote again while it waited for approval."
_LOST = f"{NOTE}The run was interrupted before this call's result was kept. It may or may not have run."


class GuardrailState(AgentState[Any]):
    guardrail_run: NotRequired[Annotated[str, PrivateStateAttr]]  # the conversation, where there is no thread
    guardrail_call: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]  # a gate's direct call


class GuardrailMiddleware(AgentMiddleware[GuardrailState, Any]):
    """Guards an agent that LangChain's `create_agent` builds. Put it in the agent's `middleware`.

    `policy` is a file, a shipped policy's name or a ready `Guard`. `judge` and `approver` are as for `Guard`, and the
    judge defaults to the agent's own model. `project` is the folder that the agent's tools work in, by default the
    current one. `agent` is a name for the log.
    """

    state_schema = GuardrailState

    def __init__(
        self,
        policy: PolicyLike = None,
        *,
        guard: Guard | None = None,
        judge: "JudgeLike | None" = None,
        approver: ApproverLike | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
    ) -> None:
        self.guard = guard_for(policy, guard, judge, approver)
        self.tools = list(ways_out)
        self._shared = shared_fields(project, agent)
        self._agents_model: BaseChatModel | None = None
        self._catalogue = Catalogue()
        self._has_warned = False

    def before_agent(self, state: GuardrailState, runtime: Any) -> Update:
        """Starts a turn. If the user has written during a pause, it answers the calls that were left open."""
        update: dict[str, Any] = {"guardrail_run": uuid.uuid4().hex, "guardrail_call": None}
        hook = self._hook({**state, **update})
        if hook.transcript.is_new_turn:
            hook.session.new_turn()
            if hook.pauses:
                abandon = hook.session.abandon_call
                messages = hook.transcript.with_every_call_answered(lambda id: _NOT_APPROVED if abandon(id) else _LOST)
                update |= {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]} if messages else {}
        return update

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Ends a loop of refusals, and runs the policy's own gates on new results, since an ask can pause here."""
        hook = self._hook(state)
        transcript, session = hook.transcript, hook.session
        if refusal := transcript.endless_refusal:
            text = refusal.response_metadata.get(MESSAGE, self.guard.policy.message)
            return {"messages": [ending(text)], "jump_to": "end"}
        update: dict[str, Any] = {"messages": [reply]} if (reply := transcript.corrected_reply) else {}
        for result in transcript.unread_results if session.own_gates("tool_result") else ():
            if not mark_of(result):
                call, text = transcript.call_of(result), text_without_note(result)
                advice = hook.review_once("tool_result", partial(session.review_result, call, text, built_in=False))
                if advice.refusal:
                    update.setdefault("messages", []).append(advised(result, advice))
                elif advice.call:
                    update["guardrail_call"] = advice.call.model_dump()
        return update or None

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.before_model(state, runtime))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        call = self._model_call(request)
        while call.response is None:
            call.take(call.send(handler))
        return call.response

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        call = await off_loop(lambda: self._model_call(request))
        while call.response is None:
            await off_loop(partial(call.take, await call.asend(handler)))
        return call.response

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: GuardrailState, runtime: Any) -> Update:
        """Where the agent is about to stop with a reply in prose, runs the done gate."""
        hook = self._hook(state)
        if (reply := hook.transcript.reply) is None or reply.tool_calls:
            return {"guardrail_call": None} if state.get("guardrail_call") else None
        if mark_of(reply) == END:
            return {"jump_to": "end", **({"structured_response": None} if "structured_response" in state else {})}
        if state.get("structured_response") is not None:
            return None
        last_result = next(map(text_without_note, reversed(hook.transcript.results)), None)
        note = hook.session.review_reply(str(reply.text), last_result, own=False).note
        return {"messages": [nudge(note).model_dump()], "jump_to": "model"} if note else None  # a dict is not streamed

    @hook_config(can_jump_to=["model", "end"])
    async def aafter_model(self, state: GuardrailState, runtime: Any) -> Update:
        return await off_loop(lambda: self.after_model(state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if is_way_out(request.tool):
            return answer_to_fetch(request) or handler(request)
        return self._admit(request).run(handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if is_way_out(request.tool):
            return answer_to_fetch(request) or await handler(request)
        return await (await off_loop(lambda: self._admit(request))).arun(handler)

    def _hook(self, state: Mapping[str, Any]) -> Hook:
        return Hook(self.guard, state, judge=self._agents_model, **self._shared)

    def _admit(self, request: ToolCallRequest) -> GuardedCall:
        def translate(request: ToolCallRequest, call: Call) -> Call:
            return deep_agents.translate(request.tool, call, self.guard, copy.copy(self))

        return admit(self._hook(request.state), [request], translate, is_last_hook=False)[0]

    def _model_call(self, request: ModelRequest[Any]) -> ModelCall:
        self._agents_model, tools = request.model, self._catalogue.describe(request)
        if not self._has_warned:
            self._has_warned = True
            providers = [
                str(t.get("name") or t.get("type") or next(iter(t), "")) for t in request.tools if isinstance(t, dict)
            ]
            built_in = {t.name for t in request.tools if isinstance(t, BaseTool) and deep_agents.is_built_in(t)}
            give_notice(self.guard, [tool for tool in tools if tool.name not in built_in], unguarded=providers)
        return ModelCall(self._hook(request.state), request, tools)
