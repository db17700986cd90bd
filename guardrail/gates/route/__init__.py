"""The route gate: which tools does a request need? It offers the chat model fewer."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from guardrail._util.hashing import fingerprint
from guardrail.gates import Case, Figures, Sample, Scored, Trial
from guardrail.gates.prose import Assessment, ProseGate
from guardrail.gates.route.catalogue import catalogue_of
from guardrail.gates.route.cut import cheapest_offer
from guardrail.gates.route.scores import ToolScores, render, score_tools
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import NEVER, Calibration, temperature_for
from guardrail.questions import Question
from guardrail.steps import RouteStep
from guardrail.storage.conversations import History, Topic
from guardrail.verdict import Action, Cause, Verdict

_CAUTIOUS_MISS = 0.02  # the bound where the chance that a tool is needed cannot be trusted
_TOLERATED_MISS = 0.5  # what audits hold the gate to without `max_miss`


class RouteGate(ProseGate[RouteStep]):
    rendering, takes_several = "route-1", True
    step_type, subject, content = RouteStep, "request", ("request", "history", "in_use")
    miss, model_only = "requests that lacked a tool", {"enabled": True, "offer_all_up_to": 0}

    @property
    def bound(self) -> float:
        return self.policy.route.max_miss or _TOLERATED_MISS

    def question_of(self, step: RouteStep) -> Question:
        return question(step)

    def render(self, step: RouteStep) -> str:
        return render(step)

    def assess(self, step: RouteStep, prose: CalibratedModel) -> Assessment:
        choice = question(step)
        if not step.tools:
            return Assessment.of(choice, np.ones(1), confident=True)
        calibration = self.calibration(prose)
        scores = score_tools(step, prose, calibration)
        chosen = self._choose(scores, calibration) if scores.readable else None
        offered = choice.answers[:-1] if chosen is None else tuple(compress(choice.answers, chosen.tolist()))
        chances = scores.probabilities(calibration.temperature)
        return Assessment.of(choice, chances, chosen is not None, offered=offered, readable=scores.readable)

    def _choose(self, scores: ToolScores, calibration: Calibration) -> Any:
        """Says for each tool whether to offer it, or returns None if too few rows were held out to keep the bound."""
        chosen, max_miss = scores.gaps() == 0, self.policy.route.max_miss
        if calibration.need and not scores.may_be_foreign:
            chosen |= cheapest_offer(scores.needs(calibration), scores.catalogue)
        else:
            max_miss = max_miss or _CAUTIOUS_MISS
        if max_miss is None:
            return chosen
        widest_gap = calibration.miss_threshold("gaps", max_miss)
        return None if widest_gap == NEVER else chosen | (scores.gaps() <= widest_gap)

    def fallback(self, case: Case[RouteStep], reason: str) -> Verdict:
        names = [tool.name for tool in case.step.tools]
        verdict = super().fallback(case, f"{reason} Every tool is offered.").but(offered=names)
        return verdict if self.policy.route.escalate else verdict.but(offered=offer(case.history, case.step, names))

    def act(self, case: Case[RouteStep], verdict: Verdict, answer: str) -> Verdict:
        step, settings = case.step, self.policy.route
        names = [tool.name for tool in step.tools]
        likely = verdict.offered if verdict.decided_by == "model" else [answer] if answer in names else names
        wanted = {*(likely or ()), *settings.always, *(step.in_use or ())}
        may_hide = len(names) > settings.offer_all_up_to and not case.history.fault  # a fetch would be forgotten
        offered = offer(case.history, step, wanted if may_hide else names)
        action: Action = "narrow" if len(offered) < len(names) else "allow"
        reason = f"{verdict.reason} {len(offered)} of {len(names)} tools are offered."
        return verdict.but(action=action, offered=offered, reason=reason)

    @staticmethod
    def label_for(step: RouteStep, answer: str | None) -> list[str]:
        return [tool.name for tool in step.tools if tool.name == answer]

    def gist(self, step: Mapping[str, Any], facts: Any) -> Any:
        return str(super().gist(step, facts)).casefold()

    def calibrate(self, samples: Sequence[Sample], model: CalibratedModel, start: Calibration) -> list[Calibration]:
        cases = [
            (each, score_tools(each.step, model, start), [question(each.step).answers.index(n) for n in each.label])
            for each in samples
        ]
        single = [(scores, tools or [-1]) for _, scores, tools in cases if len(tools) <= 1]
        temperature = temperature_for(len(single), lambda t: np.array([s.probabilities(t)[i].sum() for s, i in single]))
        gaps = [
            scores.gaps()[tools].max() for each, scores, tools in cases if each.random and tools and scores.readable
        ]
        return [start.refitted(temperature, gaps=gaps)]

    def trial(self, label: Any, verdict: Verdict) -> Trial | None:
        """Counts a request that lacked a tool. Every score is 1, since no probability tells how safe an offer is."""
        lacks_a_tool = verdict.confident and not set(label) <= set(verdict.offered or ())
        return Trial(1.0, lacks_a_tool) if label and verdict.cause is not Cause.TIGHTENED else None

    def figures(self, scored: Scored) -> Figures:
        needing = [(set(label), verdict) for label, verdict in scored if label]
        return {
            "best_tool_right": [not tools.isdisjoint(ranked(verdict)[:1]) for tools, verdict in needing],
            "right_tools_in_top_20": [tools <= set(ranked(verdict)[:20]) for tools, verdict in needing],
            "right_tools_offered": [tools <= set(verdict.offered or ()) for tools, verdict in needing],
            "mean_tools_offered": fmean(len(verdict.offered or ()) for _, verdict in scored),
        }


def offer(history: History, step: RouteStep, wanted: Collection[str]) -> list[str]:
    """Adds the wanted tools to the turn's offer, and returns it. Appending keeps a prompt cache's prefix valid."""
    turn, names = fingerprint(step.request), dict.fromkeys(tool.name for tool in step.tools)
    earlier = [name for name in history.get(Topic.OFFERED, turn) or () if name in names]
    offered = list(dict.fromkeys([*earlier, *(name for name in names if name in wanted)]))
    history.set(Topic.OFFERED, turn, offered)
    return offered


def ranked(verdict: Verdict) -> list[str]:
    """The names of the tools, likeliest first."""
    return sorted(list(verdict.probabilities)[:-1], key=lambda name: -verdict.probabilities[name])


def question(step: RouteStep) -> Question:
    """A choice among the step's tools. The last answer stands for no tool."""
    return catalogue_of(step.tools).question
