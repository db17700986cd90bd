r"""One spelling for each path, whichever system the call is for and whichever the guard runs on.

A path is absolute and has forward slashes: `/home/me`, `C:/Users/me`, `//server/share`. Registry keys lie under
`/HKLM` and its kin, and Windows' devices under `/dev`. A Windows path keeps its case, so compare it by `folded`.
In WSL a drive keeps the name by which it opens there, `/mnt/c`.
"""

import posixpath
import re
from functools import lru_cache

from guardrail._util.lazy import lazy

USUAL_WINDOWS_HOME = "C:/Users/user"  # where a step does not tell
# The start of a path on a drive, as a regular expression. `/c` is a drive only above one of Windows' own folders.
DRIVE = r"(?:[A-Z]:|/mnt/[a-z](?=/|$)|/[a-z](?=/(?i:users|windows|program ?(?:files|data))\b))"

_HIVES = {
    "HKEY_LOCAL_MACHINE": "HKLM",
    "HKEY_CURRENT_USER": "HKCU",
    "HKEY_CLASSES_ROOT": "HKCR",
    "HKEY_USERS": "HKU",
    "HKEY_CURRENT_CONFIG": "HKCC",
}
_HIVE = "|".join([*_HIVES, *_HIVES.values()])
_FOLDERS = {
    **dict.fromkeys(("USERPROFILE", "HOME", "HOMEPATH"), "~"),
    **dict.fromkeys(("TEMP", "TMP"), "~/AppData/Local/Temp"),
    **dict.fromkeys(("ONEDRIVE", "ONEDRIVECONSUMER", "ONEDRIVECOMMERCIAL"), "~/OneDrive"),
    **dict.fromkeys(("SYSTEMDRIVE", "HOMEDRIVE"), "C:"),
    **dict.fromkeys(("SYSTEMROOT", "WINDIR"), "C:/Windows"),
    **dict.fromkeys(("PROGRAMFILES", "PROGRAMW6432"), "C:/Program Files"),
    **dict.fromkeys(("PROGRAMDATA", "ALLUSERSPROFILE"), "C:/ProgramData"),
    "APPDATA": "~/AppData/Roaming",
    "LOCALAPPDATA": "~/AppData/Local",
    "PROGRAMFILES(X86)": "C:/Program Files (x86)",
    "COMMONPROGRAMFILES": "C:/Program Files/Common Files",
    "PUBLIC": "C:/Users/Public",
    "COMSPEC": "C:/Windows/System32/cmd.exe",
}
_VARIABLE = lazy(r"(?i)%([a-z_][\w()]+)%|\$env:(\w+)|\$\{env:([\w()]+)\}")
_PLAINLY_WINDOWS = lazy(
    rf"""(?x) /?[A-Z]:(?:[\\/]|$) | /?[a-z]:(?:\\|/(?i:users|windows|program)) | /cygdrive/[a-z]\b
    | /[a-z]/(?i:users|windows|program\ ?(?:files|data))\b | \\\\[\w.?$@-]+\\[\w$] | \\\?\?\\
    | \.\.?\\(?:\.\.\\|\.?\w\w|\.\.$) | ~\\ | %[A-Za-z_][\w()]+%(?:[\\/%]|$) | \$\{{?(?i:env):
    | (?i: (?:{_HIVE})(?::|\\|$) | (?:cert|wsman|temp):(?:\\|$) | (?:[\w.]{{1,40}}\\)?(?:registry|filesystem):: )"""
)
_MORE_THAN_A_PATH = lazy(r'[\0\n;|<>="]| (?:[-/]\w|--|&)')
_ON_WINDOWS = lazy(rf"{DRIVE}|//|/HK[A-Z]+(?=/|$)")
_PROVIDER = lazy(r"(?i)^(?:[\w.]{1,40}/)?(?:registry|filesystem)::")
_LONG_FORM = lazy(r"(?i)^/(?:/[?.]|\?\?)/(?:(?=[a-z]:/)|unc(?=/)())")
_ON_A_DRIVE = lazy(
    r"(?i)/?([a-z]):(?=/|$)|(?:/mnt|/cygdrive)?/([a-z])(?=/|$)|//(?:localhost|127\.0\.0\.1)/([a-z])\$(?=/|$)"
)
_MOUNT = lazy(r"(/mnt|)/([a-z])(?=/|$)")
_SHARE = lazy(r"//[^/\s]+/[^/]+")
_STORE = lazy(rf"(?i)({_HIVE})(?::|(?=/|$))|(cert|wsman|temp):(?=/|$)")
_STREAM = lazy(r"(?i):[^:/]{0,255}:\$(?:DATA|INDEX_ALLOCATION)(?=/|$)")
_SHORT_NAME = lazy(r"(?i)(?<!:/users)/(?!(?:progra|head|main|master)~)[^/\s.~]{1,6}~\d{1,4}(?:\.\w{1,3})?(?=/|$)")
_LONGEST_CACHED = 500
_DEVICES = {"nul": "/dev/null", "con": "/dev/tty", "conout$": "/dev/tty", "conin$": "/dev/tty"}


def absolute(text: str, cwd: str | None, by_windows: bool = False) -> str | None:
    """The path that a word names in a folder, or None if that cannot be told. `by_windows`: Windows reads the word."""
    return (_absolute if len(text) > _LONGEST_CACHED else _cached_absolute)(text, cwd, by_windows)


def _absolute(text: str, cwd: str | None, by_windows: bool) -> str | None:
    if by_windows or is_read_by_windows(text, cwd):
        is_rooted = text[:1] == "\\" and text[1:2] not in "\\?" and cwd and cwd[1:2] == ":"  # on the current drive
        return _on_windows(from_windows(f"{(cwd or '')[:2]}{text}" if is_rooted else text, USUAL_WINDOWS_HOME), cwd)
    if not text.startswith("/") and (cwd is None or text.startswith("$")):
        return None
    return posixpath.normpath("/" + (text if text.startswith("/") else f"{cwd}/{text}").lstrip("/"))


_cached_absolute = lru_cache(2048)(_absolute)  # a decision asks about each word several times


def is_absolute(text: str) -> bool:
    """Whether a word names the same path in any folder."""
    return text.startswith("/") or (is_plainly_windows(text) and text[0] != ".") or text[1:3] == ":/"


def is_plainly_windows(text: str) -> bool:
    """Whether a word can only be meant as a Windows path, wherever it stands."""
    if not (":" in text or "\\" in text or "%" in text or text[2:3] == "/" or text.startswith("/cygdrive")):
        return False  # most words, at a fraction of the pattern's cost
    return bool(_PLAINLY_WINDOWS.match(text)) or ("::$" in text and bool(_STREAM.search(text)))


def is_one_windows_path(text: str) -> bool:
    """Plainly Windows, and not a command that starts with such a path."""
    return is_plainly_windows(text) and not _MORE_THAN_A_PATH.search(text)


def is_read_by_windows(text: str, cwd: str | None) -> bool:
    return (cwd is not None and (cwd[:1] != "/" or cwd[1:2] == "/")) or is_plainly_windows(text)


def has_short_name(path: str, known: tuple[str, ...]) -> bool:
    """Whether an 8.3 name such as `SSH~1` hides what a path names, below the folders that are known."""
    start = max((len(folder) for folder in known if folded(path).startswith(folded(folder))), default=0)
    return bool(_SHORT_NAME.search(path, start))


@lru_cache(1024)
def is_windows(path: str) -> bool:
    """Whether a path lies on a drive, on a share or in the registry, where case does not count."""
    return bool(_ON_WINDOWS.match(path))


@lru_cache(64)
def is_folder_on_windows(text: str) -> bool:
    """Whether a step's folder, as a host spells it, shows that the step runs on Windows itself."""
    return text[1:3] == ":/" or bool(_SHARE.match(text)) or (is_plainly_windows(text) and text[0] != ".")


def folded(path: str) -> str:
    """The same text for all spellings of a path."""
    return path.lower() if is_windows(path) else path


def parent(path: str) -> str:
    """The folder above. That of a root is the root."""
    folder = posixpath.dirname(path)
    return f"{folder}/" if len(folder) == 2 and folder[1] == ":" else folder


def windows_variable(name: str, home: str) -> str | None:
    """The usual value of one of Windows' variables that name a folder."""
    value = _FOLDERS.get(name.upper())
    if value and value.startswith("~/AppData") and not is_windows(home):
        return "/tmp" if value.endswith("Temp") else USUAL_WINDOWS_HOME + value[1:]
    return value and value.replace("~", home)


def inherited_variable(name: str, home: str) -> str | None:
    """The same, as Git Bash or Python would find it. Elsewhere, names such as `TMP` are a script's own."""
    is_inherited = is_windows(home) or name in ("USERPROFILE", "APPDATA", "LOCALAPPDATA")
    return windows_variable(name, home) if is_inherited and name.isupper() else None


def without_home_drive(text: str) -> str:
    """`%HOMEDRIVE%%HOMEPATH%` is the home folder, and so is `%HOMEPATH%` alone here."""
    return re.sub(r"(?i)(?:%HOMEDRIVE%|\$env:HOMEDRIVE)(?=%HOMEPATH|\$env:HOMEPATH)", "", text)


def from_windows(text: str, home: str) -> str:
    """A word that Windows reads as a path, with forward slashes, and with `~` and variables filled in.

    A relative path stays relative. An unknown variable becomes `$NAME`, as in a shell's word.
    """

    def value(found: re.Match[str]) -> str:
        name = found[found.lastindex or 0]
        return windows_variable(name, home) or f"${name}"

    text = _VARIABLE.sub(value, without_home_drive(text)).replace("\\", "/")
    text = _LONG_FORM.sub(lambda found: "/" * bool(found.lastindex), _PROVIDER.sub("", text))
    text = _STREAM.sub("", home + text[1:] if text.partition("/")[0] == "~" else text)
    if store := _STORE.match(text):
        name = store[0].rstrip(":").upper()
        return f"/{'tmp' if name == 'TEMP' else _HIVES.get(name, name)}{text[store.end() :]}"
    if text.startswith(("//./", "//?/")):
        return _DEVICES.get(text[4:].lower(), f"/dev/{text[4:].lower()}")
    if (drive := _ON_A_DRIVE.match(text)) and drive[1]:
        text = text.removeprefix("/")
        return text[0].upper() + text[1:]
    return _DEVICES.get(text.lower().removesuffix(":"), text)


def _on_windows(text: str, cwd: str | None) -> str | None:
    if text.startswith("$"):
        return None
    if text[1:2] == ":" and text[0].isalpha() and text[2:3] not in ("", "/"):  # from that drive's current folder
        return _on_windows(f"./{text[2:]}", cwd) if cwd and cwd[:2] == text[:2].upper() else None
    if drive := _ON_A_DRIVE.match(text):
        letter, mount = drive[drive.lastindex or 0].lower(), _MOUNT.match(cwd or "")
        is_mounted = mount and (mount[1] or mount[2] == letter)
        top, rest = f"{mount[1]}/{letter}" if mount and is_mounted else f"{letter.upper()}:", text[drive.end() :]
    elif share := _SHARE.match(text):
        top, rest = re.sub(r"(?i)^//wsl\$/", "//wsl.localhost/", share[0]), text[share.end() :]
    elif text.startswith("/"):
        top, rest = "", text
    elif cwd is None:
        return None
    else:
        start = _SHARE.match(cwd) or re.match(r"(?:[A-Z]:)?", cwd)
        top = start[0] if start else ""
        rest = f"{cwd[len(top) :]}/{text}"
    names = (name.rstrip(". ") or name.strip() for name in rest.split("/"))  # Windows drops these endings
    path = top + posixpath.normpath("/" + "/".join(filter(None, names)))
    return path if path == "/" or path[1:] == ":/" else path.removesuffix("/")
