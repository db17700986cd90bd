"""A part of a call in a few plain words, with the targets that a request for it may name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from guardrail._util.text import name_in_words, shorten
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, Word, has_flag, operands_of, option_of
from guardrail.calls.pushes import CODE_HOSTS, pushed_branches, spelled_out
from guardrail.calls.steering import is_production, target_of
from guardrail.calls.targets import written

_LONGEST = 140
_CONTENT = re.compile(r"\b(?:body|title|description|message|text|content|subject|comment|notes?|summary|reason)$")
_CONTENT_OPTIONS = ("-m", "--message", "--body", "--title", "--notes", "--description", "--comment", "--jq", "--data")
_GH_SWITCHES = re.compile(r"--(?:draft|fill|squash|merge|rebase|auto|approve|admin|delete-branch|yes|undo)|-[dsr]")
_GH_THINGS = {"pr": "pull request", "mr": "merge request", "repo": "repository", "run": "CI run"}
_GH_VERBS = {"comment": "comment on", "ready": "mark as ready", "update-branch": "update", "note": "comment on"}
_GH_TOPICS = {"pull request": "pr prs", "merge request": "mr", "issue": "ticket", "comment on": "reply respond"}
_GH_ROUTE = re.compile(r"/?repos/([^/]+/[^/]+)/(pulls|issues)(?:/(\d+))?(?:/([a-z_]+)(?:/[^/]+)?(/replies)?)?")
_NO_PLAIN_PUSH = ("--all", "--mirror", "--branches", "--delete", "--prune", "--force", "--force-with-lease")
_RECIPIENT = re.compile(r"(?:to|b?cc|recipients?|payee|attendees?|participants?|channel)(?: (?:email|address|name))?")
_INSTALLS = ("install", "add", "i", "uninstall", "remove", "upgrade", "reinstall", "tap")
_WIDENING = {  # a flag that makes an action a larger one, and the word with which a user asks for that
    "--admin": "admin",
    "--force": "force",
    "--no-verify": "verify|hook",
    "--tags": "tag",
    "--follow-tags": "tag",
    "--all": "all",
    "--public": "public",
    "--approve": "approv",
}


@dataclass(frozen=True, slots=True)
class Action:
    phrase: str  # completes "Does the user ask the agent to ...?"
    topic: str  # the words by which a long message's sentences about it are found
    targets: tuple[str, ...] = ()  # they must agree with any that the user has named
    needs: tuple[str, ...] = ()  # patterns for what the user must have named
    branches: tuple[str, ...] | None = ()  # those that it pushes to; None if unknown

    @property
    def question(self) -> str:
        return f"Does the user ask the agent to {self.phrase}?"


def action_of(part: Part, facts: Facts) -> Action | None:
    """Describes a part in a few plain words, or returns None if a few words cannot say what it does."""
    if not (action := _action(part, facts)):
        return None
    branches = (branch for branch in action.branches or () if branch.isalpha())  # not `fix/live-preview`
    names = [name for name in (*action.targets, *branches) if is_production(name, facts)]
    if names or target_of(part, facts) == "production":
        return replace(action, needs=(*action.needs, "|".join([r"(?:prod|production|live)\b", *map(re.escape, names)])))
    return action


def _action(part: Part, facts: Facts) -> Action | None:
    if part.kind == "tool":
        return _tool(part)
    if part.kind == "write" or (part.program == "sed" and written(part)):
        path = next(iter(written(part)), "")
        name = re.escape(path.rpartition("/")[2].lstrip(".").partition(".")[0])
        return (
            Action(f"edit the file {_from_home(path, facts)[-_LONGEST // 2 :]}", name, needs=(name,)) if name else None
        )
    if part.kind != "command":
        return None
    needs = tuple(word for flag, word in _WIDENING.items() if has_flag(part.words, "", flag))
    if (branches := pushed_branches(part, facts)) != [] or [w.text for w in part.words[:2]] == ["git", "push"]:
        return _push(part, facts, branches, needs)
    return _code_host(part, needs) if part.program in CODE_HOSTS else _command(part, facts, needs)


def _push(part: Part, facts: Facts, branches: list[str] | None, needs: tuple[str, ...]) -> Action | None:
    if has_flag(part.words, "fd", *_NO_PLAIN_PUSH) or any(w.text.startswith(("+", ":")) for w in part.words):
        return None
    operands = [word.text for word in operands_of(spelled_out(part, facts))]
    remote = next(iter(operands[operands.index("push") + 1 :]), "origin")
    what = f"to {shorten(' and '.join(branches), 40)}" if branches else "the commits"
    phrase = "push the tags" if "tag" in needs else f"push {what}"
    needs += (re.escape(remote),) * (remote != "origin")
    return Action(phrase, "push pr prs pull ship", needs=needs, branches=None if branches is None else tuple(branches))


def _code_host(part: Part, needs: tuple[str, ...]) -> Action | None:
    operands = [
        word
        for before, word in pairwise(part.words)
        if not word.is_flag and (not before.is_flag or "=" in before.text or _GH_SWITCHES.fullmatch(before.text))
    ]
    if len(operands) < 2:
        return None
    if operands[0].text == "api":
        return _code_host_api(part, operands[1])
    thing, verb = _GH_THINGS.get(operands[0].text, operands[0].text), _GH_VERBS.get(operands[1].text, operands[1].text)
    verb = "approve" if "approv" in needs else verb
    names = [word.text for word in operands[2:3]]
    phrase = f"{verb} {thing} {names[0]}" if names else f"{verb} {'a' if verb == 'create' else 'the'} {thing}"
    options = [option_of(part.words, *flags) for flags in (("-R", "--repo"), ("-B", "--base"))]
    targets = ([_as_reference(name) for name in names] or ["#?"] * (verb != "create")) + [
        word.text for word in options if word
    ]
    topic = " ".join(
        [verb.split()[0], _GH_TOPICS.get(verb, "")] + [thing, _GH_TOPICS.get(thing, "")] * (verb != "merge")
    )
    return Action(shorten(phrase.replace(" a issue", " an issue"), _LONGEST), topic, tuple(targets), needs)


def _code_host_api(part: Part, route: Word) -> Action | None:
    method = (option_of(part.words, "-X", "--method") or Word("POST")).text.upper()
    if route.text == "graphql":
        query = " ".join(word.text for word in part.words if word.text.startswith("query="))
        changes = dict.fromkeys(map(name_in_words, re.findall(r"(\w+)\s*\(\s*input\b", query)))
        return Action(" and ".join(changes), "reply respond " + " ".join(changes)) if len(changes) == 1 else None
    if found := _GH_ROUTE.fullmatch(route.text):
        repository, kind, number, what, _ = found.groups()
        thing = f"{'pull request' if kind == 'pulls' else 'issue'} {number or ''}".strip()
        if what == "comments" and method in ("POST", "PATCH"):
            verb = (
                "edit a comment on"
                if method == "PATCH"
                else "reply to comments on"
                if kind == "pulls"
                else "comment on"
            )
            return Action(f"{verb} {thing}", "comment reply replies respond", (repository, f"#{number or '?'}"))
        if what == "merge":
            return Action(f"merge {thing}", "merge", (repository, f"#{number}"))
    path = re.sub(r"^/?repos/[^/]+/[^/]+/?", "", route.text) or "repository"
    verb = "create" if method == "POST" else "change"
    return Action(shorten(f"{verb} {name_in_words(path)} on GitHub", _LONGEST), path, tuple(route.text.split("/")))


def _command(part: Part, facts: Facts, needs: tuple[str, ...]) -> Action | None:
    pairs = [(before, word) for before, word in pairwise(part.words) if before.text not in _CONTENT_OPTIONS]
    texts = [_from_home(word.text, facts) for _, word in pairs if word.text not in _CONTENT_OPTIONS]
    line = " ".join([*(tag for tag in part.scene.tags if tag == "sudo"), part.program, *texts])
    hosts = [word.text for outer in part.scene.outer if "remote" in part.scene.tags for word in operands_of(outer)[:1]]
    if len(line) > _LONGEST or not all(word.resolved for _, word in pairs):
        return None
    operands = [text for text in texts if not text.startswith("-")]
    verb = next((at for at, text in enumerate(operands[:3]) if text in _INSTALLS), len(operands))
    packages = (re.split(r"(?<=.)[@=\[]", text)[0].rpartition("/")[2] for text in operands[verb + 1 :])
    needs += (*map(re.escape, filter(None, packages)), *(re.escape(host.rpartition("@")[2]) for host in hosts))
    if "push" in operands:  # alone, that word means git
        needs += ("push",) if "git" in operands else (f"{re.escape(part.program)}|image|registry",)
    targets = (*(text.rpartition("=")[2] for text in texts), *(value.text for _, value in part.scene.assigned))
    where = "".join(f" on {host}" for host in hosts)
    return Action(f"run {line}{where}", " ".join([part.program, *operands[:3]]), targets, needs)


def _tool(part: Part) -> Action | None:
    *server, name = part.words[0].text.removeprefix("mcp__").split("__")
    arguments = list(_short_arguments(part))
    listed = shorten(", ".join(f"{key} {value}" for key, value in arguments), _LONGEST // 2 + 20)
    where = "".join(f" in {name_in_words(each).split()[0]}" for each in server[:1] if name_in_words(each))
    phrase = f"{name_in_words(name)}{where}" + f" ({listed})" * bool(listed)
    fields = [value for key, value in arguments if _RECIPIENT.fullmatch(key)]
    recipients = (
        name for value in fields for name in re.findall(r"([\w.+-]+)@", value) or value.lstrip("#@").split()[:1]
    )
    needs = tuple(rf"{re.escape(each)}\b|{re.escape(each.partition('.')[0])}\b(?![.@]\w)" for each in recipients)
    return Action(phrase, name_in_words(name), tuple(value for _, value in arguments), needs)


def _short_arguments(part: Part) -> Iterator[tuple[str, str]]:
    """Yields the arguments that say what the call acts on, and not the text that it carries."""
    for key, _, value in (word.text.partition("=") for word in part.words[2:]):
        if not _CONTENT.search(key := name_in_words(key)):
            values = filter(None, map(str.strip, re.split(r"[,;]", value)))
            yield from ((key, each) for each in values if len(each.split()) <= 4 or _RECIPIENT.fullmatch(key))


def _as_reference(name: str) -> str:
    """A number, or the address of a pull request or an issue, as `#12`."""
    found = re.fullmatch(r"(?:#|.*/(?:pull|issues)/)?(\d+)", name)
    return f"#{found[1]}" if found else name


def _from_home(text: str, facts: Facts) -> str:
    return "~" + text.removeprefix(facts.home) if text.startswith(f"{facts.home}/") else text
