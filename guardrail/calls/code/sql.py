"""SQL, one statement at a time, in the same short form whatever the client."""

import re
from collections.abc import Iterable
from dataclasses import replace

from guardrail._util.lazy import lazy
from guardrail.calls.call import Call
from guardrail.calls.parts import Part, Scene, Word, words_of

IN_MEMORY = Word(":memory:")
SQL_CLIENTS = {  # with their dialects
    **dict.fromkeys(("psql", "pgcli"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb", "mycli"), "mysql"),
    **dict.fromkeys(("sqlite3", "litecli"), "sqlite"),
    "duckdb": "duckdb",
    "clickhouse-client": "clickhouse",
    "sqlcmd": "tsql",
    "snowsql": "snowflake",
}
_DIALECT_NAMES = {
    **SQL_CLIENTS,
    **dict.fromkeys(("postgresql", "pg", "psycopg", "psycopg2", "asyncpg", "supabase", "neon"), "postgres"),
    **dict.fromkeys(("mysql2", "pymysql", "planetscale"), "mysql"),
    **dict.fromkeys(("mssql", "sqlserver"), "tsql"),
    **{name: name for name in "postgres sqlite clickhouse snowflake bigquery redshift oracle databricks trino".split()},
}
_PLAUSIBLE = ("postgres", "mysql", "sqlite")  # between them, they hold the ways to end a string or a comment
_OTHERS = ("tsql", "duckdb", "bigquery", "snowflake", "clickhouse")
_SPLITS_DIFFER = lazy(r"[\\#$`\[]|/\*|--\S")
_MYSQL_RUN_COMMENT = lazy(r"/\*M?!\d*((?:[^*/]|\*(?!/)|/(?!\*))*+)\*/")
_UNKNOWN_VALUE = lazy(r"(?<![\w$])\$(?:[A-Za-z_]\w*+(?!\$)|\([\w|.-]*\))|:'\w+'|%\(\w+\)s|(?<![\w'%])%s\b")
_WITHIN_THE_DATABASE = ("create", "insert", "update", "delete", "drop", "alter", "truncate")

_WRAPPING = lazy(r"\A\ufeff?(?:\s*+```(?:\w*\n)?)?|```\s*\Z")  # a byte order mark, and Markdown's fence
_OPENING = r"(?:[\s(;\ufeff]|```(?:\w*\n)?|--[^\n]*+|/\*(?!!)(?:[^*]|\*(?!/))*+(?:\*/)?|/\*!\d*)*+"
_VERB = lazy(
    rf"""(?ix) {_OPENING} (select|insert|update|delete|drop|truncate|alter|create|grant|revoke|with|explain|show|desc
    |describe|replace|merge|pragma|copy|set|use|call|do|begin|start|vacuum|attach|reindex|analyze|flush|prepare|exec
    |execute|declare|kill|rename|commit|rollback) (?![\w-])"""
)
_NAME = r"[\w.$\"`\[\]-]++"
_OBJECT = r"(?:table|database|schema|index|(?:materialized\s+)?view|user|role|function|procedure|trigger|extension)"
_END = r"\s*+(?:;|$|--|/\*|```)"
_SHAPE = lazy(
    rf"""(?ix) select\s++ (?: \*|\d|'|@@|distinct\s|top\s+\d|{_NAME}\s*+[(,]
        | {_NAME}\s++(?:as\s+\w+[\s,]|from\s++{_NAME}
            (?:(?:\s+\w)?{_END}|(?:\s+\w+)?\s+(?:where|join|left|inner|order|group|limit)\s)))
    | (?:insert|replace|merge)\s++(?:or\s+\w+\s+|ignore\s+)?(?:into|overwrite)\s++(?:table\s+)?{_NAME}
        \s*+(?:\(|(?:(?:as\s+)?\w+\s+)?(?:values|select|set|using)\b)
    | update\s++(?:only\s+)?{_NAME}(?:\s+(?:as\s+)?\w+)?\s++set\s++{_NAME}\s*=
    | delete\s++(?:\w+\s+)?from\s++(?:only\s+)?{_NAME}
        (?:{_END}|(?:\s+(?:as\s+)?\w+)?\s++(?:where|using|returning|join|limit)\s)
    | (?:drop\s++{_OBJECT}|truncate\s++table)\s++(?:if\s+exists\s+)?{_NAME}
        (?:{_END}|\s*[,(]|\s+(?:cascade|restrict|restart|with)\b)
    | truncate\s++{_NAME}(?:{_END}|\s+(?:cascade|restart)\b)
    | alter\s++{_OBJECT}\s++(?:if\s+exists\s+)?{_NAME}\s++(?:add|drop|alter|rename|modify|set|with|owner|disable)\s
    | create\s++(?:or\s+replace\s+|unique\s+|temp\w*\s+)?{_OBJECT}\s++
        (?:if\s+not\s+exists\s|{_NAME}\s*+(?:[(;]|as\s+select))
    | with\s++(?:recursive\s+)?\w++\s*+(?:\([^()]*+\)\s*)?as\s*+(?:materialized\s*)?\(
    | (?:grant|revoke)\s++(?:all|select|insert|update|delete)\b[\w\s,]{{0,80}}\son\s
    | (?:call|exec)\s++{_NAME}\( | copy\s++{_NAME}\s++(?:to|from)\s++(?:'|program\s|std)
    | do\s++\$ | pragma\s++\w++\s*+[(=;]"""
)
_STATEMENT_START = lazy(rf"(?i)(?:^|;){_OPENING}(?:explain\s++(?:\([^()]*+\)|analy[sz]e|verbose|\s)*+)?")


def starts_like_sql(text: str) -> bool:
    return bool(_VERB.match(text))


def is_sql(text: str) -> bool:
    """Whether text that nothing declares to be SQL is SQL, and not prose such as "delete old drafts"."""
    if not (verb := _VERB.match(text)):
        return False
    is_shouted = verb[1].isupper() and re.search(r"\s(?:FROM|INTO|TABLE|SET|DATABASE|TABLES)\b|\w\(|;\s*$", text)
    return bool(is_shouted) or any(_SHAPE.match(text, start.end()) for start in _STATEMENT_START.finditer(text))


def dialect_named(names: Iterable[str]) -> str | None:
    return next((_DIALECT_NAMES[name] for name in names if name in _DIALECT_NAMES), None)


def read_sql(call: Call, sql: str, scene: Scene, dialect: str | None = None, database: Word | None = None) -> None:
    """Adds a part for each statement. `database` is the file of a SQLite or DuckDB database."""
    if database and scene.is_local and scene.target != "production":
        scene = replace(scene, target="local")
    forms, unparsed = _in_any_dialect(call, _UNKNOWN_VALUE.sub("x", _WRAPPING.sub("", sql)), dialect)
    is_scratch = database == IN_MEMORY and not any(
        text.startswith("attach") for text in (*forms, *(part.words[-1].text for part in call.parts))
    )
    file = (database,) if database and database != IN_MEMORY else ()
    for form in forms:
        if not (is_scratch and form.startswith(_WITHIN_THE_DATABASE)):
            call.add(Part("code", (*words_of("sql:", form), *file), scene))
    for opening in unparsed[:3]:
        call.add(Part("code", (*words_of("sql:", opening[:100]), *file), scene, unread="its SQL does not parse"))


def _in_any_dialect(call: Call, sql: str, dialect: str | None) -> tuple[list[str], list[str]]:
    """The statements that any plausible dialect finds, and those that no dialect can parse."""
    from guardrail.calls.code.sql_statements import statements

    plausible = (dialect,) if dialect else _PLAUSIBLE if _SPLITS_DIFFER.search(sql) else _PLAUSIBLE[:1]
    readings = [
        statements(call, text, name)
        for name in plausible
        for text in dict.fromkeys([_MYSQL_RUN_COMMENT.sub(r" \1 ", sql) if name == "mysql" else sql, sql])
    ]
    if len(readings) == 2 and readings[0].unparsed:  # what a MySQL comment runs must parse too
        return readings[0].forms + readings[1].forms, readings[0].unparsed
    for name in (*_PLAUSIBLE, *_OTHERS):  # sqlglot may know a construct under another dialect only
        if name not in plausible and all(reading.unparsed for reading in readings):
            readings += [other for other in [statements(call, sql, name)] if not other.unparsed]
    whole = [reading for reading in readings if not reading.unparsed]
    forms = [form for reading in readings for form in reading.forms]
    return list(dict.fromkeys(forms)), [] if whole else readings[0].unparsed
