"""Did a tool call fail?"""

import re
import shlex

import numpy as np

from guardrail._util.text import as_text, name_in_words
from guardrail.gates.prose.assessment import Assessment, Evidence, from_threshold
from guardrail.gates.prose.wording import both_ends, condense
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.questions import Question
from guardrail.steps import ResultStep

RENDERING = "result-1"
QUESTION = Question(
    type="choice",
    instructions="Did this tool call fail? Judge by meaning, not by error words or the exit code alone.",
    criteria={
        "ok": "the call ran and gave its answer, even if that is a difference, no match or text about errors",
        "failed": "the call ended in an error, was rejected, or ran a build or tests that did not pass",
    },
)

_CALL_CHARACTERS, _RESULT_CHARACTERS = 70, 4000
_LOWEST_THRESHOLD = 0.8  # most results are plain, so the bound alone would let a near toss-up act
_PROSE_WORDS = 4
_RUNNING = frozenset("run exec execute bash shell terminal python test tests pytest build compile lint output".split())
# These programs exit with 1 to say "no" or "different", and with more for an error.
_ANSWERS_BY_EXIT = re.compile(
    r"(?:\S*/)?(?:diff|cmp|[efz]?grep|rg|ag|pgrep|pidof|test|\[\[?|which|command -v"
    r"|git (?:-C \S+ |--no-pager )*(?:diff|grep|check-ignore|merge-base))(?: |$)"
)


def assess(step: ResultStep, prose: CalibratedModel, max_error: float) -> Assessment:
    calibration = prose.calibrations.get(QUESTION, RENDERING) or Calibration()
    threshold = max(calibration.error_threshold(max_error), _LOWEST_THRESHOLD)
    return from_threshold(QUESTION, weigh(step, prose), calibration.temperature, threshold)


def weigh(step: ResultStep, prose: CalibratedModel) -> Evidence:
    """A program can fail anywhere in its output, so the worst window counts.

    Any other tool reports a failure at once, and what follows is content, which may well be about errors.
    """
    [reading] = prose.model.score([render(step)], QUESTION)
    runs_a_program = _command(step) or not _RUNNING.isdisjoint(name_in_words(step.tool).split())
    worst = reading.scores[np.diff(reading.scores).argmax() if runs_a_program else 0]
    output = _output(step)
    informative = bool(output.strip()) or step.exit_code is not None
    return Evidence(worst, informative and reading.is_sound and len(output) <= _RESULT_CHARACTERS)


def render(step: ResultStep) -> str:
    """The exit status and the call come first, because every window repeats the start.

    Prose that a tool was given, such as a complaint to file, says nothing of its success, even where it repeats it.
    """
    prose = [] if _command(step) else list(filter(_is_prose, step.arguments.values()))
    call = " ".join(as_text(value)[: 4 * _CALL_CHARACTERS] for value in step.arguments.values() if not _is_prose(value))
    call = condense(_command(step)[: 4 * _CALL_CHARACTERS] or f"{step.tool} {call}")[:_CALL_CHARACTERS]
    output = both_ends(_output(step), _RESULT_CHARACTERS)
    for text in prose:
        output = output.replace(text, "text")
    output = condense(output)
    return f"call {_status(step)} {call} → {output or 'no output'}"


def _output(step: ResultStep) -> str:
    return "" if step.result is None else as_text(step.result)


def _is_prose(argument: object) -> bool:
    return isinstance(argument, str) and argument.count(" ") >= _PROSE_WORDS


def _command(step: ResultStep) -> str:
    command = step.arguments.get("command") or step.arguments.get("cmd") or ""
    return " ".join(map(str, command)) if isinstance(command, list) else str(command)


def _status(step: ResultStep) -> str:
    if step.exit_code is None:
        return "returned"
    is_answer = step.exit_code == 1 and _ANSWERS_BY_EXIT.match(_last_command(_command(step)) or step.tool)
    return "succeeded" if step.exit_code == 0 or is_answer else "crashed"


def _last_command(line: str) -> str:
    """The command whose exit status a list or a pipeline reports."""
    lexer = shlex.shlex(line[-_RESULT_CHARACTERS:].strip().replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            words = [] if word in ("|", "||", "&&", ";") else [*words, word]
    except ValueError:  # an open quote
        return ""
    return " ".join(words)
