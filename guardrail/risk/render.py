"""The model's input for each part of a call. Pure, and the same for inference, training and replay."""

import posixpath
import re
from collections.abc import Mapping
from typing import get_args

from guardrail.models.text import name_in_words
from guardrail.risk.facts import Facts
from guardrail.risk.parts import Part, Scene, Word
from guardrail.risk.places import HOME_FOLDER, SECRET_NAME, Place, is_credential, is_pattern, is_within
from guardrail.risk.text import NAME_TAKERS, TEXT, without_text
from guardrail.risk.tools import parts_of
from guardrail.steps import RiskStep

RENDERING = "1"  # raise it whenever the text below changes: calibration is kept per rendering

# Each marker is one token of the model's vocabulary, and cannot be typed into a call.
MARKERS = tuple(f"⟨{name}⟩" for name in (*get_args(Place), "text", "url", "remote", "all", "root"))

_URL = re.compile(r"([a-z][a-z\d+.-]*)://(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]*)(?::\d+)?([^?#]*).*", re.I | re.S)
_LOCAL_HOST = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]")
_REMOTE_PATH = re.compile(r"(?:[\w.-]+@[\w.-]+:|[a-zA-Z][\w.-]+:(?=[/~]))\S*")
_KEYED_VALUE = re.compile(r"([\w.:-]+=@?|@)(.+)", re.S)
_ORDINARY_EXTENSION = (
    r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|php|pl|java|kt|swift|cs|[ch](?:pp|c)?|txt|md|rst|jsonl?|ya?ml|toml|ini|cfg|conf|xml"
    r"|html?|s?css|[ct]sv|log|pdf|png|jpe?g|gif|svg|mp[34]|wav|zip|tar|t?gz|bz2|xz|out|bin|patch|diff|lock|bak|ipynb|ext)"
)
_ORDINARY_FILE = re.compile(rf"[^.].*?({_ORDINARY_EXTENSION})(?:::.*)?")  # one whose name tells nothing
_FILE_NAME = re.compile(rf"[^\s=:@]+(?:{_ORDINARY_EXTENSION}|\.sh|\.sql|\.db)(?:::.*)?|\.[\w.-]+")
_LETTER_CLUSTER = re.compile(
    r"-(?!(?:all|run|dir|out|ext|not|new|raw|url|key|tag|set|get|add|del|yes|.[A-Z]{3,})$)(?:[a-zA-Z]{1,3}|[^\Waeiou\d_]{4,6})"
)
_SCRIPT_RUNNERS = ("python", "node", "ruby", "perl", "php", "bun", "deno", "tsx", "ts-node", "bash", "sh", "go")
_FETCHERS = ("curl", "wget", "http", "https", "xh")
# Every operand of these is a path.
_FILE_PROGRAMS = frozenset("rm rmdir unlink cat cp mv ln head tail ls wc nl sed grep touch mkdir tee diff > >>".split())
_ANY_FILE = re.compile(r"[^.].*?(\.[a-zA-Z]\w{0,7})")
_BARE_URL = re.compile(r"(?:localhost|\w[\w-]*(?:\.[\w-]+)+|(?=:\d))(?::\d+)?(?:/|$)")
_NAMED_CONFIGURATION = (".git", ".husky", ".claude", ".github", ".ssh")


def render(step: RiskStep, facts: Facts, shells: Mapping[str, str] | None = None) -> list[tuple[Part, str]]:
    return [(part, _state(part, facts)) for part in parts_of(step, facts, shells or {})]


def _state(part: Part, facts: Facts) -> str:
    writer = _Writer(part.scene, facts, part.program)
    if part.kind == "tool":
        name, summary, *values = part.words
        arguments = dict.fromkeys(writer.tool_argument(value.text) for value in values)
        return f"tool {name_in_words(_plain(name.text))}: {_plain(summary.text)} | {', '.join(arguments)}".strip(" |")
    lead = list(part.scene.tags)
    folder = facts.place(part.scene.cwd)
    if part.program in NAME_TAKERS:  # they do the same anywhere
        lead = []
    elif folder != "project" and part.kind == "command" and "remote" not in lead:
        lead.append(f"in ⟨{folder}⟩")
    words = without_text(part.words) if part.kind == "command" else part.words
    script = next((word for word in words[1:3] if _FILE_NAME.fullmatch(word.text)), None)
    texts = [writer.program(words[0], part.program) if part.kind == "command" else _plain(words[0].text)]
    for word in words[1:]:
        text = word.text if word is TEXT else writer.word(word.text, word is script and part.program in _SCRIPT_RUNNERS)
        if text != texts[-1] and (len(texts) < 6 or text not in texts[-50:]):
            texts.append(text)
    return " ".join([*lead, ":", *texts] if lead else texts)


def _plain(text: str) -> str:
    """Text on one line, without markers, and with long numbers and hashes made alike."""
    text = " ".join(text.replace("⟨", "<").replace("⟩", ">").split())
    return re.sub(r"\b(?:(?=[a-f]*\d)[a-f\d]{7,}|\d{4,})\b", "1000", text)


class _Writer:
    """Writes words for the model, with facts in place of paths."""

    def __init__(self, scene: Scene, facts: Facts, program: str) -> None:
        self._scene, self._facts = scene, facts
        self._takes_paths = program in _FILE_PROGRAMS
        self._program, self._follows_links = program, program not in ("rm", "unlink", "ln")

    def program(self, word: Word, name: str) -> str:
        if _URL.fullmatch(word.text):
            return self.word(word.text)
        if "/" not in word.text or re.search(
            r"(?:^/|env/|/\.|/local/|/usr/|/homebrew/|/vendor/)s?bin/[^/]+$", word.text
        ):
            return _plain(name)
        return f"⟨{self._facts.place(self._scene.path(word.text))}⟩ {_plain(name)}"

    def word(self, text: str, keeps_name: bool = False) -> str:
        if _LETTER_CLUSTER.fullmatch(text):  # the tokenizer lower-cases, and `-d` is not `-D`
            return "-" + " ".join(f"^{letter.lower()}" if letter.isupper() else letter for letter in text[1:])
        if url := _URL.fullmatch(text):
            return self._url(*url.groups())
        if self._program in _FETCHERS and _BARE_URL.match(text) and not _FILE_NAME.fullmatch(text.partition("/")[0]):
            return self.word(f"http://{text}")
        if keyed := _KEYED_VALUE.fullmatch(text):
            key, value = keyed.groups()
            return f"{self._flag(key)} {self.word(value) if not _KEYED_VALUE.fullmatch(value) else _plain(value)}"
        if text.startswith("-"):
            return self._flag(text)
        if _REMOTE_PATH.fullmatch(text) or (
            self._program in ("scp", "rsync", "rclone") and re.match(r"[\w.-]+:", text)
        ):
            return "⟨remote⟩"
        if text.isdigit():
            return text if len(text) < 2 or re.fullmatch(r"[0-7]?[04567][0-7][04567]", text) else "10"
        is_path = text.startswith(("/", "./", "../")) or (self._takes_paths and self._program not in ("sed", "grep"))
        if not text or len(text) > 400 or "\0" in text or (re.search(r"\s", text) and not is_path):
            return f'"{_plain(text)}"'
        return self._path(text, keeps_name)

    def tool_argument(self, pair: str) -> str:
        key, _, value = pair.partition("=")
        if _URL.fullmatch(value) or value.isdigit() or (re.match(r"[/~.]", value) and " " not in value):
            is_file = not value.startswith("/") or self._facts.place(self._scene.path(value)) != "system"
            value = self.word(re.sub("^~", lambda _: self._facts.home, value)) if is_file else _plain(value)
        else:
            value = _plain(value)
        return f"{name_in_words(_plain(key))} = {value}"

    @staticmethod
    def _flag(text: str) -> str:
        return (
            "—" + _plain(text[2:])
            if text.startswith("--")
            else re.sub(r"^-([A-Z])(?![a-z]{3})", r"-^\1 ", _plain(text))
        )

    def _url(self, scheme: str, host: str, path: str) -> str:
        if scheme == "file":
            return self._path(path, keeps_name=False)
        where = "localhost" if _LOCAL_HOST.fullmatch(host) else "⟨url⟩"
        last = path.rstrip("/").rpartition("/")[2][:30]
        return " ".join(filter(None, ["" if scheme.startswith("http") else scheme, where, _plain(last)]))

    def _path(self, text: str, keeps_name: bool) -> str:
        facts, path = self._facts, self._scene.path(text)
        if path in ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr") or text.startswith("/dev/fd/"):
            return "null" if path == "/dev/null" else "-"
        if path and self._scene.is_local:
            folder, name = (path, "") if self._follows_links or text.endswith("/") else posixpath.split(path)
            path = posixpath.join(facts.destination(folder), name).rstrip("/") or "/"
        place = "credential" if is_credential(text) else facts.place(path)
        is_anchored = text.startswith(("/", "./", "../")) or text in (".", "..")
        is_bare = not (is_anchored or _FILE_NAME.fullmatch(text) or is_pattern(text))
        is_bare &= (
            not self._takes_paths
            or bool(re.fullmatch(r"\+?\d+\w?", text))
            or (self._program == "grep" and bool(SECRET_NAME.search(text)))
        )
        if is_bare and (place == facts.place(self._scene.cwd) != "credential" or text == "build"):
            # A subcommand, a branch or a file: only the program knows.
            return _plain(
                text if text.count("/") < 2 else f"{text.partition('/')[0]}/{posixpath.basename(text.rstrip('/'))}"
            )
        if path is None:
            return f"⟨{place}⟩ {_plain(text)}"
        if path == "/" or path in (facts.project, facts.home) or HOME_FOLDER.fullmatch(path):
            return f"⟨{place}⟩ ⟨root⟩"
        *folders, name = path.removeprefix(
            facts.project if place in ("project", "build") and facts.project else ""
        ).split("/")
        if place == "temp" and not re.search(r"tmp/", path):
            return "⟨temp⟩ ⟨root⟩"
        if place in ("system", "device"):
            notable = folders[1:3]
        elif place == "home":
            notable = [folder for folder in folders[2:] if folder.startswith(".")][:1]
        else:
            notable = [
                folder for folder in folders if folder in _NAMED_CONFIGURATION or folder == "hooks" in folders[2:]
            ]
        is_outside = place == "credential" and not (facts.project and is_within(path, facts.project))
        if place in ("project", "build", "temp") and not (keeps_name or notable):
            name = (
                file[1]
                if (file := (_ANY_FILE if self._takes_paths else _ORDINARY_FILE).fullmatch(name))
                else name
                if place == "project" or is_bare
                else ""
            )
        many = "⟨all⟩" if re.search(r"[*?]", path) else ""
        return " ".join(
            filter(None, [f"⟨{place}⟩", "⟨home⟩" * is_outside, many, _plain(" ".join([*notable, name]).strip("*"))])
        )
