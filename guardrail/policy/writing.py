"""Writing a rule as YAML, and into a policy's text without disturbing the rest."""

import json
import os
import threading
from collections.abc import Iterable
from difflib import unified_diff
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

from ruamel import yaml

from guardrail._util.files import replace_file
from guardrail._util.text import decoded
from guardrail.errors import PolicyError
from guardrail.policy.document import Document
from guardrail.policy.load import SHIPPED, Layer, shipped_file
from guardrail.policy.schema import Match, Rule

_NEW_POLICY = b"version: 1\n"
_saving = threading.Lock()


class Edit(NamedTuple):
    """A change to a policy's file, to be shown before it is saved."""

    file: Path
    before: bytes | None  # None if there is no such file yet
    after: bytes

    @classmethod
    def adding(cls, rules: Iterable[Rule], layer: Layer) -> Self:
        for name in SHIPPED:
            if layer.file.resolve() == shipped_file(f"{name}.yaml").resolve():
                raise PolicyError(f"`{name}` is a shipped policy, which is never changed. Use a copy of {layer.file}.")
        before = layer.content if os.path.lexists(layer.file) else None
        return cls(layer.file, before, reduce(with_rule, rules, layer).content)

    @property
    def diff(self) -> list[str]:
        """The changed lines, which start with + or -, and those around them."""
        texts = map(decoded, (self.before or b"", self.after))
        before, after = (text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else [] for text in texts)
        return [line for line in list(unified_diff(before, after, n=2))[2:] if not line.startswith("@@")]

    def save(self) -> None:
        with _saving:
            if (Layer.read(self.file).content if os.path.lexists(self.file) else None) != self.before:
                raise PolicyError(f"{self.file} has changed meanwhile, so nothing is written. Try again.")
            replace_file(self.file, self.after)


def read_or_new(file: Path) -> Layer:
    """Reads the policy, or returns an empty one if the file does not exist yet."""
    return Layer.read(file) if os.path.lexists(file) else Layer(file, _NEW_POLICY)


def rule_line(rule: Rule) -> str:
    """What a rule matches, as an item of `risk.rules`."""
    return f"- {rule.action}: {as_yaml(_plain(rule.match))}"


def as_yaml(value: Any) -> str:
    """Writes the value on one line. JSON's own escapes will not do, because YAML does not join surrogate pairs."""
    if isinstance(value, dict):
        pairs = (f"{key if key.isidentifier() else as_yaml(key)}: {as_yaml(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False))


def with_rule(layer: Layer, rule: Rule) -> Layer:
    """The policy with an allow rule after its others. Comments, layout, encoding and line ends stay as they are."""
    name, encoding = str(layer.file), json.detect_encoding(layer.content)
    text, before = layer.content.decode(encoding), Document(name, layer.content).value
    newline = "\r\n" if "\r\n" in text else "\n"
    text += newline * (text[-1:] not in ("", "\n"))
    item: dict[str, Any] = {rule.action: _plain(rule.match)}
    start, end, new = _addition(text, yaml.YAML(typ="safe", pure=True).compose(text), ["risk", "rules"], item)
    content = (text[:start] + new.replace("\n", newline) + text[end:]).encode(encoding)
    risk = before.get("risk") or {}
    try:
        after = Document(name, content).value
    except PolicyError:
        after = None
    if after != {**before, "risk": {**risk, "rules": [*(risk.get("rules") or ()), item]}}:
        raise PolicyError(f"Cannot add to {name} as it is laid out. Add this to `risk.rules`:\n{rule_line(rule)}")
    return layer._replace(content=content)


def _plain(match: Match) -> dict[str, Any]:
    given = match.model_dump(by_alias=True, exclude_defaults=True)
    if match.branch and len(tests := match.branch.tests) == 1:
        given["branch"] = tests.get("eq", tests.get("in", tests))
    return given


def _addition(text: str, node: yaml.Node | None, keys: list[str], item: dict[str, Any]) -> tuple[int, int, str]:
    """The span to replace, and its new text, so that the list that `keys` lead to from `node` gains the item."""
    if node is None:
        return len(text), len(text), _block(keys, item, 0)
    for key, value in node.value if keys else ():
        if key.value == keys[0]:
            if not isinstance(value, yaml.ScalarNode):
                return _addition(text, value, keys[1:], item)
            if value.value:  # `null` or `~`
                return value.start_mark.index, value.end_mark.index, _flow(keys[1:], item)
            at = _line_end(text, key.end_mark.index)
            return at, at, _block(keys[1:], item, key.start_mark.column + 2)
    if getattr(node, "flow_style", False):
        at = _end_of(_last_in(node)) if node.value else node.end_mark.index - 1
        return at, at, ", " * bool(node.value) + _flow(keys, item)[1:-1]
    at = _line_end(text, _end_of(node))
    first = node.value[0][0] if keys else node.value[0]
    line = text[text.rfind("\n", 0, first.start_mark.index) + 1 :]
    return at, at, _block(keys, item, len(line) - len(line.lstrip(" ")))


def _block(keys: list[str], item: dict[str, Any], indent: int) -> str:
    inner = f"{keys[0]}:\n{_block(keys[1:], item, indent + 2)}" if keys else f"- {as_yaml(item)[1:-1]}\n"
    return " " * indent + inner


def _flow(keys: list[str], item: dict[str, Any]) -> str:
    return f"{{{keys[0]}: {_flow(keys[1:], item)}}}" if keys else f"[{as_yaml(item)}]"


def _last_in(node: yaml.Node) -> Any:
    """The last item or value. Of a key with nothing after it, the key."""
    if not isinstance(node, yaml.MappingNode):
        return node.value[-1]
    key, value = node.value[-1]
    return key if value.start_mark.index == value.end_mark.index else value


def _end_of(node: yaml.Node) -> int:
    """Where its last value ends. A block's own end lies after any comments that follow it."""
    is_block = not isinstance(node, yaml.ScalarNode) and not getattr(node, "flow_style", False)
    return _end_of(_last_in(node)) if is_block else int(node.end_mark.index)


def _line_end(text: str, index: int) -> int:
    return text.index("\n", index - 1) + 1
