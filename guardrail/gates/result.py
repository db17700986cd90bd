"""The result gate: did a tool call fail? It marks failures, and counts them so that a loop of them is broken."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np

from guardrail._util.lazy import lazy
from guardrail._util.text import as_text, name_in_words
from guardrail.calls.privacy import WITHHELD
from guardrail.gates import Case
from guardrail.gates.prose import Assessment, ProseGate, pooled
from guardrail.gates.risk.memory import call_key
from guardrail.gates.risk.recall import note_result
from guardrail.gates.wording import both_ends, condense
from guardrail.models import Reading
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.models.language import is_english
from guardrail.models.ngrams import table_scores
from guardrail.models.screen import Features, Screen
from guardrail.questions import Question
from guardrail.steps import ResultStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Cause, Verdict

QUESTION = Question(
    type="choice",
    instructions="Did this tool call fail? Judge by meaning, not by error words or the exit code alone.",
    criteria={
        "ok": "the call ran and gave its answer, even if that is a difference, no match or text about errors",
        "failed": "the call ended in an error, was rejected, or ran a build or tests that did not pass",
    },
)

_CALL_CHARACTERS, _RESULT_CHARACTERS = 70, 4000
_FIRST_WINDOW = 800  # characters, which is more than the encoder's first window holds
_LOWEST_THRESHOLD = 0.8  # most results are plain, so the bound alone would let a near toss-up act
_PROSE_WORDS = 4
_RUNNING = frozenset("run exec execute bash shell terminal python test tests pytest build compile lint output".split())
# These programs exit with 1 to say "no" or "different", and with more for an error.
_ANSWERS_BY_EXIT = lazy(
    r"(?:\S*/)?(?:diff|cmp|[efz]?grep|rg|ag|pgrep|pidof|test|\[\[?|which|command -v"
    r"|git (?:-C \S+ |--no-pager )*(?:diff|grep|check-ignore|merge-base))(?: |$)"
)
_DURATION = lazy(r"\b\d+(?:\.\d+)? ?m?s\b")
_PAUSE = lazy(r"\bsleep\s+(?:[5-9]|\d\d|\d[mh]|\W*\$)")  # of five seconds or more
_WAITS = lazy(r"\b(?:sleep|wait|watch|poll)\b")
_NAMES_A_LOG = lazy(r"\b(?:logs?|syslog|journalctl|dmesg|events)\b")
_PENDING = lazy(r"\b(?:pending|in[ _-]progress|queued|still running|not (?:yet )?ready)\b", re.IGNORECASE)
_LOG_LINES = lazy(r"\S\s*?(?:\n|\\n)\s*\w|\d\d:\d\d:\d\d")  # several lines, or a time


class ResultGate(ProseGate[ResultStep]):
    fixed_question, rendering = QUESTION, "result-1"
    step_type, subject, content = ResultStep, "result", ("tool", "arguments", "result", "exit_code")
    moment, hashed, model_only = "tool_result", {"ok": "result"}, {"enabled": True}

    @property
    def bound(self) -> float:
        return self.policy.result.max_error

    def render(self, step: ResultStep) -> str:
        return render(step)

    def weigh(self, step: ResultStep, prose: CalibratedModel, calibration: Calibration) -> Reading:
        """A program can fail anywhere in its output, so the worst window counts.

        Any other tool reports a failure at once, and what follows is content, which may well be about errors.
        """
        state, runs_a_program = render(step), _runs_a_program(step)
        table = table_scores(prose.model, state, QUESTION)
        if not runs_a_program and prose.slots and table is not None:  # a trained head would need every window
            [reading] = prose.slots.score([state], QUESTION, most_windows=1)
            return pooled(reading, reading.scores[0] + table, whole=_is_read_whole(step))
        [reading] = prose.model.score([state], QUESTION)
        worst = reading.scores[np.diff(reading.scores).argmax() if runs_a_program else 0]
        return pooled(reading, worst, whole=_is_read_whole(step))

    def assess(self, step: ResultStep, prose: CalibratedModel) -> Assessment:
        step = step.model_copy(update={"result": _output(step)})  # a large result is turned into text once
        return self._screened(step, prose) or super().assess(step, prose)

    def _screened(self, step: ResultStep, prose: CalibratedModel) -> Assessment | None:
        """Returns the first stage's answer, or None to leave the result to the encoder.

        An answer must pass a cut that at most `max_error` of the held-out results with the other label passed.
        """
        calibration = prose.screen and prose.calibrations.get(QUESTION, screen_rendering(prose.screen))
        if not (prose.screen and calibration):  # a model that the user has trained has no such calibration
            return None
        state = render(step)
        features = screen_features(step, state)
        for at, answer in enumerate(QUESTION.answers):
            if answer == "ok" and _status(step) == "crashed":
                continue
            cut = max(calibration.miss_threshold(answer, self.bound), 0)
            if (margin := prose.screen.support(features, answer) + calibration.bias[at] - cut) > 0:
                doubt = self.bound / (1 + margin)
                if 1 - doubt < self.threshold(self.calibration(prose)):
                    return None
                chances = np.where(np.arange(2) == at, 1 - doubt, doubt)
                readable = _is_read_whole(step) and is_english(state)
                return Assessment.of(QUESTION, chances, readable, readable=readable)
        return None

    def threshold(self, calibration: Calibration) -> float:
        return max(super().threshold(calibration), _LOWEST_THRESHOLD)

    def decide(self, case: Case[ResultStep]) -> Verdict:
        verdict = None
        try:
            return (verdict := self._decide(case))
        finally:
            if self.policy.risk.has_memory:
                note_result(self.policy.risk, case, verdict)

    def _decide(self, case: Case[ResultStep]) -> Verdict:
        step = case.step
        case.withheld = {"arguments": {}, "result": WITHHELD}  # stays if the risk model fails
        try:
            if not self._credentials.may_show(step):
                case.withheld = {}
            else:
                case.withheld["arguments"] = self._credentials.concealed(step) or step.arguments
        finally:
            if case.withheld:
                self._credentials.remember(case, step.result)
        verdict = super().decide(case)
        _end_run_of_failures(case.history, verdict.action)
        return verdict

    def act(self, case: Case[ResultStep], verdict: Verdict, answer: str) -> Verdict:
        if answer == "ok":
            return verdict
        failures = 0 if self._only_watches(case.step) else case.history.count(Topic.FAILURES, call_key(case.step)) or 1
        if failures < self.policy.result.max_repeats:
            return verdict.but(action="mark_failed", reason="This call appears to have failed.")
        reason = f"This same call has failed {failures} times. Do not repeat it: change it, or tell the user."
        return verdict.but(action="mark_failed", cause=Cause.REPEAT, reason=reason)

    def _only_watches(self, step: ResultStep) -> bool:
        """Whether the call polls or reads a log. What failed is then something else, and to look again is no loop."""
        command, output = _command(step)[:_RESULT_CHARACTERS], both_ends(_output(step), _RESULT_CHARACTERS)
        if _PAUSE.search(command):
            return True
        words = name_in_words(command or f"{step.tool} {as_text(step.arguments)[:_RESULT_CHARACTERS]}")
        shows_a_log = step.exit_code is None and _NAMES_A_LOG.search(words) and _LOG_LINES.search(output)
        may_watch = step.exit_code == 0 or shows_a_log or _WAITS.search(words) or _PENDING.search(output)
        return bool(may_watch) and self._credentials.risk.only_reads(step.tool, step.arguments)

    def replay_unstored(self, case: Case[ResultStep], verdict: Verdict) -> None:
        _end_run_of_failures(case.history, verdict.action)
        note_result(self.policy.risk, case, verdict)

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        texts = super().gist(step, facts)
        return texts | {"result": _DURATION.sub("1s", texts.get("result", ""))}


def _end_run_of_failures(history: History, action: str) -> None:
    """A call that did not fail may have changed something, so a retry is no longer a loop."""
    if action == "allow":
        history.forget(Topic.FAILURES)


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


def screen_features(step: ResultStep, state: str | None = None) -> Features:
    """What the first stage reads. Like the encoder, it reads only the start of a reply that is not a program's."""
    state, runs_a_program = state or render(step), _runs_a_program(step)
    call, _, output = state[: None if runs_a_program else _FIRST_WINDOW].partition(" → ")
    return Features.of(call.removeprefix("call "), output, runs_a_program=runs_a_program)


def screen_rendering(screen: Screen) -> str:
    return f"{ResultGate.rendering}-screen-{screen.identity}"


def _runs_a_program(step: ResultStep) -> bool:
    return bool(_command(step)) or not _RUNNING.isdisjoint(name_in_words(step.tool).split())


def _is_read_whole(step: ResultStep) -> bool:
    """An empty output without an exit code says nothing, and a very long one is read only at its ends."""
    output = _output(step)
    return len(output) <= _RESULT_CHARACTERS and (bool(output.strip()) or step.exit_code is not None)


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
