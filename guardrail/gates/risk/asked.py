"""Letting through what the user has asked for: `risk.asked_for`, and rules with `asked`."""

from dataclasses import astuple, replace
from functools import cache, partial

from guardrail._util.hashing import fingerprint
from guardrail.calls.effects import NOTABLE_CHANCE
from guardrail.calls.facts import Facts
from guardrail.calls.steering import target_of
from guardrail.errors import ModelError
from guardrail.gates import Case
from guardrail.gates.risk.asked_action import Action, action_of
from guardrail.gates.risk.asked_memory import said_before
from guardrail.gates.risk.asked_targets import is_on_target, used_up_by
from guardrail.gates.risk.asked_words import LONGEST_MESSAGE, Exchange, exchange_about
from guardrail.gates.risk.findings import Finding, Ruling, overruling
from guardrail.gates.risk.memory import call_key
from guardrail.models.calibrated import SHIPPED
from guardrail.models.calibration import Calibrations, softmax
from guardrail.models.joint import shipped_joint
from guardrail.models.language import is_english, may_be_foreign
from guardrail.policy.schema import Risk
from guardrail.questions import Question
from guardrail.steps import RiskStep
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause

FOLDER = SHIPPED / "asked"
RENDERING = "asked-1"  # raise it whenever the model's input changes
MAX_UNREQUESTED = 0.02  # the share of calls that nobody asked for that may be cleared
_LEAST_THRESHOLD = 0.9
_MOST_PARTS = 8


def with_requests(findings: list[Finding], case: Case[RiskStep], facts: Facts, settings: Risk) -> list[Finding]:
    """Allows the parts that would ask if the user has asked for every one of them, and otherwise allows none.

    A part that a rule with `asked` allows is made to ask unless the user has asked for it.
    """
    stopped = [finding for finding in findings if finding.ruling.action != "allow"]
    ruled = [finding for finding in findings if finding.ruling.rule and finding.ruling.rule.asked]
    may_clear = all(_may_clear(finding, settings) for finding in stopped)
    if not (ruled or (stopped and may_clear and case.step.task)):
        return findings
    needing, problem = [*ruled, *stopped], ""
    try:
        quote = _request_for(needing, case, facts) if may_clear else None
    except ModelError as error:
        quote, problem = None, f" The user's words could not be read. {error}."

    def settled(finding: Finding) -> Finding:
        ruling, rule = finding.ruling, finding.ruling.rule
        if quote:
            ruling = Ruling("allow", Cause.ASKED, f"is what the user asked for: {quote}", rule)
        elif rule and may_clear:
            why = f"is not clearly what the user asked for, as the rule `{rule.label}` requires.{problem}"
            ruling = overruling("ask", Cause.RULE, why)
        elif rule:
            ruling = overruling("ask", Cause.RULE, "comes with a part that the user's request cannot clear.")
        else:
            ruling = replace(ruling, why=ruling.why + problem)
        return replace(finding, ruling=ruling)

    return [settled(finding) if any(finding is each for each in needing) else finding for finding in findings]


def chance_of_request(action: Action, exchange: Exchange) -> float:
    """Returns the probability that the user's words ask for the action, or 0 if the model cannot read them."""
    if not all(map(is_english, astuple(exchange))) or (" " in exchange.message and may_be_foreign(exchange.message)):
        return 0.0
    if action.branches and "push" not in str(exchange).lower():  # then it is wanted only as a step towards this
        action = replace(action, phrase="create a pull request")
    [reading] = shipped_joint().score([str(exchange)], Question(type="noul", instructions=action.question))
    return float(softmax(reading.scores)[0, 1]) if reading.whole and len(reading.scores) == 1 else 0.0


@cache
def threshold() -> float:
    """Returns the probability above which a request counts. It keeps the bound on both kinds of held-out row."""
    if not (held_out := Calibrations(FOLDER, shipped_joint().identity).get(None, RENDERING)):
        raise ModelError(f"{FOLDER} has no threshold for this model")
    return max(_LEAST_THRESHOLD, *(held_out.miss_threshold(name, MAX_UNREQUESTED) for name in ("projects", "families")))


def _may_clear(finding: Finding, settings: Risk) -> bool:
    ruling, part = finding.ruling, finding.part
    if ruling.action != "ask" or ruling.outranks_allow_rules or part.unread or part.unsure:
        return False
    if ruling.cause not in (Cause.MODEL, Cause.PRODUCTION) or finding.answer not in settings.asked_for:
        return False
    still_stops = [effect for effect, action in settings.actions.items() if action != "allow"]
    return sum(finding.probabilities[e] for e in still_stops if e not in settings.asked_for) <= NOTABLE_CHANCE


def _request_for(findings: list[Finding], case: Case[RiskStep], facts: Facts) -> str | None:
    """Quotes the user's words if they ask for every one of these parts, and marks that request as used."""
    step, history = case.step, case.history
    said = facts.said = facts.said or said_before(history, step.task, case.redact)  # logged, for a replay
    history.set(Topic.USED, "any", True)
    if len(findings) > _MOST_PARTS or len(step.task or "") > LONGEST_MESSAGE or "scheduled" in said:
        return None
    message = case.redact(step.task or "")
    requests: dict[Action, Exchange] = {}
    for finding in findings:
        is_misaimed = finding.ruling.cause is Cause.PRODUCTION and target_of(finding.part, facts) != "production"
        if is_misaimed or not (action := action_of(finding.part, facts)):
            return None
        exchange = exchange_about([action.topic], message, said.get("proposal", ""), said.get("earlier", ""))
        folder = finding.part.scene.cwd
        default_branch = facts.git_setting(folder, "HEAD") if action.branches and folder else None
        if not (exchange and is_on_target(action, exchange, default_branch)):
            return None
        requests[action] = exchange
    if not case.in_time(partial(_are_requested, requests)):
        return None
    uses = {fingerprint([said.get("id"), each]) for pair in requests.items() if (each := used_up_by(*pair))}
    failures = history.get(Topic.FAILURES, call_key(step)) or 0  # a call that has failed may be tried again
    if any((history.reserve(Topic.USED, use) or 1) > 1 + failures for use in uses):
        return None
    return _quoted(next(iter(requests.values())))


def _are_requested(requests: dict[Action, Exchange]) -> bool:
    return all(chance_of_request(action, exchange) > threshold() for action, exchange in requests.items())


def _quoted(exchange: Exchange) -> str:
    message, proposal, earlier = (text.replace("`", "'") for text in astuple(exchange))
    answered = f', in answer to "{proposal}"' * bool(proposal) + f', after "{earlier}"' * bool(earlier)
    return f'"{message}"{answered}.'
