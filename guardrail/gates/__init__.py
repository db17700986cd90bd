"""Gates. Each owns a question, the action for each answer, and how its rows are stored, learnt from and measured."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from guardrail._util import threads
from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.calls.facts import Facts
from guardrail.errors import ModelError
from guardrail.models import DecisionModel
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration
from guardrail.policy.schema import Moment, Policy
from guardrail.questions import Question
from guardrail.redact import Redactor
from guardrail.steps import CustomStep, Step
from guardrail.storage.budgets import Share
from guardrail.storage.conversations import History
from guardrail.storage.ledger import Ledger
from guardrail.verdict import Verdict

T = TypeVar("T")
StepT = TypeVar("StepT", bound=Step)

LONGEST_TEXT = 200_000  # characters; a longer one is withheld from the log and the judge

Entry = tuple[Question | None, str]  # how `Calibrations` finds one: by the question and the rendering
Scored = Sequence[tuple[Any, Verdict]]  # labels, each with the verdict on its step
Figures = dict[str, list[bool] | float]  # a list is reported as the share of it that is true


@dataclass
class Case(Generic[StepT]):
    """A step on its way through the guard, with what its gate learns about it."""

    step: StepT
    history: History
    ledger: Ledger
    redact: Redactor
    floor_for: Callable[[str], float]  # by a model's hash: the score that audits require of it
    facts: Facts | None = None  # given only when a recorded step is replayed
    timeout: float | None = None  # seconds for the model
    model: str | None = None  # the hash of the model that read it
    escalates_all: bool = False  # whether the gate has no threshold yet
    withheld: dict[str, Any] = field(default_factory=dict)  # fields of the step, as the log and the judge may see them
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # of its verdict
    is_trial: bool = False  # whether it must take nothing from a budget
    owed: Sequence[Share] = ()  # what it will take from budgets only if a person approves it

    def check_may_send(self, model: CalibratedModel) -> None:
        """What is withheld from the log and the judge is withheld from a model on a server too."""
        if model.is_remote and self.withheld:
            raise ModelError("The model is on a server, and this step may hold credentials")

    def in_time(self, work: Callable[[], T]) -> T:
        """Runs the model's work, and raises ModelError if it outlasts the step's timeout."""
        try:
            return threads.within(self.timeout, work)
        except TimeoutError:
            raise ModelError(f"The model timed out after {self.timeout:g} s") from None


@dataclass(frozen=True)
class Sample:
    """A step with its right answer."""

    step: Any
    label: Any  # an answer, or a list where the gate takes several
    facts: Facts | None = None
    random: bool = True  # false for a log row that owes its label to what the model made of it


@dataclass(frozen=True, slots=True)
class Trial:
    """A labelled decision that counts towards its gate's bound."""

    score: float  # how sure the model was; the floor is compared with it
    failed: bool


class Gate(ABC, Generic[StepT]):
    """All that the guard, training and the review page know of a gate. Most gates start from `ProseGate`."""

    name: str
    policy: Policy
    fixed_question: Question | None = None  # None where the answers vary from step to step

    step_type: ClassVar[type[Step]] = CustomStep
    weights: ClassVar[str] = "prose"  # its model's folder within a folder of models
    subject: ClassVar[str] = "state"  # the field of a step that the question is about
    content: ClassVar[tuple[str, ...]] = ("state",)  # the fields that tell one labelled step from another
    hashed: ClassVar[dict[str, str]] = {}  # by confident answer, the field that is then logged as a hash only
    takes_several: ClassVar[bool] = False  # whether a label is a list of answers; the last answer stands for none
    moment: ClassVar[Moment | None] = None  # for a built-in gate whose rows are the log's tool calls, or their results
    has_parts: ClassVar[bool] = False  # whether it decides a call part by part, and its verdicts have findings
    miss: ClassVar[str | None] = None  # what its bound is about, in the plural, if not wrong confident answers
    is_strict: ClassVar[bool] = False  # whether one more wrong answer keeps a training from taking over
    model_only: ClassVar[dict[str, Any]] = {}  # the settings under which nothing decides in the model's place

    # Remembering

    def folder_of(self, step: StepT) -> str | None:
        """Returns the folder in which the step's conversation begins, if this is its first step to have one."""
        return None

    def completed(self, step: StepT, history: History, redact: Redactor) -> StepT:
        """Returns the step with what its host has left out and its conversation remembers."""
        return step

    def start_turn(self, task: str | None, history: History, ledger: Ledger, redact: Redactor) -> None:
        """Notes what the gate needs of the user's new message."""

    # Deciding

    @abstractmethod
    def decide(self, case: Case[StepT]) -> Verdict:
        """Decides by the rules and the local model."""

    @abstractmethod
    def fallback(self, case: Case[StepT], reason: str) -> Verdict:
        """Returns the safe verdict for when `decide` fails."""

    @abstractmethod
    def adopt(self, case: Case[StepT], verdict: Verdict, answer: str) -> Verdict:
        """Acts on the judge's answer."""

    def question_of(self, step: StepT) -> Question:
        """Returns the question that the model, the judge and a reviewer are asked about the step."""
        assert self.fixed_question
        return self.fixed_question

    def prepare(self, case: Case[StepT], verdict: Verdict) -> Verdict:
        """Gets ready for a live step that is allowed, or that a person may yet approve. It can turn allow into ask."""
        return verdict

    def approved(self, case: Case[StepT]) -> None:
        """Notes that a person has said yes to the step, which may be much later and in another process."""

    def request_keys(self, step: StepT) -> list[str]:
        """Returns the keys under which to look for a person's no to this step. A new no is stored under the first."""
        return [fingerprint([step.gate, getattr(step, "state", None)])]

    def doubts(self, case: Case[StepT], verdict: Verdict) -> list[str]:
        """The parts of the step that the judge should look at."""
        return []

    def needs_the_log(self, verdict: Verdict) -> bool:
        """Whether the step must be refused if its verdict cannot be logged."""
        return False

    # Logged rows

    @staticmethod
    def recorded_facts(step: Any, logged: Any) -> Facts | None:
        """Returns the facts that take the place of the disk when a recorded step is decided again."""
        return None

    @staticmethod
    def label_for(step: Any, answer: str | None) -> Any:
        """Converts an answer to the form that a step's `label` has."""
        return answer

    @staticmethod
    def may_act(answer: str | None) -> bool:
        """Whether a tool call that got this answer may change something."""
        return True

    @staticmethod
    def stopped_part(case: Case[Any], verdict: Verdict) -> str | None:
        """Returns what the step is stopped for. Interruptions are grouped by it."""
        return None

    def replay_unstored(self, case: Case[StepT], verdict: Verdict) -> None:
        """In a replay, updates the conversation's memory for a step whose content the log kept only as a hash."""

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        """Returns the step without its unimportant differences. One label fits all steps with the same gist."""
        return {name: " ".join(as_text(value).split()) for name, value in step.items()}

    # Training

    @property
    @abstractmethod
    def entries(self) -> list[Entry]:
        """The keys under which the gate's calibrations are stored."""

    @abstractmethod
    def lessons(self, sample: Sample, model: DecisionModel) -> list[tuple[str, tuple[str, ...]]]:
        """Each state that the model reads of the sample, with the answers that are right for it."""

    @abstractmethod
    def calibrate(self, samples: Sequence[Sample], model: CalibratedModel, start: Calibration) -> list[Calibration]:
        """One calibration for each of `entries`, with the spelling weight and the bias of `start`.

        The model must not have been trained on the samples. Only random ones count towards a threshold.
        """

    # Measuring

    @property
    @abstractmethod
    def bound(self) -> float:
        """The share of trials that may fail."""

    def trial(self, label: Any, verdict: Verdict) -> Trial | None:
        """Scores the model's own verdict against a label, or returns None if the bound does not cover that decision."""
        return Trial(max(verdict.probabilities.values()), verdict.answer != label) if verdict.confident else None

    def is_wrong(self, label: Any, verdict: Verdict) -> bool:
        """Whether the verdict counts as an error when two models are compared."""
        return verdict.answer not in right_answers(label, verdict.probabilities)

    def is_grave(self, label: Any, verdict: Verdict) -> bool:
        """Whether it is a mistake that `guardrail eval` lists first."""
        return False

    def figures(self, scored: Scored) -> Figures:
        """What `guardrail eval` reports besides the figures of every gate."""
        return {
            "wrong_when_confident": [self.is_wrong(label, verdict) for label, verdict in scored if verdict.confident]
        }


def right_answers(label: Any, answers: Iterable[str]) -> list[str]:
    """Returns the answers that a label makes right. An empty list stands for the last answer, which means none."""
    return (label or list(answers)[-1:]) if isinstance(label, list) else [label]
