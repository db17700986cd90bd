"""Database clients: finds the SQL in their arguments, on their input and in their files."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.sql import IN_MEMORY, SQL_CLIENTS, is_sql, read_sql
from guardrail.calls.parts import Part, Scene, Stream, Word, Words, program_of, words_of
from guardrail.calls.shell.scripts import known_text


@dataclass(frozen=True)
class _Options:
    """Patterns for a client's options."""

    query: str
    file: str
    valued: str = "$^"  # the others that take a value, where operands matter


_EMBEDDED = _Options("-c|-s|-e|--?cmd", "-f|--?init", "--?(?:separator|newline|nullvalue|vfs|mmap|maxsize)")
_OPTIONS = {
    "postgres": _Options("-[AtqXxabeEsSnw1]*c|--command", "-[AtqXxabeEsSnw1]*f|--file"),
    "mysql": _Options("-[BNsrtvEHXf]*e|--execute|--init-command", "$^"),
    "sqlite": _EMBEDDED,
    "duckdb": _EMBEDDED,
    "clickhouse": _Options("-q|--query", "--queries-file"),
    "tsql": _Options("-[Qq]", "-i"),
    "snowflake": _Options("-q|--query", "-f|--filename"),
}
# The client's own commands, outside strings and comments.
_OWN_COMMAND = r"""(?mx) {string} | "[^"]*+" | --[^\n]*+ | /\*(?:[^*]|\*(?!/))*+ | \$\$(?:[^$]|\$(?!\$))*+(?:\$\$)?
    | (?P<end> \\[gG](?!\w) | ^GO[ \t\r]*$ )
    | (?P<own> \\[a-zA-Z!?.][^\n]*+ | ^[ \t]*+(?:\.[a-z]|:r\s)[^\n]*+
        | (?:^|(?<=;))[ \t]*+(?i:source|system|delimiter)[ \t]++(?![=\w]+\s*,)[^\n;]*+ )"""
_STRING, _ESCAPING_STRING = r"'[^']*+'", r"'(?:[^'\\]|\\.)*+'?"
_COPIED_ROWS = re.compile(r"(?im)(\bfrom stdin;\r?\n)(?:(?!\\\.).*\n)*+(?:\\\.)?")
_INCLUDES = (".read", r"\i", r"\ir", r"\include", r"\include_relative", "\\.", "source", ":r")
_SHELL_ESCAPES = (".shell", ".system", r"\!", "system")
_OUTPUTS = (".output", ".once", ".backup", ".save", r"\o", r"\out", r"\w")
_DISPLAY = re.compile(r"\.(?:mode|headers?|width|timer|print|quit|exit|bail|echo)|\\(?:x|q|t|a|p?set|timing|q?echo)")


def read_queries(call: Call, part: Part, scope: Scope, stdin: Stream) -> bool:
    """Each statement becomes a part of its own. True if they say all that the command does."""
    at, client = next((at, name) for at, word in enumerate(part.words) if (name := program_of((word,))) in SQL_CLIENTS)
    dialect, given = SQL_CLIENTS[client], list(_arguments(part.words[at + 1 :], _OPTIONS[SQL_CLIENTS[client]]))
    queries, files, operands = ([word for role, word in given if role == name] for name in ("query", "file", "operand"))
    database = None
    if _OPTIONS[dialect] is _EMBEDDED:
        database, *more = operands or [IN_MEMORY]
        queries += more
    else:
        queries += (word for word in operands if is_sql(word.text))
    session = _Session(call, scope, scope.scene.within(part.words), client, database)
    for query in queries:
        session.read(query.text)
    is_seen = [session.include(file.text) for file in files if file.text != "-"]
    if stdin != Stream():
        text = known_text(call, stdin, scope)
        session.read(text)
        if not text:
            origin = Word(stdin.file) if stdin.file else Word(f"$({'|'.join(stdin.makers)})", resolved=False)
            call.add(replace(part, words=(*part.words, Word("<"), origin)))
        is_seen.append(True)
    does_more = any(word.text.startswith("$(") or word.text in ("-o", "--output") for word in part.words[1:])
    return bool(queries or is_seen) and all(is_seen) and part.program == client and not does_more


def _arguments(words: Words, options: _Options) -> Iterator[tuple[str, Word]]:
    """Yields each argument with its role: `query`, `file`, `other` or `operand`."""
    pattern = re.compile(
        rf"(?s)(?:(?P<query>{options.query})|(?P<file>{options.file})|(?P<other>{options.valued}))"
        r"(?:=|$|(?<=^-.)(?=\w+\s|\S+\.sql$))"
    )
    rest = iter(words)
    for word in rest:
        if option := pattern.match(word.text):
            yield option.lastgroup or "", Word(word.text[option.end() :] or next(rest, Word("")).text)
        elif not word.is_flag or "\n" in word.text:
            yield "operand", word


@dataclass
class _Session:
    call: Call
    scope: Scope
    scene: Scene
    client: str
    database: Word | None
    folder: str = "."  # of the file being read

    def read(self, text: str) -> None:
        dialect = SQL_CLIENTS[self.client]
        pattern = _OWN_COMMAND.format(string=_ESCAPING_STRING if dialect == "mysql" else _STRING)
        sql = re.sub(pattern, self._without_own_command, _COPIED_ROWS.sub(r"\1", text))
        if sql.strip("; \r\n"):
            read_sql(self.call, sql, self.scene, dialect, self.database)

    def include(self, name: str) -> bool:
        """False if the file's content is not known."""
        path = self.scope.scene.path(name)
        text = known_text(self.call, self.call.content_of(path), self.scope) if path else ""
        with self.call.nested():
            replace(self, folder=posixpath.dirname(name) or ".").read(text)
        return bool(text)

    def _without_own_command(self, found: re.Match[str]) -> str:
        if found["own"] and SQL_CLIENTS[self.client] != "mysql" and found["own"].lstrip()[0].isalpha():
            return found[0]
        if found["own"]:
            self._run(*[*found["own"].split(maxsplit=1), ""][:2])
        return ";" if found.lastgroup else found[0]

    def _run(self, name: str, rest: str) -> None:
        name, operand = name.lower(), rest.strip("; \r'\"")
        if name in _SHELL_ESCAPES or (name in (*_OUTPUTS, *_INCLUDES) and operand.startswith("|")):
            self.call.read("shell", operand[1:] if operand.startswith("|") else rest, self.scope.child(self.scene))
        elif name in _OUTPUTS and operand not in ("", "stdout"):
            self.call.write(Word(operand), self.scene, Stream((self.client,)))
        elif name == r"\copy":
            self.read(f"copy {rest}")
        elif name == r"\gexec":
            self.call.add_unread(f"{self.client} {name}", self.scene, "it runs SQL that a query will write")
        elif name == ".open":
            self.database = Word(operand)
        elif name in _INCLUDES and self.include(posixpath.join(self.folder if name == r"\ir" else "", operand)):
            pass
        elif not (_DISPLAY.fullmatch(name) or name == "delimiter"):
            file = (self.database,) if self.database and self.database != IN_MEMORY else ()
            self.call.add(
                Part("command", (Word(self.client), *file, *words_of(name, *operand.split()[:4])), self.scene)
            )
