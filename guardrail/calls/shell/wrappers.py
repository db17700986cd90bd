"""Programs that run another command, and how to find that command among their arguments."""

import re
from collections import deque
from dataclasses import dataclass

from guardrail.calls.parts import Word, Words, program_of


@dataclass(frozen=True)
class Wrapper:
    valued: str = ""  # the options that take a value
    operands: int = 0  # its own operands, before the command
    tag: str | None = None  # how it changes where, or as whom, the command runs
    folder: str = ""  # the options that name a working directory
    script: str = ""  # the options whose value is a command line
    inert: str = ""  # the options with which it does something other than run the command
    joins: bool = False  # it hands its arguments to a shell as one line
    opens_shell: bool = False  # without a command, it runs its input


@dataclass(frozen=True)
class Wrapped:
    wrapper: Wrapper
    options: dict[str, Word]
    command: Words

    def option(self, names: str) -> Word | None:
        return next((self.options[name] for name in names.split() if name in self.options), None)


_EXEC = Wrapper(
    "-e -u -w --env --env-file --user --workdir --index", operands=1, tag="container", folder="-w --workdir"
)
_KUBE_EXEC = Wrapper("-c -n --container --namespace --context", operands=1, tag="remote")
_NPX = Wrapper("-p -w --package --workspace --filter", script="-c --call")
_UV = Wrapper(
    "-p --python --with --from --extra --group --package --project --env-file --index --index-url --extra-index-url",
    folder="--directory",
)
_CONDA = Wrapper("-n -p --name --prefix", folder="--cwd")
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "busybox", "chronic", "unbuffer", "caffeinate"), Wrapper()),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "rye run", "bundle exec", "cross-env"), Wrapper()),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"), _NPX),
    **dict.fromkeys(("uv run", "uvx", "uv tool run", "pipx run"), _UV),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA),
    **dict.fromkeys(("docker exec", "podman exec", "docker compose exec", "docker-compose exec"), _EXEC),
    **dict.fromkeys(("kubectl exec", "oc exec"), _KUBE_EXEC),
    **dict.fromkeys(
        ("su", "runuser"), Wrapper("-s -u -g", operands=1, tag="sudo", script="-c --command", opens_shell=True)
    ),
    "sudo": Wrapper(
        "-u -g -p -C -T --user --group", tag="sudo", folder="-D --chdir", inert="-e -l -h -R --help", opens_shell=True
    ),
    **dict.fromkeys(("dotenv", "dotenv run", "dotenvx run", "env-cmd"), Wrapper("-e -f -c -v --env-file")),
    **dict.fromkeys(("rtk", "rtk proxy", "devbox run"), Wrapper()),
    "direnv exec": Wrapper(operands=1),
    "sshpass": Wrapper("-p -f"),
    "doas": Wrapper("-u", tag="sudo"),
    "env": Wrapper("-u --unset", folder="-C --chdir", script="-S --split-string"),
    "command": Wrapper(inert="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f --format", inert="-o --output"),
    "timeout": Wrapper("-k -s --kill-after --signal", operands=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n", inert="-p"),
    "stdbuf": Wrapper("-i -o -e"),
    "strace": Wrapper("-e -o -s -P", inert="-p"),
    "flock": Wrapper("-w -E --timeout", operands=1, script="-c --command"),
    "watch": Wrapper("-n --interval", joins=True),
    "xargs": Wrapper("-I -J -L -n -P -s -d -E -a --max-args --max-procs --delimiter --arg-file"),
    "ssh": Wrapper(
        "-b -c -E -e -F -i -J -l -m -o -p -S", 1, "remote", inert="-L -R -D -W -O -G", joins=True, opens_shell=True
    ),
}


def unwrap(words: Words) -> Wrapped | None:
    """None unless the words are a wrapper with a command to run."""
    if program_of(words) in ("docker", "docker-compose", "kubectl") and Word("exec") in words:
        at = words.index(Word("exec"))  # options may stand before it
        words = (words[0], *(word for word in words[1:at] if word.text == "compose"), *words[at:])
    if program_of(words) in ("nix", "mise") and words[1:2] in ((Word("develop"),), (Word("exec"),)):
        at = next((at for at, word in enumerate(words[:-1]) if word.text in ("-c", "--command", "--")), 0)
        is_elsewhere = any(":" in word.text for word in words[:at])  # a flake from another machine
        return Wrapped(Wrapper(joins=len(words) == at + 2), {}, words[at + 1 :]) if at and not is_elsewhere else None
    names = [program_of(words), *(word.text for word in words[1:3])]
    if names in (["python", "-m", "pip"], ["python", "-m", "guardrail"]):
        return Wrapped(Wrapper(), {}, words[2:])
    length = next((n for n in (3, 2, 1) if len(names) >= n and " ".join(names[:n]) in _WRAPPERS), 0)
    if not length:
        return None
    wrapper = _WRAPPERS[" ".join(names[:length])]
    valued = f"{wrapper.valued} {wrapper.folder} {wrapper.script}".split()
    options: dict[str, Word] = {}
    rest, operands = deque(words[length:]), wrapper.operands
    while rest and (rest[0].is_flag or operands or (rest[0].text == "-" and names[0] == "env")):
        word = rest.popleft()
        if word.text == "--" and (not operands or "-u" in options):
            break
        if word.text.startswith("--"):
            name, equals, value = word.text.partition("=")
            options[name] = rest.popleft() if name in valued and not equals and rest else Word(value, word.resolved)
        elif word.text.startswith("-"):
            for index, letter in enumerate(word.text[1:], 2):
                value = word.text[index:]
                options[f"-{letter}"] = Word(value, word.resolved)
                if f"-{letter}" in valued:
                    if rest and not value:
                        options[f"-{letter}"] = rest.popleft()
                    break
        else:
            operands -= 1
    wrapped = Wrapped(wrapper, options, tuple(rest))
    own = " ".join(word.text for word in words[: len(words) - len(rest)])
    # `ssh -o ProxyCommand=...` and `uvx --from URL` do more than run their command.
    does_more = re.search(r"(?i)(?:proxy|local)command|(?:--from|--with|--package|-p)[ =]\S*://", own)
    has_work = rest or wrapped.option(wrapper.script) or wrapper.opens_shell
    return wrapped if has_work and not (does_more or wrapped.option(wrapper.inert)) else None
