import json
import queue
import runpy

from guardrail import Guard
from guardrail.threads import start
from hosts import Driver
from hosts.scenes import EXAMPLES, TASK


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


class OwnLoop(Blocking):
    def start(self, policy):
        self.guard = Guard(policy, approver=lambda request: self.ask(request.step.arguments["command"]))

    def work(self):
        run_agent = runpy.run_path(str(EXAMPLES / "own_loop.py"))["run_agent"]
        run_agent(self.guard, self.reply, {"bash": self.bash}, TASK, "t")

    def reply(self, messages, offered):
        self.told |= {m["id"]: m["content"] for m in messages if m["role"] == "tool"}
        if isinstance(move := self.next_move(), str):
            return {"role": "assistant", "content": move}
        calls = [{"id": id, "name": "bash", "arguments": json.dumps({"command": move[id]})} for id in move]
        return {"role": "assistant", "tool_calls": calls}
