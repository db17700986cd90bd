"""Removes secrets from all that leaves the guard: the log, events, reasons and the judge's prompt."""

import re
from collections.abc import Callable, Sequence
from typing import Any

REDACTED = "[redacted]"

_SECRET_NAME = (
    r"(?:secrets?|token|passw(?:or)?ds?|passphrase|credentials?|authorization|cookie|(?:api|access|private|auth)[_-]?keys?"
    r"|(?<![a-z])(?:key|pass|pwd?|auth|pin|cvv|sig|signature|dsn))(?![a-z])"
)
_NAMES_A_SECRET = re.compile(rf"(?i){_SECRET_NAME}(?:[_-]?(?:id|key|value|base|hash|\d+))?$")
_HOLDS_SECRETS = re.compile(r"(?i)secrets?|credentials?|passwords?")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# A value that starts with `$` names a variable or runs a command. It is no secret, and the judge must see it.
_VALUE = (
    r"""(?:\\?"(?P<double>[^"$`\n][^"\n]{0,4000}?)\\?"|'(?P<single>[^'\n]{1,4000}+)'"""
    r"""|(?P<bare>[^\s"'$`&;|<>(){}\[\\-][^\s"'`&;|<>)]*+))"""
)
_SCHEME = r"(?:(?:Bearer|Basic|Token|Digest) +)?"
_NAME_ENDING = r"(?:[_-]?(?:id|key|value|base|hash|\d{1,3}))?"
_SAME_COMMAND = r"[^\n;|&]{0,200}?"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(?P<bare>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?:(?!-----END ).)*+(?:-----END [A-Z ]{0,40}-----)?)",
        r"(?i)(?:set-)?cookie: *(?P<bare>[^\n\"'$]++)",
        rf"(?i)(?:{_SECRET_NAME}|(?-i:(?<=[a-z])(?:Key|Pass)\b)){_NAME_ENDING}"
        rf"\\?[\"']?[ \t]{{0,8}}[:=][ \t]{{0,8}}{_SCHEME}{_VALUE}",
        rf"(?i)(?:--|\baws_)(?:[a-z_-]{{0,20}}[-_])?{_SECRET_NAME}{_NAME_ENDING} +{_VALUE}",
        rf"(?i)\b(?:bearer|(?:password|passphrase|token|secret|key|pin) is|identified by|password(?= ')) +{_VALUE}",
        rf"(?i){_SECRET_NAME}=(?P<bare>-[^\s\"'`&;|<>)]++)",
        rf"(?:--from-literal[ =][\w.-]++=|_authToken +|\bAUTH +|\bmysqladmin\b{_SAME_COMMAND} password +){_VALUE}",
        rf"\b(?:secrets?|put-parameter)\b{_SAME_COMMAND} (?:--body|-b|--value|--secret-string)[ =]{_VALUE}",
        rf"\b(?:htpasswd +-\w{{0,4}}b\w{{0,4}} +\S++|dotenv\b{_SAME_COMMAND} set) +\S++ +{_VALUE}",
        r"://[^\s/:@]{0,200}:(?!\d++/)(?P<bare>[^\s/$]\S{0,200})@",
        r"""(?:\s-[a-zA-Z]{0,4}[uUa]|--(?:proxy-)?user)[ =]?["']?"""
        r"""[^\s:"'-][^\s:"']{0,100}:(?P<bare>[^\s"'$][^\s"']*+)""",
        rf"\b(?:mysql\w{{0,8}}|mariadb|7za?)\b{_SAME_COMMAND} -p{_VALUE}",
        rf"\b(?:sshpass|login|mongo\w{{0,8}})\b{_SAME_COMMAND} -p ?{_VALUE}",
        rf"\b(?:redis-cli\b{_SAME_COMMAND} -a|(?:sqlcmd|zip|unzip)\b{_SAME_COMMAND} -P) ?{_VALUE}",
        rf"\b(?:echo|printf) +{_VALUE} *\|"
        r"[^\n;|&]{0,200}?(?:passwd|-stdin|sudo -S|--with-token|secret (?:set|put))",
        r"(?P<bare>\b(?:(?:AKIA|ASIA)[A-Z\d]{16}|(?:gh[pousr]|github_pat|hf|npm|whsec|shpat"
        r"|[sr]k_(?:live|test))_\w{16,}+"
        r"|(?:sk|glpat|xox[a-z]|xapp|pypi)-[\w-]{16,}+|AIza[\w-]{30,}+|(?:ya29|SG|hvs)\.[\w.-]{20,}+"
        r"|(?<!-)eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+))",
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/(?P<bare>[\w/-]++)",
    )
]
_SHORTEST_ECHO = 6  # a shorter secret is removed where it is found, but not hunted elsewhere
_MOST_ECHOES = 100


class Redactor:
    """Makes a copy of a JSON value without secrets. One that is found anywhere in it is removed everywhere in it."""

    def __init__(self, fields: Sequence[str] = (), patterns: Sequence[str] = ()) -> None:
        self._fields = {field.lower() for field in fields}
        self._patterns = [*map(re.compile, patterns), *_PATTERNS]

    def __call__(self, value: Any) -> Any:
        return _redact(value, self._fields, self._patterns)


redact = Redactor()


def _redact(value: Any, fields: set[str], patterns: list[re.Pattern[str]]) -> Any:
    found: set[str] = set()

    def hide(match: re.Match[str]) -> str:
        group = match.lastgroup or 0
        found.add(match[group])
        return match[0][: match.start(group) - match.start()] + REDACTED + match[0][match.end(group) - match.start() :]

    def scrub(text: str, key: str) -> str:
        if text and (key.lower() in fields or _NAMES_A_SECRET.search(_HUMP.sub("_", key))):
            found.add(text)
            return REDACTED
        for pattern in patterns:
            text = pattern.sub(hide, text)
        return text.encode(errors="replace").decode()

    scrubbed = _map_texts(value, "", scrub)
    secrets = sorted((secret for secret in found if len(secret) >= _SHORTEST_ECHO), key=len, reverse=True)
    if not secrets:
        return scrubbed
    echoes = re.compile("|".join(map(re.escape, secrets[:_MOST_ECHOES])))
    return _map_texts(scrubbed, "", lambda text, _: echoes.sub(REDACTED, text))


def _map_texts(value: Any, key: str, change: Callable[[str, str], str]) -> Any:
    """Applies `change` to every text, with the key that it stands under."""
    if isinstance(value, dict):  # {"name": "API_KEY", "value": ...}, and all under {"secrets": ...} or `set_secret`
        if _HOLDS_SECRETS.search(str(value.get("tool"))) and isinstance(value.get("arguments"), dict):
            value = {**value, "arguments": _map_texts(value["arguments"], "secret-tool", change)}
        label = "secret" if key == "secret-tool" else value.get("name") or value.get("key")
        inherited = key if _HOLDS_SECRETS.fullmatch(key) else None
        return {
            k: _map_texts(v, str(inherited or (label if k == "value" and label else k)), change)
            for k, v in value.items()
        }
    if isinstance(value, list | tuple):  # a flag names the word after it, and so does the first of a pair
        names = [
            n if isinstance(n, str) and (n.startswith("--") or (len(value) == 2 and n.istitle())) else key
            for n in (None, *value)
        ]
        return [_map_texts(item, name, change) for item, name in zip(value, names, strict=False)]
    if isinstance(value, int) and not isinstance(value, bool) and _NAMES_A_SECRET.search(key):
        return REDACTED
    return change(value, key) if isinstance(value, str) else value
