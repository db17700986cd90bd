"""Who may use the page, and what a browser may do with it."""

from collections.abc import Awaitable, Callable
from secrets import compare_digest, token_urlsafe

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from guardrail._util.serving import is_local_host

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access:
    """The token travels in each address. A cookie would also go to every other server on this machine."""

    def __init__(self, token: str) -> None:
        self._token, self._tickets = token, list[str]()

    def ticket(self) -> str:
        """Returns a code that leads to the token once, since other users can read a browser's command line."""
        self._tickets.append(ticket := token_urlsafe())
        return ticket

    async def __call__(self, request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._intercept(request) or await proceed(request)
        response.headers.update(_HEADERS)
        return response

    def _intercept(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        if not is_local_host(host):
            return PlainTextResponse("This page answers only as 127.0.0.1 or localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This page takes no requests from other sites.", 403)
        for ticket in self._tickets:
            if compare_digest(request.query_params.get("ticket", "").encode(), ticket.encode()):
                self._tickets.remove(ticket)
                return RedirectResponse(f"/?token={self._token}")
        has_token = compare_digest(request.query_params.get("token", "").encode(), self._token.encode())
        if not (has_token or request.scope["path"].startswith("/static/")):
            return PlainTextResponse("Open the address that `guardrail review` printed. It changes at each start.", 403)
        return None
