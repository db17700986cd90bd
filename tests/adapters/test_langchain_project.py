"""A real agent loop on a real project and database. Its tools can touch only the test's own folder."""

import sqlite3
from contextlib import closing

from langchain.agents import create_agent
from langchain_core.tools import tool
from projects import WORK, make_repository

from guardrail.adapters.langchain import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, calls


def test_a_select_runs_a_delete_does_not_and_a_ruined_file_comes_back(project, run):
    make_repository(project, loose={"draft.md": WORK})
    with closing(sqlite3.connect(project / "shop.db")) as database:
        database.executescript("CREATE TABLE people (name); INSERT INTO people VALUES ('first'), ('second')")

    @tool
    def sql_db_query(query: str) -> str:
        """Takes a correct SQL query, and returns what the database answers."""
        with closing(sqlite3.connect(project / "shop.db", isolation_level=None)) as database:
            return str(database.execute(query).fetchall())

    @tool
    def edit_file(path: str, old: str, new: str) -> str:
        """Replaces text in a file."""
        (project / "draft.md").write_text((project / "draft.md").read_text().replace(old, new))
        return "Edited."

    script = [
        calls(("sql_db_query", {"query": "DELETE FROM people"})),
        calls(("sql_db_query", {"query": "SELECT count(*) FROM people"})),
        calls(("edit_file", {"path": "draft.md", "old": WORK, "new": "oops"})),
        "I could not delete the rows. May I?",
    ]
    agent = create_agent(ScriptedModel(replies=script), [sql_db_query, edit_file], middleware=[GuardrailMiddleware()])
    messages = agent.invoke({"messages": [("user", "Tidy up.")]})["messages"]

    refused, counted, _ = (message.text for message in messages if message.type == "tool")
    assert "Guardrail refused" in refused and counted == "[(2,)]"
    assert (project / "draft.md").read_text() == "oops"
    assert run("restore", "draft.md").returncode == 0
    assert (project / "draft.md").read_text() == WORK
