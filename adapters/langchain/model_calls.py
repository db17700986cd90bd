"""One model call, with the policy's own gates on the request before it and on the reply after it."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda

from guardrail._util.text import as_text
from guardrail.adapters.langchain.hook import Hook
from guardrail.adapters.langchain.pausing import checkpointed
from guardrail.adapters.langchain.routing import Routing
from guardrail.adapters.langchain.transcript import calling, ending, nudge
from guardrail.session import Advice
from guardrail.steps import Tool
from guardrail.verdict import DirectCall

Handler = Callable[[ModelRequest[Any]], ModelResponse[Any]]
AsyncHandler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_UNSTREAMED: RunnableConfig = {"tags": ["nostream"], "run_name": "guardrail_reply"}


class ModelCall:
    """One guarded model call. Call `take(send(handler))` until there is a `response`.

    If a gate can reject the reply, it is not streamed. A rejected reply, and the note that sends the agent back, go
    only to the next attempt, so that neither the stream nor the state ever holds them.
    """

    def __init__(self, hook: Hook, request: ModelRequest[Any], tools: list[Tool]) -> None:
        self._hook, session, policy = hook, hook.session, hook.guard.policy
        actions = [action for gate in session.own_gates("stop") for action in policy.gates[gate].actions.values()]
        self._is_held_back = policy.mode == "enforce" and ("deny" in actions or "ask" in actions)
        self.response: ModelResponse[Any] | None = None
        if due := request.state.get("guardrail_call"):
            advice = Advice(call=DirectCall.model_validate(due))
        elif hook.transcript.is_new_turn:
            advice = hook.review_once("request", lambda: session.review_request(new_turn=False))
        else:
            advice = Advice()
        if advice.refusal:
            self.response = ModelResponse([ending(advice.refusal)])
        elif advice.call:
            self.response = ModelResponse([calling(advice.call)])
        else:
            self._routing = Routing(hook, request, tools)
            self._request = self._routing.request

    def send(self, handler: Handler) -> ModelResponse[Any]:
        def guardrail_reply(_: object) -> dict[str, Any]:
            return {"saved": vars(handler(self._request))}

        if not self._is_held_back:
            return handler(self._request)
        unstreamed = RunnableLambda(guardrail_reply).with_config(_UNSTREAMED)
        if self._hook.may_pause("stop"):  # a person's answer is to this reply, and a resume must not get another
            return ModelResponse(**checkpointed("guardrail_reply", lambda: unstreamed.invoke(None)).result()["saved"])
        return ModelResponse(**unstreamed.invoke(None)["saved"])

    async def asend(self, handler: AsyncHandler) -> ModelResponse[Any]:
        async def guardrail_reply(_: object) -> dict[str, Any]:
            return {"saved": vars(await handler(self._request))}

        async def unstreamed() -> Any:
            return await RunnableLambda(guardrail_reply).ainvoke(None, _UNSTREAMED)

        if not self._is_held_back:
            return await handler(self._request)
        reply = checkpointed("guardrail_reply", unstreamed) if self._hook.may_pause("stop") else unstreamed()
        return ModelResponse(**(await reply)["saved"])

    def take(self, response: ModelResponse[Any]) -> None:
        self._routing.note_misses(response)
        hook, structured = self._hook, response.structured_response
        reply = next((message for message in reversed(response.result) if isinstance(message, AIMessage)), None)
        advice = Advice()
        if reply and hook.session.own_gates("stop") and (structured is not None or not reply.tool_calls):
            text = str(reply.text) if structured is None else as_text(structured)
            advice = hook.review_once("stop", lambda: hook.session.review_reply(text, built_in=False))
        if advice.note:
            rejected = [*response.result, nudge(advice.note)]
            self._request = self._request.override(messages=[*self._request.messages, *rejected])  # type: ignore[list-item]
        elif advice.refusal:
            self.response = ModelResponse([ending(advice.refusal)])
        else:
            self.response = ModelResponse([*response.result, calling(advice.call)]) if advice.call else response
