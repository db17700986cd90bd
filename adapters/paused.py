"""Calls that wait for a person, in hosts that end the run to ask and may resume it in another process."""

from typing import Any

from guardrail._util.hashing import fingerprint
from guardrail.guard import Guard
from guardrail.session import Admission, Session
from guardrail.steps import RiskStep, Step
from guardrail.storage.conversations import Topic
from guardrail.verdict import Verdict


class PausedCalls:
    """Keeps their verdicts in the log's database under `place`, so that a call is judged and counted once.

    Arguments may be secret, so only their hashes are kept.
    """

    def __init__(self, guard: Guard, place: str | None) -> None:
        self._guard, self._history = guard, guard.history(place)

    @property
    def waiting(self) -> dict[str, Any]:
        """By call id; each has the call's `tool` and `conversation`."""
        return dict(self._history[Topic.PAUSED])

    def hold(self, admission: Admission) -> None:
        risk = admission.decisions[-1][0]
        if admission.verdict.stops and not admission.waits:  # nothing will come back for a refused call
            return
        record = {
            **risk.model_dump(include={"tool", "conversation"}),
            "identity": self._identity(risk),
            "verdicts": [verdict.model_dump(mode="json") for _, verdict in admission.decisions],
            "refusals": [
                self._guard.gates[step.gate].request_key(step)
                for step, verdict in admission.decisions
                if verdict.stops or step is risk
            ],
        }
        self._history.set(Topic.PAUSED, str(risk.call_id), record)

    def resume(self, session: Session, tool: str, arguments: Any, call_id: str, **fields: Any) -> Admission:
        """What was decided before the pause. The call is judged afresh if it, or the policy, has changed since."""
        steps, record = session.call_steps(tool, arguments, call_id, **fields), self.waiting.get(call_id)
        self.forget(call_id)
        if record is None or record["identity"] != self._identity(steps[-1]):
            return session.before_call(tool, arguments, call_id, **fields)
        return Admission(self._guard, tuple(zip(steps, map(Verdict.model_validate, record["verdicts"]), strict=True)))

    def refuse(self, call_id: str) -> None:
        """Records a person's "no", which holds whatever the policy now says."""
        record = self.waiting[call_id]
        stand_in = RiskStep(tool=record["tool"], arguments={}, conversation=record["conversation"], call_id=call_id)
        for verdict in map(Verdict.model_validate, record["verdicts"]):
            self._guard.record_run(self._guard.settle(stand_in, verdict, approved=False), ran=False)
        history = self._guard.history(record["conversation"])
        for key in record["refusals"]:
            history.set(Topic.REFUSED, key, True)
        self.forget(call_id)

    def forget(self, call_id: str) -> None:
        self._history.forget(Topic.PAUSED, call_id)

    def _identity(self, risk: Step) -> str:
        return fingerprint([self._guard.policy.identity, risk.model_dump(include={"tool", "arguments"})])
