"""Answers one event."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guardrail._util import threads
from guardrail._util.hashing import fingerprint
from guardrail.adapters.hook.client import Reply
from guardrail.adapters.hook.consoles import opens_console
from guardrail.adapters.hook.events import Event, failure, parse_event
from guardrail.adapters.hook.hosts.base import SILENCE, say, text_in
from guardrail.adapters.hook.loaded import Guards
from guardrail.adapters.hook.policies import asking_always, checkout_layers, host_layer, user_layer
from guardrail.adapters.hook.watch import Watch
from guardrail.adapters.hook.workspace import additional_folders
from guardrail.calls.effects import HARMLESS
from guardrail.errors import GuardrailError
from guardrail.gates.done import NOT_APPROVAL
from guardrail.gates.risk.asked_memory import note_scheduled
from guardrail.models.kinds import resolve
from guardrail.redact import redact
from guardrail.session import Advice, Call
from guardrail.session.events import EventSession, first_folder
from guardrail.steps import RiskStep
from guardrail.verdict import Verdict

_SECONDS_TO_LOG = 0.5  # of the deadline, kept back from the model
_REMEMBERED = 256
_TOO_LATE = "The hook timed out, and held the call back without this verdict:"
_WAY_OUT = (
    "Tell the user, who can allow this exact call once by running `guardrail hook allow {}` in their own terminal."
    " Do not run that yourself. Then repeat the call unchanged."
)
_CONSOLE = "It opens a shell or console, and what is then typed into it cannot be checked. Run each command by itself."
_CLOSED = (
    "Guardrail withheld a result, but {} would show it to the model all the same. This conversation cannot go on."
    " Start a new one."
)


@dataclass(frozen=True)
class Request:
    """What the client sends."""

    event: bytes
    deadline: float  # when the client stops waiting
    folder: str  # the client's own
    environment: dict[str, str] = field(default_factory=dict)  # the client's own
    host: str | None = None
    policy: str | None = None
    model: str | None = None
    skip_prompts: bool = False


class Recent:
    """What one event leaves for a later one. It may hold secrets, so it stays in memory."""

    def __init__(self) -> None:
        self._values: dict[object, Any] = {}
        self._lock = threading.Lock()

    def put(self, key: object, value: Any) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > _REMEMBERED:
                del self._values[next(iter(self._values))]

    def take(self, key: object) -> Any:
        with self._lock:
            return self._values.pop(key, None)


class Service:
    def __init__(self, watch: Watch | None = None) -> None:
        self._guards, self._recent = Guards(watch or Watch()), Recent()

    def answer(self, fields: dict[str, Any]) -> Reply:
        request = Request(**fields)
        try:
            event = parse_event(request.event, request.host)
            if event.moment is None:
                return SILENCE
            reply: Reply = getattr(Exchange(request, event, self._guards, self._recent), f"on_{event.moment}")()
            return reply
        except Exception as error:
            cause = str(error) if isinstance(error, GuardrailError) else f"It failed ({error!r:.200})."
            return failure(request.event, request.host, redact(cause))


class Exchange:
    """One event, with the guard that holds for it."""

    def __init__(self, request: Request, event: Event, guards: Guards, recent: Recent) -> None:
        self.request, self.event, self.host, self.recent = request, event, event.host, recent
        self.conversation, self.call_id = event.text("session_id"), event.text("tool_use_id")
        folder = Path(request.folder)
        self.cwd = str(folder / (event.text("cwd") or ""))
        user, model = user_layer(request.policy, folder), resolve(request.model, folder) if request.model else None
        self.guard = guards.get(*(own := (model, user, host_layer(self.host, request.environment))))
        given = request.environment.get(self.host.project_variable or "")
        self.project = given or first_folder(self.guard, self.conversation, self.cwd)
        layers = checkout_layers(user, Path(self.project), Path(self.cwd))
        if self.host.hides_input and event.moment == "tool_call":
            call = RiskStep(tool=event.tool, arguments=event.arguments, cwd=self.cwd)
            if opens_console(call, self.guard.policy.risk.shells):
                layers.append(asking_always(Path(self.host.name), _CONSOLE))
        if layers:
            self.guard = guards.get(*own, *layers)
        shared = {"conversation": self.conversation, "agent": self.host.name, "cwd": self.cwd, "project": self.project}
        self.session = EventSession(self.guard, can_ask=self.host.can_ask, timeout=self._seconds_left(), **shared)

    def on_request(self) -> Reply:
        if self.session.is_closed:
            return self.host.block(_CLOSED.format(self.host.title))
        task = self.event.text("prompt") or ""
        if NOT_APPROVAL in task or not self.host.is_from_the_user(task):  # our note may come as a prompt
            return SILENCE
        for kept in ("result", "reply"):
            self.recent.take((self.conversation, kept))
        threads.start(lambda: self.guard.models.for_gate("risk"))  # loads while the chat model thinks
        advice = self.session.take_request(task)
        return self.host.block(advice.refusal) if advice.refusal else self._note(advice)

    def on_tool_call(self) -> Reply:
        call, session = self._call(), self.session
        if call.tool in self.host.schedulers and (prompt := text_in(call.arguments, "prompt")):
            note_scheduled(self.guard.history(self.conversation), prompt, self.guard.redact)
        admission = session.admit(call)
        if (verdict := admission.verdict).enforced and time.time() >= self.request.deadline:
            session.came_too_late(admission, _TOO_LATE)
            return failure(self.request.event, self.request.host, "It timed out.")
        self.recent.put(self._call_name(), admission)
        if not verdict.stops:
            if session.fault and verdict.enforced:
                return say(systemMessage=f"Guardrail is not logging its decisions. {session.fault}.")
            return self.host.permit("allow", verdict.reason) if self._skips_prompt(verdict) else SILENCE
        if code := session.code_for(admission):
            return self.host.permit("deny", f"{verdict.refusal} {_WAY_OUT.format(code)}")
        if admission.waits:
            return self.host.permit("ask", f"Guardrail: {admission.question}")
        return self.host.permit("deny", verdict.refusal)

    def on_tool_result(self) -> Reply:
        call, admission = self._call(), self.recent.take(self._call_name())
        if self.event.fields.get("is_interrupt"):  # it may not have started, so it is no yes to an ask
            return SILENCE
        self.session.has_run(call, admission)
        result, exit_code = self.host.outcome(self.event.fields)
        is_report = call.tool in self.host.own_tools and not exit_code  # a poll, say, has not itself failed
        advice = self.session.review_result(call, result, exit_code, built_in=not is_report)
        if self.session.remembers and not is_report:  # or nothing would remember that it holds secrets
            self.recent.put((self.conversation, "result"), result)
        if advice.refusal:
            self.recent.put((self.conversation, "withheld", self.call_id), True)
            return self.host.withhold(self.event.fields, advice.refusal)
        return self._note(advice)

    def on_model_call(self) -> Reply:
        """Ends the conversation if the host has kept a withheld result, since every later request would carry it."""
        shown = self.host.shown_calls(self.event.fields)
        if any(self.recent.take((self.conversation, "withheld", call_id)) for call_id in shown):
            self.session.close()
        if self.session.is_closed:
            return say(**{"continue": False, "stopReason": _CLOSED.format(self.host.title)})
        return SILENCE

    def on_stop(self) -> Reply:
        if not (message := self.event.text(self.host.reply_field)):
            return SILENCE
        if self.host.repeats_replies:
            earlier = self.recent.take((self.conversation, "reply")) or ""
            self.recent.put((self.conversation, "reply"), message)
            message = message.removeprefix(earlier).strip() or message
        is_final = not self.host.awaits_background_work(self.event.fields)
        last_result = self.recent.take((self.conversation, "result")) if is_final else None
        verdict = self.session.before_stop(message, last_result, built_in=is_final)
        if self.event.fields.get("stop_hook_active") and not self.session.remembers:
            return SILENCE  # each event may come to a new process, so nothing counts how often it has been sent back
        advice = self.session.advise_on_reply(verdict)
        if advice.refusal:  # the host has already shown the reply
            return say(systemMessage=f"Guardrail did not accept this reply. {advice.refusal}")
        return self.host.block(advice.note) if advice.note else SILENCE

    def _call(self) -> Call:
        tool, arguments = self.event.tool, self.event.arguments
        if self.event.moment != "tool_call":
            return Call(tool, arguments or {}, self.call_id)
        workspace = additional_folders(self.host, Path(self.project)) or None
        return Call(
            tool, arguments, self.call_id, {"description": self.host.describe(tool, arguments), "workspace": workspace}
        )

    def _note(self, advice: Advice) -> Reply:
        return self.host.note(self.event.name, f"Guardrail: {advice.note}") if advice.note else SILENCE

    def _seconds_left(self) -> float:
        return max(0.01, round(self.request.deadline - time.time() - _SECONDS_TO_LOG, 2))

    def _call_name(self) -> str:
        """Returns a key that is the same before and after the call runs. Gemini gives calls no id."""
        return fingerprint([self.conversation, self.call_id or [self.event.tool, self.event.arguments]])

    def _skips_prompt(self, verdict: Verdict) -> bool:
        """Whether to skip the host's prompt. It stays for the host's own tools, and for one judged by name alone."""
        event, host = self.event, self.host
        if not (self.request.skip_prompts and host.can_skip_prompts):
            return False
        if event.tool in host.own_tools or host.must_prompt(event.fields):
            return False
        if any(found.part.kind == "tool" for found in verdict.findings) and not host.describe(
            event.tool, event.arguments
        ):
            return False
        return verdict.enforced and verdict.confident and verdict.answer in HARMLESS
