"""Allow rules for the calls that keep being asked about."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from glob import escape

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.gates.risk.findings import Finding
from guardrail.guard import Guard
from guardrail.learning.drafting import narrowest_rule, rule_line
from guardrail.learning.replay import Replayed, replay
from guardrail.policy.rules import applies
from guardrail.policy.schema import Rule
from guardrail.redact import REDACTED
from guardrail.review.grouping import is_withheld, recorded_call
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import decisions

REPEATS = 3
NEWEST = 1_000  # of the stopped calls, and of the allowed ones
_MOST_PROPOSALS = 20
_LONGEST_RULE = 1_000  # YAML takes no longer key
GRAVE_EFFECTS = ("destroy", "secret", "foreign_code")  # never proposed from observation alone


@dataclass(frozen=True)
class Stop:
    """A logged call that was asked about or denied, as the guard reads it today."""

    row: Row
    step: RiskStep
    facts: Facts
    findings: tuple[Finding, ...]

    @property
    def consent(self) -> bool | None:
        verdict = self.row["verdict"]
        return verdict["action"] == "allow" if verdict["decided_by"] == "person" else None

    @property
    def was_observed(self) -> bool:
        return not self.row["verdict"]["enforced"] and self.row["verdict"]["action"] == "ask"

    def is_touched_by(self, rule: Rule) -> bool:
        return any(applies(rule, self.step, finding.part, self.facts) is not False for finding in self.findings)


@dataclass(frozen=True)
class Proposal:
    rule: Rule
    effect: str | None  # as the model reads it
    approvals: int
    observations: int  # would-be asks in observe mode, which nobody approved
    changes: list[Replayed]
    still_stopped: int  # calls that it matches, but that something else in them stops

    @property
    def line(self) -> str:
        return rule_line(self.rule)


@dataclass(frozen=True)
class Proposals:
    rules: list[Proposal]
    stopped: list[Row]  # the rows that were read
    allowed: list[Row]


def propose(log: DecisionLog, guard: Guard) -> Proposals:
    was_allowed = decisions.c.local_action == "allow"
    stopped, allowed = (list(log.rows(kind, gate="risk", last=NEWEST)) for kind in (~was_allowed, was_allowed))
    stops = _read_again(guard, stopped)
    grounds: defaultdict[str, list[tuple[Rule, str | None, Stop]]] = defaultdict(list)
    for stop in stops:
        for line, (rule, effect) in _candidates(stop).items():
            grounds[line].append((rule, effect, stop))
    repeated = sorted((found for found in grounds.values() if len(found) >= REPEATS), key=len, reverse=True)
    proposals: list[Proposal] = []
    for found in repeated:
        rule, effect, example = found[-1]
        touched = [stop for stop in stops if stop.is_touched_by(rule)]
        if any(stop.consent is False or _has_more_arguments(stop, example, rule) for stop in touched):
            continue
        same_tool = [row for row in allowed if rule.match.tool and row.get("tool") == example.step.tool]
        replayed = _replay_with(guard, rule, [*(stop.row for stop in touched), *same_tool])
        changes = [r for r in replayed if r.changed and any(rule.label in f.ruling.why for f in r.verdict.findings)]
        held = sum(r.before == r.verdict.action != "allow" for r in replayed)
        approvals = sum(stop.consent is True for *_, stop in found)
        proposals.append(Proposal(rule, effect, approvals, len(found) - approvals, changes, held))
        if len(proposals) == _MOST_PROPOSALS:
            break
    return Proposals(proposals, stopped, allowed)


def _read_again(guard: Guard, rows: list[Row]) -> list[Stop]:
    stops, findings = [], {}
    for row in rows:
        try:
            step, facts = recorded_call(row, row.get("facts"))
        except ValueError:
            continue
        key = fingerprint([step.model_dump(exclude={"agent", "conversation", "call_id"}), row.get("facts")])
        if key not in findings:
            findings[key] = guard.rehearse(step, facts).findings
        stops.append(Stop(row, step, facts, findings[key]))
    return stops


def _candidates(stop: Stop) -> dict[str, tuple[Rule, str | None]]:
    """By its line of YAML: a rule for each part that still asks, and that a rule can name exactly."""
    found = {}
    for finding in () if is_withheld(stop.step.arguments) else stop.findings:
        part, ruling = finding.part, finding.ruling
        has_ground = stop.consent or (stop.was_observed and finding.answer not in GRAVE_EFFECTS)
        if not has_ground or ruling.action != "ask" or ruling.outranks_allow_rules or part.unread:
            continue
        rule = _tool_rule(stop.step) if part.kind == "tool" else _command_rule(stop, part)
        if rule and len(line := rule_line(rule)) <= _LONGEST_RULE and REDACTED not in line:
            found[line] = rule, finding.answer
    return found


def _tool_rule(step: RiskStep) -> Rule | None:
    if not all(isinstance(value, str | int | float) for value in step.arguments.values()):
        return None  # a condition on a list would also pass any part of it
    with suppress(ValueError):  # text that a policy cannot hold
        match = {"tool": escape(step.tool), "where": dict(sorted(step.arguments.items()))}
        return Rule.model_validate({"allow": match})
    return None


def _command_rule(stop: Stop, part: Part) -> Rule | None:
    """Only for a command that the call spells out: a rule would not hold what is written, or what code passes on."""
    is_spelled_out = part.program in re.split(r"[^\w.+-]+", " ".join(map(str, stop.step.arguments.values())))
    is_elsewhere = part.scene.is_local and part.scene.cwd != stop.facts.cwd  # a rule cannot name the folder
    if part.kind != "command" or not is_spelled_out or is_elsewhere:
        return None
    if not (rule := narrowest_rule(part, stop.step, stop.facts)):
        return None
    command = " ".join(rule.match.words)
    if "*" in command or command.endswith((" ...", " -")):  # wildcards cannot be escaped, and `-` reads anything
        return None
    return rule if " ".join(word.text for word in part.words) in command else None  # not a bare wrapper, such as ssh


def _has_more_arguments(stop: Stop, example: Stop, rule: Rule) -> bool:
    """A rule on a tool cannot forbid further arguments, so there is none for a tool that is seen to take them."""
    return bool(rule.match.tool and stop.step.arguments.keys() - example.step.arguments.keys())


def _replay_with(guard: Guard, rule: Rule, rows: list[Row]) -> list[Replayed]:
    """Each call alone: these rows are only pieces of their conversations."""
    risk = guard.policy.risk.model_copy(update={"rules": [*guard.policy.risk.rules, rule]})
    ruled = Guard(guard.policy.model_copy(update={"risk": risk}), model=guard.models, log=False)
    return list(replay(ruled, (row | {"conversation": None} for row in rows)))
