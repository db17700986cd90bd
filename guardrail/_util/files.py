"""Writing a user's file."""

from pathlib import Path
from uuid import uuid4

from guardrail._util import system
from guardrail.errors import GuardrailError


def replace_file(file: Path, content: bytes) -> None:
    """Replaces the file in one step. It follows any link, and keeps the file's permissions."""
    target = file.resolve()
    draft = target.with_name(f".guardrail-{uuid4().hex}")  # beside it, to inherit what a new file there would
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if exists := target.exists():
            system.make_private_file(draft)
        try:
            draft.write_bytes(content)
            system.flush_to_disk(draft)
            if exists:
                system.copy_permissions(target, draft)
            system.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GuardrailError(f"Cannot write {file}: {error.strerror}") from None
