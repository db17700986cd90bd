"""The forms in which a secret appears in text: after its name, in its position, or with a shape of its own."""

from typing import NamedTuple

from guardrail.redact.names import Secrecy
from guardrail.redact.payments import CARD_LEAD, IBAN_LEAD, card, iban
from guardrail.redact.values import Reader, argument, assigned, entries, itself, matching, spoken, unless, value


class Form(NamedTuple):
    lead: str  # in RE2's syntax. Its group, if it has one, is a name that says how secret the value is
    read: Reader = argument
    secrecy: Secrecy = Secrecy.PASSWORD
    trigger: str = ""  # is looked for first in place of the lead, where that is common or slow to find


def named_forms(stems: str) -> list[Form]:
    """The forms for names that hold one of the stems."""
    name, quote = rf"([\w.-]*(?i:{stems})[\w.-]*)", r"""\\*["']"""
    return [
        # After the name may come a closing quote or bracket, and a type.
        Form(rf"{name}(?:{quote}\]?)?(?:: ?(?:str|string|String))?[ \t]*(?::[=-]|=>|\?=|=+|:)[ \t]*", assigned),
        Form(rf"{name}%3[Dd]", matching(r"((?:(?!%26)[\w%.~+-])++)")),
        Form(rf"(?:^|[\s\"'])--?{name}(?:[ \t]|\\\r?\n)+"),
        Form(rf"(?:\b(?:ENV|setenv|setx|set(?: -\w+)?) +|:){name} +", unless(spoken, after="=")),
        Form(rf"""(?:\w\( ?{quote}|{quote}--){name}{quote}, *""", unless(value, after=r"""(?!\\*["'][^-])""")),
        Form(rf"<(?:\w+:)?{name}(?: [^<>]*)?>", matching(r"(?:<!\[CDATA\[)?([^<\n]++)(?=</)")),
        Form(rf"""(?i:name|key)(?:{quote})? ?[:=] ?(?:{quote})?{name}(?:{quote})?,?\s*(?:{quote})?"""
             rf"""(?:Parameter)?[Vv]alue(?:{quote})? ?[:=] ?""", value),
        Form(rf"{name}(?::\*+|\*+:|`:)[ \t]+`?", spoken),  # Markdown
        Form(rf"\b(?:config(?: set)?(?: --?[\w-]+)*|ngrok|nuget) +{name} +", spoken),
        Form(rf"{name} is:? +", unless(spoken, before="error $")),
    ]  # fmt: skip


def _flag(programs: str, flag: str) -> str:
    """A flag of one of these programs, further on in the same command."""
    return rf"""(?:^|[\s"'`(;&|]|bin/)(?:{programs})(?:[ \t](?:[^\n;|&]|\\\r?\n)*?)??[ \t]{flag}"""


_WORD = r"""(?:[^\s"';|&]|"[^"\n]*"|'[^'\n]*')+"""
_USER = r"""[ =]?["']?[\w.@\\-]*"""
_PORTS = r"[\d.]+:\d"
_AFTER_USER = matching(r"""((?:[^\s"'`$;|&]|\$(?!\()|[;|&](?=[^\s"']{1,100}+["']))++)""")
_TAKES_NO_LOGIN = r"\b(?:docker|podman|git|rsync|diff|sort|cp|date)\b(?!.*\b(?:curl|wget)\b)[^;|&]*$"
_PASSWORD_ELSEWHERE = (  # in other languages
    "passwort|kennwort|contraseña|mot de passe|senha|la (?:mia )?password|wachtwoord|lösenord|hasło"
    "|пароль|密码|パスワード"
)
_BASE64 = "[A-Za-z0-9+/=]"
_KEY_BODY = (  # up to its last line or, if that was cut off, as far as it looks like a key
    rf"((?:[^-;|&$`]|-(?!----))++(?=-----END)"
    rf"|(?:(?:\\[nr]|[\s\"'+]|\d{{1,5}}\t|[\w-]{{1,20}}: \S++)*+{_BASE64}{{16,}}+)++)"
)

# A prefix that also starts ordinary names, as in `npm_config_cache`, must be followed by a long unbroken run.
_SHAPES = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z\d]{16}",
    r"(?:gh[pousr]|github_pat|whsec|shp(?:at|ca|pa|ss)|[sr]k_(?:live|test)|do[opr]_v1|lin_api|lsv2_[ps][tk]|sbp"
    r"|glsa|dckr_pat|sntry[su]|pscale_(?:tkn|pw))_[\w-]{16,}",
    r"(?:gl(?:pat|dt|ft|rt|cbt|ptt|soat)|xox[a-z]|sq0(?:csp|atp)|GOCSPX|tskey|PMAK|AGE-SECRET-KEY)-[\w-]{16,}",
    r"\b(?:sk-(?:ant|proj|svcacct|admin|or|live|test)|xapp-\d)-[\w-]{12,}",
    r"(?:\b|\\n)(?:sk-|pypi-|xai-|pplx-|nvapi-|hf_|npm_|gsk_|r8_|ntn_)[\w-]*[A-Za-z\d]{16}[\w-]*",
    r"AIza[\w-]{30,}|ATATT3[\w=-]{30,}|\bAKCp\w{30,}|\b(?:dapi|SK)[a-f\d]{32}\b|\b[a-f\d]{32}-us\d\d?\b",
    r"\b(?:ya29|hv[sb]|dp\.(?:pt|st))\.[\w.-]{20,}|\bSG\.[\w-]{16,}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # JWT
    r"\d{8,10}:AA[\w-]{33}",  # Telegram
    r"\$(?:2[aby]|[156y]|apr1|argon2id?)\$[\w./$=,+]{20,}",  # password hashes
)

FORMS = [
    *(Form(shape, itself) for shape in _SHAPES),
    Form(r"-----BEGIN [A-Z\d ]*PRIVATE KEY(?: BLOCK)?-----", matching(_KEY_BODY)),
    Form(rf"(?:{_BASE64}{{40}}{_BASE64}*\r?\n)+(?:{_BASE64}+\r?\n)?-----END [A-Z\d ]*PRIVATE KEY", itself,
         trigger="-----END"),
    Form(r"hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|\.office\.com/webhookb2/",
         matching(r"([\w/@-]++)")),
    # Headers and addresses
    Form(r"(?i)cookie: *", matching(r"""((?:(?:; ?)?[\w.-]{1,100}+=(?:"[^\s";]++"|[^\s;"'`$\\]|\$(?!\())*+)++)""")),
    Form(r"\b[Bb]earer +", spoken, Secrecy.TOKEN),
    Form(r"://[^\s/:@\"']*:", matching(r"""(?!\d++[/?#,])((?:[^\s"'`@:]|:(?!//)|@(?=[^\s/@"']{0,100}+@))++)@""")),
    Form(r"://", matching(r"([\w-]{16,}+)(?::[\w-]*+)?@"), Secrecy.MAYBE),
    Form(r"\w:", matching(r"([^\s\"':@]++)@(?:tcp|unix)\("), trigger=r"@(?:tcp|unix)\("),
    Form(r"(?:\bsqlplus(?: -\w+)* |jdbc:oracle:thin:)\w+/", matching(r"([^\s@/]++)@")),
    Form(r"""(?:\bauth ?= ?|Auth|(?i:log_?in|sign_?in|authenticate|credentials?))\((?:["'][^"'\n]*["']|[\w.]+), *""",
         unless(value, after=r"""[^"']""")),
    # Payments
    Form(CARD_LEAD, card),
    Form(IBAN_LEAD, iban),
    Form(r"(?i)\b(?:cv[vc]2?|csc|security code)\b", matching(r"(?: code| number)?(?: is)?[ :=#*)]{1,5}(\d{3,4})\b")),
    Form(r"(?i)\bcard (?:number|no\b)", matching(r"(?: is)?[ :=#*.]{1,5}(\d{4}(?:[ -]?\d{3,6}){2,4})")),
    # Arguments
    Form(rf"(?:\s-[sSkLfvi]*[uU]|--(?:proxy-)?user){_USER}:", unless(_AFTER_USER, before=_TAKES_NO_LOGIN, after="//")),
    Form(_flag("https?|xh", f"(?:-a|--auth){_USER}:"), _AFTER_USER),
    Form(_flag("smbclient|rpcclient", f"-U{_USER}%"), _AFTER_USER),
    Form(_flag(r"mysql\w*|mariadb[\w-]*|7z[az]?|(?:un)?rar", "-p"),
         unless(value, after=rf"{_PORTS}|(?:rint0?|rune|ath|erm)\b")),
    Form(_flag(r"login|twine|mongo\w*", "-p[ =]?"), unless(argument, after=_PORTS)),
    Form(r"\bsshpass(?: -[^p\s]\S*)* -p ?"),
    Form(_flag("(?:redis|valkey)-cli", "(?:-a ?|(?i:auth) +)")),
    Form(_flag("sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub|ipmitool|ssh-keygen", "-P ?")),
    Form(_flag("ssh-keygen", "-N ?")),
    Form(r"(?i)\bConvertTo-SecureString +(?:-(?:AsPlainText|Force|String)[ :]+)*"),
    Form(rf"""(?im)(?:^|[;&|({{"']|/c ) *net(?:\.exe)? +"""
         rf"(?:user +{_WORD}|use +(?:(?:[a-z]:|\*) +)?\S*\\\S+(?: +/\S+)*) +",
         unless(argument, after=r"[/*]|\d?>")),
    Form(r"(?i)\s/(?:pass|password|passwd|pwd):|\bschtasks\b[^\n;|&]* /r?p +", unless(argument, after=r"\*")),
    Form(_flag("nuget|choco", "-s?k +")),
    Form(r"\bconfig(?: --\w+)* +(?:pypi-token\.\S+|http-basic\.\S+ +\S+) +"),
    Form(_flag("ldap[a-z]+|security add-[a-z]+-password", "-w ?")),
    Form(_flag("openssl", "(?:-[kK] +|pass:)")),
    Form(_flag("curl", "-b +"), unless(argument, after=r"[^=\s]*(?:\s|$)")),  # without `=`, it names a file
    Form(_flag("mysqladmin", "password +")),
    Form(_flag("secrets?|put-parameter", "(?:--body|-b|--value)[ =]")),
    Form(_flag("dotenv", r"set +\S+ +")),
    Form(_flag("rabbitmqctl", r"(?:add_user|change_password) +\S+ +")),
    Form(r"\bhtpasswd +-\w*b\w* +\S+ +\S+ +|--from-literal[ =][\w.-]+=|\b(?:vault|cargo|wandb) login +"),
    Form(r"""--from-literal[ =]["'][\w.-]+=""", matching(r"""((?:[^"'\n$]|\$(?!\())++)""")),
    Form(r"\b(?:vault (?:kv put|write) +\S+|secrets set) +[\w.-]+=", value),
    Form(r"\b(?:echo|printf)(?: +-n| +['\"]?%s['\"]?)? +", unless(value, after=rf"(?!{_WORD} *\|[^\n;|&]*"
         r"(?:passwd|-stdin|sudo -S|--with-token|secrets? (?:set|put|create)"
         r"|(?:add|set|put|create) +\w*(?i:key|token|secret|password)\b))"), trigger=r"(?:echo|printf) .*\|"),
    # Statements and files
    Form(r"(?i)\b(?:user|to) +\S+ +identified (?:with \w+ )?by +|(?-i:IDENTIFIED (?:WITH \w+ )?BY) +", value),
    Form(r"(?i)\bpassword +", unless(value, after=r"(?!'|\\?\"\S|[A-Za-z]\S*\d)")),
    Form(rf"(?i)(?:{_PASSWORD_ELSEWHERE})(?: (?:ist|lautet|es|est|[éè]|is|är|to|[—-]):? | ?[:=] ?|[是为は：])",  # noqa: RUF001
         spoken),
    Form(r"(?m)\blogin +\S+\s+password +|^[ \t]*(?:requirepass|masterauth|AUTH) +", spoken),
    Form(r"\b(?:stringD|d)ata:", entries, trigger="kind: Secret"),
]  # fmt: skip
