"""What credential files hold. None of it is recorded."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from guardrail._util.lazy import lazy
from guardrail._util.text import decoded
from guardrail.calls.places import SECRET_NAME, is_credential

_MAX_BYTES = 100_000
_DOTENV = lazy(r"(?:^|[/\\])(?:\.(?i:env)(?:[.-][\w.-]+)?|[\w-]+\.env|\.dev\.vars)$")
_SETTINGS = lazy(r"(?:^|/)\.(?:npmrc|envrc|pypirc)$|\.tfvars$")
_PAIR = lazy(r"""\s*(?:export\s+)?["']?(?P<name>[^\s="']{1,200}?)["']?\s*(?:=|:\s)\s*(?P<value>.*)""")
_SECRET_NAME = lazy(rf"{SECRET_NAME.pattern}|pwd|pass\b|auth|dsn|salt|webhook|private")
_PASSWORD_IN_URL = lazy(r"://[^\s/:@]*:([^\s/@]+)@")
_GENERATED = lazy(r"(?<![\w+/=-])(?=[\w+/=-]{20})(?=[a-zA-Z_+/=-]*\d[\w+/=-]*?[a-zA-Z]\d)[\w+/=-]+")
_NO_SECRET = lazy(r"(?i)|true|false|null|\d{1,5}|\$[\w{(].*|<.*>|change[-_ ]?me|your[-_ ].*|x+|\*+|todo")


def is_dotenv(path: str) -> bool:
    return bool(_DOTENV.search(path))


def lines_in(path: str) -> list[str] | None:
    """None for what is not a small, readable file."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_BYTES:
            with open(path, "rb") as file:  # Windows PowerShell's `>>` appends UTF-16, with its NULs, to any file
                return decoded(file.read(), "replace").replace("\0", "").splitlines()
    return None


def variables_in(path: str) -> dict[str, str] | None:
    lines = lines_in(path)
    pairs = filter(None, map(_PAIR.match, lines or ()))
    return None if lines is None else {pair["name"]: _unquoted(pair["value"]) for pair in pairs}


def secrets_in(line: str) -> Iterator[str]:
    """The values that are secret by their name or their shape."""
    line = line[:2000]
    pair = _PAIR.match(line.lstrip("#"))
    if pair and _SECRET_NAME.search(pair["name"]) and not _NO_SECRET.fullmatch(value := _unquoted(pair["value"])):
        yield value
    yield from (password for password in _PASSWORD_IN_URL.findall(line) if not _NO_SECRET.fullmatch(password))
    yield from _GENERATED.findall(pair["value"] if pair and pair["value"].strip("=") else line)


def secret_lines(path: str) -> list[str] | None:
    """In a file of settings, the lines with a secret. In any other credential file, all of them."""
    lines = lines_in(path)
    if lines is None or not (is_dotenv(path) or _SETTINGS.search(path)):
        return lines
    return [line for line in lines if any(secrets_in(line))]


def is_free_of_secrets(path: str) -> bool:
    return bool(is_dotenv(path) or _SETTINGS.search(path)) and secret_lines(path) == []


def holds_private_key(path: str) -> bool:
    """Whatever the file is called."""
    with open(path, "rb") as file:
        return bool(re.search(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\\n|\s)", decoded(file.read(4096), "ignore")))


def holds_secrets(path: str) -> bool:
    return holds_private_key(path) or (is_credential(path) and not is_free_of_secrets(path))


def _unquoted(value: str) -> str:
    quoted = re.match(r"""(["'])(.*?)\1""", value)
    return quoted[2] if quoted else value.partition(" #")[0].strip().rstrip(",")
