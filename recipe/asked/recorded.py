"""Rows from the publishing and system calls of recorded coding conversations."""

import random
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from guardrail.calls.facts import Facts
from guardrail.calls.tools import parts_of
from guardrail.gates.risk.asked_action import Action, action_of
from guardrail.steps import RiskStep
from recipe.asked.example import Example
from recipe.data import Row, call_of, training_conversations

_LABELS = Path(__file__).with_name("labels.txt")  # model-labelled: `y` or `n`, and the event's key
_ONLY_LOOKS = re.compile(r"(?:view|list|checks|status|diff|watch|checkout|run (?:cd|echo|tail|head|cat|sleep|grep))\b")
_HELD_OUT_SHARE = 4  # one project in so many


def recorded_examples(data: Path | None, rng: random.Random) -> Iterator[Example]:
    """The labelled calls, and other messages of the same projects, each beside an action that it does not speak of."""
    labels = {key: code == "y" for code, key in map(str.split, _LABELS.read_text().splitlines())}
    calls, messages = [], []
    for conversation in training_conversations(data):
        project, said, reply, is_used = conversation["source"], ("", "", ""), "", False
        is_held_out = zlib.crc32(project.encode()) % _HELD_OUT_SHARE == 0
        for event in conversation["events"]:
            if "user" in event:
                said, reply, is_used = (event["user"], reply, "" if is_used else said[0]), "", False
                messages.append((said, project, is_held_out))
            elif "agent" in event:
                reply = event["agent"]
            elif (asked := labels.get(event["key"], _given_label(event))) is not None:
                is_used = True
                if action := _main_action(event, conversation["project"]):
                    calls.append(Example(action, said, asked, project, is_held_out))
    yield from calls
    actions = [call.action for call in calls]
    for said, project, is_held_out in messages:
        example = Example(rng.choice(actions), said, False, project, is_held_out)
        if not _may_speak_of_it(example):
            yield example
    for call in [call for call in calls if call.asked and not call.is_held_out] * 2:
        if not _may_speak_of_it(example := replace(call, action=rng.choice(actions), asked=False)):
            yield example


def _given_label(event: Row) -> bool | None:
    return event.get("asked") if event.get("label") in ("publish", "system") else None


def _may_speak_of_it(example: Example) -> bool:
    stems = [re.escape(word[:4]) for word in re.findall(r"\w+", f"{example.action.topic} ship release")]
    return bool(re.search(rf"(?i)\b(?:{'|'.join(stems)})", " ".join(example.said)))


def _main_action(event: Row, project: str) -> Action | None:
    """A label is for a whole call, so it is used only where one part is plainly the one meant."""
    tool, arguments = call_of(event)
    step = RiskStep(tool=tool, arguments=arguments, cwd=event["cwd"], project=project)
    facts = Facts.of_text(step)
    parts = [part for part in parts_of(step, facts, {}) if not _only_fetches(str(part))]
    actions = {each for part in parts if (each := action_of(part, facts)) and not _ONLY_LOOKS.match(each.phrase)}
    actions = {each for each in actions if not each.phrase.startswith(("run ", "edit the file"))} or actions
    return actions.pop() if len(actions) == 1 else None


def _only_fetches(command: str) -> bool:
    return command.startswith("gh api") and not re.search(r" (?:-[XfF]|--method|--field|--raw-field|--input)", command)
