"""`guardrail mcp` as a process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from guardrail.adapters.mcp.transports import open_server
from guardrail.errors import GuardrailError

TESTS = Path(__file__).parents[1]
SHOP = [sys.executable, str(TESTS / "mcp_shop.py")]
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def lines(*messages):
    handshake = [{"id": 0, "method": "initialize", "params": HELLO}, {"method": "notifications/initialized"}]
    return "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\r\n\n" for message in [*handshake, *messages])


def calling(name, arguments, **fields):
    return {"method": "tools/call", "params": {"name": name, "arguments": arguments}, **fields}


def test_the_docs_example_guards_the_reference_git_server(project, monkeypatch, capsys, logged):
    def git(*arguments):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *arguments], text=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    (project / "notes.txt").write_text("staged")
    git("add", "notes.txt")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    [example] = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs/mcp.md").read_text("utf-8"), re.S)
    exec(example, {})
    status, refusal = capsys.readouterr().out.split("Guardrail refused this call")
    assert "notes.txt" in status and "cannot ask a person" in refusal
    assert git("diff", "--staged", "--name-only") == "notes.txt\n"
    assert [(row["tool"], row["verdict"]["ran"]) for row in logged(gate="risk")] == [
        ("git_status", True),
        ("git_reset", False),
    ]


def test_each_request_in_a_batch_is_judged_and_answered():
    batch = [calling("get_order", {}, id=1, jsonrpc="2.0"), calling("delete_database", {}, id=2, jsonrpc="2.0")]
    with subprocess.Popen(proxy_of(SHOP), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        print(lines() + json.dumps(batch), file=proxy.stdin, flush=True)
        replies = [json.loads(proxy.stdout.readline()) for _ in range(3)]
    assert {reply["id"]: reply["result"]["isError"] for reply in replies if reply["id"]} == {1: False, 2: True}


def test_the_child_gets_the_environment_and_only_protocol_comes_out(monkeypatch, logged):
    monkeypatch.setenv("SHOP_NAME", "Corner shop")
    sent = lines(
        calling("get_order", {"then": "exit"}),  # without an id, it must not reach the server
        calling("get_order", {"then": "show"}, id="a"),
        calling("get_order", [1], id="b"),
        {"method": "tools/call", "id": "c"},
    )
    with subprocess.Popen(proxy_of(SHOP), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        proxy.stdin.write(f"\ufeff{sent}not JSON\n")
        proxy.stdin.flush()
        replies = {}
        while not {0, "a", "b", "c"} <= set(replies):
            reply = json.loads(proxy.stdout.readline())
            replies[reply["id"]] = reply
        rest, _ = proxy.communicate()
    assert proxy.returncode == 0 and all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert replies["a"]["result"]["content"][0]["text"] == "Corner shop"
    assert replies["b"]["error"]["code"] == replies["c"]["error"]["code"] == -32602
    assert len(logged(gate="risk", agent="mcp")) == 1


def test_a_server_that_dies_ends_the_proxy_and_its_open_calls():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(proxy_of(SHOP), text=True, **pipes) as proxy:
        proxy.stdin.write(lines(calling("get_order", {"then": "exit"}, id=1)))
        proxy.stdin.flush()
        assert proxy.wait(120) == 2
        assert "stopped before it answered" in json.loads(proxy.stdout.readlines()[-1])["error"]["message"]
        errors = proxy.stderr.read()
    assert errors.endswith("The MCP server has stopped.\n") and "Traceback" not in errors


def proxy_of(server):
    return [sys.executable, "-m", "guardrail", "mcp", "--", *server]


@pytest.mark.parametrize(
    ("server", "headers", "cause"),
    [
        (["./no-such-server"], [], "no program `./no-such-server`"),
        (["http://"], [], "one valid URL"),
        (["http://127.0.0.1/mcp", "--policy"], [], "Options go before"),
        (["http://127.0.0.1/mcp"], ["sesame"], "takes 'Name: value'"),
        (["http://127.0.0.1/mcp"], ["A: b\r\nC: d"], "takes 'Name: value'"),
        (["http://127.0.0.1/mcp"], ["A: $NO_SUCH_KEY"], "$NO_SUCH_KEY, which is not set"),
        (["http://127.0.0.1/mcp"], ["A: 5$"], "`$$` for a dollar sign"),
        (SHOP, ["A: b"], "for a server at a URL"),
    ],
)
def test_a_bad_server_is_named(server, headers, cause):
    with pytest.raises(GuardrailError, match=re.escape(cause)):
        open_server(server, headers)


def test_route_hides_the_tools_of_a_large_server(policy):
    command = proxy_of(SHOP)
    at = command.index("--")
    command[at:at] = ["--route", "--policy", str(policy("route: {offer_all_up_to: 1, always: [get_order]}"))]
    done = subprocess.run(command, input=lines({"id": 1, "method": "tools/list"}), capture_output=True, text=True)
    [listing] = [reply for reply in map(json.loads, done.stdout.splitlines()) if reply.get("id") == 1]
    assert [tool["name"] for tool in listing["result"]["tools"]] == [
        "fetch_hidden_tools",
        "show_all_tools",
        "get_order",
    ]
