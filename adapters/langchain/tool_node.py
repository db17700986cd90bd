"""`GuardedToolNode`: LangGraph's `ToolNode`, for a graph built by hand."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import PolicyLike, give_notice, guard_for, require_private, setting, shared_fields
from guardrail.adapters.langchain.hook import Hook
from guardrail.adapters.langchain.routing import describe
from guardrail.adapters.langchain.tool_calls import GuardedCall, admit
from guardrail.adapters.langchain.transcript import Transcript
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import ApproverLike
from guardrail.guard import Guard

Batch = dict[int, GuardedCall]  # by the `id()` of each call

_batch: ContextVar[Batch] = ContextVar("guardrail_batch")


class GuardedToolNode(ToolNode):
    """A LangGraph `ToolNode` whose calls are guarded. It also takes the arguments of `GuardrailMiddleware`.

    A resume runs the whole node again, and its parallel calls share one queue of answers. So the calls are judged one
    by one, and none starts until the last has been answered.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        policy: PolicyLike = None,
        *,
        guard: Guard | None = None,
        judge: "JudgeLike | None" = None,
        approver: ApproverLike | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
        wrap_tool_call: Callable[..., Any] | None = None,
        awrap_tool_call: Callable[..., Awaitable[Any]] | None = None,
        **options: Any,
    ) -> None:
        require_private(ToolNode, "langgraph", "_func", "_afunc", "_extract_state", "_parse_input")
        self._key = options.get("messages_key", "messages")
        self.guard, self._shared = guard_for(policy, guard, judge, approver), shared_fields(project, agent)
        self._inner, self._async_inner = wrap_tool_call, awrap_tool_call
        has_only_sync = wrap_tool_call and not awrap_tool_call  # which ToolNode then uses in async runs too
        super().__init__(
            tools, wrap_tool_call=self._guarded, awrap_tool_call=None if has_only_sync else self._aguarded, **options
        )
        give_notice(self.guard, [describe(tool) for tool in self.tools_by_name.values()])

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        with setting(_batch, self._admit(input, config, runtime)):
            return super()._func(input, config, runtime)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        with setting(_batch, await off_loop(lambda: self._admit(input, config, runtime))):
            return await super()._afunc(input, config, runtime)

    def _admit(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Batch:
        state, tools = self._extract_state(input, config), self.tools_by_name
        hook, calls = self._hook(state), self._parse_input(input)[0]
        if hook.transcript.task and not hook.transcript.results:
            hook.session.new_turn()
        requests = []
        for call in calls:
            stand_in: ToolRuntime[Any, Any] = ToolRuntime(
                state, runtime.context, config, runtime.stream_writer, call["id"], runtime.store, [*tools.values()]
            )
            requests.append(ToolCallRequest(call, tools.get(call["name"]), state, stand_in))
        guarded = admit(hook, requests, lambda request, call: call, is_last_hook=True)
        return dict(zip(map(id, calls), guarded, strict=True))

    def _hook(self, state: Any) -> Hook:
        if not isinstance(state, list):
            state = state.get(self._key, []) if isinstance(state, Mapping) else getattr(state, self._key, [])
        messages: list[Any] = [message for message in state if isinstance(message, BaseMessage)]
        return Hook(
            self.guard, {"messages": messages, "guardrail_run": Transcript(messages).request_id}, **self._shared
        )

    def _guarded(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        inner = self._inner
        return _admitted(request).run(lambda final: inner(final, handler) if inner else handler(final))

    async def _aguarded(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        inner = self._async_inner
        return await _admitted(request).arun(lambda final: inner(final, handler) if inner else handler(final))


def _admitted(request: ToolCallRequest) -> GuardedCall:
    call = _batch.get()[id(request.tool_call)]
    call.request = replace(call.request, runtime=request.runtime)
    return call
