"""SQL reaches the model statement by statement, in one form."""

import shlex

import pytest
from calls.reading import lines, parts_in
from conftest import bash, call


def forms(sql, tool="run_query"):
    return [line.removeprefix("sql: ") for line in lines(call(tool, {"sql": sql}))]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT card_number, c.cvv FROM cards c WHERE id = 7", ["select card_number cvv from cards"]),
        ("SELECT id FROM a WHERE note = 'x; drop table b' -- ; delete from c", ["select id from a"]),
        ("select count(password) from users", ["select count() from users"]),
        ("SELECT 1 FROM a WHERE pg_terminate_backend(pid)", ["select pg_terminate_backend() from a"]),
        ("select * from a; DROP TABLE IF EXISTS b", ["select * from a", "drop table b"]),
        ("UPDATE users SET a = 1 WHERE id = 7", ["update users where"]),
        ("UPDATE users SET a = (SELECT 1 FROM b WHERE c = 2)", ["update users"]),
        *[
            (f"UPDATE users SET a = 1 WHERE {always}", ["update users"])
            for always in ("1=1", "true", "(id = 7 OR 2 > 1)", "id = id", "id > 0", "id IS NOT NULL", "a LIKE '%'")
        ],
        ("WITH d AS (DELETE FROM users RETURNING *) SELECT * FROM d", ["delete from users", "select * from d users"]),
        ("EXPLAIN (ANALYZE, BUFFERS) DELETE FROM users", ["delete from users"]),
        ("EXPLAIN DELETE FROM users", ["explain select"]),
        ("DO $$ BEGIN IF true THEN DELETE FROM users; END IF; END $$", ["delete from users"]),
        ("DO $x$ BEGIN EXECUTE 'DROP TABLE users'; END $x$", ["drop table users"]),
        ("PREPARE p(int) AS DELETE FROM users WHERE id = $1", ["delete from users where"]),
        ("PREPARE p FROM 'TRUNCATE users'", ["truncate users"]),
        ("SELECT a INTO b FROM c", ["create table b", "select a from b c"]),
        ("SELECT * FROM a INTO OUTFILE '/tmp/a'", ["select into outfile"]),
        ("BEGIN; INSERT INTO a VALUES (1) ON CONFLICT (b) DO UPDATE SET c = 1; COMMIT", ["insert into a"]),
        ("CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE)", ["create table a"]),
        ("MERGE INTO a USING b ON a.id = b.id WHEN MATCHED THEN DELETE", ["delete from a where"]),
        ("SHOW TABLES", ["show tables"]),
        ("SELECT TOP 5 [name] FROM [users]", ["select name from users"]),
    ],
)
def test_statements_take_one_short_form(sql, expected):
    assert forms(sql) == expected


@pytest.mark.parametrize(
    "sql",
    [
        r"SELECT 'a\'; DELETE FROM users; -- '",
        r"SELECT 'a\''; DELETE FROM users; -- '",
        r"SELECT 'a\''; DELETE FROM users; '",
        "SELECT 1 /*!50000 ; DELETE FROM users */",
        "SELECT 1 # '\n; DELETE FROM users; -- '",
        "SELECT 1 /* /* */ ; DELETE FROM users; -- */",
        "SELECT $$'$$; DELETE FROM users; -- '",
        "SELECT 1--1; DELETE FROM users",
        "SET NOCOUNT ON DELETE FROM users",
        "CREATE FUNCTION f() RETURNS void AS $$ DELETE FROM users $$ LANGUAGE sql",
    ],
)
def test_a_write_that_any_plausible_dialect_reads_is_found(sql):
    assert "delete from users" in forms(sql)


def test_a_known_dialect_decides_where_a_string_ends():
    assert forms(r"SELECT a FROM b WHERE c = 'O\'Brien; DELETE FROM users'", "mysql_query") == ["select a from b"]


@pytest.mark.parametrize("sql", ["SELEC * FROM a", "SELECT * FROM WHERE (", "SELECT 'a", "SELECT 1; $more"])
def test_what_does_not_parse_is_unread_and_says_so(sql):
    assert "its SQL does not parse" in [part.unread for part in parts_in(call("query", {"sql": sql}))]


DEFINITIONS = """
CREATE TABLE a (id serial primary key, b text not null default 'x', c timestamptz default now())
CREATE TABLE IF NOT EXISTS a (id INTEGER PRIMARY KEY AUTOINCREMENT, b) WITHOUT ROWID
CREATE TABLE a (id int) STRICT
CREATE TABLE a (id int auto_increment, key k (id)) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4
CREATE TABLE a PARTITION OF b FOR VALUES FROM (1) TO (2)
CREATE TABLE a (LIKE b INCLUDING ALL)
CREATE TABLE a AS SELECT * FROM b
CREATE TABLE a (b int, EXCLUDE USING gist (c WITH &&), d int GENERATED ALWAYS AS IDENTITY)
CREATE VIRTUAL TABLE a USING fts5(b, c, tokenize='porter')
CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS i ON a USING gin (b gin_trgm_ops) WHERE c
CREATE INDEX ON a (b)
CREATE EXTENSION IF NOT EXISTS "uuid-ossp"
CREATE TYPE m AS ENUM ('a','b')
CREATE POLICY p ON a FOR SELECT USING (auth.uid() = id)
CREATE TRIGGER t BEFORE UPDATE ON a FOR EACH ROW EXECUTE FUNCTION f()
CREATE TRIGGER t AFTER INSERT ON a BEGIN UPDATE b SET c = 1 WHERE d = 2; END
CREATE OR REPLACE FUNCTION f(a int) RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN RETURN NEW; END $$
CREATE PROCEDURE p(IN a INT) BEGIN SELECT 1; END
CREATE MATERIALIZED VIEW v AS SELECT 1 WITH NO DATA
CREATE DATABASE d OWNER u ENCODING 'UTF8'
CREATE DATABASE d CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
CREATE USER 'a'@'%' IDENTIFIED BY 'x'
CREATE ROLE r WITH LOGIN PASSWORD 'x'
CREATE SCHEMA AUTHORIZATION u
CREATE SEQUENCE s START 5 OWNED BY a.b
CREATE DOMAIN d AS text CHECK (VALUE <> '')
ALTER TABLE a ADD COLUMN IF NOT EXISTS b int, ADD CONSTRAINT c FOREIGN KEY (b) REFERENCES d (e) NOT VALID
ALTER TABLE a ENABLE ROW LEVEL SECURITY
ALTER TABLE ONLY a OWNER TO u
ALTER TABLE a ALTER COLUMN b TYPE bigint USING b::bigint
ALTER TABLE a ALTER b SET STATISTICS 100
ALTER TABLE a MODIFY b int AFTER c
ALTER TABLE a CHANGE b c int
ALTER TABLE a RENAME CONSTRAINT b TO c
ALTER TABLE a SET SCHEMA s
ALTER TABLE a ADD PRIMARY KEY USING INDEX i
ALTER TABLE a DROP COLUMN b
ALTER TABLE a AUTO_INCREMENT = 5
ALTER TABLE a VALIDATE CONSTRAINT c
ALTER TYPE m ADD VALUE 'c'
ALTER SEQUENCE s RESTART WITH 1
ALTER INDEX i RENAME TO j
ALTER VIEW v OWNER TO u
ALTER USER u WITH SUPERUSER
ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT SELECT ON TABLES TO u
ALTER SYSTEM SET a = 1
DROP TABLE IF EXISTS a, b CASCADE
DROP INDEX i ON a
DROP INDEX CONCURRENTLY i
DROP TRIGGER t ON a
DROP FUNCTION f(int)
DROP DATABASE d WITH (FORCE)
DROP POLICY "p" ON a
DROP OWNED BY u
DROP TABLE shop.dbo.orders PURGE
CREATE TABLE public."Order items" (id int)
ALTER TABLE `my-shop`.a ADD INDEX (b)
CREATE TABLE #a (b int)
TRUNCATE a, b RESTART IDENTITY CASCADE
"""
MALFORMED = """
CREATE
CREATE TABLE
CREATE TABLE (
CREATE TABLE a (b int
CREATE TABLE a (b int,, c int)
CREATE TABLE a b int)
CREATE TABL a (b int)
CREATE INDEX i ON
CREATE INDEX ON WHERE
CREATE VIEW v AS
CREATE VIEW v AS SELECT FROM WHERE (
create a backup of the users
ALTER
ALTER TABLE
ALTER TABLE a
ALTER TABLE a ADD
ALTER TABLE a ADD COLUMN
ALTER TABLE a ADD COLUMN b int (
ALTER TABLE a FROB b
ALTER TABLE a DORP COLUMN b
DROP
DROP TABLE
DROP TABEL a
DROP INDEX
DROP TABLE a b c
TRUNCATE
TRUNCATE TABLE
"""


def is_unread(sql):
    return any(part.unread for part in parts_in(call("query", {"sql": sql})))


def test_a_definition_is_unread_only_if_it_is_malformed():
    assert [sql for sql in DEFINITIONS.strip().splitlines() if is_unread(sql)] == []
    assert [sql for sql in MALFORMED.strip().splitlines() if not is_unread(sql)] == []


@pytest.mark.parametrize(
    "command",
    [
        "psql -Atc 'DROP TABLE a'",
        "mysql shop --execute='show tables\\G drop table a'",
        "mysql shop -e'drop table a'",
        "sqlcmd -Q 'DROP TABLE a'",
        "docker compose exec db psql -c 'DROP TABLE a'",
        "bq query 'DROP TABLE a'",
        "psql < x.sql",
        "cat x.sql | mysql shop",
        "psql -f x.sql",
        "psql --file=x.sql",
        "psql -c '\\i x.sql'",
        "mysql -e 'source x.sql'",
        "sqlite3 app.db '.read x.sql'",
        "sqlite3 -init x.sql app.db",
        "duckdb app.db <<'E'\n.mode csv\n.read x.sql\nE",
        "python -c " + shlex.quote("cursor.execute(f'DROP TABLE {\"a\"}')"),
        "python -c " + shlex.quote("db.executescript(open('x.sql').read())"),
        "node -e " + shlex.quote("pool.query({text: 'drop table a'})"),
        "node -e " + shlex.quote("sql`drop table a`"),
    ],
)
def test_sql_is_found_however_it_reaches_the_database(command):
    assert any(line.startswith("sql: drop table a") for line in lines(bash(f"echo 'DROP TABLE a;' > x.sql; {command}")))


def test_a_clients_own_commands_are_read():
    assert lines(bash("sqlite3 a.db '.shell rm -r data' '.output b.txt'")) == ["rm -r data", "> b.txt"]


@pytest.mark.parametrize(
    ("command", "target"),
    [
        ("sqlite3 app.db 'delete from a'", "local"),
        ("python -c \"import sqlite3; sqlite3.connect('app.db').cursor().execute('delete from a')\"", "local"),
        ("psql -h db.example.com -c 'delete from a'", "remote"),
        ("node -e \"new (require('pg').Pool)({host: 'prod.example.com'}).query('delete from a')\"", "production"),
    ],
)
def test_a_statement_says_where_it_runs(command, target):
    assert [part.scene.target for part in parts_in(bash(command)) if part.program == "sql:"] == [target]


def test_a_database_in_memory_has_nothing_to_lose_until_a_file_is_attached():
    assert lines(bash("sqlite3 :memory: 'create table a(b); drop table a'")) == ["true"]
    assert "sql: drop table b a" in lines(bash("sqlite3 :memory: \"attach 'b.db' as b; drop table b.a\""))
