"""What a session tells its host to do, and the texts that it puts into a conversation."""

from pydantic import BaseModel

from guardrail.verdict import DirectCall, Verdict

NOTE = "[Guardrail] "  # starts whatever the guard adds to a conversation


def withheld(what: str, verdict: Verdict) -> str:
    """Returns the text that takes the place of something that the verdict has stopped, such as a result."""
    return f"Guardrail withheld {what}. {verdict.reason}"


class Advice(BaseModel, frozen=True, defer_build=True):
    """What a host is to do about a request, a result or a reply."""

    refusal: str | None = None  # takes its place; for a request or a reply, it is the policy's message to the user
    reason: str | None = None  # for such a message, which the user is not to see
    note: str | None = None  # for the chat model; after a reply, it sends the agent back
    call: DirectCall | None = None  # to be made next

    def added_to(self, result: str) -> str:
        """Returns a tool's result as the chat model is to read it: with the note, or replaced by the refusal."""
        return self.refusal or (f"{result}\n\n{NOTE}{self.note}" if self.note else result)
