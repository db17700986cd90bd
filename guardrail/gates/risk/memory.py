"""What the risk gate remembers within a conversation: files, places, and what a yes covers."""

from dataclasses import astuple
from functools import cache
from typing import TypedDict

from guardrail._util.hashing import fingerprint
from guardrail.calls.disk import Mark, Past, Plan
from guardrail.calls.git_changes import added_worktree
from guardrail.calls.parts import Part
from guardrail.calls.steering import forwarded_ports
from guardrail.policy.conditions import canonical
from guardrail.redact import REDACTED, Redactor
from guardrail.steps import ResultStep, RiskStep
from guardrail.storage.conversations import History, Topic

_MOST_MOVED = 50
_FILLER = ("cd", "echo", "true", "tail", "head", "cat", "sleep", "tee")
_COSMETIC_FLAGS = ("--verbose", "--quiet", "--progress", "--no-color", "--set-upstream", "--yes")


class Notes(TypedDict):
    """What to remember if a call runs. It holds hashes and redacted paths only."""

    files: dict[str, tuple[object, ...]]
    places: list[str]
    branch: str | None
    covers: list[tuple[str, str, list[str]]]  # these two count only after a person's yes
    published: str | None


def call_key(step: RiskStep | ResultStep) -> str:
    """Identifies a call. Hosts let the agent describe a command afresh each time, so that is left out."""
    ignored = ("description", "explanation", "justification") if is_shell_call(step) else ()
    arguments = {name: value for name, value in step.arguments.items() if name not in ignored}
    return fingerprint([step.tool, canonical(arguments)])


def is_shell_call(step: RiskStep | ResultStep) -> bool:
    return not {"command", "cmd"}.isdisjoint(step.arguments)


def essence_of(parts: list[Part]) -> list[object]:
    """What a command does, however it is spelt: without spacing, plumbing, and flags that only change its output."""
    acting = [part for part in parts if part.program not in _FILLER] or parts
    essence: list[object] = []
    for part in acting:
        cosmetic = (*_COSMETIC_FLAGS, *(("-u", "-v", "-q") if part.program == "git" else ()))
        texts = [word.text for word in part.words if word.text not in cosmetic]
        flags = {letter for text in texts if text[:1] == "-" != text[1:2] for letter in text[1:]}
        rest = [text for text in texts if not text[:1] == "-" != text[1:2]]
        essence.append([sorted(flags), rest, part.scene.tags, part.scene.cwd])
    return essence


def past_of(history: History) -> Past:
    @cache
    def mark_of(path: str) -> Mark | None:
        stored = history.get(Topic.FILES, fingerprint(path)) if history.has_any(Topic.FILES) else None
        return Mark(*stored) if isinstance(stored, list | tuple) else None

    def places(kind: str) -> list[str]:
        return [key.removeprefix(kind) for key in history[Topic.PLACES] if key.startswith(kind)]

    return Past(history.started, mark_of, places("moved "), places("worktree "), places("port "))


def last_branch(history: History) -> str | None:
    """A hash of the branch that the conversation last switched to."""
    return history.get(Topic.START, "branch") or None


def notes_on(parts: list[Part], plan: Plan, redactor: Redactor) -> Notes:
    moved = sorted(plan.moved)
    moved = moved if len(moved) <= _MOST_MOVED else list({f"{path.rpartition('/')[0]}/*" for path in moved})
    places = [f"moved {path}" for path in masked(moved, redactor)]
    places += (f"worktree {path}" for path in masked(list(filter(None, map(added_worktree, parts))), redactor))
    places += (f"port {port}" for part in parts for port in forwarded_ports(part.words))
    switches = [part for part in parts if part.program in ("git", "gh") and _may_switch(part)]
    files = {fingerprint(path): astuple(mark) for path, mark in plan.marks.items()}
    branch = fingerprint(str(switches[-1])) if switches else None
    return Notes(files=files, places=places, branch=branch, covers=[], published=None)


def remember(history: History, notes: Notes) -> None:
    history.set_all(Topic.FILES, {key: list(mark) for key, mark in notes["files"].items()})
    for place in notes["places"]:
        history.set(Topic.PLACES, place, True)
    if notes["branch"]:
        history.set(Topic.START, "branch", notes["branch"])
    for topic, key, flags in notes["covers"]:
        history.set(Topic(topic), key, sorted({*flags, *(history.get(Topic(topic), key) or ())}))


def _may_switch(part: Part) -> bool:
    return any(word.text in ("checkout", "switch", "merge") for word in part.words[1:3])


def masked(paths: list[str], redactor: Redactor) -> list[str]:
    """Paths as they may be stored, with a wildcard for each secret."""
    return [redactor(path).replace(REDACTED, "*") for path in paths]
