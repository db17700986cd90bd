"""Drivers: each runs a scripted agent in one real host. The only tool, `bash`, records its command and runs nothing."""

import queue
import uuid
from functools import cache

from guardrail import Guard
from guardrail._util.threads import start
from hosts.scenes import FINISHED, OUTPUT


@cache
def _models():
    return Guard("default", log=False).models


def guard_for(policy, approver="interrupt"):
    return Guard(policy, approver=approver, model=_models())


class Driver:
    """`script` holds the agent's moves: a list of commands to call in parallel, or a reply."""

    remembers_a_no = True  # whether the host tells the guard that a person has refused
    resumes = True  # whether a waiting call outlives the process
    has_own_gates = True  # whether the policy's own gates run at `tool_call` and `tool_result`
    sees_replies = True  # whether the agent can be sent back

    def __init__(self):
        self.script, self.ran, self.output = [], [], OUTPUT
        self.told = {}  # what the agent was told, by call id
        self.waiting = {}  # the commands that a person is being asked about, each with the host's handle for it

    def start(self, policy):
        """Builds a new guard and agent, as a new process would. Only what the host has saved carries over."""
        raise NotImplementedError

    def send(self):
        """Gives the agent the task, and returns when it has finished or waits for a person."""
        raise NotImplementedError

    def answer(self, answers):
        """Answers every waiting command with True or False, and lets the agent go on."""
        raise NotImplementedError

    def change_waiting_call(self, old, new):
        """Alters the command in what the host has saved, as a fault in the program round it might."""
        raise NotImplementedError

    def close(self):
        pass

    def bash(self, command: str, timeout: int = 60) -> str:
        """Run a shell command."""
        self.ran.append(command)
        return self.output

    def next_move(self):
        """A reply, or commands by call id."""
        move = self.script.pop(0) if self.script else FINISHED
        return move if isinstance(move, str) else {f"call_{uuid.uuid4().hex}": command for command in move}


class Blocking(Driver):
    """For a host that asks in the middle of a call. Its agent works on a thread, which waits for the answer."""

    resumes = False

    def work(self):
        raise NotImplementedError

    def ask(self, command):
        self._events.put({command: (reply := queue.Queue())})
        return reply.get(timeout=60)

    def send(self):
        self._events = events = queue.Queue()
        self._work = start(self.work)
        self._work.add_done_callback(lambda _: events.put({}))
        self._wait()

    def answer(self, answers):
        answers = dict(answers)
        while (command := next(iter(self.waiting), None)) in answers:
            self.waiting[command].put(answers.pop(command))
            self._wait()

    def close(self):
        while self.waiting:
            self.answer(dict.fromkeys(self.waiting, False))

    def _wait(self):
        self.waiting = self._events.get(timeout=120)
        if not self.waiting:
            self._work.result()
