"""Secrets from credential files that a call would print, or write where git would see them."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from itertools import islice, pairwise

import re2

from guardrail.calls import credentials
from guardrail.calls.compose import compose_files
from guardrail.calls.disk import DiskFacts
from guardrail.calls.files import Search
from guardrail.calls.parts import Part, Word, has_flag, operands_of
from guardrail.calls.places import Unreadable, is_build_output, is_credential, is_pattern, is_within
from guardrail.calls.targets import named, written

_SEARCHERS = ("grep", "egrep", "fgrep", "rg", "ag", "ack")
_PRINTERS = ("cat", "bat", "head", "tail", "less", "more", "nl", "tac", "strings", "sort")
_VALUED = re.compile(r"-[ABCmtTgjef]|--(?:(?:in|ex)clude(?:-dir)?|type|glob|max-count|context|regexp|file)")
FETCHERS = ("curl", "wget", "http", "https", "xh")
_FOLDERS_FOR_A_SEARCH, _FOLDERS_FOR_A_WRITE = 2_000, 50
_MAX_MATCHES, _SHORTEST_VALUE = 5_000, 8
_QUIET = re2.Options()
_QUIET.log_errors = False


def note_leaks(parts: Sequence[Part], text: str, facts: DiskFacts) -> bool:
    """Fills in the facts' `leaks`. `text` is all that the call was given. True if a secret stands in it."""
    is_given = False
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        is_counted = part.scene.captured and following is not None and following.program == "wc"
        with suppress(OSError, ValueError, Unreadable):
            if part.scene.is_local and part.kind == "command" and not is_counted and (file := _printed(part, facts)):
                facts.leaks[key_of(part)] = file
        with suppress(OSError, ValueError, Unreadable):
            for path in written(part):
                if file := _source_of_secret(path, text, facts):
                    is_given = True
                    facts.leaks |= {key_of(part): file} if _would_be_published(path, file, text, facts) else {}
    return is_given


def key_of(part: Part) -> str:
    """The part's key in `Facts.leaks`. It leaves out the pattern of a search, which may itself be a secret."""
    return f"{part.program} {part.words[-1].text[:200] if part.kind == 'write' else part.scene.cwd}"


def _printed(part: Part, facts: DiskFacts) -> str | None:
    if _resolves_compose_file(part):
        files = (
            _credential_files(part.scene.cwd or "/", _FOLDERS_FOR_A_WRITE)
            if facts.is_in_project(part.scene.cwd)
            else ()
        )
        return next((file for file in files if credentials.is_dotenv(file) and _is_used_by_compose(file, part)), None)
    if part.program in _PRINTERS:
        patterns = tuple(word for word in operands_of(part.words) if is_pattern(word.text) or not part.scene.captured)
        return next((file for file in _named(part, patterns, facts) if credentials.secret_lines(file)), None)
    if part.program not in _SEARCHERS or _prints_no_lines(part):
        return None
    expressions, paths = _search_terms(part)
    shows_more = has_flag(part.words, "ABCv", "--context", "--after-context", "--before-context", "--invert-match")
    for file in _searched(part, paths, facts):
        if secret := credentials.secret_lines(file):
            lines = credentials.lines_in(file) or [] if shows_more else secret
            if has_flag(part.words, "v") or any(_finds(part, expression, lines) for expression in expressions):
                return file
    return None


def _resolves_compose_file(part: Part) -> bool:
    """`docker compose config` prints the services with the values of their variables filled in."""
    texts = [word.text for word in part.words[:10]]
    is_compose = part.program.endswith("-compose") or (part.program in ("docker", "podman") and "compose" in texts)
    only_names = has_flag(part.words, "q", "--quiet", "--services", "--volumes", "--images", "--profiles", "--hash")
    return is_compose and not {"config", "convert"}.isdisjoint(texts) and not only_names


def _is_used_by_compose(file: str, part: Part) -> bool:
    """Whether a compose file loads all of the file, or names one of its secret variables."""
    names = [line.partition("=")[0].split()[-1] for line in credentials.secret_lines(file) or () if "=" in line[1:]]
    paths = [
        *(path for path in named(part) if not path.startswith("//")),
        *compose_files(part.scene.cwd or "/"),
    ]
    text = "\n".join(line for path in paths if path != file for line in credentials.lines_in(path) or ())
    return bool(names) and (posixpath.basename(file) in text or any(name in text for name in names))


def _prints_no_lines(part: Part) -> bool:
    letters = "lcq" if part.program == "rg" else "lLcq"
    return has_flag(part.words, letters, "--files-with-matches", "--files", "--count", "--quiet")


def _search_terms(part: Part) -> tuple[list[str], tuple[Word, ...]]:
    pairs = list(pairwise(part.words))
    operands = tuple(word for before, word in pairs if not word.is_flag and not _VALUED.fullmatch(before.text))
    if has_flag(part.words, "f", "--file"):
        return [""], operands
    given = [word for before, word in pairs if re.fullmatch(r"-[a-zA-Z]*e|--regexp", before.text)]
    terms, paths = (given, [word for word in operands if word not in given]) if given else (operands[:1], operands[1:])
    return [word.text if word.resolved else "" for word in terms], tuple(paths)


def _named(part: Part, words: tuple[Word, ...], facts: DiskFacts) -> Iterator[str]:
    """The credential files among those that the words name."""
    search = Search(_MAX_MATCHES, facts.is_built)
    for word in words:
        path = None if word.text.startswith("$") else part.scene.path(word.text)
        if path and facts.may_open(path) and (is_pattern(path) or is_credential(path)):
            found = search.matches(path, hidden=not word.resolved)
            yield from (file for file in found if facts.is_credential(file) and os.path.isfile(file))


def _searched(part: Part, paths: tuple[Word, ...], facts: DiskFacts) -> Iterator[str]:
    """The credential files that a search reads. One that it names outright is the model's to judge."""
    words, is_grep = part.words, part.program.endswith("grep")
    yield from _named(part, tuple(word for word in paths if is_pattern(word.text)), facts)
    if is_grep and not has_flag(words, "rR", "--recursive"):
        return
    unrestricted = sum(word.text.count("u") for word in words if re.fullmatch(r"-[a-z]*u+[a-z]*", word.text))
    reads_hidden = is_grep or part.program == "ack" or unrestricted > 1 or has_flag(words, ".", "--hidden")
    reads_ignored = unrestricted or has_flag(words, "", "--no-ignore", "--no-ignore-vcs") or part.program == "ack"
    reads_ignored = reads_ignored or (is_grep and not has_flag(words, "", "--exclude-standard"))
    wanted, unwanted = _filters(part)
    folders = (path for word in paths or (Word("."),) if (path := part.scene.path(word.text)) and facts.may_open(path))
    for folder in (match for path in folders for match in Search(_MAX_MATCHES, facts.is_built).matches(path)):
        for file in _credential_files(folder, _FOLDERS_FOR_A_SEARCH) if facts.is_in_project(folder) else ():
            names = file[len(folder) + 1 :].split("/")
            if any(fnmatch(name, pattern) for name in names for pattern in unwanted):
                continue
            if wanted:  # such a pattern outranks what is hidden or ignored
                yield from [file] * any(fnmatch(names[-1], pattern) for pattern in wanted)
            elif (reads_hidden or "/." not in file[len(folder) :]) and (reads_ignored or not _is_ignored(file, facts)):
                yield file


def _filters(part: Part) -> tuple[list[str], list[str]]:
    """The patterns for names that it is told to search, and to leave out."""
    wanted, unwanted = [], []
    for before, word in pairwise(part.words):
        name, equals, value = word.text.partition("=")
        option, value = (name, value) if equals and word.is_flag else (before.text, word.text)
        pattern = posixpath.basename(value.lstrip("!").rstrip("/*") if value.endswith("/**") else value.lstrip("!"))
        if option in ("--exclude", "--exclude-dir") or (option in ("-g", "--glob") and value.startswith("!")):
            unwanted.append(pattern[:100])
        elif option in ("--include", "-g", "--glob"):
            wanted.append(pattern[:100])
        elif option in ("-t", "--type") and part.program == "rg":
            wanted.append(f"*.{value[:100]}")
    return wanted, unwanted


def _finds(part: Part, expression: str, lines: list[str]) -> bool:
    """True too for an expression that cannot be compiled here."""
    if part.program == "fgrep" or has_flag(part.words, "F", "--fixed-strings"):
        expression = re.escape(expression)
    elif part.program == "grep" and not has_flag(part.words, "EP", "--extended-regexp", "--exclude-standard"):
        expression = re.sub(r"\\?[|(){}+?]", lambda found: found[0][1:] or f"\\{found[0]}", expression)
    ignores_case = has_flag(part.words, "iS", "--ignore-case") or part.program == "ag"
    try:
        compiled = re2.compile("(?i)" * ignores_case + re.sub(r"\\[<>]", r"\\b", expression[:2000]), _QUIET)
    except re2.error:
        return True
    return any(map(compiled.search, lines))


def _source_of_secret(path: str, text: str, facts: DiskFacts) -> str | None:
    """The credential file, near the project's root or above the path, of which the text holds a value."""
    if not (root := facts.root_of(path) or facts.project):
        return None
    files, folder = dict.fromkeys(_credential_files(root, _FOLDERS_FOR_A_WRITE)), path
    while is_within(folder := posixpath.dirname(folder), root) and folder != root:
        files |= dict.fromkeys(_credential_files(folder, 1))
    return next((file for file in files if any(_values_in(file, text, facts))), None)


def _would_be_published(path: str, source: str, text: str, facts: DiskFacts) -> bool:
    if facts.place(path) != "project" or _is_ignored(path, facts):
        return False
    present = "\n".join(credentials.lines_in(path) or ())
    return any(value not in present for value in _values_in(source, text, facts))


def _values_in(file: str, text: str, facts: DiskFacts) -> Iterator[str]:
    values = (value for line in credentials.lines_in(file) or () for value in credentials.secrets_in(line))
    return (
        value for value in values if value in text and _is_distinctive(value) and not _is_public(value, file, facts)
    )


def _is_distinctive(value: str) -> bool:
    """`postgres` and `development` are words like any other."""
    return len(value) >= _SHORTEST_VALUE and " " not in value and not re.fullmatch(r"[a-z_./-]{,24}|[A-Z_]+", value)


def _is_public(value: str, file: str, facts: DiskFacts) -> bool:
    repository = facts.repository(posixpath.dirname(file))
    examples = (line for ending in ("example", "sample") for line in credentials.lines_in(f"{file}.{ending}") or ())
    return bool(repository and repository.is_committed(file)) or any(value in line for line in examples)


def _is_ignored(path: str, facts: DiskFacts) -> bool:
    repository = facts.repository(posixpath.dirname(path))
    return bool(repository and repository.is_ignored(path))


def _credential_files(top: str, most_folders: int) -> Iterator[str]:
    """The credential files below `top`, nearest folders first. Build output is left out."""
    folders = [top]
    for folder in islice(folders, most_folders):  # the list grows on the way
        with suppress(OSError):
            files, inner = _listing(folder, os.stat(folder).st_mtime_ns)
            folders += inner[:most_folders]
            yield from files


@lru_cache(4096)
def _listing(folder: str, _changed: int) -> tuple[list[str], list[str]]:
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_MATCHES):
            path = posixpath.join(folder, entry.name)
            if not entry.is_dir(follow_symlinks=False):
                files += [path] * is_credential.__wrapped__(path)
            elif entry.name != ".git" and not is_build_output(path, folder):
                folders.append(path)
    return files, sorted(folders)
