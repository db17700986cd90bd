"""The page of `guardrail review`: the overview, the queue, the inbox, the gates, training and proposed rules."""
