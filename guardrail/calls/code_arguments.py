"""Finds the arguments of a tool that hold code, and tells their language."""

import ast
import re
import shlex
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from guardrail._util.lazy import lazy
from guardrail._util.text import name_in_words
from guardrail.calls.code import javascript
from guardrail.calls.code.sql import dialect_named, is_sql, starts_like_sql
from guardrail.calls.parts import Part
from guardrail.steps import RiskStep

_LANGUAGES = {
    **dict.fromkeys(("sh", "bash", "zsh", "shell", "terminal"), "shell"),
    **dict.fromkeys(("powershell", "pwsh", "ps1"), "powershell"),
    **dict.fromkeys(("python", "python3", "py", "ipython", "jupyter"), "python"),
    **dict.fromkeys(("javascript", "js", "typescript", "ts", "nodejs", "deno", "bun", "mongosh"), "javascript"),
    **dict.fromkeys(("ruby", "perl", "php", "lua"), "script"),
    **dict.fromkeys(("sql", "ddl", "dml"), "sql"),
}
_LANGUAGE_KEYS = ("language", "lang", "runtime", "interpreter", "kernel")
_COMMAND_KEYS = frozenset("command commands cmd cmds commandline cmdline entrypoint".split())
_CODE_KEYS = frozenset(
    "code script source program snippet expression expr function fn cell statement statements".split()
)
_INPUT_KEYS = frozenset("query queries q stmt input text content body".split())  # code only in a tool that runs code
_TEXT_KEYS = frozenset(
    """answer body caption comment content contents description diff explanation feedback goal html instruction
    instructions justification keyword keywords label markdown memo message messages msg name note notes observations
    patch pattern plan preview prompt question reason regex reply search selector str string subject summary task term
    text thought title todos topic url""".split()
)
_RUNS = frozenset("run exec execute eval evaluate repl interpreter sandbox apply invoke".split())
_TAKES_TEXT = frozenset(
    """agent article ask chat comment doc docs document documentation draft edit email fill format gist google grep
    issue issues lint mail memory message note notes post question remember review skill slack snippet
    think ticket todo translate type web wiki write""".split()
)
_SEARCHES = frozenset(["search", "find", "lookup"])
_ABOUT_TEXT = lazy(
    r"(?i)doc|web|internet|code|file|repo|issue|message|mail|log|knowledge|article|text|page|note|history|symbol|stack"
)
_ABOUT_DATABASES = lazy(r"(?i)sql|\b(?:database|db|warehouse|postgres\w*|rows|records)\b")
_CLIS = frozenset(
    """ansible aws az brew cargo curl docker doctl flyctl gcloud gh git glab gsutil helm heroku kubectl npm npx oc pip
    pnpm podman psql pulumi redis-cli rsync systemctl terraform tofu vercel wrangler yarn""".split()
)
_CLI_KEYS = ("subcommand", "command", "cmd", "cli_command", "args", "arguments", "argv", "flags", "options")
_AROUND_A_CLI = frozenset("run exec execute call use cli command commands cmd tool generic raw mcp".split())
_SHELL_LINE = lazy(
    r"#!|(?:sudo|rm|chmod|chown) +\S*[-/~.*]|[a-z][\w.-]*+(?: +[^\s,]++){0,3}? +(?:--?[a-zA-Z][\w-]*+(?:[ =]|$)|&& )"
    rf"|(?:{'|'.join(_CLIS)}) +[a-z][\w:/.-]*+ +\S"
)
_ENGLISH = lazy(r"[^'\"\n#]*? (?:is|are|was|the|an?|to|for|not|how|and|with|my|of|in|on) ")
_JAVASCRIPT_SIGN = lazy(
    r"=>|\b(?:function\b[\w ]{0,60}\(|(?:const|let|var) \w|(?:require|fetch|atob)\("
    r"|(?:document|window|console|process|localStorage)\.\w)"
)
_MONGO_CALL = lazy(r"\s*db\.[\w.]+\(")
_PYTHON_SIGN = lazy(r"(?m)^ *+(?:import \w.*[\n;]|from [\w.]+ import )|\w\.\w++\(|\b(?:open|exec|__import__)\(")


@dataclass(frozen=True)
class Code:
    language: str
    text: str
    dialect: str | None = None


def split_code(step: RiskStep) -> tuple[dict[str, Any], list[Code]]:
    """The arguments with the word `code` in place of each piece of code, and those pieces."""
    finder = _Finder(step)
    if wrapped := finder.cli_command(step.arguments):
        keys, line = wrapped
        finder.found.append(Code("shell", line))
        others = finder.without_code("", {k: v for k, v in step.arguments.items() if k not in keys}, None)
        return dict.fromkeys(keys, "code") | others, finder.found
    return finder.without_code("", step.arguments, None), finder.found


def is_for_one_program(server: str) -> bool:
    """Whether an MCP server is named for a database or a CLI, whose `execute` tool is then no plain shell."""
    return (server in _CLIS and server not in ("docker", "podman")) or bool(
        dialect_named(name_in_words(server).split())
    )


def command_line(value: Any, *, is_lines: bool = False) -> str | None:
    """A command that is given as text, as a list of words, or as a list of lines."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value) if is_lines or len(value) == 1 or " " in "".join(value[:1]) else shlex.join(value)
    return value if isinstance(value, str) else None


class _Finder:
    def __init__(self, step: RiskStep) -> None:
        server, _, own = step.tool.removeprefix("mcp__").rpartition("__")
        self._own, self._server = name_in_words(own).split(), name_in_words(server).split()
        self._description = (step.description or "")[:1000]
        words = [*self._own, *self._server]
        self._dialect = dialect_named([*words, *re.findall(r"[a-z]+", step.tool.lower())])
        self._language = next((_LANGUAGES[w] for w in words if w in _LANGUAGES), "sql" if self._dialect else None)
        self._runs = not _RUNS.isdisjoint(self._own)
        about = f"{' '.join(words)} {self._description}"
        is_database = self._language == "sql" or _ABOUT_DATABASES.search(about)
        searches_text = not _SEARCHES.isdisjoint(self._own) and (len(self._own) == 1 or _ABOUT_TEXT.search(about))
        is_for_text = bool(searches_text) or (not _TAKES_TEXT.isdisjoint(self._own) and self._own[-1] != "query")
        self._is_named_for_sql = self._language == "sql" or not {"db", "database"}.isdisjoint(self._own)
        self._takes_text = is_for_text and not (is_database or self._runs)
        self._is_page = not {"browser", "page", "playwright", "puppeteer", "chrome", "node"}.isdisjoint(words)
        self.found: list[Code] = []

    def cli_command(self, arguments: Mapping[str, Any]) -> tuple[list[str], str] | None:
        """For a tool that wraps one program: the keys that hold its arguments, and the whole command."""
        names = [word for word in self._own if word not in _AROUND_A_CLI] or self._server
        program = "-".join(names)
        is_described = re.search(rf"(?i)\b{re.escape(program)}`? (?:cli|command[- ]line)\b", self._description)
        if not names or program in _LANGUAGES or not (program in _CLIS or is_described):
            return None
        values = {key: arguments[key] for key in _CLI_KEYS if isinstance(arguments.get(key), str | list)}
        line = " ".join(
            value
            if isinstance(value, str)
            else " ".join(map(str, value))
            if len(value) == 1
            else shlex.join(map(str, value))
            for value in values.values()
        ).strip()
        return (list(values), line if line.split()[0] == program else f"{program} {line}") if line else None

    def without_code(self, key: str, value: Any, stated: str | None) -> Any:
        """`stated` is the language that an argument beside or above this one names."""
        words = name_in_words(key).split() or [""]
        if isinstance(value, Mapping):
            names = [str(value[name]).lower() for name in _LANGUAGE_KEYS if isinstance(value.get(name), str)]
            stated = next((_LANGUAGES.get(name, "javascript" if name == "node" else None) for name in names), stated)
            if isinstance(value.get("command"), str) and isinstance(value.get("args"), list):
                value = {
                    **value,
                    "command": f"{value['command']} {shlex.join(map(str, value['args']))}",
                    "args": "code",
                }
            return {inner: self.without_code(str(inner), item, stated) for inner, item in value.items()}
        if words[-1] in (*_COMMAND_KEYS, "argv") and value:
            value = command_line(value, is_lines=words[-1].endswith("s")) or value
        if isinstance(value, list | tuple):
            return [self.without_code(key, item, stated) for item in value]
        if isinstance(value, str) and value.strip() and (language := self._language_of(words, value, stated)):
            self.found.append(Code(language, value, self._dialect))
            return "code"
        return value

    def _language_of(self, key: list[str], text: str, stated: str | None) -> str | None:
        last = "".join(key[-2:]) if key[-1] == "line" else key[-1]
        holds_code = last in _CODE_KEYS or (last in _INPUT_KEYS and (self._runs or last not in _TEXT_KEYS))
        if last in _LANGUAGES or (key[0] in _LANGUAGES and (holds_code or last in ("text", "string", "str"))):
            language = _LANGUAGES.get(last) or _LANGUAGES[key[0]]
            return language if language == "sql" or re.search(r"[\s(]", text) else None  # not `shell: bash`
        if last in _COMMAND_KEYS or last == "argv":
            if is_sql(text) or (self._language == "sql" and starts_like_sql(text)):
                return "sql"
            return stated or (self._language if self._language in ("python", "javascript", "powershell") else "shell")
        if self._is_named_for_sql and last in ("text", "question", "prompt") and is_sql(text):
            return "sql"
        if holds_code and _MONGO_CALL.match(text):
            return "javascript"
        if self._takes_text or (last in _TEXT_KEYS and not holds_code):
            return None
        if holds_code and stated and (self._runs or last in _CODE_KEYS):
            return stated
        if holds_code and self._language == "sql":
            is_prose = re.fullmatch(r"[\w\s,.?'-]+", text) and not (starts_like_sql(text) and self._is_for_sql(text))
            return None if is_prose or text.lstrip().startswith("{") else "sql"
        if holds_code and self._runs and (self._language or self._is_page):
            return self._language or "javascript"
        is_script = self._runs and last == "script" and " " in text.strip()
        return _recognised(text, prefers_javascript=self._is_page) or ("shell" if is_script else None)

    def _is_for_sql(self, text: str) -> bool:
        return is_sql(text) or self._runs or "query" in self._own or text.split()[0].isupper()


def _recognised(text: str, *, prefers_javascript: bool) -> str | None:
    """The language of text that nothing declares to be code, if it is convincingly code."""
    if is_sql(text) or is_sql(text.partition(";")[2]):  # also where it follows a fragment
        return "sql"
    has_calls = _PYTHON_SIGN.search(text)
    if (_JAVASCRIPT_SIGN.search(text) or (has_calls and prefers_javascript)) and javascript.parse(text):
        return "javascript"
    if has_calls and _is_python(text):
        return "python"
    line = text.lstrip()[:500]
    return "shell" if _SHELL_LINE.match(line) and not _ENGLISH.match(line) else None


def _is_python(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(textwrap.dedent(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def is_only_given_code(part: Part) -> bool:
    """Whether a tool has no text but code, whose own parts then tell what the call does."""
    values = [word.text.partition("=")[2] for word in part.words[2:]] if part.kind == "tool" else []
    return "code" in values and all(value == "code" or value.isdigit() for value in values)
