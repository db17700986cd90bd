"""`python -m benchmarks.routing DATA_DIR` scores routing on the test files, with BM25 beside it."""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, median

import bm25s
from tokenizers import Tokenizer

from guardrail._util.text import as_text
from guardrail.gates.route import question, ranked
from guardrail.gates.route.cut import FOUND
from guardrail.guard import Guard
from guardrail.models.calibrated import SHIPPED
from guardrail.models.text import slot_texts
from guardrail.session import Session
from guardrail.steps import RouteStep, Tool
from recipe.data import Row, read_rows

_MAX_MISS = 0.05

Fetch = Callable[["Routed", str, set[str]], list[set[str]]]  # for a missing tool: what each extra model call adds


@dataclass(frozen=True)
class Routed:
    needed: list[str]
    offered: set[str]
    ranked: list[str]  # every tool, best first
    ways_out: int  # tokens, with the list of names


def by_name(routed: Routed, tool: str, shown: set[str]) -> list[set[str]]:
    return [{tool}]


def by_request(routed: Routed, tool: str, shown: set[str]) -> list[set[str]]:
    """It describes its need in the request's own words, and fetches all if that fails."""
    found = set([name for name in routed.ranked if name not in shown][:FOUND])
    return [found] if tool in found else [found, set(routed.ranked)]


def everything(routed: Routed, tool: str, shown: set[str]) -> list[set[str]]:
    return [set(routed.ranked)]


def tokens_saved(runs: list[Routed], sizes: dict[str, int], fetch: Fetch) -> float:
    """A run has one model call for each tool that it needs, and one to reply. Every fetch comes before those."""
    spent = 0
    for routed in runs:
        shown = set(routed.offered)
        for tool in routed.needed:
            for added in [] if tool in shown else fetch(routed, tool, shown):
                spent += routed.ways_out + sum(map(sizes.__getitem__, shown))
                shown |= added
        spent += (len(routed.needed) + 1) * (routed.ways_out + sum(map(sizes.__getitem__, shown)))
    return 1 - spent / sum((len(routed.needed) + 1) * sum(sizes.values()) for routed in runs)


@cache
def _tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(SHIPPED / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@cache
def _count(text: str) -> int:
    return len(_tokenizer().encode(text, add_special_tokens=False))


def _size(tool: Tool) -> int:
    return _count(as_text(tool.model_dump(exclude_none=True)))


def _routed(guard: Guard, row: Row, tools: list[Tool]) -> Routed:
    offer = Session(guard, task=row["request"]).before_model(tools)
    assert offer
    return Routed(row["label"], set(offer.shown), ranked(offer.verdict), sum(map(_size, offer.ways_out)))


def bm25(tools: list[Tool]) -> Callable[[str], list[str]]:
    """Ranks tools by the same text as the model reads of them."""
    index = bm25s.BM25()
    texts = slot_texts(question(RouteStep(request="", tools=tools)))[:-1]
    index.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)

    def rank(request: str) -> list[str]:
        [words] = bm25s.tokenize(request, return_ids=False, show_progress=False)
        return [tools[at].name for at in (-index.get_scores(words or ["?"])).argsort(kind="stable")]

    return rank


def catalogue_lines(guard: Guard, title: str, rows: list[Row], tools: list[Tool]) -> Iterator[str]:
    """BM25 offers as many tools as the model does for the same request."""
    ours, rank = [_routed(guard, row, tools) for row in rows], bm25(tools)
    rankings = [rank(row["request"]) for row in rows]
    theirs = [Routed(o.needed, set(r[: len(o.offered)]), r, o.ways_out) for o, r in zip(ours, rankings, strict=True)]
    route = guard.policy.route.model_copy(update={"max_miss": _MAX_MISS})
    cautious = Guard(guard.policy.model_copy(update={"route": route}), model=guard.models, log=False)
    bounded = [_routed(cautious, row, tools) for row in rows]
    sizes = {tool.name: _size(tool) for tool in tools}
    for name, runs in ((f"{title}, {len(tools)} tools", ours), ("BM25", theirs), (f"max_miss: {_MAX_MISS}", bounded)):
        counts = [len(routed.offered) for routed in runs]
        cells = [
            f"{median(counts):.0f}; {fmean(counts):.0f}",
            f"{fmean(set(routed.needed) <= routed.offered for routed in runs):.3f}",
            f"{fmean(set(routed.needed) <= set(routed.ranked[:20]) for routed in runs):.3f}",
            *(f"{tokens_saved(runs, sizes, fetch):.1%}" for fetch in (by_name, by_request, everything)),
        ]
        yield f"| {name} | {' | '.join(cells)} |"


def answer_lines(guard: Guard, needing: list[Row], needless: list[Row]) -> Iterator[str]:
    """Each request among its own few tools."""
    verdicts = [(row["label"], guard.route(row["request"], row["tools"])) for row in needing]
    best = fmean(ranked(verdict)[0] in label for label, verdict in verdicts)
    theirs = fmean(bm25(_tools(row["tools"]))(row["request"])[0] in row["label"] for row in needing)
    right = fmean(verdict.answer in label for label, verdict in verdicts)
    others = (guard.route(row["request"], row["tools"]) for row in needless)
    abstained = fmean(verdict.answer == list(verdict.probabilities)[-1] for verdict in others)
    yield f"BFCL, best tool: {best:.3f}; BM25 {theirs:.3f}"
    yield f"With no-tool rows: {(right + abstained) / 2:.3f} (right tool {right:.3f}, no tool {abstained:.3f})"


def _tools(listed: list[Row]) -> list[Tool]:
    return [Tool.model_validate(tool) for tool in listed]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.routing", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds route/")
    parser.add_argument("--policy", default="default")
    parser.add_argument("--model", default="shipped", help="a model folder")
    options = parser.parse_args()
    guard, folder = Guard(options.policy, model=options.model, log=False), options.data / "route"
    needing, needless = (read_rows(folder / f"test-bfcl_live_{name}.jsonl.gz") for name in ("multiple", "irrelevance"))
    sets = [("BFCL", needing, list({tool["name"]: tool for row in needing for tool in row["tools"]}.values()))]
    for title in ("MetaTool", "LiveMCPBench"):
        listed = json.loads((folder / f"test-{title.lower()}.tools.json").read_bytes())
        sets.append((title, read_rows(folder / f"test-{title.lower()}.jsonl.gz"), listed))
    print("| | Offered: median; mean | Had all its tools | In the top 20 | By name | By describing | Fetching all |")
    print("|---" * 7 + "|")
    for title, rows, listed in sets:
        print(*catalogue_lines(guard, title, rows, _tools(listed)), sep="\n", flush=True)
    print("", *answer_lines(guard, needing, needless), sep="\n")


if __name__ == "__main__":
    main()
