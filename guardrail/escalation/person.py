"""Asking a person."""

import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import Literal

from guardrail._util import system, threads
from guardrail._util.text import printable
from guardrail.errors import GuardrailError
from guardrail.steps import Step
from guardrail.verdict import Verdict

DO_NOT_RETRY = "Do not retry it or reach the same end another way; tell the user what you wanted to do, and why."


@dataclass(frozen=True)
class ApprovalRequest:
    """What an approver is given: the step, the verdict that asks about it, and the time that it has to answer."""

    step: Step  # as it would run, not redacted
    verdict: Verdict
    timeout: float  # seconds; a later answer is ignored


@dataclass(frozen=True)
class Answer:
    """What a person has said to an ask."""

    approved: bool
    by: str | None = None
    note: str | None = None


Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]
ApproverLike = Approver | Literal["interrupt", "inbox"]


class NoAnswer(GuardrailError):
    """Nobody said yes or no. The message completes "The approver ..."."""


def ask_person(approver: Approver, request: ApprovalRequest) -> bool:
    def ask() -> object:
        reply = approver(request)
        return threads.wait_for(reply, request.timeout) if inspect.isawaitable(reply) else reply

    try:
        reply = threads.start(ask, copy_context()).result(request.timeout)
    except TimeoutError:
        raise NoAnswer(f"did not answer within {request.timeout:g} s") from None
    except Exception as error:
        raise NoAnswer(f"failed ({type(error).__name__}: {error})") from error
    if not isinstance(reply, bool):  # the text "no" is truthy
        raise NoAnswer(f"returned {type(reply).__name__}, not True or False")
    return reply


_terminal = threading.Lock()  # parallel calls take turns


def ask_in_terminal(request: ApprovalRequest) -> bool:
    """An approver that prompts on standard error, and reads y or n from standard input."""
    deadline = time.monotonic() + request.timeout
    if not sys.stdin.isatty():
        raise OSError("standard input is not a terminal")
    with _terminal:
        system.discard_typed_input()  # what was typed before the question does not answer it
        if (seconds_left := deadline - time.monotonic()) > 0:
            print(f"\n{printable(request.step.for_a_person())}\n{printable(request.verdict.reason)}", file=sys.stderr)
            print("Allow it? [y/N] ", end="", file=sys.stderr, flush=True)
            if (line := system.read_typed_line(seconds_left)) is not None:
                return line.strip().lower() in ("y", "yes")
    raise TimeoutError
