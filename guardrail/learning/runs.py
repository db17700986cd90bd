"""One run of training over several gates, and undoing it. The command line and the review page share these."""

import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from guardrail._util.files import replace_file
from guardrail.errors import ModelError, StepError
from guardrail.guard import Guard
from guardrail.learning import Report
from guardrail.learning.drafted_examples import drafted
from guardrail.learning.labelled import Labelled
from guardrail.learning.sources import once_each
from guardrail.learning.takeover import Training
from guardrail.learning.trainer import Trainer
from guardrail.models.kinds import Kind
from guardrail.models.store import Store, Trained

_COMPARISON_FILE = "comparison.json"  # beside a head
_COMPARISON = TypeAdapter(Training)


@dataclass(frozen=True)
class Result:
    training: Training
    takes_over: bool


def train_gates(
    guard: Guard,
    rows: list[Labelled],
    report: Report,
    *,
    only: str | None = None,
    out: Path | None = None,
    full: bool = False,
    force: bool = False,
    include_jev: bool = False,
) -> list[Result]:
    """Trains each gate that has labels. Those that do no worse take over together, as one version."""
    names = [only] if only else dict.fromkeys(row.step.gate for row in rows)
    if drafts := [row for name in names for row in drafted(guard.policy, name)]:
        report(f"{len(drafts):,} drafted examples teach too, but set no threshold.")
    gates = _by_gate(guard, once_each(drafts + rows), only, include_jev, report)
    if not out and any(map(guard.models.ignores_training, gates)):
        raise ModelError("The model `shipped` ignores all training. Leave it out, or write to a folder with --out.")
    target = _output_store(guard, out) if out else None
    results, accepted = [], defaultdict[Store, list[Trained]](list)
    for name, labelled in gates.items():
        store = target or guard.models.trained_for(name)[0]
        training = Trainer(guard, name, store, _about(name, report)).train(labelled, full=full)
        results.append(Result(training, takes_over=bool(out or force or not training.objection)))
        if results[-1].takes_over:
            replace_file(store.path / training.trained.head / _COMPARISON_FILE, _COMPARISON.dump_json(training))
            accepted[store].append(training.trained)
        else:
            shutil.rmtree(store.path / training.trained.head)
    for store, trained in accepted.items():
        store.activate(trained)
    return results


def comparison_of(store: Store, trained: Trained) -> Training | None:
    """How it compared with the model that it replaced. The first release kept no such record."""
    with suppress(OSError, ValueError):
        return _COMPARISON.validate_json((store.path / trained.head / _COMPARISON_FILE).read_bytes())
    return None


def last_training(guard: Guard) -> tuple[Store, Trained | None]:
    """The store that was trained last, which is the one to roll back. A gate may have its own."""
    stores = [guard.models.trained_for(gate)[0] for gate in guard.policy.gate_names]
    trainings = [(store, trained) for store in stores for trained in store.in_use]
    return max(trainings, key=lambda pair: pair[1].head) if trainings else (stores[0], None)


def _about(gate: str, report: Report) -> Report:
    return lambda text: report(f"{gate}: {text}")


def _by_gate(
    guard: Guard, rows: list[Labelled], only: str | None, include_jev: bool, report: Report
) -> dict[str, list[Labelled]]:
    usable = [row for row in rows if include_jev or row.by != "jev"]
    if len(usable) < len(rows):
        report(f"{len(rows) - len(usable):,} labels are Jev's. Check its terms before you add --include-jev.")
    gates = defaultdict(list)
    for row in usable:
        if only in (None, row.step.gate):
            gates[row.step.gate].append(row)
    if not gates:
        raise StepError("There are no labels to learn from. Give steps a `label`, or label some in `guardrail review`.")
    kinds = (Kind.of(guard.models.source_of(gate)) for gate in gates)
    if not include_jev and any(kind and kind.labelled_by == "jev" for kind in kinds):
        raise ModelError("This would train on Jev's answers. Check its terms before you add --include-jev.")
    return gates


def _output_store(guard: Guard, out: Path) -> Store:
    """A new folder starts with the trainings that are in use, so that the other gates stay as they are."""
    store = Store(out.expanduser().absolute())
    if store.path.is_file():
        raise ModelError(f"--out needs a folder, and {out} is a file.")
    in_use = [(read, trained) for read, trained in map(guard.models.trained_for, guard.policy.gate_names) if trained]
    if in_use and not store.exists():
        store.adopt(in_use)
    return store
