"""Guardrail for LangChain's `create_agent` and LangGraph's `ToolNode`."""

from guardrail._util.extras import require

require("langchain", extra="langchain")

from guardrail.adapters.langchain.decisions import GuardrailDecisionModel  # noqa: E402
from guardrail.adapters.langchain.middleware import GuardrailMiddleware  # noqa: E402
from guardrail.adapters.langchain.tool_node import GuardedToolNode  # noqa: E402

__all__ = ["GuardedToolNode", "GuardrailDecisionModel", "GuardrailMiddleware"]
