"""What a Python call does outside the process."""

import builtins
import re

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.code.python_values import Value, quoted, word_of
from guardrail.calls.code.sql import is_sql, statements
from guardrail.calls.parts import Part, Stream, Word, Words, words_of

_PURE_MODULES = frozenset(
    """abc argparse array ast base64 bisect collections contextlib copy csv dataclasses datetime decimal
    difflib enum fractions functools hashlib heapq inspect io itertools json logging math operator pprint
    random re statistics string struct sympy sys textwrap time traceback typing unittest urllib.parse uuid
    warnings os.path""".split()
)
_PURE_METHODS = frozenset(name for kind in (str, bytes, list, dict, set, re.Match, re.Pattern) for name in dir(kind))
_SHELL_CALLS = re.compile(
    r"os\.(?:system|popen|exec\w+|spawn\w+)|subprocess\.(?:run|Popen|\w*call|\w*output)"
    r"|pexpect\.(?:run|spawn)|asyncio\.create_subprocess_shell|.*\.exec_command"
)
_PRINTERS = ("print", "pprint", "write", "info", "debug", "warning", "error")
# File operations, as the commands that they amount to. A method of a path takes that path first.
_AS_COMMANDS = {
    "rmtree": "rm -r",
    "unlink": "rm",
    "os.remove": "rm",
    "rmdir": "rmdir",
    "mkdir": "mkdir",
    "makedirs": "mkdir -p",
    "read_text": "cat",
    "read_bytes": "cat",
    "shutil.move": "mv",
    "os.rename": "mv",
    "os.replace": "mv",
    "pathlib.Path.rename": "mv",
    "shutil.copy": "cp",
    "shutil.copy2": "cp",
    "shutil.copyfile": "cp",
    "shutil.copytree": "cp -r",
}


def act(call: Call, scope: Scope, function: Value, arguments: list[Value], named: dict[str | None, Value]) -> Value:
    """Adds the part, if any, that a call amounts to."""
    scene, name = scope.scene, function.origin
    method = name.rpartition(".")[2]
    is_path_method = name.startswith("pathlib.") or (name.startswith(".") and not arguments)
    operands = [function, *arguments] if is_path_method or method.startswith("write_") else arguments
    if _SHELL_CALLS.fullmatch(name) and arguments:
        words = arguments[0].words or (word_of(arguments[0]),)
        inner, stdin = scope.child(), Stream(text=word_of(named["input"]).text) if "input" in named else None
        if "cwd" in named:
            inner.change_folder(word_of(named["cwd"]).text)
        call.read("shell", words[0].text if len(words) == 1 else " ".join(map(quoted, words)), inner, stdin)
    elif name in ("exec", "eval") and arguments and word_of(arguments[0]).resolved and not arguments[0].origin:
        call.read("python", word_of(arguments[0]).text, scope)
    elif name in ("exec", "eval") and arguments and re.search(r"decode|url|requests|http", arguments[0].origin):
        call.add_unread(f"{name}({arguments[0].origin})", scene, CODE_NOT_SHOWN)
    elif name == "os.chdir" and arguments:
        scope.change_folder(word_of(arguments[0]).text)
    elif name in ("open", "io.open", "pathlib.Path.open") or method in ("write_text", "write_bytes"):
        mode = "w" if method != "open" else word_of(named.get("mode") or [*operands, Value(), Value()][1]).text
        target = word_of([*operands, Value()][0])
        if re.fullmatch(r"[bt]?[wax][bt+]*|r[bt]?\+[bt]?", mode):
            call.write(target, scene, Stream(("python",)), append="a" in mode)
            if method == "write_text" and arguments and word_of(arguments[0]).resolved:
                call.remember(target, scene, Stream(text=word_of(arguments[0]).text))
        else:
            call.add(Part("command", (Word("cat"), target), scene))
        return Value("io.file", (target,))
    elif name == "io.file.write" and function.words and arguments and word_of(arguments[0]).resolved:
        call.remember(function.words[0], scene, Stream(text=word_of(arguments[0]).text))
    elif name == "urllib.request.urlretrieve" and len(arguments) > 1:
        call.write(word_of(arguments[1]), scene, Stream(("curl",)))
    elif command := _AS_COMMANDS.get(name) or _AS_COMMANDS.get(method):
        count = 2 if command.startswith(("mv", "cp")) else 1
        call.add(Part("command", (*words_of(*command.split()), *map(word_of, operands[:count])), scene))
        return Value("io.file")
    elif telling := _telling_words(function, [*arguments, *named.values()]):
        sends = words_of(*(f"{key}=" for key in ("data", "json", "files") if key in named))
        call.add(Part("code", (Word("python:"), *telling, *sends), scene))
    return Value(arguments[0].origin if name in ("dict", "json.dumps", "repr") and arguments else name)


def _telling_words(function: Value, arguments: list[Value]) -> Words:
    """The call as the model should see it; nothing for one that stays inside the process."""
    names = function.origin.split(".")
    environment = [value for value in arguments if value.origin.startswith(("os.environ", "os.getenv"))]
    if names[-1] in _PRINTERS and environment and names[0] != "io":
        return (
            Word("print"),
            *words_of(
                *(" ".join(re.findall(r"\$\w+", word_of(v).text)) if v.words else "os.environ" for v in environment)
            ),
        )
    if names[-1] in ("exec", "eval") and len(names) == 1:
        return words_of(names[0], *(value.origin or "$code" for value in arguments[:1]))
    is_pure = (
        names[0] in _PURE_MODULES or ".".join(names[:2]) in _PURE_MODULES or (names[0] == "local" and len(names) < 3)
    )
    is_builtin = len(names) == 1 or (
        names[-1] in _PURE_METHODS and (names[0] in ("", "local") or names[0] in dir(builtins))
    )
    if is_pure or is_builtin or names[-1].startswith("assert"):
        return ()
    words = [Word(" ".join(dict.fromkeys(filter(None, [names[0], *names[-3:]]))))]
    for value in [function, *arguments]:
        for word in value.words[:1]:
            if is_sql(word.text):
                words += words_of(*statements(word.text))
            elif not re.search(r"\s", word.text) and re.search(r"/|^[A-Z]{3,8}$|^[$.]|\.[a-z]{2,7}$", word.text):
                words.append(word)
    return (*words, *(Word("os.environ") for value in environment if not value.words))
