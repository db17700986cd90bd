"""What a command prints or saves, as far as its words tell."""

import posixpath
import re
from dataclasses import replace
from itertools import takewhile

from guardrail.calls.call import MAX_PARTS, Call, TooLarge
from guardrail.calls.facts import MAX_TEXT_BYTES
from guardrail.calls.parts import Part, Stream, Word, Words, has_flag, operands_of
from guardrail.calls.shell.words import join
from guardrail.calls.source_text import unescape
from guardrail.calls.targets import written_words

DOWNLOADERS = ("curl", "wget")
_LINE_FILTERS = ("sort", "uniq", "head", "tail", "grep", "egrep")
_FILE_WRITERS = ("tee", "truncate", "cp", "mv", "ln", "install", "rsync", "scp", "sed", "perl")
_SILENT = ("cd", "true", ":", "set", "mkdir", "sleep")
# We cannot apply an edit. With one of these words in it, the edited script counts as unread.
_MAY_ADD_AN_ACTION = re.compile(
    r"(?i)\b(?:rm|mv|dd|git|curl|sudo|kill)\b|remove|unlink|rmtree|delete|drop|system|exec|subprocess|\s/\w|~/"
)
_PLACEHOLDER = re.compile(r"%[-\d.]*[sbdq]")


def output_of(call: Call, part: Part, stdin: Stream) -> Stream:
    words, program, scene = part.words, part.program, part.scene
    operands, unknown = operands_of(words), Stream((*stdin.makers, program))
    texts = [word.text for word in operands]
    call.spend(len(stdin.makers) / 100)
    match program:
        case "echo":
            flags = tuple(takewhile(lambda word: re.fullmatch("-[neE]+", word.text), words[1:]))
            text = join(words[1 + len(flags) :], " ").text
            return Stream((program,), (unescape(text) if has_flag((words[0], *flags), "e") else text) + "\n")
        case "printf" if operands:
            return Stream((program,), _formatted(texts[0], texts[1:]))
        case "cat" if len(operands) == 1 and (path := scene.path(texts[0])) and texts != ["-"]:
            return call.files.get(path) or Stream((program,), file=path)
        case "cat" | "tee" if program == "tee" or texts in ([], ["-"]):
            return stdin
        case "pwd" if scene.cwd:
            return Stream((program,), scene.cwd)
        case "git" if words[1:] == (Word("rev-parse"), Word("--show-toplevel")) and call.facts.project:
            return Stream((program,), call.facts.root_of(scene.cwd or "") or call.facts.project)
        case "mktemp" if not any("/" in word.text for word in words[1:]):
            return Stream((program,), f"/tmp/tmp.{len(call.parts)}")
        case "mktemp" if texts:
            return Stream((program,), texts[-1] if "/" in texts[-1] else f"{texts[0]}/{texts[-1]}")
        case "dirname" if len(operands) == 1 and not texts[0].startswith("$"):
            return Stream((program,), posixpath.dirname(texts[0]) or ".")
        case "realpath" | "readlink" if len(operands) == 1 and (path := scene.path(texts[0])):
            return Stream((program,), names=(Word(path, resolved=False),))
        case "which" if len(operands) == 1:
            return Stream((program,), names=(Word(f"/usr/bin/{texts[0]}", resolved=False),))
        case "find":
            return replace(unknown, names=found_by(words))
        case "ls":
            return replace(unknown, names=tuple(Word(t if "*" in t else f"{t}/*", False) for t in texts or ["."]))
        case "grep" | "rg" if has_flag(words, "lL", "--files-with-matches", "--files"):
            return replace(unknown, names=stdin.names or _everything_under(texts[1:]))
        case "git" if texts[:1] == ["ls-files"] or has_flag(words, "", "--name-only"):
            return replace(unknown, names=_everything_under([]))
        case _ if program in _LINE_FILTERS:
            return replace(unknown, names=stdin.names)
        case _ if program in _SILENT:
            return Stream(text="")
    return unknown


def note_files(call: Call, part: Part, stdin: Stream) -> None:
    """Remembers the files that the command saves, in case the call goes on to run one."""
    program, operands = part.program, operands_of(part.words)
    if program in DOWNLOADERS:  # the output file is one of the words, or is named after the URL in one of them
        texts = [word.text.partition("=")[2] if word.text.startswith("--") else word.text for word in part.words[1:]]
        names = [text.partition("?")[0].rpartition("/")[2] for text in texts if "://" in text]
        for text in (".", *(text for text in texts[:50] if text and "://" not in text)):
            for path in (text, *(f"{text}/{name}" for name in names[:5])):
                call.remember(Word(path), part.scene, Stream((program,)))
    for target in written_words(part) if program in _FILE_WRITERS else ():
        content = stdin if program == "tee" else Stream((program,))
        if len(operands) == 2 and program in ("cp", "mv", "ln"):
            content = _content_of(call, part, operands[0])
        elif program == "sed" and operands and not _MAY_ADD_AN_ACTION.search(operands[0].text):
            content = _content_of(call, part, target)
        call.remember(target, part.scene, content, append=program == "tee" and has_flag(part.words, "a", "--append"))


def _content_of(call: Call, part: Part, file: Word) -> Stream:
    path = part.scene.path(file.text)
    return call.files.get(path or "") or Stream((part.program,), file=path)


def found_by(find: Words) -> Words:
    """Patterns that cover every file that a `find` command can match."""
    texts = [word.text for word in find[1:] if word.text not in ("-L", "-H", "-P", "-E")]
    roots = list(takewhile(lambda text: not text.startswith(("-", "(", "!")), texts)) or ["."]
    names = [
        texts[at + 1].removeprefix("*/").removeprefix("./")
        for at, text in enumerate(texts[:-1])
        if text in ("-name", "-iname", "-path")
        and {"!", "-not"}.isdisjoint(texts[max(at - 1, 0) : at])
        and texts[at + 2 : at + 4] != ["-prune", "-o"]
    ]
    alternatives = 1 + texts.count("-o") + texts.count("-or") - " ".join(texts).count("-prune -o")
    if len(names) < alternatives or re.search(r"(?:!|-not) \(", " ".join(texts)):
        names = ["*"]
    if len(roots) * len(names) > MAX_PARTS:
        raise TooLarge(f"it searches for more than {MAX_PARTS} patterns")
    depth = "" if "-maxdepth 1 " in " ".join([*texts, ""]) else "**/"
    return tuple(Word(f"{root.rstrip('/')}/{depth}{name}", resolved=False) for root in roots for name in names)


def _everything_under(folders: list[str]) -> Words:
    return tuple(Word(f"{folder.rstrip('/')}/**/*", resolved=False) for folder in folders or ["."])


def _formatted(template: str, values: list[str]) -> str:
    """`printf` repeats its template until the values run out."""
    pieces = _PLACEHOLDER.split(template)
    slots = len(pieces) - 1
    if not slots:
        return unescape(template)
    if len(template) * (len(values) // slots) > MAX_TEXT_BYTES:
        raise TooLarge("it expands to too much text")
    rounds = (values[at : at + slots] + [""] * slots for at in range(0, max(len(values), 1), slots))
    return unescape(join(Word(p + v) for row in rounds for p, v in zip(pieces, [*row[:slots], ""], strict=True)).text)
