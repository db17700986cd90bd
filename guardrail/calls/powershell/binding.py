"""Cmdlets' names and parameters: aliases, abbreviations, and arguments given by position."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from guardrail.calls.powershell.values import FALSE, TRUE, Arguments, Values

_ALIASES = {
    "Add-Content": "ac",
    "Clear-Content": "clc",
    "Clear-Host": "cls clear",
    "Clear-Item": "cli",
    "Clear-ItemProperty": "clp",
    "Clear-Variable": "clv",
    "Compare-Object": "compare diff",
    "Convert-Path": "cvpa",
    "Copy-Item": "copy cp cpi",
    "Enter-PSSession": "etsn",
    "Export-Csv": "epcsv",
    "ForEach-Object": "% foreach",
    "Format-Hex": "fhx",
    "Format-List": "fl",
    "Format-Table": "ft",
    "Format-Wide": "fw",
    "Get-Alias": "gal",
    "Get-ChildItem": "dir gci ls",
    "Get-CimInstance": "gcim",
    "Get-Clipboard": "gcb",
    "Get-Command": "gcm",
    "Get-Content": "cat gc type",
    "Get-Help": "help man",
    "Get-History": "h history ghy",
    "Get-Item": "gi",
    "Get-ItemProperty": "gp",
    "Get-ItemPropertyValue": "gpv",
    "Get-Job": "gjb",
    "Get-Location": "gl pwd",
    "Get-Member": "gm",
    "Get-Module": "gmo",
    "Get-Process": "gps ps",
    "Get-PSDrive": "gdr",
    "Get-Service": "gsv",
    "Get-Unique": "gu",
    "Get-Variable": "gv",
    "Get-WmiObject": "gwmi",
    "Group-Object": "group",
    "Import-Csv": "ipcsv",
    "Import-Module": "ipmo",
    "Invoke-CimMethod": "icim",
    "Invoke-Command": "icm",
    "Invoke-Expression": "iex",
    "Invoke-Item": "ii",
    "Invoke-RestMethod": "irm",
    "Invoke-WebRequest": "iwr curl wget",
    "Invoke-WmiMethod": "iwmi",
    "Measure-Object": "measure",
    "Move-Item": "mi move mv",
    "New-Alias": "nal",
    "New-Item": "ni",
    "New-PSDrive": "ndr",
    "New-PSSession": "nsn",
    "New-Variable": "nv",
    "Out-GridView": "ogv",
    "Out-Host": "oh",
    "Pop-Location": "popd",
    "Push-Location": "pushd",
    "Receive-Job": "rcjb",
    "Remove-CimInstance": "rcim",
    "Remove-Item": "del erase rd ri rm rmdir",
    "Remove-ItemProperty": "rp",
    "Remove-Job": "rjb",
    "Remove-Module": "rmo",
    "Remove-Variable": "rv",
    "Remove-WmiObject": "rwmi",
    "Rename-Item": "ren rni",
    "Rename-ItemProperty": "rnp",
    "Resolve-Path": "rvpa",
    "Select-Object": "select",
    "Select-String": "sls",
    "Set-Alias": "sal",
    "Set-Clipboard": "scb",
    "Set-Content": "sc",
    "Set-Item": "si",
    "Set-ItemProperty": "sp",
    "Set-Location": "cd chdir sl",
    "Set-Variable": "set sv",
    "Sort-Object": "sort",
    "Start-Job": "sajb",
    "Start-Process": "saps start",
    "Start-Service": "sasv",
    "Start-Sleep": "sleep",
    "Stop-Job": "spjb",
    "Stop-Process": "kill spps",
    "Stop-Service": "spsv",
    "Tee-Object": "tee",
    "Wait-Job": "wjb",
    "Where-Object": "? where",
    "Write-Output": "echo write",
}
_CMDLETS = {alias: name for name, aliases in _ALIASES.items() for alias in (name.lower(), *aliases.split())}
_VERBS = frozenset(
    """add approve assert backup block build checkpoint clear close compare complete compress confirm connect convert
    convertfrom convertto copy debug deny deploy disable disconnect dismount edit enable enter exit expand export find
    flush foreach format get grant group hide import initialize install invoke join limit lock measure merge mount move
    new open optimize out ping pop protect publish push read receive redo register remove rename repair request reset
    resize resolve restart restore resume revoke save search select send set show skip sort split start step stop submit
    suspend switch sync tee test trace unblock undo uninstall unlock unprotect unpublish unregister update use wait
    watch where write""".split()
)
# The parameters that every cmdlet takes, with their aliases.
_COMMON_VALUED = (
    "ErrorAction=ea ErrorVariable=ev WarningAction=wa WarningVariable=wv InformationAction=infa"
    " InformationVariable=iv OutVariable=ov OutBuffer=ob PipelineVariable=pv ProgressAction=proga"
)
_COMMON_SWITCHES = "WhatIf=wi Confirm=cf Verbose=vb Debug=db"
COMMON = frozenset(entry.partition("=")[0] for entry in f"{_COMMON_VALUED} {_COMMON_SWITCHES}".split())


def cmdlet_named(name: str) -> str | None:
    """The full name of an alias or a cmdlet. None for anything else."""
    name = re.sub(r"^[a-zA-Z][\w.]+\\(?=\w+-\w+$)", "", name[:200])  # its module
    verb, _, noun = name.partition("-")
    if verb.lower() not in _VERBS or not noun.isalnum():
        return _CMDLETS.get(name.lower())
    verb = re.sub(r"(?<=Convert)[ft]", lambda letter: letter[0].upper(), verb.capitalize())
    return _CMDLETS.get(name.lower(), f"{verb}-{noun[0].upper()}{noun[1:]}")


def names_an_action(member: str) -> bool:
    """Whether a member of an object is more likely a method that acts than a property."""
    name = member.lower()
    return name in _VERBS - {"group", "format"} or name.startswith(("delete", "kill", "terminate", "copyto", "moveto"))


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...]
    switches: frozenset[str]
    spellings: dict[str, str]  # each name and alias in lower case, with the name that it stands for

    def name_of(self, written: str) -> str | None:
        """Where an abbreviation fits several parameters PowerShell refuses it, so any of them will do."""
        written = written.lower()
        fitting = (name for spelling, name in self.spellings.items() if spelling.startswith(written))
        return self.spellings.get(written) or next(fitting, None)


def signature_of(positional: Iterable[str], named: Iterable[str], switches: Iterable[str]) -> Signature:
    """Each entry is a name, with `=` before each of its aliases."""
    groups = [[entry.split("=") for entry in entries] for entries in (positional, named, switches)]
    order = (*groups[0], *groups[2], *groups[1])
    spellings = {spelling.lower(): names[0] for names in order for spelling in names}
    return Signature(tuple(names[0] for names in groups[0]), frozenset(names[0] for names in groups[2]), spellings)


@cache
def cmdlet_signature(description: str) -> Signature:
    """Parses `positional | named | switches`, and adds the common parameters."""
    positional, named, switches = (group.split() for group in description.split("|"))
    own = signature_of(positional, named, switches)
    common = signature_of((), _COMMON_VALUED.split(), _COMMON_SWITCHES.split())
    return Signature(own.positional, own.switches | common.switches, own.spellings | common.spellings | own.spellings)


@dataclass
class Bound:
    named: dict[str, Values]  # a switch that is on holds TRUE
    rest: Values = ()  # what no parameter has taken
    unknown: tuple[str, ...] = ()  # parameters that the signature lacks


def bind(signature: Signature, arguments: Arguments) -> Bound:
    named: dict[str, Values] = {}
    unnamed: list[Values] = []
    unknown: list[str] = []
    waiting: str | None = None
    for argument in arguments:
        if not argument.name:
            if waiting:
                named[waiting] = argument.values or ()
            else:
                unnamed.append(argument.values or ())
            waiting = None
            continue
        if not (name := signature.name_of(argument.name)):
            unknown.append(name := argument.name)
        waiting = name if argument.values is None and name not in signature.switches else None
        named[name] = (TRUE,) if argument.values is None else argument.values
        if name in signature.switches and named[name] in ((), (FALSE,)):
            del named[name]
    free = [name for name in signature.positional if name not in named]
    named.update(zip(free, unnamed, strict=False))
    return Bound(named, tuple(value for values in unnamed[len(free) :] for value in values), tuple(unknown))
