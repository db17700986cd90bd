"""The errors that Guardrail raises. Each message names the cause."""


class GuardrailError(Exception):
    """The base class of all of Guardrail's errors."""


class PolicyError(GuardrailError):
    """A policy is missing or invalid."""


class StepError(GuardrailError, ValueError):
    """A step or a question is malformed."""


class TooLong(StepError):
    """A state is longer than the model reads."""


class ModelError(GuardrailError):
    """A decision model is missing, damaged or computes wrongly on this machine."""


class LogError(GuardrailError):
    """The log cannot be read or written."""


class Refused(GuardrailError):
    """The guard has stopped a wrapped function's call, or has ended an agent's run.

    For a wrapped function, the text is meant for the agent. For a run, it is the policy's message to the user, and
    `reason` holds the verdict's reason.
    """

    def __init__(self, text: str, reason: str | None = None) -> None:
        super().__init__(text)
        self.reason = reason  # the verdict's own, for whoever runs the agent
