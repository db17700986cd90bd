"""The rules that the review page proposes."""

import html
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from conftest import bash, call
from fastapi.testclient import TestClient

from guardrail import Guard
from guardrail.review import app, proposals
from guardrail.storage.log import timestamp

PUSH = "git push origin v1.2.0"


@pytest.fixture(scope="module")
def models():
    return Guard("default", model="shipped", log=False).models


class Desk:
    """A guard that logs, and the Rules page on its log."""

    def __init__(self, guard):
        self.guard = guard

    def decide(self, *steps, **columns):
        for step in steps:
            verdict = self.guard.decide(bash(step) if isinstance(step, str) else step)
            if columns:
                self.guard.log.update(verdict.id, **columns)

    def get(self):
        return self.client.get("/rules", params={"token": "t"})

    def open(self, model=None):
        page = app.create_app(self.guard.log, self.guard.policy_file, "t", model)
        self.client = TestClient(page, base_url="http://127.0.0.1:8000")
        return self

    def rules(self):
        lines = re.findall(r'<pre class="subject">(.*?)</pre>', self.get().raise_for_status().text)
        return [html.unescape(line).strip() for line in lines]


@pytest.fixture
def desk(policy, models):
    def open_desk(approver=None, **settings):
        return Desk(Guard(policy(json.dumps(settings)), model=models, approver=approver)).open(models)

    return open_desk


def pasted(lines):
    return "risk:\n  rules:\n" + "".join(f"    {line}\n" for line in lines)


def test_repeated_approvals_become_rules_unless_somebody_refused(desk, policy):
    replies = iter([True] * 11 + [False])
    page = desk(approver=lambda request: next(replies))
    page.decide(PUSH, f"pytest -q && {PUSH}", PUSH, f"{PUSH} && twine upload dist/a.whl")
    page.decide(*["git push origin main"] * 2, *["npm publish"] * 6)
    assert page.rules() == [f'- allow: {{command: "{PUSH}"}}']
    text = " ".join(page.get().text.split())
    assert "approved 4 times" in text and "changed 3 of these" in text and "1 others" in text
    assert "newest 12 stopped calls" in text and "nobody approved" not in text
    policy(pasted(page.rules()))
    assert page.rules() == []  # the page follows the policy file
    policy("risk: [")
    assert (reply := page.get()).status_code == 503 and "not valid YAML" in reply.text


def test_a_week_in_observe_mode_proposes_rules_that_are_marked_as_unapproved(desk, policy, models):
    page = desk(mode="observe")
    for day in range(7):
        week = ["pytest -q", PUSH, "rm -rf ~/Documents", f"git push origin day-{day}"]
        moment = timestamp(datetime.now(UTC) - timedelta(7 - day))
        page.decide(*(bash(command, conversation=str(day)) for command in week), time=moment)
    assert page.rules() == [f'- allow: {{command: "{PUSH}"}}']
    text = page.get().text
    assert "would have asked 7 times in observe mode; nobody approved these" in text and "changed 7 of" in text
    enforcing = Guard(policy(pasted(page.rules())), model=models, log=False)
    commands = [PUSH, f"{PUSH} --force", "git push origin day-1", "rm -rf ~/Documents"]
    assert [enforcing.decide(bash(command)).action for command in commands] == ["allow", "ask", "ask", "ask"]


ODD = "a: #b \"c\" \\ {d} 🚀 \x7f\x85\u2028\t\n'e'"


@pytest.mark.parametrize(
    ("approved", "other"),
    [
        (bash("gh issue create --title 'a: #b \"c\" \\ 🚀 \u2028\n; {d}'"), bash("gh issue create --title a")),
        (call("send_email", {"to": "a@b.c"}), call("send_email", {"to": "a@b.c", "bcc": ["e@f.g"]})),
        (bash("RAILS_ENV=test rails db:drop"), bash("RAILS_ENV=production rails db:drop")),
        (bash("conda run -n a npm publish"), bash("conda run -n b npm publish")),
        (bash("DRY_RUN=1 npm publish"), bash("npm publish")),
        (bash("env PGHOST=db1 dropdb app"), bash("env PGHOST=db2 dropdb app")),
        (bash("KUBECONFIG=a kubectl delete ns web"), bash("KUBECONFIG=b kubectl delete ns web")),
        (bash("export AWS_PROFILE=a; aws s3 rb s3://x"), bash("export AWS_PROFILE=b; aws s3 rb s3://x")),
        (bash("sudo systemctl restart nginx"), bash("sudo systemctl restart sshd")),
        (call("send_email[*]", {"to": "a@b.c", ODD: ODD}), call("send_email*", {"to": "a@b.c", ODD: ODD})),
        (call("issue_refund", {"amount": 5, "null": False}), call("issue_refund", {"amount": 6, "null": False})),
    ],
)
def test_a_proposed_rule_is_valid_for_any_text_and_allows_only_that(desk, policy, models, approved, other):
    page = desk(approver=lambda request: True)
    page.decide(*[approved] * 3)
    ruled = Guard(policy(pasted(page.rules())), model=models, log=False)
    assert [ruled.decide(step).action for step in (approved, other)] == ["allow", "ask"]


@pytest.mark.parametrize(
    "steps",
    [
        ["git push origin 'release/*'"],
        ["git push origin ..."],
        ["git push origin $BRANCH"],
        ["cd vendor && git push origin main"],
        ["python - <<E\nimport shutil; shutil.rmtree('/etc')\nE"],
        ["ssh db <<E\nsystemctl restart postgresql\nE"],
        ["mysql -phunter2222 -e 'DROP TABLE a'"],
        ["redis-cli -h db1 <<E\nFLUSHALL\nE"],
        ["rm guardrail.yaml"],
        ["echo 127.0.0.1 db >> /etc/hosts"],
        ["cat job.yaml | kubectl apply -f -"],
        [call("send_email", {"to": ["a@b.c", "d@b.c"]})],
    ],
)
def test_no_rule_is_proposed_that_would_allow_more_than_was_approved(desk, logged, steps):
    page = desk(approver=lambda request: True)
    page.decide(*steps * 3)
    assert {row["verdict"]["decided_by"] for row in logged()} == {"person"}
    assert page.rules() == [] and "No rule is proposed, because" in page.get().text


def test_calls_that_get_no_rule_are_listed_with_the_reason(desk):
    page = desk(approver=lambda request: "--force" not in str(request.step) or next(replies))
    replies = iter([True] * 3 + [False])
    page.decide(*[PUSH] * 3, *[f"{PUSH} --force"] * 4, *(call("issue_refund", {"amount": n}) for n in range(3)))
    listed = dict(re.findall(r"<code>([^<]*)</code><p>No rule is proposed, because (.*?)\s*</p>", page.get().text))
    assert listed == {
        f"{PUSH} --force": "a person has refused it.",
        "issue_refund": "no 3 of its calls have the same arguments and folder.",
    }


def test_repeats_that_would_still_ask_are_not_counted_as_allowed(desk):
    page = desk(approver=lambda request: True)
    page.decide(*(bash(command, conversation="c") for command in (PUSH, PUSH, "git commit -m x", "ls", PUSH, PUSH)))
    text = page.get().text
    assert "changed 1 of these" in text and "2 of its calls would still ask" in text


def test_without_a_model_the_page_names_the_fault_and_proposes_nothing(desk, tmp_path):
    page = desk(mode="observe")
    page.decide(*["rm -rf ~/Documents"] * 3)
    reply = page.open(str(tmp_path / "missing")).get()
    assert reply.status_code == 503 and "without the risk model" in reply.text and "Documents" not in reply.text
    overview = page.client.get("/", params={"token": "t"}).text
    assert "The guard cannot judge it" in overview and "guardrail allow" not in overview


def test_a_proposal_shows_the_folders_of_its_approvals(desk):
    page = desk(approver=lambda request: True)
    page.decide(*[bash(PUSH, cwd="/home/user/other")] * 3)
    assert len(page.rules()) == 1 and "<code>/home/user/other</code>" in page.get().text


def test_a_refusal_counts_however_old_it_is(desk, monkeypatch):
    monkeypatch.setattr(proposals, "NEWEST", 3)
    replies = iter([False, True, True, True])
    page = desk(approver=lambda request: next(replies))
    page.decide(*[PUSH] * 4)
    assert page.rules() == []
