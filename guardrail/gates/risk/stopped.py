"""The deletes that were stopped in a conversation, so that reaching the same files another way is stopped too.

They are indexed by folder, so looking one up costs the same however many there are.
"""

from collections.abc import Iterator

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.calls.paths import folded
from guardrail.calls.places import fixed_prefix, overlap
from guardrail.calls.targets import deleted, displaced
from guardrail.gates.risk.findings import Finding
from guardrail.gates.risk.memory import call_key, masked
from guardrail.redact import Redactor
from guardrail.steps import RiskStep
from guardrail.storage.conversations import History, Topic

_DEEPEST = 12  # folders; deeper paths share the index entries of their ancestor
_MOST_INDEXED = 20  # paths of one call; one with more is compared with every stopped call


def refused_target(history: History, step: RiskStep, part: Part, redactor: Redactor) -> str | None:
    """The target of an earlier stopped delete that this part reaches another way."""
    if not history.has_any(Topic.STOPPED) or not (lost := masked(displaced(part), redactor)):
        return None
    own = call_key(step)
    removals = lost if part.program == "mv" else deleted(part)
    for key in _calls_near(history, {*lost, *removals}):
        for target in (key != own and history.get(Topic.STOPPED, key)) or ():
            if folded(target) in map(folded, lost) or any(overlap(target, path) for path in removals):
                return str(target)
    return None


def note_stopped_deletes(
    history: History, step: RiskStep, facts: Facts, findings: list[Finding], redactor: Redactor
) -> None:
    """Remembers what a stopped call would have deleted, until that call is allowed after all."""
    if stopped := [path for finding in findings if finding.ruling.action != "allow" for path in deleted(finding.part)]:
        precious = [path for path in stopped if facts.place(path) not in ("build", "temp")]
        unindexed = {} if history.has_any(Topic.STOPPED_AT) else dict(history[Topic.STOPPED])  # by version 0.1.0
        key, targets = call_key(step), masked(precious or stopped, redactor)
        history.set_all(
            Topic.STOPPED_AT,
            {entry + call: True for call, paths in (unindexed | {key: targets}).items() for entry in _entries(paths)},
        )
        history.set(Topic.STOPPED, key, targets)


def _entries(targets: list[str]) -> set[str]:
    """A stopped call is found at each of its targets, and below each folder above them."""
    if len(targets) > _MOST_INDEXED:
        return {_entry("at", [])}
    entries = set()
    for names in map(_names_in, targets):
        entries |= {_entry("at", names), *(_entry("below", names[:depth]) for depth in range(len(names)))}
    return entries


def _calls_near(history: History, paths: set[str]) -> Iterator[str]:
    """The keys of the stopped calls with a target that is at, above or below one of the paths."""
    if len(paths) > _MOST_INDEXED or history.is_small(Topic.STOPPED) or not history.has_any(Topic.STOPPED_AT):
        yield from history[Topic.STOPPED]
        return
    entries = set()
    for names in map(_names_in, paths):
        entries |= {_entry("below", names), *(_entry("at", names[:depth]) for depth in range(len(names) + 1))}
    for entry in sorted(entries):
        yield from (key.removeprefix(entry) for key in history.keys_starting(Topic.STOPPED_AT, entry))


def _names_in(path: str) -> list[str]:
    return [name for name in folded(fixed_prefix(path)).split("/") if name][:_DEEPEST]


def _entry(relation: str, names: list[str]) -> str:
    return fingerprint([relation, names])
