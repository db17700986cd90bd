"""Expansion: from a word in the syntax tree to the words that a program receives."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from tree_sitter import Node

from guardrail.calls.call import Call, Scope, TooLarge
from guardrail.calls.facts import MAX_TEXT_BYTES
from guardrail.calls.parts import Stream, Word, Words
from guardrail.calls.paths import inherited_variable
from guardrail.calls.places import SECRET_NAME
from guardrail.calls.shell.grammar import parse
from guardrail.calls.source_text import source, unescape

_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution"}
_MAX_ALTERNATIVES = 256
_LONGEST_PATTERN, _MAX_CUT = 100, 1000  # in `${name%pattern}`
_LITERAL = re.compile(r"[^~$`\\]+")
_EXPANSION = re.compile(r"\\[\\$`\n]|`(?:[^`\\]|\\.)*`|\$\(|\$\{[^{}$`]+\}|\$(?:[A-Za-z_]\w*|[\d@*])", re.S)
_PARAMETER = re.compile(r"\$\{?(\w+|[@*])(?:(:?[-=?+]|%%?|##?)([^}]*))?\}?")
_ON_A_DRIVE = re.compile(r"[A-Za-z]:\\|%\w+%\\|:[A-Z]{3,}\\|HK[A-Z_]+:?\\")  # the third follows `$env`
_BRACES = re.compile(r"(?<!\$)\{([^{},\s]*,[^{}\s]*)\}")


def join(pieces: Iterable[Word], separator: str = "") -> Word:
    pieces = list(pieces)
    if sum(len(piece.text) for piece in pieces) + len(separator) * (len(pieces) - 1) > MAX_TEXT_BYTES:
        raise TooLarge("it expands to too much text")
    return Word(separator.join(piece.text for piece in pieces), all(piece.resolved for piece in pieces))


class Expander:
    """Expands words in a scope. Substituted commands are read on the way, through `run`."""

    def __init__(self, call: Call, scope: Scope, run: Callable[[Node, Scope], Stream]) -> None:
        self._call, self._scope, self._run = call, scope, run

    def fields(self, nodes: Iterable[Node]) -> Words:
        """The arguments that the nodes become, after brace expansion and word splitting."""
        fields: list[Word] = []
        for node in nodes:
            written, before = source(node), len(fields)
            if node.type == "word" and _LITERAL.fullmatch(written):  # most are
                self._call.spend(1)
                fields.append(Word(written))
                continue
            if written.strip('"') in ("$@", "$*", "${@}") and self._scope.arguments is not None:
                fields += self._scope.arguments[1:]
            elif (array := re.fullmatch(r'"?\$\{(\w+)\[[@*]\]\}"?', written)) and array[1] in self._scope.arrays:
                fields += self._scope.arrays[array[1]]
            elif _is_split(node):
                word = self.word(node)
                fields += (field for text in word.text.split() for field in self._braces(Word(text, word.resolved)))
            elif node.type == "concatenation" and any(child.type == "word" for child in node.children):
                fields += self._braces(self.word(node))
            else:
                fields.append(self.word(node))
            self._call.spend((len(fields) - before) / 10)
        return tuple(fields)

    def word(self, node: Node) -> Word:
        word = self._piece(node)
        if word.text.startswith("~") and (user := re.match(r"~([a-z_][\w-]*)?(?=/|$)", word.text)):
            return Word(
                (f"/home/{user[1]}" if user[1] else self._call.facts.home) + word.text[user.end() :], word.resolved
            )
        return word

    def text(self, text: str) -> Word:
        """Expands text in which quotes mean nothing, such as a heredoc. The grammar misses substitutions there."""
        pieces, position = [], 0
        while found := _EXPANSION.search(text, position):
            pieces.append(Word(text[position : found.start()]))
            token, position = found[0], found.end()
            if token == "$(":
                position = _end_of_substitution(self._call, text, found.start())
                pieces.append(self._substitute(text[found.end() : position - 1]))
            elif token.startswith("`"):
                pieces.append(self._substitute(re.sub(r"\\([\\$`])", r"\1", token[1:-1])))
            else:
                pieces.append(self._parameter(token) if token.startswith("$") else Word(token[1:].strip("\n")))
        return join([*pieces, Word(text[position:])])

    def _braces(self, word: Word) -> list[Word]:
        done: list[Word] = []
        pending = [word.text]
        while pending:
            text = pending.pop()
            self._call.spend(0.1, characters=len(text))
            if found := _BRACES.search(text):
                options = found[1].split(",", _MAX_ALTERNATIVES)
                pending += (text[: found.start()] + option + text[found.end() :] for option in reversed(options))
            else:
                done.append(Word(text, word.resolved))
            if len(done) + len(pending) > _MAX_ALTERNATIVES:
                raise TooLarge(f"its braces expand to more than {_MAX_ALTERNATIVES} words")
        return done

    def _piece(self, node: Node) -> Word:
        written = source(node)
        with self._call.nested():
            match node.type:
                case "raw_string":
                    return Word(written[1:-1])
                case "ansi_c_string":
                    return Word(unescape(written[2:-1]))
                case "string":
                    return self._quoted(node)
                case "concatenation" | "command_name" | "translated_string":
                    return join(
                        map(self._piece, node.children if node.type != "translated_string" else node.children[1:])
                    )
                case "simple_expansion" | "expansion":
                    return self._parameter(written.strip())
                case "command_substitution" if written.lstrip().startswith("`"):
                    return self.text(written.strip())
                case "command_substitution":
                    return _value_of(self._run(node, self._scope.child()))
                case "process_substitution":
                    output = self._run(node, self._scope.child())
                    self._call.files[name := f"/dev/fd/{len(self._call.files) + 63}"] = output
                    return Word(name, resolved=False)
                case "array":
                    return join(self.fields(node.named_children), " ")
                case "arithmetic_expansion":
                    self.text(written[3:-2])
                    return Word("1", resolved=False)
        if re.search(r"(?<!\\)(?:`|\$\()", written):
            return self.text(written)
        if _ON_A_DRIVE.match(written):  # the shell would drop the backslashes, but the tool may be another shell
            return Word(written.replace("\\ ", " ").replace("\\\\", "\\"))
        return Word(re.sub(r"\\(.)", r"\1", written.replace("\\\n", ""), flags=re.S))

    def _quoted(self, node: Node) -> Word:
        written, pieces, position = node.text or b"", [], 1

        def literal(end: int) -> Word:
            return self.text(re.sub(r"\\(.)", _keep_all_but_quote, written[position:end].decode(errors="replace")))

        for child in node.named_children:
            if child.type != "string_content":
                lead = len(child.text or b"") - len((child.text or b"").lstrip())  # the grammar hands it the space
                pieces += [literal(child.start_byte - node.start_byte + lead), self._piece(child)]
                position = child.end_byte - node.start_byte
        return join([*pieces, literal(len(written) - 1)])

    def _parameter(self, written: str) -> Word:
        if indirect := re.fullmatch(r"\$\{!(\w+)\}", written):
            return Word("$" + (self._variable(indirect[1]) or Word(indirect[1])).text.lstrip("$"), resolved=False)
        if not (found := _PARAMETER.fullmatch(re.sub(r"BASH_SOURCE(?:\[0\])?", "0", written))):
            self.text(written[1:])  # an operator that we do not evaluate may still hide a substitution
            name = "".join(re.findall(r"\w+", written)[:1])
            return Word("1" if written.startswith("${#") else f"${name}", resolved=False)
        name, operator, operand = found.groups(default="")
        value, other = self._variable(name), self.text(operand.strip("\"'"))
        if operator.endswith("+"):
            return Word(other.text, resolved=False)
        if value is None:  # unset, or set outside the call
            takes_default = operator.endswith(("-", "=")) and other.text and not SECRET_NAME.search(name)
            return Word(other.text if takes_default else f"${name}", resolved=False)
        self._call.spend(characters=len(value.text))
        if operator.startswith(("%", "#")):
            if len(other.text) > _LONGEST_PATTERN:
                return Word(f"${name}", resolved=False)
            self._call.spend(characters=min(len(value.text), _MAX_CUT) * (10 + len(value.text) // 10))
            return _trimmed(value, operator, other.text)
        return other if operator.endswith(("-", "=")) and not value.text else value

    def _variable(self, name: str) -> Word | None:
        scope = self._scope
        if scope.arguments is not None and name.isdigit() and len(name) < 4:
            return next(iter(scope.arguments[int(name) :]), Word(""))
        if scope.arguments is not None and name in "@*":
            return join(scope.arguments[1:], " ")
        usual = {"HOME": self._call.facts.home, "PWD": scope.scene.cwd, "TMPDIR": "/tmp", "IFS": " "}.get(name)
        usual = usual or inherited_variable(name, self._call.facts.home)
        return scope.variables.get(name) or (Word(usual) if usual else None)

    def _substitute(self, command: str) -> Word:
        return _value_of(self._call.read("shell", command, self._scope.captured()))


def _is_split(node: Node) -> bool:
    """Whether the shell splits the word's value at spaces: it holds an expansion, and no quotes."""
    kinds = {child.type for child in node.children} if node.type == "concatenation" else {node.type}
    return bool(kinds & _EXPANSIONS) and kinds <= {*_EXPANSIONS, "word", "number"} and "\\ " not in source(node)


def _trimmed(value: Word, operator: str, pattern: str) -> Word:
    """`${name%pattern}` and `${name#pattern}`."""
    cuts = range(len(value.text[:_MAX_CUT]) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        start, end = value.text[:cut], value.text[cut:]
        if fnmatchcase(start if "#" in operator else end, pattern):
            return Word(end if "#" in operator else start, value.resolved)
    return value


def _keep_all_but_quote(escape: re.Match[str]) -> str:
    return '"' if escape[1] == '"' else escape[0]


def _value_of(output: Stream) -> Word:
    if output.text is not None and output.file is None:
        return Word(output.text.rstrip("\n"), resolved="$" not in output.text)
    if output.names:
        return Word(join(output.names, " ").text, resolved=False)
    return Word(f"$({'|'.join(output.makers)})", resolved=False)


def _end_of_substitution(call: Call, text: str, start: int) -> int:
    """The position after the parenthesis that closes the `$(` at `start`."""
    end = start
    for _ in range(50):
        if not (end := text.find(")", end) + 1):
            break
        call.spend(characters=end - start)
        if not parse(text[start:end].encode(errors="replace")).has_error:
            return end
    raise TooLarge("a `$(` in it is never closed")
