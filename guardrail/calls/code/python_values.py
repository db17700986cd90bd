"""What can be known about a Python expression without running it: its origin, and the text or path it holds."""

import posixpath
import re
import shlex
from dataclasses import dataclass

from guardrail.calls.parts import Word, Words, words_of

_PATH_FUNCTIONS = re.compile(
    r"pathlib\.\w*Path(?:\.(?:resolve|absolute|expanduser|joinpath))*|os\.path\.(?:join|abspath|expanduser|realpath)"
    r"|str|sorted|list|glob\.i?glob|os\.fspath"
)


@dataclass(frozen=True)
class Value:
    """What is known about an expression."""

    origin: str = ""  # the dotted name that it came from, such as `requests.Session.post`
    words: Words = ()  # the text or path that it holds; several for a list
    items: tuple["Value", ...] | None = None  # the elements, if it is a list


def word_of(value: Value) -> Word:
    if value.origin == "sys.executable":
        return Word("python")
    return value.words[0] if value.words else Word("$value", resolved=False)


def listed(items: list[Value]) -> Value:
    return Value(words=tuple(map(word_of, items[:200])), items=tuple(items[:200]))


def formatted(template: Value, values: list[Value]) -> Value:
    """`%` and `.format`, with the values in order."""
    if not template.words:
        return Value()
    first, *rest = (Value(words=words_of(piece)) for piece in re.split(r"%[sdr]|\{\w*\}", word_of(template).text))
    fillers = [*values, *[Value()] * len(rest)]
    return joined([first, *(piece for pair in zip(fillers, rest, strict=False) for piece in pair)], "")


def quoted(word: Word) -> str:
    return shlex.quote(word.text) if word.resolved else f'"{word.text}"'


def joined(values: list[Value], separator: str) -> Value:
    words = [word_of(value) for value in values]
    if separator:  # an absolute piece starts the path afresh
        words = words[max((at for at, word in enumerate(words) if word.text.startswith("/")), default=0) :]
    origin = next((value.origin for value in values if value.origin.startswith("os.")), "")
    text = separator.join(word.text for word in words)[:10_000]
    return Value(origin, (Word(text or ".", all(word.resolved for word in words)),))


def variable(home: str, name: str) -> Value:
    return Value("os.getenv", (Word(home) if name == "HOME" else Word(f"${name}", False),))


def derived(home: str, function: Value, arguments: list[Value]) -> Value | None:
    """The value of a call that only computes a name or a path."""
    name, receiver = function.origin, [Value(words=function.words)] if function.words else []
    if name in ("__import__", "importlib.import_module") and arguments:
        return Value(word_of(arguments[0]).text)
    if name == ".format" and receiver:
        return formatted(receiver[0], arguments)
    if name in (".split", "shlex.split") and len(text := receiver + arguments) == 1 and text[0].words:
        return listed(
            [Value(words=(Word(piece, word_of(text[0]).resolved),)) for piece in word_of(text[0]).text.split()]
        )
    if name == "getattr" and len(arguments) > 1:
        return Value(f"{arguments[0].origin}.{word_of(arguments[1]).text}", arguments[0].words)
    if name in ("os.getenv", "os.environ.get") and arguments:
        return variable(home, word_of(arguments[0]).text)
    if name.startswith("tempfile.") and name.count(".") == 1:
        return Value("tempfile", words_of("/tmp/tmp.0"))
    if name in ("pathlib.Path.home", "pathlib.Path.cwd", "os.getcwd"):
        return Value("pathlib.Path", words_of(home if name.endswith("home") else "."))
    if name == "os.path.dirname" and arguments and arguments[0].words:
        return Value(
            words=(Word(posixpath.dirname(word_of(arguments[0]).text) or ".", word_of(arguments[0]).resolved),)
        )
    if re.fullmatch(r"os\.(?:listdir|scandir|walk)|pathlib\.Path\.(?:r?glob|iterdir)", name):
        folder = receiver or arguments[:1] or [Value(words=words_of("."))]
        pattern = arguments[:1] if name.endswith("glob") else [Value(words=words_of("*"))]
        return Value("os.walk" if name == "os.walk" else "pathlib.Path", joined(folder + pattern, "/").words)
    if _PATH_FUNCTIONS.fullmatch(name):
        value = arguments[0] if len(arguments) == 1 and not receiver else joined(receiver + arguments, "/")
        return Value("pathlib.Path" if name.startswith("pathlib") else value.origin, value.words)
    return None
