"""Allow rules for the calls that keep being asked about."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, pairwise
from pathlib import Path

from guardrail._util.hashing import fingerprint
from guardrail._util.text import shorten
from guardrail.errors import ModelError, StepError
from guardrail.gates.registry import is_logged_call
from guardrail.gates.risk.findings import Finding
from guardrail.guard import Guard
from guardrail.learning.allowing import LoggedCall, Place, Places
from guardrail.learning.call_rules import NoRule, is_grave, is_named_in, rule_for
from guardrail.learning.replay import Replayed, replay
from guardrail.policy.rules import applies
from guardrail.policy.schema import Rule
from guardrail.policy.writing import rule_line
from guardrail.review.grouping import is_withheld
from guardrail.steps import RiskStep
from guardrail.storage.log import DecisionLog, Row
from guardrail.storage.tables import decisions
from guardrail.verdict import Cause

REPEATS = 3
NEWEST = 1_000  # of the stopped calls, and of the allowed ones
_MOST_PROPOSALS = 20


@dataclass(frozen=True)
class StoppedCall:
    """A logged call that was asked about or denied, as the guard reads it today."""

    row: Row
    call: LoggedCall
    findings: tuple[Finding, ...]

    @property
    def consent(self) -> bool | None:
        verdict = self.row["verdict"]
        return verdict["action"] == "allow" if verdict["decided_by"] == "person" else None

    @property
    def was_observed(self) -> bool:
        return not self.row["verdict"]["enforced"] and self.row["verdict"]["action"] == "ask"

    def is_touched_by(self, rule: Rule) -> bool:
        step, facts = self.call.step, self.call.facts
        return any(applies(rule, step, finding.part, facts) is not False for finding in self.findings)


@dataclass(frozen=True)
class AskedPart:
    """A part that still asks, in a call that was approved or only observed."""

    stop: StoppedCall
    finding: Finding

    @property
    def name(self) -> str:
        return shorten(str(self.finding.part), 200)


@dataclass(frozen=True)
class Proposal:
    rule: Rule
    place: Place  # whose policy it belongs in
    effect: str | None  # as the model reads it
    folders: list[str]  # the projects in which its calls were made
    approvals: int
    observations: int  # would-be asks in observe mode, which nobody approved
    changes: list[Replayed]
    repeats: int  # calls that it matches, but that would still ask because they repeat an earlier one
    still_stopped: int  # calls that it matches, but that something else in them stops

    @property
    def line(self) -> str:
        return rule_line(self.rule)


@dataclass(frozen=True)
class WithoutRule:
    name: str  # of the command or tool
    times: int
    why: str  # completes "No rule is proposed, because"


@dataclass(frozen=True)
class Proposals:
    rules: list[Proposal]
    without_rule: list[WithoutRule]
    stopped: list[Row]  # the rows that were read
    allowed: list[Row]


def propose(log: DecisionLog, guard: Guard, places: Places) -> Proposals:
    """Raises ModelError without a model, since nothing could then tell a grave call from another."""
    if not (probe := guard.rehearse(RiskStep(tool="bash", arguments={"command": "true"}))).probabilities:
        raise ModelError(f"No rule can be proposed without the risk model. {probe.reason}")
    was_allowed = decisions.c.local_action == "allow"
    stopped, allowed = (list(log.rows(is_logged_call(), kind, last=NEWEST)) for kind in (~was_allowed, was_allowed))
    stops = _read_again(places, stopped)
    asked_parts = [asked for stop in stops for asked in _asked_parts(stop)]
    by_rule: defaultdict[tuple[Path, str], list[tuple[Rule, AskedPart]]] = defaultdict(list)
    reasons: dict[str, str | None] = {}  # by a part's name; None if it gets a rule
    for asked in asked_parts:
        try:
            rule = _exact_rule(asked)
            by_rule[asked.stop.call.place.own.file, rule_line(rule)].append((rule, asked))
        except NoRule as error:
            reasons[asked.name] = str(error)
    repeated = sorted((found for found in by_rule.values() if len(found) >= REPEATS), key=len, reverse=True)
    refused = log.rows(is_logged_call(), enforced=True, action="deny", decided_by="person") if repeated else ()
    refusals, proposals = _read_again(places, list(refused)), list[Proposal]()
    for found in repeated:
        rule, own = found[-1][0], [asked for _, asked in found]
        is_refused = any(refusal.is_touched_by(rule) for refusal in refusals)
        reasons |= dict.fromkeys((asked.name for asked in own), "a person has refused it." if is_refused else None)
        if not is_refused and len(proposals) < _MOST_PROPOSALS:
            proposals.append(_proposal(log, rule, own, stops, allowed))
    return Proposals(proposals, _without_rule(asked_parts, reasons), stopped, allowed)


def _read_again(places: Places, rows: list[Row]) -> list[StoppedCall]:
    """Decides the calls again under today's policies, and each distinct call only once."""
    stops, findings = [], {}
    for row in rows:
        with suppress(StepError):
            call = places.call(row)
            key = fingerprint([call.step.model_dump(exclude={"conversation", "call_id"}), row.get("facts")])
            if key not in findings:
                findings[key] = call.verdict().findings
            stops.append(StoppedCall(row, call, findings[key]))
    return stops


def _asked_parts(stop: StoppedCall) -> list[AskedPart]:
    asking = (finding for finding in stop.findings if finding.ruling.action == "ask" and finding.probabilities)
    found = (AskedPart(stop, finding) for finding in asking if stop.consent or stop.was_observed)
    return list({asked.name: asked for asked in found}.values())


def _exact_rule(asked: AskedPart) -> Rule:
    """Raises NoRule. A yes to a script as it was, or to one folder, is no yes to all that its rule would allow."""
    call, part = asked.stop.call, asked.finding.part
    if is_withheld(call.step.arguments):
        raise NoRule("some of the call was not stored.")
    if not asked.stop.consent and is_grave(asked.finding):
        raise NoRule("it may do lasting harm, and nobody has approved it.")
    rule = rule_for(asked.finding, call.step, call.facts, local=call.place.is_shared)
    if part.scene.script or not (
        part.kind == "tool" or (part.kind == "command" and is_named_in(part.program, call.step))
    ):
        raise NoRule("it writes a file or is part of a script, and a rule would allow other content too.")
    if part.scene.is_local and part.scene.cwd != call.facts.cwd:
        raise NoRule("it follows a `cd`.")
    return rule


def _without_rule(asked_parts: list[AskedPart], reasons: dict[str, str | None]) -> list[WithoutRule]:
    otherwise = f"no {REPEATS} of its calls have the same arguments and folder."
    frequent = (pair for pair in Counter(asked.name for asked in asked_parts).most_common() if pair[1] >= REPEATS)
    found = [WithoutRule(name, times, why) for name, times in frequent if (why := reasons.get(name, otherwise))]
    return found[:_MOST_PROPOSALS]


def _proposal(
    log: DecisionLog, rule: Rule, asked_parts: list[AskedPart], stops: list[StoppedCall], allowed: list[Row]
) -> Proposal:
    example = asked_parts[-1].stop.call
    same_policy = (stop for stop in stops if stop.call.place.own.file == example.place.own.file)
    touched = [stop.row for stop in same_policy if stop.is_touched_by(rule)]
    same_tool = [row for row in allowed if rule.match.tool and row.get("tool") == example.step.tool]
    rows = [*touched, *same_tool]
    ids = {row["verdict"]["id"] for row in rows}
    replayed = replay(example.place.guard_with([rule]), _in_their_conversations(log, rows))
    own = [each for each in replayed if each.row["verdict"]["id"] in ids]
    repeats = sum(each.verdict.cause is Cause.REPEAT for each in own)
    approvals = sum(asked.stop.consent is True for asked in asked_parts)
    return Proposal(
        rule=rule,
        place=example.place,
        effect=asked_parts[-1].finding.answer,
        folders=sorted({asked.stop.call.facts.project or asked.stop.call.facts.cwd for asked in asked_parts}),
        approvals=approvals,
        observations=len(asked_parts) - approvals,
        changes=[r for r in own if r.changed and any(rule.label in f.ruling.why for f in r.verdict.findings)],
        repeats=repeats,
        still_stopped=sum(r.before == r.verdict.action != "allow" and r.verdict.cause is not Cause.REPEAT for r in own),
    )


def _in_their_conversations(log: DecisionLog, rows: list[Row]) -> Iterator[Row]:
    """The rows, and those that tell whether they are repeats: each call that publishes, and the `work` before it."""
    conversations = defaultdict(list)
    for row in rows:
        conversations[row.get("conversation")].append(row)
    for name, own in conversations.items():
        if name is None or len(own) == 1:
            yield from own
            continue
        ids = {row["verdict"]["id"] for row in own}
        is_relevant = decisions.c.id.in_(ids) | decisions.c.answer.in_(["publish", "work"])
        found = list(log.rows(is_logged_call(), is_relevant, conversation=name))
        wanted = [row["verdict"]["id"] in ids or row["verdict"]["answer"] == "publish" for row in found]
        yield from compress(found, map(any, pairwise([*wanted, False])))
