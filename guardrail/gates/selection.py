"""Which model answers which gate."""

import copy
import os
import threading
from functools import cache
from pathlib import Path

from guardrail._util.home import MODELS_FOLDER, guardrail_home
from guardrail.gates import Gate
from guardrail.models import joint
from guardrail.models.blend import blended
from guardrail.models.calibrated import SHIPPED, CalibratedModel
from guardrail.models.kinds import AS_SHIPPED, is_remote, kind_of, load_kind
from guardrail.models.store import Store, Trained
from guardrail.policy.schema import Policy

WEIGHTS: dict[str, str] = {}  # by built-in gate, its model's folder; the registry fills it in


class Models:
    """Loads each model when it is first needed, and raises ModelError if it cannot.

    A gate's model is `given`, else the gate's own in the policy, else the policy's, else the shipped one. Whatever
    `guardrail train` has fitted to that model and question is put on top, from the next decision after it is saved.
    """

    def __init__(self, policy: Policy, given: str | None = None) -> None:
        self._policy, self._given = policy, given
        self._stores: dict[str | None, Store] = {None: Store(guardrail_home() / MODELS_FOLDER)} | {
            source: Store(Path(source))
            for source in (given, *map(policy.model_for, ["", *policy.gate_names]))
            if source and _is_folder(source)
        }
        self._bases: dict[str, CalibratedModel] = {}
        self._blended: dict[str, CalibratedModel] = {}
        self._trained: dict[str, tuple[Trained, CalibratedModel]] = {}
        self._pinned: dict[str, CalibratedModel] = {}
        self._locks: dict[int, threading.RLock] = {}

    @property
    def folders(self) -> list[Path]:
        """The folders that models are loaded from. A call that changes one changes the guard."""
        return [SHIPPED, *(store.path for store in self._stores.values())]

    def for_gate(self, gate: str) -> CalibratedModel:
        if gate in self._pinned:
            return self._pinned[gate]
        store, trained = self.trained_for(gate)
        if trained is None:
            return self.base(self.source_of(gate), gate)
        if gate not in self._trained or self._trained[gate][0] != trained:
            self._trained[gate] = trained, store.load(trained, self.base(store.resolve(trained.base), gate))
        return self._trained[gate][1]

    def using(self, gate: str, model: CalibratedModel) -> "Models":
        """Returns a copy in which that gate has that model."""
        changed = copy.copy(self)
        changed._pinned = {gate: model}
        return changed

    def under(self, policy: Policy) -> "Models":
        """Returns the models for a changed policy. Loaded ones are kept, and newly named ones are loaded now."""
        changed = Models(policy, self._given)
        same_secrets = policy.log.redact == self._policy.log.redact  # a model on a server redacts what it is sent
        changed._bases = {name: base for name, base in list(self._bases.items()) if same_secrets or not base.is_remote}
        changed._pinned = self._pinned
        for gate in policy.gate_names:
            if changed._named_for(gate) != self._named_for(gate):
                changed.for_gate(gate)
        return changed

    def trained_for(self, gate: str) -> tuple[Store, Trained | None]:
        """Returns the store in which the gate's training would be, and that training if there is one."""
        named, question = self._named_for(gate), self._policy.question_key(gate)
        if (store := self._stores.get(named)) and named and store.exists():
            return store, store.find(gate, question)
        own = self._stores[None]
        return own, None if self.ignores_training(gate) else own.find(gate, question, named or AS_SHIPPED)

    def ignores_training(self, gate: str) -> bool:
        return self._named_for(gate) == AS_SHIPPED

    def source_of(self, gate: str) -> str:
        """The model that the gate starts from, before any training. A folder with only trainings is passed over."""
        for source in filter(None, (self._given, self._policy.model_for(gate))):
            if not (source in self._stores and self._stores[source].exists()) or slot_folder(source, gate).is_dir():
                return source
        return AS_SHIPPED

    def base(self, source: str, gate: str = "") -> CalibratedModel:
        """Loads a model without its training. For the user's own questions, the joint model is blended in."""
        plain = self.plain_base(source, gate)
        if gate in WEIGHTS or kind_of(source):
            return plain
        if source not in self._blended:
            folder = slot_folder(source, gate).with_name(joint.FOLDER)
            self._blended[source] = blended(plain, folder) if source == AS_SHIPPED or folder.exists() else plain
        return self._blended[source]

    def plain_base(self, source: str, gate: str) -> CalibratedModel:
        source = source if kind_of(source) else str(slot_folder(source, gate))
        if source not in self._bases:
            with self._locks.setdefault(os.getpid(), threading.RLock()):  # a lock may be held at a fork
                if source not in self._bases:
                    self._bases[source] = self._load(source)
        return self._bases[source]

    def _load(self, source: str) -> CalibratedModel:
        if kind_of(source):
            model = load_kind(source, self._policy.log.redact.redactor)
            return CalibratedModel.uncalibrated(model, is_remote=is_remote(source))
        return CalibratedModel.load(Path(source), reusing=self._bases.values())

    def _named_for(self, gate: str) -> str | None:
        return self._given or self._policy.model_for(gate)


@cache
def slot_folder(source: str, gate: str) -> Path:
    return Path(SHIPPED if source == AS_SHIPPED else source, WEIGHTS.get(gate, Gate.weights))


def _is_folder(source: str) -> bool:
    return source != AS_SHIPPED and not kind_of(source)
