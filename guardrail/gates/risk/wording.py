"""What an ask tells a person: what would happen, where, and a safer way if there is one."""

import re

from guardrail.calls.effects import MEANINGS, Effect
from guardrail.calls.facts import Facts
from guardrail.calls.parts import Part
from guardrail.calls.pushes import pushed_branches
from guardrail.calls.steering import target_of
from guardrail.calls.targets import deleted, written

_HOST = re.compile(r"\w+://(?:[^/@\s]*@)?([^/:?#\s]+)")
_MOST_NAMED = 3
_SAFER_WAYS = {
    r"git push(?!.*--force-with-lease).* (?:--force|-f)\b": "`--force-with-lease` would spare other people's commits.",
    r"git (?:reset .*--hard|restore |checkout (?:\S+ )?(?:--|\.))": "`git stash` would keep uncommitted changes.",
    r"git clean": "`git clean -n` shows what would go.",
    r"git branch .*-D": "`git branch -d` refuses a branch that is not merged.",
    r"git commit.* (?:--no-verify|-n)\b": "Without it, the project's hooks would check the commit.",
    r"docker[ -]compose.* down.* (?:-v|--volumes)": "Without `-v`, the volumes stay.",
    r"(?:terraform|tofu) (?:apply|destroy)": "`plan` shows what would change.",
    r"kubectl (?:apply|delete)": "`--dry-run=server` shows what would change.",
    r"(?:rsync|aws s3 sync).* --delete": "A dry run shows what would go.",
    r"sql: (?:delete|update)": "A SELECT with the same condition shows which rows.",
    r"(?:pkill|killall) ": "`kill` with a process's id stops that one only.",
    r"(?:cat|head|tail) .*\.env": "`cut -d= -f1` shows the names without their values.",
    r"(?:curl|wget).*\| ": "Download it to a file, and read that first.",
}


def described(part: Part, effect: Effect, facts: Facts) -> str:
    """Says what the part would do, where, and any safer way. The text completes "The part ..."."""
    safer = next((way for pattern, way in _SAFER_WAYS.items() if re.match(pattern, str(part)[:300])), "")
    return f"{MEANINGS[effect]} ({effect}).{where(part, facts)} {safer}".strip()


def where(part: Part, facts: Facts) -> str:
    """A sentence on the branches, hosts or files that it reaches, with a space before it. Empty if none is known."""
    hosts = [found[1] for word in part.words if (found := _HOST.match(word.text.rpartition("=")[2][:300]))]
    target = {"remote": ["a remote server"], "production": ["production"]}.get(target_of(part, facts) or "", [])
    branches = [f"the branch {name}" for name in pushed_branches(part, facts) or ()]
    names = list(dict.fromkeys([*branches, *target, *hosts, *deleted(part), *written(part)]))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f" It reaches {', '.join(name[:200] for name in names[:_MOST_NAMED])}{more}." if names else ""
