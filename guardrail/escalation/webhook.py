"""Telling another program about an ask."""

import json
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from guardrail._util import threads
from guardrail.errors import GuardrailError

_SECONDS = 5


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """Only the address in the policy is told."""


def post(url: str, message: dict[str, Any]) -> None:
    """Raises GuardrailError, which names the host alone, since the rest of such an address is often a secret."""
    request = urllib.request.Request(url, json.dumps(message).encode(), {"Content-Type": "application/json"})
    try:
        threads.within(
            _SECONDS, lambda: urllib.request.build_opener(_NoRedirects).open(request, None, _SECONDS).close()
        )
    except (OSError, HTTPException, ValueError) as error:
        cause = f"no answer within {_SECONDS} s" if isinstance(error, TimeoutError) else f"{error!s:.200}"
        raise GuardrailError(f"The webhook at {urlsplit(url).netloc} failed: {cause}.") from None
