"""`Guard`, the class through which every host reaches the gates."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from guardrail._util import threads
from guardrail._util.home import OWN_FILES, guardrail_home
from guardrail._util.text import brief
from guardrail.calls.facts import Facts
from guardrail.calls.reach import may_change
from guardrail.calls.tools import parts_of
from guardrail.decider import AnyStep, Decider
from guardrail.errors import LogError, PolicyError
from guardrail.escalation.judge import JudgeLike
from guardrail.escalation.person import ApproverLike
from guardrail.gates import Gate
from guardrail.gates.ad_hoc import answer_questions
from guardrail.gates.registry import build_gates
from guardrail.gates.selection import Models
from guardrail.models.kinds import resolve
from guardrail.policy.load import Layer, find_policy, load_layers
from guardrail.policy.schema import Policy
from guardrail.policy.watch import PolicyWatch
from guardrail.steps import RiskStep
from guardrail.verdict import Verdict

T = TypeVar("T")


class Guard(Decider):
    """Decides each step by the rules, the local model, the judge and a person, in that order, and logs the decision.

    - `policy` is a YAML file, or `default`, `strict` or `observe`. Without it, the guard uses the file in
      `GUARDRAIL_POLICY`, else `./guardrail.yaml`, else the default policy.
    - `judge` is a larger model that answers when the local model is unsure.
    - `approver` is a function that asks a person. With `"interrupt"`, the host asks, and reports the answer through
      `settle`. With `"inbox"`, a person answers on the review page, with `guardrail approvals` or over HTTP. Without an
      approver, a step that needs a person is refused.
    - `model` is a folder of trained models, or another kind of model as `kind:source`.
    - With `log=False` no decision is stored, and conversations and asks are remembered in memory.
    - `protect` names further files that count as part of the guard, so that a call that changes one asks.
    - A change to the policy's file is in force within two seconds, unless `reload` is false.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        judge: "JudgeLike | None" = None,
        approver: ApproverLike | None = None,
        model: Models | str | os.PathLike[str] | None = None,
        log: bool = True,
        protect: Sequence[Path] = (),
        reload: bool = True,
    ) -> None:
        if not (approver in (None, "interrupt", "inbox") or callable(approver)):
            raise TypeError(f'`approver` must be a callable, "interrupt" or "inbox", not {approver!r}.')
        if approver == "inbox" and not log:
            raise TypeError('The inbox is kept in the log, so `approver="inbox"` cannot go with `log=False`.')
        if not isinstance(policy, Policy | str | os.PathLike | None):
            raise TypeError(f"`policy` must be a file or a shipped policy's name, not {type(policy).__name__}.")
        layer = None
        if not isinstance(policy, Policy):
            policy = load_layers([layer := Layer.read(find_policy(policy))])
        self.policy_file, home = layer.file if layer else None, guardrail_home()
        self._own_files = [*protect, *filter(None, [self.policy_file]), *(home / name for name in OWN_FILES)]
        if not isinstance(model, Models):
            model = Models(policy, resolve(model, Path.cwd()) if model else None)
        super().__init__(policy, model, self._gates_for(policy, model), judge, approver, log)
        if reload and layer and layer.file.is_file():
            self._watch = PolicyWatch(layer, self._adopt, partial(self._suspect, layer.file))

    @property
    def policy_problem(self) -> str | None:
        """Says why the latest change to the policy's file is not wholly in force, or is None if it is."""
        if self._watch:
            self._watch.look()
        return self._watch.problem if self._watch else None

    async def adecide(
        self, step: AnyStep, *, judge: "JudgeLike | None" = None, timeout: float | None = None
    ) -> Verdict:
        """Does the same as `decide`, without blocking the event loop."""
        return await threads.off_loop(lambda: self.decide(step, judge=judge, timeout=timeout))

    def ask(self, state: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
        """Answers questions about a text or a JSON value, without a gate. Nothing is logged.

        `questions` maps a name to a question, such as `{"type": "choice", "criteria": {"billing": None, "other":
        None}}`. The reply has an answer for each name under `answers`.
        """
        return answer_questions(state, questions, self.models, self.policy)

    def wrap(self, tool: T, *, conversation: str | None = None) -> T:
        """Returns the function or LangChain tool with the guard in front of it.

        When a call is stopped, a function raises `Refused`, and a LangChain tool returns the refusal as its result.
        """
        from guardrail.wrapping import wrap  # langchain-core is slow to import

        return wrap(self, tool, conversation)

    def risk(self, tool: str, arguments: dict[str, Any], **fields: Any) -> Verdict:
        """Decides whether a tool call may run. `fields` are the other fields of a `RiskStep`."""
        return self.decide({"gate": "risk", "tool": tool, "arguments": arguments, **fields})

    def route(self, request: str, tools: Sequence[Any], **fields: Any) -> Verdict:
        """Picks the tools that a request is likely to need. They are in the verdict's `offered`."""
        return self.decide({"gate": "route", "request": request, "tools": tools, **fields})

    def result(self, tool: str, arguments: dict[str, Any], result: Any, **fields: Any) -> Verdict:
        """Decides whether a tool's result means that the call failed."""
        return self.decide({"gate": "result", "tool": tool, "arguments": arguments, "result": result, **fields})

    def done(self, task: str, message: str, **fields: Any) -> Verdict:
        """Decides whether an agent that ends its turn with `message` has finished the task."""
        return self.decide({"gate": "done", "task": task, "message": message, **fields})

    def custom(self, gate: str, state: Any, **fields: Any) -> Verdict:
        """Puts the question of one of the policy's own gates about `state`, a text or a JSON value."""
        return self.decide({"gate": gate, "state": state, **fields})

    def _gates_for(self, policy: Policy, models: Models) -> dict[str, Gate[Any]]:
        return build_gates(policy, models, [*self._own_files, *models.folders])

    def _adopt(self, policy: Policy) -> None:
        """Puts a changed policy in force. If it raises, the old policy stays as it was."""
        if policy.log.url != self._policy.log.url:
            raise PolicyError("a change to `log.url` needs a restart")
        models = self.models.under(policy)
        self._follow(policy, models, self._gates_for(policy, models))

    def _suspect(self, file: Path, start: float, end: float) -> str | None:
        """Describes an allowed call that may have changed the file between those times, if there is one."""
        try:
            for row in self._running.between(start, end):
                step = RiskStep.model_validate(row)
                facts = Facts.of_text(step, os.getcwd(), os.path.expanduser("~"))
                if may_change(parts_of(step, facts, self._policy.risk.shells), file):
                    return brief(self.redact(row))
        except (LogError, ValueError):  # a call that cannot be read back may be any call
            return "unknown"
        return None
