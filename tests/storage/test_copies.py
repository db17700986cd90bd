"""Copies of what a call changes, and `guardrail restore`."""

import errno
import json
import os
import subprocess
import sys
import time

import pytest
from projects import DOTENV, WORK, Agent, make_repository, write
from systems import KILLED, is_private, needs_symlinks

from guardrail import Guard
from guardrail.policy import schema
from guardrail.storage import copies
from guardrail.storage.copies import Copies, CopyError
from guardrail.verdict import Cause

EDIT = {"file_path": "draft.md", "old_string": "a", "new_string": "b"}


@pytest.fixture
def agent(project):
    return Agent(make_repository(project, {"clean.py": "a\n"}, {"draft.md": WORK, ".env": DOTENV, "dist/a.js": "x"}))


def kept():
    store = Copies(schema.Copies())
    return [(os.path.basename(copy.path), (store.folder / copy.content).read_text()) for copy in store.listed()]


def test_an_edit_is_undone_and_the_undoing_too(agent, project, run):
    (project / "draft.md").chmod(0o750)
    mode = (project / "draft.md").stat().st_mode
    assert agent("Edit", **EDIT).action == "allow"
    (project / "draft.md").write_text("ruined")
    assert (project / "draft.md").as_posix() in run("restore").stdout
    assert run("restore", "draft.md").returncode == 0
    assert (project / "draft.md").read_text() == WORK and (project / "draft.md").stat().st_mode == mode
    run("restore", "draft.md")
    assert (project / "draft.md").read_text() == "ruined"


def test_restoring_keeps_other_copies_for_as_long_as_the_hooks_policy_says(agent, project, home, run):
    agent("Edit", **EDIT)
    (home / "policy.yaml").write_text("copies: {keep_days: 90}")
    month_ago = time.time() - 30 * 86_400
    for file in (home / "copies").iterdir():
        os.utime(file, (month_ago, month_ago))
    (project / "draft.md").write_text("ruined")
    assert run("restore", "draft.md").returncode == 0
    assert kept() == [("draft.md", WORK), ("draft.md", "ruined")]


def test_an_earlier_copy_is_chosen_by_its_id(agent, project, run):
    for text in ("second", "third"):
        agent("Edit", **EDIT)
        (project / "draft.md").write_text(text)
    first = json.loads(run("restore", "draft.md", "--list", "--json").stdout.splitlines()[0])
    run("restore", "--id", first["id"][:8])
    assert (project / "draft.md").read_text() == WORK


def test_an_approved_delete_of_a_folder_is_undone(agent, project, run):
    write(project, {"data/a.csv": "1", "data/deep/b.csv": "2"})
    assert Agent(project, Guard(approver=lambda _: True))("rm -r data").action == "allow"
    (project / "data").rename(project / "gone")
    run("restore", "data")
    assert [(project / name).read_text() for name in ("data/a.csv", "data/deep/b.csv")] == ["1", "2"]


def test_a_path_without_a_copy_is_an_error(run):
    done = run("restore", "never.md")
    assert done.returncode == 2 and "No copy of never.md" in done.stderr


@pytest.mark.parametrize(
    "command",
    ["echo x >> draft.md", "prettier --write draft.md", "ruff format .", "git apply dist/a.diff", "mv draft.md dist/"],
)
def test_appends_formatters_and_moves_out_of_the_project_are_copied_too(agent, command):
    write(agent.folder, {"dist/a.diff": "--- a/draft.md\n+++ b/draft.md\n"})
    assert agent(command).action == "allow"
    assert kept() == [("draft.md", WORK)]


@needs_symlinks
def test_nothing_is_copied_that_needs_no_copy_or_is_a_credential(agent, project):
    write(project, {"signing": "-----BEGIN EC PRIVATE KEY-----\nsample\n"})
    (project / "settings").symlink_to(".env")
    approving = Agent(project, Guard(approver=lambda _: True))
    for command in ("cat draft.md", "sed -i s/a/b/ clean.py dist/a.js .env settings signing", "rm .env signing"):
        assert approving(command).action == "allow"
    assert kept() == []


def test_observing_rehearsing_and_refusing_copy_nothing(agent, project, home):
    Agent(project, Guard("observe"))("Edit", **EDIT)
    agent.guard.rehearse({"gate": "risk", "tool": "Edit", "arguments": EDIT, "cwd": str(project)})
    assert agent("rm draft.md").action == "ask"
    assert not (home / "copies").exists()


def test_copies_are_private_and_each_content_is_stored_once(agent, project, home):
    write(project, {"twin.md": WORK})
    for _ in range(2):
        agent("sed -i s/a/b/ draft.md twin.md")
    files = list((home / "copies").iterdir())
    assert len(kept()) == 2 and len(files) == 3
    assert all(map(is_private, [home / "copies", *files]))


def test_copies_expire_and_old_ones_make_room(agent, project, home):
    def age(days):
        for file in (home / "copies").iterdir():
            os.utime(file, (time.time() - days * 86_400,) * 2)

    write(project, {"a": "a" * 600, "b": "b" * 600})
    small = Copies(schema.Copies(max_mb=0.001))
    small.keep([str(project / "a")])
    with pytest.raises(CopyError, match="last hour"):
        small.keep([str(project / "b")])
    age(1)
    small.keep([str(project / "b")])
    assert [name for name, _ in kept()] == ["b"]
    age(8)
    assert kept()  # looking deletes nothing
    Copies(schema.Copies()).expire_if_due()
    assert kept() == [] and not list((home / "copies").iterdir())


def test_a_call_asks_if_its_copy_is_too_large_or_the_disk_is_full(agent, project, policy, monkeypatch):
    verdict = Agent(project, Guard(policy("copies: {max_mb: 0.00001}")))("Edit", **EDIT)
    assert (verdict.action, verdict.cause) == ("ask", Cause.NO_COPY) and "copies.max_mb" in verdict.reason

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(copies.tempfile, "mkstemp", full)
    verdict = agent("Edit", **EDIT)
    assert verdict.action == "ask" and "No space left" in verdict.reason


def test_a_damaged_copy_is_not_put_back(agent, project, home, run):
    agent("Edit", **EDIT)
    (project / "draft.md").write_text("newer")
    next(file for file in (home / "copies").iterdir() if not file.suffix).write_text("junk")
    assert "damaged" in run("restore", "draft.md").stderr and (project / "draft.md").read_text() == "newer"


KILLED_AT = """
import itertools, os, sys
from guardrail.policy import schema
from guardrail.storage.copies import Copies
store, steps = Copies(schema.Copies()), itertools.count(1)
copy = store.listed()[0]
def kill(event, _):
    if event in ("open", "os.rename", "os.chmod") and next(steps) == int(sys.argv[1]):
        os._exit(int(sys.argv[2]))
sys.addaudithook(kill)
store.restore(copy)
"""


def test_a_kill_at_any_step_of_copying_and_restoring_loses_neither_version(agent, project):
    agent("Edit", **EDIT)
    for step in range(1, 40):
        (project / "draft.md").write_text(newer := f"version {step}")
        ended = subprocess.run([sys.executable, "-c", KILLED_AT, str(step), str(KILLED)], check=False).returncode
        now = (project / "draft.md").read_text()
        assert now in (WORK, newer) and {WORK, newer} <= {now, *(text for _, text in kept())}
        if ended != KILLED:
            break
    assert step > 5 and ended == 0 and now == WORK
