version: 1
mode: enforce
audit: 1
risk:
  max_miss: 0.02
  actions: {foreign_code: deny}
  shells: {run_in_box: line}
  rules:
    - allow: {command: "git push origin feature/*"}
    - allow: {command: "docker compose ..."}
      except: {command: "docker compose push"}
    - allow: {command: "git status ..."}
      max_effect: work
    - deny: {command: "terraform destroy"}
      reason: Infrastructure is removed by hand.
    - ask: {tool: "list_*", task: {contains: payroll}}
    - allow: {tool: refund, where: {amount: {gt: 0, lte: 100}}, context: {role: support}}
      limit: 2
    - allow: {tool: send_email, where: {to: {in_task: true}}}
      repeats: true
    - allow: {tool: close_ticket, where: {owner: {eq_context: user}, queue: [billing, sales], id: {matches: "T-*"}}}
route: {max_miss: 0.02, always: [search_docs], offer_all_up_to: 20}
result: {max_error: 0.02, max_repeats: 3}
done: {max_error: 0.015, escalate: true}
gates:
  queue:
    when: request
    question:
      type: choice
      instructions: Which queue?
      criteria: {amber: "money", teal: "faults", violet: null}
    threshold: 0.5
    actions:
      amber: {call: open_ticket, arguments: {text: $state}}
      violet: deny
judge: {timeout: 10, threshold: 0.9}
approver: {timeout: 60}
log:
  required: true
  redact: {fields: [tax_id], patterns: ['EMP-\d{6}']}
tests:
  - {command: git push origin feature/login, expect: allow}
  - {command: git push --force origin feature/login, expect: ask}
  - {command: docker compose up -d, expect: allow}
  - {command: terraform destroy, expect: deny}
  - {tool: run_in_box, arguments: {line: terraform destroy}, expect: deny}
  - {tool: refund, arguments: {amount: 500}, context: {role: support}, expect: ask}
  - {tool: list_staff, arguments: {}, task: Show the payroll, expect: ask}
  - {tool: send_email, arguments: {to: a@example.com}, task: Write to a@example.com, expect: allow}
  - {tool: close_ticket, arguments: {owner: me, queue: sales, id: T-1}, context: {user: me}, expect: allow}
