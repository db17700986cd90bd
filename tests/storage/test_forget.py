"""`guardrail forget --context`."""

import json

import pytest
from conftest import call
from servers import running_postgres

from guardrail import Guard
from guardrail.session import Session


@pytest.fixture(params=["sqlite", "postgres"])
def log_settings(request):
    if request.param == "sqlite":
        yield {}
    else:
        with running_postgres() as server:
            yield {"url": server.new_schema()}


def test_one_customer_is_erased_with_their_conversations_and_asks(policy, run, home, log_settings):
    file = policy(json.dumps({"risk": {"rules": [{"ask": {"tool": "refund"}}]}, "log": log_settings}))
    guard = Guard(file, approver="inbox")
    for chat, customer, words in [
        ("a", 17, "Zanzibar"),
        ("b", 17, "Zanzibar"),
        (None, 17, "Zanzibar"),
        ("c", 170, "x"),
    ]:
        session = Session(guard, conversation=chat, task=words, context={"customer": {"id": customer}}, can_pause=True)
        assert session.before_call("refund", {"to": words}, "1").waits
        if chat:
            session.before_stop(f"The refund to {words} waits.")
    guard.inbox.answer(guard.inbox.waiting("a")[0].id, approved=False, by="ops", note="Zanzibar is too far.")

    assert run("forget", "--policy", file, "--context", "customer.id=17").stdout.startswith("Deleted 5 decisions")
    assert [row["conversation"] for row in guard.log.rows()] == ["c", "c"]
    assert [ask.conversation for ask in guard.inbox.waiting()] == ["c"]
    assert not any(b"Zanzibar" in each.read_bytes() for each in home.glob("log.sqlite*"))


@pytest.mark.parametrize(("given", "cause"), [("email", "NAME=VALUE"), ("=a", "NAME=VALUE"), ("email=a", "redacted")])
def test_a_value_that_cannot_be_found_is_an_error(policy, run, logged, given, cause):
    file = policy("log: {redact: {fields: [email]}}")
    Guard(file).decide(call("get_order", {}, context={"email": "a"}))
    ended = run("forget", "--policy", file, "--context", given)
    assert ended.returncode == 2 and cause in ended.stderr and len(logged()) == 1
