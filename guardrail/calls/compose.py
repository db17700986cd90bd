"""The services that a project runs for itself with Docker Compose."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from ruamel import yaml
from ruamel.yaml.error import YAMLError

from guardrail.calls.credentials import lines_in

_USUAL_FOLDERS = (".", "docker", ".devcontainer")
_MAX_FILES = 10


def compose_files(folder: str) -> list[str]:
    return sorted(glob.glob(f"{glob.escape(folder)}/*compose*.y*ml"))[:_MAX_FILES]


def services_in(folder: str) -> Iterator[str]:
    """The host names of the services in the folder's compose files."""
    for file in (file for inner in _USUAL_FOLDERS for file in compose_files(f"{folder}/{inner}")):
        yield from _hosts("\n".join(lines_in(file) or ()))


@lru_cache(16)
def _hosts(text: str) -> list[str]:
    """Empty for a file that is not a compose file."""
    with suppress(YAMLError, AttributeError, KeyError, TypeError, RecursionError):
        services = yaml.YAML(typ="base").load(text)["services"]
        return [*services, *(each.get(key) for each in services.values() for key in ("container_name", "hostname"))]
    return []
