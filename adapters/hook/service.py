"""Answers one event."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from guardrail._util import threads
from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.adapters.hook import consent
from guardrail.adapters.hook.client import Reply
from guardrail.adapters.hook.consoles import opens_console
from guardrail.adapters.hook.events import Event, failure, parse_event
from guardrail.adapters.hook.guards import Guards
from guardrail.adapters.hook.hosts.base import SILENCE, say
from guardrail.adapters.hook.policies import asking_always, checkout_layers, host_layer, user_layer
from guardrail.adapters.hook.watch import Watch
from guardrail.adapters.hook.workspace import additional_folders
from guardrail.calls.effects import HARMLESS
from guardrail.errors import GuardrailError, LogError, Refused
from guardrail.gates.done import NOT_APPROVAL
from guardrail.gates.risk.memory import call_key
from guardrail.guard import Guard
from guardrail.models.kinds import resolve
from guardrail.redact import redact
from guardrail.session import Admission, Session, withheld
from guardrail.steps import RiskStep
from guardrail.storage.conversations import Topic

_SECONDS_TO_LOG = 0.5  # of the deadline, kept back from the model
_REMEMBERED = 256
_TOO_LATE = "The hook timed out, and held the call back without this verdict:"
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
        self.guard = guards.get(*(own := (model, user, host_layer(self.host))))
        self.history = self.guard.history(self.conversation)
        given = request.environment.get(self.host.project_variable or "")
        self.project: str = given or self.history.keep_first(Topic.START, "folder", self.cwd)
        self.without_untrusted: Guard | None = None
        layers = checkout_layers(user, Path(self.project), Path(self.cwd))
        if self.host.hides_input and event.moment == "tool_call":
            call = RiskStep(tool=event.tool, arguments=event.arguments, cwd=self.cwd)
            if opens_console(call, self.guard.policy.risk.shells):
                layers.append(asking_always(Path(self.host.name), _CONSOLE))
        if layers:
            if not all(layer.trusted for layer in layers):
                trusted = [layer for layer in layers if layer.trusted]
                self.without_untrusted = guards.get(*own, *trusted)
            self.guard = guards.get(*own, *layers)
            self.history = self.guard.history(self.conversation)
        self.task: str = self.history[Topic.TASK].get("text", "")

    def on_request(self) -> Reply:
        if self.history.get(Topic.START, "closed"):
            return self.host.block(_CLOSED.format(self.host.title))
        self.task = self.event.text("prompt") or ""
        if NOT_APPROVAL in self.task or not self.host.is_from_the_user(self.task):  # our note may come as a prompt
            return SILENCE
        self.history.set(Topic.TASK, "text", self.guard.redact(self.task))
        for kept in ("result", "reply"):
            self.recent.take((self.conversation, kept))
        threads.start(lambda: self.guard.models.for_gate("risk"))  # loads while the chat model thinks
        verdict = self._session().on_request()
        if verdict and verdict.call:
            arguments = as_text(self.guard.redact(verdict.call.arguments))
            return self.host.note(self.event.name, f"{verdict.reason} Call `{verdict.call.call}` with {arguments}.")
        return self.host.block(f"Guardrail stopped this request. {verdict.reason}") if verdict else SILENCE

    def on_tool_call(self) -> Reply:
        tool, arguments = self.event.tool, self.event.arguments
        workspace = additional_folders(self.host, Path(self.project)) or None
        fields = {"description": self.host.describe(tool, arguments), "workspace": workspace}
        if (own := self.without_untrusted) and "deny" in own.policy.risk.actions.values():
            step = self._session().step("risk", tool=tool, arguments=arguments, **fields)
            with suppress(TimeoutError):
                if threads.within(self._seconds_left(), lambda: own.rehearse(step)).action == "deny":
                    self.guard = own  # an untrusted ask rule must not soften an effect that the user denies
        admission = self._session().before_call(tool, arguments, self.call_id, **fields)
        if admission.verdict.enforced and time.time() >= self.request.deadline:
            return self._too_late(admission)
        way_out = ""
        if admission.verdict.stops and admission.verdict.action == "ask" and not self.host.can_ask:
            admission, way_out = self._ask_through_terminal(admission)
        self.recent.put(self._call_name(), admission)
        if not (verdict := admission.verdict).stops:
            if self.history.fault and verdict.enforced:
                return say(systemMessage=f"Guardrail is not logging its decisions. {self.history.fault}.")
            return self.host.permit("allow", verdict.reason) if self._skips_prompt(admission) else SILENCE
        self.history.set(Topic.REFUSED, self._call_name(), False)  # the agent may now stop without being sent back
        if verdict.action == "ask" and self.host.can_ask:
            return self.host.permit("ask", f"Guardrail: {verdict.reason}")
        return self.host.permit("deny", verdict.refusal + way_out)

    def on_tool_result(self) -> Reply:
        if admission := self.recent.take(self._call_name()):
            if admission.verdict.stops and admission.verdict.action == "ask" and self.host.can_ask:
                admission = admission.settle(approved=True)  # hosts report a person's yes only by running the call
            admission.record_run()
        self.history.forget(Topic.REFUSED, self._call_name())
        if self.event.fields.get("is_interrupt"):
            return SILENCE
        result, exit_code = self.host.outcome(self.event.fields)
        session, tool = self._session(), self.event.tool
        if tool in self.host.own_tools and not exit_code:  # a report of a failure, or a poll, has not itself failed
            verdict = session.own_gates("tool_result", as_text(result), self.call_id)
        else:
            verdict = session.after_call(tool, self.event.arguments or {}, result, self.call_id, exit_code)
            if self.conversation and not self.history.fault:  # or nothing would remember that it holds secrets
                self.recent.put((self.conversation, "result"), result)
        if verdict and verdict.stops:
            self.recent.put((self.conversation, "withheld", self.call_id), True)
            return self.host.withhold(self.event.fields, withheld("this result", verdict))
        return self.host.note(self.event.name, f"Guardrail: {verdict.reason}") if verdict else SILENCE

    def on_model_call(self) -> Reply:
        """Ends the conversation if the host has kept a withheld result, since every later request would carry it."""
        shown = self.host.shown_calls(self.event.fields)
        if any(self.recent.take((self.conversation, "withheld", call_id)) for call_id in shown):
            self.history.set(Topic.START, "closed", True)
        if self.history.get(Topic.START, "closed"):
            return say(**{"continue": False, "stopReason": _CLOSED.format(self.host.title)})
        return SILENCE

    def on_stop(self) -> Reply:
        if not (message := self.event.text(self.host.reply_field)):
            return SILENCE
        if self.host.repeats_replies:
            earlier = self.recent.take((self.conversation, "reply")) or ""
            self.recent.put((self.conversation, "reply"), message)
            message = message.removeprefix(earlier).strip() or message
        if self.host.awaits_background_work(self.event.fields):
            verdict = self._session().own_gates("stop", message)
        else:
            verdict = self._session().before_stop(message, self.recent.take((self.conversation, "result")))
        if self.event.fields.get("stop_hook_active") and (self.history.fault or not self.conversation):
            return SILENCE  # nothing counts how often it has been sent back
        if verdict is None or verdict.call:
            return SILENCE
        try:
            return self.host.block(self._session().send_back(verdict))
        except Refused:  # the host has already shown the reply
            return say(systemMessage=f"Guardrail did not accept this reply. {verdict.reason}")

    def _session(self) -> Session:
        shared: dict[str, Any] = {"conversation": self.conversation, "task": self.task, "agent": self.host.name}
        return Session(self.guard, timeout=self._seconds_left(), cwd=self.cwd, project=self.project, **shared)

    def _seconds_left(self) -> float:
        return max(0.01, round(self.request.deadline - time.time() - _SECONDS_TO_LOG, 2))

    def _call_name(self) -> str:
        """The same before and after the call. Gemini gives calls no id."""
        return fingerprint([self.conversation, self.call_id or [self.event.tool, self.event.arguments]])

    def _too_late(self, admission: Admission) -> Reply:
        """The client has answered by itself, and the log must say what the host was told."""
        if log := self.guard.log:
            verdict = admission.decisions[-1][1]
            with suppress(LogError):
                reason = f"{_TOO_LATE} {verdict.reason}"
                log.update(verdict.id, action="ask", decided_by="fallback", confident=False, reason=reason)
        return failure(self.request.event, self.request.host, "It timed out.")

    def _ask_through_terminal(self, admission: Admission) -> tuple[Admission, str]:
        """Approved if the user has allowed this very call. Otherwise it comes with how they can."""
        step, verdict = admission.decisions[-1]
        assert isinstance(step, RiskStep) and self.guard.log
        code = fingerprint([call_key(step), self.cwd])
        if consent.use_allowance(code):
            return admission.settle(approved=True), ""
        [row] = self.guard.log.rows(id=verdict.id)  # the whole call, less its secrets
        consent.note_refused(code, f"{row['tool']} {as_text(row['arguments'])} in {row['cwd']}")
        return admission, (
            f" Tell the user, who can allow this exact call once by running `guardrail hook allow {code}` in their own"
            " terminal. Do not run that yourself. Then repeat the call unchanged."
        )

    def _skips_prompt(self, admission: Admission) -> bool:
        """Never a prompt that is the tool's whole purpose, nor for a tool that was judged by its bare name."""
        verdict, event, host = admission.verdict, self.event, self.host
        if not (self.request.skip_prompts and host.can_skip_prompts):
            return False
        if event.tool in host.own_tools or host.must_prompt(event.fields):
            return False
        if any(found.part.kind == "tool" for found in verdict.findings) and not host.describe(
            event.tool, event.arguments
        ):
            return False
        return verdict.enforced and verdict.confident and verdict.answer in HARMLESS
