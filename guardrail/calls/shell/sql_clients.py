"""Database clients: finds the SQL in their arguments, on their input and in their files."""

import re
from dataclasses import replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.sql import SQL_CLIENTS, is_sql, read_sql
from guardrail.calls.parts import Part, Stream, Word, has_flag, operands_of, program_of
from guardrail.calls.shell.scripts import known_text


def read_queries(call: Call, part: Part, scope: Scope, stdin: Stream) -> bool:
    """Each statement becomes a part of its own, under the client's name."""
    client = next(name for word in part.words if (name := program_of((word,))) in SQL_CLIENTS)
    values = [re.sub(r"^(?:--\w+=|-[ce](?=\w+\s))", "", word.text) for word in part.words[1:]]
    queries = [value for value in values if is_sql(value)]
    sources = [stdin] if stdin != Stream() else []
    if has_flag(part.words, "f", "--file") or any(query.startswith(".read ") for query in queries):
        paths = (scope.scene.path(value.removeprefix(".read ")) for value in values if value.endswith(".sql"))
        sources += (call.content_of(path) for path in paths if path)
    texts = [known_text(call, source, scope) for source in sources]
    scene = scope.scene.within(part.words)
    database = operands_of(part.words)[:1] if part.program in ("sqlite3", "duckdb") else ()
    for text in filter(None, [*queries, *texts]):
        read_sql(call, (Word(client), *database), text, scene)
    if not all(texts):
        origin = Word(stdin.file) if stdin.file else Word(f"$({'|'.join(stdin.makers)})", resolved=False)
        call.add(replace(part, words=(*part.words, Word("<"), origin)) if stdin != Stream() else part)
    elif queries or texts:
        for word in part.words[1:]:
            if word.text.startswith("$(") or (word.text in ("-o", "--output")):
                return False
    return bool(queries or texts) and part.program == client
