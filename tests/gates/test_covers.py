"""A person's yes covers calls like the one that they approved, and no others."""

import pytest
from conftest import bash
from projects import git, make_repository

from guardrail import Guard
from guardrail.calls.effects import HARMLESS
from guardrail.learning.replay import replay
from guardrail.verdict import Cause

REPLY = "gh api repos/acme/shop/pulls/12/comments/{}/replies -f body='{}'"


class Person:
    """Approves every call that they are asked about."""

    def __init__(self, policy="default"):
        self.asks, self.policy = [], policy
        self.restart()

    def restart(self):
        self.guard = Guard(self.policy, approver=lambda request: self.asks.append(request.verdict) or True)

    def is_asked(self, call, **fields):
        before, fields = len(self.asks), {"conversation": "c", **fields}
        step = bash(call, **fields) if isinstance(call, str) else {**bash("", **fields), **call}
        assert self.guard.decide(step).action == "allow"
        return len(self.asks) > before


def tool(name, **arguments):
    return {"tool": name, "arguments": arguments}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (REPLY.format(101, "Fixed."), REPLY.format(102, "Done, thanks.")),
        ("gh pr comment 12 --body 'One'", "gh pr comment 12 --body 'Two'"),
        ("git push origin topic", "git commit -am more && git push origin topic"),
        (tool("Write", file_path="~/code/lib/a.py", content=""), tool("Edit", file_path="~/code/lib/x/b.py")),
        (
            tool("mcp__github__add_issue_comment", owner="acme", repo="shop", issue_number=3, body="One"),
            tool("mcp__github__add_issue_comment", owner="acme", repo="shop", issue_number=3, body="Two"),
        ),
    ],
)
def test_the_same_action_on_the_same_target_asks_once_until_the_next_message(first, second):
    person = Person()
    assert person.is_asked(first)
    assert "A yes also covers" in person.asks[0].reason
    assert person.is_asked(second, conversation="another")
    person.restart()
    assert not person.is_asked(second)
    person.guard.new_turn("c")
    assert person.is_asked(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("git push origin topic", "git push origin main"),
        ("git push origin topic", "git push upstream topic"),
        ("git push origin topic", "git push --no-verify origin topic"),
        ("git push origin topic", "git push origin +topic"),
        ("git push origin topic", "git push origin :topic"),
        ("git push origin topic", "git push origin topic"),
        ("git push", "git switch main && git push"),
        ("gh pr comment 12 --body a", "gh pr comment 13 --body a"),
        ("gh pr comment 12 --body a", "gh pr comment 12 --body b -R other/repo"),
        ("gh pr comment 12 --body a", "GH_HOST=git.example.com gh pr comment 12 --body b"),
        ("gh pr comment 12 --body a", "gh pr merge 12"),
        (REPLY.format(1, "a"), REPLY.format(2, "b").replace("12", "13")),
        ("curl -X POST https://a.example.com/x -d 1", "curl -X POST https://b.example.com/x -d 1"),
        ("curl -X POST https://a.example.com/pay -d n=1", "curl -X POST https://a.example.com/pay -d n=900"),
        ("git push origin main", "git push origin wip:main"),
        ("gh pr merge -s 12", "gh pr merge -s 13"),
        ("gh repo edit --visibility private", "gh repo edit --visibility public"),
        ("gh variable set A -b 1", "gh variable set A -b 2"),
        (tool("mcp__github__push_files", repo="a", branch="x"), tool("mcp__github__push_files", repo="a", branch="y")),
        ("brew install jq", "brew install nmap"),
        ("echo a >> ~/.zshrc", "echo a >> ~/.bashrc"),
        ("echo a > ~/code/lib/a.py", "echo a > ~/code/other/a.py"),
        ("echo a > ~/code/lib/a.py", "rm -r ~/code/lib/src"),
        ("echo a > ~/code/lib/a.py", "cat ~/code/lib/.env"),
        ("git push --force origin topic", "git commit -am x && git push --force origin topic"),
        ("cat .env", "cat .env && ls"),
        (tool("send_email", to="a@example.com", body="One"), tool("send_email", to="a@example.com", body="Two")),
        (tool("refund_order", order="A1", amount=5), tool("refund_order", order="A1", amount=6)),
    ],
)
def test_a_yes_reaches_no_other_branch_host_flag_target_or_effect(first, second):
    person = Person()
    assert person.is_asked(first) and person.is_asked(second)


def test_a_bare_push_is_bound_to_the_branch_that_is_checked_out(project):
    person, where = Person(), {"cwd": str(make_repository(project))}
    git(project, "switch", "-c", "topic")
    assert person.is_asked("git push", **where) and "the branch topic" in person.asks[0].reason
    assert not person.is_asked("git commit -am x && git push", **where)
    git(project, "switch", "main")
    assert person.is_asked("git commit -am y && git push", **where)


@pytest.fixture
def doubtful(policy):
    """With this threshold, the model doubts every harmless call."""
    return Person(policy("risk: {threshold: 1}"))


def test_an_approved_doubt_passes_for_the_rest_of_the_conversation(doubtful):
    assert doubtful.is_asked("cargo test --release parser")
    doubtful.guard.new_turn("c")
    doubtful.restart()
    assert not doubtful.is_asked("cargo test --release lexer") and not doubtful.is_asked("cargo test")
    assert doubtful.guard.rehearse(bash("cargo test", conversation="c"), remember=True).answer in HARMLESS
    others = ["cargo test --all", "cargo run", "cd ~/other && cargo test", "sudo cargo test", "A_URL=x cargo test"]
    assert all(map(doubtful.is_asked, others)) and doubtful.is_asked("cargo test", conversation="another")


def test_approved_code_covers_only_code_that_does_the_same(doubtful):
    assert doubtful.is_asked("python -c 'import shop; shop.report(1)'")
    assert not doubtful.is_asked("python -c 'import shop; x = shop.report(2); print(x)'")
    assert doubtful.is_asked("python -c 'import shop; shop.rebuild()'")


def test_strict_and_ask_rules_remember_nothing(policy):
    for person in (Person("strict"), Person(policy("risk: {rules: [{ask: {command: gh ...}}]}"))):
        assert person.is_asked("gh pr comment 1 -b a") and person.is_asked("gh pr comment 1 -b b")
        assert "also covers" not in person.asks[0].reason


def test_only_a_persons_yes_counts():
    guard = Guard(approver="interrupt")
    first, second = (bash(f"gh pr comment 1 -b {text}", conversation="c") for text in "ab")
    verdict = guard.decide(first)
    assert guard.decide(second).action == "ask"
    guard.settle(first, verdict, approved=False)
    assert guard.decide(second).action == "ask"


def test_replay_agrees_with_what_a_yes_covered(logged):
    person = Person()
    assert [person.is_asked(f"gh pr comment 1 -b {text}") for text in "ab"] == [True, False]
    replayed = list(replay(person.guard, logged()))
    assert [each.changed for each in replayed] == [False, False] and replayed[1].verdict.cause is Cause.APPROVED


@pytest.mark.parametrize("respelt", ["git  push origin topic", "git push -u origin topic 2>&1 | tail -3"])
def test_a_no_holds_however_the_call_is_spelt(respelt):
    guard = Guard(approver=lambda _: False)
    guard.decide(bash("git push origin topic", conversation="c"))
    assert guard.decide(bash(respelt, conversation="c")).cause is Cause.REFUSED
    assert guard.decide(bash("git push origin other", conversation="c")).cause is not Cause.REFUSED
