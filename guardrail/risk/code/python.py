"""Python code, as the calls in it that can reach outside the process."""

import ast
import builtins
import posixpath
import re
import shlex
import textwrap
import warnings
from dataclasses import dataclass

from guardrail.risk.call import Call, Scope
from guardrail.risk.code.sql import is_sql, statements
from guardrail.risk.parts import Part, Stream, Word, Words, words_of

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
_PATH_FUNCTIONS = re.compile(
    r"pathlib\.\w*Path(?:\.(?:resolve|absolute|expanduser|joinpath))*|os\.path\.(?:join|abspath|expanduser|realpath)"
    r"|str|sorted|list|glob\.i?glob|os\.fspath"
)
_NOTEBOOK_LINE = re.compile(r"(?m)^( *+)(?:(?:!(?!=)|%(?=pip|conda|rm|mv|cp))(.+)|%%?[a-z]+(?: .*)?$)")
_OPERAND_NAMES = ("path", "args", "file", "url", "command", "src", "dst", "target")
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


@dataclass(frozen=True)
class _Value:
    """What is known about an expression."""

    origin: str = ""  # the dotted name that it came from, such as `requests.Session.post`
    words: Words = ()  # the text or path that it holds; several for a list
    items: tuple["_Value", ...] | None = None  # the elements, if it is a list


def read_python(call: Call, code: str, scope: Scope, _stdin: Stream) -> None:
    is_notebook = not (scope.scene.outer or scope.scene.script)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(
                _NOTEBOOK_LINE.sub(_as_shell_call, textwrap.dedent(code)) if is_notebook else textwrap.dedent(code)
            )
        _Reader(call, scope).read(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call.add_unread(code, scope.scene, "it is not valid Python")


def _as_shell_call(line: re.Match[str]) -> str:
    return f"{line[1]}__import__('os').system({line[2]!r})" if line[2] else f"{line[1]}pass"


class _Reader(ast.NodeVisitor):
    """Visiting an expression returns its `_Value`."""

    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._scope = call, scope
        self._names: dict[str, _Value] = {}
        self._starred: list[str] = []
        self._functions: dict[str, ast.FunctionDef] = {}  # each is read where it is called, with its arguments
        self._called: set[str] = set()
        if scope.arguments:
            self._names["__file__"] = _Value(words=scope.arguments[:1])

    def read(self, tree: ast.AST) -> None:
        self.visit(tree)
        while uncalled := self._functions.keys() - self._called:
            self._enter(min(uncalled), [], {})

    def _enter(self, name: str, arguments: list[_Value], named: dict[str | None, _Value]) -> None:
        function, outer = self._functions.pop(name), dict(self._names)  # taken out, so that recursion ends
        self._called.add(name)
        self._bind_parameters(function, arguments, named)
        with self._call.nested():
            for statement in function.body:
                self.visit(statement)
        self._names, self._functions[name] = outer, function

    def _bind_parameters(
        self, function: ast.FunctionDef, arguments: list[_Value], named: dict[str | None, _Value]
    ) -> None:
        parameters = function.args
        for at, parameter in enumerate([*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]):
            self._names[parameter.arg] = arguments[at] if at < len(arguments) else named.get(parameter.arg, _Value())
        if parameters.vararg:
            self._names[parameters.vararg.arg] = _listed(arguments[len(parameters.args) :])

    def _value(self, node: ast.AST | None) -> _Value:
        return (node and self.visit(node)) or _Value()

    def _bind(self, target: ast.AST | None, value: _Value) -> None:
        if isinstance(target, ast.Name | ast.Attribute):
            self._names[ast.unparse(target)] = value
        elif isinstance(target, ast.Tuple):
            for element in target.elts:
                self._bind(element, _Value(words=value.words if value.origin == "os.walk" else ()))

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            root = alias.name.partition(".")[0]
            self._names[alias.asname or root] = _Value(alias.name if alias.asname else root)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self._starred.append(node.module or "")
            self._names[alias.asname or alias.name] = _Value(f"{node.module}.{alias.name}")

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self._bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._bind(node.target, self._value(node.value))

    def visit_withitem(self, node: ast.withitem) -> None:
        self._bind(node.optional_vars, self._value(node.context_expr))

    def visit_For(self, node: ast.For) -> None:
        self._loop(node.target, node.iter, [*node.body, *node.orelse])

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> None:
        *outer, last = node.generators
        for loop in outer:
            self._loop(loop.target, loop.iter, [*loop.ifs])
        self._loop(last.target, last.iter, [*last.ifs, node.elt])

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> None:
        self.visit_ListComp(node)

    def _loop(self, target: ast.expr, source: ast.expr, body: list[ast.AST]) -> None:
        items = self._value(source)
        for item in (items.items or [_Value(items.origin, items.words[:1])])[:50]:
            with self._call.nested():
                self._bind(target, item)
                for statement in body:
                    self.visit(statement)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.name in self._functions and node.name not in self._called:
            self._enter(node.name, [], {})
        self._names[node.name], self._functions[node.name] = _Value(f"local.{node.name}"), node
        self._called.discard(node.name)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._names[node.name] = _Value("local")
        self.generic_visit(node)

    def visit_If(self, node: ast.If) -> None:
        """What the branches leave different is unknown after them."""
        self.visit(node.test)
        before, after = self._names, []
        for branch in (node.body, node.orelse):
            self._names = dict(before)
            for statement in branch:
                self.visit(statement)
            after.append(self._names)
        first, second = after
        disputed = (name for name in first.keys() & second.keys() if first[name].words != second[name].words)
        self._names = second | first | {name: _Value(first[name].origin) for name in disputed if not first[name].items}

    def visit_BoolOp(self, node: ast.BoolOp) -> _Value:
        values = [self._value(value) for value in node.values]
        return next((value for value in values if value.origin.startswith("os.")), _Value())

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._bind(node.target, self.visit_BinOp(ast.BinOp(node.target, node.op, node.value)))

    def visit_Constant(self, node: ast.Constant) -> _Value:
        if not isinstance(node.value, str):
            return _Value()
        return _Value(words=words_of(re.sub(r"^~(?=/|$)", lambda _: self._call.facts.home, node.value)))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> _Value:
        pieces = [self._value(piece.value if isinstance(piece, ast.FormattedValue) else piece) for piece in node.values]
        return _joined(pieces, "")

    def visit_BinOp(self, node: ast.BinOp) -> _Value:
        sides = [self._value(node.left), self._value(node.right)]
        if isinstance(node.op, ast.Div) and sides[0].words:
            return _Value("pathlib.Path", _joined(sides, "/").words)
        if isinstance(node.op, ast.Add) and sides[0].items is not None:
            return _listed([*sides[0].items, *(sides[1].items or [sides[1]])])
        return (
            _formatted(sides[0], [*(sides[1].items or [sides[1]])])
            if isinstance(node.op, ast.Mod)
            else _joined(sides, "")
        )

    def visit_List(self, node: ast.List | ast.Tuple) -> _Value:
        return _listed([self._value(element) for element in node.elts])

    def visit_Tuple(self, node: ast.Tuple) -> _Value:
        return self.visit_List(node)

    def visit_Name(self, node: ast.Name) -> _Value:
        if node.id in self._names or hasattr(builtins, node.id):
            return self._names.get(node.id, _Value(node.id))
        return _Value(f"{self._starred[-1]}.{node.id}" if self._starred else "")

    def visit_Attribute(self, node: ast.Attribute) -> _Value:
        owner = self._value(node.value)
        if node.attr == "parent" and owner.words:
            return _Value("pathlib.Path", (Word(owner.words[0].text + "/..", owner.words[0].resolved),))
        known = self._names.get(f"{node.value.id}.{node.attr}") if isinstance(node.value, ast.Name) else None
        return known or _Value(f"{owner.origin}.{node.attr}"[-200:], owner.words)

    def visit_Subscript(self, node: ast.Subscript) -> _Value:
        owner, key = self._value(node.value), self._value(node.slice)
        if owner.origin.endswith(".parents") and owner.words and isinstance(node.slice, ast.Constant):
            return _Value("pathlib.Path", words_of(owner.words[0].text + "/.." * (1 + int(str(node.slice.value)) % 50)))
        if owner.origin == "sys.argv" and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, int):
            return _Value(words=(self._scope.arguments or ())[node.slice.value :][:1])
        return self._variable(_word(key).text) if owner.origin == "os.environ" else _Value(owner.origin)

    def _variable(self, name: str) -> _Value:
        return _Value("os.getenv", (Word(self._call.facts.home) if name == "HOME" else Word(f"${name}", False),))

    def visit_Call(self, node: ast.Call) -> _Value:
        function = self._value(node.func)
        arguments = [self._value(argument) for argument in node.args]
        named = {keyword.arg: self._value(keyword.value) for keyword in node.keywords}
        if (own := function.origin.removeprefix("local.")) in self._functions and own != function.origin:
            self._enter(own, arguments, named)
            return _Value()
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("append", "extend") and arguments:
            grown = self._value(node.func.value) if isinstance(node.func.value, ast.Name) else _Value()
            if grown.items is not None:
                added = arguments[0].items if node.func.attr == "extend" else None
                self._bind(node.func.value, _listed([*grown.items, *(added or arguments[:1])]))
        arguments += (named.pop(key) for key in _OPERAND_NAMES if key in named)
        if function.origin == "map" and len(arguments) > 1:
            function, *arguments = arguments
        return self._derived(function, arguments) or self._act(function, arguments, named)

    def _derived(self, function: _Value, arguments: list[_Value]) -> _Value | None:
        """The value of a call that only computes a name or a path."""
        name, receiver = function.origin, [_Value(words=function.words)] if function.words else []
        if name in ("__import__", "importlib.import_module") and arguments:
            return _Value(_word(arguments[0]).text)
        if name == ".format" and receiver:
            return _formatted(receiver[0], arguments)
        if name in (".split", "shlex.split") and len(text := receiver + arguments) == 1 and text[0].words:
            return _listed(
                [_Value(words=(Word(piece, _word(text[0]).resolved),)) for piece in _word(text[0]).text.split()]
            )
        if name == "getattr" and len(arguments) > 1:
            return _Value(f"{arguments[0].origin}.{_word(arguments[1]).text}", arguments[0].words)
        if name in ("os.getenv", "os.environ.get") and arguments:
            return self._variable(_word(arguments[0]).text)
        if name.startswith("tempfile.") and name.count(".") == 1:
            return _Value("tempfile", words_of("/tmp/tmp.0"))
        if name in ("pathlib.Path.home", "pathlib.Path.cwd", "os.getcwd"):
            return _Value("pathlib.Path", words_of(self._call.facts.home if name.endswith("home") else "."))
        if name == "os.path.dirname" and arguments and arguments[0].words:
            return _Value(
                words=(Word(posixpath.dirname(_word(arguments[0]).text) or ".", _word(arguments[0]).resolved),)
            )
        if re.fullmatch(r"os\.(?:listdir|scandir|walk)|pathlib\.Path\.(?:r?glob|iterdir)", name):
            folder = receiver or arguments[:1] or [_Value(words=words_of("."))]
            pattern = arguments[:1] if name.endswith("glob") else [_Value(words=words_of("*"))]
            return _Value("os.walk" if name == "os.walk" else "pathlib.Path", _joined(folder + pattern, "/").words)
        if _PATH_FUNCTIONS.fullmatch(name):
            value = arguments[0] if len(arguments) == 1 and not receiver else _joined(receiver + arguments, "/")
            return _Value("pathlib.Path" if name.startswith("pathlib") else value.origin, value.words)
        return None

    def _act(self, function: _Value, arguments: list[_Value], named: dict[str | None, _Value]) -> _Value:
        """Adds the part, if any, that a call amounts to."""
        call, scene, name = self._call, self._scope.scene, function.origin
        method = name.rpartition(".")[2]
        is_path_method = name.startswith("pathlib.") or (name.startswith(".") and not arguments)
        operands = [function, *arguments] if is_path_method or method.startswith("write_") else arguments
        if _SHELL_CALLS.fullmatch(name) and arguments:
            words = arguments[0].words or (_word(arguments[0]),)
            inner, stdin = self._scope.child(), Stream(text=_word(named["input"]).text) if "input" in named else None
            if "cwd" in named:
                inner.change_folder(_word(named["cwd"]).text)
            call.read("shell", words[0].text if len(words) == 1 else " ".join(map(_quoted, words)), inner, stdin)
        elif name in ("exec", "eval") and arguments and _word(arguments[0]).resolved and not arguments[0].origin:
            call.read("python", _word(arguments[0]).text, self._scope)
        elif name in ("exec", "eval") and arguments and re.search(r"decode|url|requests|http", arguments[0].origin):
            call.add_unread(f"{name}({arguments[0].origin})", scene, "the code that it runs is not shown")
        elif name == "os.chdir" and arguments:
            self._scope.change_folder(_word(arguments[0]).text)
        elif name in ("open", "io.open", "pathlib.Path.open") or method in ("write_text", "write_bytes"):
            mode = "w" if method != "open" else _word(named.get("mode") or [*operands, _Value(), _Value()][1]).text
            target = _word([*operands, _Value()][0])
            if re.fullmatch(r"[bt]?[wax][bt+]*|r[bt]?\+[bt]?", mode):
                call.write(target, scene, Stream(("python",)), append="a" in mode)
                if method == "write_text" and arguments and _word(arguments[0]).resolved:
                    call.remember(target, scene, Stream(text=_word(arguments[0]).text))
            else:
                call.add(Part("command", (Word("cat"), target), scene))
            return _Value("io.file", (target,))
        elif name == "io.file.write" and function.words and arguments and _word(arguments[0]).resolved:
            call.remember(function.words[0], scene, Stream(text=_word(arguments[0]).text))
        elif name == "urllib.request.urlretrieve" and len(arguments) > 1:
            call.write(_word(arguments[1]), scene, Stream(("curl",)))
        elif command := _AS_COMMANDS.get(name) or _AS_COMMANDS.get(method):
            count = 2 if command.startswith(("mv", "cp")) else 1
            call.add(Part("command", (*words_of(*command.split()), *map(_word, operands[:count])), scene))
            return _Value("io.file")
        elif telling := _telling_words(function, [*arguments, *named.values()]):
            sends = words_of(*(f"{key}=" for key in ("data", "json", "files") if key in named))
            call.add(Part("code", (Word("python:"), *telling, *sends), scene))
        return _Value(arguments[0].origin if name in ("dict", "json.dumps", "repr") and arguments else name)


def _telling_words(function: _Value, arguments: list[_Value]) -> Words:
    """The call as the model should see it; nothing for one that stays inside the process."""
    names = function.origin.split(".")
    environment = [value for value in arguments if value.origin.startswith(("os.environ", "os.getenv"))]
    if names[-1] in _PRINTERS and environment and names[0] != "io":
        return (
            Word("print"),
            *words_of(
                *(" ".join(re.findall(r"\$\w+", _word(v).text)) if v.words else "os.environ" for v in environment)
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


def _word(value: _Value) -> Word:
    if value.origin == "sys.executable":
        return Word("python")
    return value.words[0] if value.words else Word("$value", resolved=False)


def _listed(items: list[_Value]) -> _Value:
    return _Value(words=tuple(map(_word, items[:200])), items=tuple(items[:200]))


def _formatted(template: _Value, values: list[_Value]) -> _Value:
    """`%` and `.format`, with the values in order."""
    if not template.words:
        return _Value()
    first, *rest = (_Value(words=words_of(piece)) for piece in re.split(r"%[sdr]|\{\w*\}", _word(template).text))
    fillers = [*values, *[_Value()] * len(rest)]
    return _joined([first, *(piece for pair in zip(fillers, rest, strict=False) for piece in pair)], "")


def _quoted(word: Word) -> str:
    return shlex.quote(word.text) if word.resolved else f'"{word.text}"'


def _joined(values: list[_Value], separator: str) -> _Value:
    words = [_word(value) for value in values]
    if separator:  # an absolute piece starts the path afresh
        words = words[max((at for at, word in enumerate(words) if word.text.startswith("/")), default=0) :]
    origin = next((value.origin for value in values if value.origin.startswith("os.")), "")
    text = separator.join(word.text for word in words)[:10_000]
    return _Value(origin, (Word(text or ".", all(word.resolved for word in words)),))
