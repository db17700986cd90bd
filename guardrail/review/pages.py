"""Rendering the templates."""

import re
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from rich.filesize import decimal

from guardrail._util.text import brief, printable
from guardrail.review.card import fields_of
from guardrail.review.grouping import is_withheld
from guardrail.review.labels import in_words
from guardrail.review.outcomes import CAUSES, OUTCOMES, SETTLERS
from guardrail.storage.scope import local_time


class Pages:
    def __init__(self, token: str) -> None:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("guardrail.review"),
            autoescape=True,
            finalize=_visible,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.globals |= {
            "token": token,
            "link": lambda path, **query: f"{path}?{urlencode({**query, 'token': token}, doseq=True)}",
            "outcomes": OUTCOMES,
            "settlers": SETTLERS,
            "causes": CAUSES,
            "fields_of": fields_of,
            "is_withheld": is_withheld,
        }
        environment.filters |= {
            "brief": lambda step: brief({name: value for name, value in step.items() if value is not None}),
            "count": "{:,}".format,
            "percent": _percent,
            "size": decimal,
            "moment": lambda time: f"{local_time(time):%d %b %Y, %H:%M}",
            "answer": in_words,
            "wrappable": _wrappable,
        }
        self._templates = {name: environment.get_template(name) for name in environment.list_templates(["html"])}

    def render(self, name: str, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(self._templates[f"{name}.html"].render(page=name, **values), status)


def _percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


def _wrappable(name: str) -> Markup:
    """Lets a long name such as `send_email` wrap after its separators, and so not in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[_./])(?![_./])", _visible(name)))


def _visible(value: Any) -> Any:
    """Logged text can hide nothing behind control characters, nor reorder a line."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "\n".join(printable(line.expandtabs(4)) for line in value.replace("\r\n", "\n").split("\n"))
