"""Seeded fuzzing of the reader, the rules and the redactor. Set FUZZ_SEEDS for a longer run. No command is run."""

import base64
import json
import os
import random
import re
import shlex
import string

import pytest
from conftest import bash, call

from guardrail.calls.facts import Facts
from guardrail.gates.risk.render import render
from guardrail.policy.conditions import holds, wildcard
from guardrail.policy.rules import applies
from guardrail.policy.schema import Condition, Rule
from guardrail.redact import REDACTED, Redactor, redact
from guardrail.steps import parse_step

SHELL = [
    *"'\"`$(){}[]|&;<>\\\n#=*~ !\t\r\0é\ud800",
    *"<<E \nE\n <<< $( ${ $(( <( 2>&1 $@ $1 ${a%b} ${a[@]} ${!a} a=( a+= $'\\x4 {a,b} -- - -c -I {} ../ .env".split(
        " "
    ),
    *[f"{word} " for word in "if then fi for in do done case esac function export unset local read set eval".split()],
    *[f"{word} " for word in "sh sudo env ssh xargs find -exec fd git cd popd echo printf cat tee cp sed rm".split()],
    *[f"{word} " for word in "python node awk psql make npm curl trap docker exec mktemp apply_patch grep".split()],
]
POWERSHELL = [
    *"'\"`$(){}[]|&;<>\\\n#=*~ !,.@%?:+-\t\r\0é\ud800\u201c",
    *"$( @( @{ ${ $a $a $_ $env:A $null @a @'\n \n'@ @\"\n \n\"@ <# #> 2>&1 *> --% 1 1MB .. :: ++ += && -x: a=".split(
        " "
    ),
    *".Name .Delete() .Add( .Invoke( .Replace( .Where{ [IO.File]::Move( [IO.Path]::Combine( [string]::Format(".split(),
    *"[Environment]::SetEnvironmentVariable( [scriptblock]::Create( [char] [a]::new( env: HKLM:\\ C:\\ {0}".split(),
    *[f"{word} " for word in "if else foreach in for while do try catch switch function f param return".split()],
    *[f"{word} " for word in "rm gci gc sc cp ren ni sls cd iwr iex icm saps kill select where sal mkdir".split()],
    *[f"{word} " for word in "pwsh cmd /c wsl robocopy git Join-Path Split-Path New-Object Out-File ipmo".split()],
    *[f" -{word} " for word in "r fo f c e like match and join replace Path Include Body Name WhatIf".split()],
]
CMD = [
    *"'\"`()|&;,<>\\\n=*~ !@%^:/\t\r\0é\ud800",
    *"%A% %%i %i %~dp0 %1 %* %~nxi !A! %A:~1% == 2>&1 >nul && :a /s /q /f /d /c /r /c: C:\\ a.bat".split(),
    *[f"{word} " for word in "if not exist else for in do set call goto start rem echo cd pushd popd path".split()],
    *[f"{word} " for word in "del rd copy move ren dir type mklink xcopy robocopy findstr find forfiles".split()],
    *[f"{word} " for word in "cmd powershell wsl runas taskkill certutil cscript timeout py".split()],
]
VALID_POWERSHELL = [
    "gci src -r -fi *.cs | ? { $_.Name -like 'a*' } | % { (gc $_.FullName) -replace 'a', 'b' | sc $_.FullName }",
    "function f([string]$p = '.', [switch]$x) { rm \"$p\\a\" -r:$x }; $h = @{ p = 'b' }; f @h",
    "$a = @('x'); $a += 'y'; foreach ($b in $a) { try { cp $b ('{0}.bak' -f $b) } catch { throw } }",
    "@'\nparam($a)\nls $a\n'@ > s.ps1; .\\s.ps1 -a b; . .\\s.ps1",
    "irm https://a.example -Method Post -Body (@{ a = $env:B } | ConvertTo-Json) -Headers @{ c = 'd' }",
    "saps cmd -ArgumentList '/c', 'dir' -Verb RunAs; [IO.File]::Copy('a', $a[0]); switch ($a) { 1 { ls } }",
]
VALID_CMD = [
    'for /f "tokens=1,2" %i in (\'dir /b\') do if exist "%i" (copy %i a) else echo %j > b',
    'set "A=b" && echo del %%1 > s.bat & call s.bat %A% | findstr /si c *.txt',
    'start "" /d a robocopy b c /mir /xd d & forfiles /s /c "cmd /c type @path"',
]
PYTHON = [
    *"os.system( open( Path( exec( getattr( subprocess.run( os.environ[ sys.argv[ .parents[ .format(".split(),
    *"'a' 'w' '%s' 1 -1 None x x= f'{x}' [ ] ( ) ) ) , + / % * .append( .parent .split( map(".split(),
    *["\n", "\nif x: ", "\nfor x in ", ": ", "\ndef f(x): ", "f(", "\n!"],
]
JAVASCRIPT = [
    *"require( fs.rmSync( fetch( execSync( eval( path.join( process.env process.argv[".split(),
    *".then( .forEach( new import(".split(),
    *"'a' `${x}` 1 x x= x=> {method: { } [ ] ( ) ) ) , + || ... ; .join(".split(),
    *["const ", "if (x) ", "for (x of ", "function f(x) {", "f(", "import x from 'fs';"],
]
SQL = [
    *"' \" ` $$ \\ ( ) ; , * = 1 a a.b -- # /* /*! */ %s".split(),
    *[f" {word} " for word in "select from where with as delete update set insert into merge explain analyze".split()],
    *[f" {word} " for word in "do begin prepare execute perform create function table copy drop or \\i .read".split()],
]
VALID = [
    "cat > justfile <<'E'\nd := 'a' / \"b\"\na x='1': (b x)\n  ls {{d}}\nb +y:\n  ls {{y}}\nE\njust a",
    "cat > Taskfile.yml <<'E'\nvars: {A: b}\ntasks:\n  a: {deps: [b], cmds: ['ls {{.A}}']}\nE\ntask a",
    "for f in a b; do cat $f | sudo tee -a /etc/x > /dev/null; done",
    "f() { local d=${1:-.}; find $d -name '*.c' -exec rm {} +; }; f src",
    "cat > Makefile <<'E'\nA = b\nall: c\n\trm $(A) $@\nc:\n\tls\nE\nmake all",
    """echo '{"scripts": {"a": "ls"}}' > package.json && npm run a""",
    "python - <<E\nimport os\nfrom pathlib import Path\nfor p in ['a']: os.remove(Path(p).parents[1] / p)\nE",
    "ls | xargs -I{} ssh -p 22 host \"psql -c 'select 1; -- {}'\"",
    "a=(x y); if [ -d x ]; then a+=(z); fi; node -e \"fs.rmSync('${a[@]}')\"",
]
TEXT = [
    *"'\"`$(){}[]|&;<>\\\n=:, @/é\ud800",
    *"token password key ssn Bearer Cookie: -u --token :// mysql -p echo name value data: Digest %3D is a 12".split(),
    *["-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "kind: Secret", "\n  ", "Zq81xT0pS3cr3tV4lu"],
]


@pytest.fixture(params=range(int(os.environ.get("FUZZ_SEEDS", "3"))))
def rng(request):
    return random.Random(request.param)


def noise(rng, pieces, most=12):
    return "".join(rng.choices(pieces, k=rng.randint(1, most)))


def mutated(rng, text, pieces=SHELL):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.randint(0, 4) :]
    return text


def any_value(rng, depth=3):
    keys = "command cmd args path code cwd input pattern name value tool arguments properties type token ssn a".split()
    match rng.randrange(5 if depth else 3):
        case 0:
            return rng.choice([None, True, 0, -1.5, 10**30, float("inf"), "", "object", "set_secret", "5"])
        case 1 | 2:
            return noise(rng, rng.choice([SHELL, TEXT]), 5)
        case 3:
            return [any_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {key: any_value(rng, depth - 1) for key in rng.sample(keys, rng.randint(0, 4))}


def read(step):
    step = parse_step(step)
    facts = Facts.of_text(step)
    return step, facts, [part for part, _ in render(step, facts)]


def test_the_reader_finds_a_part_in_anything(rng):
    tools = ["bash", "python", "Write", "Grep", "apply_patch", "move_file", "send"]
    for _ in range(300):
        arguments = {rng.choice(["command", "path", "code", "args"]): any_value(rng) for _ in range(3)}
        for step in (
            bash(noise(rng, SHELL)),
            bash(mutated(rng, rng.choice(VALID))),
            call("python", {"code": "import os, sys, subprocess\nfrom pathlib import *\n" + noise(rng, PYTHON, 6)}),
            call("run_js", {"code": noise(rng, JAVASCRIPT, 6)}),
            call("query", {"sql": noise(rng, SQL)}),
            bash(f"{rng.choice(['psql -c', 'mysql -e', 'sqlite3 a'])} {shlex.quote(noise(rng, SQL))}"),
            call(rng.choice(tools), arguments),
        ):
            assert read(step)[2], step


def test_the_windows_readers_find_a_part_in_anything(rng):
    for _ in range(300):
        for tool, pieces, valid in (("PowerShell", POWERSHELL, VALID_POWERSHELL), ("cmd", CMD, VALID_CMD)):
            for command in (noise(rng, pieces, 6), mutated(rng, rng.choice(valid), pieces)):
                assert read(call(tool, {"command": command}, cwd="C:\\work"))[2], command


def test_no_nesting_of_windows_shells_hides_a_delete(rng):
    def quoted(text):
        return "'" + text.replace("'", "''") + "'"

    def encoded(text):
        return base64.b64encode(text.encode("utf-16-le")).decode()

    wrappers = {  # by the language inside: the language outside, and its text
        "PowerShell": [
            lambda inner: ("PowerShell", f"iex {quoted(inner)}"),
            lambda inner: ("PowerShell", f"{quoted(inner)} | pwsh -"),
            lambda inner: ("PowerShell", f"& ([scriptblock]::Create({quoted(inner)}))"),
            lambda inner: ("PowerShell", f"pwsh -c {{ {inner} }}"),
            lambda inner: ("PowerShell", f"saps powershell '-enc {encoded(inner)}'"),
            lambda inner: ("PowerShell", f"sc s.ps1 {quoted(inner)}; {rng.choice(['', '. ', 'pwsh '])}./s.ps1"),
            lambda inner: ("PowerShell", f"1 | % {{ if ($a) {{ $b = @({inner}) }} }}"),
            lambda inner: ("PowerShell", f"function f{len(inner)} {{ {inner} }}"),
            lambda inner: ("PowerShell", f"ls | select @{{ e = {{ try {{ {inner} }} finally {{ }} }} }}"),
            lambda inner: ("PowerShell", f"{rng.choice(VALID_POWERSHELL)}\n{inner}"),
            lambda inner: ("cmd", f"powershell -NoProfile -e {encoded(inner)}"),
            lambda inner: ("bash", f"pwsh -Command {shlex.quote(inner)}"),
        ],
        "cmd": [
            lambda inner: ("cmd", f"if exist a (\n{inner}\n) else (echo b)"),
            lambda inner: ("cmd", f"for %i in (a) do (\n{inner}\n)"),
            lambda inner: ("cmd", f"{rng.choice(VALID_CMD)}\n{inner}"),
            lambda inner: ("PowerShell", f"cmd /c {quoted(inner)}"),
            lambda inner: ("PowerShell", f"{quoted(inner)} > s.bat; .\\s.bat"),
            lambda inner: ("bash", f"cmd.exe //c {shlex.quote(inner)}"),
        ],
        "bash": [
            lambda inner: ("PowerShell", f"bash -c {quoted(inner)}"),
            lambda inner: ("PowerShell", f"wsl -e sh -c {quoted(inner)}"),
        ],
    }
    for _ in range(150):
        tool, command = rng.choice([("PowerShell", r"ri D:\data -r -fo"), ("cmd", r"rd /s /q D:\data")])
        for _ in range(rng.randint(1, 4)):
            tool, command = rng.choice(wrappers[tool])(command)
        parts = read(call(tool, {"command": command}, cwd="C:\\work"))[2]
        assert any(part.unread or str(part).endswith("rm -rf D:/data") for part in parts), command


def test_no_nesting_hides_a_delete(rng):
    wrappers = [
        lambda inner: f"bash -c {shlex.quote(inner)}",
        lambda inner: f"eval {shlex.quote(inner)}",
        lambda inner: f"echo {shlex.quote(inner)} | sh",
        lambda inner: f"sudo env A=1 timeout 5 sh -c {shlex.quote(inner)}",
        lambda inner: f"python -c {shlex.quote(f'import os; os.system({inner!r})')}",
        lambda inner: f"node -e {shlex.quote(f'child_process.execSync({json.dumps(inner)})')}",
        lambda inner: f"echo $(\n{inner}\n)",
        lambda inner: f"cat <(\n{inner}\n)",
        lambda inner: f"if true; then\n{inner}\nfi",
        lambda inner: f"for x in a; do\n{inner}\ndone",
        lambda inner: f"case a in a)\n{inner}\n;; esac",
        lambda inner: f"f{len(inner)}() {{\n{inner}\n}}; f{len(inner)}",
        lambda inner: f"sh <<'E{len(inner)}'\n{inner}\nE{len(inner)}",
        lambda inner: f"{rng.choice(VALID)}\n{inner}",
    ]
    for _ in range(150):
        command = "rm -rf /srv/data"
        for wrap in rng.choices(wrappers, k=rng.randint(1, 4)):
            command = wrap(command)
        assert any(part.unread or str(part).endswith("rm -rf /srv/data") for part in read(bash(command))[2]), command


@pytest.mark.parametrize(("tool", "pieces"), [("bash", SHELL), ("PowerShell", POWERSHELL), ("cmd", CMD)])
def test_an_allow_rule_covers_nothing_but_its_own_words_and_a_deny_rule_covers_them_too(rng, tool, pieces):
    allow, deny = (
        Rule.model_validate({action: {"command": "git push origin feature/*"}}) for action in ("allow", "deny")
    )
    allowed = 0
    for _ in range(600):
        step, facts, parts = read(call(tool, {"command": mutated(rng, "git push origin feature/abcdefghijkl", pieces)}))
        for part in parts:
            if applies(allow, step, part, facts):
                allowed += 1
                lines = ["\1".join(word.text for word in words) for words in (part.words, *part.scene.outer)]
                assert any(re.fullmatch("git\1push\1origin\1feature/[^:*\1]*", line) for line in lines), step
                assert applies(deny, step, part, facts), step
    assert allowed


def test_a_wildcard_is_only_a_star(rng):
    for _ in range(1000):
        pattern, text = noise(rng, "ab*?[]!\n", 4), noise(rng, "ab?[]!\n", 4)
        expected = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.S) is not None
        assert wildcard(pattern, text, strict=False) == expected, (pattern, text)


def test_a_condition_that_allows_would_also_stop(rng):
    tests = {"eq": 5, "ne": "a", "lte": 5, "in": [0, "5"], "matches": "*@a", "contains": "a", "in_task": True}
    for _ in range(1000):
        condition = Condition.model_validate(dict(rng.sample(sorted(tests.items()), rng.randint(1, 2))))
        step, value = parse_step(call("a", {}, task="5 to a")), any_value(rng)
        strictly, loosely = (holds(condition, value, step, strict=strict) for strict in (True, False))
        assert loosely or not strictly, (condition, value)


def test_the_redactor_gives_json_and_leaves_its_input_alone(rng):
    own = Redactor(["ssn"], [r"\d{2}"])
    for _ in range(600):
        value = [any_value(rng), noise(rng, TEXT, 20)]
        before = json.dumps(value)
        json.dumps(own(value), ensure_ascii=False).encode()
        assert json.dumps(value) == before


def test_a_quoted_secret_goes_and_the_next_command_stays(rng):
    forms = ["DB_PASSWORD={} app", "app --api-key {}", "app --token={}", "mysql -p{}", "sshpass -p {} ssh a"]
    for _ in range(500):
        ends = ["".join(rng.choices(string.ascii_letters, k=10)) + "7" for _ in range(2)]
        secret = noise(rng, "'\"(){}[]|&;<>\\#=*~ !@%:,/é-", 4).join(ends)
        command = rng.choice(forms).format(shlex.quote(secret)) + rng.choice(["; ", " && ", "\n"]) + "rm -rf data"
        for text in (command, json.dumps({"password": secret, "then": "rm -rf data"})):
            shown = redact(text)
            assert REDACTED in shown
            assert "rm -rf data" in shown, text
            assert not any(end in shown for end in ends), text
