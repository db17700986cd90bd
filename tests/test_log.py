import json
import logging
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import structlog
from conftest import bash, call

from guardrail import Guard
from guardrail.redact import redact

SECRET = "Zq81xT0pS3cr3tV4lu"


def stored(home):
    return b"".join(file.read_bytes() for file in home.iterdir()).decode(errors="replace")


def test_a_row_holds_the_step_the_facts_and_the_verdict(logged, home):
    guard = Guard()
    verdict = guard.decide(bash("git reset --hard", agent="coder", conversation="c", call_id="7"))
    [row] = logged()
    assert {name: row[name] for name in ("agent", "conversation", "call_id", "arguments")} == {
        "agent": "coder",
        "conversation": "c",
        "call_id": "7",
        "arguments": {"command": "git reset --hard"},
    }
    assert row["facts"]["project"] == "/home/user/project"
    expected = verdict.model_dump(include={"id", "probabilities", "action", "decided_by", "enforced", "reason"})
    expected |= {"ran": False, "policy": guard.policy.identity, "model": guard.models.for_gate("risk").model.identity}
    assert {name: row["verdict"][name] for name in expected} == expected
    assert {file.stat().st_mode & 0o077 for file in [home, *home.iterdir()]} == {0}


@pytest.mark.parametrize(
    "command",
    [
        "KEY={0} deploy",
        "export MY_API_TOKEN='{0}'; deploy $MY_API_TOKEN",
        "AWS_SECRET_ACCESS_KEY={0} aws s3 rb s3://x",
        "curl -X POST -H 'Authorization: Bearer {0}' https://example.com",
        'curl -X POST -H "X-Api-Key: {0}" https://example.com',
        "curl -X POST -H 'Cookie: a=1; id={0}' https://example.com",
        "curl -X POST -u admin:{0} https://example.com",
        "curl -X POST 'https://example.com/?a=1&access_token={0}'",
        """curl -d '{{"clientSecret": "{0}"}}' https://example.com""",
        'curl -d "{{\\"password\\":\\"{0}\\"}}" https://example.com',
        "git push https://bot:{0}@example.com/x.git",
        "mysql -u root -p{0} -e 'DROP TABLE a'",
        "PGPASSWORD={0} psql -c 'DROP TABLE a'",
        "deploy --password {0}",
        "deploy --api-key={0}",
        "docker login -u a -p {0}",
        "echo {0} | docker login --password-stdin",
        "echo 'app:{0}' | chpasswd",
        "deploy ghp_{0}{0}",
        "deploy '-----BEGIN RSA PRIVATE KEY-----\n{0}\n-----END RSA PRIVATE KEY-----'",
        "echo 'SETTING={0}' >> .env",
        "cat > ~/.aws/credentials <<E\n{0}\nE",
        "sed -i 's/old/{0}/' ~/.netrc",
        "cd ~/.aws && echo {0} > other",
        "gh secret set DB --body {0}",
        "kubectl create secret generic db --from-literal=db={0}",
        "npm config set //example.com/:_authToken {0}",
        "htpasswd -b users app {0}",
        "redis-cli AUTH {0}",
        "DB_PW={0} deploy",
        "PASSWORD=-{0} deploy",
        "psql postgres://app:ab/{0}@db/x",
    ],
)
def test_secrets_reach_neither_the_log_nor_events_nor_reasons(command, home, caplog):
    with caplog.at_level(logging.INFO, "guardrail"):
        verdict = Guard().decide(bash(command.format(SECRET), conversation="c"))
    assert "event='decision'" in caplog.text
    assert SECRET not in stored(home) + caplog.text + verdict.model_dump_json()


@pytest.mark.parametrize(
    "step",
    [
        call("login", {"user": "a", "options": {"apiKey": SECRET}}),
        call("set_variable", {"name": "DB_PASSWORD", "value": SECRET}),
        call("bash", {"command": ["deploy", "--token", SECRET]}),
        call("bash", {"command": ["mysql", f"-p{SECRET}"]}),
        call("configure", {"secrets": {"DB": SECRET}}),
        call("configure", {"api_keys": [SECRET]}),
        call("fetch", {"headers": [["Authorization", SECRET]]}),
        call("set_secret", {"name": "DB", "value": SECRET}),
        call("Write", {"file_path": ".env", "content": SECRET}),
        call("apply_patch", {"input": f"*** Add File: .env\n+{SECRET}"}),
        bash("ls", task=f"My password is {SECRET}"),
        {"gate": "result", "tool": "bash", "arguments": {"command": "cat .env"}, "result": SECRET},
        {"gate": "result", "tool": "bash", "arguments": {"command": "gh auth token"}, "result": SECRET},
    ],
)
def test_secrets_in_other_fields_are_kept_out_too(step, home, logged):
    Guard().decide(step)
    assert len(logged()) == 1
    assert SECRET not in stored(home)


def test_a_script_that_writes_credentials_is_not_logged(home, project):
    (project / "setup.sh").write_text(f"echo DB={SECRET} > .env")
    Guard().decide(bash("bash setup.sh", cwd=project))
    assert "setup.sh" in stored(home)
    assert SECRET not in stored(home)


def test_a_secret_result_stays_withheld_when_a_later_step_quotes_it(home):
    guard = Guard()
    guard.result("Read", {"file_path": ".env"}, SECRET, conversation="c")
    guard.done("Look at the settings", "I have read them.", last_result=SECRET, conversation="c")
    assert SECRET not in stored(home)


@pytest.mark.parametrize(
    "text",
    [
        "TOKEN=$(rm -rf data) ls",
        "mkdir -p a/b && git push -u origin a:b",
        "grep -rn monkey=1 .",
        "pytest -k token tests",
    ],
)
def test_redaction_leaves_actions_alone(text):
    assert redact(text) == text


def test_events_go_to_the_hosts_structlog_and_otherwise_nowhere(capfd):
    Guard().decide(bash("ls"))
    assert capfd.readouterr() == ("", "")
    try:
        with structlog.testing.capture_logs() as events:
            Guard().decide(bash("ls"))
    finally:
        structlog.reset_defaults()
    assert [(event["event"], event["action"]) for event in events] == [("decision", "allow")]


def _block(home):
    home.write_text("a file, not a folder")


def _damage(home):
    home.mkdir()
    (home / "log.sqlite").write_text("not a database" * 100)


def _from_the_future(home):
    home.mkdir()
    sqlite3.connect(home / "log.sqlite").executescript("CREATE TABLE schema_version AS SELECT 99 AS version").close()


@pytest.mark.parametrize("fault", [_block, _damage, _from_the_future])
def test_without_a_log_only_confident_harmless_calls_run(home, ruled, policy, fault):
    fault(home)
    guard = ruled({"allow": {"command": "git push"}}, approver=lambda request: True)
    with pytest.warns(RuntimeWarning, match="log.sqlite"):
        assert guard.decide(bash("pytest -q", conversation="c")).action == "allow"
    for command in ("git push", "git reset --hard"):
        verdict = guard.decide(bash(command, conversation="c"))
        assert verdict.action == "deny"
        assert "log.sqlite" in verdict.reason
    assert Guard(policy("log: {required: true}")).decide(bash("pytest -q")).action == "deny"


def test_processes_and_threads_share_one_new_log(logged):
    program = (
        f"from guardrail import Guard\ng = Guard()\nfor _ in range(25): g.decide({bash('ls', conversation='c')!r})"
    )
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    guard = Guard()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(guard.decide, [bash("ls", conversation="c")] * 25))
    assert [process.wait() for process in processes] == [0] * 3
    assert len(logged()) == 100


def test_odd_values_are_logged(logged):
    Guard().decide(
        call("add", {"a": object(), "b": "\ud800", "c": {1: b"x", "k": 2}, "d": float("inf")}, conversation="\ud83d")
    )
    assert set(json.loads(json.dumps(logged()[0]["arguments"], allow_nan=False))) == {"a", "b", "c", "d"}


def test_unsure_decisions_and_an_audit_share_are_queued(policy, logged):
    Guard(policy("audit: 1")).decide(bash("ls"))
    guard = Guard(policy("audit: 0"))
    guard.decide(bash("ls"))
    guard.decide(bash("Get-ChildItem"))
    assert [row["verdict"]["queued"] for row in logged()] == ["audit", None, "unsure"]
