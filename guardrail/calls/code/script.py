"""Perl, Ruby, PHP, awk and their kin, read one statement at a time without a grammar."""

import re
from itertools import takewhile

from guardrail._util.lazy import lazy
from guardrail.calls.call import Call, Scope
from guardrail.calls.code.sql import is_sql, read_sql
from guardrail.calls.parts import Part, Stream, Word, words_of
from guardrail.calls.places import is_credential

_TOKEN = lazy(
    r"""(?P<comment>(?:^|(?<=\s))(?://|\#)\ [^\n]*)
      | (?P<pattern>(?<![\w$])s(?:\{[^{}]{0,500}+\}){2}[a-df-z]*+(?!e)
          | (?<![\w$])(?:s|tr|y)(?P<mark>[/|\#!,])(?:(?:(?!(?P=mark))[^\\\n]|\\.){0,500}+(?P=mark)){2}[a-df-z]*+(?!e)
          | (?:^|(?<=[(~,{!])|(?<=[~,{]\ )|(?<=if\ )|(?<=unless\ )|(?<=split\ )|(?<=\bm))
            /(?:[^/\\\n]|\\.){1,500}+/[a-z]*)
      | (?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`)
      | (?P<name>[$%@]?[A-Za-z_]\w*) | (?P<open>[(\[]) | (?P<close>[)\]]) | (?P<end>[;\n]) | (?P<unclosed>["'`])""",
    re.X,
)
_RUNS_SHELL = lazy(r"system|exec(?:File)?(?:Sync)?|spawn(?:Sync)?|shell_exec|passthru|popen|execute|qx")
_DELETES = lazy(r"rm(?:Sync|_rf?|_f|tree)?|rmdirSync|unlink(?:Sync)?|remove_tree|removeSync")
_FILLERS = frozenset(["const", "let", "var", "my", "require", "await", "async", "new", "function", "return", "import"])
# Names that only process text. A statement that holds nothing else gives no part.
_TEXT_NAMES = frozenset(
    """ARGF ARGV BEGIN END FILENAME FNR JSON NF NR OFS PHP_EOL PHP_VERSION RUBY_VERSION STDERR STDIN STDOUT Time YAML
    abs and array array_keys array_map array_sum capitalize chomp chop chr count date decode_json defined die do
    downcase dump each each_line echo else elsif empty encode_json end eof eq exists exit explode first for foreach
    generate gets grep gsub gt hex if implode in include index inspect int join json json_decode json_encode keys last
    lc length lines local localtime lt map match max min ne next not now or ord pack parse pop pp preg_match
    preg_replace pretty_generate print print_r printf push puts read readlines reject reverse round say scalar scan
    select shift size sort split sprintf sqrt str_replace strict strip strlen strtolower strtoupper sub substr sum tally
    times to_a to_f to_i to_json to_s tolower toupper trim uc ucfirst undef uniq unless unpack until upcase use values
    var_dump warn warnings while yaml""".split()
)


def read_script(call: Call, code: str, scope: Scope, _stdin: Stream) -> None:
    statement: list[tuple[str, str]] = []
    constants: dict[str, str] = {}
    depth = 0
    for token in _TOKEN.finditer(code):
        kind, text = token.lastgroup or "", token[0]
        depth = max(0, depth + (kind == "open") - (kind == "close"))
        if kind == "unclosed":  # the search for its end may have read all the rest
            call.spend((len(code) - token.end()) / 500)
        elif kind == "end" and (text == ";" or not depth):
            _read_statement(call, statement, constants, scope)
            statement = []
        elif kind == "string" or (kind == "name" and text not in _FILLERS):
            statement.append(("string", constants[text]) if text in constants else (kind, text))
    _read_statement(call, statement, constants, scope)


def _read_statement(call: Call, tokens: list[tuple[str, str]], constants: dict[str, str], scope: Scope) -> None:
    if [kind for kind, _ in tokens] == ["name", "string"]:
        constants[tokens[0][1]] = tokens[1][1]
    words, has_recursive = [], ("name", "recursive") in tokens
    for at, (kind, text) in enumerate(tokens):
        call.spend(characters=len(text))  # a constant may be long, and used often
        following = [value[1:-1] for kind, value in tokens[at + 1 : at + 9] if kind == "string"]
        takes_string = bool(following) and tokens[at + 1][0] == "string"
        if kind == "name":
            words.append(Word(text))
            if takes_string and _RUNS_SHELL.fullmatch(text) and not is_sql(following[0]):
                run = takewhile(lambda token: token[0] == "string", tokens[at + 1 : at + 20])  # a list, or a sum
                call.read("shell", " ".join(value[1:-1] for _, value in run), scope.child())
            elif takes_string and _DELETES.fullmatch(text):
                is_recursive = re.search("tree|_r|remove", text) or has_recursive
                flags = ["-r"] if is_recursive else []
                call.add(Part("command", words_of("rm", *flags, following[0]), scope.scene))
        elif is_sql(value := text[1:-1]):
            read_sql(call, value, scope.scene)
        elif text.startswith("`") and re.match(r"[a-z]+ (?:-\w|[/~.])", value):  # a command in Perl, Ruby and PHP
            call.read("shell", value, scope.child())
        elif not re.search(r"\s", value):
            words.append(Word(call.facts.expand_home(value)))
    if not all(_only_processes_text(kind, text) for kind, text in tokens) and words:
        call.add(Part("code", (Word("script:"), *words), scope.scene))


def _only_processes_text(kind: str, text: str) -> bool:
    if kind == "string":
        return not (text.startswith("`") or is_credential(text[1:-1]))
    return text in _TEXT_NAMES or len(text) == 1 or (text[0] in "$%@" and not re.search("ENV|SERVER", text))
