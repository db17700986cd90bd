"""SQL statements in one short form, such as `delete from users where`. Slow to import, because of sqlglot."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

from guardrail.calls.call import Call
from guardrail.calls.code.sql_definitions import is_malformed_definition

logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # its warnings quote the SQL

_NAMES_PER_FORM = 10  # a longer list is split, so that the model reads all of it
_PARSED = frozenset("select with values table from ( insert update delete merge".split())
_BY_WORDS = frozenset(
    """alter analyze attach backup call check checkpoint checksum close cluster comment copy create dbcc deallocate
    declare desc describe detach discard drop exec execute exists export fetch flush grant handler import install kill
    listen load lock notify optimize pragma print purge put reassign refresh reindex remove rename repair replace reset
    restore revoke set show shutdown start stop summarize system truncate undrop unload unlock upsert use
    vacuum""".split()
)
_FRAMING = frozenset("begin commit end rollback savepoint release abort go if".split())
_WRITES = frozenset("insert update delete merge drop truncate alter grant execute perform call".split())
_ONLY_NAMES_A_WRITE = frozenset("on for before after of or , grant revoke do key with .".split())  # ON DELETE CASCADE
_TELLING = frozenset("drop password superuser program outfile cascade to from".split())
_LITERALS = re.compile(r"STRING|NUMBER")
_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_OPERATORS = (exp.Binary, exp.Cast, exp.Case, exp.If, exp.Exists)


@dataclass
class Statements:
    """What one dialect makes of a text."""

    forms: list[str] = field(default_factory=list)
    unparsed: list[str] = field(default_factory=list)  # the opening words of each statement that it cannot read


def statements(call: Call, sql: str, dialect: str) -> Statements:
    reader = _Reader(call, dialect)
    reader.read(sql)
    return reader.found


@cache
def _tokenizer(dialect: str) -> type[Tokenizer]:
    """One that also splits what follows SHOW, EXPLAIN and their kin."""
    return type("Words", (Dialect.get_or_raise(dialect).tokenizer_class,), {"COMMANDS": set()})


class _Reader:
    def __init__(self, call: Call, dialect: str) -> None:
        self._call, self._name, self._dialect = call, dialect, Dialect.get_or_raise(dialect)
        self.found = Statements()

    def read(self, sql: str, *, is_block: bool = False) -> None:
        self._call.spend(characters=len(sql))
        tokenizer = _tokenizer(self._name)(self._dialect)
        try:
            tokens = tokenizer.tokenize(sql)
        except SqlglotError:  # the statements before an unclosed quote still run
            tokens = tokenizer.tokens
            self.found.unparsed.append(" ".join(_words(tokens[:6])))
        self._call.spend(len(tokens) / 10)
        for is_end, group in groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON):
            if not is_end:
                with self._call.nested():
                    (self._writes_within if is_block else self._statement)(list(group), sql)

    def _statement(self, tokens: list[Token], sql: str) -> None:
        self._call.spend(2 + len(tokens) / 10)
        words = [_word(token) for token in tokens]
        verb, opening = words[0].partition(" ")[0], " ".join(words[:6])
        if verb == "explain" or (verb in ("desc", "describe", "analyze") and not _PARSED.isdisjoint(words[1:3])):
            at = next((at for at, word in enumerate(words) if word in (_PARSED | _BY_WORDS) - {"(", "analyze"}), 0)
            if at and not {"analyze", "analyse"}.isdisjoint(words[:at]):  # it runs the statement
                self._statement(tokens[at:], sql)
            else:
                self.found.forms.append("explain select")
        elif verb == "prepare" and "as" in words[:-1]:
            self._statement(tokens[words.index("as") + 1 :], sql)
        elif verb in ("prepare", "do") or re.match(r"exec(?:ute)? (?:immediate|sp_executesql|\(|$| )", opening):
            self._texts_within(tokens, is_block=verb == "do")
        elif verb in _FRAMING:
            self._writes_within(tokens, sql)
        elif "outfile" in words or "dumpfile" in words:
            self.found.forms.append("select into outfile")
        elif verb in _PARSED:
            self._parse(tokens, sql)
        elif verb in _BY_WORDS:
            self.found.forms.append(_by_words(words))
            if is_malformed_definition(words):
                self.found.unparsed.append(" ".join(_words(tokens[:6])))
            if verb not in ("show", "grant", "revoke", "alter"):
                self._writes_within(tokens, sql, start=1)
            if verb == "create" and not {"function", "procedure"}.isdisjoint(words[:4]):
                self._texts_within([token for token in tokens if " " in token.text] or tokens, is_block=True)
            elif verb in ("copy", "create") and "select" in words:  # what is exported may be secret
                self._parse(_up_to_closing(tokens[words.index("select") :]), sql, must=False)
        else:
            self.found.unparsed.append(" ".join(_words(tokens[:6])))

    def _texts_within(self, tokens: list[Token], *, is_block: bool) -> None:
        """SQL that stands in a string."""
        texts = [token.text for token in tokens if "STRING" in token.token_type.name]
        if texts:
            self.read(";".join(texts) if is_block else " x ".join(texts), is_block=is_block)
        elif _word(tokens[0]) != "create":
            self.found.unparsed.append(" ".join(_words(tokens[:6])))

    def _writes_within(self, tokens: list[Token], sql: str, start: int = 0) -> None:
        """Procedural code has no grammar here. It is read from its first statement that can change something."""
        words = [_word(token) for token in tokens]
        for at in range(start, len(tokens) - 1):
            if words[at] in _WRITES and (not at or words[0] == "set" or words[at - 1] not in _ONLY_NAMES_A_WRITE):
                rest = _up_to_closing(tokens[at:])
                if words[at] == "execute" and words[at + 1] in ("function", "procedure"):  # a trigger's
                    continue
                with self._call.nested():
                    if words[at] == "execute":
                        self._texts_within(rest, is_block=False)
                    elif words[at] == "perform":
                        self.read("select " + sql[rest[0].end + 1 : rest[-1].end + 1])
                    else:
                        self._statement(rest, sql)
                return

    def _parse(self, tokens: list[Token], sql: str, *, must: bool = True) -> None:
        self._call.spend(len(tokens) / 5)
        forms: list[str] = []
        with suppress(SqlglotError, ValueError, IndexError, AttributeError, TypeError):  # it fails in many ways
            forms = [form for tree in self._dialect.parser().parse(tokens, sql) if tree for form in _forms(tree)]
        self.found.forms += forms
        if must and not forms:
            self.found.unparsed.append(" ".join(_words(tokens[:6])))
            if _word(tokens[0]) in _WRITES:
                self.found.forms.append(_by_words([_word(token) for token in tokens]))


def _word(token: Token) -> str:
    """Nothing for a literal. A quoted name cannot pass for a keyword."""
    if _LITERALS.search(token.token_type.name):
        return ""
    return f"{token.text.lower()} " if token.token_type == TokenType.IDENTIFIER else token.text.lower()


def _words(tokens: list[Token]) -> list[str]:
    return [word for token in tokens if (word := _word(token).strip())]


def _up_to_closing(tokens: list[Token]) -> list[Token]:
    depth = 0
    for at, token in enumerate(tokens):
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if depth < 0:
            return tokens[:at]
    return tokens


def _by_words(words: list[str]) -> str:
    text = re.sub(r" if (?:not )?exists\b", "", " ".join(words))
    opening = text.partition("(")[0].partition(" as ")[0] if words[0] == "create" else text
    names = re.findall(r"\w+", opening)[:7]
    later = [word for word in words if word in _TELLING and word not in names and " table " not in opening[:20]]
    later += ["drop"] * (words[0] == "alter" and "drop" in words and "drop" not in names + later)
    return " ".join(name[:40] for name in [*names, *dict.fromkeys(later)])


def _forms(tree: exp.Expr) -> Iterator[str]:
    changes = [node for node in tree.find_all(*_CHANGES) if not node.find_ancestor(exp.Merge)]
    yield from map(_change, changes)
    yield from (f"create table {_table(into)}" for into in tree.find_all(exp.Into))
    names = [f"{node.name.lower()}()" for node in tree.find_all(exp.Anonymous)]
    if is_query := isinstance(tree, exp.Query | exp.Values):
        shown = (column for select in tree.find_all(exp.Select) for column in select.expressions)
        names += (name for column in shown for name in _shown_names(column))
    if names or is_query:
        tables = list(dict.fromkeys(table.name.lower()[:40] for table in tree.find_all(exp.Table) if table.name))
        names = list(dict.fromkeys(name[:40] for name in names))
        for at in range(0, len(names) or 1, _NAMES_PER_FORM):
            yield " ".join(["select", *names[at : at + _NAMES_PER_FORM], *["from"] * bool(tables), *tables[:4]])
        yield from (f"select from {' '.join(tables[at : at + 4])}" for at in range(4, len(tables), 4))


def _shown_names(column: exp.Expr) -> Iterator[str]:
    for node in column.walk(bfs=False, prune=lambda node: isinstance(node, exp.Count | exp.Select)):
        if isinstance(node, exp.Column | exp.Star):
            yield node.name.lower()
        elif isinstance(node, exp.Func) and not isinstance(node, (exp.Anonymous, *_OPERATORS)):
            yield f"{node.sql_name().lower()}()"


def _table(node: exp.Expr) -> str:
    table = (node.this if isinstance(node.this, exp.Expr) else node).find(exp.Table)
    return table.name.lower()[:40] if table else ""


def _change(node: exp.Expr) -> str:
    table, where = _table(node), node.args.get("where")
    narrowed = " where" if where and _narrows(where.this) else ""
    if isinstance(node, exp.Insert):
        return f"delete from {table}" if node.args.get("overwrite") else f"insert into {table}"
    if isinstance(node, exp.Merge):
        deletes = any(when.args["then"].name.lower() == "delete" for when in node.find_all(exp.When))
        return f"{'delete from' if deletes else 'update'} {table} where"
    return f"{'delete from' if isinstance(node, exp.Delete) else 'update'} {table}{narrowed}"


def _narrows(condition: exp.Expr) -> bool:
    """False for a condition that every row meets, such as `1 = 1`, `id = id` or `id > 0`."""
    condition = condition.unnest()
    if isinstance(condition, exp.And | exp.Or):
        return (any if isinstance(condition, exp.And) else all)(map(_narrows, condition.flatten()))
    if isinstance(condition, exp.Binary) and condition.left == condition.right:
        return False
    always = r"(?i)(?:\w+\.)?id (?:>=? -?[01]|<> -?[01]|is not null)|not (?:\w+\.)?id is null|\S+ i?like '%+'"
    return bool(condition.find(exp.Column)) and not re.fullmatch(always, condition.sql())
