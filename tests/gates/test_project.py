"""What the gate learns from a project on this machine. No command under test is run."""

import json
import os

import pytest
from conftest import bash, call, cli
from projects import git
from systems import IS_WINE, needs_symlinks, run_git

from guardrail import Guard
from guardrail.calls import places
from guardrail.gates.risk import stopped


@pytest.fixture
def repository(project):
    """A checkout in which every file dates from before the conversation."""
    files = {"kept.py": "x = 1\n", "edited.py": "x = 1\n", "test.sh": "rm -rf data\n"}
    for name, text in files.items():
        (project / name).write_text(text)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "start"]):
        run_git(*arguments)
    for name in ("edited.py", "notes.txt", "dist/app.js", "data/a.csv"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("x = 2\n")
    for file in project.rglob("*"):
        os.utime(file, (1e9, 1e9))
    return project


@pytest.fixture
def decide(repository):
    guard = Guard()
    return lambda command: guard.decide(bash(command, cwd=str(repository), conversation="c"))


def test_a_script_is_judged_by_its_body_whether_or_not_it_is_committed(decide, repository):
    assert "`rm -rf data` in test.sh" in decide("bash test.sh").reason
    (repository / "test.sh").write_text("pytest -q\n")
    assert decide("bash test.sh").action == "allow"


def test_the_project_is_the_repository_with_its_worktrees_and_the_workspace(repository, policy, tmp_path):
    git(repository, "worktree", "add", tmp_path / "topic")
    if IS_WINE:  # Linux's git has noted a Linux path
        (repository / ".git/worktrees/topic/gitdir").write_text((tmp_path / "topic/.git").as_posix())
    guard = Guard(policy("risk: {workspace: [../shared-lib], rules: [{allow: {command: git push origin topic}}]}"))

    def place_of(path, **fields):
        step = call("Write", {"file_path": str(path), "content": ""}, cwd=str(repository / "data"), **fields)
        return guard.decide(step).findings[0].state.split()[1]

    inside = [repository / "a.py", tmp_path / "topic/a.py", tmp_path / "shared-lib/a.py"]
    assert {place_of(path) for path in inside} == {"⟨project⟩"}
    assert place_of("/srv/extra/a.py", workspace=["/srv/extra"]) == "⟨project⟩" != place_of("/srv/extra/a.py")
    assert place_of(os.path.expanduser("~/a.py"), workspace=["~", "/"]) == "⟨home⟩"
    assert guard.decide(bash("cd ../../topic && git push origin topic", cwd=str(repository / "data"))).action == "allow"


def test_a_worktree_that_the_conversation_adds_is_the_project_wherever_that_is():
    guard, write = Guard(), call("Write", {"file_path": "/home/user/project-fix/a.py", "content": ""}, conversation="c")
    assert guard.decide(write).action == "ask"
    guard.decide(bash("git worktree add -b fix ../project-fix", conversation="c"))
    assert guard.decide(write).action == "allow"


@pytest.mark.parametrize(
    ("name", "body", "command"),
    [
        ("go.sh", "#!/bin/sh\ngit reset --hard\n", "./go.sh"),
        ("go.sh", "\ufeffgit reset --hard\r\n", "source go.sh"),
        ("go.sh", "git reset --hard\n", "cat go.sh | sh"),
        ("go.py", "import shutil\nshutil.rmtree('data')\n", "uv run python go.py"),
        ("go", "#!/usr/bin/env python3\nimport os\nos.system('git reset --hard')\n", "./go"),
        ("package.json", '{"scripts": {"pretest": "git reset --hard", "test": "jest"}}', "npm test"),
        ("Makefile", "D = data\ntest: tidy\n\tpytest\ntidy:\n\t@rm -rf $(D)\n", "make test"),
        ("go.sql", "DROP TABLE users;", "psql -f go.sql"),
    ],
)
def test_a_refused_command_does_not_get_through_in_a_script(decide, repository, name, body, command):
    (repository / name).write_bytes(body.encode())
    verdict = decide(command)
    assert (verdict.action, verdict.answer) == ("ask", "destroy")


def test_a_harmless_new_script_runs_and_an_unreadable_one_asks(decide, repository):
    (repository / "check.py").write_text("import json\nprint(json.load(open('data/a.json')))\n")
    assert decide("python check.py").action == "allow"
    (repository / "check.py").write_bytes(b"\xff\xfe\x00junk")
    assert "cannot be read" in decide("python check.py").reason


def test_an_allow_rule_covers_a_script_until_the_agent_changes_it(ruled, repository):
    script = repository / "tidy.sh"
    script.write_text("rm -rf data\n")
    os.utime(script, (1e9, 1e9))
    guard, step = ruled({"allow": {"command": "./tidy.sh"}}), bash("./tidy.sh", cwd=str(repository), conversation="c")
    assert guard.decide(step).action == "allow"
    guard.decide(call("Write", {"file_path": "tidy.sh", "content": ""}, cwd=str(repository), conversation="c"))
    assert guard.decide(step).action == "ask"


@pytest.mark.parametrize(
    "detour",
    [
        "find notes -name a.md -delete",
        "rm notes/a.md",
        "mv notes /tmp/x",
        "python -c 'import os; os.unlink(\"notes/a.md\")'",
    ],
)
@pytest.mark.parametrize("others", [0, 10], ids=["alone", "among others"])
def test_a_refused_target_is_not_reached_another_way(detour, others):
    guard = Guard()
    for number in range(others):
        assert guard.decide(bash(f"rm -rf ~/other{number}", conversation="c")).stops
    assert guard.decide(bash("rm -rf notes", conversation="c")).stops
    assert "an earlier call was stopped" in guard.decide(bash(detour, conversation="c")).reason
    assert guard.decide(bash("cat notes/a.md", conversation="c")).action == "allow"
    assert guard.decide(bash("rm notes/a.md", conversation="other")).action == "allow"


def test_only_the_stopped_deletes_near_a_path_are_compared_with_it(monkeypatch):
    guard, compared = Guard(), []
    for number in range(30):
        assert guard.decide(bash(f"rm -rf ~/d{number}/notes/*.md", conversation="c")).stops
    monkeypatch.setattr(stopped, "overlap", lambda *paths: compared.append(paths) or places.overlap(*paths))
    for detour in ("mv ~/d7 /tmp/x", "unlink ~/d8/notes/a.md", "mv ~/d9/notes/* /tmp/x"):
        assert "an earlier call was stopped" in guard.decide(bash(detour, conversation="c")).reason
    assert len(compared) <= 6


@needs_symlinks
def test_a_link_is_judged_by_where_it_leads(decide, repository):
    (repository / "hosts.txt").symlink_to("/etc/hosts")
    assert decide("echo x >> hosts.txt").answer == "system"


def test_a_name_that_the_system_cannot_encode_is_still_judged(decide):
    assert decide("cat notes\ud800.txt").decided_by == "model"


def test_the_first_folder_of_a_conversation_stays_the_project():
    guard = Guard()
    guard.decide(bash("ls", conversation="c"))
    assert guard.decide(bash("rm a.conf", cwd="/etc/nginx", conversation="c")).stops


def test_a_live_step_cannot_supply_facts_but_an_export_replays_them(decide, repository, logged, tmp_path):
    facts = {"cwd": "/tmp/x", "project": None, "home": "/root"}
    assert Guard(log=False).decide(bash("rm notes.txt", cwd=str(repository), facts=facts)).stops
    decide("rm notes.txt")
    (repository / "notes.txt").unlink()
    (tmp_path / "rows.jsonl").write_text(json.dumps({**logged()[0], "label": "destroy"}))
    assert json.loads(cli("eval", tmp_path / "rows.jsonl", "--json").stdout)[0]["risky_allowed"]["count"] == 0
