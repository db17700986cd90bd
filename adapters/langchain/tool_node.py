"""`GuardedToolNode`: LangGraph's `ToolNode`, for a graph built by hand."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import Policy, give_notice, guard_for, setting, shared_fields
from guardrail.adapters.langchain.routing import describe
from guardrail.adapters.langchain.run import Run
from guardrail.adapters.langchain.tool_calls import GuardedCall
from guardrail.adapters.langchain.transcript import Transcript
from guardrail.escalation.person import Approver
from guardrail.guard import Guard

Batch = dict[int, tuple[GuardedCall, ToolCallRequest | ToolMessage]]  # by the `id()` of each call

_batch: ContextVar[Batch] = ContextVar("guardrail_batch")


class GuardedToolNode(ToolNode):
    """Takes `ToolNode`'s arguments, and those of `GuardrailMiddleware`.

    A resume runs the whole node again, and its parallel calls share one queue of answers. So the calls are judged
    one by one, and none starts until the last has been answered.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        policy: Policy = None,
        *,
        guard: Guard | None = None,
        judge: BaseChatModel | str | None = None,
        approver: Approver | Literal["interrupt"] | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
        wrap_tool_call: Callable[..., Any] | None = None,
        awrap_tool_call: Callable[..., Awaitable[Any]] | None = None,
        **options: Any,
    ) -> None:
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
        run = self._run(state)
        if run.conversation and run.transcript.task and not run.transcript.results and not run.caller:
            self.guard.new_turn(run.conversation)
        batch = {}
        for call in self._parse_input(input)[0]:
            stand_in: ToolRuntime[Any, Any] = ToolRuntime(
                state, runtime.context, config, runtime.stream_writer, call["id"], runtime.store, [*tools.values()]
            )
            guarded = GuardedCall(run)
            batch[id(call)] = guarded, guarded.admit(ToolCallRequest(call, tools.get(call["name"]), state, stand_in))
        run.can_pause = False
        return batch

    def _run(self, state: Any) -> Run:
        if not isinstance(state, list):
            key = self._messages_key
            state = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
        messages: list[Any] = [message for message in state if isinstance(message, BaseMessage)]
        return Run(
            self.guard, None, {"messages": messages, "guardrail_run": Transcript(messages).request_id}, **self._shared
        )

    def _guarded(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        call, admitted = _batch.get()[id(request.tool_call)]
        if isinstance(admitted, ToolMessage):
            return admitted
        admitted = replace(admitted, runtime=request.runtime)
        with call.run.calling_a_tool():
            result = self._inner(admitted, handler) if self._inner else handler(admitted)
        return call.review(result)

    async def _aguarded(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        call, admitted = _batch.get()[id(request.tool_call)]
        if isinstance(admitted, ToolMessage):
            return admitted
        admitted = replace(admitted, runtime=request.runtime)
        with call.run.calling_a_tool():
            result = await (self._async_inner(admitted, handler) if self._async_inner else handler(admitted))
        return await off_loop(lambda: call.review(result))
