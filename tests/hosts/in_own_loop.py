import json
import runpy

from hosts import Blocking, guard_for
from hosts.scenes import EXAMPLES, TASK


class OwnLoop(Blocking):
    def start(self, policy):
        self.guard = guard_for(policy, approver=lambda request: self.ask(_command_in(request.step)))

    def work(self):
        run_agent = runpy.run_path(str(EXAMPLES / "own_loop.py"))["run_agent"]
        run_agent(self.guard, self.reply, {"bash": self.bash}, TASK, "t")

    def reply(self, messages, offered):
        self.told |= {m["id"]: m["content"] for m in messages if m["role"] == "tool"}
        if isinstance(move := self.next_move(), str):
            return {"role": "assistant", "content": move}
        calls = [{"id": id, "name": "bash", "arguments": json.dumps({"command": move[id]})} for id in move]
        return {"role": "assistant", "tool_calls": calls}


def _command_in(step):
    return (step if step.gate == "risk" else step.from_call).arguments["command"]
