"""What holds in every host that routes."""

import re

import pytest
from hosts import guard_for
from hosts.routing import HOSTS, SEE_THE_REQUEST, Run, langchain, mcp, openai_agents
from hosts.scenes import JOBS

from guardrail._util.home import LOG_FILE
from guardrail.session import FETCH_TOOLS, SHOW_ALL_TOOLS

every_host = pytest.mark.parametrize("host", HOSTS)
LYRICS = ("get_lyrics", {})


@pytest.fixture
def run(policy):
    def run(host, *moves, settings="route: {always: [search_docs]}"):
        host(made := Run(guard_for(policy(f"{settings}\nrisk: {{rules: [{{allow: {{tool: 'get_*'}}}}]}}")), *moves))
        return made

    return run


def fetch(**arguments):
    return FETCH_TOOLS, arguments


def added(before, after):
    """What follows the earlier definitions, which must be unchanged and in their places."""
    assert list(after.items())[: len(before)] == list(before.items())
    return list(after)[len(before) :]


@every_host
def test_few_tools_are_offered_and_the_rest_are_named(run, host):
    [offer] = run(host).offers
    assert list(offer)[:2] == [FETCH_TOOLS, SHOW_ALL_TOOLS] and "search_docs" in offer and len(offer) < 8
    assert ("get_weather" in offer) == (host in SEE_THE_REQUEST)
    assert all(re.search(name.replace("_", "[_ ]"), offer[FETCH_TOOLS]) for name in JOBS)


@every_host
def test_a_tool_is_fetched_by_name_and_then_runs(run, host):
    made = run(host, fetch(names=["get_lyrics", "Track parcel"]), LYRICS)
    first, second, third = made.offers
    assert (added(first, second), added(second, third)) == (["get_lyrics", "track_parcel"], [])
    assert (made.told[0], made.ran) == ("You can now call: get_lyrics, track_parcel.", ["get_lyrics"])


@every_host
def test_a_tool_is_fetched_by_what_it_does(run, host):
    made = run(host, fetch(need="the words that are sung in a piece of music"), LYRICS)
    assert "get_lyrics" in (new := added(*made.offers[:2])) and len(new) == 5
    assert made.told[0].startswith("You can now call: get_lyrics") and made.ran == ["get_lyrics"]


@every_host
@pytest.mark.parametrize("move", [(SHOW_ALL_TOOLS, {}), fetch(need="この曲の歌詞を教えて")], ids=["asked", "foreign"])
def test_the_last_resort_shows_every_tool(run, host, move):
    made = run(host, move)
    assert {*made.offers[0], *added(*made.offers)} == {*JOBS, FETCH_TOOLS, SHOW_ALL_TOOLS}
    assert made.told == ["All tools are now available."]


@every_host
def test_a_malformed_fetch_is_explained(run, host):
    made = run(host, fetch(), fetch(names=7))
    assert made.told == ["Give `names` as a list of tools' names, or `need` as text."] * 2
    assert made.offers[0] == made.offers[-1]


@pytest.mark.parametrize("host", [host for host in HOSTS if host is not openai_agents])
def test_a_hidden_tool_runs_when_it_is_called(run, host):
    made = run(host, LYRICS)
    assert (made.ran, added(*made.offers)) == (["get_lyrics"], ["get_lyrics"])


def test_an_sdk_that_would_end_the_run_is_given_no_name_to_call(run):
    assert "get_lyrics" not in run(openai_agents).offers[0][FETCH_TOOLS]


@pytest.mark.parametrize("host", SEE_THE_REQUEST)
@pytest.mark.parametrize(
    ("move", "label"), [(fetch(names=["get_lyrics"]), ["get_lyrics"]), (fetch(need="songs"), None)]
)
def test_a_fetch_is_a_miss_and_only_names_label_it(run, host, logged, move, label):
    run(host, move)
    first = logged(gate="route")[0]
    assert (first["verdict"]["queued"], first.get("label")) == ("miss", label)
    assert not logged(gate="risk")


@every_host
@pytest.mark.parametrize("settings", ["mode: observe", "route: {enabled: false}", "route: {offer_all_up_to: 21}"])
def test_nothing_is_hidden_where_the_policy_says_so(run, host, settings):
    assert list(run(host, settings=settings).offers[0]) == list(JOBS)


def test_a_fetched_tool_still_meets_the_risk_gate(policy):
    mcp(
        made := Run(guard_for(policy("risk: {rules: [{deny: {tool: get_lyrics}}]}")), fetch(names="get_lyrics"), LYRICS)
    )
    assert not made.ran and "refused" in made.told[1]


@pytest.mark.filterwarnings("ignore")
def test_nothing_is_hidden_when_a_fetch_could_not_be_remembered(run, home):
    (home / LOG_FILE).mkdir(parents=True)
    assert set(run(langchain).offers[0]) == set(JOBS)
