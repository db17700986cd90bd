"""Writing a user's file."""

import os
import shutil
import tempfile
from pathlib import Path

from guardrail.errors import GuardrailError


def replace_file(file: Path, content: bytes) -> None:
    """Whole or not at all, through any link, and with the file's own permissions."""
    target = file.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            with (draft := Path(scratch, target.name)).open("wb") as output:
                output.write(content)
                output.flush()
                os.fsync(output.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise GuardrailError(f"Cannot write {file}: {error.strerror}") from None
