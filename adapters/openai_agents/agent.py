"""`guard_agent`, which runs each gate at its point in an agent, and in the agents that it can reach."""

import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolSearchTool,
)

from guardrail._util.threads import off_loop
from guardrail.adapters.hosting import PolicyLike, give_notice, guard_for, require_private, shared_fields
from guardrail.adapters.openai_agents.native import guarded_native
from guardrail.adapters.openai_agents.routing import describe, narrow, note_misses
from guardrail.adapters.openai_agents.run import AgentTurn, Settings, memory_of
from guardrail.adapters.openai_agents.tools import guarded_function
from guardrail.errors import GuardrailError
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import ApproverLike
from guardrail.guard import Guard
from guardrail.session import NOTE

AgentT = TypeVar("AgentT", bound=Agent[Any])

_CALLS = """function_call custom_tool_call shell_call local_shell_call apply_patch_call computer_call
    mcp_approval_request""".split()  # the items with which a run goes on


def guard_agent(
    agent: AgentT,
    policy: PolicyLike = None,
    *,
    guard: Guard | None = None,
    judge: "Model | JudgeLike | None" = None,
    approver: ApproverLike | None = None,
    project: str | os.PathLike[str] | None = None,
    conversation: str | Callable[[Any], str | None] | None = None,
) -> AgentT:
    """Guards the agent in place, with its clones, its handoffs and the agents that it runs as tools, and returns it.

    `policy` is a file, a shipped policy's name or a ready `Guard`. `judge` and `approver` are as for `Guard`, and the
    judge defaults to the agent's own model. `project` is the folder that the agent's tools work in, by default the
    current one. `conversation` is a name, or a function that finds the name in the run's context.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"`guard_agent` takes an `agents.Agent`, not {type(agent).__name__}.")
    require_private(FunctionTool, "openai-agents", "_is_agent_tool", "_agent_instance")
    require_private(Handoff, "openai-agents", "_agent_ref")
    own_model = judge if isinstance(judge, Model) else None
    guard = guard_for(policy, guard, None if own_model else judge, approver)
    _install(agent, Settings(guard, own_model, conversation, shared_fields(project)["cwd"]), is_own=True)
    return agent


def _install(agent: Agent[Any], settings: Settings, *, is_own: bool = False) -> None:
    """Changes the agent's class, which `clone` keeps. A copy would not do: handoffs and tools hold the original."""
    if isinstance(agent, _Guarded) and not is_own:
        if agent.guardrail_is_own or agent.guardrail is settings:
            return
        if agent.guardrail.guard.policy.identity != settings.guard.policy.identity:
            warnings.warn(
                f"Agents with different Guardrail policies lead to {agent.name}. A run that starts or resumes there "
                "follows the latest. Call `guard_agent` on it to give it one of its own.",
                stacklevel=1,
            )
    original = getattr(agent, "guardrail_original", type(agent))
    shared: dict[str, Any] = {"guardrail": settings, "guardrail_is_own": is_own}
    shared |= {"guardrail_original": original, "guardrail_announced": set()}
    agent.__class__ = type(original.__name__, (_Guarded, original) if original is not Agent else (_Guarded,), shared)
    agent.hooks = agent.hooks
    assert isinstance(agent, _Guarded)
    agent.announce(agent.tools, settings.guard)
    for other in _reached_from(agent):
        _install(other, settings)


def _reached_from(agent: Agent[Any]) -> list[Agent[Any]]:
    handoffs = [(h._agent_ref and h._agent_ref()) if isinstance(h, Handoff) else h for h in agent.handoffs]
    as_tools = [tool for tool in agent.tools if isinstance(tool, FunctionTool) and tool._is_agent_tool]
    if hidden := [tool.name for tool in as_tools if not isinstance(tool._agent_instance, Agent)]:
        raise GuardrailError(
            f"Guardrail cannot reach the agent that the tool {hidden[0]} runs, and so cannot guard it."
        )
    return [other for other in (*handoffs, *(tool._agent_instance for tool in as_tools)) if isinstance(other, Agent)]


class _Guarded(Agent[Any]):
    guardrail: Settings
    guardrail_is_own: bool
    guardrail_announced: set[str]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _Hooks(value) if name == "hooks" and not isinstance(value, _Hooks) else value)

    def settings_in(self, ctx: RunContextWrapper[Any]) -> Settings:
        return self.guardrail if self.guardrail_is_own else memory_of(ctx).lent.get(id(self), self.guardrail)

    def turn_of(self, ctx: RunContextWrapper[Any]) -> AgentTurn:
        return AgentTurn(self.settings_in(ctx), self, ctx)

    def lend(self, other: Agent[Any], ctx: RunContextWrapper[Any]) -> None:
        """Gives another agent this one's guard for this run only, since agents with other guards may lead to it too."""
        memory_of(ctx).lent[id(other)] = settings = self.settings_in(ctx)
        if not isinstance(other, _Guarded):
            _install(other, settings)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """Returns guarded copies of the tools to offer. The SDK calls this before each model call, and on a resume."""
        tools, turn = await super().get_all_tools(run_context), self.turn_of(run_context)
        for other in _reached_from(self):
            self.lend(other, run_context)

        def narrowed() -> tuple[list[Tool], list[Tool]]:
            self.announce(tools, turn.guard)
            return narrow(turn, self, run_context, tools)

        ways_out, shown = await off_loop(narrowed)
        return [*ways_out, *(self._guarded(tool, turn.guard) or tool for tool in shown)]

    def announce(self, tools: list[Tool], guard: Guard) -> None:
        new = [tool for tool in tools if tool.name not in self.guardrail_announced]
        self.guardrail_announced.update(tool.name for tool in new)
        unguarded = [tool.name for tool in new if not (self._guarded(tool, guard) or isinstance(tool, ToolSearchTool))]
        give_notice(guard, describe(new), unguarded)

    def _guarded(self, tool: Tool, guard: Guard) -> Tool | None:
        can_pause = guard.may_pause
        if isinstance(tool, FunctionTool):
            return guarded_function(tool, self.turn_of, can_pause=can_pause)
        natives: dict[tuple[int, bool], tuple[Tool, Tool | None]] = vars(self).setdefault("guardrail_natives", {})
        if (key := (id(tool), can_pause)) not in natives:  # the SDK resumes a paused call only with the same object
            natives[key] = tool, guarded_native(tool, self.turn_of, can_pause=can_pause)
        return natives[key][1]


class _Hooks(AgentHooks[Any]):
    """The guard's hooks, which also run the agent's own."""

    def __init__(self, own: AgentHooks[Any] | None) -> None:
        self._own = own or AgentHooks()
        for name in ("on_start", "on_end", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(self._own, name))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_own"), name)

    async def on_handoff(self, context: RunContextWrapper[Any], agent: Any, source: Any) -> None:
        if isinstance(source, _Guarded):  # a handoff may pick its agent late
            source.lend(agent, context)
        await self._own.on_handoff(context, agent, source)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if isinstance(agent, _Guarded):
            turn = agent.turn_of(context)
            notes = await off_loop(lambda: turn.before_model(input_items))
            input_items.extend({"role": "user", "content": NOTE + note} for note in notes)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Any, response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        if isinstance(agent, _Guarded):
            turn = agent.turn_of(context)
            await off_loop(lambda: _after_model(turn, agent, response))


def _after_model(turn: AgentTurn, agent: Agent[Any], response: ModelResponse) -> None:
    turn.memory.not_held.update(filter(None, (getattr(item, "call_id", None) for item in response.output)))
    note_misses(turn, agent, response)
    messages = [item for item in response.output if item.type == "message"]
    answered = {getattr(item, "call_id", None) for item in response.output if item.type.endswith("_output")}
    has_calls = any(item.type in _CALLS and getattr(item, "call_id", "") not in answered for item in response.output)
    if has_calls or not messages or response.end_turn is False or response.checkpoint_reason:
        return
    reply = ItemHelpers.extract_text(messages[-1])
    if reply is not None and turn.sends_back(reply, is_prose=agent.output_type in (None, str)):
        response.end_turn = False
