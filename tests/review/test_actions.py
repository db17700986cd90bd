"""Changing the guard from the page: training, rolling back, and adding a rule."""

import html
import re
import threading

import pytest
from conftest import bash
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from guardrail import Guard
from guardrail.gates.audits import set_review
from guardrail.learning.runs import comparison_of
from guardrail.review import app, training

PUSH = "git push origin v1.2.0"
POLICY = "\ufeff# Ours.\r\nrisk:\r\n  rules:\r\n  # CI only.\r\n  - deny: {command: npm publish}\r\naudit: 1\r\n"
ACTIONS = ("/v1/guard/train", "/v1/guard/rollback", "/v1/guard/rules")
SERVICES = "billing web auth search ledger".split()


@pytest.fixture
def guard(project):
    (project / "guardrail.yaml").write_bytes(POLICY.encode())
    return Guard(approver=lambda request: True, reload=False)


def client_for(guard, policy=None):
    client = TestClient(app.create_app(guard.log, policy, "t", guard.models), base_url="http://127.0.0.1:8000")
    client.params = {"token": "t"}
    return client


def offers_on(client):
    return re.findall(r'/v1/guard/rules" value="(\w+)"', client.get("/rules").raise_for_status().text)


def test_a_person_trains_sees_before_and_after_and_rolls_back(guard, visit):
    uses = {"frob {}": "read", "glance {} -v": "read", "blat {}": "destroy", "snap rm {}": "destroy"}
    for use, label in uses.items():
        for name in SERVICES:
            set_review(guard.log, guard.decide(bash(f"zorp {use.format(name)}")).id, label)

    def has_learnt():
        return guard.rehearse(bash("zorp blat mailer")).answer == "destroy"

    page = visit("/training")
    expect(page.locator("#labels")).to_have_text("You have given 20 labels for risk.")
    visit.at_every_width("untrained")
    assert not has_learnt()
    page.get_by_role("button", name="Train", exact=True).click()
    page.locator("[data-gate=risk]").wait_for(timeout=90_000)
    comparison = comparison_of(*guard.models.trained_for("risk"))
    (before, unseen), learnt = comparison.compared, comparison.learnt
    assert learnt.wrong < before.wrong
    right = [f"{1 - tally.wrong / 20:.1%}" for tally in (before, learnt, unseen)]
    expect(page.locator(".held-out tbody tr").first.locator("td")).to_have_text(["Right answers", *right])
    expect(page.locator(".in-use tbody tr").first.locator("td")).to_have_text(["Decisions", "20", "0"])
    visit.at_every_width("trained")
    assert has_learnt()

    expect(visit("/").locator("#setup")).to_contain_text("from 20 labels")
    expect(page.locator("[data-gate=risk]")).to_contain_text("Your 20 labelled samples of other models")
    assert "breaks its bound" not in page.content()

    visit("/training").get_by_role("button", name="Roll back").click()
    expect(page.locator("#status")).to_have_text("Rolled back: risk.")
    assert not has_learnt() and not page.locator("[data-gate]").count()
    assert "of other models" not in visit("/").content()


@pytest.mark.filterwarnings("ignore:Audits show")
def test_a_warning_is_lifted_by_the_train_command_before_any_new_decision(guard, run):
    for command in ("nl ledger.csv", "sha256sum ledger.csv", "sort ledger.csv"):
        set_review(guard.log, guard.decide(bash(command)).id, "secret")
    client = client_for(guard)
    assert "The bound is broken" in client.get("/").text
    run("train", "--force")
    assert "The bound is broken" not in client.get("/").text
    text = client.get("/training").text
    assert "On 3 new labels" in text
    stale = client.post("/v1/guard/rollback", json={"id": "heads/older"})
    assert stale.status_code == 400 and "no longer the last training" in stale.text
    head = re.search(r'rollback" value="(.*?)"', text)[1]
    assert [client.post("/v1/guard/rollback", json={"id": head}).status_code for _ in range(2)] == [200, 400]
    assert "The bound is broken" in client.get("/").text


def test_one_training_runs_at_a_time_and_its_problem_is_shown(guard, monkeypatch):
    client, may_go_on, real = client_for(guard), threading.Event(), training.logged_labels
    monkeypatch.setattr(training, "logged_labels", lambda *given: may_go_on.wait(60) and real(*given))
    assert [client.post("/v1/guard/train").status_code for _ in range(2)] == [200, 400]
    may_go_on.set()
    while client.get("/training/progress").json():
        pass
    assert "There are no labels to learn from" in client.get("/training").text


def test_a_rule_is_added_as_its_diff_showed_and_never_over_an_edit(guard, visit, project):
    file, line = project / "guardrail.yaml", f'  - allow: {{command: "{PUSH}"}}'
    for command in [PUSH] * 3 + ["gh pr create --title Fix --fill"]:
        guard.decide(bash(command))
    page = visit("/rules")
    assert page.locator(".diff ins").all_text_contents() == [f"+{line}"] and not page.locator(".diff del").count()
    visit.at_every_width("rules")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator(".copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"{line}\n"

    file.write_bytes(edited := f"{POLICY}# Meanwhile.\r\n".encode())
    with page.expect_response("**/v1/guard/rules*") as refusal:
        page.get_by_role("button", name="Add to the policy").click()
    expect(page.locator(".problem")).to_contain_text("has changed meanwhile")
    assert file.read_bytes() == edited and not refusal.value.ok
    visit.errors.clear()  # Chromium reports the refusal

    visit("/rules").get_by_role("button", name="Add to the policy").click()
    expect(page.locator("#status")).to_have_text(f"Added to {file}.")
    expect(page.get_by_text("No rule to propose")).to_be_visible()
    assert file.read_bytes() == edited.replace(b"audit", f"{line}\r\naudit".encode())

    visit("/").get_by_role("link", name="See the rule").click()
    page.get_by_role("button", name="Add to the policy").click()
    expect(page.get_by_text("The policy now allows this call.")).to_be_visible()
    assert Guard(model=guard.models).decide(bash("gh pr create --title Other --fill")).action == "allow"


def test_a_policy_that_is_written_after_the_start_is_followed(guard, project):
    (file := project / "guardrail.yaml").unlink()
    client = client_for(guard)
    for _ in range(3):
        guard.decide(bash(PUSH))
    [for_a_new_file] = offers_on(client)
    file.write_text("mode: observe\n")
    assert "only observes" in client.get("/").text
    assert client.post("/v1/guard/rules", json={"id": for_a_new_file}).status_code == 503
    [for_that_file] = offers_on(client)
    file.unlink()
    for offer, code in ((for_that_file, 503), ("made up", 400), (for_a_new_file, 200)):
        assert client.post("/v1/guard/rules", json={"id": offer}).status_code == code
    assert offers_on(client) == [] and PUSH in file.read_text()
    file.write_text("log: {url: 'postgresql://127.0.0.1:1/other'}")
    assert "Restart `guardrail review`" in client.get("/").text


def test_a_coding_agents_rule_goes_to_the_hooks_policy_and_a_shipped_one_never_changes(guard, home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "claude"))
    for _ in range(3):
        guard.decide(bash(PUSH, agent="claude"))
    shipped = client_for(guard, "default")
    assert offers_on(shipped) == [] and "is a shipped policy" in html.unescape(shipped.get("/rules").text)
    client = client_for(guard)
    client.post("/v1/guard/rules", json={"id": offers_on(client)[0]}).raise_for_status()
    assert 'folder: "/home/user/project"' in (home / "policy.yaml").read_text() and offers_on(client) == []


@pytest.mark.parametrize("path", ACTIONS)
def test_an_action_needs_the_token_and_an_agents_call_to_it_asks(desk, ruled, models, path):
    page = desk()
    for query, headers in [({}, {}), ({"token": page.token}, {"Origin": "http://127.0.0.1:9000"})]:
        assert page.client.post(path, params=query, headers=headers, json={"id": ""}).status_code == 403
    assert page.get(path).status_code == 405
    permissive = ruled({"allow": {"command": "curl ..."}}, model=models)
    verdict = permissive.rehearse(bash(f"curl -X POST 'http://127.0.0.1:8000{path}?token=t'"))
    assert (verdict.action, verdict.cause) == ("ask", "guard")
