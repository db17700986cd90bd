"""One tool call, from its verdict through a person's answer to its result."""

import asyncio
import json
import logging
import secrets
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp.types import INVALID_PARAMS

from guardrail._util import threads
from guardrail._util.events import emit
from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.adapters.mcp import elicitation, tasks
from guardrail.adapters.mcp.connection import Connection, complete, envelope
from guardrail.adapters.mcp.peer import Json, failure, inside
from guardrail.adapters.mcp.suspicion import with_suspicion
from guardrail.guard import Guard
from guardrail.session import NOTE, Admission, Advice, Call, Session

_TURN_SECONDS = 600  # a proxy never sees the user's messages, so this long a pause between calls stands for one
_MOST_PAUSED = 1000
_QUESTION = "guardrail"
_RESUMING = ("requestState", "inputResponses")


@dataclass(frozen=True)
class _Paused:
    """A call that the client is to repeat with answers: to our question, or else to the server's."""

    call: str
    admission: Admission
    servers_state: Any


class GuardedCalls:
    def __init__(self, connection: Connection, guard: Guard, **shared: Any) -> None:
        self._connection, self._guard, self._patience = connection, guard, guard.policy.approver.timeout
        self._session = Session(guard, conversation=uuid.uuid4().hex, patience=self._patience, **shared)
        self._paused: dict[str, _Paused] = {}  # the client holds only the key, which serves once
        self._last_call, self._tasks = time.monotonic(), tasks.Tasks()

    async def answer(self, call: Json) -> Json:
        """Guards a tool call, and returns the reply without its id."""
        params = inside(call, "params")
        name, arguments = params.get("name"), params.get("arguments")
        if not (name and isinstance(name, str) and isinstance(arguments, dict | None)):
            return failure(INVALID_PARAMS, "A tool call needs a `name`, and its `arguments` must be an object.")
        try:
            admission, call = self._resume(call) or await self._admit(call)
            if admission.waits:
                if not self._connection.can_elicit(call):
                    return await self._give_up(call, admission, elicitation.NOBODY_TO_ASK)
                if envelope(call) and _QUESTION not in inside(call, "params", "inputResponses"):
                    asking = {_QUESTION: elicitation.request(params, admission.question)}
                    return self._pause(call, admission, {"resultType": "input_required", "inputRequests": asking})
                if (approved := await self._consent(call, admission)) is None:
                    return await self._give_up(call, admission, elicitation.NO_ANSWER)
                admission = await threads.off_loop(lambda: admission.settle(approved=approved))
                call = _with_resume_fields(call)
        except Exception as error:
            cause = self.report(error)
            if self._guard.policy.mode == "enforce":
                return self._refuse(call, f"Guardrail refused this call, and it did not run. {cause}")
            return await self._forward(call)
        verdict = admission.verdict
        return self._refuse(call, verdict.refusal) if verdict.stops else await self._run(call, admission)

    async def follow_task(self, request: Json) -> Json:
        """The reply to a request about a task. A result goes through the gates, as that of the task's call."""
        if reply := self._tasks.own_reply(request):
            return reply
        reply, call = await self._forward(request), self._tasks.call_behind(request)
        if request["method"] == "tasks/result":
            reviewed = await self._review(call, reply)
            return reply if reviewed is reply else tasks.related(reviewed, tasks.id_in(request))
        task = inside(reply, "result")
        outcome = {key: task[key] for key in ("result", "error") if task.get(key)}  # where the status holds it
        if outcome and (reviewed := await self._review(call, outcome)) is not outcome:
            task.pop("error", None)
            task.update(reviewed, status="completed")
        return reply

    def _refuse(self, call: Json, text: str) -> Json:
        refusal = _refusal(call, text)
        return self._tasks.refuse(refusal) if isinstance(call["params"].get("task"), dict) else refusal

    async def _give_up(self, call: Json, admission: Admission, why: str) -> Json:
        await threads.off_loop(admission.withdraw)
        return self._refuse(call, f"{admission.verdict.refusal} {why}")

    async def _admit(self, call: Json) -> tuple[Admission, Json]:
        tool = await self._connection.tool_of(call)
        starts_turn, self._last_call = time.monotonic() - self._last_call > _TURN_SECONDS, time.monotonic()
        if starts_turn:
            await threads.off_loop(self._session.new_turn)
        fields = {"description": as_text(inside(tool).get("description") or "") or None}
        listed = replace(_as_call(call), fields=fields, amend=partial(with_suspicion, self._guard.policy, tool))
        return await self._session.aadmit(listed), _with_resume_fields(call)

    async def _consent(self, call: Json, admission: Admission) -> bool | None:
        if envelope(call):
            return elicitation.consent(inside(call, "params", "inputResponses", _QUESTION))
        asking = self._connection.client.exchange(elicitation.request(call["params"], admission.question))
        try:
            return elicitation.consent(inside(await asyncio.wait_for(asking, self._patience), "result"))
        except TimeoutError:
            return None

    def _pause(self, call: Json, admission: Admission, result: Json) -> Json:
        if len(self._paused) >= _MOST_PAUSED:
            del self._paused[next(iter(self._paused))]
        key = secrets.token_urlsafe()
        self._paused[key] = _Paused(_identity(call), admission, result.get("requestState"))
        return {"result": {**result, "requestState": key}}

    def _resume(self, call: Json) -> tuple[Admission, Json] | None:
        """Goes on with a paused call, if this is that very call. Any other gets None, and is judged from the start."""
        paused = self._paused.pop(str(call["params"].get("requestState")), None)
        if not paused or paused.call != _identity(call):
            return None
        answers = inside(call, "params", "inputResponses")
        if paused.admission.waits:
            answers = {_QUESTION: inside(answers, _QUESTION)}
        return paused.admission, _with_resume_fields(
            call, requestState=paused.servers_state, inputResponses=answers or None
        )

    async def _forward(self, call: Json) -> Json:
        return await self._connection.server.exchange(call, self._connection.headers_for(call))

    async def _run(self, call: Json, admission: Admission) -> Json:
        recording = threads.start(admission.record_run)  # also if the call is cancelled or never returns
        reply = await self._forward(call)
        if inside(reply, "result").get("resultType") == "input_required":
            return self._pause(call, admission, reply["result"])
        await asyncio.wrap_future(recording)
        if task_id := tasks.started_by(reply):
            self._tasks.note_started(task_id, call)
            return reply
        return await self._review(call, reply)

    async def _review(self, call: Json, reply: Json) -> Json:
        result = inside(reply, "result")
        try:
            exit_code = 1 if "error" in reply or result.get("isError") is True else None
            advice = await self._session.areview_result(_as_call(call), _text_of(reply), exit_code)
        except Exception as error:
            refusal = f"Guardrail withheld this result. {self.report(error)}"
            advice = Advice(refusal=refusal if self._guard.policy.mode == "enforce" else None)
        if advice.refusal:
            return _refusal(call, f"The call ran. {advice.refusal}")
        if advice.note and isinstance(result.get("content"), list):
            result["content"].append({"type": "text", "text": NOTE + advice.note})
        return reply

    def report(self, error: Exception) -> str:
        cause: str = self._guard.redact(f"The guard failed ({error!r:.300}).")
        emit(logging.ERROR, "proxy_failed", cause=cause)
        return cause


def _as_call(call: Json) -> Call:
    return Call(call["params"]["name"], inside(call, "params", "arguments"), str(call["id"]))


def _identity(call: Json) -> str:
    return fingerprint([call["params"]["name"], inside(call, "params", "arguments")])


def _with_resume_fields(call: Json, **resuming: Any) -> Json:
    """Returns the call with `resuming` in place of its own `requestState` and `inputResponses`."""
    params = {name: value for name, value in call["params"].items() if name not in _RESUMING}
    return {**call, "params": params | {name: value for name, value in resuming.items() if value is not None}}


def _text_of(reply: Json) -> str:
    """All that the agent can read of a reply."""
    result = inside(reply, "result")
    blocks = (inside(block, "resource") or inside(block) for block in result.get("content") or ())
    text = "\n".join(as_text(block["text"]) for block in blocks if "text" in block)
    data = result.get("structuredContent")
    with suppress(ValueError, RecursionError):  # most servers send the same twice
        if data == {"result": text} or data == json.loads(text):
            data = None
    return "\n".join(as_text(part) for part in (text, data, inside(reply, "error").get("message")) if part)


def _refusal(call: Json, text: str) -> Json:
    return complete(call, {"content": [{"type": "text", "text": text}], "isError": True})
