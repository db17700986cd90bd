"""The guard, as one hook of one run sees it. Every method may block, so the hooks call them off the event loop."""

import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, Model, RunConfig, RunContextWrapper, Runner, get_current_trace
from agents.tool_context import ToolContext
from pydantic import BaseModel

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.adapters.hosting import HostJudge, context_values
from guardrail.adapters.openai_agents.items import is_new_turn, request_in
from guardrail.adapters.paused import PausedCalls
from guardrail.errors import Refused
from guardrail.guard import Guard
from guardrail.session import Admission, Offer, Session
from guardrail.verdict import Verdict


@dataclass(frozen=True)
class Settings:
    guard: Guard
    judge: Model | None
    conversation: str | Callable[[Any], str | None] | None
    cwd: str | None


@dataclass(frozen=True)
class Call:
    id: str
    tool: str
    arguments: Any
    description: str | None = None

    @property
    def key(self) -> str:
        return fingerprint([self.id, self.tool, self.arguments])


@dataclass
class Memory:
    """What lasts for one `Runner.run`, across handoffs and agents that run as tools."""

    is_resumed: bool
    conversation: str = field(default_factory=lambda: uuid.uuid4().hex)
    task: str = ""  # the user's message; an agent that runs as a tool has a request of its own
    has_started: bool = False
    lent: dict[int, Settings] = field(default_factory=dict)  # by `id()` of an agent without a guard of its own
    admissions: dict[str, Admission] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)  # the ids of calls whose verdicts are stored for a resume
    offers: dict[tuple[str, str], Offer | None] = field(default_factory=dict)  # by agent and request
    notes: dict[str, list[str]] = field(default_factory=dict)  # for the next model call, by request
    last_results: dict[str, str] = field(default_factory=dict)  # by request


_memories: dict[int, Memory] = {}


def memory_of(ctx: RunContextWrapper[Any]) -> Memory:
    """Hooks get many wrappers in one run. All that they share is its `usage`, which cannot be hashed."""
    if id(ctx.usage) not in _memories:
        _memories[id(ctx.usage)] = Memory(is_resumed=ctx.usage.requests > 0)
        weakref.finalize(ctx.usage, _memories.pop, id(ctx.usage))
    return _memories[id(ctx.usage)]


class Run:
    def __init__(self, settings: Settings, agent: Agent[Any], ctx: RunContextWrapper[Any]) -> None:
        self.guard, self.memory = settings.guard, memory_of(ctx)
        self._settings, self._agent, self._ctx = settings, agent, ctx
        self.request = request_in(ctx.turn_input) or self.memory.task
        self.memory.task = self.memory.task or self.request
        thread = settings.conversation(ctx.context) if callable(settings.conversation) else settings.conversation
        self._thread: str | None = thread or getattr(get_current_trace(), "group_id", None)
        self._judge: Any = _judge(settings, agent, getattr(ctx, "run_config", None))

    @property
    def session(self) -> Session:
        shared: dict[str, Any] = {"cwd": self._settings.cwd, "agent": self._agent.name, "task": self.request}
        return Session(self.guard, judge=self._judge, conversation=self._thread or self.memory.conversation, **shared)

    def before_model(self, items: Sequence[Any]) -> list[str]:
        """Records the calls that a person has refused, and starts a turn. Returns the notes for the chat model."""
        memory, is_nested = self.memory, isinstance(self._ctx, ToolContext)
        if memory.is_resumed or memory.admissions:
            paused = self._paused()
            for call_id in {item.get("call_id") for item in items} & set(paused.waiting):
                record = paused.waiting[call_id]
                if self._ctx.is_tool_approved(record["tool"], call_id) is False:
                    memory.conversation = record["conversation"]
                    paused.refuse(call_id)
        if is_new_turn(items) and not is_nested and not (memory.has_started and memory.task == self.request):
            memory.task = self.request
            verdict = self.session.on_request()
            if verdict and verdict.stops:
                raise Refused(f"Guardrail refused this request. {verdict.reason}")
            self._pass_on_call(verdict)
        memory.has_started = True
        return memory.notes.pop(self.request, [])

    def admit(self, call: Call) -> Admission:
        """Judges a call once, however many of the SDK's hooks see it, and also across a resume."""
        memory = self.memory
        if call.key not in memory.admissions:
            fields = {
                "description": call.description,
                "context": context_values(self._ctx.context, self.guard),
                "task": memory.task,
            }
            paused = self._paused() if memory.is_resumed else None
            if paused and call.id in paused.waiting:
                memory.conversation = paused.waiting[call.id]["conversation"]
                admission = paused.resume(self.session, call.tool, call.arguments, call.id, **fields)
            else:
                admission = self.session.before_call(call.tool, call.arguments, call.id, **fields)
            memory.admissions[call.key] = admission
        return memory.admissions[call.key]

    def hold(self, call: Call) -> None:
        self._paused().hold(self.admit(call))
        self.memory.held.add(call.id)

    def clear(self, call: Call) -> Admission:
        """The last word before the call runs: the verdict, with the person's approval if there is one."""
        admission = self.admit(call)
        if admission.waits and self._ctx.is_tool_approved(call.tool, call.id):
            admission = self.memory.admissions[call.key] = admission.settle(approved=True)
        return admission

    def review(self, call: Call, result: str, exit_code: int | None = None) -> Verdict | None:
        self.memory.admissions.pop(call.key, None)
        if call.id in self.memory.held:
            self._paused().forget(call.id)
        self.memory.last_results[self.request] = result
        verdict = self.session.after_call(call.tool, call.arguments, result, call.id, exit_code)
        self._pass_on_call(verdict)
        return verdict

    def sends_back(self, reply: str, *, is_prose: bool) -> bool:
        session, last_result = self.session, self.memory.last_results.get(self.request)
        verdict = session.before_stop(reply, last_result) if is_prose else session.own_gates("stop", reply)
        if verdict is None or verdict.call:
            return self._pass_on_call(verdict)
        self.note(session.send_back(verdict))
        return True

    def note(self, text: str) -> None:
        self.memory.notes.setdefault(self.request, []).append(text)

    def _pass_on_call(self, verdict: Verdict | None) -> bool:
        """The SDK cannot skip the chat model, so a gate's direct call is left to it."""
        if call := self.session.direct_call(verdict):
            self.note(f"Call `{call.call}` now, with {as_text(self.guard.redact(call.arguments))}.")
        return call is not None

    def _paused(self) -> PausedCalls:
        """A saved run has no id of its own. Without a thread, its calls are found again by the user's message."""
        return PausedCalls(self.guard, self._thread or f"paused:{fingerprint(self.memory.task)}")


def _judge(settings: Settings, agent: Agent[Any], config: RunConfig | None) -> HostJudge | None:
    """A model's name means nothing without the run's provider, which the SDK shows only to a tool's guardrails."""
    model = settings.judge or (config and config.model) or agent.model
    if config is None and not isinstance(model, Model):
        return None

    async def ask(instructions: str, evidence: str, answer: type[BaseModel]) -> BaseModel:
        judge: Agent[None] = Agent("Guardrail judge", instructions=instructions, model=model, output_type=answer)
        own = RunConfig(model_provider=(config or RunConfig()).model_provider, tracing_disabled=True)
        return (await Runner.run(judge, evidence, max_turns=1, run_config=own)).final_output_as(answer)

    return HostJudge(ask, settings.guard.policy.judge.timeout)
