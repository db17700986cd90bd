"""cmd's commands for files, and programs such as robocopy, as the shell commands that they amount to."""

import posixpath
import re
from collections.abc import Callable, Iterator

from guardrail.calls.facts import Facts
from guardrail.calls.parts import Word, Words, words_of
from guardrail.calls.windows.words import as_path, split_switches

Switches = dict[str, Word]
_HAS_EXTENSION = re.compile(r"[^/]\.\w+$|\*")
_ROBOCOPY_LISTS = ("/xd", "/xf")  # each is followed by names to leave out


def amounts_to(name: str, arguments: Words, facts: Facts) -> list[Words]:
    """`name` is one of BUILT_IN or PROGRAMS."""
    if name == "robocopy":
        arguments = tuple(_without_exclusions(arguments))
    switches, operands = split_switches(arguments)
    if "?" in switches:
        return [words_of("man", name)]
    if name in ("findstr", "find"):
        return [_search(name, switches, operands, facts)]
    if name == "copy":  # `copy a + b c` joins files
        operands = tuple(Word(text, word.resolved) for word in operands for text in word.text.split("+") if text)
    return list((BUILT_IN | PROGRAMS)[name](switches, tuple(as_path(word, facts) for word in operands)))


def _command(line: str, *paths: Word) -> Words:
    return (*words_of(*line.split()), *paths)


def _at_any_depth(path: Word) -> Word:
    folder, name = posixpath.split(path.text)
    return Word(f"{folder.rstrip('/') if folder else '.'}/**/{name}", resolved=False)


def _inside(folder: Word, name: str) -> Word:
    return Word(f"{folder.text.rstrip('/')}/{name}", folder.resolved and "*" not in name)


def _delete(switches: Switches, paths: Words) -> Iterator[Words]:
    if "s" in switches:
        paths = tuple(_at_any_depth(path) if _HAS_EXTENSION.search(path.text) else path for path in paths)
    may_be_folder = "q" in switches and not all(_HAS_EXTENSION.search(f"_{path.text}") for path in paths)
    yield _command("rm -rf" if "s" in switches or may_be_folder else "rm -f" if "f" in switches else "rm", *paths)


def _remove_folder(switches: Switches, paths: Words) -> Iterator[Words]:
    yield _command("rm -rf" if "s" in switches else "rmdir", *paths)


def _copy(_: Switches, paths: Words) -> Iterator[Words]:
    if len(paths) == 2 and paths[0].text == "/dev/null":
        yield _command("tee", paths[1])
    elif len(paths) > 2:  # they are joined, and the last is written unless it is also the first
        yield _command("cat", *paths[:-1])
        yield _command("tee -a" if paths[0] == paths[-1] else "tee", paths[-1])
    else:
        yield _command("cp", *paths, *words_of(".") * (len(paths) == 1))


def _move(_: Switches, paths: Words) -> Iterator[Words]:
    yield _command("mv", *paths, *words_of(".") * (len(paths) == 1))


def _rename(_: Switches, paths: Words) -> Iterator[Words]:
    folder = posixpath.dirname(paths[0].text) if paths else ""
    yield _command("mv -n", *paths[:1], *(Word(posixpath.join(folder, new.text), new.resolved) for new in paths[1:2]))


def _list(switches: Switches, paths: Words) -> Iterator[Words]:
    if "s" in switches:
        for path in paths or words_of("."):
            folder, name = posixpath.split(path.text)
            is_name = _HAS_EXTENSION.search(name) or (name and not folder and name not in (".", ".."))
            yield _command("find", Word(folder or "."), *words_of("-name", name)) if is_name else _command("find", path)
    else:
        yield _command("ls", *paths)


def _link(switches: Switches, paths: Words) -> Iterator[Words]:
    yield _command("ln" if "h" in switches else "ln -s", *reversed(paths))


def _xcopy(switches: Switches, paths: Words) -> Iterator[Words]:
    if "l" in switches or not paths:
        yield _command("ls", *paths)
    else:  # it copies what a folder holds, and a `*` after the target says that this is a file
        source = paths[0] if _HAS_EXTENSION.search(paths[0].text) else _inside(paths[0], ".")
        targets = [Word(path.text[:-1]) if re.fullmatch(r"[^*$]+\.\w+\*", path.text) else path for path in paths[1:]]
        yield _command("cp -r" if {"s", "e"} & switches.keys() else "cp", source, *(targets or words_of(".")))


def _without_exclusions(arguments: Words) -> Iterator[Word]:
    is_excluded = False
    for word in arguments:
        is_excluded = (
            word.text.lower() in _ROBOCOPY_LISTS if re.fullmatch(r"//?[\w+]+(?::.*)?", word.text) else is_excluded
        )
        yield from [word] * (not is_excluded)


def _robocopy(switches: Switches, paths: Words) -> Iterator[Words]:
    if "l" in switches or len(paths) < 2:
        yield _command("ls", *paths)
        return
    source, target, *names = paths
    moves, purges = bool({"mov", "move"} & switches.keys()), bool({"mir", "purge"} & switches.keys())
    if names and not purges:
        depth = "**/" if {"s", "e"} & switches.keys() else ""
        yield _command("mv" if moves else "cp", *(_inside(source, depth + n.text) for n in names), _inside(target, ""))
    else:
        options = " --delete" * purges + " --remove-source-files" * moves
        yield _command(f"rsync -a{options}", _inside(source, ""), target)


def _search(name: str, switches: Switches, operands: Words, facts: Facts) -> Words:
    letters = {"i": "-i", "v": "-v", "m": "-l", "l": "-F"} if name == "findstr" else {"i": "-i", "v": "-v", "c": "-c"}
    switches = switches | {letter: Word("") for each in switches if "c" not in each for letter in each}  # `/si`
    flags = [flag for letter, flag in letters.items() if letter in switches]
    if name == "findstr" and "c" in switches:
        pattern, files = switches["c"], operands
    else:  # findstr takes each word of its text for a pattern
        first = operands[0] if operands and "g" not in switches else Word(".")
        text = "|".join(first.text.split()) if name == "findstr" else re.sub(r"[^\w\s=:-]", ".", first.text)
        pattern, files = Word(text, first.resolved), operands["g" not in switches :]
    paths = [as_path(file, facts) for file in files]
    paths = list(map(_at_any_depth, paths)) if "s" in switches else paths
    return _command(f"grep -E {' '.join(flags)}", Word(re.sub("^-", r"\-", pattern.text), pattern.resolved), *paths)


def _as(line: str) -> Callable[[Switches, Words], Iterator[Words]]:
    return lambda _, paths: iter([_command(line, *paths)])


BUILT_IN = {
    **dict.fromkeys(("del", "erase"), _delete),
    **dict.fromkeys(("rd", "rmdir"), _remove_folder),
    **dict.fromkeys(("md", "mkdir"), _as("mkdir -p")),
    **dict.fromkeys(("ren", "rename"), _rename),
    "copy": _copy,
    "move": _move,
    "dir": _list,
    "type": _as("cat"),
    "mklink": _link,
}
PROGRAMS = {"xcopy": _xcopy, "robocopy": _robocopy, "more": _as("cat"), "fc": _as("diff"), "where": _as("which")}
