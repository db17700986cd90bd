"""Moved to `guardrail.gates.done`."""

from guardrail.gates.done import NOT_APPROVAL as NOT_APPROVAL
