"""Gates. Each turns a step into a question for a model, and an answer into an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from guardrail._util import threads
from guardrail._util.hashing import fingerprint
from guardrail.calls.facts import Facts
from guardrail.errors import ModelError
from guardrail.models.calibrated import CalibratedModel
from guardrail.questions import Question
from guardrail.redact import Redactor
from guardrail.steps import Step
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Verdict

T = TypeVar("T")
StepT = TypeVar("StepT", bound=Step)


@dataclass
class Case(Generic[StepT]):
    """A step on its way through the guard, with what its gate learns about it."""

    step: StepT
    history: History
    redact: Redactor
    floor_for: Callable[[str], float]  # by a model's hash: the score that audits require of it
    facts: Facts | None = None  # given only when a recorded step is replayed
    timeout: float | None = None  # seconds for the model
    model: str | None = None  # the hash of the model that read it
    escalates_all: bool = False  # whether the gate has no threshold yet
    withheld: dict[str, Any] = field(default_factory=dict)  # fields of the step, as the log and the judge may see them

    def check_may_send(self, model: CalibratedModel) -> None:
        """What is withheld from the log and the judge is withheld from a model on a server too."""
        state = getattr(self.step, "state", None)
        if model.is_remote and (self.withheld or fingerprint(state) in self.history[Topic.SECRETS]):
            raise ModelError("The model is on a server, and this step may hold credentials")

    def in_time(self, work: Callable[[], T]) -> T:
        try:
            return threads.within(self.timeout, work)
        except TimeoutError:
            raise ModelError(f"The model timed out after {self.timeout:g} s") from None


class Gate(ABC, Generic[StepT]):
    @abstractmethod
    def decide(self, case: Case[StepT]) -> Verdict:
        """Rules and the local model."""

    @abstractmethod
    def fallback(self, case: Case[StepT], reason: str) -> Verdict:
        """The safe verdict when `decide` fails."""

    @abstractmethod
    def question(self, case: Case[StepT]) -> Question:
        """What the judge is asked."""

    @abstractmethod
    def adopt(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        """Acts on the judge's answer."""

    def prepare(self, case: Case[StepT], verdict: Verdict) -> Verdict:
        """Gets ready for a live step that is allowed, or that a person may yet approve. It can turn allow into ask."""
        return verdict

    def approved(self, case: Case[StepT]) -> None:
        """A person has said yes to the step, perhaps much later and in another process."""

    def request_key(self, step: StepT) -> str:
        """What a person's "no" is remembered by."""
        return fingerprint([step.gate, getattr(step, "state", None)])

    def doubts(self, case: Case[StepT], verdict: Verdict) -> list[str]:
        """The parts of the step that the judge should look at."""
        return []

    def needs_the_log(self, verdict: Verdict) -> bool:
        """Whether the step must be refused if its verdict cannot be logged."""
        return False
