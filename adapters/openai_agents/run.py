"""The guard, as one run of the SDK sees it. Every method may block, so the hooks call them off the event loop."""

import uuid
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from agents import Agent, Model, RunConfig, RunContextWrapper, Runner, get_current_trace
from agents.tool_context import ToolContext
from pydantic import BaseModel

from guardrail._util.hashing import fingerprint
from guardrail.adapters.hosting import HostJudge, context_values
from guardrail.adapters.openai_agents.items import answered_calls, is_new_turn, request_in
from guardrail.errors import Refused
from guardrail.guard import Guard
from guardrail.session import Admission, Advice, Call, Offer, Session

running: ContextVar[tuple[Admission, ...]] = ContextVar("guardrail_running", default=())  # the enclosing calls


@dataclass(frozen=True)
class Settings:
    guard: Guard
    judge: Model | None
    conversation: str | Callable[[Any], str | None] | None
    cwd: str | None


@dataclass
class RunMemory:
    """What lasts for one `Runner.run`, across handoffs and agents that run as tools."""

    is_resumed: bool
    conversation: str = field(default_factory=lambda: uuid.uuid4().hex)
    task: str = ""  # the user's message; an agent that runs as a tool has a request of its own
    has_started: bool = False
    lent: dict[int, Settings] = field(default_factory=dict)  # by `id()` of an agent without a guard of its own
    not_held: set[str] = field(default_factory=set)  # the ids of calls that are known not to be paused
    pausing: set[str] = field(default_factory=set)  # the ids of calls for which the SDK has been told to pause
    admissions: dict[str, Admission] = field(default_factory=dict)
    offers: dict[tuple[str, str], Offer | None] = field(default_factory=dict)  # by agent and request
    notes: dict[str, list[str]] = field(default_factory=dict)  # for the next model call, by request
    last_results: dict[str, str] = field(default_factory=dict)  # by request


_memories: dict[int, RunMemory] = {}


def memory_of(ctx: RunContextWrapper[Any]) -> RunMemory:
    """Returns the run's memory. It is found by the id of `usage`, the one object that all of a run's contexts share."""
    if id(ctx.usage) not in _memories:
        _memories[id(ctx.usage)] = RunMemory(is_resumed=ctx.usage.requests > 0)
        weakref.finalize(ctx.usage, _memories.pop, id(ctx.usage))
    return _memories[id(ctx.usage)]


class AgentTurn:
    """One agent of a run, in one of the SDK's hooks."""

    def __init__(self, settings: Settings, agent: Agent[Any], ctx: RunContextWrapper[Any]) -> None:
        self.guard, self.memory = settings.guard, memory_of(ctx)
        self._settings, self._agent, self._ctx = settings, agent, ctx
        self.request = request_in(ctx.turn_input) or self.memory.task
        self.memory.task = self.memory.task or self.request
        thread = settings.conversation(ctx.context) if callable(settings.conversation) else settings.conversation
        self._thread: str | None = thread or getattr(get_current_trace(), "group_id", None)
        self._judge = _judge(settings, agent, getattr(ctx, "run_config", None))

    @property
    def session(self) -> Session:
        """The session for this hook.

        A saved run has no id, so without a thread its paused calls are found again by the user's message.
        """
        return Session(
            self.guard,
            judge=self._judge,
            can_pause=True,
            saved_as=self._thread or fingerprint(self.memory.task),
            conversation=self._thread or self.memory.conversation,
            task=self.request,
            cwd=self._settings.cwd,
            agent=self._agent.name,
        )

    def before_model(self, items: Sequence[Any]) -> list[str]:
        """Records the calls that a person has refused, and starts a turn. Returns the notes for the chat model."""
        memory, is_nested = self.memory, isinstance(self._ctx, ToolContext)
        if memory.is_resumed or memory.pausing:
            for call_id, tool in answered_calls(items).items():  # the SDK has answered a rejected call by itself
                if self._is_held(call_id) and not self._ctx.is_tool_approved(tool, call_id):
                    self.session.refuse_call(call_id)
                memory.not_held.add(call_id)
        if is_new_turn(items) and not is_nested and not (memory.has_started and memory.task == self.request):
            memory.task = self.request
            self._follow(self.session.review_request())
        memory.has_started = True
        return memory.notes.pop(self.request, [])

    def pauses(self, call: Call, *, anyway: bool) -> bool:
        """Whether to pause for the call. `anyway` is the tool's own `needs_approval`. A denied call never pauses."""
        memory, call_id = self.memory, str(call.id)
        if self._is_held(call_id):  # the run was resumed without an answer to it
            pauses = anyway or self.session.is_waiting(call_id)
        else:
            admission = memory.admissions[_key(call)] = self.session.admit(self._completed(call))
            if pauses := admission.waits or (anyway and not admission.verdict.stops):
                memory.not_held.discard(call_id)
                memory.admissions.pop(_key(call)).hold()
        if pauses:
            memory.pausing.add(call_id)
            for outer in running.get():  # the resume comes through these again
                outer.hold()
        return pauses

    def is_about_to_pause(self, call: Call) -> bool:
        return call.id in self.memory.pausing and self._ctx.is_tool_approved(call.tool, str(call.id)) is None

    def clear(self, call: Call) -> Admission:
        """Returns the final admission of a call. It is decided once, however many of the SDK's hooks ask for it."""
        admissions, call_id = self.memory.admissions, str(call.id)
        approved = bool(self._ctx.is_tool_approved(call.tool, call_id))
        if _key(call) not in admissions:
            if self._is_held(call_id) or (approved and call_id not in self.memory.not_held):
                admissions[_key(call)] = self.session.resume_call(self._completed(call), approved=approved)
            else:
                admissions[_key(call)] = self.session.admit(self._completed(call))
        if self.guard.approver == "inbox":  # the SDK can no longer pause, and its own yes is none from the inbox
            admissions[_key(call)] = admissions[_key(call)].wait()
        elif approved:  # as after `always_approve`
            admissions[_key(call)] = admissions[_key(call)].settle(approved=True)
        return admissions[_key(call)]

    def start(self, call: Call) -> Admission:
        if not (admission := self.clear(call)).verdict.stops:
            admission.record_run()
        return admission

    def review(self, call: Call, output: Any, text: str, exit_code: int | None = None) -> Any:
        """Runs the result gates, and returns the output or the text to send in its place."""
        self.memory.admissions.pop(_key(call), None)
        self.memory.last_results[self.request] = text
        advice = self.session.review_result(call, text, exit_code)
        if advice.refusal or (advice.note and isinstance(output, str)):
            return advice.added_to(output)
        if advice.note:
            self._follow(Advice(note=f"About `{call.tool}` ({call.id}): {advice.note}"))
        return output

    def sends_back(self, reply: str, *, is_prose: bool) -> bool:
        last_result = self.memory.last_results.get(self.request)
        return self._follow(self.session.review_reply(reply, last_result, built_in=is_prose))

    def _follow(self, advice: Advice) -> bool:
        """Raises a refusal, or queues a note for the next model call. It returns whether there was a note."""
        if advice.refusal:
            raise Refused(advice.refusal, advice.reason)
        if advice.note:
            self.memory.notes.setdefault(self.request, []).append(advice.note)
        return advice.note is not None

    def _completed(self, call: Call) -> Call:
        context = context_values(self._ctx.context, self.guard)
        return replace(call, fields={**call.fields, "context": context, "task": self.memory.task})

    def _is_held(self, call_id: str) -> bool:
        """Whether an earlier run has paused for this call. If so, this run goes on in that run's conversation."""
        held = [] if call_id in self.memory.not_held else self.session.held(call_id)
        if held and held[0].conversation:
            self.memory.conversation = held[0].conversation
        return bool(held)


def _key(call: Call) -> str:
    return fingerprint([call.id, call.tool, call.arguments])


def _judge(settings: Settings, agent: Agent[Any], config: RunConfig | None) -> HostJudge | None:
    """Returns the agent's model as a judge, if it can be reached.

    A model that is given by name needs the run's provider, which the SDK shows only to a tool's guardrails.
    """
    model = settings.judge or (config and config.model) or agent.model
    if config is None and not isinstance(model, Model):
        return None

    async def ask(instructions: str, evidence: str, answer: type[BaseModel]) -> BaseModel:
        judge: Agent[None] = Agent("Guardrail judge", instructions=instructions, model=model, output_type=answer)
        if settings.judge is None:  # such as `store=False`
            given = agent.model_settings.resolve(config.model_settings if config else None)
            judge.model_settings = replace(given, tool_choice=None, parallel_tool_calls=None)
        own = RunConfig(model_provider=(config or RunConfig()).model_provider, tracing_disabled=True)
        return (await Runner.run(judge, evidence, max_turns=1, run_config=own)).final_output_as(answer)

    return HostJudge(ask)
