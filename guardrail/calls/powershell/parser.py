"""Parses PowerShell's statements and pipelines."""

from guardrail.calls.powershell import nodes
from guardrail.calls.powershell.expression_parser import NUMBER, ExpressionParser, type_name
from guardrail.calls.powershell.nodes import Node, Nodes, Text
from guardrail.calls.powershell.scanner import Invalid

_KEYWORD = (
    r"(?::\w++\s++)?(?:(if|while|for|foreach)(?=\s*+\()|(switch)(?=\s*+\(|\s++-)|(function|filter|enum)(?=\s)"
    r"|(do|try|trap|begin|process|end|clean)(?=\s*+\{)|(return|throw|exit|break|continue)(?![\w.\\/-]))"
)
_STARTS_EXPRESSION = rf"[$(\[{{'\"!,+]|@[({{'\"]|-(?:not|bnot|join|split)\b|-[-\d$(\s]|{NUMBER}(?![\w\\]|[.-][a-z])"
_ENDS_COMMAND = r"[\n;|&)}]|\Z"
_REDIRECTION = r"[\d*]?>>?(&\d)?"


class Parser(ExpressionParser):
    def script(self) -> nodes.Block:
        """Raises Invalid."""
        return self._body(r"\Z")

    def block(self) -> nodes.Block:
        return self._body(r"\}")

    def _body(self, end: str) -> nodes.Block:
        start = self.at
        while self.attribute() or self.accept(r"using\s+namespace\s+[\w.]+;?", lines=True):
            pass
        parameters = self._parameters() if self.accept(r"param\s*\(", lines=True) else ()
        return nodes.Block(self.statements(end), parameters, self.text[start : self.at - 1])

    def _parameters(self) -> tuple[nodes.Parameter, ...]:
        parameters, is_switch = [], False
        while not self.accept(r"\)", lines=True):
            if self.attribute() or self.accept(",", lines=True):
                continue
            if kind := self.accept(r"\[([\w.\[\], ]+)\]", lines=True):
                is_switch = type_name(kind[1]) == "switch"
                continue
            name = self.expect(r"\$(\w+)")[1]
            default = self.expression(commas=False) if self.accept("=", lines=True) else None
            parameters.append(nodes.Parameter(name, default, is_switch))
            is_switch = False
        return tuple(parameters)

    def statements(self, end: str) -> Nodes:
        statements = []
        while not self.accept(end, lines=True):
            if not self.accept(";", lines=True):
                statements.append(self.statement())
        return tuple(statements)

    def statement(self) -> Node:
        self.skip(lines=True)
        with self.call.nested():
            if found := self.take(_KEYWORD):
                return self._compound(found[found.lastindex or 0].lower())
            links = [("&&", self._pipeline())]
            while operator := self.accept(r"&&|\|\|"):
                self.skip(lines=True)
                links.append((operator[0], self.statement() if self.sees(_KEYWORD) else self._pipeline()))
            self.accept("&")
            return links[0][1] if len(links) == 1 else nodes.Chain(tuple(links))

    def _compound(self, keyword: str) -> Node:
        match keyword:
            case "if":
                return self._if()
            case "switch":
                return self._switch()
            case "try":
                return self._try()
            case "while" | "for":
                test = self._brackets()
                return nodes.Sequence((_silent(test), nodes.Loop(nodes.Sequence((self._braces(), *_again(test))))))
            case "do":
                body = self._braces()
                self.expect("while|until")
                return nodes.Loop(nodes.Sequence((body, _silent(self._brackets()))))
            case "foreach":
                name, items = self.expect(r"\(\s*\$(\w+)\s+in\b")[1], nodes.Group(self.statements(r"\)"))
                return nodes.Loop(self._braces(), name, items)
            case "function" | "filter":
                name = self.expect(r"(?:\w+:)?([^\s({]+)")[1]
                parameters = self._parameters() if self.accept(r"\(", lines=True) else ()
                self.expect(r"\{")
                block = self.block()
                return nodes.Function(name, nodes.Block(block.statements, parameters or block.parameters))
            case "enum":
                self.expect(r"\w++\s*+\{[\w\s=;]*+\}")
                return nodes.Sequence(())
            case "trap":
                return nodes.Choice((), (self._braces(),))
            case "begin" | "process" | "end" | "clean":
                return self._braces()
        self.skip()
        if self.sees(_ENDS_COMMAND) or (keyword in ("break", "continue") and self.take(r"\w+")):
            return nodes.Sequence(())
        return _silent(self.statement()) if keyword == "exit" else self.statement()

    def _brackets(self) -> nodes.Group:
        self.expect(r"\(")
        return nodes.Group(self.statements(r"\)"))

    def _braces(self) -> Node:
        self.expect(r"\{")
        return nodes.Sequence(self.statements(r"\}"))

    def _if(self) -> Node:
        tests, branches = [self._brackets()], [self._braces()]
        while self.accept(r"elseif\b", lines=True):
            tests.append(self._brackets())
            branches.append(self._braces())
        if self.accept(r"else\b", lines=True):
            branches.append(self._braces())
        return nodes.Choice(tuple(tests), tuple(branches))

    def _switch(self) -> Node:
        while self.accept(r"-(?!f)\w+"):
            pass
        is_file = self.accept(r"-f\w*\s+")
        subject = nodes.Pipeline((nodes.Command(Text("Get-Content"), (self.word(),)),)) if is_file else self._brackets()
        self.expect(r"\{")
        tests, branches = [], []
        while not self.accept(r"\}", lines=True):
            if not self.accept(";", lines=True):
                self.skip(lines=True)
                tests.append(self.word())
                branches.append(self._braces())
        return nodes.Choice(tuple(tests), tuple(branches), subject)

    def _try(self) -> Node:
        body, handlers = self._braces(), []
        while self.accept(r"catch\b(?:[\s,]*+\[[\w.]++\])*+", lines=True):
            handlers.append(self._braces())
        last = (self._braces(),) if self.accept(r"finally\b", lines=True) else ()
        return nodes.Sequence((body, nodes.Choice((), tuple(handlers)), *last))

    def _pipeline(self) -> Node:
        if self.sees(_STARTS_EXPRESSION):
            first = self.expression()
            if operator := self.accept(r"(?:[-+*/%]|\?\?)?="):
                return nodes.Assignment(first, operator[0], self.statement())
            targets: list[tuple[str, Node]] = []
            while self._redirection(targets):
                pass
            stages = [nodes.Redirected(first, tuple(targets)) if targets else first]
            self.skip()
            if not self.sees(_ENDS_COMMAND):
                raise Invalid
        else:
            stages = [self._command()]
        while self.accept(r"\|(?!\|)", lines=True):
            self.skip(lines=True)
            stages.append(self._command())
        return nodes.Pipeline(tuple(stages))

    def _command(self) -> Node:
        operator = self.take(r"&(?!&)|\.(?=[\s$'\"({])")
        self.skip()
        if not operator and self.sees(r"[<>]|(?:else|elseif|catch|finally|class)\s"):
            raise Invalid
        name = self.word()
        arguments: list[Node] = []
        targets: list[tuple[str, Node]] = []
        while True:
            self.skip()
            if self.sees(_ENDS_COMMAND):
                command = nodes.Command(name, tuple(arguments), is_sourced=bool(operator and operator[0] == "."))
                return nodes.Redirected(command, tuple(targets)) if targets else command
            if verbatim := self.take(r"--%(?=\s)([^\n|]*+)"):
                arguments.append(nodes.Operation("--%", (Text(verbatim[1]),)))
            elif found := self.take(r"-([a-z_?][\w-]*+)(?:(:)[^\S\n]*+(?=[^\s;|)}])|(?=[\s;|&(){}]|\Z))"):
                arguments.append(nodes.Parameter(found[1], self.argument() if found[2] else None))
            elif not self._redirection(targets):
                arguments.append(self._listed_argument())

    def _listed_argument(self) -> Node:
        if self.sees("<"):
            raise Invalid
        self.take(r",\s*")
        return self.argument()

    def _redirection(self, targets: list[tuple[str, Node]]) -> bool:
        if (found := self.accept(_REDIRECTION)) and not found[1]:
            self.skip()
            targets.append((found[0], self.word()))
        return bool(found)


def _silent(node: Node) -> Node:
    return nodes.Operation("as", (node, nodes.Type("void")))


def _again(test: nodes.Group) -> Nodes:
    """What a loop's heading runs after each round: all of `while`'s, and all but the first statement of `for`'s."""
    return (_silent(nodes.Group(test.statements[len(test.statements) > 2 :])),)
