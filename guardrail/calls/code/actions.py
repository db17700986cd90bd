"""What code does outside its process, as the commands that it amounts to. Shared by the languages' readers."""

import re
from collections.abc import Sequence
from dataclasses import replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.sql import IN_MEMORY, dialect_named, is_sql, read_sql, starts_like_sql
from guardrail.calls.code.values import Value, quoted, word_of
from guardrail.calls.parts import Part, Scene, Stream, Word, Words, words_of
from guardrail.calls.steering import aimed

FILE_CONTENT = "io.content"  # the origin of text that was read from a file
HTTP_METHODS = ("get", "head", "options", "post", "put", "patch", "delete")
SECRET_SETTING = re.compile(
    r"(?i)(?<=\.)(?:\w*(?:(?:api|secret|private|access)_?key|password|secret|(?:access|auth|api)_?token)|token|jwt)"
    r"(?=(?:\.value)?$)"
)
WHOLE_ENVIRONMENT = "$ENVIRONMENT"
_CONNECTS = re.compile(r"^(?:psycopg2?|asyncpg|pg|\w*(?i:mysql)\w*|sqlalchemy)\b.*\.(?:connect|create\w+|Pool|Client)$")
_ADDRESS_KEYS = ("host", "connectionString", "dsn")
_RUNS_SQL = re.compile(r"(?i)exec\w*|\$?(?:query|execute)\w*|prepare|raw|sql|unsafe|read_sql\w*")
_TELLING = re.compile(r"/|^[A-Z]{3,8}$|^[$.]|\.[a-z]{2,7}$")


def run(call: Call, scope: Scope, words: Words, folder: Value | None = None, fed: Value | None = None) -> None:
    """One word is a command line, and several are a program with its arguments."""
    inner = scope.child()
    if folder:
        inner.change_folder(word_of(folder).text)
    line = words[0].text if len(words) == 1 else " ".join(map(quoted, words))
    call.read("shell", line, inner, Stream(text=word_of(fed).text) if fed else None)


def on_files(call: Call, scene: Scene, command: str, operands: Sequence[Value]) -> Value:
    count = 2 if command.startswith(("mv", "cp", "ln")) else 1
    paths = tuple(map(word_of, operands[:count]))
    scene = replace(scene, captured=True) if command == "cat" else scene  # the code reads it, and not the agent
    call.add(Part("command", (*words_of(*command.split()), *paths), scene))
    return Value(FILE_CONTENT, fields=(("file", Value(words=paths)),)) if command == "cat" else Value("io.file")


def write(call: Call, scene: Scene, target: Word, language: str, *, append: bool = False) -> None:
    """Writing back a file that the code has read is an edit."""
    was_read = Part("command", (Word("cat"), target), replace(scene, captured=True)) in call.parts
    call.write(target, scene, Stream((language,)), append=append, edit=was_read and not append)


def request(call: Call, scope: Scope, method: str, url: Value, body: Value | None) -> None:
    address = word_of(url)
    if address.text.startswith("/") or not re.search(r"[:$]", address.text):  # relative to a page or a client
        address = Word(f"https://site.example/{address.text.lstrip('/')}", address.resolved)
    words = [Word("curl"), *(words_of("-X", method.upper()) if method.lower() != "get" else ()), address]
    if body:
        file, variables = body.field("file"), _variables([body])
        if WHOLE_ENVIRONMENT in variables:
            show(call, scope.scene, [body])
        words += [Word("-d"), Word(f"@{word_of(file).text}") if file else Word(" ".join(variables) or "data", False)]
    run(call, scope, tuple(Word(re.sub(r'["`\\]|\$\(', "", word.text), word.resolved) for word in words))


def show(call: Call, scene: Scene, values: Sequence[Value]) -> None:
    """Printing matters only where it shows the environment, or a setting that is named as a secret."""
    for setting in (found[0] for value in values if (found := SECRET_SETTING.search(value.origin))):
        call.add(Part("command", (Word("echo"), Word(f"${setting.upper()}", resolved=False)), scene))
    show_variables(call, scene, _variables(values))


def show_variables(call: Call, scene: Scene, names: Sequence[str]) -> None:
    for name in names:
        words = words_of("printenv") if name == WHOLE_ENVIRONMENT else (Word("echo"), Word(name, resolved=False))
        call.add(Part("command", words, scene))


def _variables(values: Sequence[Value]) -> list[str]:
    names: list[str] = []
    for value in (*values, *(entry for outer in values for _, entry in outer.fields)):
        if value.origin.startswith("os.getenv"):
            names += re.findall(r"\$\w+", word_of(value).text)
        elif value.origin.startswith("os.environ") and not value.origin.endswith((".keys", ".length")):
            names.append(WHOLE_ENVIRONMENT)
    return names


def connected(function: Value, arguments: Sequence[Value]) -> Value | None:
    """A connection, which remembers its SQLite or DuckDB file, or its server."""
    if re.search(r"(?:sqlite3?|duckdb)(?:\.verbose)?(?:\.(?:connect|Database\w*|default))?$", function.origin):
        file = arguments[0] if arguments else Value(words=(IN_MEMORY,))
        return Value(function.origin, fields=(("database", file),))
    options = [argument.field(*_ADDRESS_KEYS) or argument for argument in arguments]
    if _CONNECTS.search(function.origin) and (address := next((value for value in options if value.words), None)):
        _, is_file, path = word_of(address).text.partition("sqlite:///")
        if is_file or word_of(address).text == "sqlite://":
            return Value(function.origin, fields=(("database", Value(words=words_of(path or IN_MEMORY.text))),))
        return Value(function.origin, fields=(("server", address),))
    return None


def _aimed(call: Call, scene: Scene, function: Value) -> Scene:
    server = function.field("server")
    return aimed(scene, (*words_of("psql", "-h"), word_of(server)), call.facts) if server else scene


def query(call: Call, scene: Scene, function: Value, arguments: Sequence[Value]) -> bool:
    """Reads the SQL that a call is given. False if there is none."""
    names = re.split(r"[./-]", function.origin)
    runs_sql = bool(_RUNS_SQL.fullmatch(names[-1]))
    if scene.committed and not runs_sql:  # tests hand SQL to parsers and assertions
        return False
    test = starts_like_sql if runs_sql else is_sql
    texts = [word.text for value in arguments[:2] for word in value.words[:1] if test(word.text)]
    for file in (value.field("file") for value in arguments[:1] if runs_sql):
        path = scene.path(word_of(file).text) if file else None
        texts += filter(None, [path and (call.content_of(path).text or call.facts.text_of(path))])
    database = function.field("database")
    for text in texts:
        read_sql(
            call, text, _aimed(call, scene, function), dialect_named(names), word_of(database) if database else None
        )
    return bool(texts)


def library_call(call: Call, scene: Scene, label: str, function: Value, arguments: Sequence[Value]) -> None:
    """A call that only the model can judge: its names, and the arguments that look like paths, hosts or verbs."""
    names = function.origin.split(".")
    words = [Word(" ".join(dict.fromkeys(filter(None, [names[0], *names[-3:]]))))]
    words += telling([function, *arguments])
    words += (Word("os.environ") for value in arguments if value.origin == "os.environ")
    call.add(Part("code", (Word(label), *words), _aimed(call, scene, function)))


def telling(values: Sequence[Value]) -> list[Word]:
    words = (word for value in values for word in value.words[:1] if word.text.replace("$value", ""))
    return [word for word in words if not re.search(r"\s", word.text) and _TELLING.search(word.text)]
