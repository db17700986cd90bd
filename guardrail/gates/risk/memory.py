"""What the risk gate remembers within a conversation: stopped deletes and written files."""

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.calls.places import overlap
from guardrail.calls.targets import deleted, displaced
from guardrail.gates.risk.findings import Finding
from guardrail.redact import REDACTED, Redactor
from guardrail.steps import ResultStep, RiskStep
from guardrail.storage.conversations import History, Topic


def call_key(step: RiskStep | ResultStep) -> str:
    """Identifies a call. Hosts let the agent describe a command afresh each time, so that is left out."""
    ignored = ("description", "explanation", "justification") if {"command", "cmd"} & set(step.arguments) else ()
    return fingerprint([step.tool, {name: value for name, value in step.arguments.items() if name not in ignored}])


def _masked(paths: list[str], redactor: Redactor) -> list[str]:
    """Paths as they may be stored, with a wildcard for each secret."""
    return [redactor(path).replace(REDACTED, "*") for path in paths]


def refused_target(history: History, step: RiskStep, part: Part, redactor: Redactor) -> str | None:
    """The target of an earlier stopped delete that this part reaches another way."""
    if not history[Topic.STOPPED]:
        return None
    if not (lost := _masked(displaced(part), redactor)):
        return None
    own = call_key(step)
    removals = lost if part.program == "mv" else deleted(part)
    for key, targets in history[Topic.STOPPED].items():
        for target in targets if key != own else ():
            if target in lost or any(overlap(target, path) for path in removals):
                return str(target)
    return None


def note_call(history: History, step: RiskStep, facts: Facts, findings: list[Finding], redactor: Redactor) -> None:
    stopped = [path for finding in findings if finding.ruling.action != "allow" for path in deleted(finding.part)]
    if stopped:  # stays until the call is allowed after all
        precious = [path for path in stopped if facts.place(path) not in ("build", "temp")]
        history.set(Topic.STOPPED, call_key(step), _masked(precious or stopped, redactor))
