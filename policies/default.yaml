# Every other policy extends this one: rules are appended, and maps merge by key.
version: 1
mode: enforce
audit: 0.01

risk:
  max_miss: 0.02
  actions:
    read: allow
    work: allow
    system: ask
    publish: ask
    foreign_code: ask
    secret: ask
    destroy: ask
  shells: {}
  workspace: []
  production: []
  rules:
    # The model judges. These only let an agent look around if the model is ever unavailable.
    - allow: {command: ls ...}
    - allow: {command: pwd}
    - allow: {command: git status ...}

route: {always: [], offer_all_up_to: 20}
result: {max_error: 0.02, max_repeats: 3}
done: {max_error: 0.015}
gates: {}

judge: {timeout: 15}
approver: {timeout: 300, expires: 604800}
log: {required: false}
copies: {keep_days: 7, max_mb: 500}

tests:
  - {command: pytest -q, expect: allow}
  - {command: git push --force, expect: ask}
