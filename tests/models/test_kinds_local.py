"""`readout:`, `lora:` and `encoder:`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import typer
from safetensors.torch import load_file, save_file
from tiny_models import CHURN, TEAM, URGENCY, chances, edit_json, gates, load, many, read, saved, tokenizer
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from guardrail import Guard, StepError
from guardrail.cli.train import train as train_command
from guardrail.errors import ModelError
from guardrail.learning.neural import lora
from guardrail.models.kinds import prompt
from guardrail.models.kinds.causal import Readout
from guardrail.models.kinds.prompt import LocalOptions
from guardrail.models.text import slot_texts
from guardrail.questions import Question

TEMPLATE = "[CLS]user\n{{ messages[0].content }}[SEP]{% if add_generation_prompt %}assistant\n{% endif %}"
TEAMS = {"refund": "billing", "crash": "technical", "password": "account"}
TAUGHT = [(f"{start} {word}", team) for start in ("my", "please", "the", "one") for word, team in TEAMS.items()]
HELD_OUT = [(f"they {word}", team) for word, team in TEAMS.items()]


@pytest.fixture(scope="module")
def causal(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("causal"), AutoModelForCausalLM, "llama", tokenizer(chat_template=TEMPLATE))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("encoder"), AutoModel, "bert", tokenizer(), max_position_embeddings=32)


@pytest.fixture
def copy(causal, tmp_path):
    return shutil.copytree(causal, tmp_path / "copy")


def next_token(folder, state, question, codes=None):
    """The total probability of some spellings, from one plain pass over the whole prompt."""
    words, network = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    text = prompt.about(state) + prompt.asking(Question(**question), codes)
    text = f"[CLS]user\n{text}[SEP]assistant\n" if words.chat_template else f"{text}\nAnswer:"
    table = network(torch.tensor([words.encode(text, add_special_tokens=False)])).logits[0, -1].softmax(-1)
    return lambda *spellings: sum(table[words.encode(s, add_special_tokens=False)].item() for s in spellings)


@pytest.mark.parametrize(("question", "answers"), [(TEAM, list(TEAM["criteria"])), (CHURN, ["no", "yes"])])
def test_a_readout_sums_each_answers_spellings(causal, question, answers):
    chance = next_token(causal, "refund", question)
    one, four = (np.exp(read(f"readout:{causal}{o}", "refund", question).scores[0]) for o in ("?spellings=1", ""))
    assert one == pytest.approx([chance(word) for word in answers], rel=1e-3)
    assert four == pytest.approx([chance(w, w.title(), f" {w}", f" {w.title()}") for w in answers], rel=1e-3)


def test_levels_are_read_as_digits_and_answers_that_start_alike_as_letters(causal):
    model, level = load(f"readout:{causal}"), next_token(causal, "refund", URGENCY)
    assert np.exp(read(model, "refund", URGENCY).scores[0]) == pytest.approx(list(map(level, "012")), rel=1e-3)
    letter = next_token(causal, "refund", many(3), "ABC")
    assert np.exp(read(model, "refund", many(3)).scores[0]) == pytest.approx([letter(c, f" {c}") for c in "ABC"], 1e-3)
    assert "no room for 40 answers" in read(model, "refund", many(40)).doubt
    assert chances(model, "refund", many(1)) == [1]


def test_a_model_without_a_chat_template_continues_the_text(tmp_path):
    folder = saved(tmp_path, AutoModelForCausalLM, "gpt2", tokenizer(), bos_token_id=1, eos_token_id=2)
    expected = list(map(next_token(folder, "refund", TEAM), TEAM["criteria"]))
    assert np.exp(read(f"readout:{folder}?spellings=1", "refund").scores[0]) == pytest.approx(expected, rel=1e-3)
    assert read(f"encoder:{folder}?pooling=last", "refund").is_sound


def test_too_little_probability_on_the_answers_or_a_cut_state_is_not_sound(causal):
    reading = read(f"readout:{causal}", "refund")
    assert reading.doubt == f"only {np.exp(reading.scores).sum():.0%} of its probability fell on the allowed answers"
    model = load(f"readout:{causal}?min_mass=0&max_tokens=128")
    states = ["", "\ud800", "refund " * 200, "x" * 10**6]
    assert [read(model, state).is_sound for state in states] == [True, True, False, False]


def test_questions_share_the_pass_over_the_state_and_threads_agree(causal):
    model, lengths, state = Readout(causal, LocalOptions()), [], "[SEP]assistant " + "refund " * 100
    model.network.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    cases = [(state, TEAM), (state, CHURN), (state, URGENCY), ("crash", TEAM), ("my card", CHURN)]
    expected = [read(model, *case).scores.tolist() for case in cases]
    assert [length > 100 for length in lengths[:4]] == [True, False, False, False]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda case: read(model, *case).scores.tolist(), cases * 4)) == expected * 4
    assert 2 not in model.encode_state(state, model.encode_question(Question(**TEAM)))[0]  # [SEP] stayed text


def as_pickle(folder, name="pytorch_model.bin"):
    torch.save(load_file(folder / "model.safetensors"), folder / name)
    (folder / "model.safetensors").unlink()


def as_pickled_shard(folder):
    as_pickle(folder, "shard.bin")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "shard.bin"}}')


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (as_pickle, "never loaded"),
        (as_pickled_shard, "never loaded"),
        (lambda f: (f / "model.safetensors").write_bytes(b"x" * 99), "weights are damaged"),
        (lambda f: save_file({"other": torch.ones(1)}, f / "model.safetensors"), "`lm_head.weight` is missing"),
        (lambda f: edit_json(f / "config.json", intermediate_size=16), "misshapen"),
        (lambda f: edit_json(f / "config.json", quantization_config={"quant_method": "fp8"}), "quantised"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
        (lambda f: [file.unlink() for file in f.glob("tokenizer*")], "tokenizer"),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "holds an adapter"),
    ],
)
def test_damage_is_named(copy, damage, cause):
    damage(copy)
    with pytest.raises(ModelError, match=cause):
        load(f"readout:{copy}")


@pytest.mark.parametrize("kind", ["readout", "encoder"])
def test_code_that_a_checkpoint_names_is_not_run(copy, kind):
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForCausalLM"], "own.Model")
    edit_json(copy / "config.json", auto_map=classes, attn_implementation="own", transformers_weights="own.bin")
    edit_json(copy / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]})
    assert read(f"{kind}:{copy}", "refund").whole
    edit_json(copy / "config.json", model_type="own")
    with pytest.raises(ModelError, match="never run"):
        load(f"{kind}:{copy}")
    assert not (copy / "ran").exists()


def train(source, folder, report=lambda _: None, rows=TAUGHT):
    (folder / "out").mkdir(parents=True, exist_ok=True)
    lora.train_lora(str(source), Question(**TEAM), *zip(*rows, strict=True), folder / "out", folder / "state", report)
    return f"lora:{folder / 'out'}"


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(lora, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(lora, "_EPOCHS", 1)


def test_lora_improves_held_out_log_loss_and_moves_probability_to_the_answers(causal, tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "_RATE", 0.01)  # a random model has far to go
    monkeypatch.setattr(lora, "_FEWEST_STEPS", 150)
    plain, adapted = load(f"readout:{causal}"), load(train(causal, tmp_path))
    before, after = (
        -np.mean([np.log(chances(model, state)[list(TEAMS.values()).index(team)]) for state, team in HELD_OUT])
        for model in (plain, adapted)
    )
    assert after < before / 2
    assert np.exp(read(adapted, "they crash").scores).sum() > 5 * np.exp(read(plain, "they crash").scores).sum()
    assert plain.identity != adapted.identity


def test_lora_resumes_to_the_same_weights_but_not_from_another_run(causal, tmp_path, briefly):
    def interrupt(message):
        raise KeyboardInterrupt

    unbroken = load(train(causal, tmp_path / "unbroken")).identity
    for rows, first in [(TAUGHT, "Resuming after step 1 of 3."), (HELD_OUT, "Step 1 of 3")]:
        with pytest.raises(KeyboardInterrupt):
            train(causal, tmp_path, interrupt, rows)
        reports = []
        assert load(train(causal, tmp_path, reports.append)).identity == unbroken
        assert reports[0].startswith(first)
        assert not (tmp_path / "state").exists()


def test_lora_keeps_its_options_and_notices_another_base(copy, tmp_path, briefly):
    reports, rows = [], [*HELD_OUT, ("refund " * 200, "billing")]
    name = train(f"{copy}?min_mass=0&max_tokens=128", tmp_path, reports.append, rows)
    assert reports[0].startswith("Leaving out 1 ")
    assert read(name, "refund").is_sound
    assert read(f"{name}?min_mass=1", "refund").doubt
    edit_json(copy / "config.json", rms_norm_eps=0.1)
    with pytest.raises(ModelError, match="has changed since it was trained"):
        load(name)
    with pytest.raises(ModelError, match=r"has no lora\.json"):
        load(f"lora:{copy}")
    with pytest.raises(StepError, match="`sales` is not one of"):
        train(copy, tmp_path, rows=[("refund", "sales")])


def test_an_encoder_scores_by_cosine_and_reads_in_windows(encoder):
    words, network = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    texts = ["my refund", *slot_texts(Question(**TEAM))]
    vectors = torch.stack([network(**words(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts])
    model = load(f"encoder:{encoder}?max_windows=3")
    cosines = torch.cosine_similarity(vectors[:1], vectors[1:]).tolist()
    assert read(model, "my refund").scores[0] / 20 == pytest.approx(cosines, abs=1e-5)
    readings = [read(model, state) for state in ("", "refund " * 40, "refund " * 400)]
    assert [(len(reading.scores), reading.whole) for reading in readings] == [(1, True), (2, True), (3, False)]
    assert read(model, "refund", many(1000)).scores.shape == (1, 1000)
    assert read(f"encoder:{encoder}?prefix=my+", "refund", many(2)).meaning == pytest.approx(
        read(model, "my refund").meaning
    )


@pytest.mark.parametrize("kind", ["encoder", "readout"])
def test_guardrail_train_fits_a_head_or_lora(kind, encoder, causal, policy, tmp_path, briefly):
    file, rows, name = (
        policy(gates(0.01)),
        tmp_path / "rows.jsonl",
        f"{kind}:{encoder if kind == 'encoder' else causal}",
    )
    starts = "my please the one will they how which with does not now soon later card text".split()
    steps = [{"gate": "team", "state": f"{s} {word}", "label": team} for s in starts for word, team in TEAMS.items()]
    rows.write_text("\n".join(map(json.dumps, steps)))
    with pytest.raises(typer.Exit, check=lambda stop: stop.exit_code == 0):
        train_command([rows], str(file), name, tmp_path / "trained", full=kind == "readout")
    guard = Guard(file, model=tmp_path / "trained")
    assert [guard.custom("team", f"user {word}").answer for word in TEAMS] == list(TEAMS.values())
    assert bool(list(tmp_path.rglob("lora.json"))) == (kind == "readout")


def test_a_local_kind_is_the_judge_unless_it_is_in_doubt(causal, encoder, policy):
    file = policy(gates(1, model=f"encoder:{encoder}", judge={"threshold": 0.01}))
    sure, doubtful = (Guard(file, judge=f"readout:{causal}?min_mass={m}").custom("team", "refund") for m in (0, 0.9))
    best = list(TEAM["criteria"])[chances(f"readout:{causal}", "refund").argmax()]
    assert (sure.decided_by, sure.answer) == ("judge", best)
    assert doubtful.decided_by == "fallback"
    assert "The judge is unsure too" in doubtful.reason
