"""Optional dependencies."""

from importlib.util import find_spec

from guardrail.errors import GuardrailError


class MissingExtra(GuardrailError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(f'This needs the `{extra}` extra: pip install "guardrail-gate[{extra}]"')
