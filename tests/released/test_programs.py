"""A program that follows the released docs keeps working. `examples/` is a copy of that release's: never edit it."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent / "examples"
PRINTS = {
    "guarded_agent.py": r"ran: pytest -q tests/unit\nGuardrail refused this call.*git reset --hard",
    "many_tools.py": r"offered \d\d? of 200 tools: .*count_invoices",
    "pause_for_approval.py": r"refunded 20\npaused: .*Refunds over 100 need a person.*\nrefunded 900",
    "ticket_router.py": r".* billing: .*\n.* technical: .*\n.* account: .*\nchat model calls: 1",
    "wrapped_function.py": r"ran: git log --oneline\nGuardrail refused",
    "openai_agents_refunds.py": r"refunded 20\npaused: refund .*900.*\nrefunded 900\n$",
    "own_loop.py": r"ran: pytest -q\nGuardrail refused this call.*git reset --hard",
    "pydantic_ai_refunds.py": r"refunded 20\npaused: .*Refunds over 100 need a person.*\nrefunded 900\n$",
    "tool_node.py": r"paused: .*Refunds over 100 need a person.*\n(?:refunded (?:20|900)\n){2}Both orders",
}


@pytest.mark.parametrize("file", sorted(EXAMPLES.rglob("*.py")), ids=lambda file: file.name)
def test_a_released_example_runs(file, capsys):
    runpy.run_path(str(file), run_name="__main__")
    assert re.match(PRINTS[file.name], capsys.readouterr().out)
