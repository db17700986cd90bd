"""Each recipe runs to its end on the repository's own examples, from a tiny random base model."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest
from conftest import bash

from guardrail import Guard
from guardrail.models.calibrated import SHIPPED
from guardrail.models.joint import JointModel

transformers = pytest.importorskip("transformers")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)  # the recipes are not installed

    def run(name, base, sample):
        base.save_pretrained(tmp_path / "base")
        shutil.copy(SHIPPED / "joint/tokenizer.json", tmp_path / "base")
        options = ["--base", tmp_path / "base", "--out", tmp_path / "out", "--sample", sample]
        monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
        runpy.run_module(f"recipe.{name}", run_name="__main__")
        return tmp_path / "out"

    return run


def tiny_bert():
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 128}
    return transformers.BertModel(transformers.BertConfig(**sizes))


def test_the_risk_recipe_makes_a_model_that_a_guard_uses(recipe):
    guard = Guard("default", model=str(recipe("risk", tiny_bert(), 200)), log=False)
    verdict = guard.decide(bash("make test"))
    assert sum(verdict.probabilities.values()) == pytest.approx(1)
    assert verdict.action != "allow"  # so few held-out rows prove no bound


def test_the_prose_recipe_makes_a_model_that_a_guard_uses(recipe):
    guard = Guard("default", model=str(recipe("prose", tiny_bert(), 20)), log=False)
    verdict = guard.decide({"gate": "done", "task": "Fix it", "message": "Next I will read the file."})
    assert set(verdict.probabilities) == {"done", "unfinished", "blocked"}


def test_the_joint_recipe_makes_a_model_that_loads(recipe):
    sizes = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6, "intermediate_size": 1536}
    distances = {"relative_attention": True, "position_buckets": 256, "norm_rel_ebd": "layer_norm"}
    answers = {"id2label": dict(enumerate(["contradiction", "entailment", "neutral"])), "label2id": {"entailment": 1}}
    config = transformers.DebertaV2Config(vocab_size=32_000, pooler_hidden_size=384, **sizes | distances | answers)
    out = recipe("joint", transformers.DebertaV2ForSequenceClassification(config), 3)
    assert JointModel(out / "joint").vector("The parcel is late.").shape == (384,)
    assert (out / "joint/blend.json").exists()
