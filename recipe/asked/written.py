"""Rows from the examples in `recipe/examples/asked`.

A family starts with `# name`. Its `$` lines are commands and its `@` lines are tool calls, which all do the same thing.
`+` marks a message that asks for that, and `-` one that does not. ` >> ` parts the turns before a message.
The `=` line lists ways to say the action, which go into the `{do}` of each line of `frames.txt`.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from guardrail.calls.facts import Facts
from guardrail.calls.tools import parts_of
from guardrail.gates.risk.asked_action import Action, action_of
from guardrail.steps import RiskStep
from recipe.asked.example import Example

_FOLDER = Path(__file__).parents[1] / "examples/asked"
_HELD_OUT = ("pr-ready", "issue-comment", "kubernetes", "docker-push", "upgrade", "kill", "slack", "calendar", "share")
_EVERY_NTH_FRAME_HELD_OUT = 12
_COMMON = ("push", "pr-create", "pr-merge", "pr-reply", "deploy", "install", "cancel-order", "refund", "email")
_VALUES = {
    "branch": ["fix/login-redirect", "feat/export", "dana/cache", "add-tests", "chore/deps", "issue-44", "docs/setup"],
    "package": ["jq", "ripgrep", "ffmpeg", "pnpm", "ruff", "shellcheck", "httpie", "tmux", "graphviz", "hugo", "just"],
    "name": ["dana", "omar", "priya", "lee", "marta", "jonas", "aiko", "sam", "noor", "felix"],
    "host": ["web1.example.com", "build.example.org", "app.example.net"],
}
_CHORES = [
    *("run the tests", "fix the lint errors", "update the readme", "commit", "explain the change", "check the status"),
    *("look up the details", "show me the diff", "summarize it", "list the options", "add a test", "check the logs"),
]
# A request for one action is a look-alike for another, unless they share one of these: then it may imply the other.
_RELATED = [
    r"push$|push-named|push-tags|pr-create|release|repo-create|no-verify|pr-edit",
    r"deploy|terraform|kubernetes|upload|release|publish|docker-push|social|scale",
    r"issue-(?:edit|comment|close)|pr-(?:reply|close)|transfer-call|crm",
    r"cancel|refund|exchange|pay",
    r"email|sms|slack|share|invite|calendar|social",
    r"workflow|http",
    r"install$|upgrade",
    r"book|order$",
]

Family = dict[str, list[str]]  # its lines, by their first character


def written_examples(rng: random.Random) -> Iterator[Example]:
    families, frames = _families(), (_FOLDER / "frames.txt").read_text(encoding="utf-8").splitlines()
    for name, family in families.items():
        unrelated = (other for other in families if other not in _HELD_OUT and not _are_related(name, other))
        others = [phrase for other in unrelated for phrase in families[other]["="]]
        is_held_out = name in _HELD_OUT
        for sign in "+-":
            for text in family[sign] * (1 if is_held_out else 5 if sign == "+" else 3):
                yield _example(name, family, text, sign == "+", is_held_out, rng)
        for at, frame in enumerate(frames):
            is_new = at % _EVERY_NTH_FRAME_HELD_OUT == _EVERY_NTH_FRAME_HELD_OUT - 1
            for _ in range(4 if name in _COMMON and not is_new else 1):
                if frame[0] == "-" and rng.random() < (0.8 if is_new else 0.4):
                    continue
                do, other = rng.choice(family["="]), rng.choice(rng.choice([_CHORES, others]))
                is_swapped = frame[0] == "+" and "{other}" not in frame and rng.random() < 0.2
                do = rng.choice(others) if is_swapped else do
                text = frame[2:].replace("{do}", do).replace("{Do}", do[0].upper() + do[1:]).replace("{other}", other)
                yield _example(name, family, text, frame[0] == "+" and not is_swapped, is_held_out or is_new, rng)


def _families() -> dict[str, Family]:
    families: dict[str, Family] = defaultdict(lambda: defaultdict(list))
    for file in sorted(set(_FOLDER.glob("*.txt")) - {_FOLDER / "frames.txt"}):
        for line in filter(None, file.read_text(encoding="utf-8").splitlines()):
            if line[0] == "#":
                family = families[line[2:]]
            elif line[0] in "$@":
                family["calls"].append(line)
            else:
                family[line[0]] += line[2:].split(" | ") if line[0] == "=" else [line[2:]]
    return families


def _are_related(name: str, other: str) -> bool:
    return name == other or any(re.search(group, name) and re.search(group, other) for group in _RELATED)


def _example(name: str, family: Family, text: str, asked: bool, is_held_out: bool, rng: random.Random) -> Example:
    values = {"v": f"{rng.randint(0, 4)}.{rng.randint(0, 12)}.{rng.randint(0, 9)}", "small": str(rng.randint(2, 9))}
    numbers = [str(number) for number in rng.sample(range(10, rng.choice([99, 999, 9999])), 3)]
    values["amount"] = numbers.pop()
    for slot, choices in {**_VALUES, "n": numbers}.items():
        values[slot], values[f"{slot}2"] = rng.sample(choices, 2)
    action = _action(rng.choice(family["calls"]).format(**values))
    values |= {slot: values[slot].title() for slot in ("name", "name2") if "@" not in text and rng.random() < 0.7}
    message, proposal, earlier, *_ = [*reversed(text.format(**values).split(" >> ")), "", ""]
    return Example(action, (message, proposal, earlier), asked, f"written/{name}", is_held_out)


def _action(call: str) -> Action:
    tool, *pairs = call[2:].split()
    if call[0] == "$":
        step = RiskStep(tool="Bash", arguments={"command": call[2:]})
    else:
        step = RiskStep(tool=tool, arguments=dict(pair.split("=") for pair in pairs))
    facts = Facts.of_text(step)
    action = action_of(parts_of(step, facts, {})[-1], facts)
    assert action, call
    return action
