"""Keeps the content of credential files out of the log and away from the judge, whichever gate is given it."""

from collections import deque
from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail._util.text import as_text
from guardrail.gates import Case
from guardrail.gates.risk.training import TrainableRiskGate
from guardrail.steps import ResultStep, RiskStep
from guardrail.storage.conversations import Topic

_MOST_RECENT = 1000
_SHORTEST_RECENT = 16  # characters; a result such as "ok" comes from many other calls too


class Credentials:
    def __init__(self, risk: TrainableRiskGate) -> None:
        self.risk = risk
        self._recent: deque[str] = deque(maxlen=_MOST_RECENT)  # hashes, for steps without a conversation

    def may_show(self, call: RiskStep | ResultStep) -> bool:
        """Whether the call's result may hold credentials."""
        return self.risk.may_show_secrets(call.tool, call.arguments, cwd=call.cwd, project=call.project)

    def concealed(self, call: RiskStep | ResultStep) -> dict[str, Any] | None:
        """Returns the call's arguments without what it writes to a credential file, or None if it writes to none."""
        return self.risk.concealed(call.tool, call.arguments, cwd=call.cwd, project=call.project)

    def remember(self, case: Case[Any], result: Any) -> None:
        """Keeps hashes of a result that may hold credentials, to recognise it in later steps."""
        text = as_text(result)
        for key in {fingerprint(result), fingerprint(text)}:
            case.history.set(Topic.SECRETS, key, True)
            if case.step.conversation is None and len(text) >= _SHORTEST_RECENT:
                self._recent.append(key)

    def remembers(self, case: Case[Any], value: Any) -> bool:
        if case.step.conversation is None:
            return bool(self._recent) and fingerprint(value) in self._recent
        return case.history.has_any(Topic.SECRETS) and bool(case.history.get(Topic.SECRETS, fingerprint(value)))
