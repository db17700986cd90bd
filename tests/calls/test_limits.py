"""Input past a limit is refused, and input within one is not slow. Quadratic time or more would hang these tests."""

import json
import subprocess
import sys

import pytest
from conftest import bash, call

from guardrail.calls.facts import Facts
from guardrail.gates.risk.render import render
from guardrail.redact import REDACTED, Redactor
from guardrail.steps import parse_step

UNDER_A_MEMORY_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
from guardrail import Guard
from guardrail.errors import PolicyError

guard = Guard()
for command in json.load(sys.stdin):
    verdict = guard.risk("bash", {"command": command})
    print(verdict.action, verdict.reason)
try:
    Guard(sys.argv[1])
except PolicyError as error:
    print(error)
"""


def long(unit, size=190_000):
    return unit * (size // len(unit))


def numbered(unit, size=190_000):
    return "".join(unit.format(n, n + 1) for n in range(size // (len(unit) + 6)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_bombs_are_refused_under_a_memory_cap(policy):
    bombs = {
        "longer than 200,000": long("ls ", 10_000_000),
        "nested more than 60": "( " * 10_000 + "ls" + " )" * 10_000,
        "more than 2,000 pipes": long("echo a|cat|"),
        "too much text": "echo a > f; " + "cat f >> f; " * 60,
        "too many commands": "a=(x); " + "if b; then a+=(x); fi; " * 60,
        "Makefile expands": f"cat > Makefile <<'E'\nA = {'$(A)' * 120}\nall:\n\t{'$(A)' * 20_000}\nE\nmake",
    }
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, policy(aliases)]
    run = subprocess.run(command, input=json.dumps([*bombs.values()]), capture_output=True, text=True, check=True)
    for cause, line in zip([*bombs, "expands to more than"], run.stdout.splitlines(), strict=True):
        assert not line.startswith("allow")
        assert cause in line


@pytest.mark.parametrize(
    "command",
    [
        "ls 'a",
        'ls "a; rm -rf ~',
        "ls\0",
        "ls \0; rm -rf ~",
        "rm -rf ~/Documents [SEP] ls",
        "ls [SEP]; git push --force [SEP] [CLS] git status",
        "rm " + "*" * 5000,
    ],
    ids=lambda command: ascii(command[:30]),
)
def test_odd_text_is_never_allowed(rehearse, command):
    verdict = rehearse(command)
    assert verdict.action == "ask"
    assert "The guard failed" not in verdict.reason


def powershell(command):
    return call("PowerShell", {"command": command}, cwd="C:\\work")


def cmd(command):
    return call("cmd", {"command": command}, cwd="C:\\work")


PAST_A_WINDOWS_LIMIT = {
    "too long": powershell(long("ls ", 1_000_000)),
    "nested brackets": powershell(long("(")),
    "nested blocks": powershell(long("& {")),
    "nested strings": powershell(long('"$(')),
    "nested casts": powershell(long("[a]")),
    "a chain of members": powershell("$a" + long(".b")),
    "a long pipeline": powershell(long("ls|")),
    "a long sum": powershell(long("$a+") + "1"),
    "unclosed comments": powershell(long("a <# ")),
    "unclosed variables": powershell('"' + long("${")),
    "unclosed types": powershell("[a" + long("[[")),
    "a string that doubles": powershell("$a='a';" + "$a+=$a;" * 60),
    "a list that doubles": powershell("$a=1,2;" + "$a+=$a;" * 60),
    "tables that double": powershell("$a=@{};" + "$a=@{b=$a;c=$a};if($x){$a=@{b=$a;c=$a}};" * 2_000),
    "loops in loops": powershell("while($a){$b+='c';" * 25 + "}" * 25),
    "functions that double": powershell(numbered("function f{0}{{f{1};f{1}}}\n", 1_000) + "f0"),
    "code that runs itself": powershell("$a='iex $a;iex $a';iex $a"),
    "items by items": powershell(f"$a={long('1,', 4_000)}1;$a|%{{$a|%{{$_}}}}"),
    "items by methods": powershell(f"$a={long('1,', 8_000)}1;$a.Trim({long('$a,', 60)}1)"),
    "items by names": powershell(f"$a={long('1,', 8_000)}1;ren $a $a"),
    "a long separator": powershell(f"({long('1,', 8_000)}1) -join '{long('a', 150_000)}'"),
    "folders by a long name": powershell(f"[IO.Path]::Combine(({long('1,', 8_000)}1), '{long('a', 150_000)}')"),
    "items by tests": powershell(f"$a={long('1,', 8_000)}1;$a|? Name -in $a"),
    "choices by choices": powershell("$a=$x ? 'b' : 'c';" + '$a="$a$a";' * 60),
    "long choices": powershell(f"$a={long('1,', 38)}2;$b=$a[$x];$c='{long('a', 50_000)}';" + 'ri "$b$c";' * 2_000),
    "items by members": powershell(f"$a={long('1,', 8_000)}1;$a|% $a"),
    "branches by names": powershell(numbered("$a{}=1;if($a){{}};")),
    "cmd's nested blocks": cmd(long("(")),
    "cmd's nested tests": cmd(long("if a==b ")),
    "cmd's nested calls": cmd(long("call ")),
    "cmd in cmd": cmd(long("cmd /c ")),
    "cmd's variable that doubles": cmd("set AA=a\n" + "set AA=%AA%%AA%\n" * 60),
    "cmd's loops in loops": cmd("for %i in (a b c d) do " * 25 + "echo"),
    "cmd's jumps by labels": cmd(long("goto a\n:a\n")),
    "cmd's many commands": cmd(long("a&")),
}


@pytest.mark.parametrize("name", PAST_A_WINDOWS_LIMIT)
def test_powershell_and_cmd_past_a_limit_are_unread(name):
    step = parse_step(PAST_A_WINDOWS_LIMIT[name])
    assert any(part.unread for part, _ in render(step, Facts.of_text(step)))


SLOW_IF_QUADRATIC = {
    "equal shared tables": powershell("$a=$d=1;" + "$a=@{b=$a;c=$a};$d=@{b=$d;c=$d};" * 60 + "if($x){$a=$d}"),
    "a filter in cmd": cmd(f"set | find {long(' ')}/"),
    "spaces in PowerShell": powershell("$a" + long(" \n") + "b"),
    "a long word in PowerShell": powershell(f"git {long('a.')}\\ -"),
    "quotes in cmd": cmd(long('a\\"')),
    "signs in cmd": cmd("echo " + long("%a:!b:")),
    "digits in cmd": cmd("echo " + long(" ", 90_000) + long("1", 90_000)),
    "switches in cmd": cmd(f"del {long('/a', 90_000)}! & cmd {long('/a', 90_000)}"),
    "stray parentheses": bash(long(")")),
    "unclosed arrays": bash(long("x=(")),
    "unclosed substitutions": bash(f"cat <<E\n{long('$(')}\nE"),
    "assignments in a wrapper": bash(f"env {long('a=1 ')} ls"),
    "folders of git": bash(f"git {long('-C a ')}"),
    "shells in a wrapper": bash(f"x {long('sh -c a ')}"),
    "actions of find": bash(f"find {long('-exec a {} + ')}"),
    "roots by names": bash(f"find {long('a ', 40_000)} {long('-name a ', 100_000)} -delete"),
    "markers by values": bash(f"echo {long('a ', 30_000)} | xargs -I% x {long('% ', 30_000)}"),
    "arguments by uses": bash(f"set -- {long('a ', 30_000)}; x {long('$@ ', 40_000)}"),
    "a variable by uses": bash(f"a={long('a', 100_000)}; {numbered('x{} $a;', 10_000)}"),
    "brackets in a pattern": bash(f"a=a; echo ${{a%{long('[')}}}"),
    "unclosed strings": bash("node -e '{}'".format(long('\\"'))),
    "unclosed comments": bash(f"psql -c 'select {long('/* ')}'"),
    "a chain of rules": bash("cat > Makefile <<E\n" + numbered("a{}: a{}\n") + "E\nmake"),
    "branches by names": call("python", {"code": numbered("a{}=1\nif a:b\n")}),
    "unclosed templates": call("run_js", {"code": long("`${")}),
    "unclosed patterns": call("run_js", {"code": long("(/[")}),
    "functions that double": call("run_js", {"code": numbered("function f{0}(){{f{1}();f{1}()}}\n", 2_000)}),
    "branches by constants": call("run_js", {"code": numbered("let a{}=1;if(a)b;")}),
    "patterns in Perl": bash(f"perl -e '{long('s/(')}'"),
    "many statements": call("query", {"sql": long("select 1;")}),
    "nested queries": call("query", {"sql": long("select (")}),
    "nested blocks": call("query", {"sql": "begin " + long("drop a ")}),
    "openings of SQL": call("look", {"a": "select" + long(";(")}),
    "comments for MySQL": call("query", {"sql": long("/*!")}),
    "a file that includes itself": bash("echo '.read a.sql\n.read a.sql' > a.sql; sqlite3 a.db < a.sql"),
    "doubling variables": bash(
        "cat > justfile <<E\n" + numbered("a{0} := a{1} + a{1}\n", 900) + "b:\n {{a0}}\nE\njust"
    ),
    "a long header": bash(f"cat > justfile <<'E'\n{long('a ', 90_000)}\n{long('a', 90_000)}\nE\njust"),
    "aliases in YAML": bash("cat > Taskfile.yml <<E\n" + numbered("a{1}: &a{1} [*a{0}, *a{0}]\n", 2000) + "E\ntask"),
    "spaces in a patch": call("apply_patch", {"input": "*** Add File:" + long(" ") + "\n--- " + long("a")}),
    "credential folders": call("Read", {"path": long("/.ssh") + "\n!"}),
}


@pytest.mark.parametrize("name", SLOW_IF_QUADRATIC)
def test_reading_ends_with_a_bounded_amount_for_the_model(name):
    step = parse_step(SLOW_IF_QUADRATIC[name])
    assert 0 < sum(len(state) for _, state in render(step, Facts.of_text(step))) < 3_000_000


def test_a_long_table_in_a_heredoc_is_no_pipeline(rehearse):
    assert rehearse("cat > table.md <<E\n" + long("| a | b |\n", 50_000) + "E").action == "allow"


def test_rules_and_the_disk_take_long_values_and_patterns(ruled, project):
    (project / ("a/" * 30)).mkdir(parents=True)
    guard = ruled({"deny": {"command": "rm *a*a*a*a*a*b"}}, {"allow": {"tool": "a", "where": {"b": {"in_task": True}}}})
    assert guard.decide(call("a", {"b": long("a ") + "b"}, task=long("a ", 400_000))).action != "allow"
    for path in ("**/*/" * 15 + "b", "*/" * 2000, "[" * 4000, "a" * 4000):
        assert "The guard failed" not in guard.decide(bash(f"rm {path}", cwd=project)).reason


@pytest.mark.parametrize(
    "unit",
    ["key=", 'key="', "token=[", "key%3D", "://a:", "--usera:$A/", "mysql ", "eyJ", "-----BEGIN PRIVATE KEY-----", "Z"],
)
def test_redaction_is_linear_with_the_users_patterns_too(unit):
    own = Redactor(["ssn"], ["Z(.*Q)?", "(e+)+$"])
    assert "hunter2" not in own(f"{long(unit, 120_000)}\nPASSWORD=hunter2\n")


def deep():
    value = "a"
    for _ in range(10_000):
        value = {"a": [value]}
    return value


def cyclic():
    value = {}
    value.update(a=value, b=value)
    return value


def shared():
    value = []
    for _ in range(45):
        value = [value, value]
    return value


def huge():
    return [long("a", 1_000_000), *range(200_000)]


@pytest.mark.parametrize("make", [deep, cyclic, shared, huge])
def test_the_reader_and_the_redactor_take_any_structure(make):
    step = parse_step(call("look", {})).model_copy(update={"arguments": {"a": make()}})
    assert all(part.unread for part, _ in render(step, Facts.of_text(step)))
    assert Redactor()({"a": make(), "token": "abc123"})["token"] == REDACTED
