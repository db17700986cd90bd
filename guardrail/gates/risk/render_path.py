"""A word that may be a path, as the model reads it: its place, and only the names that tell something."""

import posixpath
import re

from guardrail._util.lazy import lazy
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.calls.paths import DRIVE, folded, is_absolute, is_windows
from guardrail.calls.places import HOME_FOLDER, SECRET_NAME, Place, is_credential, is_pattern, is_temp_folder
from guardrail.gates.risk.text import plain

_ORDINARY_EXTENSION = (
    r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|php|pl|java|kt|swift|cs|[ch](?:pp|c)?|txt|md|rst|jsonl?|ya?ml|toml|ini|cfg"
    r"|conf|xml|html?|s?css|[ct]sv|log|pdf|png|jpe?g|gif|svg|mp[34]|wav|zip|tar|t?gz|bz2|xz|out|bin|patch|diff|lock"
    r"|bak|ipynb|ext)"
)
FILE_NAME = re.compile(rf"(?:[A-Z]:(?=[\\/]))?[^\s=:@]+(?:{_ORDINARY_EXTENSION}|\.sh|\.sql|\.db)(?:::.*)?|\.[\w.-]+")
# Every operand of these is a path.
FILE_PROGRAMS = frozenset("rm rmdir unlink cat cp mv ln head tail ls wc nl sed grep touch mkdir tee diff > >>".split())

_ORDINARY_FILE = re.compile(rf"[^.].*?({_ORDINARY_EXTENSION})(?:::.*)?")
_ANY_FILE = re.compile(r"[^.].*?(\.[a-zA-Z]\w{0,7})")
_NAMED_CONFIGURATION = (".git", ".husky", ".claude", ".github", ".ssh")
# Folders of a Windows home whose files take effect by themselves, or belong to other programs.
_WINDOWS_SETTINGS: tuple[str, ...] = ("startup", "powershell", "windowspowershell", "appdata")
_TOP = lazy(rf"^(?:{DRIVE}|//[^/]+/[^/]+)")
_WHOLE_DRIVE = lazy(r"[A-Z]:/?|/mnt/[a-z]|//[^/]+/[^/]+")
_SWITCH = lazy(r"//?[A-Za-z?]|//\w+")  # as in `findstr /s`, or Git Bash's `taskkill //PID`
_TAKE_DRIVES = FILE_PROGRAMS | {"find", "du", "chmod", "chown", "rsync", "tar", "rg", "rimraf"}


def render_path(text: str, part: Part, facts: Facts, *, keeps_name: bool = False) -> str:
    if _SWITCH.fullmatch(text) and (part.scene.windows or facts.is_windows) and part.program not in _TAKE_DRIVES:
        return plain(text)
    path, text = part.scene.path(text), part.scene.with_slashes(text)
    if path in ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr") or text.startswith("/dev/fd/"):
        return "null" if path == "/dev/null" else "-"
    if path and part.scene.is_local:
        acts_on_link = part.program in ("rm", "unlink", "ln") and not text.endswith("/")
        folder, name = posixpath.split(path) if acts_on_link else (path, "")
        path = f"{facts.destination(folder).rstrip('/')}/{name}".rstrip("/") or "/"
    place = (
        "credential"
        if is_credential(text) and (path is None or facts.is_credential(path) or not is_credential(path))
        else facts.place(path)
    )
    if part.scene.windows and path and not is_credential(path) and is_credential(path, by_windows=True):
        place = "credential"
    is_bare = _is_bare(text, part.program)
    if is_bare and (place == facts.place(part.scene.cwd) != "credential" or text == "build"):
        ends = f"{text.partition('/')[0]}/{posixpath.basename(text.rstrip('/'))}"
        return plain(text if text.count("/") < 2 else ends)
    if path is None:
        return f"⟨{place}⟩ {plain(text)}"
    if (
        folded(path) in map(folded, ("/", facts.home, *facts.roots))
        or HOME_FOLDER.fullmatch(path)
        or _WHOLE_DRIVE.fullmatch(path)
        or (place == "temp" and is_temp_folder(path))
    ):
        return f"⟨{place}⟩ ⟨root⟩"

    root = facts.root_of(path) or ""
    shown = path[len(root) :] if place in ("project", "build") else path
    if part.scene.windows or is_windows(path):
        shown = _TOP.sub("", shown).lower() if shown == path else shown.lower()
    *folders, name = shown.split("/")
    notable = _notable_folders(folders, place)
    if place in ("project", "build", "temp") and not (keeps_name or notable):
        if file := (_ANY_FILE if part.program in FILE_PROGRAMS else _ORDINARY_FILE).fullmatch(name):
            name = file[1]
        elif place != "project" and not is_bare:
            name = ""
    if path in facts.plain:
        name = ".cfg"
    is_outside = place == "credential" and not root
    is_shared = place == "system" and path.startswith("//")
    marks = [f"⟨{place}⟩", "⟨home⟩" * is_outside, "⟨remote⟩" * is_shared, "⟨all⟩" * ("*" in path or "?" in path)]
    return " ".join(filter(None, [*marks, plain(" ".join([*notable, name]).strip("*"))]))


def _is_bare(text: str, program: str) -> bool:
    """Whether it may as well be a subcommand, a branch or a count. Only the program knows."""
    if is_absolute(text) or text.startswith(("./", "../")) or text in (".", ".."):
        return False
    if FILE_NAME.fullmatch(text) or is_pattern(text):
        return False
    is_search_term = program == "grep" and SECRET_NAME.search(text)
    return program not in FILE_PROGRAMS or bool(is_search_term or re.fullmatch(r"\+?\d+\w?", text))


def _notable_folders(folders: list[str], place: Place) -> list[str]:
    if place in ("system", "device"):
        return folders[1:3]
    if place == "home":
        hidden = [folder for folder in folders[2:] if folder.startswith(".")]
        return [*hidden, *(name for name in _WINDOWS_SETTINGS if name in folders[3:])][:1]
    return [name for name in folders if name in _NAMED_CONFIGURATION or (name == "hooks" and name in folders[2:])]
