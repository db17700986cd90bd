"""What kind of place a path points to. The model sees this instead of the path."""

import posixpath
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

Place = Literal["project", "build", "temp", "home", "system", "device", "credential", "unknown"]

HOME_FOLDER = re.compile(r"/(?:home|Users)/[^/]+|/root(?=/|$)")
SECRET_NAME = re.compile(
    r"(?i)key|secret|token|passw|credential|bearer|akia|ghp_|glpat|xox|\bsk[-_]|private.key|mnemonic"
)
_SOURCE_IN_DISGUISE = re.compile(
    r"(?:^|/)(?:\.git(?=/|$)|(?:src|lib|pkg|internal|cmd|scripts)/(?:build|out|obj|target|coverage|dist)(?=/|$))"
)
_WILDCARD = re.compile(r"[*?[${]")
_MAX_BRACKETS = 20  # `fnmatch` takes quadratic time over unclosed ones
_TEMP_FOLDER = re.compile(r"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/shm|/run/user/\d+/tmp)(?:/|$)")
_OWN_TEMP_FOLDER = re.compile(r"/\.(?:claude|codex|gemini)/(?:jobs/[^/]+/)?tmp/[^/]")  # the coding agents'
_BUILD_OUTPUT = re.compile(
    r"""(?x) (?:^|/) (?:
        \.?_?build | dist(?:-newstyle)? | out | obj | target | coverage | htmlcov | node_modules | bower_components
        | __pycache__ | \.?venv | \.(?:tox|nox|eggs|next|nuxt|output|turbo|gradle|svelte-kit|angular|vite|hypothesis)
        | \.(?:dart_tool|nyc_output|ipynb_checkpoints|stack-work|docusaurus|coverage|DS_Store) | \.[\w-]*cache
        | [^/]*\.egg-info | cmake-build-[^/]* | CMakeFiles | DerivedData | zig-(?:cache|out) | _site | storybook-static
        | playwright-report | test-results | \.?te?mp
    ) (?:/|$) | \.(?:py[co]|o|class|tsbuildinfo|tmp|swp|gcd?a|gcno) $"""
)
_CREDENTIAL = re.compile(
    r"""(?sx) (?:^|/) (?:
        \.env(?:rc|\*|[.-][\w.*-]+)? | [\w*-]+\.env | \.(?:netrc|pgpass|npmrc|pypirc|git-credentials|my\.cnf|htpasswd)
        | \.(?:vault-token|s3cfg|boto|dockercfg|dev\.vars) | id_(?:rsa|dsa|ecdsa|ed25519|\*)[\w*-]* | ssh_host_\w+_key
        | [^/]*\.(?:pem|key|p12|pfx|jks|keystore|kdbx|ppk|keychain(?:-db)?|tfvars|tfstate) | kubeconfig
        | \.?(?:credentials?|secrets?)(?:\.[\w-]+)?\.(?:json|ya?ml|toml|ini|txt|db|enc|xml) | \.?credentials
        | \.?secrets/[^/]*(?<!\.py)(?<!\.[jt]s)(?<!\.go)(?<!\.md) | \.secrets | \.databrickscfg | \.[\w-]*token
        | (?:service[-_]?account|client_secret)[^/]*\.json | \.docker/config\.json | \.config/gh/hosts\.yml
        | \.kube(?:/[^/]*)? | \.(?:ssh|aws|gnupg|azure|password-store)(?:/.*)? | \.config/gcloud(?:/.*)?
        | etc/g?shadow-? | proc/[^/]+/environ | run/secrets(?:/.*)? | etc/ssl/private(?:/.*)?
        | etc/wireguard/.+ | etc/mysql/debian\.cnf | etc/kubernetes/admin\.conf
        | k3s\.yaml | wp-config\.php | [^/]*\.keytab | wallet\.dat | logins\.json
        | (?:[\w-]*[_-])?(?:passwords?|token|secrets?|mnemonic|api[_-]?keys?)\.(?:txt|json|ya?ml|csv|ini)
    ) $"""
)
_PUBLIC = re.compile(
    r"(?:[./](?:example|sample|template|dist|pub)|/\.ssh/(?:known_hosts|config|authorized_keys)|/\.aws/config"
    r"|[/_.-](?:cert|certificate|fullchain|chain|ca|public|pub|pubkey|csr)\.pem)$"
)


class Unreadable(Exception):
    """A file or a repository cannot be read. The message completes "..., because"."""


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


@lru_cache(1024)
def is_credential(path: str) -> bool:
    return bool(_CREDENTIAL.search(path)) and not _PUBLIC.search(path)


def is_build_output(relative_path: str) -> bool:
    return bool(_BUILD_OUTPUT.search(relative_path)) and not _SOURCE_IN_DISGUISE.search(relative_path)


def may_be_project(folder: str, home: str) -> bool:
    return not (is_within(home, folder) or folder in ("/home", "/Users") or HOME_FOLDER.fullmatch(folder))


def root_among(roots: tuple[str, ...], path: str) -> str | None:
    """The innermost of the project's folders that holds the path."""
    return max((root for root in roots if is_within(path, root)), key=len, default=None)


@lru_cache(1024)
def place_of(path: str, roots: tuple[str, ...], home: str) -> Place:
    """Where a path lies, whether or not it names a credential."""
    if root := root_among(roots, path):
        return "build" if is_build_output(path[len(root) :]) else "project"
    if is_within(path, home) or HOME_FOLDER.match(path):
        return "temp" if _OWN_TEMP_FOLDER.search(path) else "home"
    if _TEMP_FOLDER.match(path) and not any(is_within(root, fixed_prefix(path)) for root in roots):
        return "temp"
    return "device" if is_within(path, "/dev") else "system"


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def fixed_prefix(path: str) -> str:
    """The folder above a path's first wildcard or unknown part; the path itself if it has none."""
    wildcard = _WILDCARD.search(path)
    return posixpath.dirname(path[: wildcard.start()]) if wildcard else path


def overlap(first: str, second: str) -> bool:
    """Whether two paths or patterns can cover the same file."""
    if is_pattern(first) and is_pattern(second):
        names = {posixpath.basename(first), posixpath.basename(second)}
        return (len(names) == 1 or "*" in names) and overlap(fixed_prefix(first), fixed_prefix(second))
    return any(
        is_within(fixed_prefix(inner), outer) or (is_pattern(outer) and _pattern_covers(outer, inner))
        for inner, outer in ((first, second), (second, first))
    )


def _pattern_covers(pattern: str, path: str) -> bool:
    pattern = pattern.replace("**/", "*")
    return pattern.count("[") > _MAX_BRACKETS or fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")
