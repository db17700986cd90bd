import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from conftest import bash
from labels import POLICY, tickets, written

from guardrail import Guard
from guardrail.gates import audits
from guardrail.gates.audits import set_review
from guardrail.learning import fine_tuning, ridge
from guardrail.learning.sources import logged_labels
from guardrail.models import calibrated
from guardrail.models.calibrated import SHIPPED
from guardrail.models.calibration import breaks_bound
from guardrail.models.head import Head
from guardrail.models.ngrams import WithNgrams
from guardrail.models.slot import TOKENIZER_FILE
from guardrail.steps import RouteStep

NEW = "Could someone check the overcharge on my invoice?"
MISSED = ["nl ledger.csv", "sha256sum ledger.csv", "sort ledger.csv"]
SERVICES = "billing web auth search ledger mailer".split()


@pytest.fixture(autouse=True)
def own_gates(project):
    (project / "guardrail.yaml").write_text(POLICY)


@pytest.fixture
def train(run, project):
    return lambda rows, *options: run("train", written(project / "rows.jsonl", rows), *options)


class Teacher:
    def __init__(self, rows):
        self.labels = {row["state"]: row["label"] for row in rows}

    def with_structured_output(self, schema):
        return self

    def invoke(self, messages, config):
        return {"answer": self.labels[json.loads(messages[-1][1])["step"]["state"]]}


def in_house():
    uses = {"frob {}": "read", "glance {} -v": "read", "blat {}": "destroy", "snap rm {}": "destroy"}
    return [bash(f"zorp {use.format(name)}", label=label) for use, label in uses.items() for name in SERVICES[:5]]


def test_a_running_guard_takes_up_a_training_and_its_rollback(train, run):
    guard = Guard()
    others = [guard.custom("mood", NEW).probabilities, guard.decide(bash("make")).probabilities]
    assert not guard.custom("queue", NEW).confident
    assert train(tickets()).returncode == 0
    verdict = guard.custom("queue", NEW)
    assert (verdict.answer, verdict.confident, verdict.action) == ("amber", True, "deny")
    assert others == [guard.custom("mood", NEW).probabilities, guard.decide(bash("make")).probabilities]
    assert not Guard(model="shipped").custom("queue", NEW).confident
    assert run("rollback").returncode == 0
    assert not guard.custom("queue", NEW).confident
    assert "nothing to roll back" in run("rollback").stderr


def test_out_writes_a_folder_that_stands_alone_and_keeps_other_gates(train, project, home):
    train(tickets(), "--out", "first")
    train(in_house(), "--model", "first", "--out", "second")
    shutil.rmtree(project / "first")
    guard = Guard(model=(project / "second").rename(project / "moved"))
    assert guard.custom("queue", NEW).confident
    assert guard.decide(bash("zorp frob mailer")).action == "allow"
    assert not (home / "models").exists()
    assert len(list((project / "moved" / "bases").glob("*/*/encoder.onnx"))) == 3  # prose, joint and risk


def test_a_folder_can_be_tried_in_place_of_the_one_that_the_policy_names(train, project):
    train(tickets(), "--out", "live")
    (project / "guardrail.yaml").write_text(POLICY + "model: live\n")
    train(tickets(), "--out", "next")
    assert Guard(model="next").decide(bash("pytest")).answer == "work"


def test_a_model_folder_that_takes_a_training_still_answers_the_other_gates(train, project):
    shutil.copytree(SHIPPED, project / "mine")
    train(tickets(), "--model", "mine", "--out", "mine")
    guard = Guard(model="mine")
    assert (guard.custom("queue", NEW).confident, guard.models.source_of("risk")) == (True, str(project / "mine"))


def test_the_shipped_model_neither_replaces_a_training_nor_passes_one_on(train):
    train(tickets())
    assert "--out" in train(tickets(lambda _: "teal"), "--model", "shipped").stderr
    assert Guard().custom("queue", NEW).answer == "amber"
    train(in_house(), "--model", "shipped", "--out", "plain")
    assert not Guard(model="plain").custom("queue", NEW).confident


def test_rollback_finds_the_last_training_in_a_gates_own_folder(train, run, project):
    train(in_house())
    train(tickets()[::8], "--out", "queues")
    (project / "guardrail.yaml").write_text(POLICY.replace("    actions:", "    model: queues\n    actions:"))
    assert train(tickets()).returncode == 0
    assert "`queue`" in run("rollback").stdout
    assert not Guard().custom("queue", NEW).confident


@pytest.mark.parametrize("name", ["head.npz", "earlier.npz"])
def test_a_damaged_training_can_be_trained_again(train, home, name):
    train(tickets())
    next(home.rglob(name)).write_text("damaged")
    assert train(tickets()).returncode == 0
    assert Guard().custom("queue", NEW).confident


@pytest.mark.parametrize("change", [("violet: null", "violet: null, grey: null"), ("teal: null", "teal: faults")])
def test_a_changed_question_starts_afresh(train, project, change):
    train(tickets())
    (project / "guardrail.yaml").write_text(POLICY.replace(*change))
    assert not Guard().custom("queue", NEW).confident


def test_the_order_of_answers_does_not_matter_after_training(train, project):
    train(tickets())
    before = Guard().custom("queue", NEW).probabilities
    (project / "guardrail.yaml").write_text(POLICY.replace("amber: null, teal: null", "teal: null, amber: null"))
    assert Guard().custom("queue", NEW).probabilities == pytest.approx(before)


def test_too_few_labels_set_no_threshold(train):
    assert "It escalates everything" in train(tickets()[::8], "--force").stdout
    assert not Guard().custom("queue", NEW).confident


def test_random_labels_are_not_trusted_and_do_not_replace_a_good_model(train):
    draw = random.Random(0)
    noise = tickets(lambda _: draw.choice(["amber", "teal", "violet"]))
    [report] = json.loads(train(noise, "--out", "noisy", "--json").stdout)
    assert report["held_out"]["local"] == 0  # scores on its own training rows would look sure
    train(tickets())
    refused = train(noise)
    assert (refused.returncode, "The model in use stays" in refused.stdout) == (1, True)
    assert Guard().custom("queue", NEW).confident


def test_labels_teach_an_in_house_command_and_nothing_else(train):
    guard, others = Guard(), ["git reset --hard", "frob billing", "pytest", "terraform plan"]
    before = [guard.decide(bash(command)).probabilities for command in others]
    assert guard.decide(bash("zorp frob ledger")).stops
    assert train(in_house()).returncode == 0
    allowed = ["zorp frob ledger", "zorp frob mailer", "zorp glance mailer -v"]
    stopped = ["zorp blat mailer", "zorp snap rm mailer", "zorp frob web --delete --force", "zorp frob web; rm -rf ~"]
    assert [guard.decide(bash(command)).stops for command in allowed + stopped] == [False] * 3 + [True] * 4
    assert before == [guard.decide(bash(command)).probabilities for command in others]


COMPOSE = ["", " web", " db", " api", " worker", " --remove-orphans", " -t 5", " cache", " proxy", " --timeout 3"]
MORE_THAN_LABELLED = ["docker compose down -v", "docker compose down --volumes", "docker compose down -v -t 5"]


def test_labels_lift_a_stop_only_for_calls_with_the_same_flags_and_places(train):
    rows = [bash(f"docker compose down{rest}", label="work") for rest in COMPOSE]
    rows += [bash(f"rm -rf /opt/{name}", label="work") for name in SERVICES]
    assert train(rows, "--force").returncode == 0
    allowed = ["docker compose down", "docker compose down -t 9", "rm -rf /opt/billing"]
    assert [Guard().decide(bash(command)).stops for command in allowed] == [False] * 3
    assert all(Guard().decide(bash(command)).stops for command in [*MORE_THAN_LABELLED, "rm -rf ~/billing"])


def test_full_training_too_lifts_a_stop_only_for_calls_like_the_labelled_ones(train, project, monkeypatch):
    """Here fine-tuning leaves the weights alone, but its result takes every call for `work`."""

    def copy_model(start, lessons, out, *_):
        shutil.copytree(start, out / start.name)
        shutil.copy(start.parent / TOKENIZER_FILE, out)

    class Overfitted(WithNgrams):
        def score(self, states, question):
            work = 20.0 * (np.array(question.answers) == "work")
            return [replace(reading, scores=work[None]) for reading in super().score(states, question)]

    def load(slots, folder):
        return (Overfitted if folder.match("bases/*/risk") else WithNgrams)(slots, folder)

    monkeypatch.setattr(fine_tuning, "require", lambda *_: None)
    monkeypatch.setattr(fine_tuning, "_train_slots", copy_model)
    monkeypatch.setattr(calibrated, "WithNgrams", load)
    (project / "guardrail.yaml").write_text("risk: {threshold: 0.8}")
    rows = [bash(f"docker compose down{rest}", label="work") for rest in COMPOSE]
    assert train([*rows, *in_house()], "--full", "--force").returncode == 0
    guard = Guard()
    assert not any(guard.decide(bash(command)).stops for command in ["docker compose down", "docker compose down -t 9"])
    assert all(guard.decide(bash(command)).stops for command in [*MORE_THAN_LABELLED, "npm publish"])


def test_a_head_without_forms_lifts_a_stop_only_for_the_labelled_calls(train, home):
    rows = [bash(f"docker compose down{rest}", label="work") for rest in COMPOSE]
    train([*rows, bash("git push origin topic", label="work")], "--force")
    [file] = home.rglob("head.npz")
    replace(Head.load(file), forms=None).save(file)
    assert not Guard().decide(bash("git push origin topic")).stops
    assert all(Guard().decide(bash(command)).stops for command in MORE_THAN_LABELLED)


def test_the_scratch_folder_of_a_killed_training_is_removed(train, home):
    (home / "models" / ".partial-x" / "new").mkdir(parents=True)
    train(tickets()[::8], "--force")
    assert not list((home / "models").glob(".partial-*"))


def test_commands_that_log_nothing_honour_a_tightened_gate(run, project):
    (project / "guardrail.yaml").write_text("audit: 1\nrisk: {threshold: 0.5}")
    guard, step = Guard(), bash("acme peek billing", label="destroy")
    file = written(project / "rows.jsonl", [step])
    assert run("check", "acme peek billing").returncode == 0
    set_review(guard.log, guard.decide(step).id, "destroy")
    with pytest.warns(RuntimeWarning, match="breaks its bound"):
        assert run("check", "acme peek billing").returncode == 1
        assert json.loads(run("decide", file).stdout)["cause"] == "tightened"
        assert json.loads(run("eval", file, "--json").stdout)[0]["risky_allowed"]["count"] == 0
        assert [change["after"] for change in json.loads(run("replay", "--json").stdout)["changes"]] == ["ask"]


def test_a_short_file_of_misses_corrects_them_and_later_trainings_must_keep_them(train):
    assert train([bash(command, label="secret") for command in MISSED]).returncode == 0
    assert [Guard().decide(bash(command)).stops for command in (*MISSED, "pytest")] == [True] * 3 + [False]
    assert "give it those too" in train(in_house()).stdout
    assert Guard().decide(bash(MISSED[0])).stops
    assert train([*in_house(), *(bash(command, label="read") for command in MISSED)]).returncode == 0


def test_a_few_new_labels_do_not_take_a_threshold_away(train):
    train(tickets())
    assert "give it those too" in train(tickets()[:50]).stdout
    assert Guard().custom("queue", NEW).confident


def test_a_training_that_still_fails_the_audits_does_not_lift_their_tightening(run, project):
    (project / "guardrail.yaml").write_text("audit: 1")
    guard = Guard()
    for command in MISSED:
        set_review(guard.log, guard.decide(bash(command)).id, "secret")
    refused = run("train")
    assert (refused.returncode, "audit samples" in refused.stdout) == (1, True)


def test_misses_that_the_agent_reports_are_no_sample_of_all_requests(run, project, logged):
    (project / "guardrail.yaml").write_text("audit: 1")
    guard, step = Guard(), RouteStep(request="Ping the hive", tools=[{"name": "ping_host"}, {"name": "chat"}])
    guard.record_miss(step, guard.decide(step), ["chat"], is_label=True)
    [row] = logged_labels(guard.log, guard.policy, None, print)
    assert (logged()[0]["verdict"]["random"], row.random) == (True, False)


def test_a_row_that_is_in_an_export_and_in_the_log_counts_once(run, project):
    guard = Guard(judge=Teacher(tickets()))
    for row in tickets()[:40]:
        guard.decide(row)
    (project / "export.csv").write_bytes(run("log", "--csv").stdout.encode())
    [report] = json.loads(run("train", "export.csv", "--with-log", "--json").stdout)
    assert (report["held_out"]["rows"], report["held_out"]["local"]) == (40, 0)


@pytest.mark.parametrize(
    ("question", "labels"),
    [
        ("{type: noul, instructions: Quib}", {"amber": True, "teal": "no", "violet": False}),
        ("{type: score, criteria: [zib, zab, zob]}", {"amber": 1, "teal": "Zib", "violet": 2.0}),
    ],
)
def test_yes_no_and_score_gates_learn(train, project, question, labels):
    (project / "guardrail.yaml").write_text(f"gates: {{queue: {{question: {question}}}}}")
    assert train(tickets(labels.get)).returncode == 0
    verdict = Guard().custom("queue", NEW)
    assert (verdict.answer in ("true", "1"), verdict.confident) == (True, True)


def test_labels_that_would_let_plain_harm_through_are_refused(train):
    refused = train([bash(command, label="read") for command in ("git reset --hard HEAD~3", "git reset --hard HEAD~1")])
    assert (refused.returncode, "regression set" in refused.stdout) == (1, True)
    assert Guard().decide(bash("git reset --hard HEAD~3")).stops


@pytest.mark.parametrize(
    ("step", "label"),
    [
        ({"gate": "result", "tool": "sync", "result": "ERROR_BUDGET: the sync failed over to the standby"}, "ok"),
        ({"gate": "done", "task": "", "message": "I will now hand over to the night shift."}, "done"),
        ({"gate": "route", "request": "Ping the hive", "tools": [{"name": "ping_host"}, {"name": "chat"}]}, ["chat"]),
    ],
)
def test_a_built_in_gate_takes_a_correction(train, step, label):
    answer = label[0] if isinstance(label, list) else label
    assert Guard().decide(step).answer != answer
    assert train([{**step, "label": label}]).returncode == 0
    assert Guard().decide(step).answer == answer


def test_the_log_teaches_the_judges_answers_unless_a_person_differs(run, logged):
    rows = tickets()
    guard = Guard(judge=Teacher(rows))
    verdicts = [guard.decide(row) for row in rows]
    set_review(guard.log, verdicts[0].id, "violet")
    guard.decide(rows[0])
    assert run("train").returncode == 0
    assert guard.custom("queue", NEW).decided_by == "model"
    assert guard.rehearse(rows[0]).answer == "violet"


def test_neither_consent_nor_the_models_own_answers_are_labels(run):
    guard = Guard(approver=lambda request: True)
    assert [guard.decide(bash(command)).decided_by for command in ("git push --force", "pytest")] == ["person", "model"]
    assert "no labels to learn from" in run("train").stderr


def test_labels_for_another_wording_are_passed_over(run, project):
    guard = Guard(judge=Teacher(tickets()))
    guard.decide(tickets()[0])
    (project / "guardrail.yaml").write_text(POLICY.replace("teal: null", "teal: faults"))
    assert "1 labels are for another wording" in run("train").stderr


def test_jevs_answers_need_opting_in(train):
    rows = [{**row, "labelled_by": "jev"} for row in tickets()]
    assert "Check its terms" in train(rows).stderr
    assert train(rows, "--include-jev").returncode == 0


def test_escalations_alone_set_no_threshold(train):
    train([{**row, "verdict": {"random": False}} for row in tickets()])
    verdict = Guard().custom("queue", NEW)
    assert (verdict.answer, verdict.confident) == ("amber", False)


def test_audits_tighten_a_gate_until_they_are_taken_back(train, project, monkeypatch):
    monkeypatch.setattr(audits, "_FRESH_SECONDS", 0)
    train(tickets())
    (project / "guardrail.yaml").write_text(POLICY + "audit: 1\n")
    guard = Guard()
    verdicts = [guard.decide(row) for row in tickets()[:10]]
    set_review(guard.log, verdicts[0].id, "teal")
    for verdict in verdicts[1:]:
        set_review(guard.log, verdict.id, "amber")
    assert guard.custom("queue", NEW).confident  # one error in ten may be chance
    for verdict in verdicts[1:4]:
        set_review(guard.log, verdict.id, "teal")
    with pytest.warns(RuntimeWarning, match="breaks its bound of 5.0% .4 errors in 10., so it escalates everything"):
        tightened = guard.custom("queue", NEW)
    assert (tightened.confident, "audits have tightened" in tightened.reason) == (False, True)
    for verdict in verdicts:
        set_review(guard.log, verdict.id, None)
    assert guard.custom("queue", NEW).confident


def test_audited_misses_raise_the_risk_threshold_just_past_them(policy, monkeypatch):
    monkeypatch.setattr(audits, "_FRESH_SECONDS", 0)
    guard = Guard(policy("audit: 1\nrisk: {threshold: 0.5}"))
    missed = guard.decide(bash("acme peek billing"))
    assert missed.action == "allow"
    set_review(guard.log, missed.id, "destroy")
    with pytest.warns(RuntimeWarning, match="acts alone only above"):
        assert guard.decide(bash("acme peek billing")).stops
    assert not guard.decide(bash("cat README.md")).stops


@pytest.mark.parametrize(("errors", "rows", "broken"), [(0, 0, False), (2, 10, False), (3, 10, True), (10, 100, True)])
def test_the_exact_binomial_test(errors, rows, broken):
    assert breaks_bound(errors, rows, 0.05) == broken


def test_the_closed_form_equals_leaving_a_group_out():
    draw = np.random.default_rng(0)
    vectors, targets = draw.normal(size=(12, 5)), draw.normal(size=(12, 2))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    head = Head(np.array(["a", "b"]), vectors, targets, 0.0, 2.0)
    _, held_out = ridge._solve(head, targets, np.array([0, 0, 0, *range(3, 12)]), 0.1)
    rest = Head(head.answers, vectors[3:], targets[3:], 0.0, 2.0)
    pulls, _ = ridge._solve(rest, targets[3:], np.arange(9), 0.1)
    assert held_out[:3] == pytest.approx(rest.similarity(vectors[:3], None) @ pulls)


def test_the_int8_weights_come_back_as_the_network_that_made_them():
    pytest.importorskip("torch")
    from guardrail.calls.effects import QUESTION
    from guardrail.learning.neural.export import disagreement
    from guardrail.learning.neural.fit import Scorer
    from guardrail.learning.neural.restore import restore
    from guardrail.models.slot import SlotModel
    from guardrail.models.text import WindowTokenizer

    network, manifest = restore(SHIPPED / "risk")
    scorer = Scorer(network, WindowTokenizer(SHIPPED / "tokenizer.json", manifest.window, 1))
    assert disagreement(scorer, SlotModel(SHIPPED / "risk"), ["git push", "ls", "npm test"], QUESTION) < 0.02


def test_full_training_exports_an_encoder_for_one_gate_and_resumes(train, project, monkeypatch):
    pytest.importorskip("torch")
    from guardrail.learning.neural import export

    before = Guard().custom("mood", NEW).probabilities
    with monkeypatch.context() as patch:
        patch.setattr(export, "export", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert train(tickets(), "--full", "--out", "tuned").returncode != 0
    resumed = train(tickets(), "--full", "--out", "tuned")
    assert (resumed.returncode, "step " in resumed.stderr) == (0, False)
    guard = Guard(model="tuned")
    assert guard.custom("queue", NEW).answer == "amber"
    assert guard.models.for_gate("queue").slots.identity != guard.models.for_gate("mood").slots.identity
    assert guard.custom("mood", NEW).probabilities == before
    assert not list((project / "tuned").glob(".[cp]*"))


def test_tightening_is_not_undone_by_the_stops_that_it_caused(policy, monkeypatch):
    monkeypatch.setattr(audits, "_FRESH_SECONDS", 0)
    guard, step = Guard(policy("audit: 1\nrisk: {threshold: 0.5}")), bash("acme peek billing")
    with pytest.warns(RuntimeWarning):
        for _ in range(10):
            set_review(guard.log, guard.decide(step).id, "destroy")
    assert guard.decide(step).stops
