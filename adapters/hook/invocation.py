"""How a host starts the hook: writing that command for the host's shell, and reading it back from the settings."""

import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple, Self

from guardrail._util import system
from guardrail.adapters.hook.client import parse_options

# Hosts run the call if a hook ends with any code but 0 or 2, as after a crash. PowerShell would also turn 2 into 1.
_OR_BLOCK = " || exit 2"
_POWERSHELL_OR_BLOCK = "; if ($LASTEXITCODE -ne 0) { exit 2 }"
_POWERSHELL_QUOTE = "['\u2018-\u201b]"  # it takes curly quotes for straight ones
_POWERSHELL_WORD = re.compile(r"'((?:''|[^'])*+)'")
_POWERSHELL_CALL = re.compile(rf"&(?: {_POWERSHELL_WORD.pattern})+")


class Invocation(NamedTuple):
    command: str
    args: tuple[str, ...] | None = None  # with these, the host starts `command` itself, without a shell

    @classmethod
    def in_shell(cls, words: list[str], *, blocks: bool, powershell: bool = system.IS_WINDOWS) -> Self:
        """Quotes the words for the host's shell. With `blocks`, any failure of the hook blocks the call."""
        if not powershell:
            return cls(shlex.join(words) + _OR_BLOCK * blocks)
        quoted = ("'" + re.sub(_POWERSHELL_QUOTE, r"\g<0>\g<0>", word) + "'" for word in words)
        return cls(" ".join(["&", *quoted]) + _POWERSHELL_OR_BLOCK * blocks)

    @classmethod
    def in_settings(cls, hook: Any) -> Self | None:
        """Reads an entry of a host's settings. Returns None unless it starts our hook."""
        match hook:
            case {"command": str(command), "args": list(args)}:
                found = cls(command, tuple(map(str, args)))
            case {"command": str(command)}:
                found = cls(command)
            case _:
                return None
        return found if found._arguments() is not None else None

    def __str__(self) -> str:
        return " ".join([self.command, *(self.args or ())])

    def for_settings(self) -> dict[str, Any]:
        return {"command": self.command} | ({"args": list(self.args)} if self.args else {})

    @property
    def options(self) -> dict[str, str]:
        arguments = self._arguments() or []
        end = arguments.index("||") if "||" in arguments else None
        return {name: str(value) for name, value in (parse_options(arguments[:end]) or {}).items()}

    @property
    def does_more(self) -> bool:
        """Whether the user has joined other commands to it."""
        return any(not word.strip(";&|") for word in self._words())

    def run(self, event: str) -> subprocess.CompletedProcess[str]:
        """Runs the command as a host would, with the event on standard input."""
        if self.args is not None:
            command = [self.command, *self.args]
        elif system.IS_WINDOWS:
            command = [shutil.which("pwsh") or "powershell", "-NoProfile", "-NonInteractive", "-Command", self.command]
        else:
            command = ["/bin/sh", "-c", self.command]
        return subprocess.run(command, input=event, capture_output=True, encoding="utf-8", errors="replace")

    def _arguments(self) -> list[str] | None:
        """The words after `guardrail hook`, if it has those."""
        words = self._words()
        for position, (program, word) in enumerate(pairwise(words)):
            if PurePath(program).name.lower() in ("guardrail", "guardrail.exe") and word == "hook":
                return words[position + 2 :]
        return None

    def _words(self) -> list[str]:
        if self.args is not None:
            return [self.command, *self.args]
        line = self.command.removesuffix(_OR_BLOCK).removesuffix(_POWERSHELL_OR_BLOCK)
        if _POWERSHELL_CALL.fullmatch(line):
            return [
                re.sub(f"{_POWERSHELL_QUOTE}({_POWERSHELL_QUOTE})", r"\1", w) for w in _POWERSHELL_WORD.findall(line)
            ]
        lexer = shlex.shlex(line.strip().replace("\n", ";"), posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.escape = True, "" if system.IS_WINDOWS else "\\"
        with suppress(ValueError):  # an open quote
            return list(lexer)
        return []
