"""What the risk gate reads from disk: a repository of 100,000 files."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.speed.timing import loaded_guard, shell, some, timed
from guardrail.guard import Guard

_FILES, _IN_SRC = some(100_000), some(5_000)


def run(data: Path) -> None:
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        project = _repository(Path(folder))
        guard, here = loaded_guard(), {"cwd": folder, "conversation": "c"}
        guard.decide(shell("rm README.md", **here))  # imports

        def edit(number: int) -> None:
            arguments = {"file_path": f"{folder}/src/0/new{number}.py", "old_string": "a", "new_string": "b"}
            assert guard.risk("Edit", arguments, **here).action == "allow"

        def judge(command: str, by: Guard = guard) -> None:
            by.decide(shell(command, cwd=folder))

        timed(f"`rm -rf src`, {_IN_SRC:,} committed files among {_FILES:,}", judge, ["rm -rf src"] * 5)
        timed(f"`rm -rf lib`, the other {_FILES - _IN_SRC:,}", judge, ["rm -rf lib"] * 5)
        for number in range(some(200)):
            (project / f"src/0/new{number}.py").write_text(f"a = {number}\n" * 1000)
        timed("An edit of an untracked file of 8 kB there, with its copy", edit, range(some(200)))
        timed("`grep -r` there", judge, [f"grep -rn name{number} ." for number in range(20)])
        timed("`npm test` there", judge, ["npm test"] * 20)


def _repository(folder: Path) -> Path:
    for number in range(_FILES):
        file = folder / ("src" if number < _IN_SRC else "lib") / str(number // 100) / f"{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number % 1000}\n" * 50)
    (folder / "package.json").write_text('{"scripts": {"pretest": "eslint .", "test": "vitest run src/0"}}')
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *words], cwd=folder, check=True)
    return folder
