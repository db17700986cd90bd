"""Patterns for text: `*`, the placeholders of a command, and URLs."""

import posixpath
import re
import shlex
from fnmatch import fnmatchcase

from guardrail.calls.paths import USUAL_WINDOWS_HOME, absolute, from_windows, is_absolute, is_one_windows_path

ANY_TEXT, ANY_NUMBER = "<text>", "<number>"

_URL = re.compile(r"(?P<scheme>[^/]*)://(?P<host>[^/?#\\]*)(?P<rest>.*)", re.S)
_BARE_HOST = re.compile(r"\*[\w.-]*\.(?:com|org|net|io|dev|app|cloud|internal|local|example)(?=/|$)")
_FLAG_OR_FILE = re.compile(r"--?\w|[-@]\S*$")
_SEPARATOR = re.compile(r"[\w.]\\\w|(?:\b[A-Za-z]:|HK\w+:?|%|~|\$env:\w+)\\")
_ESCAPE = re.compile(r"""(?<!:)\\[ ;'"(){}]""")
_PATH_ON_WINDOWS = re.compile(  # by its start, by a backslash, or by a folder and an extension
    r"(?:[a-z]:/|(?:/mnt)?/[a-z]/|\./|[\w.-]{1,255}(?:\\|/(?=.*\.[A-Za-z]\w*$)))(?:[\w.\\/-]| \w){0,4000}"
)
_ENCODED_DOT = re.compile(r"(?i)%2e")


def wildcard(pattern: str, text: str, *, strict: bool) -> bool:
    """Whether the text fits a pattern with `*`.

    Allow rules pass `strict`. Then `*` matches nothing that could turn a name into another target or a flag.
    """
    if pattern == text:
        return True
    if is_one_windows_path(text):
        home = USUAL_WINDOWS_HOME if strict else "C:/Users/*"
        if _fits_as_written(path_form(pattern, home), path_form(text), strict):
            return True
    return _fits_as_written(pattern, text, strict)


def is_path_on_windows(text: str) -> bool:
    """Whether the text is a path, given that the step is known to run on Windows."""
    return bool(_PATH_ON_WINDOWS.fullmatch(text)) or is_one_windows_path(text)


def path_form(text: str, home: str = USUAL_WINDOWS_HOME) -> str:
    """Gives one form to all spellings of a Windows path, or of a pattern for one."""
    path = from_windows(text, home)
    return ((is_absolute(path) and absolute(path, "C:/")) or posixpath.normpath(path)).lower()


def _fits_as_written(pattern: str, text: str, strict: bool) -> bool:
    if pattern == text:
        return True
    if not strict:
        return _fits(pattern, text) or ("://" in pattern and _is_same_address(pattern, text))
    if "*" not in pattern or any(text.count(mark) != pattern.count(mark) for mark in (":", "..")):
        return False
    if pattern.startswith("*") and text.startswith(("-", "+")):
        return False
    if url := _URL.fullmatch(pattern):
        return _is_within_url(url, text)
    if (host := _BARE_HOST.match(pattern)) and not _fits(host[0], re.split(r"[/?#\\]", text)[0]):
        return False
    return _fits(pattern, text)


def split_command(command: str) -> list[str]:
    """The words of a rule's command. Where its backslashes can only be those of Windows paths, they escape nothing."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if _SEPARATOR.search(command) and not _ESCAPE.search(command):
        words.escape = ""
    return list(words)


def word_fits(pattern: str, text: str) -> bool:
    """Whether a word of an allow rule's command covers an argument."""
    if pattern.endswith(ANY_TEXT):
        prefix = pattern.removesuffix(ANY_TEXT)
        return text.startswith(prefix) and not _FLAG_OR_FILE.match(text[len(prefix) :])
    if ANY_NUMBER in pattern:
        pieces, wanted = (re.split(r"([0-9]+)", each) for each in (text, pattern.replace(ANY_NUMBER, "0")))
        fixed = re.findall(rf"{ANY_NUMBER}|[0-9]+", pattern)
        same_numbers = all(own in (ANY_NUMBER, given) for own, given in zip(fixed, pieces[1::2], strict=False))
        return same_numbers and len(pieces) == len(wanted) and all(map(word_fits, wanted[::2], pieces[::2]))
    return pattern == text != "*" or (not re.search(r"[*?]", text) and wildcard(pattern, text, strict=True))


def without_placeholders(pattern: str) -> str:
    return pattern.replace(ANY_TEXT, "*").replace(ANY_NUMBER, "*")


def _fits(pattern: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern)) if "*" in pattern else pattern == text


def _is_within_url(pattern: re.Match[str], text: str) -> bool:
    """Scheme, host and path match apart, so that no `*` reaches from one into the next."""
    url, host, rest = _URL.fullmatch(text), pattern["host"].lower(), pattern["rest"]
    if not url or re.search(r"[\s\\]", text) or url["host"].count("@") != host.count("@"):
        return False
    if _ENCODED_DOT.sub(".", url["rest"]).count("..") != rest.count(".."):
        return False
    if host.endswith("*") and not rest:  # any path, but `example.com*` is not `example.com.other.net`
        host, rest = re.sub(r"(?<=\.)(\w+)\*$", r"\1", host), "*"
    return (
        _fits(pattern["scheme"].lower(), url["scheme"].lower())
        and _fits(host, url["host"].lower())
        and _fits(rest or "/", url["rest"] or "/")
    )


def _is_same_address(pattern: str, text: str) -> bool:
    """Whether the URL fits once its user, its port and the case of its host are set aside."""
    if not ((wanted := _URL.fullmatch(pattern)) and (url := _URL.fullmatch(text.strip()))):
        return False
    host = url["host"].rpartition("@")[2].lower()
    hosts = host, re.sub(r"\.?(?::\d*)?$", "", host)
    return (
        _fits(wanted["scheme"].lower(), url["scheme"].lower())
        and any(_fits(wanted["host"].lower(), each) for each in hosts)
        and _fits(wanted["rest"] or "/", "/" + url["rest"].removeprefix("/"))
    )
