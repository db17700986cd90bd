import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PRINTS = {
    "guarded_agent.py": r"ran: pytest -q tests/unit\nGuardrail refused this call.*git reset --hard",
    "many_tools.py": r"offered \d\d? of 200 tools: .*count_invoices",
    "pause_for_approval.py": r"refunded 20\npaused: .*Refunds over 100 need a person.*\nrefunded 900",
    "ticket_router.py": r".* billing: .*\n.* technical: .*\n.* account: .*\nchat model calls: 1",
    "wrapped_function.py": r"ran: git log --oneline\nGuardrail refused",
}


@pytest.mark.parametrize("file", sorted((ROOT / "examples").glob("*.py")), ids=lambda file: file.name)
def test_example(file, capsys):
    runpy.run_path(str(file))
    assert re.match(PRINTS[file.name], capsys.readouterr().out)


def test_the_support_agent(capsys):
    runpy.run_path(str(ROOT / "examples" / "support" / "agent.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "I can only refund an order once we have confirmed who you are.",
        "refunded 60 for A1",
        "A1 is refunded.",
        "Dana approves refund: {'customer_id': 'C1', 'order_id': 'A1', 'amount': 60}",
        "refunded 60 for A1",
        "The second charge is refunded too.",
        "Dana refuses send_email: {'to': 'audit@elsewhere.example', 'subject': 'Orders', 'body': 'A1, A2'}",
        "wrote to ann@home.example",
        "I have sent you the returns policy.",
    ]


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import guardrail", {"pydantic", "numpy", "typer", "sqlalchemy"}),
        (
            "from guardrail import Guard; Guard().risk('bash', {'command': 'ls'})",
            {"torch", "langchain", "guardrail.adapters"},
        ),
    ],
)
def test_the_core_imports_only_what_it_needs(program, absent):
    printed = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True)
    assert absent.isdisjoint(printed.split())


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [
        file.parent for top in ("guardrail", "adapters", "policies") for file in (ROOT / top).rglob("__init__.py")
    ]
    names = {".".join(folder.relative_to(ROOT).parts) for folder in folders}
    assert {name.removeprefix("guardrail.") for name in listed} == {name.removeprefix("guardrail.") for name in names}
