"""`Guard`: the one way in, for every host and every gate."""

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
    """Decides steps by rules, the local model, the judge and a person, in that order, and logs each decision.

    `approver="interrupt"` leaves an ask to the host, which reports the person's answer through `settle`.
    `approver="inbox"` keeps it for a person to answer on the review page, with `guardrail approvals` or over HTTP.
    With `log=False` nothing is stored, and conversations and asks are remembered in memory.
    `protect` names further files that count as part of the guard, so that a call that changes one asks.
    A change to the policy's file is in force within two seconds, unless `reload` is false.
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
        """Why the policy's file, as it now stands, is not wholly in force."""
        if self._watch:
            self._watch.look()
        return self._watch.problem if self._watch else None

    async def adecide(
        self, step: AnyStep, *, judge: "JudgeLike | None" = None, timeout: float | None = None
    ) -> Verdict:
        return await threads.off_loop(lambda: self.decide(step, judge=judge, timeout=timeout))

    def ask(self, state: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
        """Answers ad hoc questions, in Jev's request and answer format. Nothing is logged."""
        return answer_questions(state, questions, self.models, self.policy)

    def wrap(self, tool: T, *, conversation: str | None = None) -> T:
        """Gates a function, which then raises Refused, or a LangChain tool, which then returns the refusal."""
        from guardrail.wrapping import wrap  # langchain-core is slow to import

        return wrap(self, tool, conversation)

    def risk(self, tool: str, arguments: dict[str, Any], **fields: Any) -> Verdict:
        return self.decide({"gate": "risk", "tool": tool, "arguments": arguments, **fields})

    def route(self, request: str, tools: Sequence[Any], **fields: Any) -> Verdict:
        return self.decide({"gate": "route", "request": request, "tools": tools, **fields})

    def result(self, tool: str, arguments: dict[str, Any], result: Any, **fields: Any) -> Verdict:
        return self.decide({"gate": "result", "tool": tool, "arguments": arguments, "result": result, **fields})

    def done(self, task: str, message: str, **fields: Any) -> Verdict:
        return self.decide({"gate": "done", "task": task, "message": message, **fields})

    def custom(self, gate: str, state: Any, **fields: Any) -> Verdict:
        return self.decide({"gate": gate, "state": state, **fields})

    def _gates_for(self, policy: Policy, models: Models) -> dict[str, Gate[Any]]:
        return build_gates(policy, models, [*self._own_files, *models.folders])

    def _adopt(self, policy: Policy) -> None:
        """Changes nothing if it raises."""
        if policy.log.url != self._policy.log.url:
            raise PolicyError("a change to `log.url` needs a restart")
        models = self.models.under(policy)
        self._follow(policy, models, self._gates_for(policy, models))

    def _suspect(self, file: Path, start: float, end: float) -> str | None:
        """An allowed call that may have changed the file between those times."""
        try:
            for row in self._running.between(start, end):
                step = RiskStep.model_validate(row)
                facts = Facts.of_text(step, os.getcwd(), os.path.expanduser("~"))
                if may_change(parts_of(step, facts, self._policy.risk.shells), file):
                    return brief(self.redact(row))
        except (LogError, ValueError):  # a call that cannot be read back may be any call
            return "unknown"
        return None
