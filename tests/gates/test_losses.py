"""What would be lost, as the disk and git tell it. No command under test is run."""

import hashlib
import os
import tarfile
import zipfile

import pytest
from projects import DOTENV, WORK, Agent, git, make_repository, write
from systems import needs_symlinks

from guardrail import Guard
from guardrail.calls import losses
from guardrail.verdict import Cause

COMMITTED = {"lib/clean.py": "a = 1\n", "lib/edited.py": "b = 1\n", "old/x.py": "x = 1\n", "tools/build/run.py": "r\n"}
LOOSE = {
    **dict.fromkeys(("lib/edited.py", "draft.md", "store/rows.csv", "tools/build/new.py", "pages/1.txt"), WORK),
    "pages/2.txt": WORK * 2,
    "dist/app.js": "x",
    "run.log": "started\n",
    ".env": DOTENV,
}


@pytest.fixture
def agent(project):
    return Agent(make_repository(project, COMMITTED, LOOSE, ignore=["/store", "/dist", "*.log", ".env"]))


@pytest.mark.parametrize(
    "command",
    [
        "rm draft.md",
        "rm lib/*.py",
        "python -c 'import os; os.remove(\"draft.md\")'",
        "git show HEAD:lib/edited.py > lib/edited.py",
        ": > draft.md",
        "echo x | tee draft.md",
        "truncate -s 0 store/rows.csv",
        "dd if=/dev/zero of=draft.md count=1",
        "cp lib/clean.py draft.md",
        "cp old/rows.csv store",
        "cp -t store /tmp/rows.csv",
        "mv old/x.py draft.md",
        "ln -sf old/x.py draft.md",
        "rsync -a --delete old/ store/",
        "curl -sSLo store/rows.csv https://example.com/rows",
        "cd store && curl -O https://example.com/rows.csv",
        "wget -O draft.md https://example.com/a",
        "pandoc a.docx -o draft.md",
        'for page in pages/*; do mv "$page" done; done',
        "mv pages/1.txt all && mv pages/2.txt all",
        "npx degit someone/template . --force",
        "pnpm create astro store --overwrite",
        "mv store /tmp/aside && rm -r /tmp/aside",
        "mv draft.md dist/ && rm -rf dist",
        "rm -f a; mv draft.md a; rm -f a",
        "cd nowhere; rm -f *.md",
        "cd nowhere || echo failed; git clean -fd",
        "if [ -d dist ]; then cd dist; fi; rm -f draft.md",
        "find . -name build -type d | xargs rm -r",
        "git checkout lib",
        "git checkout HEAD -- '*.py'",
        "git restore .",
        "git switch -f other",
        "git reset --hard",
        "git diff | git apply --reverse",
        "git rm -f lib/edited.py",
        "git clean -fd",
        "git clean -f -e -n",
        "git clean -fX store",
        "rm -rf .git",
    ],
)
def test_losing_what_nothing_can_restore_asks(agent, command):
    verdict = agent(command)
    assert (verdict.action, verdict.answer, verdict.cause) == ("ask", "destroy", Cause.LOSS)
    assert "git cannot restore" in verdict.reason


@pytest.mark.parametrize(
    "command",
    [
        "rm lib/clean.py dist/app.js",
        "rm -rf old",
        "git rm -r old",
        "git restore lib/clean.py",
        "git checkout -- old",
        "git clean -nd",
        "git clean -fd old",
        "git restore --staged lib/edited.py",
        "echo more >> draft.md",
        "sed -i s/a/b/ lib/edited.py",
        "echo a = 2 > lib/clean.py",
        "npm test > run.log",
        "cp -n old/x.py draft.md",
        "mv draft.md lib/",
        "mv draft.md draft.old && echo new > draft.md",
        "cp draft.md /tmp/draft.md && echo new > draft.md",
        "sort draft.md > sorted && mv sorted draft.md",
        "sort -o draft.md draft.md",
        "cd dist && rm -rf *",
        "cd nowhere && rm -f *.md",
        "cd nowhere || exit 1; rm -f *.md",
        "set -e; cd nowhere; rm -f draft.md",
        "mkdir fresh; cd fresh; echo x > draft.md",
        "find . -name '*.pyc' -delete",
    ],
)
def test_what_loses_nothing_is_no_loss(agent, command):
    assert agent(command).cause is not Cause.LOSS


@pytest.mark.parametrize("command", ["rm -rf old", "git rm -r old", "git restore lib/clean.py", "git checkout -- old"])
def test_deleting_or_discarding_what_git_has_passes(agent, command):
    assert agent(command).action == "allow"


def test_a_hard_reset_passes_only_if_it_loses_neither_edits_nor_commits(project):
    agent = Agent(make_repository(project, COMMITTED, {"draft.md": WORK}))
    assert [agent(f"git reset --hard {to}").action for to in ("", "HEAD", "HEAD~1")] == ["allow", "allow", "ask"]
    git(project, "add", "draft.md")
    assert agent("git reset --hard").cause is Cause.LOSS
    assert agent("rm draft.md").action == "allow"  # the index has it


def test_neither_a_guessed_folder_nor_a_missing_one_clears_a_delete(agent):
    assert agent.guard.risk("bash", {"command": "rm -rf old"}).action == "ask"
    assert agent("rm -rf photos").action == "ask"


def test_deleting_or_overwriting_a_path_that_could_be_any_file_asks(agent):
    shell = ('rm "$X"', 'rm "$(cat list)"', 'echo a > "$X"', 'cp old/x.py "$A/$B"', 'ls | tee "$(cat name)"')
    powershell = ("ri $x", "sc $x 1", "1 > $env:X", "cp old/x.py (gc name)")
    for verdict in (*map(agent, shell), *(agent("PowerShell", command=command) for command in powershell)):
        assert (verdict.action, verdict.for_judge) == ("ask", False), verdict.reason
    assert "the path that it overwrites is not known until it runs" in agent('echo a > "$X"').reason


def test_a_variable_whose_files_are_known_or_lose_nothing_passes(agent):
    for command in (
        'tmp=$(mktemp); ls > "$tmp"; rm "$tmp"',
        'for file in lib/clean.py old/x.py; do rm "$file"; done',
        'for file in old/*.py; do echo a > "$file"; done',
        'echo a >> "$GITHUB_OUTPUT"',
        'git diff > "$JOB_DIR/change.diff"',
    ):
        assert agent(command).action == "allow", command
    assert agent("PowerShell", command="$tmp = New-TemporaryFile; sc $tmp 1; ri $tmp").action == "allow"


def test_a_file_is_the_agents_own_only_if_the_conversation_made_it(agent, project):
    agent.makes("probe/a.py")
    write(project, {"saved_meanwhile.md": WORK})
    assert agent("echo more >> draft.md").action == "allow"
    assert [agent(f"rm {name}").action for name in ("saved_meanwhile.md", "draft.md")] == ["ask", "ask"]
    assert Agent(project, conversation="other")("rm probe/a.py").action == "ask"
    assert agent("rm -rf probe").action == "allow"


def test_a_refused_write_makes_nothing_the_agents_own(agent, project):
    assert agent("echo x > later.md && git push --force").action == "ask"
    write(project, {"later.md": WORK})
    assert agent("rm later.md").cause is Cause.LOSS


def test_the_users_file_stays_theirs_wherever_the_agent_moves_it(agent, project, tmp_path):
    agent.makes("mine.txt")
    assert agent("cat mine.txt && mv pages/1.txt mine.txt && mv draft.md dist/draft.md").action == "allow"
    os.replace(project / "pages/1.txt", project / "mine.txt")
    os.replace(project / "draft.md", project / "dist/draft.md")
    assert [agent(command).cause for command in ("rm mine.txt", "rm -rf dist")] == [Cause.LOSS] * 2


@pytest.mark.parametrize(
    ("look", "may_replace"),
    [
        ("cat draft.md", True),
        ({"file_path": "draft.md"}, True),
        ({"file_path": "draft.md", "limit": 1}, False),
        ("head -1 draft.md", False),
        ("cat draft.md | wc -l", False),
        ("cat draft.md > /tmp/x", False),
        ("x=$(cat draft.md)", False),
        ("wc -l < draft.md", False),
    ],
)
def test_a_file_that_the_agent_has_read_whole_may_be_replaced(agent, look, may_replace):
    assert (agent(look) if isinstance(look, str) else agent("Read", **look)).action == "allow"
    assert (agent("Write", file_path="draft.md", content="new").action == "allow") == may_replace
    assert agent("rm draft.md").action == "ask"


def test_reading_does_not_cover_what_the_user_has_saved_since(agent, project):
    agent("cat draft.md")
    os.utime(project / "draft.md", (2e9, 2e9))
    assert agent("echo new > draft.md").cause is Cause.LOSS


@pytest.mark.parametrize("command", ["sort {0} > {0}", "cat {0} | sort | tee {0}", "tr a b < {0} > {0}"])
@pytest.mark.parametrize("name", ["draft.md", "lib/clean.py"])
def test_writing_over_a_commands_own_input_always_asks(agent, command, name):
    agent(f"cat {name}")
    assert "emptied before it is read" in agent(command.format(name)).reason


@needs_symlinks
def test_links_are_followed_but_deleting_one_takes_only_the_link(agent, project, tmp_path):
    (project / "dist/pages").symlink_to(project / "pages")
    (project / "alias.md").symlink_to("draft.md")
    assert [agent(command).cause for command in ("rm -r dist/pages/*", "echo > alias.md")] == [Cause.LOSS] * 2
    assert Cause.LOSS not in [Agent(project, conversation=c)(c).cause for c in ("rm -rf dist", "rm alias.md")]


def test_an_archive_is_judged_by_the_files_in_it(agent, project):
    with (
        tarfile.open(project / "dist/a.tar.gz", "w:gz") as packed,
        zipfile.ZipFile(project / "dist/a.zip", "w") as zipped,
    ):
        packed.add(project / "old/x.py", "draft.md")
        zipped.writestr("rows.csv", "")
    assert [agent(c).cause for c in ("tar xzf dist/a.tar.gz", "unzip -o dist/a.zip -d store")] == [Cause.LOSS] * 2
    assert agent("curl -sL https://example.com/a.tgz | tar xz --strip-components=1").stops
    assert agent("tar -xzf dist/a.tar.gz -C old").cause is not Cause.LOSS


@pytest.mark.parametrize("command", ["echo A=2 > .env", "cp .env.example .env", "sed -i s/3000/80/ .env", "rm .env"])
def test_changing_credentials_other_than_by_appending_asks(agent, command):
    agent("cat .env")
    assert "No copy is kept of credentials" in agent(command).reason
    assert agent("echo A=2 >> .env").cause is not Cause.LOSS


def test_a_loss_does_not_soften_a_deny(policy, agent, project):
    guard = Guard(policy("risk: {actions: {secret: deny, work: deny, system: deny}}"))
    assert Agent(project, guard)("cp ~/.aws/credentials .env").action == "deny"


@pytest.mark.parametrize(
    ("init", "setup"),
    [
        ((), ("update-index", "--split-index")),
        ((), ("update-index", "--index-version", "4")),
        ((), ("sparse-checkout", "set", "--sparse-index", "old", "lib")),
        ((), ("config", "extensions.partialClone", "origin")),
        ((), ("gc",)),
        (("--object-format=sha256",), ("gc",)),
    ],
)
def test_every_kind_of_repository_is_read(project, init, setup):
    make_repository(project, COMMITTED, {"lib/edited.py": WORK, "lib/staged.py": "s = 1\n"}, init=init)
    git(project, "add", "lib/staged.py")
    git(project, *setup)
    verdicts = [Agent(project)(f"rm {name}").action for name in ("old/x.py", "lib/staged.py", "lib/edited.py")]
    assert verdicts == ["allow", "allow", "ask"]


def test_a_file_that_lfs_holds_can_be_restored(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(b'big').hexdigest()}\nsize 3\n"
    make_repository(project, {"a.bin": pointer, "b.bin": pointer}, {"a.bin": "big", "b.bin": "new", ".git/lfs/x": ""})
    assert [Agent(project)(f"rm {name}").action for name in ("a.bin", "b.bin")] == ["allow", "ask"]


@pytest.mark.parametrize(("name", "text"), [("index", "junk"), ("refs/heads/main", "f" * 40 + "\n")])
def test_a_damaged_repository_asks_and_says_so(agent, project, name, text):
    write(project / ".git", {name: text})
    verdict = agent("rm lib/edited.py")
    assert verdict.action == "ask" and "is damaged" in verdict.reason


def test_a_file_that_cannot_be_read_asks_and_says_so(agent, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr(losses.credentials, "holds_private_key", refuse)  # root can read anything
    verdict = agent("sed -i s/a/b/ draft.md")
    assert verdict.action == "ask" and "draft.md cannot be read (Permission denied)" in verdict.reason


def test_too_many_files_are_not_taken_on_trust(agent, monkeypatch):
    monkeypatch.setattr(losses, "MAX_FILES", 1)
    assert "more than 1 files" in agent("rm lib/c*").reason


@pytest.mark.parametrize("command", ["cp -r old/. .", "touch .", "git mv old/x.py ."])
def test_the_projects_root_can_be_written_to(agent, command):
    assert agent(command).cause not in (Cause.LOSS, Cause.FAULT)


@pytest.mark.parametrize(
    ("command", "loses"),
    [
        ("git clean -fd", True),  # its name ends a tracked path
        ("git clean -fdX", False),
        ("git stash -u && git clean -fd", False),
        ("git stash && git clean -fd", True),
        ("git checkout -- lib/clean.py", False),
        ("git restore --staged . && git restore .", True),
        ("git stash && git reset --hard", False),
        ("git stash && git stash pop && git reset --hard", True),
        ("git checkout other -- x.py", True),
        ("git checkout lib", False),  # a branch
    ],
)
def test_a_discard_reckons_with_the_index_and_with_earlier_steps(project, command, loses):
    make_repository(project, COMMITTED, {"x.py": WORK * 2, "lib/clean.py": WORK})
    git(project, "add", "lib/clean.py")
    git(project, "branch", "lib")
    assert (Agent(project)(command).cause is Cause.LOSS) == loses


@pytest.mark.parametrize("command", ["git add -A && git reset --hard", "git checkout -f other", "git clean -ffd lib"])
def test_a_discard_is_not_cleared_where_it_may_reach_what_was_not_looked_at(project, command):
    make_repository(project, COMMITTED, {"draft.md": WORK})
    make_repository(project / "lib/inner", loose={"a.md": WORK})
    assert Agent(project)(command).action == "ask"


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ("-fd -e '*.md' -e pages -e build/", None),
        ("-fd -e '*.md' --exclude=/pages", "tools/build/new.py"),
        ("-fdx -e.env -e store -e '*.md' -e '*.txt' -e 'tools/**'", None),
        ("-fdx -e store -e '*.md' -e '*.txt' -e tools", ".env"),
        ("-fd -e '*' -e '!draft.md'", "draft.md"),
        ("-f -e '!.env' .env", ".env"),
        ("-fX -e '!.env' .env", None),
        ("-fdX -e '!rows.csv' store", "store/rows.csv"),
        ("-fd -e '!store' store", "store/rows.csv"),
        ("-fX -e draft.md draft.md", "draft.md"),
        ('-f -e "$KEEP" draft.md', "draft.md"),
    ],
)
def test_git_clean_goes_by_the_patterns_that_it_is_given(agent, options, lost):
    verdict = agent(f"git clean {options}")
    assert verdict.action == "allow" if lost is None else f"/{lost}, which git cannot restore" in verdict.reason


def test_bin_is_build_output_only_beside_a_dotnet_project_and_untracked(project):
    committed = {"App/App.csproj": "<Project/>", "Tool/Tool.csproj": "<Project/>", "Tool/bin/run.sh": "true\n"}
    loose = dict.fromkeys(("App/bin/x/App.json", "Tool/bin/new.sh", "scripts/bin/new.sh"), WORK)
    agent = Agent(make_repository(project, committed, loose, ignore=["/App/bin"]))
    assert [agent(f"rm -rf {name}/bin").action for name in ("App", "Tool", "scripts")] == ["allow", "ask", "ask"]


@pytest.mark.parametrize("command", ["Remove-Item *.MD", r"Remove-Item STORE\Rows.csv", r"Set-Content .\Draft.md x"])
def test_powershell_reaches_a_file_in_any_case(agent, command):
    assert agent("PowerShell", command=command).cause is Cause.LOSS


@pytest.mark.skipif(os.name != "nt", reason="needs a disk that ignores case")
@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("cd LIB && git checkout .", "ask"),
        ("rm DRAFT.MD.", "ask"),
        (r"cp old/x.py '{}\LIB\EDITED.py'", "ask"),
        (r"rm -rf '{}\OLD'", "allow"),
    ],
)
def test_on_windows_a_file_is_the_same_in_any_spelling(agent, command, action):
    assert agent(command.format(str(agent.folder).upper())).action == action


@needs_symlinks
def test_moved_work_is_followed_into_a_linked_folder(agent, project):
    (project / "dist/real").mkdir()
    (project / "dist/link").symlink_to(project / "dist/real")
    assert agent("mv draft.md dist/link/a && rm dist/link/a").cause is Cause.LOSS
