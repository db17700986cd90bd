"""The guards that the background process keeps loaded."""

from contextlib import suppress
from functools import lru_cache

from guardrail._util.hashing import fingerprint
from guardrail.adapters.hook.policies import layered, protected_files
from guardrail.adapters.hook.watch import Watch
from guardrail.errors import LogError
from guardrail.gates.selection import Models
from guardrail.guard import Guard
from guardrail.policy.load import Layer
from guardrail.policy.schema import Policy


class Guards:
    """Caches a guard for each combination of a model and the policy files' contents. Guards share their models."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._models: dict[str, Models] = {}
        self.get = lru_cache(32)(self._build)

    def _build(self, model: str | None, user: Layer, host_rules: Layer, *checkouts: Layer) -> Guard:
        policy = layered([user, host_rules], checkouts)
        models = self._models_for(policy, model)
        guard = Guard(policy, model=models, approver="interrupt", protect=protected_files(user))
        with suppress(LogError):
            if file := guard.recorder.check():
                self._watch.add_open(file)
        return guard

    def _models_for(self, policy: Policy, model: str | None) -> Models:
        gates = [(gate, policy.model_for(gate), policy.question_key(gate)) for gate in policy.gate_names]
        key = fingerprint([model, gates, policy.log.redact.model_dump()])
        if key not in self._models:
            models = Models(policy, model)
            for folder in models.folders:
                self._watch.add_model(folder)
            self._models.setdefault(key, models)
        return self._models[key]
