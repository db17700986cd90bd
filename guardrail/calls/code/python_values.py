"""Python calls that only compute a name, a text or a path."""

import posixpath
import re

from guardrail.calls.code.values import Value, formatted, joined, listed, variable, word_of
from guardrail.calls.parts import Word, words_of

_PATH_FUNCTIONS = re.compile(
    r"pathlib\.\w*Path(?:\.(?:resolve|absolute|expanduser|joinpath))*|os\.path\.(?:join|abspath|expanduser|realpath)"
    r"|str|sorted|list|glob\.i?glob|os\.fspath"
)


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
    if name in ("os.getenv", "os.environ.get", "os.environ.copy.get", "os.environ.pop") and arguments:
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
