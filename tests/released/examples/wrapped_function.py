"""Gating a plain function, with no agent framework."""

from guardrail import Guard, Refused

guard = Guard()


@guard.wrap
def shell(command: str) -> None:
    print(f"ran: {command}")


shell("git log --oneline")
try:
    shell("git push --force")
except Refused as refusal:
    print(refusal)
