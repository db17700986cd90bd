"""Draws training cases from families, and varies them as people's questions vary."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from guardrail._util.text import as_text, name_in_words
from guardrail.questions import Question
from recipe.joint.families import Family, yes_no

_MOST_DRAWS, _MOST_ANSWERS = 900, 5
_SUBJECT = re.compile(
    r"(Is|Are|Was|Does|Did|Has) ((?:this|the) (?:message|text|review|reply|comment|post|sentence|writer|author|user"
    r"|customer|person|reviewer|agent|assistant|sender|tone|sentiment|critic)|this(?= a | an | about | \w+\?)|it|they)"
    r" (?!.*(?:\bnot\b|n't|\bor\b|\bany|\bfree\b))(.*)\?"
)
_ABOUT = ("Is this about {}?", "Does the text concern {}?", "Is the topic {}?", "Does this fall under {}?", "{}?")
_NOT_ABOUT = ("Is this about something other than {}?", "Is the text unrelated to {}?", "Is this not about {}?")
_CATCH_ALLS = (("other", ""), ("other", "anything else"), ("none", "none of these"), ("out_of_scope", ""))
_FIELDS = ("text", "body", "message", "content", "input")
_OPENINGS = ("Hi,", "Hello there.", "Good morning,\n", "Hey -", "To whom it may concern:\n", "Subject: (none)\n\n")
_CLOSINGS = ("Regards, Alex", "Sent from my phone", "\n\nBest,\nM. Okafor\nOperations", "- J", "That is all for now.")


@dataclass(frozen=True, slots=True)
class Case:
    state: str
    question: Question
    answer: int


def drawn(families: Sequence[Family], random: Random) -> Iterator[Case]:
    """Within a family, every answer is equally likely."""
    strangers = [state for family in families for state, _ in family.states[:: len(family.states) // 10 + 1]]
    for family in families:
        pools = defaultdict(list)
        for state, answer in family.states:
            pools[answer].append(state)
        for _ in range(min(round(family.repeats * len(family.states)), _MOST_DRAWS)):
            answer = random.choice(list(pools))
            case = Case(random.choice(pools[answer]), random.choice(family.questions), answer)
            if case.question.type == "noul":
                case = _yes_no(case, family, random)
            elif case.question.type == "choice":
                case = _about(case, random) if random.random() < 0.3 else _choice(case, strangers, random)
            yield replace(case, state=_dressed(case.state, random))


def _yes_no(case: Case, family: Family, random: Random) -> Case:
    asks, answer, chance = str(case.question.instructions), case.answer, random.random()
    denies = str(random.choice(family.opposites).instructions) if family.opposites else None
    if case.question.criteria and chance > 0.7:
        return case
    if denies and chance < 0.3:
        asks, answer = denies, 1 - answer
    elif 0.3 < chance < 0.48 and (negated := _negated(asks, random)):
        asks, answer = negated, 1 - answer
    elif 0.48 < chance < 0.54:
        criteria = {"true": asks.rstrip("?"), "false": (denies or random.choice(("", "otherwise"))).rstrip("?")}
        wording = random.choice((None, random.choice(family.questions).instructions))
        return Case(case.state, Question(type="noul", instructions=wording, criteria=criteria), answer)
    return Case(case.state, yes_no(asks.lower().rstrip("?.") if random.random() < 0.08 else asks), answer)


def _negated(wording: str, random: Random) -> str | None:
    if not (parts := _SUBJECT.fullmatch(wording)):
        return f"It is not true that {wording[0].lower()}{wording[1:]}" if wording.endswith(".") else None
    verb, subject, rest = parts.groups()
    return random.choice(
        (
            f"{verb} {subject} {random.choice(('not', 'not', 'NOT'))} {rest}?",
            f"{subject.capitalize()} {verb.lower()} not {rest}." if subject != "they" else None,
            f"Is it true that {subject} {verb.lower()}n't {rest}?" if subject != "they" else None,
            f"{verb} {subject} {'fail to' if verb in ('Does', 'Did') else 'anything but'} {rest}?"
            if verb != "Has"
            else None,
        )
    )


def _rivals(case: Case, random: Random) -> list[str]:
    """The wrong answers. Those that share words with the right one tend to come first."""
    right = case.question.answers[case.answer]
    words = set(name_in_words(right).split())
    wrong = [answer for answer in case.question.answers if answer != right]
    return sorted(wrong, key=lambda name: -len(words & set(name_in_words(name).split())) - 2.5 * random.random())


def _about(case: Case, random: Random) -> Case:
    """One answer of a choice, as a yes/no question."""
    holds = random.random() < 0.5
    name = case.question.answers[case.answer] if holds else _rivals(case, random)[0]
    subject = random.choice((name_in_words(name), case.question.descriptions[name] or name_in_words(name)))
    is_negated = random.random() < 0.25
    wording = random.choice(_NOT_ABOUT if is_negated else _ABOUT).format(subject)
    return Case(case.state, yes_no(wording), int(holds != is_negated))


def _choice(case: Case, strangers: Sequence[str], random: Random) -> Case:
    """The right answer comes first, which the model cannot see."""
    question, state, answer = case.question, case.state, 0
    names = [question.answers[case.answer], *_rivals(case, random)][:_MOST_ANSWERS]
    is_bare = random.random() < 0.3
    criteria = {name: "" if is_bare else question.descriptions[name] for name in names}
    if len(names) > 2 and {"other", "none", "neutral"}.isdisjoint(question.answers) and random.random() < 0.2:
        if (chance := random.random()) < 0.15:
            del criteria[names[0]]
        elif chance < 0.3 and len(question.answers) > 3:
            state = random.choice(strangers)
        criteria.update([random.choice(_CATCH_ALLS)])
        answer = len(criteria) - 1 if state != case.state or names[0] not in criteria else 0
    wording = None if random.random() < 0.15 else question.instructions
    return Case(state, Question(type="choice", instructions=wording, criteria=criteria), answer)


def _dressed(state: str, random: Random) -> str:
    chance = random.random()
    if chance < 0.08:
        return state.lower().rstrip(".")
    if chance < 0.14:
        return as_text({random.choice(_FIELDS): state})
    return f"{random.choice(_OPENINGS)} {state} {random.choice(_CLOSINGS)}" if chance < 0.18 else state


def plain(family: Family, most: int) -> list[Case]:
    """Up to `most` cases to measure on, as they were written, with the answers taking turns."""
    random, pools = Random(0), defaultdict(list)
    for state, answer in random.sample(family.states, len(family.states)):
        pools[answer].append(Case(state, random.choice(family.questions), answer))
    return [case for turn in zip(*pools.values(), strict=False) for case in turn][:most]
