"""What a part does to files, as far as its words tell."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from posixpath import basename

from guardrail.calls.git_changes import git_changes
from guardrail.calls.parts import Change, Kind, Part, Word, Words, has_flag, operands_of, option_of
from guardrail.calls.paths import is_absolute

_KEEPING_FLAGS = ("--no-clobber", "--interactive", "--backup", "--ignore-existing", "--update=none")
_OUTPUT_OPTIONS = ("-o", "--output", "--out", "--outfile", "--out-file", "--output-file", "-out")
_OTHER_MEANING_OF_O = frozenset(
    """grep egrep rg ag ssh ps find fd kubectl oc set ls mount lsof test [ echo printf bash sh zsh man pytest aws az
    helm docker xargs""".split()
)
_SCAFFOLDER = re.compile(r"create(?:-[\w@.-]+)?|new|init|degit|tiged|giget|cookiecutter|copier|startproject|scaffold")
_FORCING_FLAGS = ("--force", "--overwrite", "--overwrite-if-exists")


@lru_cache(256)
def changes_of(part: Part) -> tuple[Change, ...]:
    if part.kind == "write":
        kind = Kind.EDIT if part.edits else Kind.APPEND if part.program == ">>" else Kind.REPLACE
        return (Change(kind, part.words[1]),)
    if part.kind != "command":
        return ()
    return tuple(_BY_PROGRAM.get(part.program, _by_options)(part))


def _each(kind: Kind, words: Words) -> Iterator[Change]:
    return (Change(kind, word) for word in words if word.text)


def _operands(part: Part, *valued: str) -> Words:
    """Without the values of these options."""
    words = part.words
    kept = [word for before, word in pairwise(words) if before.text not in valued]
    return operands_of((words[0], *kept))


def _delete(part: Part) -> Iterator[Change]:
    return _each(Kind.DELETE, _operands(part, *("-n", "-s") * (part.program == "shred")))


def _tee(part: Part) -> Iterator[Change]:
    return _each(Kind.APPEND if has_flag(part.words, "a", "--append") else Kind.REPLACE, _operands(part))


def _truncate(part: Part) -> Iterator[Change]:
    return _each(Kind.REPLACE, _operands(part, "-s", "-r", "--size", "--reference"))


def _touch(part: Part) -> Iterator[Change]:
    return _each(Kind.CREATE, _operands(part, "-t", "-d", "-r"))


def _dd(part: Part) -> Iterator[Change]:
    kind = Kind.EDIT if any("notrunc" in word.text for word in part.words) else Kind.REPLACE
    return _each(kind, tuple(Word(w.text[3:], w.resolved) for w in part.words if w.text.startswith("of=")))


def _transfer(part: Part) -> Iterator[Change]:
    """`cp`, `mv` and their kin. The last operand may turn out to be a folder, which only the disk can tell."""
    words, program = part.words, part.program
    if program == "rsync" and has_flag(words, "n", "--dry-run"):
        return
    valued = {"rsync": "-e --exclude --include --filter", "scp": "-i -P -o -F -J", "install": "-m -o -g -t"}
    operands = _operands(part, *valued.get(program, "-t").split())
    folder = option_of(words, "-t", "--target-directory") if program in ("cp", "mv", "ln", "install") else None
    if not folder and (len(operands) < 2 or _is_remote(operands[-1].text)):
        return
    operands = tuple(Word(part.scene.with_slashes(word.text), word.resolved) for word in operands)
    sources, target = (operands, Word(f"{folder.text}/")) if folder else (operands[:-1], operands[-1])
    keeps = has_flag(words, "nb" if program != "scp" else "", *_KEEPING_FLAGS) and not has_flag(words, "f")
    if program == "ln":
        keeps = not has_flag(words, "f", "--force")
    kind = Kind.MOVE if program == "mv" or has_flag(words, "", "--remove-source-files") else Kind.COPY
    for source in sources:
        merges = source.text.endswith("/.") or has_flag(words, "T") or (program == "rsync" and source.text[-1:] == "/")
        is_folder = target.text.endswith(("/", "/.", "/..")) or target.text in (".", "..") or len(sources) > 1
        inside = Word(f"{target.text.rstrip('/')}/{basename(source.text.rstrip('/'))}", source.resolved)
        into = inside if is_folder and not merges else target
        yield Change(kind, into, source, may_be_folder=not (is_folder or merges), keeps_old=keeps)
        if program == "rsync" and any(word.text.startswith("--del") for word in words):
            yield Change(Kind.DELETE, inside if not merges else target)


def _is_remote(text: str) -> bool:
    return ":" in text.partition("/")[0] and not is_absolute(text)


def _in_place(part: Part) -> Iterator[Change]:
    words = part.words
    if part.program in ("awk", "gawk"):
        edits = Word("inplace") in words
    else:
        edits = any(re.match(r"-[a-zA-Z0-9]{0,4}i|--in-?place", word.text) for word in words[1:] if word.is_flag)
    has_script_option = any(re.fullmatch(r"-[a-zA-Z]*[eE]|-f", word.text) for word in words[1:])
    scripts = ("-e", "-f", "-pe", "-pie", "-ne", "-lpe", "-ie", "-Ee") + ("-i",) * (part.program in ("awk", "gawk"))
    operands = tuple(word for word in _operands(part, *scripts) if word.text)
    is_first_a_script = not has_script_option or not any(word.text in scripts for word in words)
    return _each(Kind.EDIT, operands[is_first_a_script:] if edits else ())


def _sponge(part: Part) -> Iterator[Change]:
    return _each(Kind.EDIT, _operands(part))


def _download(part: Part) -> Iterator[Change]:
    words, is_curl = part.words, part.program == "curl"
    names = [word.text.partition("?")[0].rpartition("/")[2] for word in words[1:20] if "://" in word.text]
    if output := option_of(words, *(("-o", "--output") if is_curl else ("-O", "--output-document"))):
        outputs: Words = (output,) if output.text not in ("-", "/dev/null") else ()
    else:
        saves = has_flag(words, "O", "--remote-name") if is_curl else has_flag(words, "N", "--timestamping")
        outputs = tuple(map(Word, names)) if saves else ()
    folder = option_of(words, "--output-dir" if is_curl else "-P")
    return _each(Kind.REPLACE, tuple(Word(f"{folder.text}/{word.text}") if folder else word for word in outputs))


def _tar(part: Part) -> Iterator[Change]:
    words = part.words
    if len(words) > 1 and words[1].text.isalpha():  # the old style, without a dash
        words = (words[0], Word(f"-{words[1].text}"), *words[2:])
    archive, strips = option_of(words, "-f", "--file") or Word("-"), option_of(words, "--strip-components", "--strip")
    if has_flag(words, "c", "--create") and archive.text != "-":
        yield Change(Kind.REPLACE, archive)
    elif has_flag(words, "x", "--extract") and not has_flag(words, "kO", "--keep-old-files", "--skip-old-files"):
        count = int(strips.text) if strips and re.fullmatch(r"\d{1,3}", strips.text) else 0
        folder = option_of(words, "-C", "--directory") or Word(".")
        if archive.text != "-":
            yield Change(Kind.UNPACK, folder, archive, strips=count)
        elif count:  # files that cannot be listed land right in the folder
            yield Change(Kind.CLEAR, folder)


def _unzip(part: Part) -> Iterator[Change]:
    if has_flag(part.words, "o") and (operands := _operands(part, "-d", "-x")):
        yield Change(Kind.UNPACK, option_of(part.words, "-d") or Word("."), operands[0])


def _patch(part: Part) -> Iterator[Change]:
    if has_flag(part.words, "R", "--reverse") and not has_flag(part.words, "", "--dry-run"):
        yield from _each(Kind.DISCARD, tuple(map(Word, part.sources or ["."])))


def _by_options(part: Part) -> Iterator[Change]:
    """Any other program: the output file that it names, and the folder that a scaffolder is told to write over."""
    words = part.words
    if part.program in _OTHER_MEANING_OF_O or not any(word.is_flag for word in words):
        return
    operands = operands_of(words)
    output = next((option_of(words, name) for name in _OUTPUT_OPTIONS if _has_option(words, name)), None)
    if part.program == "ffmpeg" and has_flag(words, "y") and operands:
        output = operands[-1]
    is_file = output and (part.program == "sort" or re.search(r"[./\\]", output.text))  # and not a format's name
    if output and is_file and not output.text.startswith(("/dev/", "-")):
        is_input_too = sum(word.text == output.text for word in words) > 1
        yield Change(Kind.EDIT if is_input_too else Kind.REPLACE, output)
    names = [part.program, *(word.text.rpartition("/")[2] for word in operands[:2])]
    at = next((at for at, name in enumerate(names) if _SCAFFOLDER.fullmatch(name)), None)
    if at is not None and has_flag(words, "f", *_FORCING_FLAGS):
        folders = operands[at:][:4] or (Word("."),) * (names[at] != "init")
        yield from _each(Kind.CLEAR, folders)


def _has_option(words: Words, name: str) -> bool:
    return any(word.text.partition("=")[0] == name for word in words)


_BY_PROGRAM: dict[str, Callable[[Part], Iterator[Change]]] = {
    **dict.fromkeys(("rm", "unlink", "shred", "srm", "rimraf", "del-cli"), _delete),
    **dict.fromkeys(("cp", "mv", "ln", "install", "rsync", "scp", "ditto"), _transfer),
    **dict.fromkeys(("sed", "gsed", "perl", "ruby", "awk", "gawk", "yq"), _in_place),
    **dict.fromkeys(("curl", "wget"), _download),
    "tee": _tee,
    "truncate": _truncate,
    "touch": _touch,
    "dd": _dd,
    "sponge": _sponge,
    "tar": _tar,
    "unzip": _unzip,
    "patch": _patch,
    "git": git_changes,
}
