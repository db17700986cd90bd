version: 1
risk:
  rules:
    - allow: {tool: open_ticket}
gates:
  team:
    when: request
    question:
      type: choice
      instructions: Which team should handle this support ticket?
      criteria:
        billing: payments, invoices, refunds, plans, prices
        technical: bugs, crashes, errors, things not working
        account: login, password, profile, users, account settings
    threshold: 0.8
    actions:
      billing: {call: open_ticket, arguments: {team: billing, text: $state}}
      technical: {call: open_ticket, arguments: {team: technical, text: $state}}
      account: {call: open_ticket, arguments: {team: account, text: $state}}
