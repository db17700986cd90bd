"""What a name says about its value, and whether a value is then a secret."""

from collections.abc import Sequence
from enum import IntEnum

from guardrail._util.lazy import lazy


class Secrecy(IntEnum):
    NONE = 0
    MAYBE = 1  # `key`, `auth`: only a value that looks generated
    TOKEN = 2  # any value, but for a plain word in a sentence or in code
    PASSWORD = 3
    FIELD = 4  # one of the user's own: any value of any type


# Every name that `secrecy_of` knows holds one of these.
STEMS = (
    "secret|token|pass|pw|key|auth|cred|cookie|sig|dsn|sess|salt|pin|cv[vc]|otp|jwt|bearer|mnemonic|phrase|_pat|appid"
    "|iban|(?:card|cc)[-_]?n[uo]|security[-_]?code|kennwort|senha|wachtwoord"
)

LONGEST_NAME = 100
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_ENDING = lazy(
    r"(?: (?:\d+|value|base|b|hash|string|data|hex|raw|plain|text|header|field|input|box|textbox|confirm|confirmation"
    r"|old|new|prod|production|live|staging|dev|test))+$"
)
_SWITCH_OR_COUNT = ("no", "ask", "show", "with", "use", "has", "is", "skip", "num", "max", "min")
_PASSWORD = lazy(
    r"(?:passw(?:or)?ds?|pass ?phrase|mnemonic|seed phrase|(?:ssh|store|key|db|require)pass"
    r"|passwort|kennwort|\bsenha|wachtwoord|mot de passe)$"
)
_TOKEN = lazy(
    r"(?:secrets?|token|credentials?|authorization|cookies?|\b(?:pass|pwd?|pin|cv[vc]|otp|jwt|bearer|creds)| pat"
    r"|(?:cli|master) ?auth|\biban|(?:card|\bcc) ?(?:number|num|no)|security ?code"
    r"|(?:api|access|private|secret|auth|signing|encryption|master|license|client|app|account) ?keys?)$"
)
_MAYBE = lazy(r"\b(?:keys?|tokens|auth|sig|signature|dsn|salt|appid|[a-z]*sess(?:ion)?id|secret id)$")
_IDENTIFIER = lazy(
    r"(?:^| )(?:[ug]?u?ids?|sha(?: \d+)?|h 1|hash|commit|checksum|digest|integrity|etag|cursor|ref|rev|revision|version"
    r"|tool|file|filename|path|folder|dir|cwd|project|branch|slug|ssh (?:rsa|ed 25519))$"
)
_KEY_OF_A_RECORD = lazy(r"(?:primary|foreign|sort|partition|cache|object|s 3|public|issue|project) key$")

_STANDS_FOR_ANOTHER = lazy(
    r"""(?x) \$[({] | \{\{ | \[(?:redacted\]|withheld) | \$(?:[A-Z_][A-Z_\d]*+|[A-Za-z_]++)(?:$|[/:.$"\\-])
    | (?: \$\d | %\w+% | %s | \{[\w.]*\} | <[\w\ -]+>? | \*+ | \.{3} ) $"""
)
_NO_VALUE = frozenset(
    """true false yes no on off none null nil undefined required optional include omit same-origin inherit read write
    str string int bool boolean bytes number any lambda await new not invalid expired missing 0 1""".split()
)
_PATH = lazy(r"(?:~|\.{1,2}|@)?/[\w./@*-]*|[\w./@~-]+\.(?:json|pem|key|txt|ya?ml|env|p12)")
_FILE_OR_URL = lazy(r"://|\s|\.[a-z][a-z\d]{1,4}$")
_CHANGE_OF_KIND = lazy(r"[a-z](?=[A-Z])|[A-Za-z](?=\d)|\d(?=[A-Za-z])")
_PATH_OR_CURRENCY = lazy(r"[a-z_-]+(?:/[a-z_.-]+)+|[A-Z]{2,4}")  # `--secret prod/db`, `"token": "ETH"`


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def secrecy_of(name: str, fields: Sequence[str] = ()) -> Secrecy:
    """The end of a name decides: `db_password` holds a secret, and `password_file` does not."""
    words = words_in(name)
    if fields and any("".join(words[at:]) in fields for at in range(len(words))):
        return Secrecy.FIELD
    if not words or words[0] in _SWITCH_OR_COUNT:
        return Secrecy.NONE
    spoken = _ENDING.sub("", " ".join(words))
    if _PASSWORD.search(spoken):
        return Secrecy.PASSWORD
    is_key_variable = name.isupper() and words[-1] == "key" and not _KEY_OF_A_RECORD.search(spoken)
    if is_key_variable or _TOKEN.search(spoken):
        return Secrecy.TOKEN
    return Secrecy.MAYBE if _MAYBE.search(spoken) else Secrecy.NONE


def is_identifier(name: str) -> bool:
    """Whether the name's value identifies something, and so may look generated without being a secret."""
    return bool(_IDENTIFIER.search(" ".join(words_in(name))))


def is_secret(value: str, secrecy: Secrecy) -> bool:
    """A variable, a switch or a path is no secret, and the judge must see it."""
    value = value[:200]
    if not (secrecy and value.strip()) or _STANDS_FOR_ANOTHER.match(value):
        return False
    if secrecy is Secrecy.FIELD or looks_generated(value):
        return True
    if secrecy is Secrecy.MAYBE or value.lower() in _NO_VALUE or _PATH.fullmatch(value):
        return False
    return secrecy is Secrecy.PASSWORD or not _PATH_OR_CURRENCY.fullmatch(value)


def looks_generated(value: str) -> bool:
    """Letters and digits change places far more often in a random text than in a name."""
    if len(value) < 8 or _FILE_OR_URL.search(value):
        return False
    changes = len(_CHANGE_OF_KIND.findall(value))
    is_one_long_code = len(value) >= 12 and value.isalnum() and not value.isalpha() and changes > 0
    return is_one_long_code or changes >= max(3, len(value) / 6)
