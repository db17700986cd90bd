"""Test runners: a test file that is new or changed is code that nobody has reviewed."""

import posixpath
import re

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.test_files import TEST_FILES
from guardrail.calls.parts import Scene, Words, operands_of, program_of, words_of
from guardrail.calls.paths import absolute
from guardrail.calls.places import is_within
from guardrail.calls.shell.scripts import is_committed, known_text, reading_body, script_scope

_RUNNERS = {
    "python": re.compile(
        r"(?:python (?:-\w+ )*?(?:-m )?)?(?:coverage run -m )?"
        r"(?:py\.?test|unittest|nose2|tox|nox|(?:\S*/)?manage\.py test) "
    ),
    "javascript": re.compile(
        r"(?:(?:pnpm|yarn) )?(?:jest|vitest|_?mocha|ava|tap|jasmine|cypress run"
        r"|(?:playwright|bun|deno|react-scripts) test"
        r"|(?:node|tsx) (?:\S+ )*?--test) "
    ),
}
_MAX_FILES = 30


def read_tests(call: Call, words: Words, scope: Scope) -> None:
    line = " ".join([program_of(words), *(word.text[:100] for word in words[1:8]), ""])
    language = next((language for language, runner in _RUNNERS.items() if runner.match(line)), None)
    if not language or not scope.scene.cwd or "--help " in line or "--version " in line:
        return
    for path in _test_files(call, words, scope.scene.cwd, language)[:_MAX_FILES]:
        if text := "" if is_committed(call, path) else known_text(call, call.content_of(path), scope):
            inner = script_scope(call, scope, words, words_of(posixpath.relpath(path, scope.scene.cwd)))
            with reading_body(call, inner, committed=True):  # doubt is everyday in tests
                call.read(language, text, inner)


def _test_files(call: Call, words: Words, cwd: str, language: str) -> list[str]:
    """The test files that the command names, or else all that it could collect, and each conftest.py above them."""
    texts = [word.text.partition("::")[0] for word in operands_of(words)[:50]]
    texts = [Scene(cwd).with_slashes(text) for text in texts]
    paths = [absolute(text, cwd) or f"{cwd}/{text}" for text in texts]
    named = [path for path in paths if re.search(r"(?<!manage)\.(?:py|[cm]?[jt]sx?)$", path) and "*" not in path]
    changed = (*call.files, *call.facts.changed_files(call.facts.root_of(cwd) or cwd))
    tests = [path for path in dict.fromkeys(changed) if TEST_FILES[language].search(path)]
    folders = [path for text, path in zip(texts, paths, strict=True) if "/" in text and path not in named]
    folders = [path for path in folders if "*" not in path] or ([] if named else [cwd])
    return [
        *named,
        *(path for path in tests if path not in named and any(_is_collected(path, place) for place in folders)),
        *(path for path in tests if path.endswith("/conftest.py") and any(_is_collected(path, n) for n in named)),
    ]


def _is_collected(path: str, place: str) -> bool:
    return is_within(path, place) or (path.endswith("/conftest.py") and is_within(place, posixpath.dirname(path)))
