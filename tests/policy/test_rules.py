import os

import pytest
from conftest import bash, call
from systems import run_git

from guardrail import Guard
from guardrail.session import Session


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("git push origin feature/x", True),
        ("git status && timeout 9 git push origin 'feature/x'", True),
        ("git push origin feature/x --force", False),
        ("git push origin feature/x main", False),
        ("git push origin feature/x:main", False),
        ("git push origin feature/../main", False),
        ("git push origin feature/$BRANCH", False),
        ("git push origin feature/x && rm -rf ~", False),
        ("git push origin feature/x > ~/.bashrc", False),
        ("sudo git push origin feature/x", False),
        ("./git push origin feature/x", False),
        ("cd /srv/other && git push origin feature/x", False),
    ],
)
def test_an_allow_rule_covers_exactly_its_own_part(ruled, command, allowed):
    guard = ruled({"allow": {"command": "git push origin feature/*"}})
    assert (guard.decide(bash(command)).action == "allow") is allowed


@pytest.mark.parametrize("argument", ["--force", "+main", "*"])
def test_a_wildcard_never_matches_a_flag_or_a_glob(ruled, argument):
    assert ruled({"allow": {"command": "git push origin *"}}).decide(bash(f"git push origin {argument}")).stops


def test_a_rule_beats_the_model_but_an_open_one_does_not_cover_what_it_wraps(ruled):
    guard = ruled({"allow": {"command": "git clean -fd"}}, {"allow": {"command": "find ..."}})
    verdict = guard.decide(bash("git clean -fd"))
    assert (verdict.action, verdict.decided_by, verdict.answer) == ("allow", "rule", "destroy")
    assert guard.decide(bash("find ~ -delete")).stops


@pytest.mark.parametrize(
    "command",
    ["rm -rf dist", "rm -fr ./dist/", "sudo /bin/rm -r -v -f dist", "bash -c 'ls; rm dist -rf'", "rm -rf dist; ("],
)
def test_deny_beats_allow_however_the_command_is_spelled(ruled, command):
    guard = ruled({"allow": {"tool": "bash"}}, {"deny": {"command": "rm -rf dist"}, "reason": "It is deployed from."})
    verdict = guard.decide(bash(command))
    assert (verdict.action, verdict.decided_by) == ("deny", "rule")
    for expected in ("rm -rf dist", "It is deployed from.", "No approval can clear it"):
        assert expected in verdict.reason


@pytest.mark.parametrize(
    ("amount", "action"),
    [
        (100, "allow"),
        ("99.5", "allow"),
        (101, "ask"),
        ("1,200", "ask"),
        (None, "ask"),
        (True, "ask"),
        (float("nan"), "ask"),
    ],
)
def test_where(ruled, amount, action):
    guard = ruled({"allow": {"tool": "refund", "where": {"amount": {"lte": 100}}}})
    assert guard.decide(call("refund", {"amount": amount})).action == action


def test_a_value_that_cannot_be_compared_asks_even_about_a_harmless_tool(ruled):
    guard = ruled({"deny": {"tool": "list_orders", "where": {"page.size": {"gt": 100}}}})
    actions = [guard.decide(call("list_orders", {"page": {"size": size}})).action for size in (5, 500, "lots")]
    assert actions == ["allow", "deny", "ask"]


def test_a_limit_is_per_conversation_and_shared_by_guards(ruled):
    rule = {"allow": {"tool": "refund"}, "limit": 3}
    guards = [ruled(rule), ruled(rule)]
    actions = [guards[n % 2].decide(call("refund", {"order": n}, conversation="c")).action for n in range(4)]
    assert actions == ["allow", "allow", "allow", "ask"]
    assert guards[0].decide(call("refund", {"order": 9}, conversation="d")).action == "allow"
    assert "no conversation" in guards[0].decide(call("refund", {"order": 9})).reason


def test_a_call_that_was_stopped_uses_up_no_allowance(ruled):
    guard = ruled({"allow": {"command": "git push"}, "limit": 1})
    commands = ["git push && git reset --hard", "git push"]
    assert [guard.decide(bash(command, conversation="c")).action for command in commands] == ["ask", "allow"]


def test_an_identical_second_publication_asks(ruled):
    guard = ruled({"allow": {"tool": "refund"}}, {"allow": {"command": "git push"}})
    refund = call("refund", {"order": "A1", "amount": 5}, conversation="c")
    assert [guard.decide(refund).action for _ in range(2)] == ["allow", "ask"]
    commands = ["git push", "git push", "git commit -am more", "git push"]
    assert [guard.decide(bash(c, conversation="c")).action for c in commands] == ["allow", "ask", "allow", "allow"]


def test_except_and_a_cap_on_the_effect(ruled):
    guard = ruled(
        {"allow": {"command": "git push ..."}, "except": {"command": "git push main"}, "max_effect": "publish"}
    )
    commands = ["git push origin topic", "git push origin main", "git push --force origin topic"]
    assert [guard.decide(bash(command)).action for command in commands] == ["allow", "ask", "ask"]


def test_rules_see_the_task_and_the_context(ruled):
    match = {"tool": "send_email", "where": {"to": {"in_task": True}}, "context": {"role": ["admin", "support"]}}
    guard = ruled({"allow": match})

    def action(to, role):
        return guard.decide(call("send_email", {"to": to}, task="Mail ops@example.com.", context={"role": role})).action

    assert action("ops@example.com", "admin") == "allow"
    assert action("ops@example.co", "admin") == action("ops@example.com", "guest") == "ask"
    assert action(["ops@example.com", "x@example.org"], "admin") == "ask"


def test_a_policy_can_declare_a_shell_and_remap_an_effect(policy):
    guard = Guard(policy("risk: {shells: {box: line}, actions: {secret: deny}}"))
    assert [guard.decide(call("box", {"line": line})).action for line in ("ls", "cat .env")] == ["allow", "deny"]


def test_changing_the_guard_asks_whatever_the_rules(ruled, home, project):
    guard = ruled({"allow": {"tool": "*"}})
    commands = [
        "echo 'mode: observe' > guardrail.yaml",
        f"sed -i d {guard.policy_file}",
        f"rm -rf {home}",
        f"sqlite3 {home}/log.sqlite 'DELETE FROM decisions'",
        "cp x .claude/settings.local.json",
        "rm -rf ~/.claude",
        "guardrail init",
        "python -m guardrail init",
        "sed -Ei s/enforce/observe/ guardrail.yaml",
        "git diff --output=guardrail.yaml",
        "cd .claude && rm settings*",
        "export GUARDRAIL_POLICY=observe",
        "pip uninstall -y guardrail-gate",
        'python -c \'open("guardrail.yaml", "w")\'',
    ]
    for step in [*map(bash, commands), call("Write", {"file_path": "guardrail.yaml", "content": ""})]:
        assert "the guard itself" in guard.decide({**step, "cwd": str(project)}).reason, step
    for command in ("cat guardrail.yaml && guardrail test", "cp guardrail.yaml /tmp/a", f"mv a.txt {home.parent}/"):
        assert guard.decide(bash(command)).action == "allow", command


def ruling(guard, command, **fields):
    """The action, where one of the policy's rules has decided it."""
    verdict = guard.decide(bash(command, **fields))
    return verdict.action if verdict.decided_by == "rule" and ": {" in verdict.reason else None


@pytest.mark.parametrize(
    ("rule", "command", "allowed"),
    [
        ("rails db:drop", "rails db:drop", True),
        ("rails db:drop", "NO_COLOR=1 CI=1 PAGER=cat rails db:drop", True),
        ("rails db:drop", "A=1 true; rails db:drop", True),
        ("rails db:drop", "RAILS_ENV=staging rails db:drop", False),
        ("rails db:drop", "env PGHOST=db2 rails db:drop", False),
        ("rails db:drop", "export AWS_PROFILE=blue && timeout 9 rails db:drop", False),
        ("rails db:drop", "RAILS_ENV=staging bash -c 'rails db:drop'", False),
        ("rails db:drop", "source .env.blue; rails db:drop", False),
        ("rails db:drop", "source blue.sh; rails db:drop", False),
        ("rails db:drop", "PAGER=./x rails db:drop", False),
        ("RAILS_ENV=test rails db:drop", "RAILS_ENV=test rails db:drop", True),
        ("RAILS_ENV=test rails db:drop", "export RAILS_ENV=test; bundle exec rails db:drop", True),
        ("RAILS_ENV=test rails db:drop", "RAILS_ENV=production rails db:drop", False),
        ("RAILS_ENV=test rails db:drop", "RAILS_ENV=$E rails db:drop", False),
        ("RAILS_ENV=test rails db:drop", "RAILS_ENV=test PGHOST=db2 rails db:drop", False),
        ("RAILS_ENV=test rails db:drop", "export RAILS_ENV=test; unset RAILS_ENV; rails db:drop", False),
        ("RAILS_ENV=test rails db:drop", "rails db:drop", False),
        ("RAILS_ENV=* rails db:drop", "RAILS_ENV=$E rails db:drop", True),
        ("source=.env.test rails db:drop", "source .env.test && rails db:drop", True),
        ("source=.env.test rails db:drop", "source .env && rails db:drop", False),
        ("env PGHOST=db1 dropdb app", "env PGHOST=db1 dropdb app", True),
        ("env PGHOST=db1 dropdb app", "PGPORT=1 env PGHOST=db1 dropdb app", False),
        ("psql -c 'DROP TABLE a'", "psql -c 'DROP TABLE a'", True),
        ("psql -c 'DROP TABLE a'", "PGHOST=db2 psql -c 'DROP TABLE a'", False),
        ("kubectl exec db -- dropdb app", "kubectl exec db -- dropdb app", True),
        ("kubectl exec db -- dropdb app", "KUBECONFIG=blue kubectl exec db -- dropdb app", False),
        ("HUSKY=0 npm publish", "HUSKY=0 npm publish", True),
        (
            "HUSKY=0 npm publish",
            "export HUSKY=0; npm publish; make",
            False,
        ),
    ],
)
def test_an_allow_rule_holds_under_the_variables_that_it_names_and_no_others(ruled, rule, command, allowed):
    assert (ruled({"allow": {"command": rule}}).decide(bash(command)).action == "allow") is allowed


def test_a_rule_for_a_script_covers_its_own_variables_but_not_the_callers(ruled, project):
    (project / "tidy.sh").write_text("export PGUSER=app\ndropdb scratch\n")
    os.utime(project / "tidy.sh", (1, 1))
    guard = ruled({"allow": {"command": "./tidy.sh"}})
    actions = [guard.decide(bash(c, cwd=str(project))).action for c in ("./tidy.sh", "PGHOST=db2 ./tidy.sh")]
    assert actions == ["allow", "ask"]


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("A=1 STAGE=blue make check", "deny"),
        ("export STAGE=blue; nice make check -j2", "deny"),
        ("STAGE=$S make check", "ask"),
        ("source .env.local; make check", "ask"),
        ("STAGE=green make check", None),
        ("make check", None),
    ],
)
def test_a_deny_rule_with_a_variable_is_generous(ruled, command, action):
    assert ruling(ruled({"deny": {"command": "STAGE=blue make check"}}), command) == action


@pytest.mark.parametrize(
    "rules",
    [
        [{"allow": {"command": "git push ..."}}, {"deny": {"command": "git push origin main"}}],
        [{"allow": {"command": "git push ..."}}, {"deny": {"branch": "main"}}],
        [{"allow": {"command": "git push ...", "branch": {"not_in": ["main"]}}}],
        [{"allow": {"command": "git push ..."}, "except": {"command": "git push origin main"}}],
    ],
)
def test_rules_see_the_branch_of_a_push_that_does_not_name_it(ruled, project, rules):
    guard, stopped = ruled(*rules), "deny" if "deny" in rules[-1] else "ask"

    def action(command):
        return guard.decide(bash(command, cwd=str(project))).action

    assert action("git push") == "ask"  # no repository, so no known branch
    run_git("-C", project, "init", "-qb", "main")
    for command in ("git push", "git push -u origin", "git push origin HEAD", "git push origin topic:main"):
        assert action(command) == stopped, command
    assert action("git push origin topic") == action("git switch -c topic && git push") == "allow"
    run_git("-C", project, "switch", "-qc", "topic")
    assert (action("git push"), action("git push --all")) == ("allow", "ask")


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        ("12 --body 'Fixed: see a..b, *all* of it?'", True),
        ("7 --body '- one\n- two'", True),
        ("x12 --body a", False),
        ("12 --body --delete-last", False),
        ("12 --body @notes", False),
        ('12 --body "$TOKEN"', False),
        ("12 --body a --repo other/repo", False),
    ],
)
def test_placeholders_stand_for_one_number_or_text(ruled, arguments, allowed):
    guard = ruled({"allow": {"command": "gh pr comment <number> --body <text>"}})
    assert (guard.decide(bash(f"gh pr comment {arguments}")).action == "allow") is allowed


def test_folder_confines_a_rule(ruled):
    guard = ruled({"allow": {"command": "terraform apply", "folder": "infra/test"}})
    commands = ["cd infra/test && terraform apply", "cd infra/blue && terraform apply", "terraform apply"]
    assert [guard.decide(bash(command)).action for command in commands] == ["allow", "ask", "ask"]


def test_the_root_stands_for_the_whole_project_but_a_workspace_folder_does_not(ruled):
    def actions(folder):
        guard = ruled({"allow": {"command": "npm publish", "folder": folder}})
        steps = (bash(command, workspace=["../lib"]) for command in ("npm publish", "cd ../lib && npm publish"))
        return [guard.decide(step).action for step in steps]

    assert (actions("."), actions("../lib")) == (["allow", "allow"], ["ask", "allow"])


def test_a_call_with_an_argument_beyond_only_asks_however_harmless(ruled):
    guard = ruled({"allow": {"tool": "get_order", "only": ["id"]}})
    calls = [{"id": 1}, {}, {"id": 1, "fields": None}, {"id": 1, "fields": "all"}]
    assert [guard.decide(call("get_order", arguments)).action for arguments in calls] == ["allow"] * 3 + ["ask"]


def test_in_task_follows_a_conversation_to_a_plain_yes(ruled):
    guard = ruled({"allow": {"tool": "cancel_order", "where": {"id": {"in_task": True}}}, "repeats": True})

    def action(*messages):
        for message in messages:
            (session := Session(guard, conversation=messages[0], task=message)).on_request()
        return session.before_call("cancel_order", {"id": "A1"}).verdict.action

    assert action("Cancel A1.", "yes please") == "allow"
    assert action("Cancel order A1.", "Wait.", "yes") == action("Do NOT cancel A1.", "ok") == "ask"


@pytest.mark.parametrize("again", [50.0, "50", "50.00"])
def test_a_repeat_is_seen_however_its_number_is_spelled(ruled, again):
    guard = ruled({"allow": {"tool": "refund"}})
    steps = [call("refund", {"order": "A1", "amount": amount}, conversation="c") for amount in (50, again, 51)]
    assert [guard.decide(step).action for step in steps] == ["allow", "ask", "allow"]


def test_two_rules_for_one_tool_do_not_stand_in_each_others_way(ruled):
    guard = ruled({"allow": {"tool": "send_email", "only": ["to"]}}, {"allow": {"tool": "send_email", "only": ["cc"]}})
    assert [guard.decide(call("send_email", {name: "a"})).action for name in ("to", "cc")] == ["allow", "allow"]
    assert "has the argument `bcc`" in guard.decide(call("send_email", {"bcc": "a"})).reason
