"""The recipes that `just` would run."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from guardrail.calls.parts import Words
from guardrail.calls.tasks.files import Task, TaskFiles, bounded, filled, split_options, values_of, within

_STRING = r""""[^"\n]*+"|'[^'\n]*+'|`[^`\n]*+`"""
_VARIABLE = re.compile(r"(?m)^(?:export +|alias +)?([\w-]++) *+:= *(.*)")
_IMPORT = re.compile(r"""(?m)^import\?? +['"]([^'"\n]+)""")
_RECIPE = re.compile(rf"(?m)^@?([\w-]++)((?:{_STRING}|[^:\n])*+):(?!=)([^#\n]*+).*((?:\n[ \t].*|\n(?=\n))*+)")
_PARAMETER = re.compile(rf"([+*]?)\$?([\w-]++)(?:=({_STRING}|\S+))?")
_TERM = re.compile(rf"{_STRING}|[\w-]++(?:\([^()]*+\))?|/")
_INERT = ("-n", "--dry-run", "-l", "--list", "-s", "--show", "--summary", "--dump", "--evaluate", "--fmt", "--version")


@dataclass(frozen=True)
class _Recipe:
    parameters: list[tuple[str, str, str]]  # whether it takes many, its name, and its default
    needs: str
    body: str


def just_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    options, operands, _ = split_options(words, "-f --justfile -d --working-directory")
    if not options.keys().isdisjoint(_INERT):
        return
    if named := values_of(options, "-f --justfile"):
        folder, text = within(files.cwd, f"{named[0]}/.."), files.read(files.cwd, named[0])
    else:
        folder, text = files.nearest(files.cwd, ["justfile", "Justfile", ".justfile"])
    text = "\n".join([text, *(files.read(folder, name) for name in _IMPORT.findall(text)[:20])])
    justfile = _Justfile(files, folder, text.replace("\\\n", " "))
    while operands and "=" in operands[0]:
        name, _, value = operands.pop(0).partition("=")
        justfile.known[name] = value
    folder = within(files.cwd, [*values_of(options, "-d --working-directory"), folder][0])
    yield from (Task(command, folder) for command in justfile.commands(operands))


class _Justfile:
    def __init__(self, files: TaskFiles, folder: str, text: str) -> None:
        self._call = files.call
        self._variables: dict[str, str] = dict(_VARIABLE.findall(text))
        self._recipes = {
            name: _Recipe(_PARAMETER.findall(parameters), needs, textwrap.dedent(body).strip())
            for name, parameters, needs, body in _RECIPE.findall(text)
        }
        self._ran: set[tuple[str, ...]] = set()
        self.known = {"justfile_directory()": folder, "invocation_directory()": files.cwd, "/": "/"}

    def commands(self, operands: list[str]) -> Iterator[str]:
        operands = operands or list(self._recipes)[:1]
        while operands:
            name = operands[0] if operands[0] in self._recipes else self._variables.get(operands[0], "").strip()
            if not (recipe := self._recipes.get(name)):
                return
            self._call.spend(1 + len(operands) / 100)
            end = len(operands) if any(many for many, _, _ in recipe.parameters) else 1 + len(recipe.parameters)
            yield from self._run(name, operands[1:end])
            operands = operands[end:]

    def _run(self, name: str, arguments: list[str]) -> Iterator[str]:
        if not (recipe := self._recipes.get(name)) or (name, *arguments) in self._ran:
            return
        self._ran.add((name, *arguments))
        own = {
            parameter: " ".join(arguments[at : None if many else at + 1]) or self._value(default, {})
            for at, (many, parameter, default) in enumerate(recipe.parameters)
        }
        for need in re.findall(r"\([^()]*+\)|[\w-]+", recipe.needs):
            needed, *given = _TERM.findall(need) or [""]
            with self._call.nested():
                commands = list(self._run(needed, [self._value(term, own) for term in given]))
            yield from commands
        body = filled(self._call, recipe.body, lambda expression: self._value(expression, own))
        yield from [body] if body.startswith("#!") else (line.strip().lstrip("@-") for line in body.splitlines())

    def _value(self, expression: str, own: dict[str, str]) -> str:
        """Strings and names, joined by `+` or `/`. What cannot be known stays as a variable of the shell."""
        terms = _TERM.findall(re.sub(r"\s#[^'\"]*$", "", expression[:2000]))
        with self._call.nested():
            return "$value" if "if" in terms else bounded("".join(self._term(term, own) for term in terms))

    def _term(self, term: str, own: dict[str, str]) -> str:
        if term[0] in "\"'`":
            return f"$({term[1:-1]})" if term[0] == "`" else term[1:-1]
        if default := re.fullmatch(r"env(?:_var_or_default)?\([^,]*,(.*)\)", term):
            return self._value(default[1], own)
        if term in self._variables and term not in self.known:
            self.known[term] = self._value(self._variables.pop(term), {})
        value = own.get(term, self.known.get(term, "$value"))
        self._call.spend(characters=len(value))
        return value
