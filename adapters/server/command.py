"""`guardrail serve`."""

import gc
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any

import typer

from guardrail._util import serving
from guardrail._util.extras import require
from guardrail.cli.common import InboxOption, ModelOption, PolicyOption, ReloadOption, check_model
from guardrail.errors import GuardrailError
from guardrail.guard import Guard

KEY_VARIABLE = "GUARDRAIL_API_KEY"
APPROVER_KEY_VARIABLE = "GUARDRAIL_APPROVER_KEY"


def serve(
    host: Annotated[
        str, typer.Option(help=f"Any address but loopback needs a key in {KEY_VARIABLE}.")
    ] = serving.LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free port is used.")] = 8750,
    workers: Annotated[int, typer.Option(min=1, max=256, help="The number of processes. Use one for each core.")] = 1,
    rate_limit: Annotated[
        int, typer.Option(min=1, help="The requests a second that one client may send to one worker.")
    ] = 2000,
    inbox: InboxOption = False,
    reload: ReloadOption = True,
    policy: PolicyOption = None,
    model: ModelOption = None,
) -> None:
    """Decide steps and answer questions over HTTP."""
    for module in ("starlette", "uvicorn", "prometheus_client"):
        require(module, "serve")

    check_model(model)
    key, approver_key = (os.environ.get(name, "").strip() or None for name in (KEY_VARIABLE, APPROVER_KEY_VARIABLE))
    if key and key == approver_key:
        raise GuardrailError(f"{APPROVER_KEY_VARIABLE} must differ from {KEY_VARIABLE}, which agents hold.")
    needs_key = f"Other machines can reach {host}, so it needs a key: set {KEY_VARIABLE}."
    listener = serving.listen(host, port, only_loopback=None if key else needs_key)
    with listener, tempfile.TemporaryDirectory(prefix="guardrail-") as counts:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counts  # where the workers add up their metrics
        load = partial(_loaded_guard, policy, model, inbox, reload)
        load_guard: Callable[[], Guard] = cache(load) if workers == 1 else load
        load_guard().recorder.check()  # a fault is reported once, here, rather than by every worker
        gc.collect()  # a supervisor needs neither the models nor the log
        print(f"Guardrail listens on {serving.url_of(listener)}", flush=True)
        serving.run(partial(_app, load_guard, key, rate_limit, approver_key), listener, workers)


def _loaded_guard(policy: str | None, model: str | None, inbox: bool, reload: bool) -> Guard:
    guard = Guard(policy, model=model, approver="inbox" if inbox else "interrupt", reload=reload)
    for gate in guard.policy.gate_names:
        guard.models.for_gate(gate)
    return guard


def _app(load_guard: Callable[[], Guard], key: str | None, rate_limit: int, approver_key: str | None) -> Any:
    from guardrail.adapters.server.app import Api  # prometheus_client reads the environment as it is imported

    return Api(load_guard(), key, rate_limit, approver_key)
