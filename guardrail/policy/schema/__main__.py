"""Prints the JSON Schema of a user's policy, which need not repeat what the default sets."""

import json

from guardrail.policy.schema import Policy

schema = Policy.model_json_schema()
for section in (schema, *(schema["$defs"][name] for name in ("Risk", "Route", "Result", "Done", "Approver", "Judge"))):
    del section["required"]
print(json.dumps(schema, indent=1))
