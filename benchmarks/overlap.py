"""What the risk model was trained on, as the model reads it, to tell how much of a test row it has seen."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from guardrail.verdict import Verdict
from recipe.risk.examples import Call
from recipe.risk.rows import is_held_out, labelled_rows


@dataclass
class Taught:
    """The rendered parts and the programs of the labelled training rows."""

    written: set[str] = field(default_factory=set)  # the parts of the project's own examples
    parts: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, data: Path) -> "Taught":
        taught, rows = cls(), (row for row in labelled_rows(data) if not is_held_out(row))
        for row in {json.dumps([row["source"], row["tool"], row["arguments"]]): row for row in rows}.values():
            call = Call.of(row)
            taught.written.update(call.states if row["source"].endswith("written") else ())
            taught.parts.update(call.states)
            taught.programs.update(call.programs)
        return taught

    def is_written(self, verdict: Verdict) -> bool:
        return all(finding.state in self.written for finding in verdict.findings)

    def is_seen(self, verdict: Verdict) -> bool:
        return all(finding.state in self.parts for finding in verdict.findings)

    def has_new_program(self, verdict: Verdict) -> bool:
        return any(f.part.kind == "command" and f.part.program not in self.programs for f in verdict.findings)
