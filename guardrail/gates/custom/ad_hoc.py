"""Moved to `guardrail.gates.ad_hoc`."""

from guardrail.gates.ad_hoc import model_name as model_name
