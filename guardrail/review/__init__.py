"""The page of `guardrail review`: the queue, how each gate is doing, and proposed rules."""
