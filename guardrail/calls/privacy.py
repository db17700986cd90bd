"""Content that a call writes to a credential file. It has no telltale shape, so all of it is withheld."""

import shlex
from collections.abc import Sequence
from typing import Any

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.calls.paths import folded
from guardrail.calls.places import is_credential
from guardrail.calls.targets import named, written, written_words

WITHHELD = "[withheld]"
WITHHELD_START = "[withheld"  # also of the marks that give a length, such as `[withheld: 300,000 characters]`
_TEXT_CARRIERS = ("echo", "printf", "sed", "awk", "perl", "jq", "yq", "export")


def writes_credentials(parts: Sequence[Part], facts: Facts) -> bool:
    targets = [word.text for part in parts for word in written_words(part)]
    targets += [form for part in parts for path in written(part) for form in (path, facts.destination(path))]
    targets += [path for part in parts if part.kind == "tool" or part.program == "script:" for path in named(part)]
    return any(map(is_credential, targets))


def shown(part: Part, hides: bool) -> str:
    """The part as a reason may quote it."""
    if not hides or (part.kind != "code" and part.program not in _TEXT_CARRIERS):
        return str(part)
    kept = (word.text if word.is_flag or _is_credential_path(word.text) else WITHHELD for word in part.words[1:])
    return " ".join([part.program if len(part.words) > 1 else WITHHELD, *kept])


def concealed_arguments(arguments: dict[str, Any], parts: Sequence[Part]) -> dict[str, Any]:
    """The arguments with nothing left of the content: paths stay, and a command is spelled out by its parts."""
    outline = "; ".join(shown(part, hides=True) for part in parts)
    return {
        name: value
        if isinstance(value, bool) or (isinstance(value, str) and _is_credential_path(value))
        else outline
        if name in ("command", "cmd")
        else WITHHELD
        for name, value in arguments.items()
    }


def _is_credential_path(text: str) -> bool:
    path = text.replace("\\", "/").removeprefix("~")
    return is_credential(folded(path)) and shlex.quote(path) == path
