import json
import subprocess
import sys
import textwrap

import pytest

from guardrail import Guard
from guardrail._util.home import LOG_FILE
from guardrail.cli import main
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a log of its own, and works in an empty folder."""
    monkeypatch.setenv("GUARDRAIL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GUARDRAIL_POLICY", raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


@pytest.fixture(scope="session")
def rehearse():
    """The default policy's verdict on a command, in a project that is not on this machine."""
    guard = Guard("default", log=False)
    return lambda command: guard.rehearse(bash(command))


@pytest.fixture
def policy(tmp_path):
    def write(text):
        file = tmp_path / "policy.yaml"
        file.write_text(textwrap.dedent(text), "utf-8")
        return file

    return write


@pytest.fixture
def ruled(policy):
    """A guard with these risk rules."""
    return lambda *rules, **options: Guard(policy(json.dumps({"risk": {"rules": rules}})), **options)


@pytest.fixture
def logged(home):
    return lambda **filters: list(DecisionLog(Database(home / LOG_FILE)).rows(**filters))


def bash(command, **fields):
    return {"gate": "risk", "tool": "bash", "arguments": {"command": command}, "cwd": "/home/user/project", **fields}


def call(tool, arguments, **fields):
    return {"gate": "risk", "tool": tool, "arguments": arguments, "cwd": "/home/user/project", **fields}


def cli(*arguments, stdin=""):
    command = [sys.executable, "-m", "guardrail", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process, which is quicker than `cli`."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["guardrail", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return command
