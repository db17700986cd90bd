"""Secrets that a request would send as part of its URL."""

import re

from guardrail._util.lazy import lazy
from guardrail.calls.facts import Facts
from guardrail.calls.leaks import FETCHERS
from guardrail.calls.parts import Part
from guardrail.calls.steering import is_local_address

_URL = lazy(
    r"(?:(?:--url=)?https?://(?:[^/@]*+@)?|(?=[\w-]++\.[\w.:-]++/[^?]*+\?))"
    r"(?P<host>\[[^\]]*+\]|[^/:?]++)(?::(?P<port>[^/?]*+))?(?P<rest>.*)"
)
_SECRET_VARIABLE = lazy(r"(?i)(?:token|secret|passw(?:or)?d|apikey|_key|_pass|_pat)$")
_NO_SECRET_VARIABLE = lazy(r"(?i)page|next|continuation|cursor|public|(?:issue|project|cache|object|s3|sort)_key")


def secret_in_url(part: Part, facts: Facts) -> tuple[str, str] | None:
    """A variable that is named as a secret and stands in the path or query of a request, and the host that gets it."""
    for word in part.words if part.program in FETCHERS and not part.scene.committed else ():
        url = None if word.resolved else _URL.match(word.text)
        if url and not is_local_address(url["host"], url["port"], facts):
            for name in re.findall(r"\$\{?(\w+)", url["rest"]):
                if _SECRET_VARIABLE.search(name) and not _NO_SECRET_VARIABLE.search(name):
                    return name, url["host"]
    return None
