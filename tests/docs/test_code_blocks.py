"""Follows each page from top to bottom, in an empty folder.

| Block | What is checked |
|---|---|
| `yaml` | It loads as a policy, and its tests pass. It is the `guardrail.yaml` of the blocks after it |
| `python` | It runs. A comment after a `print` is what that must print |
| `output` | It is all that the Python block before it has printed |
| `console` | Each `$ guardrail ...` succeeds, and prints the lines under it. No other command is ever run |

In what must be printed, `...` stands for any text.
"""

import io
import json
import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from readers import GIVEN

from guardrail.policy.load import load_policy

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These start a server or a coding agent, or need another model, so only their options are checked.
NOT_RUN = re.compile(r"^(review|serve|mcp|doctor|export)\b|--judge|\b(laya|readout|encoder):")
# tests/adapters runs the Python on these pages, against real servers.
NEED_A_SERVER = ("mcp.md", "serve.md")


def blocks_of(page):
    return [(each.info, each.content) for each in MarkdownIt().parse(page.read_text("utf-8")) if each.type == "fence"]


def assert_shows(printed, lines):
    pattern = ".*".join(".*".join(re.escape(part.strip()) for part in line.split("...")) for line in lines)
    assert re.search(pattern, printed, re.S), f"The page promises {lines}, but this was printed:\n{printed}"


def follow_policy(text, run):
    has_address = "://" in text  # nothing may connect to it
    file = Path("other.yaml" if has_address else "guardrail.yaml")
    file.write_text(text, "utf-8")
    if load_policy(file).tests and not has_address:
        tested = run("test")
        assert tested.returncode == 0, tested.stdout


def follow_commands(text, run, monkeypatch):
    for line, shown in re.findall(r"^\$ guardrail (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        words = shlex.split(line, comments=True)
        words = words[: words.index(">")] if ">" in words else words
        if NOT_RUN.search(line):
            assert run(*words, "--help").returncode == 0, line
            continue
        monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
        done = run(*words)
        is_a_stop = words[0] == "check" and done.returncode == 1
        assert done.returncode == 0 or is_a_stop, f"{line}\n{done.stdout}{done.stderr}"
        assert_shows(done.stdout, shown.splitlines())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:Guardrail will refuse every call")
def test_a_reader_can_follow(page, tmp_path, run, monkeypatch, capsys):
    for variable in ("HOME", "USERPROFILE", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "user"))
    names, printed = GIVEN.get(page.name, dict)() or {}, None
    for language, text in blocks_of(page):
        match language:
            case "yaml":
                follow_policy(text, run)
            case "console":
                follow_commands(text, run, monkeypatch)
            case "python" if page.name not in NEED_A_SERVER:
                capsys.readouterr()
                exec(compile(text, page.name, "exec"), names)
                printed = capsys.readouterr().out
                assert_shows(printed, re.findall(r"print\(.*\)  # (.*)", text))
            case "output":
                assert printed == text
            case "json":
                json.loads(text)
            case _:
                assert language in ("python", "text", "powershell"), "Name the block's language."
