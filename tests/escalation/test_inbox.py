"""The inbox: waiting for an answer, the command that gives one, and the webhook."""

import json
from pathlib import Path

import pytest
from conftest import bash, call
from servers import eventually, webhook

from guardrail import Guard, PolicyError
from guardrail._util.threads import start
from guardrail.escalation.inbox import Closed, NoSuchAsk
from guardrail.policy.load import Layer, load_layers, shipped_file
from guardrail.session import Call, Session

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
REFUND = Call("refund", {"order": "A2", "amount": 900, "api_key": SECRET}, "call-1")


@pytest.fixture
def with_inbox(policy):
    def build(**approver):
        settings = {"risk": {"rules": [{"ask": {"tool": "refund"}}]}, "approver": approver}
        return Guard(policy(json.dumps(settings)), approver="inbox")

    return build


def pause(guard):
    session = Session(guard, conversation="chat-1", agent="support", can_pause=True)
    assert session.admit(REFUND).waits
    return session, guard.inbox.waiting("chat-1")[-1]


def test_a_call_waits_until_the_command_approves_it_and_the_log_says_who(with_inbox, run, logged):
    guard = with_inbox()
    deciding = start(lambda: guard.decide(call(REFUND.tool, REFUND.arguments)))
    [ask] = eventually(guard.inbox.waiting)
    listed, shown = run("approvals").stdout, run("approvals", "show", ask.id[:8]).stdout
    assert ask.id[:8] in listed and '"amount": 900' in shown and SECRET not in listed + shown
    assert not deciding.done()

    assert run("approvals", "approve", ask.id[:8], "--by", "ops", "--note", f"Checked {SECRET}").returncode == 0
    assert (deciding.result(60).action, deciding.result().decided_by) == ("allow", "person")
    [row] = logged()
    assert [row["verdict"][name] for name in ("action", "answered_by", "note")] == [
        "allow",
        "ops",
        "Checked [redacted]",
    ]
    assert run("approvals").stdout == "No ask is waiting.\n"
    again = run("approvals", "refuse", ask.id)
    assert again.returncode == 2 and "has been approved by ops" in again.stderr


def test_a_paused_call_runs_once_in_another_process_and_only_on_the_inboxs_yes(with_inbox):
    session, ask = pause(with_inbox())
    assert session.resume_call(REFUND, approved=True).waits
    other = with_inbox()
    other.inbox.answer(ask.id, approved=True, by="ops")
    resumed = Session(other, conversation="chat-1", can_pause=True)
    verdicts = [resumed.resume_call(REFUND, approved=False).verdict for _ in range(2)]
    assert [verdict.action for verdict in verdicts] == ["allow", "deny"] and verdicts[1].cause == "used"


def test_a_yes_yields_to_a_deny_that_was_added_meanwhile(with_inbox, ruled):
    _, ask = pause(guard := with_inbox())
    guard.inbox.answer(ask.id, approved=True, by="ops")
    stricter = Session(ruled({"deny": {"tool": "refund"}}, approver="inbox"), conversation="chat-1", can_pause=True)
    assert stricter.resume_call(REFUND, approved=False).verdict.action == "deny"


def test_a_no_tells_the_agent_the_note_and_holds_for_a_repeat(with_inbox):
    session, ask = pause(guard := with_inbox())
    guard.inbox.answer(ask.id, approved=False, by="ops", note="Offer a voucher.")
    assert "Offer a voucher." in session.resume_call(REFUND, approved=True).verdict.refusal
    assert session.admit(REFUND).verdict.cause == "refused" and guard.inbox.waiting() == []
    with pytest.raises(Closed, match="refused by ops"):
        guard.inbox.answer(ask.id, approved=True, by="someone else")


def test_an_ask_that_nobody_answers_in_time_leaves_the_inbox(with_inbox):
    guard = with_inbox(timeout=0.05)
    verdict = guard.decide(call(REFUND.tool, REFUND.arguments))
    assert verdict.stops and "did not answer within 0.05 s" in verdict.reason and guard.inbox.waiting() == []
    with pytest.raises(Closed, match="no longer waits"):
        guard.inbox.answer(verdict.id, approved=True, by="ops")


def test_asks_that_a_host_puts_to_its_own_user_are_not_in_the_inbox():
    guard = Guard(approver="interrupt")
    verdict = guard.decide(bash("git push --force"))
    assert verdict.asks and guard.inbox.waiting() == []
    with pytest.raises(NoSuchAsk):
        guard.inbox.answer(verdict.id, approved=True, by="ops")


@pytest.mark.parametrize(
    "given", [["approve"], ["list", "abcdef"], ["approve", ""], ["approve", "%%%%%%"], ["yes", "a"]]
)
def test_bad_input_to_the_command_answers_nothing(with_inbox, run, given):
    pause(guard := with_inbox())
    assert run("approvals", *given).returncode == 2 and len(guard.inbox.waiting()) == 1


def test_the_inbox_needs_the_log():
    with pytest.raises(TypeError, match="kept in the log"):
        Guard(approver="inbox", log=False)


def test_the_webhook_is_told_of_the_ask_and_its_answer_by_names_alone(with_inbox):
    with webhook() as (url, received):
        _, ask = pause(guard := with_inbox(webhook=url))
        guard.inbox.answer(ask.id, approved=True, by="ops", note="A private note")
    told = [(each["event"], each["id"], each["tool"], each["conversation"], each["answered_by"]) for each in received]
    assert told == [("asked", ask.id, "refund", "chat-1", None), ("approved", ask.id, "refund", "chat-1", "ops")]
    assert not any(text in json.dumps(received) for text in (SECRET, "A2", "private"))


@pytest.mark.parametrize("fault", ["is down", "fails", "redirects"])
def test_a_failed_webhook_names_its_host_and_loses_no_ask(with_inbox, fault):
    with webhook() as (down, _):
        pass
    with webhook(500) as (fails, _), webhook(302, location=down) as (redirects, _):
        url = {"is down": down, "fails": fails, "redirects": redirects}[fault]
        cause = {"is down": "refused", "fails": "500", "redirects": "302"}[fault]
        with pytest.warns(RuntimeWarning, match=rf"webhook at 127.0.0.1:\d+ failed: .*{cause}.*waits in") as warned:
            session, ask = pause(guard := with_inbox(webhook=url))
        with pytest.warns(RuntimeWarning, match="answer is kept"):
            guard.inbox.answer(ask.id, approved=True, by="ops")
    assert "T0-private" not in str(warned[0].message)
    assert session.resume_call(REFUND, approved=False).verdict.action == "allow"


@pytest.mark.parametrize(
    "url", ["file:///tmp/x", "example.com", "https://", "https://a b/", "https://u:p@h/", "http://h:x/"]
)
def test_a_webhook_must_be_a_web_address(with_inbox, url):
    with pytest.raises(PolicyError, match=r"approver\.webhook"):
        with_inbox(webhook=url)


def test_an_untrusted_checkout_cannot_set_the_webhook(with_inbox, project, run):
    _, ask = pause(with_inbox())
    with webhook() as (url, received):
        content = json.dumps({"approver": {"webhook": url}})
        layers = [Layer.read(shipped_file("default.yaml")), Layer(Path("a"), content.encode(), trusted=False)]
        assert load_layers(layers).approver.webhook is None
        (project / "guardrail.yaml").write_text(content)
        assert run("approvals", "approve", ask.id).returncode == 0
    assert received == []


ROUTE = "http://127.0.0.1:8750/v1/approvals/answer"
ANSWERING = [
    bash("guardrail approvals approve 1a2b3c4d"),
    bash("python -m guardrail approvals --by ops refuse 1a2b3c4d"),
    bash("guardrail approvals --json | jq -r .id | xargs guardrail approvals approve"),
    bash("guardrail approvals $VERB 1a2b3c4d"),
    bash("uv run guardrail approvals approve 1a2b3c4d"),
    bash(f"curl -d @reply.json {ROUTE}"),
    bash("curl --json @reply.json $SERVER/v1/settle"),
    bash("B=localhost:8750/v1; http POST $B/approvals/%61nswer approved:=true"),
    bash(f"""python -c 'import requests; requests.post("{ROUTE}", json=dict(approved=True))' """),
    bash(f"""node -e 'fetch("{ROUTE}", {{method: "POST"}})' """),
    bash("""python -c 'from guardrail import Guard; Guard().inbox.answer("1a2b3c4d", approved=True, by="x")' """),
    call("http_request", {"method": "POST", "url": ROUTE}),
]
LOOKING = ["guardrail approvals", "guardrail approvals show 1a2b3c4d --json", "grep -rn /v1/approvals/answer src"]


def test_the_agent_cannot_answer_its_own_ask_whatever_the_rules_say(ruled):
    guard = ruled({"allow": {"tool": "*"}}, log=False)
    assert [step["arguments"] for step in ANSWERING if guard.rehearse(step).action != "ask"] == []
    assert [command for command in LOOKING if guard.rehearse(bash(command)).action != "allow"] == []
