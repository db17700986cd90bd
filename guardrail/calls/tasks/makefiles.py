"""The recipes that `make` would run. Both sides of a conditional count."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from guardrail.calls.parts import Words, has_flag
from guardrail.calls.tasks.files import Task, TaskFiles, bounded, split_options, values_of, within

_DEFAULTS = {"CC": "cc", "CXX": "c++", "AR": "ar", "RM": "rm -f", "MAKE": "make", "SHELL": "sh"}
_ASSIGNMENT = re.compile(r"(?:(?:export|override) +)*+([\w.-]++)\s*+(:{0,3}|[?+!])=\s*(.*)")
_RULE = re.compile(r"([^\s:=#][^:=]*+)::?(?!=)([^;#]*+);?(.*)")
_DEFINITION = re.compile(r"(?m)^define +([\w.-]+).*\n((?:(?!endef|define).*\n)*+)endef")
_REFERENCE = re.compile(r"\$[({]|\$.|[(){}]", re.S)
_PASSED_ON = ("strip", "sort", "wildcard", "abspath", "realpath")  # functions whose result names the same files
_SILENT = ("info", "warning", "error", "eval")


@dataclass
class _Rule:
    targets: list[str]
    needs: str
    recipe: list[str] = field(default_factory=list)


def make_tasks(words: Words, files: TaskFiles) -> Iterator[Task]:
    if has_flag(words, "", "-n", "--dry-run", "--just-print", "--version", "--help"):
        return
    options, operands, _ = split_options(words, "-C --directory -f --file --makefile -I -o -W")
    folder = within(files.cwd, "/".join(values_of(options, "-C --directory")) or ".")
    makefile = _Makefile(files, folder, dict(text.split("=", 1) for text in operands if "=" in text))
    if named := values_of(options, "-f --file --makefile"):
        for name in named:
            makefile.include(name)
    else:
        any(makefile.include(name) for name in ("GNUmakefile", "makefile", "Makefile"))
    goals = [text for text in operands if "=" not in text and not text.isdigit()]
    yield from (Task(line, folder) for line in makefile.commands(goals))


class _Makefile:
    def __init__(self, files: TaskFiles, folder: str, given: dict[str, str]) -> None:
        self._files, self._folder, self._given = files, folder, given
        self._variables = _DEFAULTS | {"CURDIR": folder, "PWD": folder, "HOME": files.call.facts.home}
        self._rules: list[_Rule] = []
        self._included: set[str] = set()
        self._expanding: set[str] = set()

    def include(self, name: str) -> bool:
        if name in self._included:
            return True
        self._included.add(name)
        text = self._files.read(self._folder, name).replace("\\\n", " ")
        self._variables.update(_DEFINITION.findall(text))
        rule = None
        for line in _DEFINITION.sub("", text).splitlines():
            self._files.call.spend(0.2)
            if line.startswith("\t") and rule:
                rule.recipe.append(line)
            elif assignment := _ASSIGNMENT.match(line.strip()):
                self._assign(*assignment.groups())
            elif included := re.match(r"\s*+[-s]?include\s(.*)", line):
                for pattern in self._expand(included[1]).split():
                    paths = self._files.matching(within(self._folder, pattern)) if "*" in pattern else [pattern]
                    for path in paths:
                        with self._files.call.nested():
                            self.include(path)
            elif found := _RULE.match(line):
                if assignment := _ASSIGNMENT.match(found[2].strip()):  # for this target only
                    self._assign(*assignment.groups())
                else:
                    self._rules.append(
                        rule := _Rule(self._expand(found[1]).split(), found[2], [found[3].partition("#")[0]])
                    )
        return bool(text)

    def _assign(self, name: str, operator: str, value: str) -> None:
        value, before = value.partition("#")[0].strip(), self._variables.get(name)
        if operator.startswith(":"):
            value = value.replace(f"$({name})", (before or "")[:1000])
        if operator == "+":
            value = f"{(before or '')[:10_000]} {value}".strip()
        if operator != "?" or before is None:
            self._variables[name] = f"$(shell {value})" if operator == "!" else value

    def commands(self, goals: list[str]) -> Iterator[str]:
        by_target: defaultdict[str, list[_Rule]] = defaultdict(list)
        for rule in self._rules:
            for target in rule.targets:
                by_target[target].append(rule)
        patterns = [target for target in by_target if "%" in target]
        first = next((target for target in by_target if target[0] != "." and "%" not in target), "")
        pending = deque(goals or self._expand(self._variables.get(".DEFAULT_GOAL", first)).split())
        seen = set(pending)
        while pending:
            goal = pending.popleft()
            self._files.call.spend(1 + len(patterns) / 10)
            for stem, rule in _rules_for(goal, by_target, patterns):
                needs = self._expand(rule.needs).replace("%", stem).replace("|", " ").split()
                pending += (need for need in needs if need not in seen and len(need) < 200)
                seen.update(needs)
                self._variables |= {"@": goal, "*": stem, "<": "".join(needs[:1])} | dict.fromkeys(
                    "^?", " ".join(needs)
                )
                lines = [line.strip().lstrip("@-+") for text in rule.recipe for line in self._expand(text).splitlines()]
                yield from ["\n".join(lines)] if ".ONESHELL" in by_target else filter(None, lines)

    def _expand(self, text: str) -> str:
        """What cannot be known stays as a variable of the shell."""
        self._files.call.spend(characters=len(text))
        pieces: list[str] = []
        depth = done = 0
        for mark in _REFERENCE.finditer(text):
            if depth:
                depth += (mark[0][-1] in "({") - (mark[0][-1] in ")}")
                if not depth:
                    pieces.append(self._reference(text[done : mark.start()]))
                    done = mark.end()
            elif mark[0][0] == "$":
                depth = mark[0][1] in "({"
                pieces += [text[done : mark.start()], "" if depth else self._reference(mark[0][1])]
                done = mark.end()
        return bounded("".join([*pieces, text[done:]]))

    def _reference(self, inner: str) -> str:
        if inner == "$":
            return inner
        with self._files.call.nested():
            name, space, rest = inner.partition(" ")
            text = self._function(name, rest) if space else self._variable(self._expand(inner))
        self._files.call.spend(characters=len(text))
        return text

    def _function(self, name: str, rest: str) -> str:
        if name == "call":
            called, *arguments = rest.split(",")
            self._variables |= {str(at): self._expand(text) for at, text in enumerate(arguments, 1)}
            return self._variable(called.strip())
        if name == "shell":
            return f"$({self._expand(rest)})"
        return self._expand(rest) if name in _PASSED_ON else "" if name in _SILENT else f"${name}"

    def _variable(self, reference: str) -> str:
        name, _, change = reference.partition(":")
        value = self._given.get(name, self._variables.get(name))
        if value is None or name in self._expanding:
            return "" if name.endswith(("FLAGS", "ARGS", "OPTS", "LIBS")) else f"${name}"
        self._expanding.add(name)
        value = self._expand(value)
        self._expanding.remove(name)
        old, equals, new = change.replace("%", "").partition("=")
        return " ".join(word.removesuffix(old) + new for word in value.split()) if equals else value


def _rules_for(goal: str, by_target: dict[str, list[_Rule]], patterns: list[str]) -> Iterator[tuple[str, _Rule]]:
    """Yields each rule that makes the goal, with the text that its `%` stands for."""
    own = by_target.get(goal, [])
    yield from (("", rule) for rule in own)
    for pattern in () if any(line.strip() for rule in own for line in rule.recipe) else patterns:
        before, _, after = pattern.partition("%")
        if goal.startswith(before) and goal.endswith(after) and (before or after or not own):
            yield from ((goal[len(before) : len(goal) - len(after)], rule) for rule in by_target[pattern])
