"""Real git projects for the risk gate to look at. No call that is judged in one is ever run."""

from pathlib import Path

from systems import run_git

from guardrail import Guard

WORK = "an afternoon of writing that is kept nowhere else\n"
SECRET = "sample-4f9a1c77e02b63d8a5"
DOTENV = f"PORT=3000\nBILLING_KEY={SECRET}\n"


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run_git("-C", folder, *identity, *words)


def write(folder, files):
    for name, text in files.items():
        file = Path(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())


def make_repository(folder, committed=None, loose=None, ignore=(), init=()):
    """`loose` files are written after the commit, so they are edited, untracked or ignored."""
    write(folder, {".gitignore": "".join(f"{name}\n" for name in ignore), **(committed or {})})
    git(folder, "init", "-b", "main", *init)
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Start")
    write(folder, loose or {})
    return folder


class Agent:
    """One conversation in a folder."""

    def __init__(self, folder, guard=None, conversation="c"):
        self.folder, self.guard, self.conversation = folder, guard or Guard("default"), conversation

    def __call__(self, tool_or_command, **arguments):
        tool, arguments = (tool_or_command, arguments) if arguments else ("bash", {"command": tool_or_command})
        return self.guard.risk(tool, arguments, cwd=str(self.folder), conversation=self.conversation)

    def makes(self, name, text="scratch\n"):
        assert self("Write", file_path=name, content=text).action == "allow"
        write(self.folder, {name: text})
