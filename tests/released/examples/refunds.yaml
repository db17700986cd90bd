version: 1
risk:
  rules:
    - allow: {tool: refund, where: {amount: {gt: 0, lte: 100}}}
      limit: 3
    - ask: {tool: refund, where: {amount: {gt: 100}}}
      reason: Refunds over 100 need a person.
tests:
  - {tool: refund, arguments: {amount: 900}, expect: ask}
