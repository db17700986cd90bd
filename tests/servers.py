"""Real servers for tests: `guardrail serve`, and PostgreSQL in a temp folder."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from systems import IS_WINDOWS


@contextmanager
def serving(home, *options, key="", approver_key=""):
    """The server's URL. It takes connections at once, and answers when a worker has started."""
    command = [sys.executable, "-m", "guardrail", "serve", "--port", "0", *map(str, options)]
    environment = {**os.environ, "GUARDRAIL_HOME": str(home), "GUARDRAIL_API_KEY": key, "GUARDRAIL_POLICY": "default"}
    environment["GUARDRAIL_APPROVER_KEY"] = approver_key
    with subprocess.Popen(command, env=environment, cwd=home.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == (1 if IS_WINDOWS else 0)  # there, `terminate` is a kill


def eventually(check):
    deadline = time.monotonic() + 120
    while not (found := check()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Postgres:
    PASSWORD = "open-sesame"

    def __init__(self, programs, folder):
        import pwd

        self._programs, self._folder = programs, folder
        self._user = pwd.getpwnam("nobody") if os.getuid() == 0 else None  # PostgreSQL refuses to run as root
        (folder / "password").write_text(self.PASSWORD)
        if self._user:
            for path in (folder, folder / "password"):
                os.chown(path, self._user.pw_uid, self._user.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "--no-sync", "--locale=C", "-E", "UTF8", "-U", "guard", "-A", "md5", "--pwfile=password")
        self.url = f"postgresql://guard:{self.PASSWORD}@127.0.0.1:{self.port}/postgres"

    def new_schema(self):
        """The URL of an empty schema, which is much quicker to make and delete than a database."""
        import psycopg

        name = f"log_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?application_name={name}&options=-csearch_path%3D{name}"

    def start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", "server.log", "-o", settings)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def _run(self, program, *arguments):
        user = {"user": self._user.pw_uid, "group": self._user.pw_gid, "extra_groups": []} if self._user else {}
        command = [self._programs / program, *arguments, "-D", "data"]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **user)


@contextmanager
def running_postgres():
    found = [*filter(None, [shutil.which("initdb")]), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if IS_WINDOWS:
        pytest.skip("these tests start PostgreSQL in a way that needs POSIX")
    if not found:
        pytest.skip("PostgreSQL is not installed: there is no initdb on PATH or under /usr/lib/postgresql")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        server = Postgres(Path(found[0]).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop("immediate")


@contextmanager
def _answering(reply, status=200, **headers):
    """A loopback server's address, and the JSON bodies that it has been sent. `reply` makes the answer to a body."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply(received[-1]))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


@contextmanager
def webhook(status=204, **headers):
    with _answering(lambda body: b"", status, **headers) as (address, received):
        yield f"{address}/hooks/T0-private", received


def chat_completions(answer_to):
    """Stands in for OpenAI's API as a judge. `answer_to` is given the text of the last message."""

    def reply(request):
        message = {
            "role": "assistant",
            "content": json.dumps({"answer": answer_to(request["messages"][-1]["content"])}),
        }
        choices = [{"index": 0, "finish_reason": "stop", "message": message}]
        return json.dumps({"id": "1", "model": request["model"], "choices": choices}).encode()

    return _answering(reply, **{"Content-Type": "application/json"})
