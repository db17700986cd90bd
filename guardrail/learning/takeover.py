"""Whether a newly trained head should take over from the model in use."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from guardrail._util.hashing import fingerprint
from guardrail.errors import ModelError
from guardrail.gates.registry import gate_type
from guardrail.guard import Guard
from guardrail.learning import Report
from guardrail.learning.earlier import Earlier, undoes_corrections
from guardrail.learning.handover import Handover
from guardrail.learning.labelled import Labelled
from guardrail.learning.tally import Tally, regression_rows
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.head import Head
from guardrail.models.store import HEAD_FILE, Trained


@dataclass(frozen=True)
class Candidate:
    trained: Trained
    head: Head
    base: CalibratedModel  # without the head
    held_out: CalibratedModel  # scores each taught row as if it had been left out
    final: CalibratedModel  # as it would run
    temperature: float | None  # of a model that the labels only correct

    def forgets(self, last: Path) -> bool:
        """Whether it loses what the training in that folder had learnt."""
        if self.temperature:
            return undoes_corrections(Head.load(last / HEAD_FILE), self.head, self.temperature)
        return bool((earlier := Earlier.load(last)) and earlier.is_forgotten_by(self.head))


@dataclass(frozen=True)
class Training:
    """A head that is in the store, but not yet in use."""

    trained: Trained
    held_out: Tally  # on all the rows that it was calibrated on
    compared: tuple[Tally, Tally]  # the model in use and this one, on the rows that are new to the former
    learnt: Tally  # on those same rows, with none left out
    objection: str | None  # why it should not take over
    persons_sample: Tally | None  # where that sets the threshold in place of the judge's labels
    labels_wanted: int | None  # as in `Handover`

    @property
    def tallies(self) -> dict[str, Tally]:
        """Those that are worth showing, by name."""
        before, after = self.compared
        whole = self.held_out if after != self.held_out else None
        named = {"in use": before, "trained": after, "trained, old rows too": whole}
        named["trained, a person's sample"] = self.persons_sample
        return {name: tally for name, tally in named.items() if tally and tally.rows}

    def remarks(self, takes_over: bool) -> Iterator[str]:
        """What the tallies do not tell."""
        if not self.held_out.local:
            yield (
                "It escalates everything: too few labels were picked at random, "
                "or too many disagree, to meet the bound."
            )
        if self.labels_wanted is None:
            yield (
                "By a person's labels, even its surer answers are wrong too often. It needs more labels to learn from."
            )
        elif self.labels_wanted:
            yield (
                f"For a person's labels to set the threshold, it needs about {self.labels_wanted:,} more. "
                "Label the random samples in `guardrail review`, and train again."
            )
        elif self.persons_sample:
            yield (
                "A person's sample sets the threshold. The other rows count the judge's mistakes against the model too."
            )
        if self.objection:
            yield f"{'Note that' if takes_over else 'The model in use stays, because'} {self.objection}."


def assess(guard: Guard, candidate: Candidate, handover: Handover, report: Report) -> Training:
    trained, base, held_out, rows = candidate.trained, candidate.base, candidate.held_out, handover.rows
    gate = guard.gates[trained.gate]
    store, last = guard.models.trained_for(gate.name)
    try:
        is_same_base = trained.base_identity == (
            last.base_identity if last else guard.models.for_gate(gate.name).model.identity
        )
        in_use = (store.load(last, base) if last else base) if is_same_base else guard.models.for_gate(gate.name)
    except ModelError as error:  # training is how a user repairs this
        report(f"{error}. Comparing with the untrained model instead")
        in_use, last, is_same_base = base, None, True
    known = store.taught(last) if last else set()
    new, plain = [row for row in rows if taught_key(row) not in known], regression_rows(gate.name, guard.policy)
    overall = Tally.of(guard, gate, held_out, rows)
    before = Tally.of(guard, gate, in_use, new)
    after = overall if len(new) == len(rows) else Tally.of(guard, gate, held_out, new)
    learnt = Tally.of(guard, gate, candidate.final, new)
    plain_before, plain_after = (Tally.of(guard, gate, model, plain) for model in (in_use, candidate.final))
    lacks_labels = bool(known - set(map(taught_key, rows)))
    objection = None
    if after.is_worse_than(before, gate):
        objection = "it does worse on the held-out rows"
    elif after.fails_audits:  # a new model would start untightened
        objection = "it breaks the bound on the audit samples, when each is left out; label more like them"
    elif plain_after.wrong > plain_before.wrong or plain_after.failures > plain_before.failures:
        objection = "it gets plain cases of the shipped regression set wrong"
    elif last and is_same_base and candidate.forgets(store.path / last.head):
        objection = "it does worse on the labels of the last training; give it those too"
    elif lacks_labels and not overall.local and (not rows or Tally.of(guard, gate, in_use, rows).local):
        objection = "it would escalate everything without the labels of the last training; give it those too"
    elif not new and not is_same_base:
        objection = "the model in use has been trained on all these rows, so the two cannot be compared"
    sample = None if len(handover.calibrating) == len(rows) else Tally.of(guard, gate, held_out, handover.calibrating)
    return Training(trained, overall, (before, after), learnt, objection, sample, handover.labels_wanted)


def taught_key(row: Labelled) -> str:
    """The hash by which a training notes a row that it was given. Stored trainings depend on it."""
    return fingerprint([row.step.model_dump(include={"gate", *gate_type(row.step.gate).content}), row.label])
