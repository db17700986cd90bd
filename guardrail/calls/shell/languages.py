"""The interpreters, and the language that each one or each file is read in."""

import posixpath
from dataclasses import dataclass

from guardrail.calls.parts import program_of, words_of


@dataclass(frozen=True)
class Interpreter:
    language: str
    inline: str  # a pattern for the flag that precedes inline code
    valued: str = ""  # the options that take a value
    inert: str = "--version --help"  # the options with which it runs no script


SHELL = Interpreter("shell", r"-[a-zA-Z]*c[a-zA-Z]*", "-o -O -eo -euo -euxo --rcfile", "-n --version --help")
_NODE = Interpreter(
    "javascript",
    r"-[ep]+|--eval|--print|eval",
    "-r --require --import --env-file --loader",
    "-v -c --check --version --test",
)
INTERPRETERS = {
    **dict.fromkeys(("sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "source", "."), SHELL),
    **dict.fromkeys(
        ("python", "py", "pypy", "pypy3"), Interpreter("python", r"-[A-Za-z]*c", "-W -X", "-V --version -h")
    ),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node", "bun", "deno"), _NODE),
    **dict.fromkeys(("perl", "ruby"), Interpreter("script", r"-[a-z\d]*[eE]", "-I -r", "-v -c --version")),
    **dict.fromkeys(("lua", "Rscript"), Interpreter("script", "-e", "", "-v --version")),
    "php": Interpreter("script", "-r", "-d", "-l -v -m -i -S --version"),
}
EXTENSIONS = {
    **dict.fromkeys((".sh", ".bash", ".zsh"), "shell"),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".jsx"), "javascript"),
    **dict.fromkeys((".rb", ".pl", ".php", ".lua"), "script"),
    **dict.fromkeys((".bat", ".cmd"), "cmd"),
    ".ps1": "powershell",
    ".py": "python",
}


def language_of(name: str, body: str) -> str:
    if body.startswith("#!"):
        if "pwsh" in body.partition("\n")[0]:
            return "powershell"
        programs = (program_of(words_of(text)) for text in body.partition("\n")[0].split())
        return next((INTERPRETERS[program].language for program in programs if program in INTERPRETERS), "script")
    return EXTENSIONS.get(posixpath.splitext(name)[1].lower(), "shell")
