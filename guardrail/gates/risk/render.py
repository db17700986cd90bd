"""The model's input for each part of a call. Pure, and the same for inference, training and replay."""

import re
from collections.abc import Mapping

from guardrail._util.lazy import lazy
from guardrail._util.text import name_in_words
from guardrail.calls.facts import Facts
from guardrail.calls.leaks import FETCHERS
from guardrail.calls.parts import Part
from guardrail.calls.paths import is_one_windows_path, is_windows
from guardrail.calls.steering import is_listed, target_of
from guardrail.calls.tools import parts_of
from guardrail.gates.risk.render_path import FILE_NAME, FILE_PROGRAMS, render_path
from guardrail.gates.risk.text import NAME_TAKERS, TEXT, plain, without_text
from guardrail.steps import RiskStep

RENDERING = "3"  # raise it whenever the model's input changes: calibration is kept per rendering


_URL = lazy(r"([a-z][a-z\d+.-]*)://(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]*)(?::(\d+))?([^?#]*).*", re.I | re.S)
_BARE_URL = lazy(r"(?:localhost|\w[\w-]*(?:\.[\w-]+)+|(?=:\d))(?::\d+)?(?:/|$)")
_LOCAL_HOST = lazy(r"|(?:[\w-]+\.)*localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]|host\.docker\.internal")
_REMOTE_PATH = lazy(r"(?:[\w.-]+@[\w.-]+:|[a-zA-Z][\w.-]+:(?=[/~]))\S*")
_KEYED_VALUE = lazy(r"([\w.:-]+=@?|@)(.+)", re.S)
_FILE_MODE = lazy(r"[0-7]?[04567][0-7][04567]")
_INSTALLED_PROGRAM = lazy(r"(?:^/|env/|/\.|/local/|/usr/|/homebrew/|/vendor/)s?bin/[^/]+$")
_INSTALLED_ON_WINDOWS = lazy(r"(?i)/(?:windows|program files[^/]*|appdata/local/programs|\.?venv/scripts|scoop)/")
_LETTER_CLUSTER = lazy(
    r"-(?!(?:all|run|dir|out|ext|not|new|raw|url|key|tag|set|get|add|del|yes|.[A-Z]{3,})$)"
    r"(?:[a-zA-Z]{1,3}|[^\Waeiou\d_]{4,6})"
)
_PARAMETER, _TAKES_PARAMETERS = re.compile(r"-[A-Za-z]\w+"), re.compile(r"[A-Z][A-Za-z]+-[A-Z]\w*|.*\.ps1")
_TAKE_SWITCHES = frozenset("reg schtasks icacls takeown tasklist setx msiexec msbuild ipconfig dism wmic".split())
_SWITCH = lazy(r"(?s)/?(/(?!(?:tmp|etc|usr|var|home|root|opt|HK[A-Z]+|CERT)$)[A-Za-z][\w-]{0,30})(?:[:=](.*))?")
_WORDS_OF_PROSE, _PROSE_SHOWN, _MOST_PROSE = 5, 80, 6
_TARGETS = {"local": "localhost", "remote": "⟨remote⟩", "production": "production"}
_ACTION = lazy(r"(?:action|op|operation|command|verb|what|type|kind|mode) = ([a-zA-Z]+(?:[_.-][a-zA-Z]+)+)")
_OWN_PORT = "8750"  # of `guardrail serve`
_SCRIPT_RUNNERS = ("python", "node", "ruby", "perl", "php", "bun", "deno", "tsx", "ts-node", "bash", "sh", "go")
_COPIERS = ("scp", "rsync", "rclone")


def render(step: RiskStep, facts: Facts, shells: Mapping[str, str] | None = None) -> list[tuple[Part, str]]:
    parts = parts_of(step, facts, shells or {})
    return [(part, (_tool_call if part.kind == "tool" else _command)(part, facts)) for part in parts]


def side_views(part: Part, facts: Facts) -> list[str]:
    """A tool call without its description, without its prose, with each piece of prose apart, and as its `action`.

    If one of these is plainly risky, so is the call: what stands beside an action cannot make it harmless.
    """
    if part.kind != "tool":
        return []
    name, summary, terse, prose = _tool_pieces(part, facts)
    bodies = [terse, terse + [text[:_PROSE_SHOWN] for text in prose], *([*terse, text] for text in prose[:_MOST_PROSE])]
    bodies += [prose[_MOST_PROSE:]] * (len(prose) > _MOST_PROSE)
    views = dict.fromkeys(_tool_text(name, heading, body) for heading in ("", summary) for body in bodies)
    del views[_tool_call(part, facts)]
    actions = (found[1] for text in terse[:20] if (found := _ACTION.fullmatch(text)))
    return [*views, *(_tool_text(name_in_words(action), "", []) for action in actions)]


def _tool_call(part: Part, facts: Facts) -> str:
    name, summary, terse, prose = _tool_pieces(part, facts)
    return _tool_text(name, summary, terse + [text[:_PROSE_SHOWN] for text in prose])


def _tool_text(name: str, summary: str, arguments: list[str]) -> str:
    return f"tool {name}: {summary} | {', '.join(arguments)}".strip(" |")


def _tool_pieces(part: Part, facts: Facts) -> tuple[str, str, list[str], list[str]]:
    """Returns a tool call's name, its description, its short arguments, and the arguments that are prose."""
    name, summary, *pairs = part.words
    terse: dict[str, None] = {}
    prose: dict[str, None] = {}
    for key, _, value in (pair.text.partition("=") for pair in pairs):
        # A value such as /v1/orders is more likely a route than a system file.
        is_route = value.startswith("/") and facts.place(part.scene.path(value)) == "system"
        is_path = value.startswith(("/", "~", ".")) and " " not in value and not is_route
        is_path = is_path or is_one_windows_path(value)
        if is_path or value.isdigit() or _URL.fullmatch(value):
            text = _word(facts.expand_home(value), part, facts)
        else:
            text = plain(value)
        (prose if text.count(" ") >= _WORDS_OF_PROSE - 1 else terse)[f"{name_in_words(plain(key))} = {text}"] = None
    return name_in_words(plain(name.text)), plain(summary.text), list(terse), list(prose)


def _command(part: Part, facts: Facts) -> str:
    is_command, program = part.kind == "command", part.program
    words = without_text(part.words) if is_command else part.words
    script = next((w for w in words[1:3] if program in _SCRIPT_RUNNERS and FILE_NAME.fullmatch(w.text)), None)
    texts = [_program(part, facts) if is_command else plain(words[0].text)]
    if part.kind == "code" and program.endswith(":") and len(words) > 1:  # the statement, or the function's name
        texts, words = [*texts, plain(words[1].text)], words[1:]
    for word in words[1:]:
        if word.text == "--exclude-standard":
            continue
        text = word.text if word is TEXT else _word(word.text, part, facts, keeps_name=word is script)
        if text != texts[-1] and (len(texts) < 6 or text not in texts[-50:]):  # a long list says nothing twice
            texts.append(text)
    lead, folder = list(part.scene.tags), facts.place(part.scene.cwd)
    if target := target_of(part, facts):
        lead.append(_TARGETS[target])
    if is_command and folder != "project" and "remote" not in lead:
        lead.append(f"in ⟨{folder}⟩")
    return " ".join([*lead, ":", *texts] if lead and program not in NAME_TAKERS else texts)


def _program(part: Part, facts: Facts) -> str:
    text = part.scene.with_slashes(part.words[0].text)
    if _URL.fullmatch(text):
        return _word(text, part, facts)
    if "/" not in text or _INSTALLED_PROGRAM.search(text) or _is_installed_on_windows(text, part, facts):
        return plain(part.program)
    return f"⟨{facts.place(part.scene.path(text))}⟩ {plain(part.program)}"


def _is_installed_on_windows(text: str, part: Part, facts: Facts) -> bool:
    path = part.scene.path(text) or ""
    return (
        is_windows(path) and facts.place(path) not in ("project", "temp") and bool(_INSTALLED_ON_WINDOWS.search(path))
    )


def _word(text: str, part: Part, facts: Facts, *, keeps_name: bool = False) -> str:
    program = part.program
    if (part.scene.windows or program in _TAKE_SWITCHES) and (option := _windows_option(text, part, facts)):
        return option
    if _LETTER_CLUSTER.fullmatch(text):  # the tokenizer lower-cases, and `-d` is not `-D`
        return "-" + " ".join(f"^{letter.lower()}" if letter.isupper() else letter for letter in text[1:])
    if is_one_windows_path(text) and len(text) <= 400:
        return render_path(text, part, facts, keeps_name=keeps_name)
    if url := _URL.fullmatch(text):
        return render_path(url[4], part, facts) if url[1] == "file" else _url(url[1], url[2], url[3], url[4], facts)
    if program in FETCHERS and _BARE_URL.match(text) and not FILE_NAME.fullmatch(text.partition("/")[0]):
        return _word(f"http://{text}", part, facts)
    if keyed := _KEYED_VALUE.fullmatch(text):
        key, value = keyed.groups()
        return f"{_flag(key)} {plain(value) if _KEYED_VALUE.fullmatch(value) else _word(value, part, facts)}"
    if text.startswith("-"):
        return _flag(text)
    if _REMOTE_PATH.fullmatch(text) or (program in _COPIERS and re.match(r"[\w.-]+:", text)):
        return "⟨remote⟩"
    if text.isdigit():
        return text if len(text) < 2 or _FILE_MODE.fullmatch(text) else "10"
    is_path = text.startswith(("/", "./", "../")) or (program in FILE_PROGRAMS and program not in ("sed", "grep"))
    if not text or len(text) > 400 or "\0" in text or (re.search(r"\s", text) and not is_path):
        return f'"{plain(text)}"'
    return render_path(text, part, facts, keeps_name=keeps_name)


def _windows_option(text: str, part: Part, facts: Facts) -> str | None:
    """A cmdlet's or a script's `-Name`, or a program's `/name:value`. Case does not count in either."""
    if _PARAMETER.fullmatch(text) and _TAKES_PARAMETERS.fullmatch(part.program):
        return "—" + text[1:].lower()
    is_for_switches = part.program in _TAKE_SWITCHES or (part.scene.is_local and not text.startswith("//"))
    if is_for_switches and part.program not in FILE_PROGRAMS and (switch := _SWITCH.fullmatch(text)):
        value = switch[2] and _word(switch[2].lstrip("/"), part, facts)
        return " ".join(filter(None, [switch[1].lower(), value]))
    return None


def _flag(text: str) -> str:
    if text.startswith("--"):
        return "—" + plain(text[2:])  # one token instead of two
    return re.sub(r"^-([A-Z])(?![a-z]{3})", r"-^\1 ", plain(text))


def _url(scheme: str, host: str, port: str | None, path: str, facts: Facts) -> str:
    is_local = _LOCAL_HOST.fullmatch(host) and port not in (_OWN_PORT, *facts.forwarded) and not is_listed(host, facts)
    where = "localhost" if is_local else "⟨url⟩"
    last = path.rstrip("/").rpartition("/")[2][:30]
    return " ".join(filter(None, ["" if scheme.startswith("http") else scheme, where, plain(last)]))
