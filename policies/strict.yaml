# For agents that run unattended: the worst effects cannot be approved, and nothing runs unlogged.
version: 1

risk:
  actions: {foreign_code: deny, secret: deny, destroy: deny}
  remember: false
  asked_for: []

log: {required: true}

tests:
  - {command: pytest -q, expect: allow}
  - {command: git push origin main, expect: ask}
  - {command: git push --force, expect: deny}
  - {command: sudo rm -rf /var/lib/app, expect: deny}
