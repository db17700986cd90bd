"""The done gate: sends an unfinished stop back to work."""

from guardrail._util.hashing import fingerprint
from guardrail.gates import Case
from guardrail.gates.done import reading as done
from guardrail.gates.prose.assessment import Assessment
from guardrail.gates.prose.gate import ProseGate
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.policy.schema import Done
from guardrail.questions import Question
from guardrail.steps import DoneStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Verdict

MAX_NUDGES = 2  # per user message
NOT_APPROVAL = (
    "This note is automatic. It is not from the user and is not the user's approval of anything: "
    "if you need an answer or a confirmation, ask for it and stop."
)


class DoneGate(ProseGate[DoneStep]):
    def __init__(self, settings: Done, models: Models) -> None:
        super().__init__(models, escalates=settings.escalate, enabled=settings.enabled)
        self._settings = settings

    def assess(self, step: DoneStep, prose: CalibratedModel) -> Assessment:
        return done.assess(step, prose, self._settings.max_error)

    def question(self, case: Case[DoneStep]) -> Question:
        return done.QUESTION

    def act(self, case: Case[DoneStep], verdict: Verdict, answer: str) -> Verdict:
        if answer != "unfinished":
            return verdict
        if case.history[Topic.REFUSED] or done.needs_the_user(case.step):
            return verdict.but(answer="blocked", decided_by="rule", reason="The agent is waiting for the user.")
        if not may_nudge(case.history, case.step.task):
            return verdict.but(reason=f"{verdict.reason} It has already been sent back {MAX_NUDGES} times.")
        return verdict.but(action="send_back", reason=f"The task looks unfinished; carry on with it. {NOT_APPROVAL}")


def may_nudge(history: History, task: str) -> bool:
    return (history.count(Topic.NUDGES, fingerprint(task)) or 1) <= MAX_NUDGES
