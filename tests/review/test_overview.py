"""The overview, on the page and from `guardrail status`."""

import html
import json
import re
import time
from collections import Counter
from datetime import date, datetime, timedelta

import pytest
import sqlalchemy as sql
from conftest import bash, call
from playwright.sync_api import expect
from systems import IS_WINDOWS, set_home

from guardrail import Guard
from guardrail.adapters.langchain.scripted import ScriptedModel, answers
from guardrail.gates.audits import set_review
from guardrail.review.outcomes import CAUSES, OUTCOMES, SETTLERS
from guardrail.storage.copies import Copies
from guardrail.storage.log import timestamp
from guardrail.verdict import Cause

PUSH, UNSURE = "git push origin v1.2.0", "ls 'unclosed"
SHOP, API = "/home/user/shop", "/home/user/api"
POLICY = "risk: {rules: [{deny: {command: npm publish}}]}"


@pytest.fixture(autouse=True)
def far_from_utc(monkeypatch, tmp_path):
    """Local days then differ from the log's. No coding agent has the hook."""
    set_home(monkeypatch, tmp_path)
    if IS_WINDOWS:  # a process cannot change its time zone
        yield
        return
    with monkeypatch.context() as zone:
        zone.setenv("TZ", "NPT-05:45")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def guard(project, models):
    (project / "guardrail.yaml").write_text(POLICY)
    return Guard(model=models, approver=lambda request: "--force" not in str(request.step.arguments))


@pytest.fixture
def status(run):
    return lambda *options: json.loads(run("status", "--json", *options).stdout)


def fill(guard):
    """Three local days of every outcome. Each day's first step falls just after midnight, and its last just before."""
    unattended, observing = Guard(model=guard.models), Guard("observe", model=guard.models)
    result = {"gate": "result", "tool": "bash", "arguments": {"command": "pytest"}, "result": "3 passed"}
    steps = [
        (guard, command) for command in ("pwd", PUSH, f"pytest && {PUSH}", "git push --force", "npm publish", "ls")
    ]
    steps += [(unattended, UNSURE), (observing, PUSH), (guard, result), (guard, "git status")]
    for days_ago in (3, 1, 0):
        midnight = datetime.combine(date.today() - timedelta(days_ago), datetime.min.time())
        for at, (by, step) in enumerate(own := steps[days_ago:]):
            step = bash(step, cwd=(SHOP, API)[at % 2]) if isinstance(step, str) else step
            moment = midnight + (timedelta(1, -1) if at == len(own) - 1 else timedelta(minutes=at))
            guard.log.update(by.decide(step | {"agent": f"agent-{at % 3}"}).id, time=timestamp(moment))


def from_the_log(rows):
    """The figures, worked out afresh from `guardrail log --json`."""

    def outcome(v):
        if v["decided_by"] == "person":
            return {"allow": "approved", "deny": "refused"}[v["action"]]
        return {"ask": "unanswered", "deny": "denied"}.get(v["action"]) if v["enforced"] else "observed"

    def settler(v):
        by = "person" if v["action"] == "ask" else v["decided_by"]
        return {"rule": "local", "model": "local", "fallback": "nobody"}.get(by, by)

    def day(v):
        return datetime.fromisoformat(v["time"]).astimezone().date()

    calls = [row["verdict"] for row in rows if row["gate"] == "risk"]
    stops = [v for v in calls if v["action"] != "allow" or v["decided_by"] == "person"]
    return {
        "total": (len(stops), len(calls), round(100 * len(stops) / len(calls), 1)),
        "days": {each: (sum(day(v) == each for v in stops), n) for each, n in Counter(map(day, calls)).items()},
        "outcomes": Counter(map(outcome, stops)),
        "causes": Counter(v["cause"] for v in stops),
        "most": Counter(v["stopped"] for v in stops),
        "approved": Counter(v["stopped"] for v in stops if outcome(v) == "approved"),
        "refused": [v["id"] for v in stops[::-1] if outcome(v) in ("refused", "denied")],
        "gates": Counter((row["gate"], settler(row["verdict"])) for row in rows),
    }


def numbered(texts):
    return {words: int(number) for number, words in (text.split(" ", 1) for text in texts)}


def test_every_figure_on_the_page_and_in_status_equals_one_computed_from_the_log(guard, visit, run, status):
    fill(guard)
    page, yesterday = visit("/"), str(date.today() - timedelta(1))
    visit.at_every_width("busy")
    address = page.url
    for filters in ({}, {"project": API}, {"agent": "agent-1"}, {"since": yesterday}, {"until": yesterday}):
        options = [word for name, value in filters.items() for word in (f"--{name}", value)]
        truth = from_the_log([json.loads(line) for line in run("log", "--json", *options).stdout.splitlines()])
        stops, calls, rate = truth["total"]

        told = status(*options)
        assert told["total"] == {"calls": calls, "interruptions": stops, "per_100": rate}
        assert +Counter(told["outcomes"]) == truth["outcomes"]
        assert {each["cause"]: each["interruptions"] for each in told["causes"]} == truth["causes"]
        assert {each["call"]: each["interruptions"] for each in told["most_interrupting"]} == truth["most"]
        assert [each["id"] for each in told["refused"] if each["outcome"] != "unanswered"] == truth["refused"]
        by_day = {
            date.fromisoformat(p["start"][:10]): (p["rate"]["interruptions"], p["rate"]["calls"])
            for p in told["periods"]
        }
        assert {day: pair for day, pair in by_day.items() if pair[1]} == truth["days"]
        assert (
            +Counter({(g["gate"], by): n for g in told["gates"] for by, n in g["settled_by"].items()}) == truth["gates"]
        )

        page.goto(address)
        for name, value in filters.items():
            page.locator(f"#scope [name={name}]").fill(value)
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()

        def texts(selector):
            return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]

        assert texts("#rate, #total") == [str(rate), f"{stops} of {calls} calls met an ask or a deny."]
        today = truth["days"].get(date.today())
        assert texts("#today") == (
            [] if {"since", "until"} & set(filters) else ["Today: {} of {} calls.".format(*today)]
        )
        assert numbered(texts("#outcomes li")) == {OUTCOMES[name]: n for name, n in truth["outcomes"].items()}
        assert texts(".bars title") == [
            f"{day:%d %b}: {n} of {of} calls, {round(100 * n / of, 1)} per 100"
            for day, (n, of) in truth["days"].items()
        ]
        assert sorted(texts("#causes tbody tr")) == sorted(
            f"{CAUSES[cause]} {n} {round(100 * n / calls, 1)}" for cause, n in truth["causes"].items()
        )
        assert dict(zip(texts("#most div > code"), texts("#most .times"), strict=True)) == {
            name: f"{n}\N{MULTIPLICATION SIGN}" for name, n in truth["most"].items()
        }
        assert texts("#most .tag") == [f"{n} approved" for n in truth["approved"].values()]
        assert len(texts("#refused .refused, #refused .denied")) == len(truth["refused"])
        for gate in ("risk", "result"):
            expected = {SETTLERS[by]: n for (name, by), n in truth["gates"].items() if name == gate}
            assert numbered(texts(f"[data-gate={gate}] .legend li")) == expected
    printed = run("status").stdout
    assert "In all: 16 of 23 calls interrupted, which is 69.6 per 100." in printed and "guardrail allow" in printed


def test_days_are_local_and_bad_ones_get_their_cause(guard, run, desk):
    fill(guard)
    for options, rows in [
        (["--since", "today"], 10),
        (["--since", "Yesterday", "--until", "yesterday"], 9),
        (["--since", f"{date.today()} 00:03", "--until", f"{date.today()}T00:05"], 2),
    ]:
        assert len(run("log", "--json", *options).stdout.splitlines()) == rows
    for options in (["--since", "soon"], ["--until", "9999-12-31"], ["--since", "today", "--until", "yesterday"]):
        assert (done := run("status", *options)).returncode == 2 and f"`{options[0][2:]}`" in done.stderr
    assert desk().get("/", since="0001-01-01").status_code == 400
    assert "No logged call matches" in run("status", "--agent", "nobody").stdout


def test_an_empty_log_says_what_to_do_and_which_log_it_reads(guard, run, home, request):
    printed = run("status").stdout
    assert "Nothing has been logged" in printed and str(home / "log.sqlite") in printed and not home.exists()
    page = (visit := request.getfixturevalue("visit"))("/")
    expect(page.locator("#start")).to_contain_text(str(home / "log.sqlite"))
    expect(page.locator("#start")).to_contain_text("guardrail hook install")
    visit.at_every_width("empty")


def test_calls_that_all_went_to_a_person_were_not_decided_locally(guard, status):
    for _ in range(4):
        guard.decide(bash(PUSH))
    told = status()
    assert told["total"]["per_100"] == 100 and not told["only_observes"]
    assert told["gates"][0]["settled_by"] == {"local": 0, "judge": 0, "person": 4, "nobody": 0}


def test_it_says_when_the_guard_only_observes(guard, status, desk):
    assert "only observes" in desk(mode="observe").get("/").text
    Guard("observe", model=guard.models).decide(bash(PUSH))
    assert status()["only_observes"] and "would-be interruptions" in desk().get("/").text
    guard.decide(bash(PUSH))
    assert not status()["only_observes"]


def test_each_frequent_call_comes_with_the_step_that_would_quiet_it(guard, status, run):
    def advice():
        return {each["call"]: each["advice"]["text"] for each in status()["most_interrupting"]}

    for step in (PUSH, "git push --force", "npm publish", UNSURE):
        guard.decide(bash(step))
    Guard(model=guard.models).decide(bash("rm -rf ~/Documents"))
    for amount in (5, 6):
        guard.decide(call("issue_refund", {"amount": amount}))
    before = advice()
    assert "has refused it" in before["git push --force"] and "only a change to the policy" in before["npm publish"]
    assert "should go on asking" in before["rm -rf /home/user/Documents"] and "issue_refund" in before
    assert "no safe rule" in next(text for name, text in before.items() if "unclosed" in name)
    assert run(*re.search("`guardrail (.*)`", before[PUSH])[1].split(), "--yes").returncode == 0
    assert "Nothing to do" in advice()[PUSH]
    for _ in range(2):
        Guard(model=guard.models).decide(bash(PUSH, conversation="c"))
    assert "repeats: true" in advice()[PUSH]


def test_a_doubt_is_quieted_by_a_label_and_then_by_training(desk):
    page = desk(risk={"threshold": 0.99999})
    ids = page.decide("cat README.md")
    link = html.unescape(re.search(r'href="([^"]*)">Label it<', page.get("/").text)[1])
    assert ids[0] in page.client.get(link).text
    page.label(ids, "read").raise_for_status()
    assert "You have labelled it harmless, so train" in page.get("/").text


def test_every_cause_of_an_interruption_has_words():
    assert set(Cause) - set(CAUSES) == {Cause.APPROVED, Cause.ASKED}


def test_kept_copies_are_counted_by_project_and_day_and_never_deleted_by_a_look(guard, status, project, policy):
    for name in ("a", "b"):
        (project / name).mkdir()
        (project / name / "notes.md").write_text(name * 10)
        Copies(guard.policy.copies).keep([(project / name / "notes.md").as_posix()])
    assert status("--policy", policy("copies: {keep_days: 0.0000001}"))["copies"]["bytes"] == 20
    kept = (project / "a" / "notes.md").as_posix()
    assert status("--project", "a")["copies"] == {"count": 1, "bytes": 10, "newest": [kept]}
    assert status("--until", "yesterday")["copies"]["count"] == 0


def test_status_names_the_hook_and_its_policies_and_says_when_trust_has_lapsed(guard, run, status, home, project, desk):
    assert "No coding agent has it" in run("status").stdout
    home.mkdir()
    (home / "policy.yaml").write_text("mode: observe")
    run("hook", "install")

    def trust():
        [hook] = status()["setup"]["hooks"]
        assert (hook["agent"], hook["in_force"]["policy"]) == ("Claude Code", str(home / "policy.yaml"))
        return [each["trust"] for each in hook["checkouts"]]

    assert trust() == ["untrusted"] and "The hook in Claude Code only observes" in run("status").stdout
    run("hook", "trust")
    assert trust() == ["trusted"]
    (project / "guardrail.yaml").write_text(f"{POLICY}\n# edited")
    assert trust() == ["lapsed"] and "the trust has lapsed" in desk().get("/").text
    (project / "guardrail.yaml").write_text("risk: [")
    assert "so every call here asks" in run("status", "--policy", "default").stdout
    (project / "guardrail.yaml").unlink()
    assert trust() == [] and status()["setup"]["in_force"]["policy"] == str(home / "policy.yaml")
    (home / "policy.yaml").write_text("risk: [")
    assert "not valid YAML" in desk().get("/").raise_for_status().text


@pytest.mark.filterwarnings("ignore:Audits show")
@pytest.mark.parametrize(
    ("stopped", "allowed", "verdict", "needed", "words"),
    [
        (0, 0, "needs_labels", 149, "No labelled random sample"),
        (5, 0, "needs_labels", 144, "So far 0 of 5 risky calls allowed"),
        (4, 1, "needs_labels", 231, "above the bound"),
        (148, 0, "needs_labels", 1, "Needs at least 1 more label</p>"),
        (149, 0, "holds", 0, "The bound holds"),
        (2, 3, "broken", 0, "The bound is broken"),
    ],
)
def test_a_bound_holds_is_broken_or_needs_so_many_more_labels(desk, status, stopped, allowed, verdict, needed, words):
    page = desk()
    for row_id in page.decide(*[PUSH] * stopped, *["cat README.md"] * allowed):
        set_review(page.log, row_id, "publish")
    page.decide("pwd")
    standing = status()["gates"][0]["standing"]
    assert (standing["verdict"], standing["labels_needed"]) == (verdict, needed)
    assert (standing["errors"], standing["trials"]) == (allowed, stopped + allowed)
    assert all(words in page.get(path).text for path in ("/", "/gates"))


def test_what_the_judge_allowed_is_counted_as_the_judges(desk, status):
    page = desk(judge=ScriptedModel(replies=[answers("read")] * 2, judges=True), risk={"threshold": 0.99999})
    for row_id in page.decide("cat README.md", "cat notes.md", PUSH):
        set_review(page.log, row_id, "secret")
    [risk] = status()["gates"]
    assert risk["settled_by"] == {"local": 0, "judge": 2, "person": 1, "nobody": 0}
    text = html.unescape(page.get("/").text)
    assert "0 of 3 risky calls allowed" in text and "does not cover, adds 2 of 2 risky calls allowed" in text


def test_the_overview_counts_from_indexes_alone(desk):
    page, plans = desk(), {}
    page.decide(*[bash(PUSH, agent="agent-1", conversation="c")] * 3)
    with page.log.database.transaction() as connection:
        driver = connection.connection.driver_connection

    @sql.event.listens_for(connection, "before_cursor_execute")
    def explain(connection, cursor, statement, parameters, *_):
        steps = driver.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        plans[statement] = [step[-1] for step in steps if " decisions" in step[-1]]

    for query in ({}, {"agent": "agent-1", "project": "/home/user/project", "since": "today"}):
        page.get("/", **query).raise_for_status()
    assert not any(step.startswith("SCAN") for steps in plans.values() for step in steps)
    counting = [step for statement, steps in plans.items() if "count(" in statement for step in steps]
    assert {re.sub(r".*COVERING INDEX (\w+).*", r"\1", step) for step in counting} == {"traffic", "stops", "reviews"}


def test_odd_calls_break_neither_view_and_their_secrets_stay_out(desk, run):
    page = desk(log={"redact": {"fields": ["arguments"]}})
    page.decide(PUSH, call("send_email", {"to": "a@b.c"}, agent="claude", cwd="/home/user/\0"))
    desk().decide(
        "twine upload -p hunter2222x a.whl", "echo TOKEN=hunter2222x > ~/.env", "git push \ud83d", "x" * 300_000
    )
    shown = [run("status"), run("status", "--json"), run("log", "--json")]
    assert [done.returncode for done in shown] == [0, 0, 0] and "6 of 6 calls" in shown[0].stdout
    assert not any("hunter2222x" in text for text in [*(done.stdout for done in shown), page.get("/").text])
    assert all(page.get(path).status_code == 200 for path in ("/", "/rules", "/gates", "/training"))
