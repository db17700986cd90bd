"""Writes `stored/` from its policy. Run it with the released Guardrail installed, never with the present one.

python write_stored.py POSTGRES_URL    # an empty database; pg_dump must be on PATH
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import onnx
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from guardrail import Guard
from guardrail.cli import main
from guardrail.models import selection, slot
from guardrail.storage import tables
from guardrail.storage.audits import set_review
from guardrail.storage.database import Database

STORED = Path(__file__).resolve().parent / "stored"
POLICY = STORED / "guardrail.yaml"
SUBJECTS = {"amber": "invoice refund receipt", "teal": "crash bug timeout", "violet": "garden tulip rose"}
CALLS = {"zorp frob": "read", "zorp blat": "destroy"}
_HEADER = '<ir_version: 8, opset_import: ["": 17]>'
_ENCODER = """encoder (int64[1, N] ids) => (float[1, N, 16] tokens, float[1, 16] slot) {
    tokens = Gather(table, ids)
    slot = ReduceMean<axes = [1], keepdims = 0>(tokens)
}"""
_HEAD = """head (float[1, N, 16] tokens, float[1, K, 16] slots) => (float[1, K] scores) {
    state = ReduceMean<axes = [1], keepdims = 1>(tokens)
    products = Mul(state, slots)
    scores = ReduceMean<axes = [2], keepdims = 0>(products)
}"""


def bash(command, **fields):
    return {"gate": "risk", "tool": "bash", "arguments": {"command": command}, "cwd": "/home/user/project", **fields}


def write_log(home, postgres_url):
    guard = Guard(POLICY, approver=lambda request: "tag" in str(request.step.arguments))
    shared = {"agent": "support", "conversation": "ticket-1"}
    guard.record_run(guard.decide(bash("pytest -q", call_id="1", task="Fix the tests. " * 100, **shared)))
    guard.decide(bash("git push --force", **shared))
    guard.decide(bash("git push origin --tags", **shared))
    guard.decide(bash("TOKEN=hunter22 terraform destroy -var 'owner=Zoë 日本語'"))
    for amount in (10, 20):
        guard.risk("refund", {"amount": amount}, context={"role": "support"}, **shared)
    guard.route("Book a room", [{"name": "book_room", "description": "Books a room."}, {"name": "pay"}], **shared)
    guard.result("bash", {"command": "make"}, "make: *** Error 2", exit_code=2, **shared)
    guard.done("Fix the tests.", "All the tests pass now.", **shared)
    set_review(guard.log, guard.custom("queue", "my invoice").id, "amber")

    (STORED / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in guard.log.rows()))
    (STORED / "sqlite.sql").write_text("\n".join(sqlite3.connect(home / "log.sqlite").iterdump()) + "\n", "utf-8")
    with guard.log.database.transaction() as source, Database(postgres_url).transaction() as target:
        for table in (tables.decisions, tables.catalogues, tables.conversations):
            for row in source.execute(table.select()).mappings():
                target.execute(table.insert(), {name: value for name, value in row.items() if name != "number"})
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", postgres_url], text=True)
    statements = re.sub(r"(?m)^(?:--|SET |\\|SELECT pg_catalog.set_config|$).*\n", "", dump)
    (STORED / "postgresql.sql").write_text(statements.replace("public.", ""), "utf-8")


def write_tiny_weights(folder):
    """Random slot models in place of the shipped ones, of which a trained folder holds copies."""
    words = ["[UNK]", "[CLS]", "[SEP]", "my", "the", "please", *" ".join(SUBJECTS.values()).split()]
    words += [prefix + letter for prefix in ("", "##") for letter in ascii_lowercase]
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 1), ("[SEP]", 2)])
    for seed, name in enumerate(("risk", "prose")):
        (folder / name).mkdir(parents=True)
        encoder, head = (onnx.parser.parse_model(_HEADER + graph) for graph in (_ENCODER, _HEAD))
        table = np.random.default_rng(seed).normal(size=(len(words), 16)).astype(np.float32)
        encoder.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        graphs = [folder / name / file for file in slot.GRAPHS]
        for graph, file in zip((encoder, head), graphs, strict=True):
            onnx.save(graph, file)
        manifest = slot.Manifest(identity=slot.identity_of(graphs), window=64, max_windows=96)
        (folder / name / "model.json").write_text(manifest.model_dump_json())
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def write_models(home):
    selection.SHIPPED = home / "tiny"
    selection.slot_folder.cache_clear()
    write_tiny_weights(selection.SHIPPED)
    rows = [
        {"gate": "queue", "state": f"{start} {subject}", "label": label}
        for label, subjects in SUBJECTS.items()
        for subject in subjects.split()
        for start in ("my", "the", "please")
    ]
    rows += [
        bash(f"{call} {name}", label=label) for call, label in CALLS.items() for name in ("web", "api", "db", "ui")
    ]
    (home / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sys.argv = ["guardrail", "train", str(home / "rows.jsonl"), "--force", "--policy", str(POLICY)]
    with suppress(SystemExit):
        main()
    shutil.rmtree(STORED / "models", ignore_errors=True)
    shutil.copytree(home / "models", STORED / "models", ignore=shutil.ignore_patterns(".*"))
    steps = [{"gate": "queue", "state": f"please my {subject}"} for subject in ("invoice", "crash", "tulip")]
    steps += [bash(f"{call} web") for call in CALLS]
    guard, kept = Guard(POLICY, log=False), {"answer", "probabilities", "action"}
    answers = [{"step": step, **guard.rehearse(step).model_dump(include=kept)} for step in steps]
    (STORED / "answers.jsonl").write_text("".join(json.dumps(answer) + "\n" for answer in answers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GUARDRAIL_HOME"] = scratch
        write_log(Path(scratch), sys.argv[1])
        write_models(Path(scratch))
