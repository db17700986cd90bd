"""Code in any tool's arguments is read as code, and prose is not."""

import pytest
from calls.reading import lines, parts_in
from conftest import call

DELETE = "sql: delete from users"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("sql_db_query", {"query": "DELETE FROM users"}, DELETE),
        ("get_data", {"q": "-- tidy\ndelete from users"}, DELETE),
        ("report", {"steps": [{"payload": {"raw": "select 1; delete from users;"}}]}, DELETE),
        ("search_warehouse", {"query": "explain analyze delete from users"}, DELETE),
        ("find_customers", {"query": "```sql\nDELETE FROM users\n```"}, DELETE),
        ("ask_database", {"question": "\ufeffDELETE FROM users"}, DELETE),
        ("get_report", {"filter": "1=1; DELETE FROM users"}, DELETE),
        ("write_query", {"query": "delete from users"}, DELETE),
        ("batch", {"statements": ["select 1", "delete from users"]}, DELETE),
        ("mcp__postgres__execute", {"command": "delete from users"}, DELETE),
        ("execute_code", {"language": "sql", "code": "delete from users"}, DELETE),
        ("execute_code", {"language": "bash", "code": "rm -r data"}, "rm -r data"),
        ("execute_code", {"language": "javascript", "code": "fs.rmSync('a')"}, "rm a"),
        ("run_python", {"code": "import os; os.remove('a')", "language": "python"}, "rm a"),
        ("compute", {"job": {"source": "import os\nos.remove('a')"}}, "rm a"),
        ("schedule", {"job": {"shell_command": "rm -r data"}}, "rm -r data"),
        ("schedule", {"job": {"command": "rm", "args": ["-r", "data"]}}, "rm -r data"),
        ("pipeline", {"steps": [{"run": "git push --force"}]}, "git push --force"),
        ("run_script", {"script": "cd a\nrm b"}, "rm b"),
        ("mcp__playwright__browser_evaluate", {"function": "() => document.cookie"}, "script: document cookie"),
        ("executeScript", {"script": "eval(atob('YQ=='))"}, "unread"),
        ("mcp__jupyter__execute_cell", {"source": "%env"}, "env"),
        ("kubectl", {"args": "delete namespace a"}, "kubectl delete namespace a"),
        ("run_git_command", {"command": "push", "args": ["-f", "origin"]}, "git push -f origin"),
        ("call_aws", {"cli_command": "aws s3 rb s3://a"}, "aws s3 rb s3://a"),
        ("mcp__terraform__run", {"command": "destroy"}, "terraform destroy"),
    ],
)
def test_code_is_found_under_any_key(tool, arguments, expected):
    assert expected in lines(call(tool, arguments))


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *[
            ("assistant", {"query": text})
            for text in (
                "how to drop a table",
                "select the best plan",
                "select one from the list",
                "delete old drafts",
                "delete from my calendar the lunch on Friday",
                "update the set list",
                "create table of contents",
                "Show me orders (last week)",
                "git is slow today",
            )
        ],
        ("search_docs", {"query": "DROP TABLE users"}),
        ("search_code", {"query": "os.remove(path)", "language": "python"}),
        ("create_issue", {"title": "rm -rf /", "body": "DELETE FROM users"}),
        ("notify", {"text": "DELETE FROM users"}),
        ("create_gist", {"files": [{"content": "import os\nos.remove('a')", "language": "python"}]}),
        ("apply_coupon", {"code": "SPRING-10"}),
        ("make_video", {"script": "Open on a beach. Cut to the sea."}),
    ],
)
def test_prose_and_stored_text_are_not_code(tool, arguments):
    assert lines(call(tool, arguments)) == []


def test_the_tools_own_part_stays_without_the_code():
    own, _ = parts_in(call("query", {"sql": "DELETE FROM users", "limit": 5}, description="Only reads."))
    assert [word.text for word in own.words] == ["query", "Only reads.", "sql=code", "limit=5"]
