"""The form of the tests that a policy holds for `guardrail test`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from guardrail.policy.schema.fields import Duration, Section

_SETTING_THE_SCENE = ("user", "agent", "wait", "conversation", "task", "context", "name", "steps")


class Move(Section):
    """A step of a test: a message from the user, a wait, or a command, tool call or own gate's state to decide."""

    user: str | None = None
    """A message from the user."""
    agent: str | None = None
    """The agent's reply, to which the next message may say yes."""
    wait: Duration | None = None
    conversation: str | None = None
    """Goes on in the conversation of this name."""
    command: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    description: str | None = None
    task: str | None = None
    context: dict[str, Any] | None = None
    """The host's values, from here on."""
    gate: str | None = None
    state: Any = None
    expect: Literal["allow", "ask", "deny", "call", "escalate"] | None = None
    """Left out of a step, it is `allow`."""
    approve: bool | None = None
    """A person's answer to the ask."""
    result: Any = None
    """What the call returns if it runs."""
    failed: bool | None = None
    """Whether the host reports that the call failed. Left out, the result gate reads the result."""

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if self.subjects > 1 or (not self.subjects and self.model_fields_set - set(_SETTING_THE_SCENE)):
            raise ValueError("a test needs exactly one of `command`, `tool` and `gate`")
        return self

    @property
    def subjects(self) -> int:
        return sum(subject is not None for subject in (self.command, self.tool, self.gate))

    @property
    def step(self) -> dict[str, Any]:
        given = self.model_dump(include={"tool", "arguments", "description", "gate", "state"}, exclude_none=True)
        shell = {} if self.command is None else {"tool": "bash", "arguments": {"command": self.command}}
        return {"gate": "risk", **given, **shell}


class PolicyTest(Move):
    """One step and the action that it must get, or a list of `steps`. Each test starts with an empty memory."""

    name: str | None = None
    steps: list[Move] = []

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not (self.expect if self.subjects else any(step.subjects for step in self.steps)):
            raise ValueError("a test needs `expect` and one of `command`, `tool` and `gate`, or `steps` with one")
        return self
