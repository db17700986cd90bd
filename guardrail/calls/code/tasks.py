"""The commands behind `npm run NAME` and `make TARGET`."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from guardrail.calls.call import MAX_PARTS, TooLarge
from guardrail.calls.facts import MAX_TEXT_BYTES
from guardrail.calls.parts import Words, operands_of

# For a command: each file that may define its task, with a function from that file's text to the task's commands.
TaskFiles = Iterator[tuple[str, Callable[[str], list[str]]]]
_Rule = tuple[list[str], list[str], str]  # targets, what they need, and the recipe

_MAKE_DEFAULTS = {"CC": "cc", "CXX": "c++", "AR": "ar", "RM": "rm -f", "MAKE": "make"}
_MAKE_VARIABLE = re.compile(r"(?m)^(?:export )?(\w+) *[:?+]?= *(.*)")
_MAKE_RULE = re.compile(r"(?m)^([^\s:=#][^:=\n]*):(?!=)([^;\n]*);?(.*(?:\n\t.*|\n#.*|\n(?=\n))*)")


def _option(words: Words, names: tuple[str, ...], default: str) -> str:
    found = re.search(rf"\0(?:{'|'.join(names)})[\0=]?([^\0]+)", "\0".join(word.text for word in words))
    return found[1] if found else default


def _package_scripts(names: list[str], text: str) -> list[str]:
    try:
        scripts = dict(json.loads(text)["scripts"])
    except (ValueError, KeyError, TypeError):
        return []  # the package manager cannot run it either
    return [str(scripts[hook + name]) for name in names for hook in ("pre", "", "post") if hook + name in scripts]


def _package_json(words: Words) -> TaskFiles:
    folder = _option(words, ("--prefix", "-C", "--dir", "--cwd"), ".")
    names = [word.text for word in operands_of(words) if word.text not in ("run", "run-script", folder)]
    yield f"{folder}/package.json", partial(_package_scripts, names[:1])


def _recipes(goals: list[str], text: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\\\n", " ").replace("$$", "\0")
    variables = _MAKE_DEFAULTS | dict(_MAKE_VARIABLE.findall(text))
    for _ in range(3):  # variables may name variables
        text = _expanded(r"\$[({](\w+)[)}]", lambda found: variables.get(found[1], "")[:500], text)
    text = re.sub(r"\$\((?!shell )[^()]*\)", "*", text).replace("$(shell ", "$(")
    rules = [(targets.split(), needs.split(), recipe) for targets, needs, recipe in _MAKE_RULE.findall(text)]
    wanted = set(goals) or next(({names[0]} for names, _, _ in rules if not names[0].startswith(".")), set())
    return [command for rule in _reached(rules, wanted) for command in _commands(*rule)]


def _reached(rules: list[_Rule], wanted: set[str]) -> Iterator[_Rule]:
    """The rules that the goals need, nearest first. A pattern rule may make anything."""
    by_target = defaultdict(list)
    for at, (names, _, _) in enumerate(rules):
        for name in ["%"] if "%" in names[0] else names:
            by_target[name].append(at)
    seen: set[int] = set()
    wanted = wanted | {"%"}
    while reached := {at for name in wanted for at in by_target.pop(name, ())} - seen:
        seen |= reached
        if len(seen) > MAX_PARTS:
            raise TooLarge(f"it runs more than {MAX_PARTS} rules of a Makefile")
        yield from (rules[at] for at in sorted(reached))
        wanted = {name for at in reached for name in rules[at][1]}


def _commands(names: list[str], needs: list[str], recipe: str) -> list[str]:
    sources = " ".join(needs).replace("\\", "")
    recipe = _expanded(r"\$[@<^?*]", lambda found: names[0] if found[0] == "$@" else sources, recipe)
    return [line.strip().lstrip("@-+").replace("\0", "$") for line in recipe.splitlines()]


def _expanded(variable: str, value_of: Callable[[re.Match[str]], str], text: str) -> str:
    if len(text) + sum(len(value_of(found)) for found in re.finditer(variable, text)) > 5 * MAX_TEXT_BYTES:
        raise TooLarge("its Makefile expands to too much text")
    return re.sub(variable, value_of, text)


def _makefile(words: Words) -> TaskFiles:
    folder, file = _option(words, ("-C", "--directory"), "."), _option(words, ("--file", "-f"), "")
    goals = [word.text for word in operands_of(words) if word.text not in (folder, file) and "=" not in word.text]
    for name in [file] if file else ["Makefile", "makefile", "GNUmakefile"]:
        yield (
            name if name.startswith("/") else f"{folder}/{name}",
            partial(_recipes, [g for g in goals if not g.isdigit()]),
        )


TASK_FILES: dict[str, Callable[[Words], TaskFiles]] = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), _package_json),
    "make": _makefile,
}
