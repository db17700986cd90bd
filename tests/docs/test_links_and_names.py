"""Links lead somewhere, and the reference pages name all that there is."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from guardrail import Verdict
from guardrail.policy.schema import Condition, Match, Policy, Rule
from guardrail.verdict import Cause

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL, ROOT / "recipe/README.md", ROOT / "guardrail/weights/MODEL_CARD.md"]
ADAPTERS = [f"guardrail.adapters.{name}" for name in ("langchain", "openai_agents", "pydantic_ai")]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links_in(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    targets = [each.attrs.get("href") or each.attrs.get("src") for each in inline]
    return [target for target in targets if target and "://" not in target]


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def names_in(page):
    """The words that it sets as code."""
    code = [each.content for token in tokens_of(page) for each in token.children or () if each.type == "code_inline"]
    return set(re.findall(r"\w+", " ".join(code)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in links_in(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in links_in(ROOT / "README.md")}
    assert set(MANUAL) - listed == set()


def test_pages_that_the_source_names_exist():
    folders = [ROOT / name for name in ("guardrail", "adapters", "policies", "examples", "benchmarks", "recipe")]
    files = [file for folder in folders for kind in ("py", "md", "yaml", "html") for file in folder.rglob(f"*.{kind}")]
    texts = [file.read_text("utf-8") for file in files if "node_modules" not in file.parts]
    assert [page for page in re.findall(r"\bdocs/[\w-]+\.md", " ".join(texts)) if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("module", ["guardrail", "guardrail.session", *ADAPTERS])
def test_the_api_reference_names_every_export(module):
    assert set(import_module(module).__all__) - names_in(ROOT / "docs/api.md") == set()


def test_the_api_reference_names_every_field_and_cause_of_a_verdict():
    fields = {name for name, field in Verdict.model_fields.items() if not field.exclude}
    assert (fields | set(Cause)) - names_in(ROOT / "docs/api.md") == set()


def test_the_policy_reference_names_every_key():
    sections = (Policy, Policy.model_fields["risk"].annotation, Rule, Match, Condition)
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    assert keys - names_in(ROOT / "docs/policy.md") == set()


def test_the_command_reference_lists_exactly_the_commands(run):
    listed = re.findall(r"^\| `guardrail (\w+)", (ROOT / "docs/commands.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(re.findall(r"^[│|] (\w+) {2}", run("--help").stdout, re.M))
