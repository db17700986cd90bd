"""What the user grants from their own terminal: trust in a checkout's policy, and single calls."""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from guardrail._util.home import HOOK_FOLDER, guardrail_home
from guardrail.adapters.hook.process import make_private
from guardrail.errors import GuardrailError

VALID_SECONDS = 3600  # for a refused call to be allowed, and then for the agent to repeat it


def is_trusted(policy: Path, content: bytes) -> bool:
    with suppress(OSError):
        return _trust_file(policy).read_bytes() == sha256(content).digest()
    return False


def trust(policy: Path, content: bytes) -> None:
    """Holds for this content in this place."""
    _write(_trust_file(policy), sha256(content).digest())


def distrust(policy: Path) -> None:
    _trust_file(policy).unlink(missing_ok=True)


def note_refused(code: str, description: str) -> None:
    _write(_folder() / f"{code}.refused", description.encode(errors="replace"))
    _forget_old_calls()


def refused_calls() -> dict[str, str]:
    """The description of each, by its code, oldest first."""
    _forget_old_calls()
    files = sorted(_folder().glob("*.refused"), key=os.path.getmtime)
    return {file.stem: file.read_text("utf-8") for file in files}


def allow_once(code: str) -> str:
    """Returns the call's description."""
    if (description := refused_calls().get(code)) is None:
        raise GuardrailError(f"No call has the code {code!r}. `guardrail hook allow` lists those of the last hour.")
    (_folder() / f"{code}.refused").replace(allowed := _folder() / f"{code}.allowed")
    allowed.touch()
    return description


def use_allowance(code: str) -> bool:
    """Of two parallel calls, only one can remove the file."""
    _forget_old_calls()
    with suppress(OSError):
        (_folder() / f"{code}.allowed").unlink()
        return True
    return False


def _forget_old_calls() -> None:
    for file in _folder().glob("*"):
        with suppress(OSError):
            if file.suffix in (".refused", ".allowed") and time.time() - file.stat().st_mtime > VALID_SECONDS:
                file.unlink()


def _trust_file(policy: Path) -> Path:
    return _folder() / f"{sha256(os.fsencode(policy.parent.resolve() / policy.name)).hexdigest()}.trusted"


def _write(file: Path, content: bytes) -> None:
    try:
        make_private(file.parent)
        file.write_bytes(content)
    except OSError as error:
        raise GuardrailError(f"Cannot write to {file.parent}: {error.strerror}") from None


def _folder() -> Path:
    return guardrail_home() / HOOK_FOLDER
