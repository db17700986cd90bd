"""Cmdlets that work on files, as the shell commands that they amount to."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace

from guardrail.calls.parts import Stream, Word, Words
from guardrail.calls.places import is_pattern
from guardrail.calls.powershell.invocation import Handler, Invocation, cmdlet, show
from guardrail.calls.powershell.operators import joined_path, parent_of, property_of
from guardrail.calls.powershell.values import (
    NUMBER,
    Fields,
    Value,
    Values,
    as_stream,
    as_word,
    made_from,
    one_of,
    possible,
    words_in,
)
from guardrail.calls.shell.commands import run_command
from guardrail.calls.windows.words import as_path, set_variable, variable

_PATH = "Path=LiteralPath=PSPath=LP"
_FILTERS = "Filter Include Exclude Credential Stream"
_OPEN_AT_ONCE = ("Out-File", "Tee-Object", "Export-Csv")
_OTHER_DRIVE = re.compile(r"(?i)(?!env:|temp:|filesystem::)[a-z]\w+:|[\w.]+\\registry::")
_ENVIRONMENT_DRIVE = re.compile(r"(?i)env:[\\/]?(.*)", re.S)


def _file_cmdlet(names: str, parameters: str) -> Callable[[Handler], Handler]:
    """The same cmdlets also work on the environment, the registry and other drives that hold no files."""

    def register(on_files: Handler) -> Handler:
        def read(it: Invocation) -> Values:
            given = it["Path"] or (() if "Value" in parameters else it.piped)
            texts = [value.word.text for value in (*given, *it["Destination"])]
            if any(map(_OTHER_DRIVE.match, texts)):
                is_listing = it.name in ("Get-Item", "Get-ChildItem")
                output = it.as_itself("it defines a command" if _defines_a_command(it, texts) else None)
                return tuple(Value(Word(value.word.text, False)) for value in given) if is_listing else output
            names = [found[1] for text in texts if (found := _ENVIRONMENT_DRIVE.fullmatch(text))]
            if names and len(names) < len(texts):
                return it.as_itself("it mixes files and variables")
            return tuple(value for name in names for value in _on_variable(it, name)) if names else on_files(it)

        return cmdlet(names, parameters)(read)

    return register


def _defines_a_command(it: Invocation, paths: list[str]) -> bool:
    is_change = it.name.startswith(("Set", "New", "Copy", "Rename"))
    return is_change and any(path.lower().startswith(("alias:", "function:", "variable:")) for path in paths)


def _on_variable(it: Invocation, name: str) -> Values:
    if it.name in ("Get-Item", "Get-ChildItem", "Get-Content"):
        if name and not is_pattern(name):
            value = Value(variable(name, it.call, it.scope))
            return (replace(value, fields=Fields([("value", (value,))])),)
        return (Value(Word(name or "*", resolved=False), "environment"),)
    if it.name.startswith(("Set", "New", "Remove", "Clear")):
        set_variable(it.call, name or as_word(it["Name"]).text, as_word(it["Value"]), it.scope)
    return (NUMBER,) if not it.name.startswith(("Copy", "Move", "Rename")) else it.as_itself()


def _matching(it: Invocation, paths: Words, *, lists: bool) -> Words:
    """Patterns for what the paths, `-Filter`, `-Include` and `-Recurse` select. With `lists`, a folder's content."""
    filters = [word.text for word in words_in(it["Filter"] or it["Include"])]
    depth = "**/" if "Recurse" in it or "Depth" in it else ""
    it.call.spend(len(paths) * len(filters))
    found = []
    for path in paths:
        folder, name = posixpath.split(path.text.rstrip("/"))
        if not (lists or (filters and (depth or name == "*"))):
            found.append(path)
        elif "*" in name:
            found += [Word(f"{folder or '.'}/{depth}{each}", resolved=False) for each in filters or [name]]
        elif _is_folder(it, path):
            found += [Word(f"{path.text.rstrip('/')}/{depth}{each}", resolved=False) for each in filters or ["*"]]
        else:  # with `-Recurse`, a file's name is searched for
            found.append(Word(f"{folder or '.'}/**/{name}", resolved=False) if depth else path)
    return tuple(found)


def _is_folder(it: Invocation, word: Word) -> bool:
    """By the disk if the path exists there, and otherwise by whether it lacks an extension."""
    facts, path = it.call.facts, it.scope.scene.path(word.text)
    if path and word.resolved and facts.on_this_machine and it.scope.scene.is_local:
        if path in it.call.made_folders or not facts.is_missing(path):
            return True
        if facts.matching(path):
            return False
    return not re.search(r"\.\w+$", word.text)


@_file_cmdlet(
    "Get-ChildItem",
    f"{_PATH} Filter | {_FILTERS} Depth Attributes"
    " | Recurse=s Force File=af Directory=ad Name Hidden=ah=h ReadOnly=ar System=as FollowSymlink",
)
def _list(it: Invocation) -> Values:
    paths = it.paths(default=Word("."))
    it.amounts_to("ls -R" if "Recurse" in it else "ls", *paths)
    found = _matching(it, paths, lists=True)
    if "Name" in it:  # only text: the paths below the folder that is listed
        return tuple(Value(Word(re.sub(r"^[^*]*/", "", word.text), word.resolved), "name") for word in found)
    return tuple(Value(word, "file") for word in found)


@_file_cmdlet("Get-Item Resolve-Path Convert-Path", f"{_PATH} | {_FILTERS} RelativeBasePath | Force Relative")
def _get_item(it: Invocation) -> Values:
    it.amounts_to("ls -d", *it.paths())
    return tuple(Value(word, "file") for word in _matching(it, it.paths(), lists=False))


@cmdlet("Test-Path", f"{_PATH} | {_FILTERS} PathType=Type OlderThan NewerThan | IsValid")
def _test_path(it: Invocation) -> Values:
    word, *others = it.paths()
    is_plain = word.resolved and not others and it.bound.named.keys() == {"Path"}
    path = it.scope.scene.path(word.text) if is_plain and not is_pattern(word.text) else None
    return (replace(NUMBER, tested=(path, True)) if path else NUMBER,)


@cmdlet("Join-Path", "Path ChildPath | AdditionalChildPath | Resolve")
def _join_path(it: Invocation) -> Values:
    tops = it["Path"] or it.piped or (Value(),)
    return joined_path([tops, it["ChildPath"], it["AdditionalChildPath"], it.bound.rest])


@cmdlet("Split-Path", f"{_PATH} | | Parent Leaf LeafBase Extension Qualifier NoQualifier Resolve IsAbsolute")
def _split_path(it: Invocation) -> Values:
    files = tuple(replace(value, kind="file") for value in it["Path"] or it.piped)
    if "Leaf" in it:
        return tuple(name for file in files for name in property_of(file, "name"))
    is_parent = not any(name in it for name in ("LeafBase", "Extension", "Qualifier", "NoQualifier", "IsAbsolute"))
    return tuple(map(parent_of, files)) if is_parent else made_from(files)


@_file_cmdlet(
    "Get-Content Import-Csv Import-Clixml Import-PowerShellDataFile Format-Hex",
    f"{_PATH} Delimiter | TotalCount=First=Head Tail=Last ReadCount Encoding Header Count Offset {_FILTERS}"
    " | Raw Force Wait AsByteStream UseCulture",
)
def _get_content(it: Invocation) -> Values:
    command = "head" if "TotalCount" in it else "tail" if "Tail" in it else "cat"
    output = it.amounts_to(command, *_matching(it, it.paths(), lists=False))
    return output if it.name == "Get-Content" else made_from(output)


@cmdlet("Get-FileHash", f"{_PATH} Algorithm | InputStream |")
def _hash(it: Invocation) -> Values:
    return _about(it.amounts_to("sha256sum", *it.paths()), it.paths())


def _about(results: Values, files: Words) -> Values:
    """Results whose `Path` is the file that each comes from."""
    path = one_of(tuple(Value(file, "file") for file in files))
    return tuple(replace(result, fields=Fields([("path", path)])) for result in results) if path[0].choices else results


@cmdlet(
    "Select-String",
    f"Pattern {_PATH} | Include Exclude Context Encoding InputObject Culture"
    " | SimpleMatch CaseSensitive Quiet List NotMatch AllMatches Raw NoEmphasis",
)
def _search(it: Invocation) -> Values:
    if any(value.kind == "environment" for value in it.piped) and "NotMatch" not in it:
        return tuple(Value(word, "environment") for word in words_in(it["Pattern"]))
    flags = {"SimpleMatch": "-F", "Quiet": "-q", "NotMatch": "-v", "Context": "-C 2"}
    options = " ".join([*(flag for name, flag in flags.items() if name in it), "-i" * ("CaseSensitive" not in it)])
    pattern = as_word(it["Pattern"], "|")
    pattern = Word(re.sub(r"^-", r"\-", pattern.text), pattern.resolved)
    if it["Path"] or any(value.kind == "file" for value in it.piped):
        files = _matching(it, it.paths(), lists=False)
        return _about(it.amounts_to(f"grep -E {options}", pattern, *files), files)
    return made_from(it.piped + it["InputObject"])


@_file_cmdlet("Remove-Item", f"{_PATH} | {_FILTERS} | Recurse Force")
def _remove(it: Invocation) -> Values:
    flags = "r" * ("Recurse" in it) + "f" * ("Force" in it)
    it.amounts_to(f"rm -{flags}" if flags else "rm", *_matching(it, (*it.paths(), *_more_paths(it)), lists=False))
    return ()


def _more_paths(it: Invocation) -> Words:
    """`rm a b` is an error on Windows, but not where `rm` is the system's own."""
    return tuple(as_path(value.word, it.call.facts) for value in it.bound.rest)


def _destinations(it: Invocation, parameter: str) -> Words:
    """The paths in a parameter, which may be a script block that works out one for each item."""
    values = [each for value in it[parameter] for each in it.result(value, it.piped) or (Value(),)]
    return tuple(as_path(value.word, it.call.facts) for value in possible(tuple(values)))


@_file_cmdlet(
    "Copy-Item Move-Item",
    f"{_PATH} Destination | {_FILTERS} ToSession FromSession | Recurse Force PassThru Container",
)
def _transfer(it: Invocation) -> Values:
    sources, targets = _matching(it, it.paths(), lists=False), _destinations(it, "Destination") or (Word("."),)
    if "ToSession" in it:
        return it.amounts_to("scp", *sources, Word(f"host:{targets[0].text}"))
    moves = "mv" if "Force" in it else "mv -n"  # a copy overwrites even without `-Force`
    command = moves if it.name == "Move-Item" else "cp -r" if "Recurse" in it else "cp"
    for target in targets:
        it.amounts_to(
            command + " -n" * (command != "mv -n" and it.is_absent(target)), *sources, target, *_more_paths(it)
        )
    return tuple(Value(target, "file") for target in targets) if "PassThru" in it else ()


@_file_cmdlet("Rename-Item", f"{_PATH} NewName | Credential | Force PassThru")
def _rename(it: Invocation) -> Values:
    for name in _destinations(it, "NewName"):
        for path in it.paths():
            folder = "" if "/" in name.text else posixpath.dirname(path.text.rstrip("/"))
            it.amounts_to("mv -n", path, Word(posixpath.join(folder, name.text), path.resolved and name.resolved))
    return ()


@_file_cmdlet("New-Item", f"{_PATH} | Name ItemType=Type Value=Target Credential | Force")
def _new_item(it: Invocation) -> Values:
    paths = it.paths() if it["Path"] else (Word("."),)
    if "Name" in it:
        paths = words_in(joined_path([tuple(map(Value, paths)), it["Name"]]))
    kind, content = it.text("ItemType"), it["Value"] or it.piped
    if kind.startswith("d"):
        it.amounts_to("mkdir -p", *paths, *_more_paths(it))
        it.call.made_folders.update(filter(None, (it.scope.scene.path(path.text) for path in paths)))
    elif kind.startswith(("s", "j", "h")):
        it.amounts_to("ln -sf" if "Force" in it else "ln -s", *it.paths("Value"), *paths)
    elif "Force" in it:
        _write(it, paths, content)
    else:
        it.amounts_to("touch", *paths)
        for path in paths if content else ():
            it.call.remember(path, it.scope.scene, as_stream(content), append=True)
    return tuple(Value(path, "file") for path in paths)


def _write(it: Invocation, paths: Words, content: Values, *, append: bool = False) -> None:
    """Writing back content that was made from the same file counts as an edit."""
    scene, stream = it.scene, as_stream(content) if content else Stream(text="")
    show(it.call, it.scope, content)
    for path in paths:
        file = scene.path(path.text)
        is_emptied_first = it.name in _OPEN_AT_ONCE and file in it.being_read
        is_edit = file in stream.sources and not (append or is_emptied_first)
        it.call.write(path, scene, stream, append=append or it.is_absent(path), edit=is_edit)


@_file_cmdlet(
    "Set-Content Add-Content Clear-Content Clear-Item Set-Item",
    f"{_PATH} Value | Encoding Type {_FILTERS} | Force NoNewline PassThru AsByteStream",
)
def _set_content(it: Invocation) -> Values:
    if it.name.endswith("-Item"):  # these do nothing to files
        return it.as_itself()
    content = it["Value"] or (it.piped if it["Path"] else ())
    _write(it, _matching(it, it.paths(), lists=False), content, append=it.name == "Add-Content")
    return content if "PassThru" in it else ()


@cmdlet(
    "Out-File Tee-Object Export-Csv Export-Clixml Start-Transcript",
    f"FilePath={_PATH} Encoding | InputObject Width Variable Delimiter Depth UseQuotes QuoteFields"
    " | Append Force NoClobber=NoOverwrite NoNewline NoTypeInformation=NTI IncludeTypeInformation UseCulture NoHeader",
)
def _out_file(it: Invocation) -> Values:
    content = it["InputObject"] or it.piped
    content = content if it.name in ("Out-File", "Tee-Object") else made_from(content)
    if "Variable" not in it:
        _write(it, it.paths("FilePath"), content, append="Append" in it or "NoClobber" in it)
    return content if it.name == "Tee-Object" else ()


@cmdlet("Compress-Archive", f"{_PATH} DestinationPath | CompressionLevel | Force Update PassThru")
def _compress(it: Invocation) -> Values:
    it.amounts_to("zip -r", *it.paths("DestinationPath"), *it.paths())
    if "Force" in it:
        _write(it, it.paths("DestinationPath"), (Value(),))
    return ()


@cmdlet("Expand-Archive", f"{_PATH} DestinationPath | | Force PassThru")
def _expand(it: Invocation) -> Values:
    for archive in it.paths():
        folder = it.paths("DestinationPath", Word(posixpath.basename(archive.text).removesuffix(".zip")))
        it.amounts_to("unzip -o" if "Force" in it else "unzip", archive, Word("-d"), *folder)
    return ()


@cmdlet("Set-Location Push-Location Pop-Location", f"{_PATH} | StackName | PassThru")
def _change_folder(it: Invocation) -> Values:
    command = {"Set-Location": "cd", "Push-Location": "pushd", "Pop-Location": "popd"}[it.name]
    folder = it.paths(default=Word(it.call.facts.home if command == "cd" else "."))[0]
    if _OTHER_DRIVE.match(folder.text) or _ENVIRONMENT_DRIVE.match(folder.text):
        it.as_itself("later paths on that drive are not followed")
        folder = Value().word
    run_command(it.call, (Word(command), *[folder] * (command != "popd")), it.scope, Stream())
    return ()


@cmdlet("Get-Location", "| PSProvider PSDrive | Stack")
def _current_folder(it: Invocation) -> Values:
    return (Value(Word(it.scope.scene.cwd or "$PWD", bool(it.scope.scene.cwd)), "file"),)


@cmdlet("New-TemporaryFile", "| |")
def _temporary_file(it: Invocation) -> Values:
    return tuple(replace(value, kind="file") for value in it.amounts_to("mktemp"))
