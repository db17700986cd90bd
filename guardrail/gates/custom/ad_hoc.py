"""Moved to `guardrail.gates.ad_hoc`."""

from guardrail.gates.ad_hoc import answer_questions, model_name

__all__ = ["answer_questions", "model_name"]
