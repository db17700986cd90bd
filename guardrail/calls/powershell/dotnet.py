"""Calls into .NET. A call is unread unless it is listed here, or its name shows that it only reads."""

import re
from dataclasses import replace

from guardrail._util.text import name_in_words
from guardrail.calls.call import Call, Scope
from guardrail.calls.parts import Part, Stream, Word, words_of
from guardrail.calls.powershell.binding import Bound, names_an_action
from guardrail.calls.powershell.expression_parser import type_name
from guardrail.calls.powershell.invocation import CMDLETS, Invocation, cmdlet
from guardrail.calls.powershell.operators import ENVIRONMENT, joined_path, operate, parent_of, property_of, result_of
from guardrail.calls.powershell.values import NUMBER, TRUE, Argument, Value, Values, as_word, made_from, text, words_in
from guardrail.calls.windows.words import as_argument, set_variable, variable

_PURE_TYPE = re.compile(
    r"math|string|char|s?byte|u?int\d*|long|double|single|float|decimal|bool(?:ean)?|array|object|enum|guid|random"
    r"|version|uri(?:builder)?|regex|date\w+|time\w+|convert|bitconverter|console|gc|tuple|hashtable|ordered|xml"
    r"|ps(?:custom)?object|(?:management\.automation\.)?(?:pscredential|psobject|language\.\w+|psparser|wildcardpattern)"
    r"|(?:text|collections|globalization|numerics|linq|drawing|security\.principal)\..*|\w*exception|stringcomparer"
    r"|io\.(?:path|memorystream|string\w+|driveinfo)|diagnostics\.(?:stopwatch|fileversioninfo)|threading\.thread"
    r"|net\.(?:webutility|ipaddress|dns|networkinformation\..*)|web\.httputility|xml\.xmldocument|list|dictionary"
    r"|security\.cryptography\.(?:sha|md5|hmac|random|rng)\w*|runtime\.interopservices\.runtimeinformation"
)
_LOOKS = re.compile(
    r"(?:get|is|has|to(?!uch)|try(?:get|parse)|parse|contains|find|select|compare|enumerate|read|exists|test|check)\w*"
)
_PURE_METHOD = re.compile(
    r"trim\w*|pad\w+|split|substring|replace|(?:last)?indexof\w*|(?:starts|ends)with|equals|normalize|match(?:es)?"
    r"|format|join|clone|subtract|add(?:day|hour|minute|second|month|year)s|computehash|item|groups|contains\w*"
    r"|to(?:string|lower|upper|array|chararray|localtime|universaltime)\w*|get(?:type|enumerator)|shouldprocess"
    r"|close|dispose|flush|wait|waitforexit|refresh"
)
# These change a list, a text or a document. On a system object, such as a group of users, they may do much more.
_DATA_METHOD = re.compile(
    r"add\w*|append\w*|insert|remove(?:at|range)?|clear|sort|reverse|push|pop|peek|(?:en|de)queue|movenext|next\w*"
    r"|writeline|write|loadxml|(?:set|remove)attribute|create(?:element|\w+node)|\w+child"
)
# The cmdlet that a method amounts to, with a parameter for each argument and then any switches.
_FILE_METHODS = {
    r"read(?:all)?(?:text|lines|bytes)|open(?:read|text)": "Get-Content Path",
    r"writeall\w+": "Set-Content Path Value",
    r"append(?:all\w+|text)": "Add-Content Path Value",
    r"create|createtext|openwrite": "Clear-Content Path",
    r"delete(?:file)?": "Remove-Item Path",
    r"deletedirectory": "Remove-Item Path -Recurse",
    r"copy|copyto": "Copy-Item Path Destination",
    r"move|moveto": "Move-Item Path Destination Force",
    r"(?:get|enumerate)(?:files|directories|filesystem\w+)": "Get-ChildItem Path Filter -Recurse",
    r"createfromdirectory": "Compress-Archive Path DestinationPath",
    r"extracttodirectory": "Expand-Archive Path DestinationPath Force",
}
_FILE_TYPE = re.compile(r"io\.(?:file|directory|compression\.zipfile)|microsoft\.visualbasic\.fileio\.filesystem")
_WEB_METHODS = {
    r"download(?:string|data)\w*|openread|get(?:string|bytearray|stream)?async": "Invoke-WebRequest Uri",
    r"downloadfile\w*": "Invoke-WebRequest Uri OutFile",
}
_STREAMS = {"io.streamreader": "Get-Content Path", "io.streamwriter": "Clear-Content Path"}
_FOLDERS = {"userprofile": "", "desktop": "/Desktop", "mydocuments": "/Documents", "personal": "/Documents"}
_FOLDER_VARIABLES = {"applicationdata": "APPDATA", "localapplicationdata": "LOCALAPPDATA", "windows": "WINDIR"}


def call_method(call: Call, scope: Scope, owner: Value, name: str, arguments: list[Values]) -> Values:
    method, first = name.lower(), arguments[0] if arguments else ()
    if owner.kind == "type":
        return _call_static(call, scope, owner.word.text, name, arguments)
    if owner.run and method in ("invoke", "invokereturnasis"):
        return owner.run((), tuple(Argument("", values) for values in arguments), is_own=True)
    if owner.run and method == "getnewclosure":
        return (owner,)
    if method in ("foreach", "where") and first and first[0].run:
        output = first[0].run((owner,), ())
        return output if method == "foreach" else (owner,)
    if method == "foreach" and len(arguments) == 1 and not names_an_action(as_word(first).text):
        return property_of(owner, as_word(first).text)
    if method == "kill":
        return _as_cmdlet(call, scope, "Stop-Process Id", [(owner,)])
    if method == "save" and first and owner.kind != "object":
        return _as_cmdlet(call, scope, "Set-Content Path Value", [first, made_from((owner,))])
    if owner.kind == "file" and (form := _form_of(method, _FILE_METHODS)):
        return _as_cmdlet(call, scope, form + " Recurse" * (method == "delete"), [(owner,), *arguments])
    if form := _form_of(method, _WEB_METHODS):
        return _as_cmdlet(call, scope, form, arguments)
    if method.startswith("upload") and len(arguments) > 1:
        form = f"Invoke-WebRequest Uri Method {'InFile' if 'file' in method else 'Body'}"
        return _as_cmdlet(call, scope, form, [first, text("post"), arguments[-1]])
    is_data = owner.kind != "object" and not any(maker[:1].isupper() for maker in owner.origin.makers)  # no cmdlet
    is_data = is_data or owner.origin.makers[-1:] in (("net.webclient",), ("net.http.httpclient",))
    if _PURE_METHOD.fullmatch(method) or (is_data and (_LOOKS.fullmatch(method) or _DATA_METHOD.fullmatch(method))):
        return result_of(owner, method, arguments)
    return _as_itself(call, scope, " ".join(owner.origin.makers[-1:]), name, arguments)


def _call_static(call: Call, scope: Scope, kind: str, name: str, arguments: list[Values]) -> Values:
    method, given = name.lower(), tuple(value for values in arguments for value in values)
    first = as_word(arguments[0]) if arguments else Word("")
    if kind == "diagnostics.stopwatch":  # its `Start` and `Stop` are harmless
        return (Value(Word(kind), "type"),)
    if method == "new":
        return _construct(call, scope, kind, arguments)
    if _FILE_TYPE.fullmatch(kind) and (form := _form_of(method, _FILE_METHODS)):
        return _as_cmdlet(call, scope, form + " Recurse" * (f"{kind}.{method}" == "io.directory.delete"), arguments)
    match kind, method:
        case "io.directory", "createdirectory":
            return _as_cmdlet(call, scope, "New-Item ItemType Path", [text("directory"), *arguments])
        case "io.file" | "io.directory", _ if re.fullmatch(r"exists|get\w+time\w*|getattributes", method):
            return (NUMBER,)
        case "io.path", "combine" | "join" if arguments:
            rooted = [at for at, values in enumerate(arguments) if re.match(r"[\\/]|\w:", as_word(values).text)]
            return joined_path(arguments[rooted[-1] if rooted and method == "combine" else 0 :])
        case "io.path", "getfullpath":
            return given
        case "io.path", "getdirectoryname":
            return tuple(map(parent_of, given))
        case "io.path", "gettemppath":
            return text(variable("TEMP", call, scope).text + "/")
        case "io.path", "gettempfilename":
            return _as_cmdlet(call, scope, "New-TemporaryFile", [])
        case "string", "format" if arguments:
            return operate("f", [arguments[0], given[len(arguments[0]) :]])
        case "string", "isnullorempty" | "isnullorwhitespace":
            return (NUMBER,)
        case "console", "write" | "writeline":
            return _as_cmdlet(call, scope, "Write-Host Object", [given])
        case "diagnostics.process", "start" if all(value.kind == "text" for value in given):
            return _as_cmdlet(call, scope, "Start-Process FilePath ArgumentList", arguments)
        case "diagnostics.process", "getprocessesbyname" | "getprocesses" | "getprocessbyid":
            return _as_cmdlet(call, scope, f"Get-Process {'Id' if method.endswith('id') else 'Name'}", arguments)
        case "environment", _:
            return _on_environment(call, scope, name, first, arguments)
    return made_from(given) if _PURE_TYPE.fullmatch(kind) else _as_itself(call, scope, kind, name, arguments)


def _on_environment(call: Call, scope: Scope, name: str, first: Word, arguments: list[Values]) -> Values:
    match name.lower(), [as_word(values) for values in arguments[1:]]:
        case "getenvironmentvariable", _:
            return (Value(variable(first.text, call, scope) if first.resolved else ENVIRONMENT.word),)
        case "getenvironmentvariables", _:
            call.add(Part("command", words_of("printenv"), scope.scene))
        case "setenvironmentvariable", [value, *target] if not target or target[0].text.lower() == "process":
            set_variable(call, first.text, value, scope)
        case "setenvironmentvariable", [value, _]:
            call.add(Part("command", (Word("setx"), first, value), scope.scene))
        case "getfolderpath", _ if first.text.lower() in _FOLDERS:
            return text(call.facts.home + _FOLDERS[first.text.lower()])
        case "getfolderpath", _:
            return (Value(variable(_FOLDER_VARIABLES.get(first.text.lower(), first.text), call, scope)),)
        case "expandenvironmentvariables", _:
            return made_from((Value(Word(re.sub(r"%(\w+)%", r"$\1", first.text), resolved=False)),))
        case _:
            return _as_itself(call, scope, "environment", name, arguments)
    return (Value(),)


def static_property(kind: str, name: str) -> Values:
    """A property of a type. A member of an enumeration is read as its name."""
    if re.search(r"(?:folder|target|option|mode|method|type|role)$", kind):
        return text(name)
    return (Value(),) if _PURE_TYPE.fullmatch(kind) or kind == "environment" else (_object(kind),)


def set_property(call: Call, scope: Scope, owner: Value, name: str, values: Values) -> None:
    """Setting a property gives a part only on a file, or on an object that can act outside the process."""
    is_harmless = name.lower() in ("securityprotocol", "timeout", "encoding") or _PURE_TYPE.fullmatch(owner.word.text)
    if owner.kind == "file":
        call.add(Part("command", (Word("touch"), as_argument(owner.word, "touch", call.facts)), scope.scene))
    elif owner.kind in ("type", "object") and not is_harmless:
        kind = owner.word.text if owner.kind == "type" else " ".join(owner.origin.makers[-1:])
        _as_itself(call, scope, kind, f"set {name}", [values])


@cmdlet("New-Object", "TypeName=ComObject ArgumentList=Args | Property | Strict")
def _new_object(it: Invocation) -> Values:
    arguments: list[Values] = [(value,) for value in (*it["ArgumentList"], *it.bound.rest)]
    kind = type_name(it.text("TypeName"))
    is_table = "Property" in it and _PURE_TYPE.fullmatch(kind)
    return it["Property"] if is_table else _construct(it.call, it.scope, kind, arguments)


def _construct(call: Call, scope: Scope, kind: str, arguments: list[Values]) -> Values:
    given = tuple(value for values in arguments for value in values)
    if kind in ("io.fileinfo", "io.directoryinfo"):
        return tuple(replace(value, kind="file") for value in given)
    if kind in _STREAMS and given and given[0].kind != "object" and not given[0].origin.makers:
        return made_from(_as_cmdlet(call, scope, _STREAMS[kind], arguments))
    if _PURE_TYPE.fullmatch(kind) or kind == "io.streamreader":
        return made_from(given)
    return _as_itself(call, scope, kind, "new", arguments) if given else (_object(kind),)


def _object(kind: str) -> Value:
    return Value(kind="object", origin=Stream((kind,)))


def _form_of(method: str, forms: dict[str, str]) -> str | None:
    return next((form for pattern, form in forms.items() if re.fullmatch(pattern, method)), None)


def _as_cmdlet(call: Call, scope: Scope, form: str, arguments: list[Values]) -> Values:
    name, *parameters = form.split()
    named = dict(zip((each for each in parameters if each[0] != "-"), arguments, strict=False))
    named |= {each[1:]: (TRUE,) for each in parameters if each[0] == "-"}
    given = {key: values for key, values in named.items() if as_word(values).text != "False"}
    return CMDLETS[name.lower()][2](Invocation(call, scope, name, Bound(given)))


def _as_itself(call: Call, scope: Scope, kind: str, name: str, arguments: list[Values]) -> Values:
    label = Word(f"{' '.join(kind.split('.')[-2:])} {name_in_words(name[:100])}".strip())
    words = (as_argument(word, "", call.facts) for values in arguments for word in words_in(values[:10]))
    unread = None if _LOOKS.fullmatch(name.lower()) else "what that .NET call does is not known"
    call.add(Part("code", (Word("dotnet:"), label, *words), scope.scene, unread))
    return (_object(kind),)
