"""What git's commands do to the files of a checkout."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from guardrail.calls.parts import Change, Kind, Part, Word, Words, option_of

WHOLE_CHECKOUT = Word(":/")  # git's own spelling
IndexChange = Literal["adds", "unstages", "stashes", "stashes all"]
_WHOLE_STASH_FLAGS = {"-u", "--include-untracked", "-a", "--all", "-q", "--quiet", "-m", "--message"}
_PLAIN_PATTERN, _MAX_PATTERNS = re.compile(r"(?=.)[^*]{0,200}+(?:\*\*?[^*]{0,200}+){0,3}"), 20
_VALUED = {
    "stash": ("-m", "--message"),
    "clean": ("-e", "--exclude"),
    "checkout": ("-b", "-B", "--orphan"),
    "switch": ("-c", "-C", "--orphan"),
    "restore": ("-s", "--source"),
    "worktree": ("-b", "-B", "--reason"),
    "clone": ("-b", "--branch", "--depth", "-o", "-c", "--reference"),
}


@dataclass(frozen=True)
class _Arguments:
    flags: set[str]
    operands: Words
    paths: Words | None  # those after `--`
    values: Words  # of its options

    @classmethod
    def of(cls, subcommand: str, words: Words) -> "_Arguments":
        flags: set[str] = set()
        operands: list[Word] = []
        values: list[Word] = []
        valued, rest = _VALUED.get(subcommand, ()), iter(words)
        for word in rest:
            if word.text == "--":
                return cls(flags, tuple(operands), tuple(rest), tuple(values))
            if not word.is_flag:
                operands.append(word)
                continue
            name, _, value = word.text.partition("=")
            for at, flag in enumerate([name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]], 2):
                flags.add(flag)
                if flag in valued:
                    joined = value if name[1] == "-" else word.text[at:]
                    values.append(Word(joined, word.resolved) if joined else next(rest, Word("")))
                    break
        return cls(flags, tuple(operands), None, tuple(values))

    def has(self, *flags: str) -> bool:
        return not self.flags.isdisjoint(flags)

    @property
    def named(self) -> Words:
        return (*self.operands, *(self.paths or ()))


def git_changes(part: Part) -> Iterator[Change]:
    subcommand, given = _parsed(part)
    is_forced = given.has("-f", "--force", "--discard-changes")
    if given.has("--dry-run", "--help", "-h", "--check") or (subcommand in ("clean", "rm", "mv") and given.has("-n")):
        return
    kind = Kind.DISCARD
    paths: Words = ()
    match subcommand:
        case "reset" | "read-tree" if given.has("--hard", "--reset"):
            paths = (WHOLE_CHECKOUT,)
        case "checkout" | "switch" | "checkout-index" if is_forced and not given.paths:
            paths = (WHOLE_CHECKOUT,)
        case "checkout" if not given.has("-b", "-B", "--orphan", "--detach", "--ours", "--theirs"):
            has_commit = bool(given.operands) if given.paths else len(given.operands) > 1
            kind, paths = Kind.DISCARD if has_commit else Kind.UNSTAGED, given.paths or given.operands
        case "restore" if given.has("-W", "--worktree") or not given.has("-S", "--staged"):
            kind, paths = Kind.DISCARD if given.has("-s", "--source", "-S", "--staged") else Kind.UNSTAGED, given.named
        case "apply" if given.has("-R", "--reverse") and not given.has("--cached"):
            paths = (WHOLE_CHECKOUT,)
        case "rm" if not given.has("--cached"):
            paths = given.named
        case "clean":
            kind = Kind.CLEAN_ALL if given.has("-x") else Kind.CLEAN_IGNORED if given.has("-X") else Kind.CLEAN
            paths = given.named or (Word("."),)
        case "worktree" if is_forced and given.named[:1] == (Word("remove"),):
            kind, paths = Kind.DELETE, given.named[1:]
        case "clone" if len(given.named) == 2:
            kind, paths = Kind.CREATE, given.named[1:]
        case "mv" if len(given.named) == 2:
            yield Change(Kind.MOVE, given.named[1], given.named[0], may_be_folder=True, keeps_old=not is_forced)
    commit = option_of(part.words, "-s", "--source") if subcommand == "restore" else None
    if kind is Kind.DISCARD and subcommand in ("reset", "checkout", "switch") and given.operands:
        commit = given.operands[0]
    commit = None if commit and commit.text in ("HEAD", "@", ".") else commit
    may_be_branch = subcommand == "checkout" and kind is Kind.UNSTAGED and given.paths is None
    excluded = _excluded(given, kind) if subcommand == "clean" else ()
    for path in paths:
        word = WHOLE_CHECKOUT if path.text.startswith(":") else _at_any_depth(path)
        yield Change(kind, word, commit, may_be_branch=may_be_branch, excluded=excluded)


def _excluded(given: _Arguments, kind: Kind) -> tuple[str, ...]:
    """The patterns of `git clean -e`. One that is unknown, or too costly to match, spares nothing."""
    known = [word.text for word in given.values if word.resolved and _PLAIN_PATTERN.fullmatch(word.text)]
    if len(known) == len(given.values) <= _MAX_PATTERNS:
        return tuple(known)
    return ("*",) if kind is Kind.CLEAN_IGNORED else ()


def effect_on_index(part: Part) -> IndexChange | None:
    """What the part does to git's index, which decides what a later discard in the same call would lose."""
    subcommand, given = _parsed(part) if part.program == "git" else ("", None)
    if given is None:
        return None
    if subcommand == "stash" and given.named in ((), (Word("push"),)) and given.flags <= _WHOLE_STASH_FLAGS:
        return "stashes all" if given.has("-u", "--include-untracked", "-a", "--all") else "stashes"
    if subcommand in ("reset", "stash") or (
        subcommand in ("restore", "rm") and given.has("-S", "--staged", "--cached")
    ):
        return "unstages"
    return "adds" if subcommand == "add" else None


def changes_only_files(part: Part) -> bool:
    """Whether the command changes nothing but files, and so moves no branch away from its commits."""
    subcommand, given = _parsed(part)
    if subcommand == "reset":
        return all(word.text in ("HEAD", "@") for word in given.operands)
    return subcommand in ("checkout", "restore", "rm", "clean", "switch") and not given.has("-B", "-C")


def added_worktree(part: Part) -> str | None:
    if part.program != "git" or part.words[1:3] != (Word("worktree"), Word("add")) or not part.scene.is_local:
        return None
    folders = _parsed(part)[1].named[1:2]
    return part.scene.path(folders[0].text) if folders and "$" not in folders[0].text else None


def _parsed(part: Part) -> tuple[str, _Arguments]:
    words, at = part.words, 1
    while at < len(words) and words[at].is_flag:
        at += 1 + (words[at].text == "-c")
    subcommand = words[at].text if at < len(words) else ""
    return subcommand, _Arguments.of(subcommand, words[at + 1 :])


def _at_any_depth(path: Word) -> Word:
    """In git's patterns, `*` also matches slashes."""
    return Word(re.sub(r"(^|/)(?=[^/]*\*)", r"\1**/", path.text, count=1), path.resolved) if "*" in path.text else path
