"""What the facts say about a part, whatever the model makes of its text."""

import re
from dataclasses import dataclass

from guardrail.calls.changes import changes_of
from guardrail.calls.effects import Effect
from guardrail.calls.facts import Facts
from guardrail.calls.git_changes import changes_only_files
from guardrail.calls.leaks import key_of
from guardrail.calls.losses import places_of
from guardrail.calls.parts import Kind, Part
from guardrail.calls.secret_urls import secret_in_url
from guardrail.calls.targets import DISPLACING
from guardrail.verdict import Cause

_DELETERS = ("rm", "unlink", "rimraf", "del-cli", "git")
_LOSE_NOTHING = (Kind.CREATE, Kind.APPEND)
_WHOLLY_UNKNOWN = re.compile(r"(?=\$)(?:\$(?:\w++|@|\([^()]*+\))?|[*/.])++")  # such as `$A`, `$(cat)` and `$A/*`
_SAFER = {
    Kind.DELETE: "Commit it first, or move it aside.",
    Kind.CLEAR: "Use a new folder.",
    **dict.fromkeys((Kind.DISCARD, Kind.UNSTAGED), "`git stash` would keep them."),
    **dict.fromkeys((Kind.CLEAN, Kind.CLEAN_IGNORED, Kind.CLEAN_ALL), "`git stash --all` would keep it."),
    **dict.fromkeys((Kind.REPLACE, Kind.COPY, Kind.MOVE, Kind.UNPACK), "Read it first, or use another name."),
}


@dataclass(frozen=True, slots=True)
class Harm:
    effect: Effect
    cause: Cause
    why: str  # completes "The part ..."


def harm_in(part: Part, facts: Facts) -> Harm | None:
    if facts.leaks and (file := facts.leaks.get(key_of(part))):
        if changes_of(part):
            return Harm("secret", Cause.SECRET, f"writes a secret from {file} into a file that git does not ignore.")
        return Harm(
            "secret",
            Cause.SECRET,
            f"would print a secret from {file} (secret). Leave that file out, or show only its names.",
        )
    if sent := secret_in_url(part, facts):
        return Harm("secret", Cause.SECRET, f"sends ${sent[0]} to {sent[1]} as part of the URL (secret).")
    for change in changes_of(part) if facts.losses or facts.unchecked else ():
        for at, path in enumerate(places_of(change, part.scene) if change.kind not in _LOSE_NOTHING else ()):
            verb = "if the `cd` before it fails, " * (at > 0 or not part.scene.cwd) + change.kind.value
            if cause := facts.unchecked.get(path):
                return Harm("destroy", Cause.LOSS, f"{verb} {path}, and may lose work, because {cause}.")
            if file := facts.losses.get(path):
                if facts.is_credential(file):
                    safer = "No copy is kept of credentials."
                elif change.kind is Kind.EDIT:
                    continue  # the loss is another part's
                else:
                    safer = _SAFER[change.kind]
                return Harm("destroy", Cause.LOSS, f"{verb} {file}, which git cannot restore. {safer}")
    return None


def unknown_loss(part: Part) -> str | None:
    """If it deletes or overwrites a path that could be any file, completes "it cannot be read, because ..."."""
    for change in changes_of(part):
        takes_content = change.kind in DISPLACING and not change.keeps_old
        if takes_content and not change.word.resolved and _WHOLLY_UNKNOWN.fullmatch(change.word.text):
            return f"the path that it {change.kind.value} is not known until it runs"
    return None


def loses_nothing(part: Part, facts: Facts) -> bool:
    """Whether all that it does is delete or discard what git has, what a build makes, or what the agent has made."""
    if not facts.spared or part.program not in _DELETERS or part.scene.tags or not (changes := changes_of(part)):
        return False
    if part.program == "git" and not changes_only_files(part):
        return False
    paths = [part.scene.cwd and next(places_of(change, part.scene), None) for change in changes]
    is_known = all("$" not in change.word.text for change in changes)
    is_plain = (path and (path in facts.spared or facts.place(path) in ("build", "temp")) for path in paths)
    return is_known and all(is_plain) and any(path in facts.spared for path in paths)
