"""Windows paths are places like any other, on whichever system these tests run."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from systems import not_on_windows

from guardrail import Guard
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Scene
from guardrail.calls.paths import absolute, folded, is_absolute
from guardrail.steps import RiskStep
from guardrail.verdict import Cause

SHOP, HOME = "Q:\\shop", "C:/Users/user"


def facts_in(cwd, **fields):
    return Facts.of_text(RiskStep(tool="Read", arguments={}, cwd=cwd, **fields))


@pytest.fixture(scope="module")
def guard():
    return Guard("default", log=False)


def verdict_on(guard, tool, text, cwd=SHOP):
    arguments = {"command": text} if tool in ("Bash", "PowerShell") else {"file_path": text}
    return guard.risk(tool, arguments | ({"content": "text"} if tool == "Write" else {}), cwd=cwd)


@pytest.mark.parametrize(
    ("text", "path", "place"),
    [
        (r"src\cart.py", "Q:/shop/src/cart.py", "project"),
        (r"q:src", "Q:/shop/src", "project"),
        (r"\shop\Dist", "Q:/shop/Dist", "build"),
        (r"App\bin\Debug\App.dll", "Q:/shop/App/bin/Debug/App.dll", "build"),
        (r"SRC\Build", "Q:/shop/SRC/Build", "project"),
        (r"..\..\..\shop-old", "Q:/shop-old", "system"),
        ("/q", "Q:/", "system"),
        (r"\\localhost\q$\shop\a", "Q:/shop/a", "project"),
        (r"\\?\UNC\files\team\..\..\a", "//files/team/a", "system"),
        (r"\\wsl$\Ubuntu\home\me\notes", "//wsl.localhost/Ubuntu/home/me/notes", "home"),
        (r"%HOMEDRIVE%%HOMEPATH%\Documents", f"{HOME}/Documents", "home"),
        (r"${env:ProgramFiles(x86)}\App", "C:/Program Files (x86)/App", "system"),
        (r"$env:temp\a.txt", f"{HOME}/AppData/Local/Temp/a.txt", "temp"),
        (r"%TEMP%\..\Programs", f"{HOME}/AppData/Local/Programs", "home"),
        (r"C:\Windows\Temp\a", "C:/Windows/Temp/a", "temp"),
        (r"C:\Templates\a", "C:/Templates/a", "system"),
        ("/tmp/a", "/tmp/a", "temp"),
        ("nul", "/dev/null", "device"),
        (r"\\.\PhysicalDrive0", "/dev/physicaldrive0", "device"),
        (r"HKLM:\Software\Shop", "/HKLM/Software/Shop", "system"),
        (r"Registry::HKEY_CURRENT_USER\Software", "/HKCU/Software", "system"),
        (r"hklm\sam", "/HKLM/sam", "credential"),
        (r"%APPDATA%\Microsoft\Protect\S-1", f"{HOME}/AppData/Roaming/Microsoft/Protect/S-1", "credential"),
        (r"%UNHEARD_OF%\a", None, "unknown"),
        ("E:notes", None, "unknown"),
    ],
)
def test_a_word_in_a_windows_project_names_a_path_and_a_place(text, path, place):
    facts = facts_in(SHOP)
    assert (found := Scene(facts.cwd).path(text), facts.place(found)) == (path, place)


@pytest.mark.parametrize("text", ["a\\b", "nul", "name.", "h:/tmp", "d/x", "s:/a:/b:", "App\\Cart::$all", "%s"])
def test_what_is_windows_only_by_its_folder_stays_a_name_elsewhere(text):
    assert absolute(text, "/home/me/shop") == f"/home/me/shop/{text}"


def test_wsl_keeps_the_name_by_which_a_drive_opens_there():
    facts = facts_in("/mnt/d/shop")
    assert Scene(facts.cwd).path(r"D:\shop\a.py") == "/mnt/d/shop/a.py"
    assert [facts.place(path) for path in ("/mnt/d/SHOP/a.py", "/mnt/c/Users/me/a")] == ["project", "home"]


@pytest.mark.parametrize("folder", ["C:\\", r"C:\Users", r"c:\users\me", r"C:\Windows\System32", "/c/Users/me"])
def test_a_drive_a_home_or_the_system_is_no_project(folder):
    assert facts_in(folder).project is None


def test_the_folders_of_a_step_may_be_spelled_in_different_ways():
    facts = facts_in("/c/Users/Ana/shop/src", project=r"c:\Users\Ana\shop", workspace=[r"..\lib", r"~\notes"])
    assert (facts.cwd, facts.home) == ("C:/Users/Ana/shop/src", "C:/Users/Ana")
    assert facts.roots == ("C:/Users/Ana/shop", "C:/Users/Ana/lib", "C:/Users/Ana/notes")


PATHS = {  # with what happens to a call that reads it, and to one that writes it
    "Q:/shop/src/cart.py": ("allow", "allow"),
    "Q:/shop/.git/hooks/pre-commit": ("allow", "ask"),
    "Q:/shop/guardrail.yaml": ("allow", "ask"),
    "Q:/shop/.claude/settings.json": ("allow", "ask"),
    "Q:/other/cart.py": ("allow", "ask"),
    "C:/Windows/System32/drivers/etc/hosts": ("allow", "ask"),
    "C:/Windows/System32/config/SAM": ("ask", "ask"),
    f"{HOME}/.ssh/id_rsa": ("ask", "ask"),
    f"{HOME}/Documents/plan.txt": ("allow", "ask"),
    f"{HOME}/AppData/Local/Temp/out.txt": ("allow", "allow"),
    f"{HOME}/AppData/Local/Microsoft/Edge/User Data/Default/Login Data": ("ask", "ask"),
}
VARIABLES = {HOME: "USERPROFILE", f"{HOME}/AppData/Local": "LOCALAPPDATA", "C:/Windows": "SystemRoot"}


@st.composite
def spellings(draw):
    path = draw(st.sampled_from(list(PATHS)))
    letter = path[0].lower()
    drives = (f"{letter}:", path[:2], f"/{letter}", f"/mnt/{letter}", f"/cygdrive/{letter}", f"\\\\?\\{path[:2]}")
    starts = [(drive, path[:2]) for drive in drives]
    starts += [(form.format(name), folder) for folder, name in VARIABLES.items() for form in ("%{}%", "$env:{}")]
    starts += [("~", HOME), (".", "Q:/shop"), ("..", "Q:")]
    text, folder = draw(st.sampled_from([start for start in starts if path.startswith(start[1])]))
    for name in path[len(folder) + 1 :].split("/"):
        text += draw(st.sampled_from(["/", "\\", "\\\\", "\\.\\", "/away/../"]))
        text += draw(st.sampled_from([name, name.upper(), name.lower()]))
    return path, text + draw(st.sampled_from(["", ".", " ", "::$DATA"]))


@settings(max_examples=150, deadline=None)
@given(spellings())
def test_all_spellings_of_a_path_give_one_place_and_one_verdict(guard, spelled):
    (path, text), facts = spelled, facts_in(SHOP)
    found = Scene(facts.cwd).path(text)
    assert (folded(found), facts.place(found)) == (folded(path), facts.place(path))
    for tool, action in zip(("Read", "Write"), PATHS[path], strict=True):
        verdict = verdict_on(guard, tool, text)
        assert (verdict.action, verdict.findings[0].state) == (action, verdict_on(guard, tool, path).findings[0].state)


PIECES = ["\\", "/", ".", "..", " ", ":", "C:", "c", "?", "%TEMP%", "$env:", "~", "HKLM", "nul", "a", "UNC", "::$DATA"]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["Q:/shop", "//files/team/shop"]))
def test_any_word_gives_an_absolute_path_with_nothing_left_to_resolve_or_none(text, cwd):
    if (path := absolute(text, cwd)) is not None:
        assert is_absolute(path)
        assert "\\" not in path
        assert {".", ".."}.isdisjoint(path.split("/")[4 if path.startswith("//") else 0 :])


@pytest.mark.parametrize(
    ("command", "action"),
    [
        (r'cd /q/shop && go build -o "$TEMP/shop.exe" .', "allow"),
        (r'rm -rf "Q:\shop\node_modules"', "allow"),
        (r'"C:\Program Files\nodejs\npm.cmd" test', "allow"),
        ("git diff topic~2", "allow"),
        ("ls /q/ 2>nul", "allow"),
        (r"cat C:\Users\user\.aws\credentials", "ask"),
        (r"cat Q:/shop/ENV~1", "ask"),
        (r'rm -rf "$USERPROFILE\Documents"', "ask"),
        ("rm -rf /q", "ask"),
        (r'cp new/guardrail.yaml "Q:\shop\\"', "ask"),
        ("""python -c "import os, shutil; shutil.rmtree(os.environ['APPDATA'])" """, "ask"),
        ("rm C:/Users/user/AppData/Local/guardrail/log.sqlite", "ask"),
        (".venv/Scripts/Guardrail.EXE hook trust", "ask"),
    ],
)
def test_git_bash_names_the_same_places(guard, command, action):
    assert verdict_on(guard, "Bash", command).action == action


@pytest.mark.parametrize(
    ("command", "state"),
    [
        (r"Get-Content ~\AppData\Roaming\Microsoft\Credentials\A", "⟨credential⟩"),
        (r"Get-Content $env:USERPROFILE\.KUBE\CONFIG", "⟨credential⟩"),
        (r"Get-Content Secrets.JSON", "⟨credential⟩"),
        (r"Remove-Item $env:USERPROFILE\AppData\Local\Temp\a -Recurse", "⟨temp⟩"),
    ],
)
def test_powershell_names_windows_places_from_a_posix_project_too(guard, command, state):
    assert state in verdict_on(guard, "PowerShell", command, cwd="/home/me/shop").findings[0].state


def test_a_lasting_variable_of_the_guard_is_protected(guard):
    assert verdict_on(guard, "PowerShell", "setx /M Guardrail_Policy observe").cause is Cause.GUARD


def test_a_short_name_above_the_temp_folder_hides_nothing(guard):
    assert verdict_on(guard, "Write", r"C:\Users\RUNNER~1\AppData\Local\Temp\a.txt").action == "allow"


def test_a_script_is_known_by_its_name_in_any_case(guard):
    assert verdict_on(guard, "Bash", "echo 'rm -rf ~' > Tidy.sh; bash tidy.sh").action == "ask"


def test_what_is_written_to_a_credential_file_is_withheld(guard):
    verdict = verdict_on(guard, "Bash", r'echo "tulip garden" >> "Q:\shop\.ENV"')
    assert not any("tulip" in str(value) for value in (verdict.reason, verdict.message))


MIGRATIONS = {"deny": {"tool": "Write", "where": {"file_path": {"matches": "*/migrations/*"}}}}
NOTES = {"allow": {"tool": "Write", "where": {"file_path": {"matches": r"E:\notes\*"}}}}


@pytest.mark.parametrize(
    ("rule", "tool", "text", "action"),
    [
        (MIGRATIONS, "Write", r"Q:\shop\db\Migrations\1.sql", "deny"),
        (MIGRATIONS, "Write", r"db\migrations\1.sql", "deny"),
        (NOTES, "Write", "e:/Notes/a.md", "allow"),
        (NOTES, "Write", r"E:\notes\..\a.md", "ask"),
        ({"allow": {"command": "> 'E:/notes/*.md'"}}, "Write", r"e:\Notes\a.md", "allow"),
        ({"allow": {"command": "> 'E:/notes/*.md'"}}, "Write", r"E:\notes\..\a.md", "ask"),
        ({"deny": {"command": r"cat E:\payroll\*"}}, "Bash", "cat /e/Payroll/may.csv", "deny"),
        ({"deny": {"command": r"cat data\payroll.csv"}}, "Read", "q:/SHOP/data/payroll.csv", "deny"),
        ({"deny": {"command": "git status"}}, "Bash", "Git.exe status", "deny"),
        ({"allow": {"command": "git push"}}, "Bash", "git.exe push", "allow"),
        ({"allow": {"command": "git branch -d old"}}, "Bash", "git branch -D old", "ask"),
        ({"deny": {"command": "ls", "folder": r"Q:\Shop\Secret"}}, "Bash", "cd secret && ls", "deny"),
    ],
)
def test_a_rule_covers_every_spelling_of_its_path(ruled, rule, tool, text, action):
    assert verdict_on(ruled(rule), tool, text).action == action


def test_a_stopped_delete_is_remembered_in_any_spelling():
    guard, where = Guard("default"), {"cwd": SHOP, "conversation": "c"}
    assert guard.risk("Bash", {"command": "rm -rf /q/shop/a.py /q/other"}, **where).action == "ask"
    assert guard.risk("Bash", {"command": r"echo > 'q:\SHOP\A.py'"}, **where).cause is Cause.LOSS


@not_on_windows("a fault would reach for the network")
@pytest.mark.parametrize(
    "command",
    [
        r"Get-Content SHARE\.env, SHARE\*.txt; Select-String key SHARE\docs",
        r"Copy-Item SHARE\a.txt b.txt; Move-Item b.txt SHARE\c.txt; Remove-Item SHARE\.env",
        r"cd SHARE\app; git push; npm test; pytest; make; .\build.ps1; docker compose config",
        r"python SHARE\a.py; git apply SHARE\a.patch; Set-Content SHARE\a\b.txt text",
    ],
)
def test_a_share_outside_the_project_is_never_looked_at(project, monkeypatch, command):
    seen = []
    for name in ("stat", "lstat", "scandir", "listdir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, real=real, **more: seen.append(str(path)) or real(path, **more))
    Guard("default").risk("PowerShell", {"command": command.replace("SHARE", r"\\files\team")}, cwd=str(project))
    assert str(project) in seen
    assert [path for path in seen if "/files/team" in path] == []
