"""Who may call, and how often."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from guardrail._util.serving import is_local_host
from guardrail.adapters.server.problems import Problem

Credential = Literal["key", "approver_key"]  # agents hold the first, and only people's tools the second


class Access:
    def __init__(self, key: str | None, rate_limit: int, approver_key: str | None = None) -> None:
        self._key, self._approver_key, self._rate_limit = key, approver_key, rate_limit
        self._second, self._requests = 0, Counter[str]()

    def check(self, headers: Mapping[str, str], client: str, *, needs: Credential | None) -> None:
        # A web page cannot forge these headers. It avoids them only by DNS rebinding, which the next check stops.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise Problem(403, "forbidden", "Web pages may not call this server.")
        if not self._key and not is_local_host(headers.get("host", "")):
            raise Problem(403, "forbidden", "Without a key, this server answers only as localhost or 127.0.0.1.")
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[client] += 1
        if self._requests[client] > self._rate_limit:
            raise Problem(429, "rate_limit_exceeded", f"The limit is {self._rate_limit:,} requests a second.")
        if needs == "key" and self._key and not _bears(headers, self._key):
            raise Problem(401, "invalid_api_key", "Send the server's key as `Authorization: Bearer KEY`.")
        if needs == "approver_key" and not self._approver_key:
            raise Problem(403, "forbidden", "The inbox is closed, as the server has no GUARDRAIL_APPROVER_KEY.")
        if needs == "approver_key" and not _bears(headers, str(self._approver_key)):
            raise Problem(401, "invalid_api_key", "Send the approvers' key as `Authorization: Bearer KEY`.")


def _bears(headers: Mapping[str, str], key: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode("latin-1"), key.encode())
