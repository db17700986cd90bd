import json
import math

import pytest
from labels import POLICY, tickets, written


def test_eval_compares_several_models_in_one_table_and_plot(run, project):
    (project / "guardrail.yaml").write_text(POLICY)
    run("train", written(project / "taught.jsonl", tickets()[:90]), "--out", "mine")
    both = ("eval", written(project / "new.jsonl", tickets()[90:]), "--model", "shipped", "--model", "mine")
    shipped, mine = json.loads(run(*both, "--json", "--plot", "curve.svg").stdout)
    assert (shipped["model"], shipped["decided_locally"]["count"]) == ("shipped", 0)
    for figure in ("log_loss", "brier_score"):
        assert mine[figure] < shipped[figure]
    assert min(mine["peak_mb"], mine["median_ms"], mine["decided_locally"]["count"]) > 0
    assert "mine on new.jsonl" in (project / "curve.svg").read_text()
    heading, *lines = run(*both).stdout.splitlines()
    assert ("brier score" in heading, [line.split()[2] for line in lines[:2]]) == (True, ["shipped", "mine"])


def test_log_loss_and_brier_score_are_those_of_the_verdicts(run, project):
    (project / "guardrail.yaml").write_text(POLICY)
    file = written(project / "row.jsonl", tickets()[:1])
    chances = json.loads(run("decide", file).stdout)["probabilities"]
    [report] = json.loads(run("eval", file, "--json").stdout)
    assert report["log_loss"] == pytest.approx(-math.log(chances["amber"]))
    assert report["brier_score"] == pytest.approx(sum((p - (a == "amber")) ** 2 for a, p in chances.items()))
