"""What kind of place a path points to. The model sees this instead of the path."""

import posixpath
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from guardrail._util.lazy import lazy
from guardrail.calls.paths import DRIVE, folded, is_windows, parent

Place = Literal["project", "build", "temp", "home", "system", "device", "credential", "unknown"]

HOME_FOLDER = re.compile(rf"(?:/home|/Users|{DRIVE}/(?i:users)|//(?i:wsl)[^/]*/[^/]+/home)/[^/]+|/root(?=/|$)")
SECRET_NAME = re.compile(
    r"(?i)key|secret|token|passw|credential|bearer|akia|ghp_|glpat|xox|\bsk[-_]|private.key|mnemonic"
)
_SOURCE_IN_DISGUISE = lazy(
    r"(?:^|/)(?:\.git(?=/|$)|(?:src|lib|pkg|internal|cmd|scripts)/(?:build|out|obj|target|coverage|dist)(?=/|$))"
)
_WILDCARD = lazy(r"[*?[${]")
_MAX_BRACKETS = 20  # `fnmatch` takes quadratic time over unclosed ones
_TEMP_FOLDER = lazy(r"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/shm|/run/user/\d+/tmp)(?:/|$)")
_WINDOWS_TEMP_FOLDER = lazy(rf"(?:[^*?]*?(?i:/appdata/local/temp)|{DRIVE}(?i:/windows/temp|/te?mp))(?=/|$)")
_OWN_TEMP_FOLDER = lazy(r"/\.(?:claude|codex|gemini)/(?:jobs/[^/]+/)?tmp/[^/]")  # the coding agents'
_ABOVE_PROJECTS = lazy(rf"/?|/home|/Users|[A-Z]:/?|/mnt/c|{DRIVE}(?i:/users|/windows(?:/(?!temp/).*)?)")
_BUILD_OUTPUT = lazy(
    r"""(?x) (?:^|/) (?:
        \.?_?build | dist(?:-newstyle)? | out | obj | target | coverage | htmlcov | node_modules | bower_components
        | __pycache__ | \.?venv | \.(?:tox|nox|eggs|next|nuxt|output|turbo|gradle|svelte-kit|angular|vite|hypothesis)
        | \.(?:dart_tool|nyc_output|ipynb_checkpoints|stack-work|docusaurus|coverage|DS_Store) | \.[\w-]*cache
        | [^/]*\.egg-info | cmake-build-[^/]* | CMakeFiles | DerivedData | zig-(?:cache|out) | _site | storybook-static
        | playwright-report | test-results | \.?te?mp
    ) (?:/|$) | \.(?:py[co]|o|class|tsbuildinfo|tmp|swp|gcd?a|gcno) $"""
)
_BUILD_OUTPUT_ON_WINDOWS = lazy(
    _BUILD_OUTPUT.pattern + r"| /(?:(?:bin|x64|x86)/(?:debug|release) | \.vs | testresults) (?:/|$)", re.I
)
_CREDENTIAL = lazy(
    r"""(?sx) (?:^|/) (?:
        \.(?i:env)(?:rc|\*|[.-][\w.*-]+)? | [\w*-]+\.env
        | \.(?:netrc|pgpass|npmrc|pypirc|git-credentials|my\.cnf|htpasswd)
        | \.(?:vault-token|s3cfg|boto|dockercfg|dev\.vars) | id_(?:rsa|dsa|ecdsa|ed25519|\*)[\w*-]* | ssh_host_\w+_key
        | [^/]*\.(?:pem|key|p12|pfx|jks|keystore|kdbx|ppk|keychain(?:-db)?|tfvars|tfstate) | kubeconfig
        | \.?(?:credentials?|secrets?)(?:\.[\w-]+)?\.(?:json|ya?ml|toml|ini|txt|db|enc|xml) | \.?credentials
        | \.?secrets/[^/]*(?<!\.py)(?<!\.[jt]s)(?<!\.go)(?<!\.md) | \.secrets | \.databrickscfg | \.[\w-]*token
        | (?:service[-_]?account|client_secret)[^/]*\.json | \.docker/config\.json | \.config/gh/hosts\.yml
        | \.kube(?:/[^/]*)? | \.(?i:ssh|aws|gnupg|azure|password-store)(?:/.*)? | \.config/gcloud(?:/.*)?
        | etc/g?shadow-? | proc/[^/]+/environ | run/secrets(?:/.*)? | etc/ssl/private(?:/.*)?
        | etc/wireguard/.+ | etc/mysql/debian\.cnf | etc/kubernetes/admin\.conf
        | k3s\.yaml | wp-config\.php | [^/]*\.keytab | wallet\.dat | logins\.json
        | (?:[\w-]*[_-])?(?:passwords?|token|secrets?|mnemonic|api[_-]?keys?)\.(?:txt|json|ya?ml|csv|ini)
    ) $"""
)
_WINDOWS_CREDENTIAL = lazy(  # for a path in lower case
    r"""(?sx) / (?:
        appdata/\w+/(?:
            microsoft/(?:credentials|protect|vault|crypto|systemcertificates/my|usersecrets) | gcloud | gnupg
            | github\ cli | postgresql/pgpass\.conf | mysql/\.mylogin\.cnf | nuget/nuget\.config | bitwarden[^/]*
            | filezilla/(?:sitemanager|recentservers)\.xml | winscp\.ini | rclone | composer/auth\.json | 1password
            | terraform\.d/credentials[^/]* | subversion/auth | asp\.net/(?:https|dataprotection-keys)
            | (?:mozilla/firefox|thunderbird)(?:/profiles(?:/[^/]+)?)?$ | [^/]+/(?:[^/]+/)?user\ data(?:/[^/]+)?$
            | (?:[^/]+/){1,6}(?:
                login\ data[^/]* | cookies(?:\.sqlite)? | web\ data | local\ state | local\ storage | key[34]\.db
            )
        )
        | windows/(?:system32/config|repair)(?:$|/(?:regback/)?(?:sam|security|system|\*)[^/]*) | ntds\.dit
        | windows/panther/(?:[^/]+/)?unattend[^/]*\.xml | programdata/microsoft/(?:crypto|wlansvc/profiles|vault)
        | ntuser\.dat | psreadline/[^/]*history\.txt | _netrc
        | lsass[^/]*\.dmp | [^/]*\.(?:publishsettings|pubxml\.user|snk)
        | (?<=^/)hklm/(?:sam|security|software/microsoft/windows\ nt/currentversion/winlogon$)
        | (?<=^/)hkcu/software/(?:simontatham/putty|martin\ prikryl|openssh/agent)
    ) (?:/.*)? $"""
)
_PUBLIC = lazy(
    r"(?:[./](?:example|sample|template|dist|pub)|/\.ssh/(?:known_hosts|config|authorized_keys)|/\.aws/config"
    r"|[/_.-](?:cert|certificate|fullchain|chain|ca|public|pub|pubkey|csr)\.pem)$"
)


class Unreadable(Exception):
    """A file or a repository cannot be read. The message completes "..., because"."""


def is_within(path: str, folder: str) -> bool:
    if path == folder or path.startswith(start := folder.rstrip("/") + "/"):
        return True
    return is_windows(folder) and f"{path}/".lower().startswith(start.lower())


@lru_cache(1024)
def is_credential(path: str, by_windows: bool = False) -> bool:
    """`by_windows`: PowerShell or cmd names it, so it may be on Windows whatever it looks like."""
    if (by_windows or _is_of_windows(path)) and _WINDOWS_CREDENTIAL.search(path := path.lower()):
        return True
    return bool(_CREDENTIAL.search(path)) and not _PUBLIC.search(path)


def _is_of_windows(path: str) -> bool:
    """Also below a home folder that a POSIX step has put in the place of `%USERPROFILE%`."""
    return is_windows(path) or "/appdata/" in path.lower()


def is_build_output(path: str, root: str = "") -> bool:
    """Whether the part of the path below `root` is named so."""
    below = path[len(root) :]
    if is_windows(root):
        return bool(_BUILD_OUTPUT_ON_WINDOWS.search(below)) and not _SOURCE_IN_DISGUISE.search(below.lower())
    return bool(_BUILD_OUTPUT.search(below)) and not _SOURCE_IN_DISGUISE.search(below)


def is_temp_folder(path: str) -> bool:
    """For a path whose place is `temp`: whether it is the whole folder, and not something in it."""
    return (
        bool(_WINDOWS_TEMP_FOLDER.fullmatch(path))
        if _is_of_windows(path)
        else not re.search(r"(?:tmp|/T|/shm)/.", path)
    )


def may_be_project(folder: str, home: str) -> bool:
    return not (is_within(home, folder) or _ABOVE_PROJECTS.fullmatch(folder) or HOME_FOLDER.fullmatch(folder))


def root_among(roots: tuple[str, ...], path: str) -> str | None:
    """The innermost of the project's folders that holds the path."""
    return max((root for root in roots if is_within(path, root)), key=len, default=None)


@lru_cache(1024)
def place_of(path: str, roots: tuple[str, ...], home: str) -> Place:
    """Where a path lies, whether or not it names a credential."""
    if root := root_among(roots, path):
        return "build" if is_build_output(path, root) else "project"
    in_temp = _TEMP_FOLDER.match(path) or (_is_of_windows(path) and _WINDOWS_TEMP_FOLDER.match(path))
    is_temp = in_temp and not any(is_within(root, fixed_prefix(path)) for root in roots)
    if is_temp and _is_of_windows(path):  # there it lies in the home folder
        return "temp"
    if is_within(path, home) or HOME_FOLDER.match(path):
        return "temp" if _OWN_TEMP_FOLDER.search(folded(path)) else "home"
    if is_temp:
        return "temp"
    return "device" if is_within(path, "/dev") else "system"


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def fixed_prefix(path: str) -> str:
    """The folder above a path's first wildcard or unknown part; the path itself if it has none."""
    wildcard = _WILDCARD.search(path)
    return parent(path[: wildcard.start()]) if wildcard else path


def overlap(first: str, second: str) -> bool:
    """Whether two paths or patterns can cover the same file."""
    if is_pattern(first) and is_pattern(second):
        names = {posixpath.basename(folded(first)), posixpath.basename(folded(second))}
        return (len(names) == 1 or "*" in names) and overlap(fixed_prefix(first), fixed_prefix(second))
    return any(
        is_within(fixed_prefix(inner), outer) or (is_pattern(outer) and _pattern_covers(outer, inner))
        for inner, outer in ((first, second), (second, first))
    )


def _pattern_covers(pattern: str, path: str) -> bool:
    pattern, path = folded(pattern).replace("**/", "*"), folded(path)
    return pattern.count("[") > _MAX_BRACKETS or fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")
