"""The errors that Guardrail raises. Each message names the cause."""


class GuardrailError(Exception):
    """The base of every error below."""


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
    """A run has ended, and the text is for its user; or a wrapped function was not run, and it is for the agent."""

    def __init__(self, text: str, reason: str | None = None) -> None:
        super().__init__(text)
        self.reason = reason  # the verdict's own, for whoever runs the agent
