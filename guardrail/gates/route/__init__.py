"""The route gate: which tools does this request need?"""

from guardrail.gates.route.gate import offer

__all__ = ["offer"]
