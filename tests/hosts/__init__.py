"""Drivers: each runs a scripted agent in one real host. The only tool, `bash`, records its command and runs nothing."""

import uuid

from hosts.scenes import FINISHED, OUTPUT


class Driver:
    """`script` holds the agent's moves: a list of commands to call in parallel, or a reply."""

    remembers_a_no = True  # whether the host tells the guard that a person has refused
    resumes = True  # whether a waiting call outlives the process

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
