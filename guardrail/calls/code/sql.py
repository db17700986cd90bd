"""SQL, one statement at a time."""

import re

from guardrail.calls.call import Call
from guardrail.calls.parts import Part, Scene, Word, Words

SQL_CLIENTS = ("psql", "mysql", "mariadb", "sqlite3", "duckdb", "clickhouse-client", "sqlcmd", "pgcli", "mycli")

_START = re.compile(
    r"(?is)\s*(?:(?:select|insert|update|delete|drop|truncate|alter|create|grant|revoke|with|explain|show|describe"
    r"|replace|merge|pragma|copy|set|use|call|do|begin|vacuum|attach|reindex|analyze|flush)[\s;(]|--\s|\.[a-z]+(?:\s|$)|/\*|\\[a-z!])"
)
_TEXT = re.compile(r"'(?:[^']|'')*+'|--[^\n]*|/\*(?!!)(?:[^*]|\*(?!/))*+(?:\*/|(?P<unclosed>\Z))")
_CLIENT_COMMAND = re.compile(r"(?m)^[ \t]*+[.\\].*")
_KEYWORDS = frozenset(
    """select insert update delete drop truncate alter create grant revoke replace merge into from where table
    database schema index view user role column password outfile program copy to call do set with explain
    analyze show""".split()
)


def is_sql(text: str) -> bool:
    return bool(_START.match(text))


def _emptied(text: re.Match[str]) -> str:
    return text[0] if text["unclosed"] is not None else "''" if text[0].startswith("'") else " "


def statements(sql: str) -> list[str]:
    """The statements without strings and comments. After its opening, a long one keeps only keywords and calls."""
    bare = _TEXT.sub(_emptied, sql)
    found = []
    for statement in _CLIENT_COMMAND.sub(r";\g<0>;", bare).split(";"):
        if tokens := re.findall(r"[.\\]?[\w$]+\(?|[*!]", statement):
            later = [token for token in tokens[6:] if token.lower() in _KEYWORDS or token.endswith("(")]
            found.append(" ".join([*tokens[:6], *dict.fromkeys(later)]))
    return found


def read_sql(call: Call, client: Words, sql: str, scene: Scene) -> None:
    call.spend(characters=len(sql))
    for statement in statements(sql):
        call.add(Part("code", (*client, Word(statement)), scene))
