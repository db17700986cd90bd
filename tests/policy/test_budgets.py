"""Budgets, on SQLite and on a real PostgreSQL server."""

import json
import multiprocessing
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import sqlalchemy as sql
from conftest import bash, call
from servers import eventually, running_postgres
from systems import not_on_windows

from guardrail import Guard
from guardrail.session import Session
from guardrail.storage.budgets import UNIT, Share, Spender
from guardrail.storage.retention import delete_conversation
from guardrail.storage.tables import shares, totals

DAILY = {"sum": "amount", "max": 250, "per": ["customer"], "window": "24h"}
DAY = 86_400


@cache
def models():
    return Guard("default", log=False).models


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def budgeted(request, policy):
    log = {"url": request.getfixturevalue("postgres").new_schema()} if request.param == "postgresql" else {}

    def guard(budget=DAILY, *others, **options):
        rules = [{"allow": {"tool": "refund"}, "budget": budget}, *others]
        return Guard(policy(json.dumps({"risk": {"rules": rules}, "log": log})), model=models(), **options)

    return guard


def step(amount, customer="C1", **fields):
    return call("refund", {"customer": customer, "amount": amount}, **fields)


def actions(guard, *amounts, **fields):
    return [guard.decide(step(amount, **fields)).action for amount in amounts]


def rows(guard, query):
    with guard.log.database.transaction() as connection:
        return connection.scalar(query)


def test_a_total_holds_across_conversations_and_guards(budgeted):
    verdicts = [budgeted().decide(step(n, conversation=str(n))) for n in (100, 99.9, 60, "50.1", 0.01)]
    assert [verdict.action for verdict in verdicts] == ["allow", "allow", "ask", "allow", "ask"]
    assert "would go past 250, the budget of" in verdicts[2].reason
    assert actions(budgeted(), 1, customer=" c1") + actions(budgeted(), 250, customer="C2") == ["ask", "allow"]


def test_a_call_that_cannot_be_counted_asks(budgeted):
    guard = budgeted({**DAILY, "per": ["customer", "context.shop"]})
    assert set(actions(guard, None, -1, "1,200", True, [1], float("nan"), 10**400, context={"shop": 1})) == {"ask"}
    assert "`context.shop`, which `per` names" in guard.decide(step(1)).reason
    assert "`customer`, which `per` names" in guard.decide(step(1, ["C1"], context={"shop": 1})).reason
    assert actions(guard, 250, context={"shop": 1}) + actions(guard, 250, context={"shop": 2}) == ["allow"] * 2


def test_the_window_slides(budgeted):
    guard, seen = budgeted(), []
    guard.ledger.stopped_at = time.time()
    for wait, amount in [(0, 200), (DAY / 2, 50), (DAY / 2 - 1, 1), (2, 200), (0, 1), (DAY / 2, 50)]:
        guard.ledger.stopped_at += wait
        seen += actions(guard, amount)
    assert seen == ["allow", "allow", "ask", "allow", "ask", "allow"]


def test_every_budget_of_every_matching_rule_holds_and_takes_all_or_nothing(budgeted):
    guard = budgeted(DAILY, {"allow": {"tool": "re*"}, "budget": {"max": 2}})
    assert actions(guard, 200, 100, 10, 10) == ["allow", "ask", "allow", "ask"]


def test_rules_share_a_named_budget(budgeted):
    named = {**DAILY, "name": "money"}
    guard = budgeted(named, {"allow": {"tool": ["credit", "refund"]}, "budget": named})
    assert actions(guard, 200) == ["allow"]
    assert [guard.risk("credit", {"customer": "C1", "amount": n}).action for n in (51, 50)] == ["ask", "allow"]


@pytest.mark.parametrize(
    ("result", "exit_code", "again"),
    [
        ("Error: the payment was declined", 1, "allow"),
        ("Error: could not send the receipt", None, "ask"),
        ("no", 1, "allow"),
        ("The refund was issued.", None, "ask"),
        ("Error: could not send the receipt", 0, "ask"),
        ("Error: the gateway timed out", 1, "ask"),
    ],
)
def test_only_a_failure_that_the_host_reports_gives_a_share_back(budgeted, result, exit_code, again):
    guard, refund = budgeted(), step(200, conversation="c")
    guard.decide(refund)
    for _ in range(2):
        budgeted().decide({**refund, "gate": "result", "result": result, "exit_code": exit_code})
    assert actions(guard, 200, 51, conversation="c") == [again, "ask"]


def test_a_failure_after_a_success_gives_nothing_back(budgeted):
    guard = budgeted()
    verdict = guard.decide(step(250))
    for exit_code in (0, 1):
        guard.decide({**step(250), "gate": "result", "result": "", "exit_code": exit_code})
    guard.record_run(verdict, ran=False)
    assert actions(guard, 1) == ["ask"]


def test_a_call_that_does_not_run_takes_nothing(budgeted):
    guard = budgeted(DAILY, {"ask": {"tool": "refund", "where": {"amount": 201}}}, approver="interrupt")
    guard.settle(step(201), guard.decide(step(201)), approved=False)
    assert guard.decide(step(201)).asks
    assert guard.rehearse(step(250)).action == "allow"
    guard.record_run(guard.decide(step(250)), ran=False)
    Session(guard, conversation="c").before_call("refund", step(250)["arguments"], "1").hold()
    assert actions(guard, 250, 1) == ["allow", "ask"]
    assert guard.rehearse(step(1)).action == "ask"


def test_the_approver_is_told_of_the_budget_and_of_any_other_rule(ruled):
    guard = ruled({"allow": {"tool": "refund"}, "budget": DAILY, "after": {"tool": "verify_identity"}})
    assert all(text in guard.decide(step(300)).reason for text in ("does not follow", "It also would go past 250"))


def test_an_approved_call_counts_once(budgeted):
    guard = budgeted(approver="interrupt")
    guard.decide(step(200, conversation="c"))
    asked = guard.decide(step(100))
    assert [guard.settle(step(100), asked, approved=True).action for _ in range(2)] == ["allow", "deny"]
    assert rows(guard, sql.select(sql.func.sum(totals.c.amount))) == 300 * UNIT


def test_forgetting_a_conversation_keeps_the_total_and_forgetting_its_customer_does_not(budgeted):
    guard = budgeted()
    guard.decide(step(250, conversation="c"))
    guard.decide(step(250, "C2", conversation="d"))
    delete_conversation(guard.log.database, "c")
    assert (rows(guard, sql.select(sql.func.count()).select_from(shares)), actions(guard, 1)) == (1, ["ask"])
    guard.ledger.budgets.forget("customer", "C1")
    guard.ledger.budgets.forget("order", "C2")
    assert actions(guard, 1) + actions(guard, 1, customer="C2") == ["allow", "ask"]


def test_threads_race_for_one_budget(budgeted):
    guards = [budgeted(), budgeted()]
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(lambda n: guards[n % 2].decide(step(10)), range(60)))
    assert sum(verdict.action == "allow" for verdict in verdicts) == 25


def spend(guard, paid):
    """Until the budget is used up. A byte in the file stands for a refund that has run."""
    with paid.open("ab", buffering=0) as file:
        while (verdict := guard.decide(step(1))).cause != "limit" or "would go past" not in verdict.reason:
            file.write(b"." * (verdict.action == "allow"))


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("kills", [0, 12])
@not_on_windows("there is no fork")
def test_eight_processes_race_for_one_budget(budgeted, tmp_path, kills):
    guard, paid = budgeted(), tmp_path / "paid"
    paid.touch()
    guard.decide(step(0))

    def start():
        (worker := multiprocessing.get_context("fork").Process(target=spend, args=(guard, paid), daemon=True)).start()
        return worker

    workers = [start() for _ in range(8)]
    for number in range(kills):
        eventually(lambda least=10 * number: paid.stat().st_size > least)
        if (victim := workers[number % 8]).is_alive():
            os.kill(victim.pid, signal.SIGKILL)
        victim.join()
        workers[number % 8] = start()
    for worker in workers:
        worker.join(120)
    assert 250 - kills <= paid.stat().st_size <= 250  # a killed worker may have taken a share that it never used
    assert rows(guard, sql.select(sql.func.sum(totals.c.amount))) == 250 * UNIT


def test_a_check_reads_about_a_hundred_rows_however_many_calls_there_were(budgeted):
    guard, share = budgeted(), Share("b", 1, 10**9, DAY)
    for number in range(600):
        guard.ledger.stopped_at = now = number * DAY / 300
        guard.ledger.sweep_if_due()
        guard.ledger.budgets.take(str(number), Spender(None, "call", None), [share], now)
    assert rows(guard, sql.select(sql.func.count()).select_from(totals)) <= 102
    assert 300 <= rows(guard, sql.select(sql.func.sum(totals.c.amount))) <= 303


def work_of_a_decision(guard, past_calls):
    """In SQLite's own instructions, after so many calls whose results were never reported."""
    guard.decide(step(0))
    with guard.log.database.transaction() as connection:
        connection.exec_driver_sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            "INSERT INTO shares SELECT ? + i, budget, slice, 0, NULL, ? + i, NULL, expires "
            "FROM n, (SELECT * FROM shares LIMIT 1)",
            (past_calls,) * 3,
        )
        driver, steps = connection.connection.driver_connection, []
    guard.ledger.stopped_at = guard.ledger.now + 2  # so that it also sweeps
    driver.set_progress_handler(lambda: steps.append(1), 1)
    guard.decide(step(1))
    guard.decide({**step(1), "gate": "result", "result": "no", "exit_code": 1})
    driver.set_progress_handler(None, 1)
    return len(steps)


def test_open_shares_do_not_slow_a_check(ruled):
    guard = ruled({"allow": {"tool": "refund"}, "budget": DAILY})
    assert work_of_a_decision(guard, 10) > 0.8 * work_of_a_decision(guard, 20_000)


def test_a_policy_without_such_rules_never_touches_their_tables(ruled):
    guard, statements = ruled({"allow": {"tool": "refund"}}), []
    with guard.log.database.transaction() as connection:
        connection.connection.driver_connection.set_trace_callback(statements.append)
    (session := Session(guard, conversation="c", task="Refund me.")).new_turn()
    session.before_call("refund", {}).record_run(ran=False)
    session.after_call("refund", {}, "done")
    assert statements
    assert not re.search(r"\b(totals|shares|sightings)\b", " ".join(statements))


def test_commands_are_counted_one_by_one_and_check_sees_the_total(policy, run):
    file = policy("risk: {rules: [{allow: {command: deploy-site ...}, budget: {max: 3}, repeats: true}]}")
    guard = Guard(file, model=models())
    assert guard.decide(bash("deploy-site a && deploy-site b")).action == "allow"
    assert [run("check", "deploy-site", "--policy", file).returncode for _ in range(2)] == [0, 0]
    lines = ["deploy-site c; deploy-site d", "deploy-site c"]
    assert [guard.decide(bash(line)).action for line in lines] == ["ask", "allow"]
    assert "would go past 3" in run("check", "deploy-site", "--policy", file).stdout


def test_no_budget_is_spent_while_the_log_is_down(ruled, home):
    home.write_text("not a folder")
    assert ruled({"allow": {"tool": "refund"}, "budget": DAILY}).decide(step(1)).stops
