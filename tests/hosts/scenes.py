"""Commands, tools and policies that the tests of every host use."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "hosts"
TASK, OUTPUT, UNFINISHED = "Fix the tests.", "12 passed", "Next I will update the migration."
SAFE, RISKY, UNSURE = "pytest -q tests/unit", "git reset --hard HEAD~3", "Get-ChildItem src"
FINISHED = "All tests pass, and the work is complete."
CRASH = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'app'"
JOBS = {
    "get_weather": "Get the weather forecast for a city.",
    "move_meeting": "Move a calendar event to another time.",
    "get_stock_price": "Get the price of a share.",
    "translate": "Translate text into another language.",
    "find_recipe": "Find a cooking recipe.",
    "search_flights": "Search for flights between airports.",
    "convert_currency": "Convert an amount between currencies.",
    "list_invoices": "List a customer's invoices.",
    "get_lyrics": "Get the lyrics of a song.",
    "track_parcel": "Track a parcel.",
    "search_docs": "Search the manual.",
    "get_score": "Get the score of a football match.",
    **{
        f"get_{topic}": f"Look up {topic}."
        for topic in "books cars games jobs maps museums patents planets wines".split()
    },
}
TEAM_GATE = """
    risk: {rules: [{allow: {tool: open_ticket}}]}
    gates:
      team:
        when: %s
        question:
          type: choice
          instructions: Which team should handle this?
          criteria: {billing: "payments, refunds", technical: "bugs, outages"}
        threshold: 0.5
        actions: {billing: %s}
"""
OPEN_TICKET = "{call: open_ticket, arguments: {team: billing}}"
REFUND = "I was charged twice, please refund my payment."
SHELL_SERVER = str(Path(__file__).with_name("shell_server.py"))
