"""Budgets: counts a call towards the totals of every allow rule that names it."""

import math
import re
from dataclasses import replace
from decimal import Decimal

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.calls.facts import Facts
from guardrail.gates import Case
from guardrail.gates.risk.findings import Finding, overruling
from guardrail.gates.risk.memory import call_key
from guardrail.policy.conditions import as_number, lookup
from guardrail.policy.rules import applies
from guardrail.policy.schema import CONTEXT, Budget, Risk, Rule
from guardrail.steps import ResultStep, RiskStep
from guardrail.storage.budgets import UNIT, Share, Spender, owner
from guardrail.storage.conversations import Topic
from guardrail.verdict import Cause

_MAY_HAVE_RUN = re.compile(r"time[ds]?[ _-]?out|deadline", re.I)


class _Uncountable(Exception):
    """A call lacks a value that a budget needs. The message completes "The part ... the budget"."""


def within_budgets(findings: list[Finding], settings: Risk, case: Case[RiskStep], facts: Facts) -> list[Finding]:
    """Takes the call's share of each budget, or makes the call ask. `history.release()` gives the shares back."""
    if any(finding.ruling.action == "deny" for finding in findings):
        return findings
    shares: dict[str, tuple[Share, Rule, Finding]] = {}
    problem: tuple[str, Rule, Finding] | None = None
    for rule in (rule for rule in settings.rules if rule.budget):
        named = [finding for finding in findings if applies(rule, case.step, finding.part, facts) is not False]
        commands = sum(each.part.kind != "assignment" and not each.part.scene.script for each in named)
        for budget in rule.budget if named else ():
            try:
                share = _share(rule, budget, case.step, max(commands, 1) if rule.match.command else 1)
            except _Uncountable as error:
                problem = str(error), rule, named[0]
            else:
                shares[share.budget] = _joined(shares.get(share.budget), (share, rule, named[0]))
    case.owed = [share for share, _, _ in shares.values()]
    if case.owed and not problem:
        problem = "cannot be counted, because the log cannot be used, towards", *next(iter(shares.values()))[1:]
        with case.history.noting_faults():
            short = _take(case)
            problem = (f"would go past {short.most / UNIT:.15g},", *shares[short.budget][1:]) if short else None
    if not problem:
        return findings
    why, rule, stopped = problem
    why = f"{why} the budget of the rule `{rule.label}`. {rule.reason or ''}"
    if stopped.ruling.outranks_allow_rules:  # the approver must see both
        why = f"{stopped.ruling.why} It also {why}"
    ask = overruling("ask", Cause.LIMIT, why, rule.message)
    return [replace(finding, ruling=ask) if finding is stopped else finding for finding in findings]


def spend_anyway(case: Case[RiskStep]) -> None:
    """Counts a call that a person has approved past a budget."""
    if case.owed:
        with case.history.noting_faults():
            _take(case, force=True)


def settle(case: Case[ResultStep]) -> None:
    """Gives back the shares of a call that its host reports as failed, so it may be made again.

    The result gate's opinion is not enough, because it can be wrong. After a timeout, the call may have gone through.
    """
    step, history = case.step, case.history
    failed = bool(step.exit_code) and not _MAY_HAVE_RUN.search(as_text(step.result))
    with history.noting_faults():
        if case.ledger.budgets.settle(_spender(case), failed=failed) and failed:
            history.forget(Topic.PUBLISHED, call_key(step))


def _spender(case: Case[RiskStep] | Case[ResultStep]) -> Spender:
    return Spender(case.history.conversation, call_key(case.step), case.step.call_id)


def _take(case: Case[RiskStep], *, force: bool = False) -> Share | None:
    ledger, verdict_id = case.ledger, case.id
    if case.is_trial:
        return ledger.budgets.short_of(case.owed, ledger.now)
    ledger.sweep_if_due()
    if not (short := ledger.budgets.take(verdict_id, _spender(case), case.owed, ledger.now, force=force)):
        case.owed = []
        case.history.on_release(lambda: ledger.budgets.give_back(verdict_id))
    return short


def _share(rule: Rule, budget: Budget, step: RiskStep, calls: int) -> Share:
    amount = as_number(lookup(step.arguments, budget.sum)) if budget.sum else calls
    if amount is None or amount < 0:
        raise _Uncountable(f"has a missing, negative or unclear `{budget.sum}`, and so cannot count towards")
    owners = []
    for name in budget.per:
        values, kind = (step.context, "value") if name.startswith(CONTEXT) else (step.arguments, "argument")
        if not isinstance(value := lookup(values, name.removeprefix(CONTEXT)), str | int | float) or value == "":
            raise _Uncountable(f"has no text or number as the {kind} `{name}`, which `per` names in")
        owners.append(owner(name.removeprefix(CONTEXT), value))
    key = fingerprint([budget.name or [rule.label, budget.sum], budget.per, budget.window, owners])
    most = _in_units(budget.max)
    return Share(key, min(_in_units(amount), most + 1), most, budget.window, tuple(owners))


def _joined(known: tuple[Share, Rule, Finding] | None, new: tuple[Share, Rule, Finding]) -> tuple[Share, Rule, Finding]:
    """Combines the shares of two rules that have one total. A part counts once, and the lower `max` holds."""
    if known is None:
        return new
    amounts = known[0].amount, new[0].amount
    lower = min(known, new, key=lambda each: each[0].most)
    return replace(lower[0], amount=max(amounts) if known[2] is new[2] else sum(amounts)), *lower[1:]


def _in_units(amount: float) -> int:
    return math.ceil(round(Decimal(str(amount)) * UNIT, 3))
