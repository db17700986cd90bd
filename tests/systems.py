"""What tests need in order to run on every system."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and "WINEPREFIX" in os.environ
KILLED = 137  # for `os._exit`, which ends a process as abruptly as a kill

needs_symlinks = pytest.mark.skipif(IS_WINE, reason="Wine cannot make symbolic links")


def not_on_windows(reason):
    return pytest.mark.skipif(IS_WINDOWS, reason=reason)


def set_home(monkeypatch, folder):
    monkeypatch.setenv("USERPROFILE" if IS_WINDOWS else "HOME", str(folder))


def is_private(path):
    """Whether no other user can open it."""
    if not IS_WINDOWS:
        return path.stat().st_mode & 0o077 == 0
    import win32security as security

    found = security.GetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, security.DACL_SECURITY_INFORMATION)
    return names_only_this_user(found)


def names_only_this_user(descriptor):
    """Wine adds the system's own account."""
    import win32api
    import win32security as security

    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user = security.ConvertSidToStringSid(security.GetTokenInformation(token, security.TokenUser)[0])
    entries = descriptor.GetSecurityDescriptorDacl()
    named = {security.ConvertSidToStringSid(entries.GetAce(number)[-1]) for number in range(entries.GetAceCount())}
    return named - {"S-1-5-18"} == {user}


def run_git(*words):
    """Under Wine this is Linux's git. Wine cannot wait for a Linux program, so its exit code comes in a file."""
    if not IS_WINE:
        subprocess.run(["git", *words], check=True, capture_output=True)
        return
    import _winapi

    with tempfile.TemporaryDirectory() as scratch:
        script = 'cd "$1" && shift && git "$@" >"$0.out" 2>&1; echo $? >"$0.new"; mv "$0.new" "$0"'
        arguments = map(_for_linux, [code := Path(scratch, "code"), Path.cwd(), *words])
        line = subprocess.list2cmdline(["sh", "-c", script, *arguments])
        _winapi.CreateProcess(r"Z:\bin\sh", line, None, None, False, 0, None, None, subprocess.STARTUPINFO())
        deadline = time.monotonic() + 60
        while not code.exists():
            assert time.monotonic() < deadline
            time.sleep(0.005)
        assert code.read_text().strip() == "0", code.with_suffix(".out").read_text()
    if "worktree" in words and "add" in words:  # git for Windows would have written Windows paths
        tree = Path(words[-1])
        own = (tree / ".git").read_text().strip().partition("/drive_c")[2]
        (tree / ".git").write_text(f"gitdir: C:{own}\n")
        Path(f"C:{own}/gitdir").write_text(f"{tree.as_posix()}/.git\n")


def _for_linux(word):
    if not (path := Path(word)).is_absolute():
        return str(word)
    return f"{os.environ['WINEPREFIX']}/dosdevices/{path.drive.lower()}/{'/'.join(path.parts[1:])}"
