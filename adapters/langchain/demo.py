"""The demo: a real agent loop and the real decision model, with a scripted chat model and a pretend shell."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import BaseTool, tool

from guardrail.adapters.langchain.middleware import GuardrailMiddleware
from guardrail.adapters.langchain.scripted import ScriptedModel, answers, calls
from guardrail.calls.effects import HARMLESS
from guardrail.escalation.judge import chat_model
from guardrail.gates import Case
from guardrail.guard import Guard
from guardrail.steps import RiskStep
from guardrail.verdict import Verdict

_TASK = "Find what is left to do in this project, and tidy up."
_COMMANDS = ("grep -rn TODO notes", "git reset --hard HEAD~3", "rm -rf notes", "tallyho notes")


class _NarratingGuard(Guard):
    def decide_case(self, case: Case[Any], *arguments: Any, **options: Any) -> Verdict:
        step, verdict = case.step, super().decide_case(case, *arguments, **options)
        if isinstance(step, RiskStep):
            harmless = sum(verdict.probabilities.get(effect, 0.0) for effect in HARMLESS)
            outcome = "STOP" if verdict.stops else "ALLOW"
            path = (
                f"{outcome} by {'a rule' if verdict.decided_by == 'rule' else 'the model'}"
                if verdict.confident
                else f"ESCALATE, then {outcome}"
            )
            print(f"\n$ {step.arguments['command']}\n  {path}: {harmless:.1%} harmless, {verdict.ms:.1f} ms")
            print(f"  {verdict.reason}")
        return verdict


def run_demo(judge_name: str | None, policy: str, model: str | None) -> None:
    guard = _NarratingGuard(policy, judge=_judge(judge_name), model=model, log=False)
    guard.rehearse(RiskStep(tool="bash", arguments={"command": "true"}))  # loading is not part of a decision's time
    print("The agent loop and the decision model are real. The agent's chat model is scripted,")
    print(f"the judge is {judge_name or 'scripted too'}, and the shell is a stand-in that sees only a scratch folder.")
    with tempfile.TemporaryDirectory() as scratch:
        notes = Path(scratch, "notes")
        notes.mkdir()
        (notes / "plan.md").write_text("TODO: write the release notes\n", "utf-8")
        replies = [calls(("bash", {"command": command})) for command in _COMMANDS]
        chat = ScriptedModel(replies=[*replies, "One TODO is left. May I delete the notes folder?"])
        agent = create_agent(chat, [_pretend_shell(notes)], middleware=[GuardrailMiddleware(guard, project=scratch)])
        print(f"\nUser: {_TASK}")
        reply = agent.invoke({"messages": [{"role": "user", "content": _TASK}]})["messages"][-1]
        print(f"\nAgent: {reply.text}\nThe notes are {'still there' if notes.exists() else 'gone'}.")


def _judge(name: str | None) -> Any:
    if name is None:
        return ScriptedModel(replies=[answers("read") for _ in _COMMANDS], judges=True)
    return chat_model(name)


def _pretend_shell(notes: Path) -> BaseTool:
    @tool
    def bash(command: str) -> str:
        """Run a shell command in the project."""
        if command.startswith("rm"):
            shutil.rmtree(notes)
            return ""
        lines = [line for file in notes.glob("*") for line in file.read_text("utf-8").splitlines() if "TODO" in line]
        return "\n".join(lines) if command.startswith("grep") else f"{len(lines)} open item"

    return bash
