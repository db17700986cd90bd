"""Trains one gate."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from guardrail.gates.selection import slot_folder
from guardrail.guard import Guard
from guardrail.learning import Report
from guardrail.learning.earlier import Earlier
from guardrail.learning.handover import Handover
from guardrail.learning.labelled import DRAFT, MACHINES, Labelled
from guardrail.learning.lessons import Lesson, lessons_of, outranking
from guardrail.learning.remembering import remembering
from guardrail.learning.ridge import Fit, fit_answers, fit_corrections
from guardrail.learning.takeover import Candidate, Training, assess, taught_key
from guardrail.learning.tally import Tally
from guardrail.models import DecisionModel, untuned
from guardrail.models.blend import suits_joint_model
from guardrail.models.calibrated import CalibratedModel
from guardrail.models.calibration import Calibration, Calibrations
from guardrail.models.head import WithHead
from guardrail.models.kinds import kind_of
from guardrail.models.slot import TOKENIZER_FILE
from guardrail.models.store import HEAD_FILE, TAUGHT_FILE, Store, Trained

MOST_LABELS = 12_000  # the regression's memory grows with the square


class Trainer:
    def __init__(self, guard: Guard, gate: str, store: Store, report: Report) -> None:
        self._guard, self._gate, self._store, self._report = guard, guard.gates[gate], store, report
        self._source = guard.models.source_of(gate)

    def train(self, rows: Sequence[Labelled], *, full: bool = False) -> Training:
        question, models = self._gate.fixed_question, self._guard.models
        load = models.base if question and suits_joint_model(question) and not full else models.plain_base
        base = remembering(load(self._source, self._gate.name))
        lessons = self._lessons(rows, base.model)
        if full:
            from guardrail.learning.fine_tuning import fine_tune

            stored, judged = fine_tune(self._source, self._gate, lessons, self._store, self._report)
            base = remembering(load(self._store.resolve(stored), self._gate.name))
        else:
            stored, judged = self._keep_base(base), lessons
        labelled, judged = _without_drafts(lessons), _without_drafts(judged)
        self._report("fitting the head")
        fit = self._fit(lessons, judged or lessons, base)
        out_of_fold = replace(base, model=fit.out_of_fold(base.model))
        handover = self._handover(out_of_fold, list({id(lesson.row): lesson.row for lesson in judged}.values()))
        self._report(f"calibrating on {len(handover.calibrating):,} rows, each left out in turn")
        held_out = self._calibrated(out_of_fold, handover.calibrating)
        model = WithHead(base.model, fit.head)
        final = replace(base, model=model, calibrations=held_out.calibrations.copy_for(model.identity))

        def write(folder: Path) -> None:
            fit.head.save(folder / HEAD_FILE)
            final.calibrations.save(folder)
            (folder / TAUGHT_FILE).write_text(
                "\n".join({taught_key(lesson.row) for lesson in labelled}), encoding="ascii"
            )
            if judged and not self._temperature(base):
                Earlier.of(judged, fit, base.model).save(folder)

        time = datetime.now(UTC)
        trained = Trained(
            gate=self._gate.name,
            question=self._guard.policy.question_key(self._gate.name),
            source=self._source,
            base=stored,
            base_identity=base.model.identity,
            head=self._store.add_folder(f"heads/{time:%Y%m%d-%H%M%S-%f}", write),
            time=time.isoformat(timespec="seconds"),
            labels=len({id(lesson.row) for lesson in labelled}),
            audits_wanted=sum(row.is_audit for row in rows) + handover.labels_wanted if handover.labels_wanted else 0,
        )
        self._report("comparing with the model in use")
        return assess(
            self._guard,
            Candidate(trained, fit.head, base, held_out, final, self._temperature(base)),
            handover,
            self._report,
        )

    def _lessons(self, rows: Sequence[Labelled], model: DecisionModel) -> list[Lesson]:
        if len(rows) > MOST_LABELS:
            self._report(f"using {MOST_LABELS:,} of {len(rows):,} labels: people's first, then the latest")
            rows = sorted(rows, key=lambda row: row.by not in MACHINES)[-MOST_LABELS:]
        lessons = outranking([lesson for row in rows for lesson in lessons_of(row, self._gate, model)])
        for at, lesson in enumerate(lessons):
            if at % max(500, len(lessons) // 10) == 0:
                self._report(f"reading {at:,} of {len(lessons):,}")
            model.score([lesson.state], lesson.question)
        return lessons

    def _fit(self, lessons: list[Lesson], judged: list[Lesson], base: CalibratedModel) -> Fit:
        if temperature := self._temperature(base):
            per_program = self._gate.has_parts and any(self._inherited(base))
            return fit_corrections(lessons, base.model, temperature, per_program=per_program)
        return fit_answers(lessons, {lesson.state for lesson in judged}, base.model)

    def _handover(self, held_out: CalibratedModel, rows: list[Labelled]) -> Handover:
        """Picks the rows that set the threshold. Only the user's own gate without a `threshold` has a choice."""
        own = self._guard.policy.gates.get(self._gate.name)
        return Handover.of(self._gate, held_out, rows) if own and own.threshold is None else Handover(rows, rows, 0)

    def _temperature(self, base: CalibratedModel) -> float | None:
        """The temperature of a model whose answers the labels only correct. None where the labels alone decide."""
        may_leave_open = self._gate.has_parts or self._gate.takes_several  # a lesson may have several answers
        temperatures = [each.temperature for each in self._inherited(base) if each]
        return max(temperatures, default=1.0 if may_leave_open else None)

    def _inherited(self, base: CalibratedModel) -> list[Calibration | None]:
        """The calibrations that came with the frozen model. It has none for a policy's own question."""
        return [base.calibrations.get(*entry) for entry in self._gate.entries]

    def _calibrated(self, model: CalibratedModel, rows: list[Labelled]) -> CalibratedModel:
        """Calibrates the model. A shipped calibration stays, unless these rows outnumber its own or show it fails."""
        entries = self._gate.entries
        inherited = self._inherited(model)
        fitted = self._gate.calibrate(rows, model, inherited[0] or Calibration())

        def having(chosen: Sequence[Calibration | None]) -> CalibratedModel:
            calibrations = Calibrations(None, model.model.identity)
            for entry, first, second in zip(entries, chosen, fitted, strict=True):
                calibrations.set(*entry, first or second)
            return replace(model, calibrations=calibrations)

        kept = [old if old and old.rows >= new.rows else None for old, new in zip(inherited, fitted, strict=True)]
        is_broken = any(kept) and Tally.of(self._guard, self._gate, having(kept), rows).is_broken
        return having(fitted if is_broken else kept)

    def _keep_base(self, base: CalibratedModel) -> str:
        """Copies the underlying model into the store, so that the head outlives an upgrade, and returns its name."""
        if kind_of(self._source):
            return self._source
        original = slot_folder(self._source, self._gate.name)

        def write(folder: Path) -> None:
            shutil.copytree(original, folder / original.name)
            shutil.copy(original.parent / TOKENIZER_FILE, folder)
            for beside in (base.joint_folder, original.with_name(untuned.FOLDER)):
                if beside and beside.exists():
                    shutil.copytree(beside, folder / beside.name)

        return self._store.add_folder(f"bases/{base.model.identity}", write)


def _without_drafts(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Leaves out made-up examples, which say nothing about how the model does on real traffic."""
    return [lesson for lesson in lessons if lesson.row.by != DRAFT]
