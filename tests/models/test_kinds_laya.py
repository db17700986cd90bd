import json
import shutil
import subprocess
import sys

import huggingface_hub
import laya
import pytest
import torch
import typer
from laya.common import DecisionModel
from laya.train import save_checkpoint
from safetensors.torch import load_file, save_file
from tiny_models import QUESTIONS, TEAM, chances, edit_json, gates, load, many, read, tokenizer
from transformers import AutoModel, ModernBertConfig

from guardrail._util.text import as_text
from guardrail.cli.decide import decide
from guardrail.cli.export import export
from guardrail.errors import ModelError

SETTINGS = {
    "encoder": "tiny",
    "head_layers": 2,
    "act_costs": {"escalate": 1},
    "max_len": 160,
    "head_max_len": 64,
    "temperature": [1.3, 0.1, 2.0],
    "temperature_by_options": {"choice:3-5": 1.76, "choice:6-10": "broken"},
}
WHOLE = ["refund", "my [MASK] card [SEP] crashed, café", "please refund my card " * 12, {"body": "crash", "id": 7}]
CUT = ["please refund my card now " * 60, [f"turn {n}" for n in range(80)]]
WITHOUT_TORCH = """import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "safetensors", "onnx", "huggingface_hub"]))
from guardrail.cli import main
main()"""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Default weights give near-uniform answers, which would hide mistakes."""
    torch.manual_seed(0)
    words, folder = tokenizer(), tmp_path_factory.mktemp("laya")
    ids = {"pad_token_id": 0, "cls_token_id": 1, "sep_token_id": 2, "bos_token_id": 1, "eos_token_id": 2}
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = ModernBertConfig(vocab_size=len(words), local_attention=32, initializer_range=0.2, **sizes, **ids)
    model = DecisionModel(AutoModel.from_config(config), 2, 2)
    for weight in (*model.head.parameters(), *model.scorer.parameters()):
        weight.data += 0.1 * torch.randn_like(weight)
    save_checkpoint(model, words, SETTINGS, str(folder))
    return folder


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    export(f"laya:{checkpoint}", out := tmp_path_factory.mktemp("export"))
    return out


@pytest.fixture(scope="module")
def original(checkpoint):
    """The probabilities that the laya package gives."""
    agent = laya.load(str(checkpoint), device="cpu")

    def predict(state, question):
        answer = agent.predict(state, {"q": question})["answers"]["q"]
        return [1 - answer["noul"], answer["noul"]] if "noul" in answer else list(answer["probabilities"].values())

    return predict


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "copy")


@pytest.fixture
def steps(tmp_path):
    lines = [json.dumps({"gate": gate, "state": state}) for state in WHOLE + CUT for gate in QUESTIONS]
    (tmp_path / "steps.jsonl").write_text("\n".join(lines))
    return tmp_path / "steps.jsonl"


def check_parity(printed, original):
    cases = [(state, question) for state in WHOLE + CUT for question in QUESTIONS.values()]
    verdicts = list(map(json.loads, printed.splitlines()))
    for verdict, (state, question) in zip(verdicts, cases, strict=True):
        assert list(verdict["probabilities"].values()) == pytest.approx(original(state, question), abs=0.001)
        assert verdict["confident"] == (state in WHOLE)
    billing = [verdict["probabilities"]["billing"] for verdict in verdicts if verdict["gate"] == "team"]
    assert max(billing) - min(billing) > 0.05  # the state matters, so agreement is no accident


def test_decide_gives_layas_own_probabilities(checkpoint, original, steps, policy, capsys):
    with pytest.raises(typer.Exit, check=lambda stop: stop.exit_code == 0):
        decide(steps, str(policy(gates(0.01))), f"laya:{checkpoint}")
    check_parity(capsys.readouterr().out, original)


def test_so_does_the_export_without_torch(exported, original, steps, policy):
    command = [sys.executable, "-c", WITHOUT_TORCH, "decide", steps, "--policy", policy(gates(0.01))]
    done = subprocess.run([*command, "--model", f"laya:{exported}"], capture_output=True, text=True, check=True)
    check_parity(done.stdout, original)


@pytest.mark.parametrize(
    "question",
    [many(8, "card_{}_refund_please_now"), many(30), {**TEAM, "instructions": "which team " * 50}],
    ids=["options", "many", "instructions"],
)
def test_a_cut_question_is_cut_as_laya_does_and_is_in_doubt(checkpoint, original, question):
    model = load(f"laya:{checkpoint}")
    assert chances(model, "refund", question) == pytest.approx(original("refund", question), abs=0.001)
    assert "cut to fit" in read(model, "refund", question).doubt
    assert read(f"laya:{checkpoint}?max_len=400&head_max_len=300", "refund", question).is_sound


@pytest.mark.parametrize("question", [TEAM, QUESTIONS["churn"]])
def test_a_description_such_as_zero_is_read_as_laya_reads_it(checkpoint, original, question):
    question = {**question, "criteria": {"false": 0, "true": ""}}
    assert chances(f"laya:{checkpoint}", "refund", question) == pytest.approx(original("refund", question), abs=0.001)


def test_averaging_over_orders_makes_the_listed_order_irrelevant(checkpoint, original):
    model, answers = load(f"laya:{checkpoint}?orders=3"), sorted(TEAM["criteria"])
    orders = [answers[at:] + answers[:at] for at in range(3)]
    questions = [{**TEAM, "criteria": {answer: TEAM["criteria"][answer] for answer in order}} for order in orders]
    billing = [original("refund", q)[order.index("billing")] for q, order in zip(questions, orders, strict=True)]
    assert max(billing) - min(billing) > 0.01
    for question, order in zip(questions, orders, strict=True):
        assert chances(model, "refund", question)[order.index("billing")] == pytest.approx(sum(billing) / 3, abs=0.001)


def test_a_long_list_is_shortlisted_and_is_in_doubt_unless_that_was_asked_for(exported):
    question = {**TEAM, "criteria": {**many(60, "{}")["criteria"], "refund": None, "other": None}}
    chosen, forced = load(f"laya:{exported}?shortlist=8"), load(f"laya:{exported}")
    kept = chances(chosen, "refund please", question) > 1e-5
    assert (kept.sum(), kept[-2], kept[-1]) == (8, True, True)
    assert read(chosen, "refund please", question).is_sound
    assert "no room for 62 answers" in read(forced, "refund please", question).doubt
    assert chances(forced, "refund", many(1)) == [1]


def test_odd_states_are_read(exported):
    model = load(f"laya:{exported}")
    states = ["", "\ud800", "[" * 100_000, as_text(["x"] * 100_000)]
    assert [read(model, state).whole for state in states] == [True, True, False, False]


def test_the_identity_follows_weights_and_options_but_not_the_folder(checkpoint, copy):
    assert load(f"laya:{copy}").identity == load(f"laya:{checkpoint}").identity
    change_weights(copy, lambda weights: weights["scorer.3.weight"].mul_(2))
    names = [checkpoint, copy, f"{checkpoint}?orders=2", f"{checkpoint}?dtype=bfloat16"]
    assert len({load(f"laya:{name}").identity for name in names}) == 4
    assert chances(f"laya:{names[-1]}", "refund") == pytest.approx(chances(f"laya:{checkpoint}", "refund"), abs=0.1)


def change_weights(folder, change):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda f: (f / "rl_agent_config.json").unlink(), "has no rl_agent_config.json"),
        (lambda f: (f / "rl_agent_config.json").write_text("{"), "rl_agent_config.json is damaged"),
        (lambda f: (f / "tokenizer/tokenizer.json").unlink(), "tokenizer.json"),
        (lambda f: (f / "tokenizer/tokenizer.json").write_text("{"), "tokenizer is damaged"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "model.safetensors"),
        (lambda f: (f / "model.safetensors").write_bytes(b"x" * 99), "weights are damaged"),
        (lambda f: change_weights(f, lambda w: w.pop("scorer.1.bias")), "`scorer.1.bias` is missing"),
        (lambda f: change_weights(f, lambda w: w["scorer.1.bias"].fill_(torch.nan)), "not numbers"),
        (lambda f: edit_json(f / "rl_agent_config.json", option_layout="parallel"), "option_layout"),
        (lambda f: edit_json(f / "encoder/config.json", model_type="own"), "code in a checkpoint is never run"),
    ],
)
def test_damage_is_named(copy, damage, cause):
    damage(copy)
    with pytest.raises(ModelError, match=cause):
        read(f"laya:{copy}", "refund")


@pytest.mark.parametrize(("options", "cause"), [("order=2", "no option `order`"), ("orders=0", "`orders`: .* than 0")])
def test_a_wrong_option_is_named(checkpoint, options, cause):
    with pytest.raises(ModelError, match=cause):
        load(f"laya:{checkpoint}?{options}")


def test_a_missing_extra_is_named(checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in ("laya", "readout", "lora", "encoder"):
        with pytest.raises(ModelError, match=r'pip install "guardrail-gate\[train\]"'):
            load(f"{name}:{checkpoint}")


def test_a_damaged_export_is_refused(exported, tmp_path):
    graph = shutil.copytree(exported, tmp_path / "copy") / "model.onnx"
    graph.write_bytes(graph.read_bytes()[:-1])
    with pytest.raises(ModelError, match=r"model\.onnx is damaged"):
        load(f"laya:{graph.parent}")


def test_export_refuses_what_it_cannot_do_and_writes_nothing(checkpoint, exported, tmp_path):
    for name, out, cause in [
        (f"laya:{checkpoint}", checkpoint, "not an empty folder"),
        (f"laya:{checkpoint}?orders=2", tmp_path / "out", "does not keep the option `orders`"),
        (f"laya:{exported}", tmp_path / "out", "export already"),
        (str(checkpoint), tmp_path / "out", "as laya:DIR"),
    ]:
        with pytest.raises(ModelError, match=cause):
            export(name, out)
    assert not (tmp_path / "out").exists()


def test_a_hub_model_is_downloaded_once_without_code_or_pickles(checkpoint, tmp_path, monkeypatch):
    files = [f"small/{file.relative_to(checkpoint)}" for file in checkpoint.rglob("*.*")]
    snapshot, fetched = tmp_path / "snapshot", []

    def download(name, allow_patterns):
        fetched.append(allow_patterns)
        shutil.copytree(checkpoint, snapshot / "small", dirs_exist_ok=True)
        return snapshot

    others = ["model.safetensors", "small/run.py", "small/weights.bin", "small/onnx/config.json"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: files + others)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda _, file: fetched and str(snapshot / file))
    for _ in range(2):
        assert read("laya:owner/model?subfolder=small", "refund").is_sound
    assert fetched == [[file for file in files if "rl_agent" not in file], files]
