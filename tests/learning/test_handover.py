"""A person's sample sets the threshold where the judge errs."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from labels import POLICY, tickets, written
from langchain_core.runnables import RunnableLambda

from guardrail import Guard
from guardrail.gates.audits import set_review
from guardrail.learning.handover import labels_wanted
from guardrail.models.calibration import Calibration, errors_within_bound, fewest_rows
from guardrail.review.app import create_app

NEW = "There is a wrong charge on my invoice"
NEXT = {"amber": "teal", "teal": "violet", "violet": "amber"}


def judged(rows, every=8, **fields):
    """As a judge labels them who gets one in so many wrong."""
    labels = (NEXT[row["label"]] if at % every == 0 else row["label"] for at, row in enumerate(rows))
    return [{**row, "label": label, "labelled_by": "judge", **fields} for row, label in zip(rows, labels, strict=True)]


def reworded(opening):
    return [{**row, "state": f"{opening} {row['state']}"} for row in tickets()]


@pytest.fixture
def train(run, project):
    (project / "guardrail.yaml").write_text(POLICY)
    return lambda rows, *options: run("train", written(project / "rows.jsonl", rows), *options)


def test_a_persons_sample_hands_over_where_the_judges_mistakes_would_not(train):
    by_judge = judged(reworded("Good morning to the whole team.") + reworded("Sorry to be a bother, but:"), every=7)
    assert "needs about 118 more" in train(by_judge).stdout
    assert not Guard().custom("queue", NEW).confident
    assert "needs about 88 more" in train(by_judge + tickets()[::4]).stdout
    handed_over = train(by_judge + tickets())
    assert (handed_over.returncode, "A person's sample sets the threshold" in handed_over.stdout) == (0, True)
    assert Guard().custom("queue", NEW).confident


def test_reviews_in_the_log_hand_over_too(train, run):
    others = reworded("Good morning to the whole team.")
    labels = {row["state"]: row["label"] for row in judged(others + tickets(), every=4)}
    guard = Guard(judge=RunnableLambda(lambda messages: labels[json.loads(messages[-1][1])["step"]["state"]]))
    assert {guard.decide(row).decided_by for row in others} == {"judge"}
    for row in tickets():
        set_review(guard.log, guard.decide(row).id, row["label"])
    assert "A person's sample sets the threshold" in run("train").stdout
    assert guard.custom("queue", NEW).confident


def test_a_few_labels_of_a_person_do_not_take_away_the_threshold_of_a_good_judge(train):
    by_judge = [{**row, "labelled_by": "judge"} for row in reworded("Hello.")]
    assert train(by_judge + tickets()[::4]).returncode == 0
    assert Guard().custom("queue", f"Hello. {NEW}").confident


def test_a_person_who_shows_the_judge_to_be_wrong_stops_the_handover(train):
    by_judge = [{**row, "labelled_by": "judge"} for opening in ("Hello.", "Quick one:") for row in reworded(opening)]
    disputed = [{**row, "label": NEXT[row["label"]]} for row in tickets()[::24]]
    [report] = json.loads(train(by_judge + disputed, "--force", "--json").stdout)
    assert (report["held_out"]["local"], report["persons_sample"]["rows"]) == (0, 5)


def test_labels_on_the_confident_samples_alone_are_no_sample(train):
    logged = {"random": True, "model": "m"}
    by_judge = judged(reworded("Good morning to the whole team."), every=4, verdict=logged)
    easy = [{**row, "verdict": logged | {"confident": True}} for row in tickets()]
    assert "needs about 118 more" in train(by_judge + easy).stdout


def test_the_review_page_counts_down_to_the_next_training(train, run, project):
    guard, rows = Guard(), tickets()
    client = TestClient(create_app(guard.log, project / "guardrail.yaml", "t"), base_url="http://127.0.0.1:8000")
    ids = [guard.decide(row).id for row in rows]

    def page_after(labelled):
        for row_id, row in list(zip(ids, rows, strict=True))[labelled]:
            set_review(guard.log, row_id, row["label"])
        return " ".join(client.get("/gates", params={"token": "t"}).text.split())

    assert "label about 88 more" in page_after(slice(0, None, 4))
    wanted = int(re.search(r"needs about (\d+) more", run("train", "--force").stdout)[1])
    assert f"label about {wanted - 30} more" in page_after(slice(1, None, 4))
    assert "enough random samples" in page_after(slice(None))
    run("train")
    assert "guardrail train" not in page_after(slice(0))


@pytest.mark.parametrize(
    ("right", "wrong", "wanted"), [(0, 0, 118), (59, 0, 0), (99, 1, 0), (79, 1, 106), (90, 30, None)]
)
def test_how_many_more_labels_it_needs(right, wrong, wanted):
    calibration = Calibration(scores={"right": [0.9] * right, "wrong": [0.99] * wrong})
    assert labels_wanted(calibration, 0.05) == wanted


@pytest.mark.parametrize("bound", [0.005, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("errors", [0, 1, 3, 40])
def test_the_fewest_rows_are_the_first_that_afford_the_errors(errors, bound):
    rows = fewest_rows(errors, bound)
    assert errors_within_bound(rows - 1, bound) < errors <= errors_within_bound(rows, bound)
