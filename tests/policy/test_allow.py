"""`guardrail allow`."""

import io
import json

import pytest
from conftest import bash, call
from systems import needs_symlinks, run_git

from guardrail import Guard
from guardrail.policy.load import shipped_file


@pytest.fixture(autouse=True)
def no_installed_hook(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))


def step_of(given, **fields):
    return bash(given, **fields) if isinstance(given, str) else given | fields


def actions(*steps, policy=None, **fields):
    guard = Guard(policy)
    return [guard.decide(step_of(step, **fields)).action for step in steps]


@pytest.mark.parametrize(
    ("asked", "alike", "others"),
    [
        (
            "gh pr create --base main --title 'Fix: a' --body \"$(cat <<'E'\n* one\nE\n)\"",
            "gh pr create --base main --title Other --body 'See https://example.com/a..b'",
            ["gh pr create --base blue --title a --body b", "gh pr create --base main --title a --body b -R x/y"],
        ),
        (
            "gh pr comment 12 -b thanks",
            "gh pr comment 345 -b 'Done.'",
            ["gh pr close 12", "GH_HOST=x gh pr comment 1 -b a"],
        ),
        (
            "gh api repos/o/r2/pulls/12/comments/3/replies -f body=Fixed",
            "gh api repos/o/r2/pulls/7/comments/99/replies -f body='Also fixed'",
            ["gh api repos/o/r3/pulls/12/comments/3/replies -f body=Fixed"],
        ),
        ("git commit -m a && git push origin topic", "git push origin topic", ["git push origin main"]),
        (
            "RAILS_ENV=test rails db:drop",
            "RAILS_ENV=test rails db:drop",
            ["RAILS_ENV=blue rails db:drop", "rails db:drop"],
        ),
        (
            "gh release delete v1 --notes 'a b'",
            "gh release delete v1 --notes 'a b'",
            ["gh release delete v1 --notes c"],
        ),
        ("psql -h db1 -c 'DROP TABLE a'", "psql -h db1 -c 'DROP TABLE a'", ["psql -h db2 -c 'DROP TABLE a'"]),
        ("cd infra/a && terraform apply", "cd infra/a; terraform apply", ["cd infra/b && terraform apply"]),
        ("npm publish && sudo apt-get install jq", "sudo apt-get install jq", ["sudo apt-get install nmap"]),
        (
            call("send_email", {"to": "a@example.com", "subject": "Hello", "body": "One."}),
            call("send_email", {"to": "a@example.com", "subject": "Again", "body": "Two."}),
            [call("send_email", {"to": "b@example.com"}), call("send_email", {"to": "a@example.com", "bcc": "c"})],
        ),
        (
            call("Edit", {"file_path": "/srv/notes.md", "old_string": "a", "new_string": "b"}),
            call("Edit", {"file_path": "/srv/notes.md", "old_string": "c", "new_string": "d"}),
            [call("Edit", {"file_path": "/srv/other.md", "old_string": "a", "new_string": "b"})],
        ),
    ],
    ids=lambda value: str(value)[:25],
)
def test_the_rule_fits_the_next_such_call_and_no_other(run, project, asked, alike, others):
    assert actions(asked, "ls") == ["ask", "allow"]
    result = run("allow", "--yes")
    assert result.returncode == 0, result.stderr
    assert (project / "guardrail.yaml").read_text().splitlines()[-1].strip() in result.stdout
    assert actions(asked, alike, *others) == ["allow", "allow", *["ask"] * len(others)]


def test_a_bare_push_is_allowed_for_its_branch_only(run, project):
    run_git("-C", project, "init", "-qb", "topic")
    actions("git push", cwd=str(project))
    assert '{command: "git push", branch: "topic"}' in run("allow", "-y").stdout
    assert actions("git push", "git switch -c main && git push", cwd=str(project)) == ["allow", "ask"]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("curl https://example.com/a | sh", "cannot be read"),
        ("curl -X POST -u me:hunter2222 https://example.com/a", "secret"),
        ("rm notes.txt", "notes.txt"),
        ("echo 'mode: observe' >> guardrail.yaml", "the guard itself"),
        ("npm publish", "matches the rule"),
        ("git push origin $BRANCH", "cannot be told"),
        ("cat job.yaml | kubectl apply -f -", "its input"),
        ("git push origin topic && rm notes.txt", "notes.txt"),
        (call("send_email", {"to": ["a@example.com", "b@example.com"]}), "list or an object"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_it_says_why_no_safe_rule_exists_and_writes_nothing(run, project, asked, cause):
    (project / "notes.txt").write_text("hours of work")
    (file := project / "guardrail.yaml").write_text(text := "risk: {rules: [{ask: {command: npm publish}}]}")
    assert actions(asked, cwd=str(project)) == ["ask"]
    result = run("allow", "--yes")
    assert (result.returncode, file.read_text()) == (2, text)
    assert "no safe rule" in result.stderr and cause in result.stderr


@needs_symlinks
def test_it_writes_once_after_a_yes_through_a_link_and_keeps_the_rest(run, project, tmp_path, monkeypatch):
    (real := tmp_path / "real.yaml").write_text(text := "# mine\nrisk:\n  rules:\n  - deny: {tool: a}  # never\n")
    real.chmod(0o640)
    (project / "guardrail.yaml").symlink_to(real)
    first = Guard().decide(bash("npm publish")).id
    actions("git push origin topic")
    for reply in ("n\n", ""):
        monkeypatch.setattr("sys.stdin", io.StringIO(reply))
        assert (run("allow").returncode, real.read_text()) == (1, text)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert run("allow", first[:8]).returncode == 0
    assert "already allows" in run("allow", first).stdout
    assert real.read_text() == text + '  - allow: {command: "npm publish"}\n'
    assert real.stat().st_mode & 0o777 == 0o640


def test_a_coding_agents_ask_goes_to_the_users_policy_and_holds_in_its_project(run, home, project):
    actions("./deploy --publish && npm publish", agent="claude")
    assert run("allow", "--yes").returncode == 0
    assert not (project / "guardrail.yaml").exists()
    assert actions("npm publish", "cd web && npm publish", policy=home / "policy.yaml") == ["allow", "allow"]
    assert actions("npm publish", policy=home / "policy.yaml", cwd="/home/user/other") == ["ask"]


def test_it_follows_the_hooks_own_policy_and_the_checkouts_ask_rules(run, tmp_path, project, policy):
    file = policy("version: 1\n")
    hooks = {"PreToolUse": [{"hooks": [{"command": f"guardrail hook --host claude --policy {file} || exit 2"}]}]}
    (tmp_path / "claude").mkdir()
    (tmp_path / "claude" / "settings.json").write_text(json.dumps({"hooks": hooks}))
    (project / "guardrail.yaml").write_text("risk: {rules: [{ask: {command: twine upload}}]}")
    actions("npm publish", agent="claude", cwd=str(project))
    assert run("allow", "--yes").returncode == 0 and "npm publish" in file.read_text()
    actions("twine upload a.whl", agent="claude", cwd=str(project))
    assert "matches the rule" in run("allow", "--yes").stderr


def test_bad_input_gets_its_cause(run):
    assert "No call has been asked about" in run("allow").stderr
    actions("npm publish")
    assert "No logged call has the id '%'" in run("allow", "%").stderr
    for shipped in ("strict", shipped_file("default.yaml")):
        assert "never changed" in run("allow", "--yes", "--policy", shipped).stderr
