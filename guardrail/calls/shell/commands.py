"""Reads one simple command: builtins that change the scope, wrappers, and everything else."""

import re
from dataclasses import replace
from itertools import takewhile

from guardrail.calls.call import Call, Scope
from guardrail.calls.credentials import is_dotenv
from guardrail.calls.git_changes import added_worktree
from guardrail.calls.parts import Part, Stream, Word, Words, has_flag, operands_of, option_of, program_of, words_of
from guardrail.calls.shell.interpreters import read_fed_code, read_handed_code, read_inline
from guardrail.calls.shell.outputs import found_by, note_files, output_of
from guardrail.calls.shell.words import join
from guardrail.calls.shell.wrappers import Wrapped, unwrap
from guardrail.calls.steering import SOURCED, aimed, forwarded_ports, is_steering, switched_context
from guardrail.calls.targets import inputs_of

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_UNKNOWN_FOLDER = Word("$OLDPWD", resolved=False)
_MAX_SOURCES = 50
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_COSMETIC_GIT_SETTING = re.compile(
    r"(?i)(?:color|user|advice|log|status)\.|core\.(?:pager=cat|editor=true)$|core\.quotepath"
)
WINDOWS_PROGRAMS = frozenset(  # those that `windows.launchers` reads
    """powershell pwsh cmd wsl robocopy xcopy findstr forfiles runas taskkill certutil bitsadmin cscript wscript
    mshta""".split()
)
_WINDOWS_COMMAND = re.compile(r"(?i:del|erase|rd)|[A-Z][a-z]+-[A-Z][A-Za-z]+")


def assign(call: Call, name: str, value: Word, scope: Scope) -> None:
    scope.variables[name] = value
    scope.arrays.pop(name, None)
    if is_steering(name):  # the shell may have exported it before this call
        scope.exported.add(name)
    call.add(Part("assignment", (Word("export"), Word(f"{name}={value.text}", value.resolved)), scope.scene))


def run_command(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream:
    if not words:
        return Stream(text="")
    call.spend((len(scope.exported) + len(scope.scene.assigned)) / 5)
    scope.hand_on_variables()
    with call.nested():
        if function := scope.functions.pop(words[0].text, None):  # taken out, so that recursion ends
            outer, scope.arguments = scope.arguments, (*(scope.arguments or words)[:1], *words[1:])
            output = function(scope, stdin)
            scope.arguments, scope.functions[words[0].text] = outer, function
            return output
        if wrapped := unwrap(words):
            return _run_wrapped(call, words, wrapped, scope, stdin)
        match program_of(words):
            case "find":
                words = _run_find_actions(call, words, scope)
            case "fd" | "fdfind":
                words = _run_fd_action(call, words, scope)
            case "git":
                words, scope = _without_git_options(words, scope)
            case "eval":
                return read_inline(call, "shell", join(words[1:], " "), words[:1], scope, stdin)
            case program if program.lower() in WINDOWS_PROGRAMS:
                if its_output := call.read_windows_program(call, words, scope, stdin):
                    return its_output
        return _run_program(call, words, scope, stdin)


def _run_program(call: Call, words: Words, scope: Scope, stdin: Stream) -> Stream:
    if words[0].text in ("source", ".") and len(words) > 1 and is_dotenv(words[1].text):
        call.add(Part("command", words, scope.scene))
        _change_scope(call, words, scope, stdin)
        return Stream(text="")
    own, scene = scope, aimed(scope.scene, words, call.facts)
    if scene is not scope.scene and words[0].text not in ("source", "."):
        scope = scope.child(scene)
    part = Part("command", words, replace(scene, branch=call.branch) if call.branch else scene)
    if part.program in ("tee", "git", "patch") and stdin.sources:
        part = replace(part, sources=stdin.sources)
    call.facts.forwarded += forwarded_ports(words)
    if worktree := added_worktree(part):
        call.facts.add_worktree(worktree)
    if not words[0].resolved and re.search(r"[$*]", part.program):
        part = replace(part, unread="the program that it runs is not known until it runs")
    elif _WINDOWS_COMMAND.fullmatch(part.program):
        part = replace(part, unsure="it is a command of PowerShell or cmd, outside those shells")
    elif not part.program.isascii():
        part = replace(part, unsure="it is not in English")
    if not read_handed_code(call, part, scope, stdin):
        call.add(part)
    _change_scope(call, words, own, stdin)
    output = output_of(call, part, stdin)
    note_files(call, part, stdin)
    if output is stdin or output.text is not None:
        return output
    return replace(output, sources=(*output.sources, *stdin.sources, *inputs_of(part))[:_MAX_SOURCES])


def _change_scope(call: Call, words: Words, scope: Scope, stdin: Stream) -> None:
    operands = [word.text for word in operands_of(words)]
    if context := switched_context(words):
        scope.steer(*context)
    match words[0].text:
        case "cd" | "pushd":
            previous = scope.variables.get("OLDPWD", _UNKNOWN_FOLDER)
            scope.variables["OLDPWD"] = Word(scope.scene.cwd) if scope.scene.cwd else _UNKNOWN_FOLDER
            scope.folders += (scope.scene.cwd,) * (words[0].text == "pushd")
            folder = operands[0] if operands else call.facts.home
            before = (*scope.scene.strays, scope.scene.cwd)
            scope.change_folder(folder if folder != "-" else previous.text)
            entered = scope.scene.cwd
            if not entered or (entered not in call.made_folders and call.facts.is_missing(entered)):
                scope.unless_entered += tuple(filter(None, before))[:2]
        case "source" | "." if operands:
            scope.steer(SOURCED, Word(scope.scene.path(operands[0]) or operands[0], words[1].resolved))
        case "mkdir":
            call.made_folders.update(filter(None, map(scope.scene.path, operands)))
        case "set" if has_flag(words, "e") or "errexit" in operands:
            scope.stops_at_errors = Word("+o") not in words
        case "set" if any(re.fullmatch(r"\+\w*e\w*", text) for text in operands):
            scope.stops_at_errors = False
        case "git" if operands[:1] in (["checkout"], ["switch"]) and Word("--") not in words:
            new = option_of(words, "-b", "-B", "-c", "-C") or Word((operands[1:] or ["-"])[0])
            is_known = new.resolved and not re.search(r"^-|[~^@.]|^origin/", new.text)
            call.branch = Word(new.text, is_known)
        case "gh" if operands[:2] in (["pr", "checkout"], ["pr", "merge"]):
            call.branch = Word("", resolved=False)
        case "popd":
            scope.change_folder(scope.folders[-1] if scope.folders else None)
            scope.folders = scope.folders[:-1]
        case "read" | "mapfile" | "readarray":
            for name in operands:
                scope.variables[name] = stdin.names[0] if len(stdin.names) == 1 else Word(f"${name}", resolved=False)
        case "shift":
            scope.arguments = None
        case "set" if Word("--") in words:
            scope.arguments = (words[0], *words[words.index(Word("--")) + 1 :])


def _run_wrapped(call: Call, words: Words, wrapped: Wrapped, scope: Scope, stdin: Stream) -> Stream:
    wrapper, command = wrapped.wrapper, wrapped.command
    inner = scope.process(scope.scene.within(words, wrapper.tag))
    if file := wrapped.option("--env-file" + " -e -f" * (program_of(words) in ("dotenv", "dotenvx", "env-cmd"))):
        inner.steer(SOURCED, Word(scope.scene.path(file.text) or file.text, file.resolved))
    if wrapper.tag:  # the options before `exec` say where
        inner.scene = aimed(inner.scene, words[: len(words) - len(command)], call.facts)
    if wrapper.tag == "remote":
        inner.change_folder(call.facts.home)
    if folder := wrapped.option(wrapper.folder):
        inner.change_folder(folder.text)
    while command and (assignment := _ASSIGNMENT.fullmatch(command[0].text)) and not wrapper.joins:
        assign(call, assignment[1], Word(assignment[2], command[0].resolved), inner)
        inner.exported.add(assignment[1])
        command = command[1:]
    script = wrapped.option(wrapper.script)
    if script or (wrapper.joins and command):
        line = join((script, *command) if script else command, " ")
        return read_inline(call, "shell", line, words[:1], inner, stdin)
    if not command:  # `env A=1` prints the environment; `ssh host` and `su` run their input
        if not (wrapper.opens_shell and stdin != Stream() and read_fed_code(call, "shell", stdin, words[:1], inner)):
            call.add(Part("command", words, scope.scene))
        return Stream((program_of(words),))
    if command[0].text == "-":  # `uv run -`
        command = (Word("python"), *command)
    if program_of(words) == "xargs":
        listed = stdin.names or words_of(*(stdin.text or "").split()) or (Word("$input", resolved=False),)
        marker = wrapped.option("-I -J -i --replace")
        command = _substituted(call, command, marker.text or "{}", listed) if marker else (*command, *listed)
        stdin = Stream()
    output = run_command(call, command, inner, stdin)
    if program_of(words) in ("builtin", "command", "time") and inner.scene.cwd != scope.scene.cwd:
        scope.change_folder(inner.scene.cwd)
    return output


def _substituted(call: Call, command: Words, marker: str, values: Words) -> Words:
    """The command with its placeholder filled by each value."""
    marks = sum(word.text.count(marker) for word in command)
    call.spend(marks * len(values) / 10, characters=marks * sum(len(value.text) for value in values))
    return tuple(
        Word(word.text.replace(marker, value.text), resolved=False) if marker in word.text else word
        for word in command
        for value in (values if marker in word.text else values[:1])
    )


def _run_find_actions(call: Call, words: Words, scope: Scope) -> Words:
    """Reads what `find` does to its matches, and returns the search alone."""
    search: list[Word] = []
    actions: list[Words] = []
    rest = iter(words)
    for word in rest:
        if word.text in _FIND_ACTIONS:
            actions.append(tuple(takewhile(lambda word: word.text not in (";", "+"), rest)))
        elif word.text in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            call.write(next(rest, word), scope.scene, Stream(("find",)))
        elif word.text == "-delete":
            actions.append(words_of("rm", "{}"))
        else:
            search.append(word)
    # An action that stands before the tests applies to every file.
    first = next((at for at, word in enumerate(words) if word.text in (*_FIND_ACTIONS, "-delete")), 0)
    matches = found_by(tuple(search) if len(actions) > 1 else words[:first])
    for action in actions:
        run_command(call, _substituted(call, action, "{}", matches), scope.child(scope.scene.within(words)), Stream())
    return tuple(search)


def _run_fd_action(call: Call, words: Words, scope: Scope) -> Words:
    at = next((at for at, word in enumerate(words) if word.text in ("-x", "-X", "--exec", "--exec-batch")), len(words))
    roots = [word.text for word in words[1:at] if word.text.startswith(("/", "."))] or ["."]
    if action := words[at + 1 :]:
        action += () if any("{" in word.text for word in action) else words_of("{}")
        matches = found_by(words_of("find", *roots))
        run_command(call, _substituted(call, action, "{}", matches), scope.child(scope.scene.within(words)), Stream())
    return words[:at]


def _without_git_options(words: Words, scope: Scope) -> tuple[Words, Scope]:
    """`git -C dir --no-pager log` is `git log`, in that folder."""
    inner, at = scope.child(scope.scene.within(words)), 1
    while at + 1 < len(words):
        option, value = words[at].text, words[at + 1].text
        if option == "-C":
            inner.change_folder(value)
        if option == "-C" or (option == "-c" and _COSMETIC_GIT_SETTING.match(value)):
            at += 2
        elif option in ("--no-pager", "-P", "--no-optional-locks"):
            at += 1
        else:
            break
    return (words, scope) if at == 1 else ((words[0], *words[at:]), inner)
