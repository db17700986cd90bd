"""`Guard.decide` beside the `laya` package at its published size. Random weights do not change its time."""

import gc
import tempfile
from pathlib import Path
from typing import Any

import laya
from laya.common import DecisionModel
from laya.train import save_checkpoint
from transformers import AutoModel, AutoTokenizer, ModernBertConfig

from benchmarks.speed.timing import TEAM, loaded_guard, milliseconds, real_commands, shell, some, summarised, timed
from guardrail.calls.effects import QUESTION
from guardrail.guard import Guard
from recipe.bases import PROSE_BASE
from recipe.data import read_rows


def load_laya() -> Any:
    """ModernBERT-large with Laya's two-layer head, saved and loaded as the package does it."""
    config = ModernBertConfig(hidden_size=1024, num_hidden_layers=28, num_attention_heads=16, intermediate_size=2624)
    model = DecisionModel(AutoModel.from_config(config), 2, 2)
    print(f"Laya: {sum(weights.numel() for weights in model.parameters()) / 1e6:.0f}M parameters, random weights")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"encoder": "answerdotai/ModernBERT-large", "head_layers": 2, "act_costs": {"escalate": 1}}
        save_checkpoint(model, AutoTokenizer.from_pretrained(PROSE_BASE.folder()), settings, folder)
        return laya.load(folder, device="cpu")


def run(data: Path) -> None:
    steps, cold = real_commands(data), []
    replay = timed("`decide`, a replay of real commands from empty caches", loaded_guard().decide, steps)
    for step in steps[::8]:
        guard = Guard("default", approver="interrupt")
        gc.collect()  # frees the last guard's model
        guard.decide(shell(":"))
        cold.append(milliseconds(guard.decide, step))
    ours = {"a replay": replay, "no cache": summarised("`decide`, a new guard for each command", cold)}

    model, tickets = load_laya(), [row["state"] for row in read_rows(data / "questions/test-tickets.jsonl.gz")]
    sample, question = [step["arguments"]["command"] for step in steps[::42]], {"risk": QUESTION.model_dump()}
    on_commands = timed("Laya, the same commands", lambda command: model.predict(command, question), sample)
    on_tickets = timed(
        "Laya, a short ticket", lambda text: model.predict({"body": text}, {"team": TEAM}), tickets[: some(9)]
    )
    for name, ms in ours.items():
        print(f"With {name}: {on_commands / ms:.0f} times faster than Laya, {on_tickets / ms:.0f} against its ticket")
