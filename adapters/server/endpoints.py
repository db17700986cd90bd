"""The table of endpoints, and the OpenAPI document that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, get_args

from pydantic import TypeAdapter

from guardrail.adapters.server import approvals, counts, jev, openai_decisions, steps
from guardrail.adapters.server.access import Credential
from guardrail.adapters.server.problems import Problem
from guardrail.errors import LogError
from guardrail.escalation.inbox import Ask, Reply
from guardrail.guard import Guard
from guardrail.steps import CustomStep, DoneStep, ResultStep, RiskStep, RouteStep
from guardrail.verdict import Verdict


@dataclass(frozen=True)
class Endpoint:
    answer: Callable[[Guard, Any], dict[str, Any] | bytes]  # its docstring is the summary
    takes: Any = None  # the body's type; without one, the method is GET
    gives: Any = dict[str, Any]
    needs: Credential | None = "key"
    error_form: Callable[[Problem], tuple[int, dict[str, Any]]] = Problem.for_jev

    @property
    def method(self) -> str:
        return "POST" if self.takes else "GET"


def health(guard: Guard, body: None) -> dict[str, Any]:
    """Answer 200 if decisions can be logged, and 503 if not. Needs no key."""
    try:
        guard.recorder.check()
    except LogError:  # its text names the database
        raise Problem(503, "unavailable", "The log cannot be used.") from None
    return {"status": "ok", **({"policy": "not applied"} if guard.policy_problem else {})}


def metrics(guard: Guard, body: None) -> bytes:
    """Give the metrics of all workers, in Prometheus's text format."""
    return counts.exposition()


def openapi(guard: Guard, body: None) -> dict[str, Any]:
    """Give this document."""
    wanted: list[Any] = [(path, "validation", TypeAdapter(each.takes)) for path, each in ENDPOINTS.items()]
    wanted += [(path, "serialization", TypeAdapter(each.gives)) for path, each in ENDPOINTS.items()]
    schemas, shared = TypeAdapter.json_schemas(wanted, ref_template="#/components/schemas/{model}")
    paths = {}
    for path, endpoint in ENDPOINTS.items():
        media = "text/plain" if endpoint.gives is str else "application/json"
        answered = {"description": "The answer.", "content": {media: {"schema": schemas[path, "serialization"]}}}
        operation: dict[str, Any] = {
            "operationId": endpoint.answer.__name__,
            "summary": endpoint.answer.__doc__,
            "security": [{endpoint.needs: []}] if endpoint.needs else [],
            "responses": {"200": answered, "default": {"description": "An error that names its cause."}},
        }
        if endpoint.takes:
            content = {"application/json": {"schema": schemas[path, "validation"]}}
            operation["requestBody"] = {"required": True, "content": content}
        paths[path] = {endpoint.method.lower(): operation}
    schemes = {name: {"type": "http", "scheme": "bearer"} for name in get_args(Credential)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Guardrail", "version": version("guardrail-gate")},
        "paths": paths,
        "components": {"schemas": shared["$defs"], "securitySchemes": schemes},
    }


ENDPOINTS = {
    "/v1/decide": Endpoint(steps.decide, RiskStep | RouteStep | ResultStep | DoneStep | CustomStep, Verdict),
    "/v1/settle": Endpoint(steps.settle, steps.Settlement, Verdict),
    "/v1/resume": Endpoint(steps.resume, steps.Resumption, Verdict),
    "/v1/approvals": Endpoint(approvals.list_asks, gives=approvals.Listing, needs="approver_key"),
    "/v1/approvals/answer": Endpoint(approvals.answer_ask, Reply, Ask, needs="approver_key"),
    "/v1/ran": Endpoint(steps.record_run, steps.RunReport),
    "/v1/turn": Endpoint(steps.new_turn, steps.Turn),
    "/v1/systemone": Endpoint(jev.system_one, jev.SystemOneRequest),
    "/v1/models": Endpoint(jev.list_models),
    "/v1/decisions": Endpoint(
        openai_decisions.decisions, openai_decisions.DecisionsRequest, error_form=Problem.for_openai
    ),
    "/health": Endpoint(health, needs=None),
    "/metrics": Endpoint(metrics, gives=str),
    "/openapi.json": Endpoint(openapi),
}
