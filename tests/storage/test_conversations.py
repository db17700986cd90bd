import pytest

from guardrail.storage.conversations import History, Topic
from guardrail.storage.database import Database


def filled(keys):
    database = Database(None)
    history = History(database, "c")
    for number in range(keys):
        history.set(Topic.FILES, f"file {number}", number)
    return database


@pytest.mark.parametrize("keys", [3, 8, 40])
def test_a_topic_of_any_size_reads_the_same(keys):
    database, last = filled(keys), f"file {keys - 1}"
    history = History(database, "c")
    assert [history.get(Topic.FILES, key) for key in (last, "other")] == [keys - 1, None]
    assert [history.keep_first(Topic.FILES, key, "new") for key in ("file 2", "other")] == [2, "new"]
    History(database, "c").forget(Topic.FILES, last)
    assert History(database, "c")[Topic.FILES] == {f"file {n}": n for n in range(keys - 1)} | {"other": "new"}
    assert not History(database, "another").has_any(Topic.FILES)
    history.forget(Topic.FILES)
    assert not history.has_any(Topic.FILES) and not History(database, "c").has_any(Topic.FILES)


def work_of_reading(database):
    """The number of queries, and of SQLite's own instructions."""
    queries, instructions = [], []
    with database.transaction() as connection:
        connection.connection.driver_connection.set_trace_callback(queries.append)
        connection.connection.driver_connection.set_progress_handler(lambda: instructions.append(1), 1)
    history = History(database, "c")
    assert [history.get(Topic.FILES, "absent") for _ in range(2)] == [None, None]
    assert history.has_any(Topic.FILES) and not history[Topic.REFUSED]
    return len(queries), len(instructions)


def test_reading_costs_no_more_in_a_long_conversation():
    short, longer, longest = (work_of_reading(filled(keys)) for keys in (3, 20, 1000))
    assert (short[0], longer[0], longest) == (1, 2, longer)
