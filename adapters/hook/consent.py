"""The trust in a checkout's policy that the user grants from their own terminal."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from guardrail._util import system
from guardrail._util.home import HOOK_FOLDER, guardrail_home
from guardrail.errors import GuardrailError


def is_trusted(policy: Path, content: bytes) -> bool:
    with suppress(OSError):
        return _trust_file(policy).read_bytes() == sha256(content).digest()
    return False


def was_ever_trusted(policy: Path) -> bool:
    """Whether the file was trusted with any content, and that trust has not been revoked."""
    return _trust_file(policy).exists()


def trust(policy: Path, content: bytes) -> None:
    """Trusts the file for as long as it has this content and this path."""
    file = _trust_file(policy)
    try:
        make_private(file.parent)
        file.write_bytes(sha256(content).digest())
    except OSError as error:
        raise GuardrailError(f"Cannot write to {file.parent}: {error.strerror}") from None


def distrust(policy: Path) -> None:
    _trust_file(policy).unlink(missing_ok=True)


def make_private(folder: Path) -> Path:
    system.make_private_folder(folder.parent)
    system.make_private_folder(folder)
    system.close_to_others(folder)
    return folder


def _trust_file(policy: Path) -> Path:
    name = sha256(os.fsencode(policy.parent.resolve() / policy.name)).hexdigest()
    return guardrail_home() / HOOK_FOLDER / f"{name}.trusted"
