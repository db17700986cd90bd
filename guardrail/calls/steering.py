"""The target of a command: the database, cluster or account that its variables, files and options point it at."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

from guardrail._util.lazy import lazy
from guardrail.calls.credentials import is_dotenv
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part, Scene, Target, Word, Words, program_of

SOURCED = "source"  # in `Scene.assigned`, the name beside a file of variables

_RANKS: tuple[Target | None, ...] = (None, "local", "remote", "production")
_PRODUCTION = lazy(r"(?i)(?<![a-z])(?<!non.)(?<!pre.)(?:prod|production|prd|live)(?:db|sql)?(?![a-z])")
_NOT_FOR_REAL = lazy(r"(?i)(?<![a-z])(?:test(?:ing)?|local|dev|development|shadow|ci|tmp|scratch)(?![a-z])")
_STORES = r"DATABASE|DB|PG|POSTGRES(?:QL)?|MYSQL|MARIADB|MONGO(?:DB)?|REDIS|SQL\w*|DATASOURCE|DIRECT|ELASTIC|DOCKER"
_STORE_VARIABLE = lazy(rf"(?i)(?:\w*_)?(?:(?:{_STORES})_?(?:URL|URI|HOST|ADDR|DSN|CONN\w*)|DSN|CONNECTION_?STRING\w*)")
_SETTING_VARIABLE = lazy(
    r"(?i)(?:\w*_)?(?:URL|URI|HOST|ENDPOINT|ENV|ENVIRONMENT|STAGE|PROFILES?(?:_ACTIVE)?|CONTEXT|WORKSPACE|NAMESPACE"
    r"|CLUSTER|PROJECT|STACK|TARGET|SETTINGS_MODULE|KUBECONFIG|PGSERVICE|(?:PG)?DATABASE|DB_NAME|ENV_FILE|CONFIG_PATH)"
)
_STORE_URL = lazy(
    r"(?:jdbc:)?(?:postgres(?:ql)?|mysql|mariadb|mongodb|rediss?|mssql|sqlserver|clickhouse|libsql)(?:\+\w+)?://.*",
    re.S,
)
_HOST = lazy(r"(?:[\w+:]+://)?(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?;\s]*)(?::(\d+))?")
_LOCAL_HOST = lazy(r"|[\w.-]*localhost|127\.[\d.]+|0\.0\.0\.0|\[?::1\]?|host\.docker\.internal|.*\.test")
_USUAL_SERVICE = lazy(  # what a local stack calls its own, as in `db` or `test-postgres`
    r"(?i)(?:(?:test|dev|local)[_-]?)?(?:db|database|pg|postgres(?:ql)?|postgis|mysql|mariadb|mongo(?:db)?|redis|valkey"
    r"|cache|elasticsearch|clickhouse|mssql|sqlserver|docker|dind)(?:[_-](?:test|dev|local))?|\(localdb\).*|\(local\)"
    r"|test|dummy|fake|mock|unused|none|memory"  # placeholders
)
_NAMING_OPTION = lazy(
    r"--(?:kube-?)?(?:context|profile|env|environment|stage|stack|workspace|namespace|project|settings|config|database"
    r"|db|dbname|url|base-url|app|remote|kubeconfig)"
)
_BUILD_MODES = ("NODE_ENV", "BABEL_ENV", "VITE_ENV")  # `production` mostly means "minified"
_DATA_WORD = lazy(r"(?i)migrat|seed|(?<![a-z])db(?![a-z])|alembic|loaddata|backfill|flyway|liquibase")
_BUILD_WORD = lazy(
    r"(?i)(?:.*[:_-])?(?:build|compile|precompile|lint|format|fmt|typecheck|type-check|install|ci|generate|collectstatic"
    r"|vet|clippy|digest)(?::.*)?"
)
_FORWARDERS = {  # how to find the port, and a word that must be there
    **dict.fromkeys(("kubectl", "oc"), (r"(?<!\S)(\d+)(?::\w+)?(?!\S)", "port-forward")),
    **dict.fromkeys(("ssh", "autossh", "gcloud"), (r"-\w*L ?(?:[\w.]+:)??(\d+):[\w.-]+:\d", "")),
    **dict.fromkeys(("fly", "flyctl"), (r"proxy (\d+)", "")),
    **dict.fromkeys(("cloud-sql-proxy", "cloud_sql_proxy"), (r"(?:--port[ =]|-p |tcp:)(\d+)", "")),
    "aws": (r"localPortNumber\W+(\d+)", ""),
}
_HOST_TAKERS = frozenset("psql pg_restore pg_dump createdb dropdb mysql mariadb mysqladmin redis-cli mongosh".split())
_NEVER_CONNECT = frozenset(
    """ls cat echo printf cd pushd popd pwd export unset set source . true false test [ [[ exit return read sleep wait
    date mkdir rmdir rm cp mv ln touch chmod tee head tail grep egrep rg fd find sed awk sort uniq cut tr wc jq diff
    tar zip unzip gzip which command type basename dirname mktemp git gh kill lsof ps tsc eslint prettier ruff mypy
    black gofmt webpack esbuild rollup rimraf pip curl wget""".split()
)


def aimed(scene: Scene, words: Words, facts: Facts) -> Scene:
    """The scene with the target of this command."""
    program = program_of(words)
    if program in _NEVER_CONNECT:
        return scene
    texts = [word.text[:500] for word in words]
    touches_data = any(_DATA_WORD.search(text) for text in texts[:5] if " " not in text)
    found = list(_named_targets(program, texts, scene, facts))
    for name, value in scene.assigned:
        if name == SOURCED:
            found.append(_file_target(value.text, facts))
        elif name not in _BUILD_MODES or touches_data:
            found.append(_variable_target(name, value.text[:500], facts))
    if touches_data and not any(found) and not scene.target and scene.cwd and scene.is_local:
        found.append(_file_target(f"{scene.cwd}/.env", facts))  # such tools load it by themselves
    target = _gravest([scene.target, *found])
    return scene if target == scene.target else replace(scene, target=target)


def target_of(part: Part, facts: Facts) -> Target | None:
    """The target, where it can matter: a build or a file operation is the same whatever the variables say."""
    if part.kind == "tool":
        pairs = (word.text[:500].partition("=") for word in part.words[2:])
        is_named = any(_is_production_argument(key, value, facts) for key, _, value in pairs)
        return "production" if is_named else None
    if part.scene.target is None or part.kind not in ("command", "code") or part.program in _NEVER_CONNECT:
        return None
    only_builds = part.kind == "command" and any(_BUILD_WORD.fullmatch(word.text[:50]) for word in part.words[1:3])
    return None if only_builds and not _DATA_WORD.search(str(part)[:200]) else part.scene.target


def is_steering(variable: str) -> bool:
    """Whether programs commonly take their target from it."""
    is_known = "_" in variable or variable.startswith(("PG", "KUBE"))
    return is_known and bool(_STORE_VARIABLE.fullmatch(variable[:100]) or _SETTING_VARIABLE.fullmatch(variable[:100]))


def is_local_address(host: str, port: str | None, facts: Facts) -> bool:
    """A name without a dot may be any server of the company's network, so something has to show that it is local."""
    is_local = _LOCAL_HOST.fullmatch(host) or _USUAL_SERVICE.fullmatch(host) or facts.is_service(host)
    return bool(is_local) and port not in facts.forwarded


def is_listed(name: str, facts: Facts) -> bool:
    """Whether `risk.production` names it, or the host in it."""
    if not facts.production:
        return False
    host = _HOST.match(name)
    forms = {name.lower(), host[1].lower() if host else ""}
    return any(fnmatchcase(form, pattern.lower()) for form in forms for pattern in facts.production)


def _gravest(targets: Iterable[Target | None]) -> Target | None:
    return max(targets, key=_RANKS.index, default=None)


def is_production(name: str, facts: Facts) -> bool:
    return bool(_PRODUCTION.search(re.sub(r"//[^/@]*@", "//", name))) or is_listed(name, facts)


def _is_production_argument(key: str, value: str, facts: Facts) -> bool:
    is_a_setting = key.lower() in ("env", "environment", "stage", "context", "profile", "database", "connection")
    return " " not in value and (is_production(value, facts) if is_a_setting else is_listed(value, facts))


def _address_target(address: str, facts: Facts) -> Target | None:
    """Of a database's host or URL, or of a variable that holds one."""
    if address.startswith(("/", ".", "file:", "sqlite", "unix:")):
        return "local"
    found = _HOST.match(address)
    host, port = found.groups() if found else ("", None)
    if is_production(host, facts) or is_listed(address, facts):
        return "production"
    if host.startswith("$"):
        return None if _NOT_FOR_REAL.search(address) or not _STORE_VARIABLE.fullmatch(host[1:]) else "remote"
    if is_local_address(host, port, facts) and not address.startswith("ssh:"):
        return "local"
    return "production" if is_production(address, facts) else "remote"


def _variable_target(name: str, value: str, facts: Facts) -> Target | None:
    if _STORE_VARIABLE.fullmatch(name) or _STORE_URL.fullmatch(value):
        return _address_target(value, facts) if value else None
    if name == "PGPORT" and value in facts.forwarded:
        return "remote"
    is_setting = _SETTING_VARIABLE.fullmatch(name) or (value.startswith("$") and _SETTING_VARIABLE.search(value))
    return "production" if is_setting and is_production(value, facts) else None


def _file_target(path: str, facts: Facts) -> Target | None:
    if _PRODUCTION.search(posixpath.basename(path)):
        return "production"
    if variables := facts.variables_in(path):
        used = (name for name in variables if name not in _BUILD_MODES and not _PRODUCTION.search(name))
        facts.targets[path] = _gravest(_variable_target(name, variables[name], facts) for name in used)
    return next(target for target in _RANKS if target == facts.targets.get(path))


def _named_targets(program: str, texts: list[str], scene: Scene, facts: Facts) -> Iterator[Target | None]:
    for before, text in pairwise(texts[:50]):
        name, equals, value = text.partition("=")
        option, value = (name, value) if equals and "://" not in name else (before, text)
        if program in _HOST_TAKERS and re.fullmatch(r"-h[\w.-]+", text) and text != "-help":  # as in `mysql -hdb01`
            option, value = "-h", text[2:]
        if " " in value or value.startswith("-"):
            continue
        if is_dotenv(value) and (path := scene.path(value)):
            yield _file_target(path, facts)
        elif _STORE_URL.fullmatch(value) or (value.startswith("$") and _STORE_VARIABLE.fullmatch(value[1:])):
            yield _own_value(value, scene, facts) or _address_target(value, facts)
        elif program in _HOST_TAKERS and option in ("-h", "--host"):
            yield _address_target(value, facts)
        elif program == "sqlcmd" and option == "-S":  # as in `tcp:host,1433`, `host\instance` or `(localdb)\name`
            host = re.split(r"[,;\\/]", re.sub(r"(?i)^(?:server=)?(?:tcp:)?", "", value))[0]
            yield "local" if host.startswith("(") else _address_target(host, facts)
        elif program in _HOST_TAKERS and option in ("-p", "-P", "--port") and value in facts.forwarded:
            yield "remote"
        elif program.startswith("docker") and option in ("-H", "--host"):
            yield _address_target(value, facts)
        elif is_listed(value, facts) or (_NAMING_OPTION.fullmatch(option) and is_production(value, facts)):
            yield "production"
        elif option == name:  # as in `make migrate ENV=prod`
            yield _variable_target(name, value, facts) if name not in _BUILD_MODES else None


def _own_value(value: str, scene: Scene, facts: Facts) -> Target | None:
    """Where a variable points that a sourced file has set."""
    files = (file.text for name, file in scene.assigned if name == SOURCED and value.startswith("$"))
    return _gravest(_file_target(path, facts) for path in files)


def switched_context(words: Words) -> tuple[str, Word] | None:
    """The variable that a command such as `kubectl config use-context NAME` amounts to."""
    line = " ".join([program_of(words), *(word.text for word in words[1:-1][:4])])
    switch = re.fullmatch(
        r"kubectx|kubectl config use-context|docker context use|(?:terraform|tofu) workspace select|pulumi stack select"
        r"|gcloud config set project|firebase use",
        line,
    )
    return ("CONTEXT", words[-1]) if switch and len(words) > 1 else None


def forwarded_ports(words: Words) -> list[str]:
    """The local ports that a command such as `kubectl port-forward` or `ssh -L` leads to another machine."""
    if (program := program_of(words)) not in _FORWARDERS:
        return []
    line = " ".join(word.text[:100] for word in words[1:30])
    pattern, needed = _FORWARDERS[program]
    return re.findall(pattern, line) if needed in line else []
