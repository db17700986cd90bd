"""What a person's yes also covers, so that they are not asked the same thing twice."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from guardrail._util.hashing import fingerprint
from guardrail._util.lazy import lazy
from guardrail._util.text import name_in_words
from guardrail.calls.changes import changes_of
from guardrail.calls.effects import may_be_grave
from guardrail.calls.facts import Facts
from guardrail.calls.git import root_of
from guardrail.calls.parts import Kind, Part, Word
from guardrail.calls.places import may_be_project
from guardrail.calls.pushes import CODE_HOSTS, pushed_branches, spelled_out
from guardrail.calls.steering import target_of
from guardrail.calls.targets import written
from guardrail.gates.risk.findings import Finding, Ruling
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Cause

_COVERED = Ruling("allow", Cause.APPROVED, "is covered by what a person has just approved.")
_UNTIL = "until your next message"
_TARGET_OPTIONS = ("-R", "--repo", "-X", "--method", "-B", "--base", "-H", "--head", "--hostname", "--env", "--ref")
_STEERING_OPTIONS = (*_TARGET_OPTIONS, "-m", "-h", "--host", "--context", "--profile", "--namespace", "--request")
_FIELD_OPTIONS = ("-f", "-F", "--field", "--raw-field")
_CONTENT_OPTIONS = (
    "-b",
    "--body",
    "--body-file",
    "-t",
    "--title",
    "-l",
    "--label",
    "--notes",
    "--comment",
    "--jq",
    "-q",
)
_CONTENT_FIELD = lazy(
    r"(?i)body|title|description|message|content|labels?|priority|line|side|(?:thread|comment|in.reply.to)(?:.?id)?"
)
_COMMENT_ID = lazy(r"(?<=comments/)[^/\s]+|(?<=reviews/)[^/\s]+|PRR[TC]_[\w-]+")
_BODY = lazy(r'body: *(?:"""(?s:.*?)"""|"(?:[^"\\]|\\.)*")')
_TRACKER_KEYS = lazy(r"owner|repo(?:sitory)?|(?:pull|issue)(?: request)? (?:number|id)|team(?: id)?")
_BUSINESS_WORD = lazy(r"pay|refund|charge|transfer|order|invoice|book|buy|purchase|send|mail|message|sms|post|notify")
_ADDRESS = lazy(r"\w+://(?:[^/@\s]*@)?([^/?#\s]+)|(?:[\w.-]+@)([\w.-]+)|([\w-]+(?:\.[\w-]+){2,})(?:[:/]|$)")
_WORD = lazy(r"[A-Za-z][A-Za-z:_-]*\d?")
_ALL_SETTINGS = lazy(r"\.config|\.local|(?i:AppData|Roaming)|Local")  # folders that every program shares


@dataclass(frozen=True, slots=True)
class Cover:
    """A kind of call that a person's yes also allows."""

    topic: Topic  # which tells how long it lasts
    key: str  # a hash of the action and its target
    flags: list[str]  # hashed; a later call may use these or fewer
    what: str  # for the person


def cover_of(finding: Finding, facts: Facts, branch: str | None) -> Cover | None:
    """Returns what a yes to this part would also allow, or None if it would allow nothing else.

    `branch` is taken for the checked-out branch if git's files cannot be read.
    """
    part, ruling = finding.part, finding.ruling
    if ruling.action != "ask" or ruling.outranks_allow_rules or part.unread or may_be_grave(finding.probabilities):
        return None
    if part.kind == "tool" and _BUSINESS_WORD.search(name_in_words(part.words[0].text)):
        return None
    scene = part.scene
    assigned = [(name, value.text) for name, value in scene.assigned]
    setting = [scene.tags, target_of(part, facts), assigned, [] if scene.is_local else _hosts(part)]
    flags = [fingerprint(word.text.partition("=")[0]) for word in part.words[1:] if word.is_flag]
    if ruling.cause is Cause.DOUBT and ruling.for_judge:
        key = fingerprint([setting, _doubted_action(finding, facts)])
        return Cover(Topic.COVERED, key, flags, f"{_name(part)} with the same flags and places, for this conversation")
    if ruling.cause is not Cause.MODEL or finding.answer not in ("publish", "system"):
        return None
    if folder := next(_folders(part, facts), None):
        return Cover(Topic.COVERED_NOW, fingerprint(["edits", folder]), [], f"edits in {folder}, {_UNTIL}")
    if not (action := _action(part, facts, branch)):
        return None
    key = fingerprint([setting, facts.root_of(scene.cwd or "") or scene.cwd, action])
    return Cover(Topic.COVERED_NOW, key, flags, f"{_name(part)} on the same target, {_UNTIL}")


def with_covers(findings: list[Finding], facts: Facts, history: History, branch: str | None) -> list[Finding]:
    """Allows the parts that an earlier yes covers."""
    if not (history.has_any(Topic.COVERED) or history.has_any(Topic.COVERED_NOW)):
        return findings

    def is_covered(finding: Finding) -> bool:
        if not (cover := cover_of(finding, facts, branch)):
            return False
        keys = [cover.key, *(fingerprint(["edits", folder]) for folder in _folders(finding.part, facts))]
        topics = [cover.topic, *[Topic.COVERED_NOW] * (len(keys) > 1)]
        approved = (history.get(topic, key) for topic in topics for key in keys)
        return any(flags is not None and (len(keys) > 1 or set(cover.flags) <= set(flags)) for flags in approved)

    return [replace(finding, ruling=_COVERED) if is_covered(finding) else finding for finding in findings]


def _name(part: Part) -> str:
    if part.kind == "code":
        return "code that does the same"
    return "writing there" if part.kind == "write" else f"`{' '.join([part.program[:60], *_subcommand(part)])}`"


def _subcommand(part: Part) -> list[str]:
    words = part.words[1:3] if part.kind == "command" else ()
    return [word.text for at, word in enumerate(words) if all(_WORD.fullmatch(w.text) for w in words[: at + 1])]


def _hosts(part: Part) -> list[str]:
    words = [*part.words[1:], *(word for outer in part.scene.outer for word in outer[1:3] if not part.scene.is_local)]
    texts = (word.text.rpartition("=")[2][:300] for word in words)
    hosts = ["".join(filter(None, found.groups())) for text in texts if (found := _ADDRESS.match(text))]
    return sorted({*hosts, *(word.text for outer in part.scene.outer[:1] for word in outer[:2] if part.scene.tags)})


def _doubted_action(finding: Finding, facts: Facts) -> object:
    """Identifies a doubted part by its program, subcommand, places and hosts, and code by all that the model read."""
    part, places = finding.part, sorted(set(re.findall(r"⟨(?!text)\w+⟩", finding.state)))
    if part.unsure:
        return [word.text for word in part.words]
    if part.kind == "tool":
        pairs = [word.text.partition("=") for word in part.words[2:]]
        choices = [
            (key, value) for key, _, value in pairs if re.fullmatch(r"action|op\w*|method|mode|type|command", key)
        ]
        return [part.words[0].text, sorted({key for key, _, _ in pairs}), choices, places, _hosts(part)]
    outside = [path for path in written(part) if facts.place(path) not in ("project", "build", "temp")]
    if part.kind != "command":
        return [finding.state, outside, _hosts(part)]
    settings = [word.text for before, word in pairwise(part.words) if before.text in _STEERING_OPTIONS]
    script = [word.text for word in part.words[1:3] if re.search(r"\.(?:py|[cm]?[jt]s|sh|rb)$", word.text)][:1]
    return [part.words[0].text, _subcommand(part), script, places, outside, _hosts(part), settings]


def _folders(part: Part, facts: Facts) -> Iterator[str]:
    """Yields the folder of an edit outside the project, and then the folders above it, short of the home folder."""
    changes = changes_of(part)
    if len(changes) != 1 or changes[0].kind not in (Kind.REPLACE, Kind.EDIT, Kind.APPEND) or part.scene.tags:
        return
    if part.program not in (">", ">>", "sed") or facts.place(path := next(iter(written(part)), None)) != "home":
        return
    folder = posixpath.dirname(path or "")
    root = root_of(folder) if facts.on_this_machine else None
    folder = root if root and may_be_project(root, facts.home) else folder
    while may_be_project(folder, facts.home) and not _ALL_SETTINGS.fullmatch(posixpath.basename(folder)):
        yield folder
        folder = posixpath.dirname(folder)


def _action(part: Part, facts: Facts, branch: str | None) -> object:
    """Identifies what a part does and to what, without the text that it carries, or None if it cannot tell."""
    if part.kind == "tool":
        pairs = [(name_in_words(key), value) for key, _, value in (w.text.partition("=") for w in part.words[2:])]
        target = [(key, value) for key, value in pairs if not _CONTENT_FIELD.fullmatch(key)]
        is_tracker = any(_TRACKER_KEYS.fullmatch(key) for key, _ in pairs)
        return [part.words[0].text, sorted(target)] if is_tracker else None
    here = part.scene.branch.text if part.scene.branch else facts.git_setting(part.scene.cwd or "") or branch
    if (branches := pushed_branches(part, facts)) != []:
        refspecs = [word.text for word in part.words if ":" in word.text or word.text.startswith("+")]
        is_forced = any(text.startswith(("+", ":")) for text in refspecs)
        words = [word.text for word in spelled_out(part, facts) if not word.is_flag]
        return None if is_forced or "$" in " ".join(words) else [words, refspecs, None if branches else here]
    if part.program in CODE_HOSTS:
        words = list(_without_content(part))
        names_target = any(re.search(r"\d|^repos/", text) for text in words[:4]) or "create" in words[:3]
        return None if "$" in " ".join(words) else [words, None if names_target and words[1:2] != ["pr"] else here]
    is_known = all(word.resolved for word in part.words)
    return [word.text for word in part.words] if is_known else None


def _without_content(part: Part) -> Iterator[str]:
    """The words of a `gh` command, less titles, bodies, labels and the ids of single comments."""
    yield part.program
    sets_value = part.words[1:2] in ((Word("variable"),), (Word("secret"),))  # its `--body` is no prose
    content_options = () if sets_value else _CONTENT_OPTIONS
    for before, word in pairwise(part.words):
        name, equals, value = word.text.partition("=")
        if word.is_flag:
            yield from [word.text] * bool(equals and name not in content_options)
        elif before.text in _FIELD_OPTIONS and equals:
            shown = re.sub(r"\$(?=\w+)", "", _BODY.sub("", value)) if name == "query" else value
            yield name if _CONTENT_FIELD.fullmatch(name) else f"{name}={_COMMENT_ID.sub('', shown)}"
        elif before.text not in content_options or (word.text.isdigit() and before.text == "--comment"):
            yield _COMMENT_ID.sub("", word.text)
