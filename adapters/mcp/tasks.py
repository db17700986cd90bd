"""Tool calls that run as tasks, whose results the client fetches later."""

import uuid
from datetime import UTC, datetime

from mcp.types import INVALID_PARAMS

from guardrail.adapters.mcp.peer import Json, failure, inside

REQUESTS = ("tasks/get", "tasks/result", "tasks/cancel")
_MOST_KEPT = 1000
_RELATED = "io.modelcontextprotocol/related-task"


def started_by(reply: Json) -> str | None:
    """The id of the task that a reply announces in place of a result."""
    result = inside(reply, "result")
    task = result if result.get("resultType") == "task" else inside(result, "task")
    return str(task["taskId"]) if "taskId" in task and "content" not in result else None


def id_in(request: Json) -> str:
    return str(inside(request, "params").get("taskId"))


def related(reply: Json, task_id: str) -> Json:
    """Adds the task's id to its result, as the protocol requires."""
    return {"result": {**reply["result"], "_meta": {_RELATED: {"taskId": task_id}}}}


class Tasks:
    def __init__(self) -> None:
        self._calls: dict[str, Json] = {}  # that started the server's tasks
        self._refused: dict[str, tuple[Json, Json]] = {}  # the proxy's own tasks, and their results

    def note_started(self, task_id: str, call: Json) -> None:
        self._calls[task_id] = call
        self._forget_oldest()

    def call_behind(self, request: Json) -> Json:
        """Returns the call that started a task, or a stand-in if the task is from an earlier run of the proxy."""
        return self._calls.get(id_in(request)) or {"id": request["id"], "params": {"name": "task"}}

    def refuse(self, refusal: Json) -> Json:
        """Returns a refusal as a task that has already failed, for a client that expects a task."""
        now, task_id = datetime.now(UTC).isoformat(), f"guardrail-{uuid.uuid4().hex}"
        task = {"taskId": task_id, "status": "failed", "createdAt": now, "lastUpdatedAt": now, "ttl": None}
        task["statusMessage"] = refusal["result"]["content"][0]["text"]
        self._refused[task_id] = task, related(refusal, task_id)
        self._forget_oldest()
        return {"result": {"task": task}}

    def own_reply(self, request: Json) -> Json | None:
        """Answers a request about a refused call, which the server has never heard of. Any other gets None."""
        if id_in(request) not in self._refused:
            return None
        task, result = self._refused[id_in(request)]
        replies = {"tasks/get": {"result": task}, "tasks/result": result}
        return replies.get(request["method"]) or failure(INVALID_PARAMS, "The task has already failed.")

    def _forget_oldest(self) -> None:
        for kept in (self._calls, self._refused):
            if len(kept) > _MOST_KEPT:
                del kept[next(iter(kept))]
