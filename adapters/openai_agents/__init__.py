"""Guardrail for the OpenAI Agents SDK."""

from guardrail._util.extras import require

require("agents", extra="openai-agents")

from guardrail.adapters.openai_agents.agent import guard_agent  # noqa: E402

__all__ = ["guard_agent"]
