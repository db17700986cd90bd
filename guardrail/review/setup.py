"""What is installed, and which policies and models are in force in this folder."""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from guardrail.errors import GuardrailError, ModelError
from guardrail.gates.selection import Models
from guardrail.guard import Guard
from guardrail.policy.hooks import Installation, Trust, hooks
from guardrail.policy.load import SHIPPED, shipped_file
from guardrail.policy.schema import Policy
from guardrail.storage.database import Database
from guardrail.storage.scope import local_time

_TRUST: dict[Trust, str] = {
    "trusted": "is trusted, so all of it applies.",
    "untrusted": "is not trusted, so only its ask and deny rules apply. `guardrail hook trust` changes that.",
    "lapsed": "has changed since you trusted it, so the trust has lapsed, and only its ask and deny rules apply. "
    "Read it, and then run `guardrail hook trust` again.",
    "unusable": "cannot be used, so every call here asks. `guardrail test` names the mistake.",
}
_version = cache(version)


@dataclass(frozen=True)
class Checkout:
    file: str
    trust: Trust
    meaning: str


@dataclass(frozen=True)
class InForce:
    policy: str
    mode: str
    log: str
    models: dict[str, str]  # by gate

    @classmethod
    def of(cls, file: Path | None, policy: Policy, models: Models) -> Self:
        shipped = next((f"{name} (shipped)" for name in SHIPPED if file == shipped_file(f"{name}.yaml")), None)
        described = {gate: _model_of(models, gate) for gate in policy.gate_names}
        return cls(shipped or str(file), policy.mode, Database.of_log(policy.log.url).name, described)

    @property
    def models_in_words(self) -> str:
        gates: dict[str, list[str]] = {}
        for gate, model in self.models.items():
            gates.setdefault(model, []).append(gate)
        return "; ".join(f"{', '.join(names)}: {model}" for model, names in gates.items())


@dataclass(frozen=True)
class Hook:
    agent: str
    settings: str
    in_force: InForce
    checkouts: list[Checkout]

    @classmethod
    def of(cls, installed: Installation) -> Self:
        in_force = InForce.of(installed.policy_file, installed.policy, Models(installed.policy, installed.model))
        checkouts = [
            Checkout(str(file), trust, f"The checkout's policy {file} {_TRUST[trust]}")
            for file, trust in installed.checkouts.items()
        ]
        return cls(installed.agent, str(installed.settings), in_force, checkouts)


@dataclass(frozen=True)
class Setup:
    version: str
    in_force: InForce  # for the review page and `status` themselves
    hooks: list[Hook]
    hook_problem: str | None = None  # why those cannot be listed

    @classmethod
    def here(cls, guard: Guard) -> Self:
        own = _version("guardrail-gate"), InForce.of(guard.policy_file, guard.policy, guard.models)
        try:
            return cls(*own, [Hook.of(each) for hook in hooks() for each in hook.installations(Path.cwd())])
        except GuardrailError as error:
            return cls(*own, [], f"The hook's policy cannot be used: {error}")

    @property
    def warnings(self) -> list[str]:
        """Says where a hook is broken, only observes, or logs elsewhere."""
        found = [self.hook_problem] if self.hook_problem else []
        for hook in self.hooks:
            found += [each.meaning for each in hook.checkouts if each.trust in ("lapsed", "unusable")]
            if hook.in_force.mode != self.in_force.mode == "enforce":
                found.append(f"The hook in {hook.agent} only observes, and stops nothing.")
            if hook.in_force.log != self.in_force.log:
                found.append(f"The hook in {hook.agent} writes to another log, {hook.in_force.log}.")
        return list(dict.fromkeys(found))

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Names and values, as both the page and `status` show them."""
        own = self.in_force
        lines = [("Version", self.version), ("Policy", f"{own.policy}, in {own.mode} mode")]
        lines += [("Models", own.models_in_words), ("Log", own.log)]
        for hook in self.hooks:
            theirs = hook.in_force
            lines.append((hook.agent, f"The hook is in {hook.settings}."))
            lines.append(("", f"Its policy is {theirs.policy}, in {theirs.mode} mode."))
            lines += [("", checkout.meaning) for checkout in hook.checkouts]
            if not theirs.models.items() <= own.models.items():
                lines.append(("", f"Its models are {theirs.models_in_words}."))
        if not (self.hooks or self.hook_problem):
            lines.append(("Hook", "No coding agent has it. `guardrail hook install` adds it."))
        return lines


def _model_of(models: Models, gate: str) -> str:
    try:
        source, (_, trained) = models.source_of(gate), models.trained_for(gate)
    except ModelError as error:
        return str(error)
    if not trained:
        return source
    return f"{source}, trained on {local_time(trained.time):%d %b %Y at %H:%M} from {trained.labels:,} labels"
