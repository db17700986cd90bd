"""The coding agents. Each is a module here that defines `HOST`, and a line in `client.HOST_VARIABLES`."""

from importlib import import_module

from guardrail.adapters.hook.client import HOST_VARIABLES
from guardrail.adapters.hook.hosts.base import Host

HOSTS: dict[str, Host] = {name: import_module(f"{__name__}.{name}").HOST for name in HOST_VARIABLES}
DEFAULT_HOST = next(iter(HOSTS.values()))

__all__ = ["DEFAULT_HOST", "HOSTS", "Host"]
