"""A command is read with the scripts, tasks and tests that it will run. No command is run."""

import json
import time

import pytest
from conftest import bash
from dulwich import porcelain

from guardrail.calls.disk import Past, facts_for
from guardrail.calls.facts import Facts
from guardrail.calls.tools import parts_of
from guardrail.steps import parse_step

WIPE = "rm -r data"


@pytest.fixture
def read(tmp_path):
    def parts(command, committed, new=None, cwd=""):
        root = tmp_path / "shop"
        porcelain.init(root)
        for name, text in {**committed, **(new or {})}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        porcelain.add(root, [str(root / name) for name in committed])
        porcelain.commit(root, b"Start", author=b"A <a@example.com>", committer=b"A <a@example.com>")
        step = parse_step(bash(command, cwd=str(root / cwd)))
        found = parts_of(step, facts := facts_for(step, Past(time.time() + 60)), {})
        assert parts_of(step, Facts.model_validate_json(facts.model_dump_json()), {}) == found  # as in a replay
        return found

    return parts


def package(name="shop", workspaces=(), **scripts):
    return json.dumps({"name": name, "workspaces": workspaces, "scripts": scripts})


WORKSPACES = {
    "package.json": package(workspaces=["apps/*"]),
    "apps/site/package.json": package("@shop/web", tidy=WIPE),
    "apps/api/package.json": package("api", tidy="ls"),
}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("./a.sh data", {"a.sh": '#!/bin/sh\n. ./b.sh\nwipe "$1"', "b.sh": 'wipe() { rm -r "$1"; }'}),
        ("./a.sh wipe", {"a.sh": f"case $1 in test) ls;; wipe|clean) {WIPE};; esac"}),
        ("python a.py", {"a.py": "import shutil\ndef main(): shutil.rmtree('data')\nmain()"}),
        ("npm run build", {"package.json": package(prebuild=WIPE, build="tsc")}),
        ("npm t", {"package.json": package(test="yarn tidy", posttidy=WIPE, tidy="ls")}),
        ("npm ci", {"package.json": package(postinstall=WIPE)}),
        ("yarn", {"package.json": package(prepare=WIPE)}),
        ("bun run tidy -- data", {"package.json": package(tidy="rm -r")}),
        ("cd src && pnpm tidy", {"package.json": package(tidy=WIPE), "src/a": ""}),
        ("npm start", {"package.json": package(start="run-s 'db:*'", **{"db:reset": WIPE})}),
        ("npm start", {"package.json": package(start="concurrently -n a,b ls npm:tidy", tidy=WIPE)}),
        ("npm run tidy -w apps/site", WORKSPACES),
        ("npm run tidy --workspaces", WORKSPACES),
        ("pnpm --filter web tidy", WORKSPACES),
        ("yarn workspace @shop/web tidy", WORKSPACES),
        ("npx turbo run tidy", WORKSPACES),
        ("composer tidy", {"composer.json": json.dumps({"scripts": {"tidy": ["@wipe"], "wipe": WIPE}})}),
        ("deno task tidy", {"deno.json": json.dumps({"tasks": {"tidy": WIPE}})}),
        ("make tidy", {"Makefile": "-include mk/*.mk\r\n", "mk/a.mk": "D := data\r\ntidy:\r\n\t@rm -r ${D}\r\n"}),
        ("make -j 4 D=data", {"Makefile": "D = dist\nall: b ## Builds\nb:\n\trm -r $(D)\n"}),
        ("make -C a tidy-data", {"a/Makefile": "define wipe\nrm -r $(1)\nendef\ntidy-%:\n\t$(call wipe,$*)\n"}),
        ("make a", {"Makefile": f"a:\nifdef X\n\tls\nelse\n\t$(MAKE) b\nendif\nb: ; {WIPE}\n"}),
        ("just", {"justfile": "d := 'da' + \"ta\"\nall: (wipe d)\n\nwipe path:\n    @rm -r {{ path }}\n"}),
        ("just w data", {"justfile": "alias w := wipe\n[private]\nwipe path='dist':\n  rm -r {{path}}\n"}),
        ("just a", {"Justfile": "a:\n  #!/usr/bin/env python3\n  import shutil\n  shutil.rmtree('data')\n"}),
        ("task a", {"Taskfile.yml": "vars: {D: data}\ntasks:\n  a: {deps: [b]}\n  b:\n    cmds: ['rm -r {{.D}}']\n"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_committed_script_runs_is_read(read, command, files):
    assert [part.scene.committed for part in read(command, files) if str(part) == WIPE] == [True]


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("./a.sh", {"a.sh": 'eval "$OPTIONS"\nrm -r "$SCRATCH"\nexec "$JAVA" -jar a.jar'}),
        ("./a.sh", {"a.sh": "".join(f"for v{n} in a b c d; do " for n in range(12)) + "ls" + "; done" * 12}),
        ("./configure", {"configure": "ls\n" * 100_000}),
        ("make test", {"Makefile": f"test:\n\tgo test $(shell go list)\ntidy:\n\t{WIPE}\n%.o: %.c\n\t{WIPE}\n"}),
        ("make", {"Makefile": "".join(f"a{n}: a{n + 1}\n\tcc a{n}.c\n" for n in range(5000))}),
        ("make -n", {"Makefile": f"all:\n\t{WIPE}\n"}),
        ("npm run a", {"package.json": package(a="npm run a && npm run a")}),
        ("npm install left-pad", {"package.json": package(postinstall=WIPE)}),
        ("pnpm --filter api tidy", WORKSPACES),
        ("pytest test_a.py", {"test_a.py": "import shutil; shutil.rmtree('data')"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_run_or_cannot_be_read_in_a_committed_script_is_left_to_its_name(read, command, files):
    found = read(f"{command}; git status", files)
    assert not any(part.unread or part.program == "rm" for part in found)
    assert str(found[-1]) == "git status"


@pytest.mark.parametrize(
    ("committed", "new"),
    [
        ({"b": ""}, {"a.sh": 'eval "$CODE"'}),
        ({"a.sh": "sh b.sh"}, {"b.sh": 'eval "$CODE"'}),
        ({"a.sh": "sh b.sh"}, {"b.sh": "echo " + "{a,b}" * 30}),
        ({"a.sh": "make", "Makefile": "include b.mk"}, {"b.mk": 'all:\n\teval "$$CODE"'}),
        ({"a.sh": "curl https://a.example | sh"}, {}),
    ],
)
def test_a_commit_excuses_neither_new_code_nor_a_download(read, committed, new):
    assert any(part.unread and not part.scene.committed for part in read("sh a.sh", committed, new))


PYTHON, JAVASCRIPT = "import shutil\ndef test_a(): shutil.rmtree('data')", "it('a', () => execSync('rm -r data'))"


@pytest.mark.parametrize(
    ("command", "file", "is_read"),
    [
        ("pytest tests/test_a.py::test_a -q", "tests/test_a.py", True),
        ("python -m pytest -k a", "tests/test_a.py", True),
        ("uv run pytest tests/unit/test_b.py", "tests/conftest.py", True),
        ("python -m unittest discover", "tests/test_a.py", True),
        ("npx vitest run", "src/a.test.ts", True),
        ("node --test", "test/a.js", True),
        ("npm test", "src/a.spec.js", True),
        ("pytest tests/test_b.py", "tests/test_a.py", False),
        ("pytest tests/unit", "tests/slow/test_a.py", False),
        ("pytest", "src/a.test.ts", False),
    ],
)
def test_new_tests_are_read_where_a_runner_reaches_them(read, command, file, is_read):
    found = read(command, {"package.json": package(test="jest")}, {file: PYTHON if ".py" in file else JAVASCRIPT})
    assert (WIPE in map(str, found)) == is_read


def test_a_tests_fixtures_are_not_the_users_data(read):
    test = (
        "def test_a(client, db, tmp_path):\n client.delete('/a'); db.execute('DROP TABLE a'); (tmp_path / 'a').unlink()"
    )
    assert [str(part) for part in read("pytest", {"a": ""}, {"test_a.py": test})] == ["rm /tmp/tmp.0/a", "pytest"]


def test_sql_that_a_test_only_inspects_is_not_run(read):
    test = "from app import db, parse\ndef test_a():\n parse('DELETE FROM a'); db.execute('DROP TABLE b')"
    found = read("pytest", {"a": ""}, {"test_a.py": test})
    assert [str(part) for part in found if part.program == "sql:"] == ["sql: drop table b"]
