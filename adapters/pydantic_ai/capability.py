"""`Guardrail`: a capability that puts each gate at its hook in the agent's loop."""

import copy
import os
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, FunctionToolset, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import SkipModelRequest, ToolFailedError, ToolRetryError
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.output import OutputContext, PendingModelResponse
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import ToolDefinition
from pydantic_graph import End

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import HostJudge, PolicyLike, caller, give_notice, guard_for, setting, shared_fields
from guardrail.adapters.pydantic_ai.routing import describe, ways_out
from guardrail.adapters.pydantic_ai.run import GuardedRun
from guardrail.adapters.pydantic_ai.transcript import note, result_text
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import ApproverLike
from guardrail.guard import Guard
from guardrail.session.offer import FETCH_TOOLS, WAYS_OUT

_TOOLSET = "guardrail"
_LISTS_TOOLS = ("tool-search", "capability-load")  # the host's own tools, which only reveal others
_NOT_FOR_THE_JUDGE = """tool_choice parallel_tool_calls stop_sequences openai_previous_response_id
    openai_conversation_id""".split()
_PAUSES = (DeferredToolRequests, PendingModelResponse)


class Guardrail(AbstractCapability[Any]):
    """Guards a Pydantic AI agent. Put it in the agent's `capabilities`.

    `policy` is a file, a shipped policy's name or a ready `Guard`. `judge` and `approver` are as for `Guard`, and the
    judge defaults to the agent's own model. `project` is the folder that the agent's tools work in, by default the
    current one. `agent` is a name for the log.
    """

    def __init__(
        self,
        policy: PolicyLike = None,
        *,
        guard: Guard | None = None,
        judge: "Model | JudgeLike | None" = None,
        approver: ApproverLike | None = None,
        project: str | os.PathLike[str] | None = None,
        agent: str | None = None,
    ) -> None:
        super().__init__()
        self._judge = judge if isinstance(judge, Model) else None
        self.guard = guard_for(policy, guard, None if self._judge else judge, approver)
        self._shared, self._announced = shared_fields(project, agent), set[str]()
        self._toolset = ways_out(_TOOLSET)
        self._run: GuardedRun | None = None
        self._model_settings: dict[str, Any] = {}

    def get_ordering(self) -> CapabilityOrdering:
        """Runs last before the tool, so that it judges the arguments as the other capabilities leave them."""
        return CapabilityOrdering(position="innermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        return self._toolset

    async def for_run(self, ctx: RunContext[Any]) -> "Guardrail":
        return copy.copy(self)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        run, request = self._run_of(ctx), request_context.model_request_parameters
        self._model_settings = dict(request_context.model_settings or {})

        def narrowed() -> ModelRequestParameters:
            self._announce(request)
            if direct_call := run.begin_request(ctx):
                raise SkipModelRequest(direct_call)
            return run.routing.narrow(ctx, request, self._model_settings.get("tool_choice"))

        return replace(request_context, model_request_parameters=await off_loop(narrowed))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if (routing := self._run_of(ctx).routing).offer:
            await off_loop(lambda: routing.note_misses(response))
        return response

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        run = self._run_of(ctx)
        if tool_def.name not in WAYS_OUT and tool_def.tool_kind not in _LISTS_TOOLS:
            await off_loop(lambda: run.admit(ctx, call, tool_def, args))
        return args

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any], handler: Any
    ) -> Any:
        """Runs the result gates. `before_tool_execute` runs inside `handler`, and leaves the admission with the run."""
        run = self._run_of(ctx)
        if tool_def.name == FETCH_TOOLS and (offer := run.routing.offer):
            return await off_loop(lambda: offer.fetch(args))
        try:
            with setting(caller, run.session):
                result = await handler(args)
        except ApprovalRequired:  # if the guard has let the call through, the tool itself is asking
            if asking := run.admitted.pop(call.tool_call_id, None):
                await off_loop(asking.hold)
            raise
        except (ToolFailedError, ToolRetryError) as error:
            if failed := run.admitted.pop(call.tool_call_id, None):
                text = str(error)
                await off_loop(lambda: run.review(failed, text, exit_code=1))
            raise
        if admission := run.admitted.pop(call.tool_call_id, None):
            advice = await off_loop(lambda: run.review(admission, result_text(result)))
            if isinstance(result, str):
                return advice.added_to(result)
            if advice.note:
                ctx.enqueue(note(advice.note))
        return result

    async def before_output_process(self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any) -> Any:
        if name := output_context.function_name:  # the host does not list these at the start
            give_notice(self.guard, [], self._unannounced([f"the output function {name}"]))
        return output

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """Sends the agent back with a queued message: a `ModelRetry` would spend its retries, of which it has one."""
        if isinstance(result, End) and not isinstance(output := result.data.output, _PAUSES):
            run = self._run_of(ctx)
            if text := await off_loop(lambda: run.stop(output)):
                ctx.enqueue(note(text))
        return result

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        if not isinstance(result.output, _PAUSES):
            run = self._run_of(ctx)
            await off_loop(lambda: run.finish(result.output))
        return result

    def _run_of(self, ctx: RunContext[Any]) -> GuardedRun:
        async def ask(instructions: str, evidence: str, answer: type[BaseModel]) -> BaseModel:
            judge = Agent(output_type=answer, instructions=instructions, name="guardrail_judge", retries=0)
            given = {} if self._judge else self._model_settings
            settings: Any = {name: value for name, value in given.items() if name not in _NOT_FOR_THE_JUDGE}
            return (await judge.run(evidence, model=model, model_settings=settings)).output

        if self._run is None:
            own = ctx.agent and getattr(ctx.agent, "model_settings", None)  # until a request shows the run's
            self._model_settings = dict(own) if isinstance(own, dict) else {}
            model = self._judge or (ctx.model if isinstance(ctx.model, Model) else None)
            self._run = GuardedRun(self.guard, ctx, judge=HostJudge(ask), **self._shared)
        return self._run

    def _announce(self, request: ModelRequestParameters) -> None:
        new = self._unannounced([tool.name for tool in request.function_tools if tool.name not in WAYS_OUT])
        tools = [tool for tool in request.function_tools if tool.name in new and tool.tool_kind not in _LISTS_TOOLS]
        native = self._unannounced([tool.unique_id for tool in request.native_tools if not tool.optional])
        external = [tool.name for tool in tools if tool.kind == "external"]
        give_notice(self.guard, [describe(tool) for tool in tools if tool.name not in external], native + external)

    def _unannounced(self, names: list[str]) -> list[str]:
        new = [name for name in names if name not in self._announced]
        self._announced.update(new)
        return new
