"""A log of the release opens whole, through its migration, in both databases. `write_stored.py` made the dumps."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from conftest import bash
from servers import running_postgres
from systems import KILLED, not_on_windows

from guardrail import Guard
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog
from guardrail.storage.tables import SCHEMA_VERSION, TABLES, review_indexes

STORED = Path(__file__).parent / "stored"
EXPORTED = [json.loads(line) for line in (STORED / "log.jsonl").read_text().splitlines()]
OPENING = f"""
import os, sys
import sqlalchemy as sql
from guardrail.storage.database import Database
from guardrail.storage.log import DecisionLog

@sql.event.listens_for(sql.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if sys.argv[2] in statement:
        os._exit({KILLED})

print(flush=True)
sys.stdin.read()
print(len(list(DecisionLog(Database.of_log(sys.argv[1])).rows())), "alembic" in sys.modules)
"""


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, home):
    """The `log.url` of a released log, which is empty for the file."""
    dump = (STORED / f"{request.param}.sql").read_text("utf-8")
    if request.param == "sqlite":
        home.mkdir()
        with closing(sqlite3.connect(home / "log.sqlite")) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL; {dump}")
        return ""
    url = request.getfixturevalue("postgres").new_schema()
    with psycopg.connect(url) as connection:
        connection.execute(dump)
    return url


def opening(url, dying_after="no statement"):
    """A process that reads the log once its input is closed."""
    command = [sys.executable, "-c", OPENING, url, dying_after]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def assert_whole(url):
    rows = list(DecisionLog(Database.of_log(url)).rows())
    for row, earlier in zip(rows, EXPORTED, strict=True):
        assert {**row, "verdict": {name: row["verdict"][name] for name in earlier["verdict"]}} == earlier


def test_every_row_is_exported_as_it_was(url):
    assert_whole(url)


@not_on_windows("its project is a POSIX path")
def test_status_counts_its_calls_and_interruptions_by_project(url, run, policy):
    calls = [row for row in EXPORTED if row["gate"] == "risk"]
    project = calls[-1]["facts"]["project"]
    own = [row["verdict"] for row in calls if row["facts"]["project"] == project]
    stops = sum(verdict["action"] != "allow" or verdict["decided_by"] == "person" for verdict in own)
    file = policy(json.dumps({"log": {"url": url or None}}))
    told = json.loads(run("status", "--json", "--policy", file, "--project", project).stdout)
    assert (told["total"]["calls"], told["total"]["interruptions"]) == (len(own), stops)
    assert sum(call["interruptions"] for call in told["most_interrupting"]) == stops > 0


def indexes(database):
    """As the database words them, because Alembic compares no expressions or conditions."""
    query = {
        "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL",
        "postgresql": "SELECT replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()",
    }
    with database.transaction() as connection:
        return set(connection.scalars(sql.text(query[database.dialect])))


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of expression-based index")
def test_the_migrated_schema_is_that_of_a_new_log(url, request):
    with Database.of_log(url).transaction() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), TABLES)
        # The release reads just this, and refuses the log if it is above 1.
        assert connection.scalar(sql.text("SELECT max(version) FROM schema_version")) == SCHEMA_VERSION > 1
    apart = {("remove_index", index.name) for index in review_indexes("sqlite")}  # they are not in TABLES
    assert {(change, subject.name) for change, subject in differences} <= apart
    new = Database(request.getfixturevalue("postgres").new_schema() if url else None)
    assert indexes(Database.of_log(url)) == indexes(new)


def test_a_conversation_goes_on_with_its_limits_and_refusals(url, policy):
    address = f"  url: '{url}'\n" if url else ""
    guard = Guard(policy((STORED / "guardrail.yaml").read_text().replace("log:\n", f"log:\n{address}")))
    refunds = [
        guard.risk("refund", {"amount": 30}, context={"role": "support"}, conversation=name)
        for name in ("ticket-1", "another")
    ]
    refused = guard.decide(bash("git push --force", conversation="ticket-1"))
    assert [verdict.action for verdict in (*refunds, refused)] == ["ask", "allow", "deny"]
    assert [row["verdict"]["cause"] for row in guard.log.rows(last=4)][::3] == [None, "refused"]


def test_of_several_processes_that_open_it_at_once_one_migrates(url):
    processes = [opening(url) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    printed = sorted(process.stdout.read().strip() for process in processes)
    assert printed == [f"{len(EXPORTED)} {imported_alembic}" for imported_alembic in (False, False, False, True)]
    assert [process.wait() for process in processes] == [0] * 4


def test_a_migration_that_is_killed_loses_nothing(url):
    for statement in ("ADD COLUMN", "CREATE TABLE", "INSERT INTO schema_version"):
        process = opening(url, dying_after=statement)
        process.communicate()
        assert process.returncode == KILLED
    assert_whole(url)


def test_neither_a_new_log_nor_a_current_one_imports_alembic():
    assert [opening("").communicate()[0].strip() for _ in range(2)] == ["0 False"] * 2
