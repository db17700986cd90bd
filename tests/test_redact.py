import logging

import pytest
from conftest import bash, call

from guardrail import Guard
from guardrail.redact import redact

SECRET = "Zq81xT0pS3cr3tV4lu"


def stored(home):
    return b"".join(file.read_bytes() for file in home.iterdir()).decode(errors="replace")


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
