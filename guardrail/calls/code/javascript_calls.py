"""What a JavaScript call does outside the process or the page."""

import posixpath
import re
from dataclasses import replace

from guardrail.calls.call import CODE_NOT_SHOWN, Call, Scope
from guardrail.calls.code import actions
from guardrail.calls.code.values import Value, joined, variable, word_of
from guardrail.calls.parts import Part, Stream, Word, words_of
from guardrail.calls.places import is_credential

_GLOBAL_OBJECTS = ("window", "globalThis", "global", "self", "top")
_PURE_ROOTS = frozenset(
    """$ @jest/globals @testing-library/react AbortController Array ArrayBuffer BigInt Blob Boolean Buffer CSS
    CustomEvent DOMParser Date Error Event FormData Headers Intl JSON KeyboardEvent Map Math MouseEvent MutationObserver
    Number Object Promise Proxy Reflect RegExp Set String Symbol TextDecoder TextEncoder TypeError URL URLSearchParams
    Uint8Array WeakMap assert atob btoa buffer chai cheerio console crypto dayjs describe document events expect
    getComputedStyle history io it jQuery jest js-yaml local location lodash moment navigator os path perf_hooks
    performance process querystring react readline semver stream supertest test typescript url util vi vitest yaml zlib
    zod""".split()
)
_PURE_METHODS = frozenset(
    """access accessSync add addEventListener afterAll afterEach alert at beforeAll beforeEach bind blur catch charAt
    charCodeAt clearInterval clearTimeout close closest concat contains decodeURIComponent dispatchEvent
    encodeURIComponent end endsWith entries every exists existsSync fill filter finally find findIndex flat flatMap
    focus forEach getAttribute getBoundingClientRect getSelection has hasOwnProperty includes indexOf isDirectory isFile
    isNaN join json keys lastIndexOf localeCompare lstatSync map match matchAll matchMedia matches on once padEnd
    padStart parseFloat parseInt pipe pop push querySelector querySelectorAll realpathSync reduce repeat replace
    replaceAll requestAnimationFrame reverse scrollBy scrollIntoView scrollTo setInterval setRequestHeader setTimeout
    shift slice some sort splice split startsWith stat statSync structuredClone substr substring test text then toFixed
    toISOString toLocaleString toLowerCase toString toUpperCase trim trimEnd trimStart unshift values verbose""".split()
)
_LEAVES_THE_PAGE = ("click", "submit", "requestSubmit", "kill", "readText", "register", "unregister")
_STORES = ("localStorage", "sessionStorage", "cookieStore", "indexedDB")
_FILE_MODULE = re.compile(r"(?:fs|fs-extra|graceful-fs|Deno|Bun|shelljs)\.(\w+?)(?:Sync)?")
_AS_COMMANDS = {
    **dict.fromkeys(("readFile", "readTextFile", "createReadStream", "readJson", "file", "cat"), "cat"),
    **dict.fromkeys(("rm", "unlink"), "rm"),
    **dict.fromkeys(("remove", "emptyDir"), "rm -r"),
    **dict.fromkeys(("rename", "move", "mv"), "mv"),
    **dict.fromkeys(("copyFile", "copy", "cp"), "cp"),
    **dict.fromkeys(("mkdir", "ensureDir", "mkdirp"), "mkdir"),
    "rmdir": "rmdir",
    "symlink": "ln -s",
    "truncate": "truncate -s 0",
}
_WRITERS = ("writeFile", "writeTextFile", "createWriteStream", "outputFile", "writeJson", "write", "appendFile")
_RUNS = re.compile(
    r"(?:child_process\.|shelljs\.|Bun\.|execa\.)?(?:exec|execFile|spawn|execa|execaCommand)(?:Sync)?|(?:zx|bun|Bun|execa)\.\$"
)
_HTTP_CLIENT = re.compile(
    r"(?:fetch|node-fetch|undici\.\w+|Request|(?:axios|got|ky|superagent|https?|\$|jQuery|(?:page)?\.request)(?:\.create)?)"
    rf"(?:\.(?P<method>{'|'.join(actions.HTTP_METHODS)}|request|ajax))?"
)
_EVALUATORS = re.compile(r"eval|Function|vm\.(?:run\w+|Script)")


def module(name: str) -> Value:
    name = name.removeprefix("node:").removesuffix("/promises").removesuffix("/strict")
    if name.endswith(".json"):
        return Value("JSON")
    return Value(posixpath.basename(name).partition(".")[0] or "project" if name.startswith((".", "/")) else name)


def global_value(scope: Scope, name: str) -> Value:
    if name in ("__dirname", "__filename") and scope.scene.script:
        script = scope.scene.script
        return Value(words=words_of(script if name == "__filename" else posixpath.dirname(script) or "."))
    return Value(words=words_of(".")) if name == "__dirname" else Value("local" if name == "this" else name)


def member(call: Call, scope: Scope, owner: Value, key: str) -> Value:
    if owner.origin == "Object" and (known := owner.field(key)):
        return known
    if key in ("promises", "default"):
        return owner
    origin = key if owner.origin in _GLOBAL_OBJECTS else f"{owner.origin}.{key}"[-200:]
    if origin in ("process.env", "Bun.env", "Deno.env"):
        return Value("os.environ")
    if owner.origin == "os.environ" and key not in ("get", "toObject"):
        return variable(call.facts.home, key)
    if owner.origin == "process.argv" and key.isdecimal() and len(key) < 4:
        return Value(words=(scope.arguments or ())[max(int(key) - 1, 0) :][:1])
    if key == "cookie" and owner.origin.endswith(("document", "Document")):
        call.add(Part("code", words_of("script:", "document cookie"), scope.scene))
    elif owner.origin in _STORES[:2] and not re.fullmatch(r"\w+Item|clear|key|length", key):
        call.add(Part("code", words_of("script:", f"{owner.origin} getItem {key}"), scope.scene))
    return replace(owner, origin=origin)


def act(call: Call, scope: Scope, function: Value, arguments: list[Value]) -> Value:
    """Adds the parts, if any, that a call amounts to, and returns its value."""
    scene, name = scope.scene, function.origin
    root, method = name.partition(".")[0], name.rpartition(".")[2]
    first, second = [*arguments, Value(), Value()][:2]
    for store in (value.origin for value in arguments if value.origin in _STORES):
        call.add(Part("code", words_of("script:", f"{store} all"), scene))
    if known := _derived(call, scope, function, arguments) or actions.connected(function, arguments):
        return known
    if (on_files := _FILE_MODULE.fullmatch(name)) and (result := _on_a_file(call, scope, on_files[1], arguments)):
        return result
    if root in ("rimraf", "del"):
        return actions.on_files(call, scene, "rm -r", arguments)
    if _RUNS.fullmatch(name) and arguments:
        options = arguments[-1]
        words = (*(first.words or [word_of(first)]), *(second.words if second.items is not None else ()))
        actions.run(call, scope, words, options.field("cwd"), options.field("input"))
        return Value("io.process")
    if _request(call, scope, function, arguments):
        return Value("io.http")
    if _EVALUATORS.fullmatch(name) or (name == "import" and "://" in word_of(first).text):
        code = word_of(arguments[-1] if name == "Function" and arguments else first)
        if code.resolved and name != "import" and not first.origin:
            call.read("javascript", code.text, scope)
        else:
            call.add_unread(f"{name}({first.origin})", scene, CODE_NOT_SHOWN)
    elif name == "process.chdir":
        scope.change_folder(word_of(first).text)
    elif root == "console" or name.startswith("process.std"):
        actions.show(call, scene, arguments)
    elif root in _STORES:
        key = word_of(first).text[:40] if first.words and word_of(first).resolved else ""
        call.add(Part("code", words_of("script:", f"{root} {method} {key}".strip()), scene))
    elif method in _LEAVES_THE_PAGE and root in ("", "document", "$", "jQuery", "process", "navigator"):
        call.add(Part("code", words_of("script:", f"{'process' if method == 'kill' else 'document'} {method}"), scene))
    elif root.partition("#")[0] in _PURE_ROOTS or method in _PURE_METHODS or re.fullmatch(r"[A-Z][a-z]\w*", method):
        pass
    elif name and not actions.query(call, scene, function, [first.field("text", "sql") or first]):
        actions.library_call(call, scene, "script:", function, arguments)
    return Value(name, fields=function.fields)


def _derived(call: Call, scope: Scope, function: Value, arguments: list[Value]) -> Value | None:
    """The value of a call that only computes a name, a text or a path."""
    name, first = function.origin, [*arguments, Value()][0]
    if name in ("require", "import") and "://" not in word_of(first).text:
        if is_credential(word_of(first).text):
            return actions.on_files(call, scope.scene, "cat", arguments)
        return module(word_of(first).text)
    if name in ("path.join", "path.resolve") and arguments:
        return joined(arguments, "/")
    if name in ("os.homedir", "os.tmpdir", "process.cwd"):
        return Value(words=words_of({"os.homedir": call.facts.home, "os.tmpdir": "/tmp"}.get(name, ".")))
    if name.startswith("document.") and re.search(r"type=.?password", word_of(first).text):
        return Value("document.password")
    if name == "os.environ.get":
        return variable(call.facts.home, word_of(first).text)
    if name in ("util.promisify", "Array.from", "JSON.stringify", "String", "Object.entries", "Object.values"):
        return first
    if name == ".join" and function.items is not None:
        return Value(words=(Word(word_of(first).text.join(w.text for w in function.words)[:10_000], False),))
    return None


def _on_a_file(call: Call, scope: Scope, method: str, arguments: list[Value]) -> Value | None:
    path, content = [*arguments, Value(), Value()][:2]
    if method in _WRITERS:
        flag = arguments[-1].field("flag", "flags") if arguments else None
        append = method == "appendFile" or bool(flag and "a" in word_of(flag).text)
        actions.write(call, scope.scene, word_of(path), "node", append=append)
        if word_of(content).resolved and not append:
            call.remember(word_of(path), scope.scene, Stream(text=word_of(content).text))
        return Value("io.file")
    if method in ("readdir", "mkdtemp"):
        return Value("Array", (Word("*", resolved=False),) if method == "readdir" else (word_of(path),))
    if not (command := _AS_COMMANDS.get(method)):
        return None
    if word_of(path).text in ("0", "/dev/stdin"):
        return Value(actions.FILE_CONTENT)
    if word_of(path).is_flag:  # shelljs
        command, arguments = f"{command} {word_of(path).text}", arguments[1:]
    elif command in ("rm", "rmdir", "cp") and any(value.field("recursive") for value in arguments):
        command = "cp -r" if command == "cp" else "rm -r"
    return actions.on_files(call, scope.scene, command, arguments)


def _request(call: Call, scope: Scope, function: Value, arguments: list[Value]) -> bool:
    name, (first, second) = function.origin, [*arguments, Value(), Value()][:2]
    if name == "XMLHttpRequest.open":
        actions.request(call, scope, word_of(first).text, second, None)
    elif name == "navigator.sendBeacon":
        actions.request(call, scope, "post", first, second)
    elif name == "XMLHttpRequest.send" or first.origin == "io.http":
        return name in ("XMLHttpRequest.send", "fetch")
    elif (client := _HTTP_CLIENT.fullmatch(name)) and arguments and name not in ("$", "jQuery"):
        options = first if first.origin == "Object" else second
        stated = options.field("method", "type") or Value(words=words_of("get"))
        is_hidden = len(arguments) > 1 and second.origin != "Object" and not second.origin.startswith("local#")
        method = client["method"] if client["method"] in actions.HTTP_METHODS else None
        body = second if method in ("post", "put", "patch") and arguments[1:] else options.field("body", "data", "json")
        host = first.field("hostname", "host")
        url = joined([Value(words=words_of("https://")), host], "") if host else first.field("url") or first
        actions.request(call, scope, method or ("post" if is_hidden else word_of(stated).text), url, body)
    else:
        return False
    return True
