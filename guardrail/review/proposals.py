"""Allow rules for the calls that keep being asked about."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.errors import ModelError
from guardrail.gates.risk.findings import Finding
from guardrail.guard import Guard
from guardrail.learning.call_rules import GRAVE_EFFECTS as GRAVE_EFFECTS
from guardrail.learning.call_rules import NoRule, is_grave, is_named_in, rule_for
from guardrail.learning.replay import Replayed, replay
from guardrail.policy.rules import applies
from guardrail.policy.schema import Rule
from guardrail.policy.writing import rule_line
from guardrail.review.grouping import is_withheld, recorded_call
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import decisions

REPEATS = 3
NEWEST = 1_000  # of the stopped calls, and of the allowed ones
_MOST_PROPOSALS = 20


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
    folders: list[str]  # the projects in which its calls were made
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
    """Raises ModelError without a model, since nothing could then tell a grave call from another."""
    if not (probe := guard.rehearse(RiskStep(tool="bash", arguments={"command": "true"}))).probabilities:
        raise ModelError(f"No rule can be proposed without the risk model. {probe.reason}")
    was_allowed = decisions.c.local_action == "allow"
    stopped, allowed = (list(log.rows(kind, gate="risk", last=NEWEST)) for kind in (~was_allowed, was_allowed))
    stops = _read_again(guard, stopped)
    grounds: defaultdict[str, list[tuple[Rule, str | None, Stop]]] = defaultdict(list)
    for stop in stops:
        for line, (rule, effect) in _candidates(stop).items():
            grounds[line].append((rule, effect, stop))
    repeated = sorted((found for found in grounds.values() if len(found) >= REPEATS), key=len, reverse=True)
    refusals = _read_again(guard, list(log.rows(gate="risk", action="deny", decided_by="person"))) if repeated else []
    proposals: list[Proposal] = []
    for found in repeated:
        rule, effect, example = found[-1]
        if any(refusal.is_touched_by(rule) for refusal in refusals):
            continue
        touched = [stop for stop in stops if stop.is_touched_by(rule)]
        same_tool = [row for row in allowed if rule.match.tool and row.get("tool") == example.step.tool]
        replayed = _replay_with(guard, rule, [*(stop.row for stop in touched), *same_tool])
        changes = [r for r in replayed if r.changed and any(rule.label in f.ruling.why for f in r.verdict.findings)]
        held = sum(r.before == r.verdict.action != "allow" for r in replayed)
        approvals = sum(stop.consent is True for *_, stop in found)
        folders = sorted({stop.facts.project or stop.facts.cwd for *_, stop in found})
        proposals.append(Proposal(rule, effect, folders, approvals, len(found) - approvals, changes, held))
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
        has_ground = stop.consent or (stop.was_observed and not is_grave(finding))
        if has_ground and finding.ruling.action == "ask" and finding.probabilities and _was_shown(finding, stop):
            with suppress(NoRule):
                rule = rule_for(finding, stop.step, stop.facts)
                found[rule_line(rule)] = rule, finding.answer
    return found


def _was_shown(finding: Finding, stop: Stop) -> bool:
    """A yes to what is written, to a script as it was, or to one folder, is no yes to all that its rule would allow."""
    part, scene = finding.part, finding.part.scene
    is_spelled_out = part.kind == "tool" or (part.kind == "command" and is_named_in(part.program, stop.step))
    is_elsewhere = scene.is_local and scene.cwd != stop.facts.cwd
    return is_spelled_out and not scene.script and not is_elsewhere


def _replay_with(guard: Guard, rule: Rule, rows: list[Row]) -> list[Replayed]:
    """Each call alone: these rows are only pieces of their conversations."""
    risk = guard.policy.risk.model_copy(update={"rules": [*guard.policy.risk.rules, rule]})
    ruled = Guard(guard.policy.model_copy(update={"risk": risk}), model=guard.models, log=False)
    return list(replay(ruled, (row | {"conversation": None} for row in rows)))
