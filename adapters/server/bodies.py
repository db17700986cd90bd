"""Reading a request's JSON, within limits."""

import asyncio
import gzip
import io
import json
import zlib
from collections.abc import Callable
from typing import Any

import zstandard
from starlette.requests import Request

from guardrail.adapters.server.problems import Problem, check_limit

MAX_BYTES = 4 << 20
_MAX_NESTING = 64
_MAX_VALUES = 200_000
_UPLOAD_SECONDS = 60

_READERS: dict[str, Callable[[io.BytesIO], Any]] = {
    "identity": lambda body: body,
    "gzip": gzip.open,
    "zstd": lambda body: zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True),
}


async def receive_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except TimeoutError:
        raise Problem(408, "timeout", f"The body did not arrive within {_UPLOAD_SECONDS} s.") from None
    return bytes(body)


def parse_body(body: bytes, encoding: str | None) -> Any:
    if not (reader := _READERS.get(encoding := (encoding or "identity").lower())):
        raise Problem(415, "unsupported_encoding", "`Content-Encoding` must be gzip or zstd, or be left out.")
    try:
        body = reader(io.BytesIO(body)).read(MAX_BYTES + 1)  # inflates no further
        _check_size(len(body))
        _check_shape(value := json.loads(body))
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise Problem(400, "invalid_encoding", f"The body is not valid {encoding}.") from None
    except ValueError as error:
        raise Problem(400, "invalid_json", f"The body is not valid JSON: {error}") from None
    except RecursionError:
        raise Problem(400, "limit_exceeded", f"The body is nested more than {_MAX_NESTING} deep.") from None
    return value


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Problem(413, "body_too_large", f"The body is larger than {MAX_BYTES >> 20} MiB.")


def _check_shape(value: Any) -> None:
    level, count = [value], 0
    for _ in range(_MAX_NESTING + 1):
        if not (containers := [item for item in level if isinstance(item, dict | list)]):
            return
        check_limit(count := count + sum(map(len, containers)), _MAX_VALUES, "JSON values")
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise RecursionError
