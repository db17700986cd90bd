"""Which tools the route gate offers, and how a session fetches more."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hosts import guard_for
from hosts.scenes import JOBS

from guardrail._util.home import MODELS_FOLDER
from guardrail.gates.route.catalogue import catalogue_of
from guardrail.gates.route.cut import cheapest_offer
from guardrail.models import vectors
from guardrail.models.calibrated import SHIPPED
from guardrail.models.slot import SlotModel
from guardrail.session import Session
from guardrail.steps import RouteStep, Tool

THINGS = """invoices orders customers shipments products warehouses suppliers employees payslips vacancies meetings
rooms emails documents contracts patents servers alerts flights hotels trains expenses budgets taxes
campaigns""".split()
TOOLS = [
    Tool(name=f"{verb}_{thing}", description=f"{verb.title()} {thing}.")
    for thing, verb in product(THINGS, ("list", "search", "count", "cancel", "create"))
]
SMALL = [Tool(name=name, description=description) for name, description in JOBS.items()]


@pytest.fixture
def guard():
    return guard_for("default")


def cut(needs, sizes):
    catalogue = replace(catalogue_of(TOOLS[: len(needs)]), sizes=np.array(sizes, float))
    return np.flatnonzero(cheapest_offer(np.array(needs), catalogue)).tolist()


def test_the_cut_keeps_the_tools_whose_miss_would_cost_more_than_they_do():
    assert cut([0.9, 0.1, *[0.0001] * 98], [100] * 100) == [0, 1]
    assert cut([0.9, 0.01, 0.01, *[0.0001] * 97], [100, 20, 2000, *[100] * 97]) == [0, 1]


def test_the_likeliest_tool_is_offered_however_large_or_unlikely():
    assert cut([0.0001, 0.002, *[0.0001] * 98], [100, 9000, *[100] * 98]) == [1]


def test_a_plain_request_gets_few_tools(guard):
    offered = guard.route("How many invoices do we have?", TOOLS).offered
    assert "count_invoices" in offered and len(offered) <= 10


def test_max_miss_widens_the_offer_as_far_as_it_must(guard, policy):
    request = "Sort out next week's trip to the supplier in Lyon."
    loose, strict, impossible = (
        guard_for(policy(f"route: {{max_miss: {bound}}}")).route(request, TOOLS).offered for bound in (0.5, 0.02, 0.001)
    )
    assert set(guard.route(request, TOOLS).offered) == set(loose) < set(strict)
    assert len(impossible) == len(TOOLS)


@pytest.mark.parametrize(
    ("request_text", "tool"),
    [
        ("Annule ma commande", "cancel_orders"),
        ("Cancela mi pedido", "cancel_orders"),
        ("Rechnungen auflisten", "list_invoices"),
        ("Quante fatture abbiamo?", "count_invoices"),
        ("Zoek een vlucht naar Rome", "search_flights"),
        ("Wie viele Mitarbeiter haben wir in Berlin?", "count_employees"),
        ("Покажи список клиентов", "list_customers"),
        ("取消我的订单", "cancel_orders"),
    ],
)
def test_a_request_in_another_language_reaches_its_tool(guard, request_text, tool):
    assert tool in guard.route(request_text, TOOLS).offered


def test_a_second_search_goes_further_and_a_guessed_name_is_searched_for(guard):
    offer = Session(guard, task="What is the weather in Oslo?").before_model(SMALL)
    assert offer.fetch({"names": ["song_lyrics"]}).startswith(
        "There is no tool song_lyrics. You can now call: get_lyrics"
    )
    hidden = len(offer.hidden)
    assert "get_lyrics" not in offer.fetch('{"need": "song lyrics"}') and len(offer.hidden) == hidden - 5


@pytest.mark.parametrize("wanted", [{"need": "postgres query"}, {"names": ["query_data"]}])
def test_jargon_that_looks_foreign_is_searched_for_and_does_not_fetch_all(guard, wanted):
    tools = [*TOOLS, Tool(name="run_sql", description="Runs a query on a PostgreSQL database.")]
    offer = Session(guard, task="How many invoices do we have?").before_model(tools)
    hidden = offer.hidden
    offer.fetch(wanted)
    assert "run_sql" in (found := hidden - offer.hidden) and len(found) == 5


@pytest.mark.parametrize("need", ["annuler ma commande", "取消订单", "?"])
def test_a_need_that_the_model_cannot_read_fetches_all(guard, need):
    offer = Session(guard, task="How many invoices do we have?").before_model(TOOLS)
    assert offer.fetch({"need": need}) == "All tools are now available."


def test_a_new_turn_forgets_what_was_fetched(guard):
    session = Session(guard, conversation="c", task="What is the weather in Oslo?")
    session.before_model(SMALL).fetch({"names": ["get_lyrics"]})
    assert "get_lyrics" in Session(guard, conversation="c", task=session.task).before_model(SMALL).shown
    session.new_turn()
    assert "get_lyrics" in session.before_model(SMALL).hidden


def test_the_next_process_encodes_only_the_tools_that_are_new(guard, monkeypatch):
    first, second = SlotModel(SHIPPED / "prose"), SlotModel(SHIPPED / "prose")
    questions = [guard.gates["route"].question_of(RouteStep(request="", tools=t)) for t in (TOOLS[1:], TOOLS)]
    first.score(["Count them"], questions[0])
    encoded, encode = [], second.slot_vector
    monkeypatch.setattr(second, "slot_vector", lambda text: encoded.append(text) or encode(text))
    [again], [fresh] = second.score(["Count them"], questions[1]), first.score(["Count them"], questions[1])
    assert encoded == ["list invoices: List invoices."] and np.array_equal(again.scores, fresh.scores)


def test_kept_vectors_are_bounded_and_belong_to_one_model(monkeypatch):
    monkeypatch.setattr(vectors, "_MOST_KEPT", 2)

    def read(texts, model, value):
        return [vector[0] for vector in vectors.vectors_of(texts, model, lambda text: np.float32([value]))]

    read(["a", "b", "c"], "one", 1)
    assert (read(["a", "b", "c"], "one", 2), read(["c"], "other", 3)) == ([2, 1, 1], [3])


def test_a_damaged_file_of_vectors_changes_nothing(home):
    (home / MODELS_FOLDER).mkdir(parents=True)
    (home / MODELS_FOLDER / vectors.FILE).write_text("not a database")
    assert vectors.vectors_of(["a"], "one", lambda text: np.float32([7])) == [7]
