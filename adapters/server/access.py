"""Who may call, and how often."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping

from guardrail._util.serving import is_local_host
from guardrail.adapters.server.problems import Problem


class Access:
    def __init__(self, key: str | None, rate_limit: int) -> None:
        self._key, self._rate_limit = key and key.encode(), rate_limit
        self._second, self._requests = 0, Counter[str]()

    def check(self, headers: Mapping[str, str], client: str, *, needs_key: bool) -> None:
        # A page can send neither header falsely. Only by DNS rebinding can it avoid both.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise Problem(403, "forbidden", "Web pages may not call this server.")
        if not self._key and not is_local_host(headers.get("host", "")):
            raise Problem(403, "forbidden", "Without a key, this server answers only as localhost or 127.0.0.1.")
        if (second := int(time.monotonic())) != self._second:
            self._second, self._requests = second, Counter()
        self._requests[client] += 1
        if self._requests[client] > self._rate_limit:
            raise Problem(429, "rate_limit_exceeded", f"The limit is {self._rate_limit:,} requests a second.")
        if self._key and needs_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), self._key):
                raise Problem(401, "invalid_api_key", "Send the server's key as `Authorization: Bearer KEY`.")
