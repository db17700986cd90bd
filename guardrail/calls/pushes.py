"""Where a `git push` goes, whether or not its words say so."""

from itertools import pairwise

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, Word, Words, has_flag, words_of

CODE_HOSTS = ("gh", "glab")  # the commands for GitHub and GitLab
_VALUED = ("-o", "--push-option", "--repo", "--receive-pack", "--exec", "-c", "-C", "--git-dir", "--work-tree")


def pushed_branches(part: Part, facts: Facts) -> list[str] | None:
    """The branches that it would update; None if that cannot be told. Empty for any other part."""
    if (operands := _operands(part)) is None:
        return []
    if has_flag(part.words, "", "--all", "--mirror", "--branches") or part.words[1].text != "push":
        return None
    branches = [_destination(word, part, facts) for word in operands[1:]]
    if not branches and not has_flag(part.words, "", "--tags"):
        branches = [_default_destination(part, facts)]
    return None if None in branches else list(filter(None, branches))


def spelled_out(part: Part, facts: Facts) -> Words:
    """The push with its remote and its branches named, as far as they are known."""
    operands, branches = _operands(part), pushed_branches(part, facts)
    if operands is None or not branches:
        return part.words
    remote = operands[0] if operands else Word(_default_remote(part, facts))
    return (
        *(word for word in part.words if not any(word is other for other in operands)),
        remote,
        *words_of(*branches),
    )


def _operands(part: Part) -> list[Word] | None:
    """The remote and the refspecs. None unless it is a push."""
    if part.kind != "command" or part.program != "git":
        return None
    pairs = pairwise(part.words)
    operands = [word for before, word in pairs if not word.is_flag and before.text not in _VALUED]
    return operands[1:] if operands and operands[0].text == "push" else None


def _destination(refspec: Word, part: Part, facts: Facts) -> str | None:
    name = refspec.text.removeprefix("+").rpartition(":")[2].removeprefix("refs/").removeprefix("heads/")
    if name in ("HEAD", "@"):
        return _branch(part, facts)
    return name if name and refspec.resolved and "*" not in name else None


def _branch(part: Part, facts: Facts) -> str | None:
    if switched := part.scene.branch:
        return switched.text if switched.resolved else None
    return _setting(part, facts)


def _default_destination(part: Part, facts: Facts) -> str | None:
    branch, mode = _branch(part, facts), _setting(part, facts, "push", "default")
    if not branch or mode == "matching" or _setting(part, facts, "remote", _default_remote(part, facts), "push"):
        return None
    upstream = _setting(part, facts, "branch", branch, "merge") if mode in ("upstream", "tracking") else None
    return upstream.removeprefix("refs/heads/") if upstream else branch


def _default_remote(part: Part, facts: Facts) -> str:
    branch = _branch(part, facts) or ""
    names = ("branch", branch, "pushRemote"), ("remote", "pushDefault"), ("branch", branch, "remote")
    return next(filter(None, (_setting(part, facts, *name) for name in names)), "origin")


def _setting(part: Part, facts: Facts, *names: str) -> str | None:
    scene = part.scene
    return facts.git_setting(scene.cwd, *names) if scene.cwd and scene.is_local else None
