"""Operators, properties and methods that only work out a value. What cannot be worked out is unknown."""

import posixpath
import re
from dataclasses import replace

from guardrail.calls.call import TooLarge
from guardrail.calls.code.actions import SECRET_SETTING, WHOLE_ENVIRONMENT
from guardrail.calls.facts import MAX_TEXT_BYTES
from guardrail.calls.parts import Word
from guardrail.calls.powershell.values import (
    NUMBER,
    Fields,
    Value,
    Values,
    as_list,
    as_text,
    as_word,
    combined,
    concatenated,
    made_from,
    one_of,
    with_choices,
)
from guardrail.calls.shell.words import join
from guardrail.calls.windows.words import with_slashes

ENVIRONMENT = Value(Word(WHOLE_ENVIRONMENT, resolved=False))
_COMPARISON = re.compile(r"[ci]?(?:eq|ne|[gl][te]|(?:not)?(?:like|match|contains|in))|is(?:not)?|b?(?:and|x?or|not)|!")
_PLACEHOLDER = re.compile(r"\{(\d{1,3})(?:[,:][^{}]{0,30})?\}")
_NUMBERS = frozenset("length count id owningprocess processid exitcode linenumber".split())
_CHARACTER_CODE_TYPES = ("char", "byte")
_MOST_PIECES = 20


def operate(operator: str, operands: list[Values]) -> Values:
    left, right = operands[0], operands[-1]
    match operator:
        case "+" if len(operands) > 1:
            return with_choices(operands, _sum)
        case "split" if len(operands) > 1 and re.fullmatch(r"[,;: ]", as_word(right).text):
            return _split(left, as_word(right).text)
        case "f":
            return _formatted(left, right)
        case "join" if all(value.word.resolved for value in left):
            return (combined(as_word(left, as_word(right).text), left),)
        case "??":
            return one_of(left + right)
        case "not" | "!" if len(left) == 1 and (tested := left[0].tested):
            return (replace(NUMBER, tested=(tested[0], not tested[1])),)
        case "[]":
            return _item(left, as_word(right))
        case "as":
            return _cast(left, as_word(right).text)
        case "-" | "*" | "/" | "%" | ".." if all(re.fullmatch(r"[\d.]+", value.word.text) for value in left):
            return (NUMBER,)
        case _ if _COMPARISON.fullmatch(operator):
            is_filter = len(left) > 1 or any(value.origin.makers for value in left)  # on a list, it is a filter
            return _names_that_pass(operator, left, right) or (made_from(left) if is_filter else (NUMBER,))
    return made_from(left + right)


def _sum(operands: list[Values]) -> Values:
    left, every = operands[0], tuple(value for values in operands for value in values)
    if len(left) != 1 or left[0].in_list:
        return as_list(every)
    if left[0].kind == "table":
        return (replace(left[0], fields=Fields(field for value in every for field in value.fields)),)
    if re.fullmatch(r"[\d.]+", left[0].word.text):
        return made_from(every)
    return concatenated(operands)


def _split(values: Values, separator: str) -> Values:
    word = as_word(values, separator)
    if not word.resolved or word.text.count(separator) >= _MOST_PIECES:
        return made_from(values)
    return as_list(tuple(Value(Word(piece)) for piece in word.text.split(separator)))


def _formatted(template: Values, values: Values) -> Values:
    word = as_word(template)
    pieces = _PLACEHOLDER.split(word.text)
    if not word.resolved or any(int(number) >= len(values) for number in pieces[1::2]):
        return made_from(template + values)
    words = (as_text((values[int(piece)],)) if at % 2 else Word(piece) for at, piece in enumerate(pieces))
    return (combined(join(words), values),)


def _item(values: Values, index: Word) -> Values:
    if len(values) == 1 and values[0].kind == "table":
        return (index.resolved and values[0].field(index.text)) or made_from(values)
    if len(values) == 1 and not (values[0].in_list or values[0].kind == "file"):
        return made_from(values)
    if index.resolved and re.fullmatch(r"\d{1,4}", index.text) and all(value.word.resolved for value in values):
        values = values[int(index.text) :][:1]
    elif len(values) > 1 and any(value.kind == "text" for value in values):
        return one_of(values)
    return tuple(replace(value, in_list=False) for value in values)


def _cast(values: Values, name: str) -> Values:
    if name == "void":
        return ()
    if name in ("bool", "boolean", "int", "long", "double"):
        return values if all(value.word.resolved for value in values) else (NUMBER,)
    if name in ("io.fileinfo", "io.directoryinfo"):
        return tuple(replace(value, kind="file") for value in values)
    if name.startswith(("adsi", "wmi")):
        return (Value(kind="object", origin=replace(made_from(values)[0].origin, makers=(name,))),)
    return made_from(values) if name in _CHARACTER_CODE_TYPES else values


def _names_that_pass(operator: str, left: Values, right: Values) -> Values:
    """For a test of an item's name, patterns that cover every name that passes it."""
    operator = re.sub(r"^[ci](?=eq|like|match|in$|contains)", "", operator)
    tests = [side for side in (left, right) if side and all(value.kind == "match" for value in side)]
    if operator in ("and", "or"):
        return tests[0] if tests and operator == "and" else left + right if len(tests) == 2 else ()
    if operator == "contains":
        operator, left, right = "in", right, left
    if len(left) != 1 or left[0].kind not in ("name", "extension") or not all(each.word.resolved for each in right):
        return ()
    names = [value.word.text for value in right]
    if operator == "match":
        names = _wildcards(as_word(right).text)
    elif operator not in ("eq", "like", "in"):
        return ()
    return tuple(Value(Word("*" * (left[0].kind == "extension") + name, False), "match") for name in names)


def _wildcards(expression: str) -> list[str]:
    r"""`^(bin|obj)$` as `bin` and `obj`, and `\.log$` as `*.log`. Empty for anything harder."""
    if not (found := re.fullmatch(r"(\^?)((?:\\\.)?)\(([\w|-]++)\)(\$?)", expression)):
        plain = [re.fullmatch(r"(\^?)((?:[\w-]|\\\.)++)(\$?)", option) for option in expression.split("|")[:20]]
        options = [each.groups() for each in plain if each] if all(plain) and expression.count("|") < 20 else []
    else:
        options = [(found[1], found[2] + name, found[4]) for name in found[3].split("|")]
    return ["*" * (not start) + name.replace("\\", "") + "*" * (not end) for start, name, end in options]


def property_of(value: Value, name: str) -> Values:
    name = name.lower()
    if (field := value.field(name)) is not None:
        return field
    if name in _NUMBERS:
        return (NUMBER,)
    if value.choices:
        return one_of(tuple(each for choice in value.choices for each in property_of(choice, name)))
    if value.kind == "table" and value.fields and name == "keys":
        return as_list(tuple(_key(key) for key, _ in value.fields))
    if value.kind == "environment":
        return (Value(kind="name"),) if name in ("name", "key") else (ENVIRONMENT,)
    if value.kind == "file":
        path = with_slashes(value.word.text).rstrip("/")
        match name:
            case "fullname" | "path" | "pspath" | "providerpath" | "source" | "definition" | "mycommand":
                return (replace(value, in_list=False),)
            case _ if name.endswith(("allhosts", "currenthost")):  # of `$PROFILE`
                return (value,)
            case "name":
                return (Value(Word(posixpath.basename(path), value.word.resolved), "name"),)
            case "basename":
                return (Value(Word(posixpath.splitext(posixpath.basename(path))[0], value.word.resolved)),)
            case "extension":
                return (Value(kind="extension"),)
            case "directory" | "directoryname" | "parent" | "psparentpath":
                return (parent_of(value),)
    if SECRET_SETTING.search(f".{name}"):
        return (Value(Word(f"${name.upper()}", resolved=False), origin=made_from((value,))[0].origin),)
    if value.kind == "object":
        return (value,)
    return (Value(origin=made_from((value,))[0].origin),) if value.kind == "table" else made_from((value,))


def _key(text: str) -> Value:
    return Value(Word(text, resolved="$" not in text))


def parent_of(value: Value) -> Value:
    folder, name = posixpath.split(with_slashes(value.word.text).rstrip("/"))
    is_folder = name in (".", "..") or name.startswith("$")  # a variable may hold any number of folders
    return Value(Word(posixpath.join(folder, name, "..") if is_folder else folder or ".", value.word.resolved), "file")


def joined_path(pieces: list[Values]) -> Values:
    """For each of the first piece's folders, the path below it."""
    return with_choices(pieces, _joined_path)


def _joined_path(pieces: list[Values]) -> Values:
    rest = [value for values in pieces[1:] for value in values]
    below = [Word(with_slashes(value.word.text).lstrip("/"), value.word.resolved) for value in rest]
    tops = (Word(with_slashes(value.word.text).rstrip("/"), value.word.resolved) for value in pieces[0])
    if len(pieces[0]) * sum(len(word.text) + 1 for word in below) > MAX_TEXT_BYTES:
        raise TooLarge("it expands to too much text")
    return tuple(Value(join((top, *below), "/")) for top in tops)


def result_of(value: Value, method: str, arguments: list[Values]) -> Values:
    """What a method returns that changes nothing."""
    word, texts = value.word, [as_word(values) for values in arguments]
    if value.kind == "table" and value.fields and method == "getenumerator":
        entries = ([("key", (_key(key),)), ("name", (_key(key),)), ("value", field)] for key, field in value.fields)
        return tuple(replace(value, fields=Fields(entry)) for entry in entries)
    if value.kind in ("text", "file", "name") and not value.origin.makers and all(each.resolved for each in texts):
        match method, [each.text for each in texts]:
            case "tostring" | "trim", []:
                return (Value(Word(word.text.strip(), word.resolved)),)
            case "tolower" | "tolowerinvariant", [] if word.resolved:
                return (Value(Word(word.text.lower())),)
            case "trimend", [("\\" | "/") as slash]:
                return (Value(Word(word.text.rstrip(slash), word.resolved)),)
            case "split", [separator] if len(separator) == 1:
                return _split((value,), separator)
            case "replace", [old, new] if word.resolved and old:
                return (Value(join(map(Word, word.text.split(old)), new)),)
    if re.match(r"(?:last)?indexof|contains|(?:starts|ends)with|equals|compareto|is[a-z]", method):
        return (NUMBER,)
    return made_from((value, *(each for values in arguments for each in values)))
