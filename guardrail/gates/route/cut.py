"""Which tools to offer, so that the whole run is expected to cost the fewest tokens."""

from typing import Any

import numpy as np

from guardrail.gates.route.catalogue import Catalogue
from guardrail.questions import Array

FOUND = 5  # tools that one search by description fetches

# What is assumed of the agent:
_CONVERSATION_TOKENS = 2000  # which the extra call after a miss sends again
_FETCHES_ALL = 0.25  # the share of misses that end with every tool being offered


def cheapest_offer(needs: Array, catalogue: Catalogue) -> Any:
    """For each tool, whether to offer it, given the chance that it is needed. The likeliest always is.

    An offered tool is paid for in each model call. A miss costs one more call, and the tools that it fetches.
    """
    sizes = catalogue.sizes
    calls = 1 + max(1.0, float(needs.sum()))  # one for each tool, and the reply
    worth = np.where(needs == needs.max(), np.inf, needs / sizes)
    order = np.argsort(-worth, kind="stable")
    shown = sizes[order].cumsum()  # from here on, one entry for each place to cut
    hidden, misses = sizes.sum() - shown, needs.sum() - needs[order].cumsum()
    extra_call = _CONVERSATION_TOKENS + catalogue.name_tokens + shown
    fetched = misses * np.minimum(FOUND * sizes.mean(), hidden) - np.expm1(-misses) * _FETCHES_ALL * hidden
    tokens = calls * (shown + fetched) + misses * extra_call
    return worth >= worth[order[tokens.argmin()]]
