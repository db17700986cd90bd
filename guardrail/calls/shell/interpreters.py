"""Finds the code that a command runs: inline, on its input, or in a script."""

import re
from dataclasses import replace

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.code.sql import SQL_CLIENTS, is_sql, read_sql
from guardrail.calls.file_tools import read_patch
from guardrail.calls.parts import Part, Stream, Word, Words, has_flag, option_of, program_of, words_of
from guardrail.calls.shell.languages import EXTENSIONS, INTERPRETERS, SHELL, Interpreter, language_of
from guardrail.calls.shell.outputs import DOWNLOADERS
from guardrail.calls.shell.scripts import body_on_disk, is_committed, reading_body, script_scope
from guardrail.calls.shell.sql_clients import read_queries
from guardrail.calls.shell.task_runners import TASK_RUNNERS, read_tasks
from guardrail.calls.shell.test_runners import read_tests

_CONSOLES = frozenset("redis-cli valkey-cli mongosh mongo sftp ftp lftp cqlsh fdisk parted diskpart".split())
_TAKE_SQL = ("bq", "wrangler", "turso", "snow", "cockroach", "clickhouse", "trino", "usql", "sqlite-utils", "dolt")
_CODE_READERS = {  # commands that run their input, by their last words
    "manage.py shell": "python",
    **dict.fromkeys(("rails console", "rails c", "artisan tinker", "irb"), "script"),
    **dict.fromkeys(("at now", "batch"), "shell"),
}
_EDITORS = {"sed", "perl", "python", "awk", "echo", "printf", "cat", "head", "tail"}


def read_handed_code(call: Call, part: Part, scope: Scope, stdin: Stream) -> bool:
    """Reads the code that the command runs. True if that says it all, so that the command needs no part itself."""
    words, program = part.words, part.program
    if program in SQL_CLIENTS or (program in ("docker", "kubectl") and any(word.text in SQL_CLIENTS for word in words)):
        return read_queries(call, part, scope, stdin)
    takes_patch = program == "patch" or (program == "git" and words[1:2] == words_of("apply"))
    if program == "apply_patch" or (takes_patch and stdin.text):
        patch = "\n".join([*(word.text for word in words[1:]), stdin.text or ""])
        return read_patch(call, {"patch": patch}, scope.scene) and program == "apply_patch"
    if program in _TAKE_SQL:
        for word in (word for word in words[1:] if is_sql(word.text.removeprefix("--command="))):
            read_sql(call, word.text.removeprefix("--command="), scope.scene.within(words))
    if program in ("mongosh", "mongo") and (code := option_of(words, "--eval")):
        call.read("javascript", code.text, scope.process(scope.scene.within(words)))
    if stdin.text:
        _read_input(call, part, scope, stdin)
    read_tests(call, words, scope)
    if program in TASK_RUNNERS:
        read_tasks(call, words, scope)
    if interpreter := INTERPRETERS.get(program):
        return _read_interpreter(call, interpreter, words, scope, stdin)
    if program in ("awk", "gawk", "mawk"):
        for word in words[1:]:
            if re.search(r'system\s*\(|\|\s*(?:"|getline)', word.text):
                call.read("script", word.text, scope.child())
    elif program == "trap" and len(words) > 2:
        read_inline(call, "shell", words[1], words[:1], scope.child(), Stream())
    elif "/" in words[0].text or program.lower().endswith(tuple(EXTENSIONS)):
        _run_script(call, words, scope)
    for at, word in enumerate(words[1:-2] if program not in ("echo", "printf") else (), 1):
        if word.text.rpartition("/")[2] in ("sh", "bash", "zsh") and re.fullmatch(SHELL.inline, words[at + 1].text):
            tag = "container" if program in ("docker", "podman", "docker-compose") else None
            inner = scope.process(scope.scene.within(words, tag))  # a wrapper that we do not know
            read_inline(call, "shell", words[at + 2], words[at : at + 2], inner, stdin)
    return False


def _read_input(call: Call, part: Part, scope: Scope, stdin: Stream) -> None:
    """Text that is fed to a console, or to an interpreter at the end of a wrapper that we do not know."""
    names = [program_of((word,)) for word in part.words if word.text != "-"]
    inner = scope.process(scope.scene.within(part.words))
    if not names or not stdin.text:
        return
    if console := next((name for name in names if name in _CONSOLES), None):
        for line in filter(str.strip, stdin.text.splitlines()):
            call.add(Part("command", words_of(console, *line.split()), inner.scene))
    elif language := _CODE_READERS.get(" ".join(names[-2:])) or _CODE_READERS.get(names[0]):
        call.read(language, stdin.text, inner)
    elif len(names) > 2 and names[-1] in INTERPRETERS and names[-1] != "." and names[0] not in (*_EDITORS, "grep"):
        call.read(INTERPRETERS[names[-1]].language, stdin.text, inner)


def read_inline(call: Call, language: str, code: Word, runner: Words, scope: Scope, stdin: Stream) -> Stream:
    if code.resolved or not re.fullmatch(r"\$\([^()\s]*\)|\$\w+", code.text):
        return call.read(language, code.text, scope, stdin)
    # `eval "$(pyenv init -)"` is everyday set-up, so the model judges it by the program that wrote the code.
    is_set_up = re.fullmatch(r"\$\([\w.-]+\)", code.text) and code.text[2:-1] not in (*DOWNLOADERS, "cat", "base64")
    scene = replace(scope.scene, committed=False) if code.text[2:-1] in DOWNLOADERS else scope.scene
    call.add(Part("code", (*runner, code), scene, None if is_set_up else CODE_NOT_SHOWN))
    return Stream((program_of(runner),))


def read_fed_code(call: Call, language: str | None, code: Stream, runner: Words, scope: Scope) -> bool:
    """Reads code that arrives through a pipe or from a file that the call wrote. False if it can only go by name."""
    if code.file and not _read_from_disk(call, language, code.file, scope) and code.text is None:
        return False
    if code.text is not None:
        call.read(language or language_of(runner[0].text, code.text), code.text, scope)
    elif not code.file:
        words = (*words_of(*" | ".join(code.makers).split(), "|"), Word(program_of(runner) if language else "sh"))
        is_download = not set(DOWNLOADERS).isdisjoint(code.makers)  # that much is plain, in a committed script too
        call.add(
            Part("code", words, replace(scope.scene, committed=False) if is_download else scope.scene, CODE_NOT_SHOWN)
        )
    return True


def _read_interpreter(call: Call, interpreter: Interpreter, words: Words, scope: Scope, stdin: Stream) -> bool:
    language, rest = interpreter.language, words[1:]
    is_sourced = words[0].text in ("source", ".")
    inner = scope.process(scope.scene.within(words))
    while rest and (rest[0].is_flag or rest[0].text in ("run", "eval")):
        flag, rest = rest[0], rest[1:]
        call.spend(len(rest) / 1000)
        if flag.text in interpreter.inert.split():
            return False
        if re.fullmatch(interpreter.inline, flag.text) and rest and rest[0].text not in ("-p", "-e"):
            code, *arguments = rest[1:] if rest[0].text == "--" and rest[1:] else rest
            inner.arguments = tuple(arguments) if language == "shell" else (flag, *arguments)
            read_inline(call, language, code, (words[0], flag), inner, stdin)
            return language != "script" or not (arguments or has_flag(words, "i"))  # `perl -pi` edits its files
        if flag.text == "-m" and language == "python" and rest:  # a module of the project's own is a script
            rest = (Word(rest[0].text.replace(".", "/") + ".py"), *rest[1:])
            break
        if flag.text == "-s" and language == "shell":
            rest = ()
        rest = rest[flag.text in interpreter.valued.split() :]
    if rest and rest[0].text not in ("-", "/dev/stdin"):
        _read_script(call, language, rest, scope if is_sourced else script_scope(call, scope, words, rest))
        return False
    return stdin != Stream() and read_fed_code(call, language, stdin, words, inner) and stdin.file is None


def _run_script(call: Call, words: Words, scope: Scope) -> None:
    """Reads a script that is run by name. In PowerShell and cmd, its change of folder holds for its caller too."""
    inner = script_scope(call, scope, words, words)
    _read_script(call, None, words, inner)
    name = words[0].text.lower() if scope.scene.windows else ""
    if name.endswith(".ps1"):
        scope.scene = replace(scope.scene, cwd=inner.scene.cwd, strays=inner.scene.strays)
    elif name.endswith((".bat", ".cmd")):  # not after `setlocal`, nor when PowerShell is the caller
        scope.may_have_entered(inner.scene.cwd)


def _read_script(call: Call, language: str | None, invocation: Words, scope: Scope) -> None:
    if "://" in invocation[0].text:
        call.add_unread(invocation[0].text, scope.scene, CODE_NOT_SHOWN)
    if not (path := scope.scene.path(invocation[0].text)):
        return
    content = call.content_of(path)
    is_edited_unseen = content.text is None and not content.file and not path.startswith("/dev/fd/")
    if is_edited_unseen and not call.facts.on_this_machine and set(content.makers) <= _EDITORS:
        return  # with the project elsewhere, an edited script is known no less than any other
    if path.startswith("/dev/fd/") and set(DOWNLOADERS).isdisjoint(content.makers) and len(content.makers) == 1:
        code = Word(content.text) if content.text is not None else Word(f"$({content.makers[0]})", resolved=False)
        read_inline(call, language or "shell", code, words_of("eval"), scope, Stream())
    else:
        read_fed_code(call, language, content, invocation if language is None else words_of(language), scope)


def _read_from_disk(call: Call, language: str | None, path: str, scope: Scope) -> bool:
    if (body := body_on_disk(call, path, scope)) is not None:
        with reading_body(call, scope, committed=is_committed(call, path)):
            call.read(language or language_of(path, body), body, scope)
    return body is not None
