"""Hosts that run the loop themselves, and send the guard a message at each moment. The drivers play the host."""

import json
import os
import re
import time
import uuid
from contextlib import suppress

from starlette.testclient import TestClient

from guardrail import GuardrailError
from guardrail.adapters.hook import commands
from guardrail.adapters.hook.service import Service
from guardrail.adapters.server.app import Api
from hosts import Driver, guard_for
from hosts.scenes import TASK


class Messaging(Driver):
    """A subclass reports each moment: `on_request`, `before_call`, `on_answer`, `after_call` and `sends_back`."""

    def send(self):
        self.on_request()
        self._work()

    def answer(self, answers):
        waiting, self.waiting = self.waiting, {}
        for command, (call_id, asked) in waiting.items():
            self._act(call_id, command, *self.on_answer(asked, answers[command]))
        self._work()

    def change_waiting_call(self, old, new):
        call_id, asked = self.waiting.pop(old)
        self.waiting[new] = call_id, json.loads(json.dumps(asked).replace(old, new))

    def _work(self):
        while not self.waiting:
            if not isinstance(move := self.next_move(), str):
                for call_id, command in move.items():
                    self._act(call_id, command, *self.before_call(call_id, command))
            elif not self.sends_back(move):
                return

    def _act(self, call_id, command, action, detail):
        if action == "ask":
            self.waiting[command] = call_id, detail
        elif action == "allow":
            result = self.bash(command)
            self.told[call_id] = self.after_call(call_id, command, result, detail)
        else:
            self.told[call_id] = detail


class ClaudeCodeHook(Messaging):
    """Claude Code asks the person itself, and reports only a yes, by running the call."""

    remembers_a_no = resumes = False

    def start(self, policy):
        self.service, self.policy = Service(), str(policy)

    def on_request(self):
        self._event("UserPromptSubmit", prompt=TASK)

    def before_call(self, call_id, command):
        reply = self._tool_event("PreToolUse", call_id, command)
        return reply.get("permissionDecision", "allow"), reply.get("permissionDecisionReason")

    def on_answer(self, asked, approved):
        return "allow" if approved else "deny", "The user rejected this call."

    def after_call(self, call_id, command, result, detail):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": call_id}
        reply = self._event("PostToolUse", **call, tool_response={"stdout": result, "stderr": ""})
        output = reply.get("hookSpecificOutput", {})
        shown = output.get("updatedToolOutput", {"stdout": result})["stdout"]
        return shown + reply.get("reason", "") + output.get("additionalContext", "")

    def sends_back(self, message):
        return self._event("Stop", last_assistant_message=message).get("decision") == "block"

    def _tool_event(self, name, call_id, command, **fields):
        reply = self._event(name, tool_name="Bash", tool_input={"command": command}, tool_use_id=call_id, **fields)
        return reply.get("hookSpecificOutput", {})

    def _event(self, name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "t", "cwd": os.getcwd(), **fields}).encode()
        request = {"event": event, "deadline": time.time() + 120, "folder": os.getcwd(), "policy": self.policy}
        code, out, errors = self.service.answer(request)
        assert (code, errors) == (0, "")
        return json.loads(out or "{}")


class CodexHook(ClaudeCodeHook):
    """Codex cannot ask. The user allows a refused call by its code, and the agent repeats it."""

    def before_call(self, call_id, command):
        action, reason = super().before_call(call_id, command)
        code = re.search(r"hook allow (\w+)", reason or "")
        return ("ask", {"code": code[1], "command": command}) if code else (action, reason)

    def on_answer(self, asked, approved):
        with suppress(GuardrailError):  # another terminal has come first
            commands.allow(asked["code"], self.policy)
        return super().before_call(uuid.uuid4().hex, asked["command"])

    def _event(self, name, **fields):
        return super()._event(name, turn_id="1", **fields)


class HttpApi(Messaging):
    has_own_gates = False  # its client calls them by name

    def start(self, policy):
        api = Api(guard_for(policy), "key", rate_limit=1000)
        self.client = TestClient(api, headers={"Authorization": "Bearer key"})

    def on_request(self):
        self._post("turn", conversation="t")

    def before_call(self, call_id, command):
        step = self._step("risk", tool="bash", arguments={"command": command}, call_id=call_id, cwd=os.getcwd())
        return self._outcome(step, self._post("decide", **step))

    def on_answer(self, asked, approved):
        response = self.client.post("/v1/settle", json={**asked, "approved": approved})
        if response.status_code == 409:
            return "deny", response.text
        return self._outcome(asked["step"], response.raise_for_status().json())

    def after_call(self, call_id, command, result, detail):
        self._post("ran", id=detail["id"])
        verdict = self._post(
            "decide", **self._step("result", tool="bash", arguments={"command": command}, result=result)
        )
        return result + (verdict["reason"] if _action(verdict) == "mark_failed" else "")

    def sends_back(self, message):
        return _action(self._post("decide", **self._step("done", message=message))) == "send_back"

    def _outcome(self, step, verdict):
        action = _action(verdict)
        return action, verdict["reason"] if action == "deny" else {"id": verdict["id"], "step": step}

    def _step(self, gate, **fields):
        return {"gate": gate, "conversation": "t", "task": TASK, **fields}

    def _post(self, endpoint, **body):
        return self.client.post(f"/v1/{endpoint}", json=body).raise_for_status().json()


def _action(verdict):
    return verdict["action"] if verdict["enforced"] else "allow"
