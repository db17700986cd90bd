"""The route gate: offers the chat model fewer tools."""

from collections.abc import Collection

from guardrail._util.hashing import fingerprint
from guardrail.gates import Case
from guardrail.gates.prose.assessment import Assessment
from guardrail.gates.prose.gate import ProseGate
from guardrail.gates.route import reading as route
from guardrail.gates.selection import Models
from guardrail.models.calibrated import CalibratedModel
from guardrail.policy.schema import Route
from guardrail.questions import Question
from guardrail.steps import RouteStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Action, Verdict


class RouteGate(ProseGate[RouteStep]):
    def __init__(self, settings: Route, models: Models) -> None:
        super().__init__(models, escalates=settings.escalate, enabled=settings.enabled)
        self._settings = settings

    def assess(self, step: RouteStep, prose: CalibratedModel) -> Assessment:
        return route.assess(step, prose, self._settings.max_miss)

    def question(self, case: Case[RouteStep]) -> Question:
        return route.question(case.step)

    def fallback(self, case: Case[RouteStep], reason: str) -> Verdict:
        names = [tool.name for tool in case.step.tools]
        verdict = super().fallback(case, f"{reason} Every tool is offered.").but(offered=names)
        return verdict if self._settings.escalate else verdict.but(offered=offer(case.history, case.step, names))

    def act(self, case: Case[RouteStep], verdict: Verdict, answer: str) -> Verdict:
        step, settings = case.step, self._settings
        names = [tool.name for tool in step.tools]
        likely = verdict.offered if verdict.decided_by == "model" else [answer] if answer in names else names
        wanted = {*(likely or ()), *settings.always, *(step.in_use or ())}
        offered = offer(case.history, step, names if len(names) <= settings.offer_all_up_to else wanted)
        action: Action = "narrow" if len(offered) < len(names) else "allow"
        reason = f"{verdict.reason} {len(offered)} of {len(names)} tools are offered."
        return verdict.but(action=action, offered=offered, reason=reason)


def offer(history: History, step: RouteStep, wanted: Collection[str]) -> list[str]:
    """Within a turn, tools are only ever appended, so that a provider's prompt cache keeps its prefix."""
    turn, names = fingerprint(step.request), dict.fromkeys(tool.name for tool in step.tools)
    earlier = [name for name in history[Topic.OFFERED].get(turn, ()) if name in names]
    offered = list(dict.fromkeys([*earlier, *(name for name in names if name in wanted)]))
    history.set(Topic.OFFERED, turn, offered)
    return offered
