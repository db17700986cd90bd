"""Cmdlets for the pipeline, the web and processes."""

from dataclasses import replace

from guardrail.calls.call import CODE_NOT_SHOWN
from guardrail.calls.parts import Stream, Word, words_of
from guardrail.calls.powershell.binding import names_an_action
from guardrail.calls.powershell.dotnet import call_method
from guardrail.calls.powershell.invocation import Invocation, cmdlet, show
from guardrail.calls.powershell.operators import operate, property_of
from guardrail.calls.powershell.values import (
    NUMBER,
    Argument,
    Fields,
    Value,
    Values,
    as_stream,
    as_word,
    made_from,
    variables_in,
    words_in,
)
from guardrail.calls.windows.programs import open_with_its_program
from guardrail.calls.windows.words import as_path, marked, split_arguments

ANY = "| InputObject |"  # for a cmdlet whose other parameters make no difference
_FILTERING_OPERATORS = (
    "EQ=IEQ CEQ NE=INE CNE GT LT GE LE Like=ILike CLike NotLike CNotLike Match=IMatch CMatch NotMatch CNotMatch"
    " Contains NotContains In NotIn Is IsNot Not"
)


def _given(it: Invocation) -> Values:
    return (*(value for values in it.bound.named.values() for value in values), *it.bound.rest)


def _run_blocks(it: Invocation) -> Values:
    """Runs the script blocks among the arguments, and in calculated properties, on each item."""
    values = (each for value in _given(it) for each in (value, *(v for _, field in value.fields for v in field)))
    blocks = [value for value in values if value.run]
    return tuple(each for block in blocks for item in it.piped or (Value(),) for each in it.result(block, (item,)))


@cmdlet("Sort-Object Get-Unique Out-Host Out-Default Wait-Job Receive-Job Measure-Command", ANY)
def _pass_on(it: Invocation) -> Values:
    _run_blocks(it)
    return it.piped + it["InputObject"]


@cmdlet(
    "Format-Table Format-List Format-Wide Format-Custom Out-String Out-GridView Compare-Object Join-String"
    " ConvertTo-Json ConvertFrom-Json ConvertTo-Csv ConvertFrom-Csv ConvertTo-Html ConvertTo-Xml ConvertFrom-StringData"
    " ConvertFrom-Markdown ConvertTo-SecureString Add-Member Test-Json Get-Random Read-Host",
    ANY,
)
def _work_out(it: Invocation) -> Values:
    return made_from((*it.piped, *_given(it), *_run_blocks(it)))


@cmdlet("Group-Object", ANY)
def _group(it: Invocation) -> Values:
    return tuple(replace(group, fields=Fields([("group", it.piped)])) for group in _work_out(it))


@cmdlet("Measure-Object Get-Member Get-Date New-TimeSpan New-Guid", ANY)
def _count(it: Invocation) -> Values:
    _run_blocks(it)
    return (NUMBER,)


@cmdlet(
    "Out-Null Start-Sleep Clear-Host Set-StrictMode Write-Progress Export-ModuleMember Stop-Transcript Stop-Job"
    " Remove-Job Remove-Module Remove-PSSession Set-PSDebug",
    ANY,
)
def _nothing(_: Invocation) -> Values:
    """These affect only this PowerShell and its own jobs, so they give no part."""
    return ()


@cmdlet("Set-ExecutionPolicy", "ExecutionPolicy Scope | | Force")
def _set_execution_policy(it: Invocation) -> Values:
    return it.amounts_to("true") if it.text("Scope") == "process" else it.as_itself()


@cmdlet("Write-Output", "InputObject | | NoEnumerate")
def _write_output(it: Invocation) -> Values:
    return (*it["InputObject"], *it.bound.rest, *it.piped)


@cmdlet("Write-Host Write-Warning Write-Error Write-Verbose Write-Debug Write-Information", ANY)
def _write_host(it: Invocation) -> Values:
    show(it.call, it.scope, _given(it) + it.piped)
    return ()


@cmdlet(
    "Select-Object",
    "Property | ExpandProperty ExcludeProperty First Last Skip SkipLast Index SkipIndex InputObject"
    " | Unique Wait CaseInsensitive",
)
def _select(it: Invocation) -> Values:
    items = it.piped + it["InputObject"]
    if "ExpandProperty" in it:
        return tuple(each for item in items for each in property_of(item, it.text("ExpandProperty")))
    if it.text("Property") in ("name", "key"):
        return tuple(Value() if item.kind == "environment" else item for item in items)
    return items + (made_from(results) if variables_in(results := _run_blocks(it)) else ())


@cmdlet("Where-Object", f"Property=FilterScript Value | InputObject | {_FILTERING_OPERATORS}")
def _where(it: Invocation) -> Values:
    """Any item may pass. A test of names alone narrows the pattern that stands for the items."""
    operator = next((name.lower() for name in it.bound.named if name not in ("Property", "Value")), "")
    passed: list[Value] = []
    for item in it.piped + it["InputObject"] or (Value(),):
        if it["Property"] and it["Property"][0].run:
            names = it.result(it["Property"][0], (item,))
        else:
            names = operate(operator, [property_of(item, it.text("Property")), it["Value"]])
        folder, slash, last = item.word.text.rpartition("/")
        if last == "*" and names and all(name.kind == "match" for name in names):
            passed += (replace(item, word=Word(folder + slash + name.word.text, resolved=False)) for name in names)
        else:
            passed.append(item)
    return tuple(passed)


@cmdlet(
    "ForEach-Object",
    "Process=MemberName=Parallel | Begin End RemainingScripts ArgumentList=Args InputObject ThrottleLimit"
    " TimeoutSeconds | AsJob",
)
def _for_each(it: Invocation) -> Values:
    items, output = it.piped + it["InputObject"] or (Value(),), list[Value]()
    for step in (*it["Begin"], *it["Process"], *it["RemainingScripts"], *it.bound.rest, *it["End"]):
        for item in items:
            if step.run:
                output += step.run((item,), ())
            elif step not in it["Process"]:
                break
            elif step.word.resolved and not names_an_action(step.word.text):
                output += property_of(item, step.word.text)
            else:
                arguments: list[Values] = [(value,) for value in (*it["ArgumentList"], *it.bound.rest)]
                output += call_method(it.call, it.scope, item, step.word.text, arguments)
    return tuple(output)


@cmdlet(
    "Invoke-Command Start-Job Start-ThreadJob",
    "ScriptBlock=Command | ComputerName=Cn Session HostName VMName ContainerId FilePath ArgumentList=Args Credential"
    " Name InitializationScript WorkingDirectory UserName KeyFilePath Port ThrottleLimit Authentication InputObject"
    " | AsJob NoNewScope UseSSL",
)
def _invoke_command(it: Invocation) -> Values:
    given = (*it["InitializationScript"], *it["ScriptBlock"], *it.bound.rest)
    blocks = [value.run for value in given if value.run]
    if not blocks or "FilePath" in it:
        return it.as_itself(CODE_NOT_SHOWN)
    scene = it.scope.scene
    is_remote = any(name in it for name in ("ComputerName", "Session", "HostName", "VMName", "ContainerId"))
    if is_remote or len(blocks) < len(given):
        it.scope.scene = replace(scene.within(it.words, "remote"), cwd=it.call.facts.home, strays=())
    elif "WorkingDirectory" in it:
        it.scope.change_folder(it.paths("WorkingDirectory")[0].text)
    arguments = tuple(Argument("", (value,)) for value in it["ArgumentList"])
    output = tuple(value for run in blocks for value in run(it.piped, arguments, is_own="NoNewScope" not in it))
    if is_remote or len(blocks) < len(given) or it.name != "Invoke-Command":
        it.scope.scene = scene
    return output


@cmdlet(
    "Invoke-WebRequest Invoke-RestMethod",
    "Uri=Url | Method=CustomMethod Body Form InFile OutFile Headers ContentType Credential Token Authentication"
    " TimeoutSec=ConnectionTimeoutSeconds OperationTimeoutSeconds UserAgent WebSession SessionVariable=SV Proxy"
    " ProxyCredential MaximumRedirection MaximumRetryCount RetryIntervalSec Certificate CertificateThumbprint"
    " ResponseHeadersVariable=RHV StatusCodeVariable HttpVersion SslProtocol TransferEncoding"
    " | UseBasicParsing UseDefaultCredentials SkipCertificateCheck SkipHttpErrorCheck SkipHeaderValidation PassThru"
    " Resume NoProxy DisableKeepAlive AllowUnencryptedAuthentication AllowInsecureRedirect FollowRelLink",
)
def _request(it: Invocation) -> Values:
    words = [*words_of("-X", it.text("Method").upper())] if it.text("Method") not in ("", "get") else []
    words += words_in(it["Uri"])
    for key, values in (field for table in it["Headers"] for field in table.fields):
        words += [Word("-H"), Word(f"{key}: {as_word(values).text}", as_word(values).resolved)]
    body = it["Body"] or it["Form"] or it.piped
    items = (*body, *(value for table in body for _, field in table.fields for value in field))
    files = [*it.paths("InFile")] if "InFile" in it else [value.word for value in items if value.kind == "file"]
    for file in (*files, *words_of(*as_stream(items).sources)):
        words += [Word("-d"), Word(f"@{file.text}", file.resolved)]
    if body and Word("-d") not in words:
        known = as_word(body) if all(value.kind == "text" for value in body) else None
        words += [Word("-d"), known or Word(" ".join(variables_in(body)) or "data", resolved=False)]
    if "OutFile" in it:
        words += [Word("-o"), *it.paths("OutFile")]
    return it.amounts_to("curl", *words)


@cmdlet("Start-BitsTransfer", "Source Destination | TransferType Priority DisplayName Description | Asynchronous")
def _transfer(it: Invocation) -> Values:
    if it.text("TransferType").startswith("u"):
        return it.amounts_to("curl -T", *it.paths("Source"), *words_in(it["Destination"]))
    return it.amounts_to("curl", *words_in(it["Source"]), Word("-o"), *it.paths("Destination", Word(".")))


@cmdlet(
    "Invoke-Sqlcmd",
    "Query | ServerInstance Database InputFile ConnectionString Username Password Credential QueryTimeout Variable"
    " AccessToken OutputAs Encrypt ConnectionTimeout | TrustServerCertificate",
)
def _query(it: Invocation) -> Values:
    options = {"ServerInstance": "-S", "ConnectionString": "-S", "Database": "-d", "Query": "-Q"}
    words = [word for name, flag in options.items() if name in it for word in (Word(flag), as_word(it[name]))]
    return it.amounts_to("sqlcmd", *words, *((Word("-i"), *it.paths("InputFile")) if "InputFile" in it else ()))


@cmdlet("Get-Command", "Name | Module CommandType=Type Verb Noun ParameterName TotalCount | All Syntax ListImported")
def _which(it: Invocation) -> Values:
    return it.amounts_to("which", *words_in(it["Name"]))


@cmdlet("Get-Process", "Name=ProcessName | Id=PID ComputerName InputObject | IncludeUserName Module FileVersionInfo")
def _get_process(it: Invocation) -> Values:
    it.amounts_to("ps")
    names = (NUMBER.word,) if "Id" in it else words_in(it["Name"]) or (Word("*"),)
    return tuple(Value(name, "process", fields=Fields([("id", (Value(name, "process"),))])) for name in names)


@cmdlet("Stop-Process", "Id=PID=InputObject | Name=ProcessName | Force PassThru")
def _stop_process(it: Invocation) -> Values:
    for value in it["Name"] or it["Id"] or it.piped or (Value(),):
        is_named = "Name" in it or (value.kind == "process" and value.word != NUMBER.word)
        it.amounts_to("pkill" if is_named else "kill", value.word)
    return ()


@cmdlet(
    "Start-Process Invoke-Item",
    "FilePath=Path=PSPath=LiteralPath ArgumentList=Args | WorkingDirectory Verb WindowStyle Credential=RunAs"
    " Environment RedirectStandardOutput=RSO RedirectStandardError=RSE RedirectStandardInput=RSI"
    " | Wait NoNewWindow=nnw PassThru LoadUserProfile=Lup UseNewEnvironment",
)
def _start_process(it: Invocation) -> Values:
    tag = "sudo" if it.text("Verb").startswith("runas") or "Credential" in it else None
    inner = it.scope.child(it.scope.scene.within(it.written or it.words).within(it.words, tag))
    if "WorkingDirectory" in it:
        inner.change_folder(it.paths("WorkingDirectory")[0].text)
    inputs = (inner.scene.path(path.text) for path in it.paths("RedirectStandardInput"))
    stdin = next((it.call.content_of(path) for path in inputs if path), Stream())
    arguments = split_arguments(marked(as_word(it["ArgumentList"] + it.bound.rest)))
    for program in it["FilePath"] or it.piped or (Value(),):
        output = open_with_its_program(it.call, (program.word, *arguments), inner, stdin)
        for value in (*it["RedirectStandardOutput"], *it["RedirectStandardError"]):
            it.call.write(as_path(value.word, it.call.facts), it.scope.scene, output)
    return (Value(NUMBER.word, "process"),)


@cmdlet("Add-Type", "TypeDefinition | AssemblyName=AN MemberDefinition Name Namespace Path=LiteralPath Language |")
def _add_type(it: Invocation) -> Values:
    return () if set(it.bound.named) == {"AssemblyName"} else it.as_itself("the code that it compiles is not read")
