"""Reads YAML into plain values, and remembers the line of each."""

import json
import re
from typing import Any

from ruamel import yaml

from guardrail.errors import PolicyError

Location = tuple[str | int, ...]

_MAX_BYTES, _MAX_VALUES = 1_000_000, 100_000
_JSON_SCALAR = re.compile(r"(?i)true|false|null|-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:e[-+]?\d+)?")


class Document:
    """Keys are always text, and only JSON's spellings make numbers and booleans: `no` and `010` stay as typed."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self._lines: dict[Location, int] = {(): 1}
        if len(content) > _MAX_BYTES:
            raise PolicyError(f"{name}: a policy may have {_MAX_BYTES:,} bytes at most")
        try:
            root = yaml.YAML(typ="safe", pure=True).compose(content)
            self.value = {} if root is None else self._plain(root, ())
        except yaml.error.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise PolicyError(f"{name}:{line}: not valid YAML: {error.problem}") from None
        except yaml.error.YAMLError as error:
            raise PolicyError(f"{name}: not UTF-8 text: {str(error).splitlines()[0]}") from None
        except RecursionError:
            raise PolicyError(f"{name}: nested too deeply, or an alias holds itself") from None

    def at(self, location: Location) -> str:
        """Returns `file:line` for the value, or for the nearest value that holds it."""
        while location not in self._lines:
            location = location[:-1]
        return f"{self.name}:{self._lines[location]}"

    def _plain(self, node: yaml.Node, location: Location) -> Any:
        self._lines.setdefault(location, node.start_mark.line + 1)
        if len(self._lines) > _MAX_VALUES:
            raise PolicyError(f"{self.name}: it expands to more than {_MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping: dict[str, Any] = {}
            for key, value in node.value:
                here, line = (*location, str(key.value)), key.start_mark.line + 1
                if not isinstance(key.value, str):
                    raise PolicyError(f"{self.name}:{line}: a key must be text; put quotes around `{{` and `[`")
                if key.value in mapping:
                    raise PolicyError(f"{self.name}:{line}: `{key.value}` is repeated from line {self._lines[here]}")
                self._lines[here] = line
                mapping[key.value] = self._plain(value, here)
            return mapping
        if getattr(node, "style", None):  # quoted
            return node.value
        if _JSON_SCALAR.fullmatch(node.value):
            return json.loads(node.value.lower())
        return None if node.value in ("", "~") else node.value
